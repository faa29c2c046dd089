"""CSV and TSV: one scan finds where the rows are, then pieces are parsed independently."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from streampca.errors import DataError
from streampca.io.contents import Contents
from streampca.io.location import Location
from streampca.io.readers.csv_dialect import ABSENT, NUMBER, Dialect, date_format, is_numeric, sniff
from streampca.io.readers.csv_rows import RowRun, head_of, open_text, row_ends, scan
from streampca.io.readers.forward_stream import Stream
from streampca.io.readers.tables import Column, NoRows, sort_columns, table_contents
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions


class _Row(NamedTuple):
    number: int
    line: int
    cells: list[str]

    @property
    def place(self) -> str:
        return f"row {self.number} (line {self.line})"


@dataclass(frozen=True)
class TextTable:
    name: str
    stream: Stream
    dialect: Dialect
    newline: int
    pieces: tuple[RowRun, ...]
    formats: dict[Hashable, str]
    """Of the date columns."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(piece.rows for piece in self.pieces)

    def read(self, piece: int, columns: Sequence[Column]) -> list[Array]:
        """Arrow parses. What it refuses goes cell by cell, to forgive padding or name the cell."""
        run = self.pieces[piece]
        content = self.stream.read(run.start, run.stop)
        with suppress(ValueError):
            filled = self._without_blank_rows(content) if run.blanks else content
            table = self._parsed(filled, run.rows, columns)
            if len(table) == run.rows:
                return [self._values(table[column.name], column) for column in columns]
        rows = self._rows(piece, content)
        return [self._cell_by_cell(rows, column) for column in columns]

    def _without_blank_rows(self, content: bytes) -> bytes:
        ends, blank = row_ends(content + bytes([self.newline]), self.newline, self.dialect)
        edges = [0, *ends.tolist()]
        starts = [0, *(edges[row + 1] for row in blank)]
        stops = [*(edges[row] for row in blank), len(content)]
        return b"".join(content[start:stop] for start, stop in zip(starts, stops, strict=True))

    def _parsed(self, content: bytes, rows: int, columns: Sequence[Column]) -> pa.Table:
        dialect = self.dialect
        types = {
            c.name: pa.from_numpy_dtype(c.dtype) if c.numeric else pa.string() for c in columns
        }
        return pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=max(2**20, 16 * len(content) // rows),  # A block must hold any row.
                column_names=[name or f"\0{i}" for i, name in enumerate(dialect.names)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                escape_char=dialect.escape or False,
                newlines_in_values=b'"' in content,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=ABSENT,
                decimal_point=dialect.decimal,
            ),
        )

    def _values(self, cells: pa.ChunkedArray, column: Column) -> Array:
        if column.numeric:
            if column.dtype.kind == "i" and cells.null_count:
                raise ValueError("whole numbers have no gaps")
            return cells.to_numpy()
        text = pa.compute.utf8_trim_whitespace(cells).to_numpy()
        if column.name not in self.formats:
            return text
        known = np.where(np.isin(text, ABSENT), None, text)
        dates = pd.to_datetime(known, format=self.formats[column.name], utc=True)
        return dates.tz_convert(None).to_numpy(column.dtype)

    def _rows(self, piece: int, content: bytes) -> list[_Row]:
        """The cells of a piece, once each row is known to have the right number."""
        dialect, run = self.dialect, self.pieces[piece]
        text = io.StringIO(content.decode(errors="replace"), newline="")
        reader = csv.reader(
            text, delimiter=dialect.delimiter, escapechar=dialect.escape, skipinitialspace=True
        )
        filled = (cells for cells in reader if "".join(cells).strip())
        rows = [
            _Row(number, run.first_line + reader.line_num - 1, cells)
            for number, cells in enumerate(filled, sum(self.lengths[:piece]) + 1)
        ]
        width, named = len(dialect.names), sum(map(bool, dialect.names))
        for row in rows:
            if len(row.cells) < named or "".join(row.cells[width:]).strip():
                begins = dialect.delimiter.join(row.cells)[:60]
                raise DataError(
                    f"{self.name}, {row.place} has {len(row.cells)} cells, not {width}: "
                    f"{begins!r}. Mend or remove it."
                )
        if len(rows) != run.rows:
            raise DataError(
                f"{self.name} has a stray quote after line {run.first_line - 1}. "
                "Remove or double it."
            )
        return rows

    def _readable(self, cells: list[str], column: Column) -> tuple[list[bool], str]:
        """Whether each cell has the column's type, and how to end the message if not."""
        if column.dtype.kind == "i":
            return list(map(_is_whole, cells)), (
                "a whole number like those above. Mend the cell, or move its row to the top to "
                "give the column its type"
            )
        if column.numeric:
            number = NUMBER[self.dialect.decimal]
            readable = [cell in ABSENT or bool(number.fullmatch(cell)) for cell in cells]
            return readable, "a number. Mend or empty the cell, or list the column under `labels`"
        if column.name not in self.formats:
            return [True], ""
        dates = pd.to_datetime(cells, format=self.formats[column.name], errors="coerce", utc=True)
        readable = list(dates.notna() | np.isin(cells, ABSENT))
        return readable, "a date like those above. Mend or empty the cell"

    def _cell_by_cell(self, rows: list[_Row], column: Column) -> Array:
        at = self.dialect.names.index(column.name)
        cells = [row.cells[at].strip() for row in rows]
        if column.numeric:
            cells = [cell.replace("−", "-") for cell in cells]
        readable, ending = self._readable(cells, column)
        if not all(readable):
            wrong = readable.index(False)
            raise DataError(
                f"{self.name}, {rows[wrong].place}, column {column.name!r}: {cells[wrong]!r} is "
                f"not {ending}."
            )
        if not column.numeric:
            return self._values(pa.chunked_array([cells]), column)
        numbers = ["nan" if cell in ABSENT else cell.replace(",", ".") for cell in cells]
        return np.array(numbers, column.dtype)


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
    table: TextTable, labels: list[Column], cells: dict[Hashable, list[str]]
) -> tuple[list[Column], dict[Hashable, str]]:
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
    cells: dict[Hashable, list[str]] = dict(zip(dialect.names, samples, strict=True))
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
    return table_contents(replace(table, formats=formats), features, labels, seekable=False)
