"""Datasets as CSV or TSV. Tasks write parts, which are joined at the end."""

from __future__ import annotations

import shutil
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xarray as xr

from streampca.engine.grid import Box
from streampca.io.location import Location
from streampca.io.publish.output import Output, Sink
from streampca.io.writers.tables import COPIES, Columns, in_parts
from streampca.kernels.buffers import Array

_FORMULA = r"^([\t\r\n]|\s*[-=+@＝＋－＠])"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PART_BYTES = 2**23
"""Text takes several times the room of its numbers."""


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet would run text that begins like a formula. An apostrophe keeps it text."""
    risky = pc.and_not(*(pc.match_substring_regex(text, each) for each in (_FORMULA, _NUMBER)))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _cells(column: pa.ChunkedArray, alone: bool) -> pa.Array:
    """Gaps are empty, unless that would leave an empty line."""
    if pa.types.is_string(column.type):
        return _inert(column)
    if pa.types.is_floating(column.type):
        column = column.cast("float32") if column.type == pa.float16() else column
        return column if alone else pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_timestamp(column.type):  # Spreadsheets do not read nine decimals of a second.
        text = column.cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return column


def _store(
    folder: Location, separator: str, columns: Columns, number: int, _box: Box, *blocks: Array
) -> None:
    table = columns.table(blocks, lists=False)
    names = _inert(pa.array(table.column_names)).to_pylist()
    table = pa.table([_cells(each, len(names) == 1) for each in table.columns], names)
    options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=separator)
    pyarrow.csv.write_csv(table, buffer := pa.BufferOutputStream(), options)
    (folder / str(number)).write(buffer.getvalue())


def csv_output(dataset: xr.Dataset, location: Location) -> Output:
    if "feature" in dataset.dims and "feature" not in dataset.coords:  # 0,1,2 looks like a sample.
        dataset = dataset.assign_coords(feature=[f"feature_{n}" for n in dataset["feature"].values])
    (arrays, columns), folder = in_parts(dataset, _PART_BYTES), location.parent / "parts"

    def finish(*_: object) -> None:
        with open(location.path, "wb") as file:
            for number in range(arrays[0].numblocks[0]):
                with (folder / str(number)).open() as part:
                    shutil.copyfileobj(part, file, 2**22)

    store = partial(_store, folder, "\t" if location.suffix == ".tsv" else ",", columns)
    return Output(folder.remove, [Sink(arrays, store, weight=3 * COPIES)], finish)
