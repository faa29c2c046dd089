"""Parquet, a row group at a time."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streampca.errors import DataError
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions
from streampca.readers.tables import Column, rises, sort_columns, table_contents
from streampca.storage.contents import Contents
from streampca.storage.location import Location
from streampca.storage.zarr_reading import MARK


def _open(location: Location, metadata: Any = None) -> Any:
    where = location.path if location.fs is None else location.open()
    return pq.ParquetFile(where, metadata=metadata, page_checksum_verification=True)


@dataclass(frozen=True)
class ParquetTable:
    location: Location
    metadata: Any
    lengths: tuple[int, ...]

    @property
    def name(self) -> str:
        return str(self.location)

    def read(self, piece: int, columns: Sequence[Column]) -> list[Array]:
        with _open(self.location, self.metadata) as file:
            table = file.read_row_group(piece, [column.name for column in columns])
        return [
            self._values(table[column.name], column, sum(self.lengths[:piece]))
            for column in columns
        ]

    def _values(self, stored: Any, column: Column, first_row: int) -> Array:
        if column.width is not None:
            lengths = pc.list_value_length(stored).to_numpy()
            if len(odd := np.flatnonzero((lengths != column.width) & ~np.isnan(lengths))):
                raise DataError(
                    f"{self.name}, row {first_row + odd[0] + 1}, column {column.name!r}: the list "
                    f"has {lengths[odd[0]]:.0f} values, not {column.width}. Pad it, or choose "
                    "other `columns`."
                )
            values = pc.list_flatten(stored).to_numpy().reshape(-1, column.width)
            if stored.null_count:
                values, present = np.full((len(stored), column.width), np.nan, column.dtype), values
                values[~np.isnan(lengths)] = present
            return values
        kind = pa.string() if column.dtype.kind == "O" else pa.from_numpy_dtype(column.dtype)
        if pa.types.is_nested(stored.type) or "binary" in str(stored.type):
            return np.array([str(each) for each in stored.to_pylist()], object)
        try:
            return stored.cast(kind, safe=False).to_numpy()
        except pa.ArrowInvalid as error:
            raise DataError(
                f"{self.name}, column {column.name!r}: {error}. Mend it or leave it out."
            ) from None


def _column(file: Any, described: Any) -> Column:
    kind, width, types = described.type, None, pa.types
    listed = types.is_fixed_size_list(kind) or types.is_list(kind) or types.is_large_list(kind)
    if listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
        width = getattr(kind, "list_size", None) or _first_length(file, described.name)
        kind = kind.value_type
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        unit = "ns" if getattr(kind, "unit", "") == "ns" else "us"  # Nanoseconds end in 2262.
        return Column(
            described.name, np.dtype(f"{'m' if types.is_duration(kind) else 'M'}8[{unit}]")
        )
    if types.is_decimal(kind):
        return Column(described.name, np.dtype(float))
    if not (types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)):
        return Column(described.name, np.dtype(object))
    dtype = np.dtype(kind.to_pandas_dtype())
    if dtype.kind != "f" and (width or _may_have_nulls(file, described.name)):
        dtype = np.result_type(dtype, np.float32)
    return Column(described.name, dtype, width)


def _first_length(file: Any, name: str) -> int:
    for batch in file.iter_batches(256, columns=[name]):
        if len(lengths := pc.list_value_length(batch[0]).drop_null()):
            return int(lengths[0].as_py())
    return 0


def _may_have_nulls(file: Any, name: str) -> bool:
    number = next(i for i in range(len(file.schema)) if file.schema.column(i).path == name)
    statistics = (
        file.metadata.row_group(g).column(number).statistics for g in range(file.num_row_groups)
    )
    return any(s is None or not s.has_null_count or s.null_count for s in statistics)


def read_parquet(location: Location, options: OpenOptions) -> Contents:
    with _open(location) as file:
        schema = file.schema_arrow
        columns = [_column(file, described) for described in schema]
        # What the writer called an index or a label is no feature.
        own = json.loads((schema.metadata or {}).get(MARK.encode(), "{}")).get("labels", [])
        own += [
            x for x in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(x, str)
        ]
        own = [name for name in own if name in schema.names and name not in (options.columns or ())]
        options = options.model_copy(update={"labels": (*(options.labels or ()), *own)})

        def is_counter(column: Column) -> bool:
            if not pa.types.is_integer(schema.field(column.name).type):
                return False
            head = next(file.iter_batches(2**14, columns=[column.name]), None)
            return head is not None and rises(head[0].drop_null().to_numpy())

        features, labels = sort_columns(str(location), columns, options, is_counter)
        lengths = tuple(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))
        table = ParquetTable(location, file.metadata, lengths)
    features = [c if c.numeric else replace(c, dtype=np.dtype(float)) for c in features]
    return table_contents(table, features, [c for c in labels if c.width is None])
