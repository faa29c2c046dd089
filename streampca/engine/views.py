"""Sources made of other sources: converted, cut down, joined or flattened."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse

from streampca.engine.grid import Box, Cuts, Grid
from streampca.engine.matrix import Matrix
from streampca.engine.source import Source, density, fresh_identity, origins
from streampca.kernels.buffers import Array, dense, is_sparse


def overlapping(edges: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """The pieces between `edges` that `span` touches, each with the part of it that is meant."""
    for piece in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        start, stop = edges[piece], edges[piece + 1]
        if stop > start:
            yield piece, slice(max(span.start, start) - start, min(span.stop, stop) - start)


def concatenated(blocks: list[Any], axis: int = 0) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if is_sparse(blocks[0]):
        return scipy.sparse.vstack(blocks, format="csr")
    return np.concatenate(blocks, axis)


@dataclass(frozen=True, eq=False)
class Mapped:
    """A source with `convert` applied to each piece."""

    source: Source
    convert: Callable[[Array], Array] | None
    dtype: np.dtype[Any]
    identity: str = field(default_factory=fresh_identity)

    shape = property(lambda self: self.source.shape)
    chunks = property(lambda self: self.source.chunks)
    paths = property(lambda self: self.source.paths)
    origins = property(lambda self: origins(self.source))
    density = property(lambda self: 1.0 if self.convert else density(self.source))

    def read(self, region: Box) -> Any:
        values = self.source.read(region)
        return values if self.convert is None else self.convert(dense(values))


@dataclass(frozen=True, eq=False)
class Selected:
    """Per axis of a source: a range or array of positions, or one position, which drops it."""

    source: Source
    picks: tuple[Any, ...]
    identity: str = field(default_factory=fresh_identity)

    dtype = property(lambda self: self.source.dtype)
    paths = property(lambda self: self.source.paths)
    origins = property(lambda self: origins(self.source))
    density = property(lambda self: density(self.source))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if not isinstance(pick, int))

    @cached_property
    def chunks(self) -> tuple[Cuts, ...]:
        result: list[Cuts] = []
        for pick, cuts, length in zip(
            self.picks, self.source.chunks, self.source.shape, strict=True
        ):
            if isinstance(pick, int):
                continue
            if cuts == 1 or (isinstance(pick, range) and pick == range(length)):
                result.append(cuts)
                continue
            edges = np.cumsum(Grid((length,), (cuts,)).chunks[0])
            chunk = np.searchsorted(edges, np.asarray(pick), side="right")
            bounds = [0, *(np.flatnonzero(np.diff(chunk)) + 1), len(pick)]
            result.append(tuple(np.diff(bounds).tolist()))
        return tuple(result)

    def read(self, region: Box) -> Any:
        spans = iter(region)
        picks = [[pick] if isinstance(pick, int) else pick[next(spans)] for pick in self.picks]
        ends = [(p[0], p[-1]) if isinstance(p, range) else (min(p), max(p)) for p in picks]
        box = tuple(slice(int(min(pair)), int(max(pair)) + 1) for pair in ends)
        values = self.source.read(box)
        for axis, (pick, span) in enumerate(zip(picks, box, strict=True)):
            inside = (
                slice(None, None, pick.step)
                if isinstance(pick, range)
                else np.asarray(pick) - span.start
            )
            values = values[(slice(None),) * axis + (inside,)]
        if len(region) == len(picks):
            return values
        return dense(values)[tuple(0 if isinstance(p, int) else slice(None) for p in self.picks)]


@dataclass(frozen=True, eq=False)
class Joined:
    """Sources one after another along `axis` or, if that is None, along a new first axis."""

    parts: tuple[Source, ...]
    axis: int | None
    holding: np.dtype[Any] | None = None
    """The dtype, where numpy's common one would not hold every part exactly."""
    identity: str = field(default_factory=fresh_identity)

    paths = property(lambda self: tuple(path for part in self.parts for path in part.paths))
    origins = property(lambda self: origins(*self.parts))
    density = property(lambda self: max(map(density, self.parts)))
    costly = property(lambda self: getattr(self.parts[0], "costly", False))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.holding or np.result_type(*{part.dtype for part in self.parts})

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *accumulate(1 if self.axis is None else p.shape[self.axis] for p in self.parts)]

    def _with(self, items: tuple[Any, ...], item: Any) -> tuple[Any, ...]:
        if self.axis is None:
            return (item, *items)
        return (*items[: self.axis], item, *items[self.axis + 1 :])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self._with(self.parts[0].shape, self._edges[-1])

    @cached_property
    def chunks(self) -> tuple[Cuts, ...]:
        axis = self.axis
        if axis is None or all(part.chunks[axis] == 1 for part in self.parts):
            return self._with(self.parts[0].chunks, 1)
        grids = (Grid((part.shape[axis],), (part.chunks[axis],)) for part in self.parts)
        return self._with(self.parts[0].chunks, tuple(n for g in grids for n in g.chunks[0] if n))

    def read(self, region: Box) -> Any:
        blocks = [
            dense(self.parts[piece].read(region[1:]))[None]
            if self.axis is None
            else self.parts[piece].read(self._with(region, span))
            for piece, span in overlapping(self._edges, region[self.axis or 0])
        ]
        blocks = [block.astype(self.dtype, copy=False) for block in blocks]
        return concatenated(blocks, self.axis or 0)


@dataclass(frozen=True, eq=False)
class Transposed:
    """A source with its axes in another order."""

    source: Source
    axes: tuple[int, ...]
    identity: str = field(default_factory=fresh_identity)

    dtype = property(lambda self: self.source.dtype)
    paths = property(lambda self: self.source.paths)
    origins = property(lambda self: origins(self.source))
    shape = property(lambda self: tuple(self.source.shape[axis] for axis in self.axes))
    chunks = property(lambda self: tuple(self.source.chunks[axis] for axis in self.axes))

    def read(self, region: Box) -> Any:
        stored = tuple(region[place] for place in np.argsort(self.axes))
        return self.source.read(stored).transpose(self.axes)


@dataclass(frozen=True, eq=False)
class Flattened:
    """A tiled matrix as a 2-D source, block after block, for fits that ignore the order."""

    matrix: Matrix
    order: Any = None
    """The columns, in the order wanted."""
    identity: str = field(default_factory=fresh_identity)

    dtype = property(lambda self: self.matrix.dtype)
    paths = property(lambda self: self.matrix.paths)
    shape = property(lambda self: (self.matrix.geometry.n, self.matrix.geometry.m))

    @cached_property
    def chunks(self) -> tuple[Any, ...]:
        sizes = np.ones(1, int)
        for lengths in self.matrix.rows.chunks:
            sizes = np.outer(sizes, lengths).ravel()
        return tuple(sizes.tolist()), self.shape[1]

    def read(self, region: Box) -> Any:
        pieces = overlapping([0, *accumulate(self.chunks[0])], region[0])
        columns = region[1] if self.order is None else self.order[region[1]]
        return concatenated([self.matrix.read(b, 0).values[rows, columns] for b, rows in pieces])
