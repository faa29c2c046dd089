"""Datasets as Parquet: one file or, for large data, a folder of parts in input order."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from streampca.engine.budget import budget
from streampca.engine.grid import Box, Grid
from streampca.engine.network import send
from streampca.engine.progress import spelled
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import BudgetError, OptionError
from streampca.io.contents import EXACT_TYPE
from streampca.io.location import Location
from streampca.io.marks import MARK, Json
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.publish.swap import RECEIPT
from streampca.kernels.buffers import Array
from streampca.version import __version__

MOST_COLUMNS = 100_000
_COPIES = 5
"""Of a part, on its way from blocks to columns to bytes."""


@dataclass(frozen=True)
class _Parts:
    location: Location
    single: bool
    ndim: int
    """How many leading axes count rows."""
    columns: list[list[str]]
    """The names of each array's columns."""
    labels: list[str]
    exact_types: dict[str, str]
    """Of the labels that are held as Python's numbers."""

    def store(self, number: int, _box: Box, *blocks: Array) -> None:
        table: dict[str, pa.Array] = {}
        for names, block in zip(self.columns, blocks, strict=True):
            block = block.reshape(math.prod(block.shape[: self.ndim]), len(names))
            by_column, start = np.ascontiguousarray(block.T), 0
            # Features that came from a list column, named as in "vector[0]", become one again.
            for stem, run in groupby(names, lambda name: re.sub(r"\[\d+\]$", "", name)):
                members = list(run)
                if members == [f"{stem}[{i}]" for i in range(len(members))]:
                    flat = block[:, start : start + len(members)].ravel()
                    table[stem] = pa.FixedSizeListArray.from_arrays(flat, len(members))
                else:
                    for at, name in enumerate(members, start):
                        table[name] = _column(by_column[at], self.exact_types.get(name))
                start += len(members)
        mark = json.dumps({"version": __version__, "labels": self.labels})
        pq.write_table(
            pa.table(table, metadata={MARK: mark}),
            buffer := pa.BufferOutputStream(),
            use_dictionary=self.labels,
            write_page_checksum=True,
        )
        file = self.location if self.single else self.location / f"part-{number:08d}.parquet"
        send(partial(file.write, buffer.getvalue()))


def _column(values: Array, exact_type: str | None) -> pa.Array:
    if values.dtype.kind in "OT":
        absent = (None, "") if exact_type else (None,)
        text = pa.array([None if x in absent or x != x else str(x) for x in values], pa.string())
        if decimal := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", exact_type or ""):
            return text.cast(getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3])))
        return text.cast(exact_type or pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def _across(dataset: xr.Dataset) -> Hashable | None:
    """The dimension whose labels become columns, if any."""
    first = max(dataset.data_vars.values(), key=lambda variable: variable.ndim)
    named = [dim for dim in ("component", "feature", "target") if dim in first.dims]
    if named:
        return named[0]
    return first.dims[-1] if first.ndim > 1 and len(dataset.data_vars) == 1 else None


def _runs_of_rows(first: xr.Variable, sizes: dict[Hashable, int], width: int) -> Grid:
    """The parts, along the first dimension. Each is whole along the others, as rows must be."""
    (lead, length), *others = sizes.items()
    step_bytes = math.prod(size for _, size in others) * width * first.dtype.itemsize
    room = budget(None)
    # A small result is one file. Parts are smaller, so that several can be made at a time.
    most = min(4 * BLOCK_BYTES, room.working // (2 * _COPIES))
    part_bytes = most if length * step_bytes <= most else most // 2
    runs = Grid((length,), (first.chunksizes[lead],)).grown(part_bytes // step_bytes)
    if (need := _COPIES * runs.size * step_bytes) > room.ceiling and others:
        raise BudgetError(
            f"Putting these blocks into the order of rows needs about {spelled(need)}, and "
            f"{spelled(room.ceiling)} is allowed. Use .zarr, or smaller chunks along {lead!r}."
        )
    return runs


def _column_names(dataset: xr.Dataset, name: Hashable, across: Hashable | None) -> list[str]:
    if across not in dataset.variables[name].dims:
        return [str(name)]
    prefix = "" if len(dataset.data_vars) == 1 else f"{name}_"
    prefix = "component_" if across == "component" else prefix
    return [f"{prefix}{label}" for label in dataset[across].values]


def _in_parts(
    variable: xr.Variable, sizes: dict[Hashable, int], across: Hashable | None, runs: Grid
) -> da.Array:
    has_columns = across in variable.dims
    variable = variable.transpose(*sizes, across) if has_columns else variable.set_dims(sizes)
    chunks = (runs.chunks[0], *((length,) for length in variable.shape[1:]))
    if variable.chunks:
        return variable.data.rechunk(chunks, method="tasks")
    return da.from_array(np.asarray(variable.values), chunks, name=False)


def parquet_output(dataset: xr.Dataset, location: Location) -> Output:
    across = _across(dataset)
    first = max(dataset.data_vars.values(), key=lambda variable: variable.ndim)
    sizes = {dim: first.sizes[dim] for dim in first.dims if dim != across}
    if (width := dataset.sizes.get(across, 1)) > MOST_COLUMNS or not sizes:
        raise OptionError(
            f"A table of {width:,} columns by {len(sizes)} dimensions does not suit Parquet. "
            "Use .zarr."
        )
    runs = _runs_of_rows(first.variable, sizes, width)
    labels = [name for name, c in dataset.coords.items() if c.dims and set(c.dims) <= set(sizes)]
    stored = (*labels, *dataset.data_vars)
    arrays = [_in_parts(dataset.variables[name], sizes, across, runs) for name in stored]
    columns = [_column_names(dataset, name, across) for name in stored]
    names = [name for each in columns for name in each]
    if len(set(names)) < len(names):
        raise OptionError(
            "Two columns would have the same name in Parquet. Rename one, or use .zarr."
        )
    exact = {str(n): kind for n in labels if (kind := dataset[n].attrs.get(EXACT_TYPE))}
    parts = _Parts(location, len(runs) == 1, len(sizes), columns, list(map(str, labels)), exact)

    def finish(_figures: list[Figures], made: Json) -> None:
        if not parts.single:
            receipt = {**made, "kind": "data", "parts": len(runs)}
            (location / RECEIPT).write(json.dumps(receipt).encode())

    return Output(lambda: None, [Sink(arrays, parts.store, weight=_COPIES)], finish)
