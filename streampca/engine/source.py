"""`Source`: an array that tasks read piece by piece, and its form as a dask array."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from streampca.engine import blas
from streampca.engine.grid import Box, Cuts, Grid, extent
from streampca.engine.private_names import constants_in
from streampca.kernels.buffers import Array, Block, dense, is_sparse

BLOCK_BYTES = 2**24
"""Large enough to hide the cost of a task, small enough to stay near the processor."""
MOST_TASKS = 100_000
"""In one layer of a graph. Beyond that, dask's bookkeeping outweighs the work."""


def fresh_identity() -> str:
    return os.urandom(16).hex()


class Origin(Protocol):
    """A file or stored array that a source reads, as it was when it was opened."""

    @property
    def path(self) -> str: ...

    def verify(self) -> None:
        """Raise `ChangedError` if it has vanished or changed since."""


@dataclass(frozen=True, eq=False)
class Source:
    """An array that can be read piece by piece, in any thread or process."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[Cuts, ...]
    """The pieces that can only be read whole: 1 along an axis with free access."""
    read: Callable[[Box], Block]
    """Gives a region's values, which nobody changes. It must pickle, so it opens files by path."""
    paths: tuple[str, ...] = ()
    """The files that workers must see; none for values in this process's memory."""
    origins: tuple[Origin, ...] = ()
    """What must stay unchanged while it is read. `io.origins.watched` sets these."""
    density: float = 1.0
    """The share of the values that is stored. Under 1, `read` gives CSR matrices."""
    costly: bool = False
    """Whether a chunk is slow to decode, so that a slice should not compute its neighbours."""
    seekable: bool = True
    """Whether a few blocks from all over it are quick to get, as those of a stream are not."""
    identity: str = field(default_factory=fresh_identity)
    """Names its tasks. Each opening has its own, so that no cluster serves an earlier one's."""

    @cached_property
    def remote(self) -> bool:
        """Whether reading it means waiting for a network."""
        return any("://" in path for path in self.paths)

    def derived(self, read: Callable[[Box], Block], **changes: Any) -> Source:
        """Another source, which reads from this one."""
        return replace(self, read=read, identity=fresh_identity(), **changes)


Values = Source | da.Array
"""What the engine reads: a source, or a dask array of the user's, whose blocks dask computes."""


def in_memory(values: Block) -> Source:
    """A numpy array or CSR matrix."""
    density = values.nnz / max(math.prod(values.shape), 1) if is_sparse(values) else 1.0
    read = partial(operator.getitem, values)
    return Source(values.shape, values.dtype, (1,) * values.ndim, read, density=density)


@dataclass(frozen=True, eq=False)
class Sliceable:
    """A source as dask and xarray want an array. Graphs carry it, and so carry their source."""

    source: Source
    grid: Grid
    as_stored: bool = False
    """For the engine, which takes sparse blocks and neither changes nor keeps any."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def ndim(self) -> int:
        return len(self.source.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @cached_property
    def name(self) -> str:
        """Of its dask array. Arrays of one source and grid share their reads."""
        return f"read-{tokenize(self.source.identity, self.grid.cuts, self.as_stored)}"

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Block:
        """Read the box around `key`, which dask may have narrowed with the user's own slice."""
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        picks = [range(length)[part] for length, part in zip(self.shape, key, strict=True)]
        box = tuple(map(_span_around, picks))
        if 0 in extent(box):
            values: Block = np.empty(extent(box), self.dtype)
        else:  # Decompressing multiplies matrices.
            values = blas.single_threaded(self.source.read, box)
        if self.as_stored and is_sparse(values):
            return values
        inside = (0 if isinstance(pick, int) else slice(None, None, pick.step) for pick in picks)
        picked = dense(values)[tuple(inside)]
        # A map of the file would change with it, or crash the process if the file shrank.
        return picked if self.as_stored else np.require(picked, requirements="W")


def _span_around(pick: int | range) -> slice:
    if isinstance(pick, int):
        return slice(pick, pick + 1)
    return slice(min(pick[0], pick[-1]), max(pick[0], pick[-1]) + 1) if pick else slice(0, 0)


def lazy(source: Source, grid: Grid | None = None, as_stored: bool = False) -> da.Array:
    """The source as a dask array: in the blocks of `grid`, or in some of a usual size."""
    if grid is None:
        size = max(BLOCK_BYTES // source.dtype.itemsize, math.prod(source.shape) // MOST_TASKS)
        grid = Grid(source.shape, source.chunks)
        grid = grid if source.costly else grid.grown(size)
    array = Sliceable(source, grid, as_stored)
    meta = np.empty((0,) * array.ndim, source.dtype)
    return da.from_array(array, grid.chunks, name=array.name, asarray=False, fancy=False, meta=meta)


def is_dask(values: object) -> bool:
    """For any dask collection: an array or a frame."""
    return hasattr(values, "__dask_graph__")


def sliceables_in(collection: object) -> list[Sliceable]:
    """The sources that a dask or xarray object reads, each with its blocks."""
    return [each for each in constants_in(collection) if isinstance(each, Sliceable)]


def source_of(values: Array | da.Array) -> Values:
    """The source behind an array, which reads faster. A dask array of the user's stays as it is."""
    if not isinstance(values, da.Array):
        return in_memory(values)
    # A persisted array keeps its name but not its source: it stands for its own values.
    own = (each.source for each in sliceables_in(values) if each.name == values.name)
    return next(own, values)
