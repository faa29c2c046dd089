"""Parquet, a row group at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.errors import DataError
from streampca.io.contents import Contents
from streampca.io.location import Location
from streampca.io.marks import MARK
from streampca.io.readers import arrow
from streampca.io.readers.tables import Column, NoRows, sort_columns, table_contents
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _open(location: Location, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    where = location.path if location.fs is None else location.open()
    return pq.ParquetFile(where, metadata=metadata, page_checksum_verification=True)


@dataclass(frozen=True)
class ParquetTable:
    location: Location
    metadata: pq.FileMetaData
    lengths: tuple[int, ...]
    partition: dict[Hashable, int | str | None]
    """The columns that the file's folders stand for, each with its one value."""

    @property
    def name(self) -> str:
        return str(self.location)

    def read(self, piece: int, columns: Sequence[Column]) -> list[Array]:
        names = [column.name for column in columns if column.name not in self.partition]
        with _open(self.location, self.metadata) as file:
            table = file.read_row_group(piece, names)
        first_row = sum(self.lengths[:piece])
        return [
            np.full(self.lengths[piece], self.partition[column.name], column.dtype)
            if column.name in self.partition
            else arrow.values_of(table, column, self.name, first_row)
            for column in columns
        ]


def _partition(location: Location) -> dict[Hashable, int | str | None]:
    """What the folders right above the file say, if they are named as in "site=x/year=2020"."""
    folders = location.path.split("/")[-2::-1]
    found: dict[Hashable, int | str | None] = {}
    for folder in reversed(list(takewhile(re.compile(r"[^=]+=").match, folders))):
        name, _, text = map(unquote, folder.partition("="))
        whole = re.fullmatch(r"-?\d{1,18}", text)
        found[name] = None if text == _HIVE_NULL else int(text) if whole else text
    return found


@dataclass(frozen=True)
class _Opened:
    """What a file's metadata, or else its values, say about its columns."""

    file: pq.ParquetFile

    @cached_property
    def _numbers(self) -> dict[str, int]:
        schema = self.file.schema
        return {schema.column(number).path: number for number in range(len(schema))}

    def head(self, name: str) -> pa.ChunkedArray:
        """Lists are long, so only as many rows of them are read as it takes to meet one."""
        nested = name not in self._numbers
        for batch in self.file.iter_batches(256 if nested else arrow.HEAD_ROWS, columns=[name]):
            if batch[name].null_count < len(batch):
                break
        return pa.chunked_array([batch[name]])

    def has_nulls(self, name: str, exactly: bool = False) -> bool:
        """Without statistics it may, unless the column is read to know `exactly`."""
        for group in range(self.file.num_row_groups):
            known = self.file.metadata.row_group(group).column(self._numbers[name]).statistics
            if known is not None and known.has_null_count:
                if known.null_count:
                    return True
            elif not exactly or self.file.read_row_group(group, [name])[name].null_count:
                return True
        return False


def _declared_labels(schema: pa.Schema) -> list[str]:
    """What the writer called an index, a category or a label."""
    pandas = schema.pandas_metadata or {}
    names = json.loads((schema.metadata or {}).get(MARK.encode(), "{}")).get("labels", [])
    names += [name for name in pandas.get("index_columns", []) if isinstance(name, str)]
    described = pandas.get("columns", [])
    names += [each.get("field_name") for each in described if each["pandas_type"] == "categorical"]
    return [name for name in names if name in schema.names]


def _refuse_vectors(location: Location, columns: list[pa.Field]) -> None:
    """Spark keeps its vectors in structs. They must not quietly become labels."""
    for column in (each for each in columns if pa.types.is_struct(each.type)):
        if any(
            pa.types.is_list(x.type) and pa.types.is_floating(x.type.value_type)
            for x in column.type
        ):
            raise DataError(
                f"In {location}, column {column.name!r} is a struct with lists of numbers. Save "
                "those as a list column, as Spark's vector_to_array does, or put it in `labels`."
            )


def read_parquet(location: Location, options: OpenOptions) -> Contents:
    with _open(location) as file:
        schema, opened = file.schema_arrow, _Opened(file)
        if not file.metadata.num_rows:
            raise NoRows(f"{location} has no rows.")
        if options.columns is None:
            _refuse_vectors(location, [x for x in schema if x.name not in (options.labels or ())])
        folders = _partition(location)
        partition = {name: value for name, value in folders.items() if name not in schema.names}
        columns = [arrow.column_of(each, opened.head, opened.has_nulls) for each in schema]
        columns += [
            Column(name, np.dtype(np.int64 if isinstance(value, int) else object))
            for name, value in partition.items()
        ]
        own = [n for n in (*_declared_labels(schema), *folders) if n not in (options.columns or ())]
        features, labels = sort_columns(
            str(location),
            columns,
            options.model_copy(update={"labels": (*(options.labels or ()), *own)}),
            partial(arrow.first_numbers, opened.head, schema),
            in_file=MARK.encode() not in (schema.metadata or {}),  # Ours list their labels.
        )

        def exact(label: Column) -> Column:
            if label.name in partition or not label.numeric:
                return label
            described = schema.field(label.name)
            label = arrow.column_of(described, opened.head, partial(opened.has_nulls, exactly=True))
            return arrow.as_label(label, described)

        labels = [exact(label) for label in labels if label.width is None]
        lengths = tuple(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))
        table = ParquetTable(location, file.metadata, lengths, partition)
    features = [c if c.numeric else replace(c, dtype=np.dtype(float)) for c in features]
    return table_contents(table, features, labels)
