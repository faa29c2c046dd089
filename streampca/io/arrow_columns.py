"""Blocks of values as Arrow's columns, for files and for results in memory."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from streampca.kernels.buffers import Array
from streampca.layout.data import ArrowTable


def _column(values: Array, exact_type: str | None) -> pa.Array:
    if values.dtype.kind in "OT":
        absent = (None, "") if exact_type else (None,)
        text = pa.array([None if x in absent or x != x else str(x) for x in values], pa.string())
        if decimal := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", exact_type or ""):
            return text.cast(getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3])))
        return text.cast(exact_type or pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def columns_of(
    block: Array, names: Sequence[str], exact_types: Mapping[str, str], lists: bool = True
) -> dict[str, pa.Array]:
    """With `lists`, features that came from a list column, as in "vector[0]", become one again."""
    found: dict[str, pa.Array] = {}
    start = 0
    for stem, run in groupby(names, lambda name: re.sub(r"\[\d+\]$", "", name)):
        members = list(run)
        if lists and members == [f"{stem}[{i}]" for i in range(len(members))]:
            flat = block[:, start : start + len(members)].ravel()
            found[stem] = pa.FixedSizeListArray.from_arrays(flat, len(members))
        else:
            found |= {x: at for at, x in enumerate(members, start)}
        start += len(members)
    single = {name: at for name, at in found.items() if isinstance(at, int)}
    by_column = np.ascontiguousarray(block.T) if single else block
    return found | {
        name: _column(by_column[at], exact_types.get(name)) for name, at in single.items()
    }


@dataclass(frozen=True)
class LikeTable:
    """Makes results of the kind that a table of Arrow's or of polars' is."""

    original: ArrowTable

    def __call__(self, blocks: Mapping[tuple[str, ...], Array], with_labels: bool) -> ArrowTable:
        """Each block comes with its columns' names. `with_labels`, the original's others stay."""
        columns: dict[str, pa.Array] = {}
        for names, block in blocks.items():
            columns |= columns_of(block, names, {})
        given = pa.table(self.original)
        if with_labels and set(columns) <= set(given.column_names):
            columns = {
                name: _like(columns[name], given[name].type) if name in columns else given[name]
                for name in given.column_names
            }
        table = pa.table(columns)
        if type(self.original).__module__.startswith("polars"):
            return type(self.original)(table)  # type: ignore[call-arg]
        return table


def _like(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A list column keeps its kind of list."""
    if not pa.types.is_fixed_size_list(column.type):
        return column
    item = column.type.value_type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return column.cast(pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item))
    return column
