"""`Source`, the one thing that the engine knows about data, and its lazy dask form."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.task_spec import DataNode
from dask.tokenize import tokenize

from streampca.engine import blas
from streampca.engine.grid import Box, Cuts, Grid, extent
from streampca.kernels.buffers import dense, is_sparse

BLOCK_BYTES = 2**24
"""Large enough to hide the cost of a task, small enough to stay near the processor."""
_HOLDER = "original-"
"""How `dask.array.from_array` begins the name of the task that holds its array."""


class Source(Protocol):
    """An array that can be read piece by piece, in any thread or process."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def chunks(self) -> tuple[Cuts, ...]:
        """The pieces that can only be read whole: 1 along an axis with free access."""

    @property
    def identity(self) -> str:
        """Differs whenever the values may differ."""

    @property
    def paths(self) -> tuple[str, ...]:
        """The files behind it; none for values in this process's memory."""

    def read(self, region: Box) -> Any:
        """The values as a numpy array or, from a sparse source, a CSR matrix. Never changed."""


class Origin(Protocol):
    """A file or stored array that a source reads, as it was when it was opened."""

    @property
    def path(self) -> str: ...

    def verify(self) -> None:
        """Raise `ChangedError` if it has vanished or changed since."""


def origins(*sources: Any) -> tuple[Origin, ...]:
    """What these sources were opened from. Those that read files say so with an attribute."""
    return tuple(origin for source in sources for origin in getattr(source, "origins", ()))


def fresh_identity() -> str:
    """An identity for one opening of a file, so that no cluster serves values from an earlier."""
    return os.urandom(16).hex()


def density(source: Any) -> float:
    """The share of the values that is stored; sparse sources say so with an attribute."""
    return float(getattr(source, "density", 1.0))


@dataclass(frozen=True, eq=False)
class InMemory:
    """A numpy array or CSR matrix."""

    values: Any
    paths: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.values.dtype)

    @property
    def chunks(self) -> tuple[Cuts, ...]:
        return (1,) * len(self.shape)

    @property
    def identity(self) -> str:
        return self.__dict__.setdefault("_identity", fresh_identity())  # type: ignore[no-any-return]

    @property
    def density(self) -> float:
        return self.values.nnz / max(math.prod(self.shape), 1) if is_sparse(self.values) else 1.0

    def read(self, region: Box) -> Any:
        return self.values[region]


@dataclass(frozen=True, eq=False)
class Reader:
    """Lets dask slice a source. The graph carries it, and `source_of` finds it there."""

    source: Source
    grid: Grid
    as_stored: bool
    """For the engine, which takes sparse blocks and neither changes nor keeps any."""
    ndim: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ndim", len(self.source.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def _read(self, box: Box) -> Any:
        return blas.single_threaded(self.source.read, box)  # Decompressing multiplies matrices.

    def __getitem__(self, key: Any) -> Any:
        """Read the box around `key`, which dask may have narrowed with the user's own slice."""
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        picks = [range(length)[part] for length, part in zip(self.shape, key, strict=True)]
        spans = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        box = tuple(
            slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1) if s else slice(0, 0) for s in spans
        )
        values = self._read(box) if all(spans) else np.empty(extent(box), self.dtype)
        if self.as_stored and is_sparse(values):
            return values
        inside = (0 if isinstance(pick, int) else slice(None, None, pick.step) for pick in picks)
        values = dense(values)[tuple(inside)]
        # A map of the file would change with it, or crash the process if the file shrank.
        return values if self.as_stored else np.require(values, requirements="W")


def lazy(source: Source, grid: Grid | None = None, as_stored: bool = False) -> Any:
    """The source as a dask array. Arrays of one source and grid share their reads."""
    if grid is None:
        size = max(BLOCK_BYTES // source.dtype.itemsize, math.prod(source.shape) // 100_000)
        grid = Grid(source.shape, source.chunks)
        # A slice computes whole blocks, so chunks that are slow to decode are not joined.
        grid = grid if getattr(source, "costly", False) else grid.grown(size)
    name = f"read-{tokenize(source.identity, grid.cuts, as_stored)}"
    reader = Reader(source, grid, as_stored)
    meta = np.empty((0,) * len(source.shape), source.dtype)
    return da.from_array(reader, grid.chunks, name=name, asarray=False, fancy=False, meta=meta)


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def source_of(values: Any) -> Any:
    """The source behind an array, which reads faster. A dask array of the user's stays as it is."""
    if not is_dask(values):
        return InMemory(values)
    # A persisted array keeps its name but not its reader: it stands for its own values.
    layers = getattr(values.__dask_graph__(), "layers", {})
    found = _held(layers.get(f"{_HOLDER}{values.name}", {}))
    return next((each.source for each in found if isinstance(each, Reader)), values)


def _held(layer: Any) -> list[Any]:
    return [each.value if isinstance(each, DataNode) else each for each in layer.values()]


def arrays_in(graph: Any) -> list[Any]:
    """The objects that a dask graph slices its blocks from: our readers, and others' arrays."""
    layers = getattr(graph, "layers", None) or {key: {key: graph[key]} for key in graph}
    holders = (layer for name, layer in layers.items() if str(name).startswith(_HOLDER))
    return [each for layer in holders for each in _held(layer)]


def readers_in(graph: Any) -> list[Reader]:
    """The sources that a dask graph reads."""
    return [each for each in arrays_in(graph) if isinstance(each, Reader)]
