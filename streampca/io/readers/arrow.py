"""Arrow's columns as features and labels, for Parquet files and for tables in memory."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streampca.errors import DataError
from streampca.io.cf.packed_values import EXACT_WHOLES
from streampca.io.contents import Contents
from streampca.io.readers.tables import Column, rounding_error, sort_columns, table_contents
from streampca.kernels.buffers import Array
from streampca.options import labelled_by

types = pa.types
FirstCells = Callable[[str], pa.ChunkedArray]
"""Gives the first values of a column."""
HEAD_ROWS = 2**14


def _extension(described: pa.Field) -> tuple[str, bytes]:
    """The name and settings of an extension type, whether or not its package is loaded."""
    if isinstance(kind := described.type, pa.BaseExtensionType):
        settings = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else b""
        return kind.extension_name, settings
    found = described.metadata or {}
    name, settings = (found.get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
    return name.decode(), settings


def _plain(stored: pa.ChunkedArray) -> pa.ChunkedArray:
    """An array without its extension type or its dictionary."""
    if isinstance(stored.type, pa.BaseExtensionType):
        stored = pa.chunked_array([x.storage for x in stored.chunks], stored.type.storage_type)
    return stored.cast(stored.type.value_type) if types.is_dictionary(stored.type) else stored


def _is_list(kind: pa.DataType) -> bool:
    return types.is_fixed_size_list(kind) or types.is_list(kind) or types.is_large_list(kind)


def _is_number(kind: pa.DataType) -> bool:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _list_shape(described: pa.Field, head: FirstCells) -> tuple[list[int], pa.DataType]:
    """The lengths of nested lists, as the first that is there has them, and their items' type."""
    kind, shape, first = getattr(described.type, "storage_type", described.type), list[int](), None
    while _is_list(kind):
        if not types.is_fixed_size_list(kind) and first is None:
            first = _plain(head(described.name))
            for _ in shape:
                first = pc.list_flatten(first)
        if first is None:
            shape.append(kind.list_size)
        else:
            lengths = pc.list_value_length(first).to_numpy()
            shape.append(int(next(iter(lengths[lengths > 0]), getattr(kind, "list_size", 0))))
            first = pc.list_flatten(first)
        kind = kind.value_type
    return shape, kind


def column_of(described: pa.Field, head: FirstCells, has_nulls: Callable[[str], bool]) -> Column:
    """What a column is as numpy values, if it is a feature."""
    name, (shape, kind) = described.name, _list_shape(described, head)
    if _extension(described)[0] == "pandas.period":
        return Column(name, np.dtype("M8[us]"))
    if not shape and (types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)):
        unit = "ns" if getattr(kind, "unit", "") == "ns" else "us"  # Nanoseconds end in 2262.
        return Column(name, np.dtype(f"{'m' if types.is_duration(kind) else 'M'}8[{unit}]"))
    if not _is_number(kind):
        return Column(name, np.dtype(object))
    if shape and not math.prod(shape):
        raise DataError(
            f"Column {name!r} begins with no list that has values, so its width is not known. "
            "Remove those rows, or the column."
        )
    dtype = np.dtype(float if types.is_decimal(kind) else kind.to_pandas_dtype())
    if dtype.kind != "f" and (shape or has_nulls(name)):
        dtype = np.result_type(dtype, np.float32)
    return Column(name, dtype, math.prod(shape) if shape else None)


def as_label(column: Column, described: pa.Field) -> Column:
    """Floats may round 64-bit integers and decimals, so labels of those stay Python's numbers."""
    kind = described.type
    long = types.is_decimal(kind) or (types.is_integer(kind) and kind.bit_width == 64)
    if not (long and column.dtype.kind == "f"):
        return column
    return replace(column, dtype=np.dtype(object), exact_type=str(kind))


def _lists(stored: pa.ChunkedArray, column: Column, where: str, first_row: int) -> Array:
    present, counts = pc.is_valid(stored).to_numpy(), None
    while _is_list(stored.type):
        lengths = np.nan_to_num(pc.list_value_length(stored).to_numpy()).astype(int)
        if counts is None:
            counts = lengths
        else:  # From how many lists each row has at this depth to how many items.
            list_starts, row_starts = np.r_[0, lengths].cumsum(), np.r_[0, counts].cumsum()
            counts = np.diff(list_starts[row_starts])
        stored = pc.list_flatten(stored)
    assert counts is not None
    if len(odd := np.flatnonzero((counts != column.width) & present)):
        raise DataError(
            f"{where}, row {first_row + odd[0] + 1}, column {column.name!r}: the list has "
            f"{counts[odd[0]]} values, not {column.width}. Pad it, or choose other `columns`."
        )
    values = _numbers(stored, column, where).reshape(-1, column.width or 0)
    if present.all():
        return values
    whole = np.full((len(present), values.shape[1]), np.nan, column.dtype)
    whole[present] = values
    return whole


def _numbers(stored: pa.ChunkedArray, column: Column, where: str) -> Array:
    kind = stored.type
    whole = types.is_integer(kind) or (types.is_decimal(kind) and kind.scale <= 0)
    if whole and column.dtype.kind == "f" and kind.bit_width >= 64:
        ends = [abs(end) for end in pc.min_max(stored).as_py().values() if end is not None]
        if max(ends, default=0) > EXACT_WHOLES:
            raise rounding_error(column.name, where)
    return stored.cast(pa.from_numpy_dtype(column.dtype), safe=False).to_numpy()


def _objects(cells: Sequence[object]) -> Array:
    return np.fromiter(cells, object, len(cells))


def values_of(table: pa.Table, column: Column, where: str, first_row: int = 0) -> Array:
    """One column of some rows, the first of which is `first_row` of the whole."""
    stored = _plain(table[column.name])
    extension, settings = _extension(table.field(column.name))
    if column.width is not None:
        return _lists(stored, column, where, first_row)
    if column.exact_type:
        return _objects(stored.to_pylist())
    if extension == "pandas.period":
        ordinals = stored.fill_null(pd.NaT.value).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(settings)["freq"])
        return periods.to_timestamp().to_numpy(column.dtype)
    if extension == "arrow.uuid":
        return _objects([x and str(uuid.UUID(bytes=x)) for x in stored.to_pylist()])
    if types.is_nested(stored.type) or "binary" in str(stored.type):
        return _objects([None if x is None else str(x) for x in stored.to_pylist()])
    try:
        if column.dtype.kind == "O":
            return stored.cast(pa.string()).to_numpy()
        return _numbers(stored, column, where)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{where}, column {column.name!r}: {error}. Mend it or leave it out."
        ) from None


def first_numbers(
    head: FirstCells, schema: pa.Schema, column: Column, floats: bool
) -> Array | None:
    """The first values of a column, without its nulls. Reading floats has to be asked for."""
    if not (floats or types.is_integer(schema.field(column.name).type)):
        return None
    cells = _plain(head(str(column.name))).drop_null()
    exact = not types.is_decimal(cells.type)
    return np.asarray(cells if exact else cells.cast(pa.float64(), safe=False))


@dataclass(frozen=True)
class _InMemory:
    table: pa.Table
    name: str = "the table"

    @property
    def lengths(self) -> tuple[int, ...]:
        return (len(self.table),)

    def read(self, _piece: int, columns: Sequence[Column]) -> list[Array]:
        return [values_of(self.table, column, self.name) for column in columns]


def from_table(data: object, labelling: Sequence[str]) -> Contents:
    """With its column names and its labels, read at once."""
    table = pa.table(data)
    source, first = _InMemory(table), table.slice(0, HEAD_ROWS)
    columns = [column_of(x, first.column, lambda n: table[n].null_count > 0) for x in table.schema]
    own = (table.schema.pandas_metadata or {}).get("index_columns", [])
    features, labels = sort_columns(
        source.name,
        columns,
        labelled_by([*(name for name in own if isinstance(name, str)), *labelling]),
        partial(first_numbers, first.column, table.schema),
        in_file=False,
    )
    labels = [as_label(column, table.field(column.name)) for column in labels]
    found = table_contents(source, features, labels)
    variables, coords = (
        {name: replace(field, values=field.load()) for name, field in fields.items()}
        for fields in (found.variables, found.coords)
    )
    return Contents(source.name, variables, coords)
