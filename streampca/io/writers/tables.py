"""A dataset as the columns of a table, in parts that follow the order of its rows."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pyarrow as pa
import xarray as xr

from streampca.engine.budget import budget
from streampca.engine.grid import Grid
from streampca.engine.progress import spelled
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import BudgetError, OptionError
from streampca.io.arrow_columns import columns_of
from streampca.io.contents import EXACT_TYPE
from streampca.kernels.buffers import Array

MOST_COLUMNS = 100_000
COPIES = 5
"""Of a part, on its way from blocks to columns to bytes."""


@dataclass(frozen=True)
class Columns:
    ndim: int
    """How many leading axes count rows."""
    names: list[list[str]]
    """Of each array's columns."""
    labels: list[str]
    exact_types: dict[str, str]
    """Of the labels that are held as Python's numbers."""

    def table(self, blocks: Sequence[Array], lists: bool = True) -> pa.Table:
        """One part, from a block of each array."""
        columns: dict[str, pa.Array] = {}
        for names, block in zip(self.names, blocks, strict=True):
            flat = block.reshape(math.prod(block.shape[: self.ndim]), len(names))
            columns |= columns_of(flat, names, self.exact_types, lists)
        return pa.table(columns)


def _across(dataset: xr.Dataset) -> Hashable | None:
    """The dimension whose labels become columns, if any."""
    first = max(dataset.data_vars.values(), key=lambda variable: variable.ndim)
    named = [dim for dim in ("component", "feature", "target") if dim in first.dims]
    if named:
        return named[0]
    return first.dims[-1] if first.ndim > 1 and len(dataset.data_vars) == 1 else None


def _runs_of_rows(first: xr.Variable, sizes: dict[Hashable, int], width: int, most: int) -> Grid:
    """The parts, along the first dimension. Each is whole along the others, as rows must be."""
    (lead, length), *others = sizes.items()
    step_bytes = math.prod(size for _, size in others) * width * first.dtype.itemsize
    room = budget(None)
    # A small result is one file. Parts are smaller, so that several can be made at a time.
    most = min(most, room.working // (2 * COPIES))
    part_bytes = most if length * step_bytes <= most else most // 2
    runs = Grid((length,), (first.chunksizes[lead],)).grown(part_bytes // step_bytes)
    if (need := COPIES * runs.size * step_bytes) > room.ceiling and others:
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


def _cut(
    variable: xr.Variable, sizes: dict[Hashable, int], across: Hashable | None, runs: Grid
) -> da.Array:
    has_columns = across in variable.dims
    variable = variable.transpose(*sizes, across) if has_columns else variable.set_dims(sizes)
    chunks = (runs.chunks[0], *((length,) for length in variable.shape[1:]))
    if variable.chunks:
        return variable.data.rechunk(chunks, method="tasks")
    return da.from_array(np.asarray(variable.values), chunks, name=False)


def in_parts(dataset: xr.Dataset, most_bytes: int | None = None) -> tuple[list[da.Array], Columns]:
    """Arrays whose blocks are the parts, and how those become columns."""
    across = _across(dataset)
    first = max(dataset.data_vars.values(), key=lambda variable: variable.ndim)
    sizes = {dim: first.sizes[dim] for dim in first.dims if dim != across}
    if (width := dataset.sizes.get(across, 1)) > MOST_COLUMNS or not sizes:
        raise OptionError(
            f"A table of {width:,} columns by {len(sizes)} dimensions is no table to write. "
            "Use .zarr."
        )
    if odd := [n for n, x in dataset.data_vars.items() if not set(x.dims) <= {*sizes, across}]:
        raise OptionError(f"{odd[0]!r} has other rows than {first.name!r}. Use .nc or .zarr.")
    runs = _runs_of_rows(first.variable, sizes, width, most_bytes or 4 * BLOCK_BYTES)
    labels = [name for name, c in dataset.coords.items() if c.dims and set(c.dims) <= set(sizes)]
    stored = (*labels, *dataset.data_vars)
    arrays = [_cut(dataset.variables[name], sizes, across, runs) for name in stored]
    columns = [_column_names(dataset, name, across) for name in stored]
    names = [name for each in columns for name in each]
    if len(set(names)) < len(names):
        raise OptionError("Two columns would have the same name. Rename one, or use .zarr.")
    exact = {str(n): kind for n in labels if (kind := dataset[n].attrs.get(EXACT_TYPE))}
    return arrays, Columns(len(sizes), columns, list(map(str, labels)), exact)
