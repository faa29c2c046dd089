"""CSV and TSV: one scan finds where the rows are, then pieces are parsed independently."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from streampca.errors import DataError
from streampca.io.contents import Contents
from streampca.io.location import Location
from streampca.io.readers.csv_dialect import ABSENT, NUMBER, Dialect, date_format, is_numeric, sniff
from streampca.io.readers.csv_rows import Piece, head_of, open_text, row_ends, scan
from streampca.io.readers.forward_stream import Stream
from streampca.io.readers.tables import Column, NoRows, sort_columns, table_contents
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions


@dataclass(frozen=True)
class TextTable:
    name: str
    stream: Stream
    dialect: Dialect
    newline: int
    pieces: tuple[Piece, ...]
    formats: dict[str, str]
    """Of the date columns."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(piece.rows for piece in self.pieces)

    def read(self, piece: int, columns: Sequence[Column]) -> list[Array]:
        place, d = self.pieces[piece], self.dialect
        content = whole = self.stream.read(place.start, place.stop)
        if place.blanks:
            ends, blank = row_ends(content + bytes([self.newline]), self.newline, d)
            edges = [0, *ends.tolist()]
            kept = zip(
                [0, *(edges[i + 1] for i in blank)],
                [*(edges[i] for i in blank), len(content)],
                strict=True,
            )
            content = b"".join(content[start:stop] for start, stop in kept)
        types = {
            c.name: pa.from_numpy_dtype(c.dtype) if c.numeric else pa.string() for c in columns
        }
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=max(2**20, 16 * len(content) // place.rows),
                    column_names=[name or f"\0{i}" for i, name in enumerate(d.names)],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=d.delimiter,
                    escape_char=d.escape or False,
                    newlines_in_values=b'"' in content,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=ABSENT,
                    decimal_point=d.decimal,
                ),
            )
            if len(table) == place.rows:
                return [self._values(table[column.name], column) for column in columns]
        except ValueError:
            pass
        return self._cell_by_cell(piece, whole, columns)

    def _values(self, cells: Any, column: Column) -> Array:
        if column.numeric:
            if column.dtype.kind == "i" and cells.null_count:
                raise ValueError("whole numbers have no gaps")
            return cells.to_numpy()
        text = pa.compute.utf8_trim_whitespace(cells).to_numpy()
        if column.name not in self.formats:
            return text
        dates = pd.to_datetime(
            np.where(np.isin(text, ABSENT), None, text), format=self.formats[column.name], utc=True
        )
        return dates.tz_convert(None).to_numpy(column.dtype)

    def _cell_by_cell(self, piece: int, content: bytes, columns: Sequence[Column]) -> list[Array]:
        """The slow way, which forgives padding and names the cell that is wrong."""
        d, before, place = self.dialect, sum(self.lengths[:piece]), self.pieces[piece]
        text = io.StringIO(content.decode(errors="replace"), newline="")
        reader = csv.reader(
            text,
            delimiter=d.delimiter,
            escapechar=d.escape,
            skipinitialspace=True,
        )
        rows = [
            (place.first_line + reader.line_num - 1, row) for row in reader if "".join(row).strip()
        ]

        def wrong(row: int, problem: str) -> DataError:
            return DataError(f"{self.name}, row {before + row + 1} (line {rows[row][0]}){problem}")

        for number, (_, line) in enumerate(rows):
            if len(line) < len([n for n in d.names if n]) or "".join(line[len(d.names) :]).strip():
                cause = f"{len(line)} cells, not {len(d.names)}: {d.delimiter.join(line)[:60]!r}"
                raise wrong(number, f" has {cause}. Mend or remove it.")
        if len(rows) != place.rows:
            raise DataError(
                f"{self.name} has a stray quote after line {place.first_line - 1}. "
                "Remove or double it."
            )
        found = []
        for column in columns:
            at = d.names.index(column.name)
            cells = [line[at].strip() for _, line in rows]
            if column.numeric:
                cells = [cell.replace("−", "-") for cell in cells]
                readable = [c in ABSENT or bool(NUMBER[d.decimal].fullmatch(c)) for c in cells]
                if column.dtype.kind == "i":
                    readable = [_is_whole(cell) for cell in cells]
            elif column.name in self.formats:
                dates = pd.to_datetime(
                    cells, format=self.formats[column.name], errors="coerce", utc=True
                )
                readable = list(dates.notna() | np.isin(cells, ABSENT))
            else:
                readable = [True]
            if not all(readable):
                row = readable.index(False)
                kind = "a number" if column.numeric else "a date like those above"
                remedy = "Mend or empty the cell"
                if column.dtype.kind == "f":
                    remedy += ", or list the column under `labels`"
                elif column.dtype.kind == "i":
                    kind = "a whole number like those above"
                    remedy = "Mend the cell, or move its row to the top to give the column its type"
                cause = f"column {column.name!r}: {cells[row]!r} is not {kind}"
                raise wrong(row, f", {cause}. {remedy}.")
            if column.numeric:
                cells = ["nan" if cell in ABSENT else cell.replace(",", ".") for cell in cells]
            found.append(
                np.array(cells, column.dtype)
                if column.numeric
                else self._values(pa.chunked_array([cells]), column)
            )
        return found


def _is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d{1,19}", cell)) and abs(int(cell)) < 2**63


def _first_numbers(cells: list[str], decimal: str, floats: bool) -> Array | None:
    if cells and all(map(_is_whole, cells)):
        return np.array([int(cell) for cell in cells])
    if not floats:
        return None
    return np.array([float(c.replace(",", ".")) for c in cells if NUMBER[decimal].fullmatch(c)])


def _number_type(cells: Array, decimal: str) -> str:
    """For a label: the type that holds these cells exactly. Text holds any."""
    cells = pd.unique(cells)
    values = pd.Series(cells[~np.isin(cells, ABSENT)], dtype=object)
    if values.str.match(r"0\d").any() or not values.str.fullmatch(NUMBER[decimal]).all():
        return "O"
    if len(values) == len(cells) and all(map(_is_whole, values)):
        return "i8"
    return "O" if values.str.fullmatch(r"[+-]?\d{16,}").any() else "f8"


def _typed_labels(
    table: TextTable, labels: list[Column], cells: dict[str, list[str]]
) -> tuple[list[Column], dict[str, str]]:
    """The labels with their types, and the formats of those that are dates."""
    typed, formats, decimal = [], {}, table.dialect.decimal
    for column in labels:
        values = [cell for cell in cells[column.name] if cell not in ABSENT]
        if found := date_format(values, f"Column {column.name!r} of {table.name}"):
            fine = any(re.search(r"\.\d{7}", value) for value in values)
            formats[column.name], dtype = found, "M8[ns]" if fine else "M8[us]"
        elif (dtype := _number_type(np.array(cells[column.name], object), decimal)) == "i8":
            try:  # The whole first piece must bear that out.
                table.read(0, [replace(column, dtype=np.dtype(dtype))])
            except DataError:
                (more,) = table.read(0, [replace(column, dtype=np.dtype(object))])
                dtype = _number_type(more, decimal)
        typed.append(replace(column, dtype=np.dtype(dtype)))
    return typed, formats


def read_text(location: Location, options: OpenOptions) -> Contents:
    name, (text, encoding) = str(location), head_of(location)
    dialect, samples = sniff(text, name, options.header)
    cells = dict(zip(dialect.names, samples, strict=True))
    newline = ord("\n" if "\n" in text or "\r" not in text else "\r")
    if not any(samples):
        raise NoRows(f"{name} has a header but no rows.")
    columns = [
        Column(
            heading,
            np.dtype(float if is_numeric(cells[heading]) else object),
            unnamed=dialect.indexed and not number,
        )
        for number, heading in enumerate(dialect.names)
        if heading
    ]

    def head(column: Column, floats: bool) -> Array | None:
        return _first_numbers(cells[column.name], dialect.decimal, floats)

    features, labels = sort_columns(name, columns, options, head)
    with open_text(location, encoding) as file:
        pieces = tuple(scan(file, newline, dialect, name))
    stream = Stream(partial(open_text, location, encoding))
    table = TextTable(name, stream, dialect, newline, pieces, {})
    labels, formats = _typed_labels(table, labels, cells)
    features = [replace(column, dtype=np.dtype(float)) for column in features]
    return table_contents(replace(table, formats=formats), features, labels)
