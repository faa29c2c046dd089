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
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions
from streampca.readers.dialect import ABSENT, NUMBER, Dialect, date_format, is_numeric, sniff
from streampca.readers.scanning import Piece, head_of, open_text, row_ends, scan
from streampca.readers.streams import Stream
from streampca.readers.tables import Column, rises, sort_columns, table_contents
from streampca.storage.contents import Contents
from streampca.storage.location import Location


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
                remedy = ", or list the column under `labels`" if column.dtype.kind == "f" else ""
                cause = f"column {column.name!r}: {cells[row]!r} is not {kind}"
                raise wrong(row, f", {cause}. Mend or empty the cell{remedy}.")
            if column.numeric:
                cells = ["nan" if cell in ABSENT else cell.replace(",", ".") for cell in cells]
            found.append(
                np.array(cells, float)
                if column.numeric
                else self._values(pa.chunked_array([cells]), column)
            )
        return found


def read_text(location: Location, options: OpenOptions) -> Contents:
    name, (text, encoding) = str(location), head_of(location)
    dialect, samples = sniff(text, name, options.header)
    cells = dict(zip(dialect.names, samples, strict=True))
    columns = [
        Column(n, np.dtype(float if is_numeric(cells[n]) else object)) for n in dialect.names if n
    ]

    def whole_numbers(column: Column) -> Array | None:
        whole = all(re.fullmatch(r"-?\d{1,19}", cell) for cell in cells[column.name])
        return np.array([int(cell) for cell in cells[column.name]]) if whole else None

    def is_counter(column: Column) -> bool:
        return (numbers := whole_numbers(column)) is not None and rises(numbers)

    features, labels = sort_columns(name, columns, options, is_counter)
    formats = {}
    for number, column in enumerate(labels):
        values = [cell for cell in cells[column.name] if cell not in ABSENT]
        if found := date_format(values, f"Column {column.name!r} of {name}"):
            fine = any(re.search(r"\.\d{7}", value) for value in values)
            formats[column.name], dtype = found, "M8[ns]" if fine else "M8[us]"
        elif not all(
            NUMBER[dialect.decimal].fullmatch(v) and not re.match(r"0\d", v) for v in values
        ):
            dtype = "O"
        else:  # float64 would round long ids.
            dtype = "f8" if whole_numbers(column) is None else "i8"
        labels[number] = replace(column, dtype=np.dtype(dtype))
    newline = ord("\n" if "\n" in text or "\r" not in text else "\r")
    with open_text(location, encoding) as file:
        pieces = tuple(scan(file, newline, dialect, name))
    if not pieces:
        raise DataError(f"{name} has a header but no rows.")
    table = TextTable(
        name, Stream(partial(open_text, location, encoding)), dialect, newline, pieces, formats
    )
    return table_contents(table, [replace(c, dtype=np.dtype(float)) for c in features], labels)
