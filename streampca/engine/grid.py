"""Cutting a shape into boxes, and finding one's way among them."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from streampca.kernels.buffers import Array

Cuts = int | tuple[int, ...]
"""The lengths of the pieces of one axis: all alike but the last, or each by itself."""
Box = tuple[slice, ...]


def longest(cuts: Cuts) -> int:
    return cuts if isinstance(cuts, int) else max(cuts, default=0)


def lengths_of(cuts: Cuts, length: int) -> tuple[int, ...]:
    """Each piece by itself. An empty axis has one piece."""
    if not isinstance(cuts, int):
        return cuts
    whole = max(-(-length // cuts), 1) - 1
    return (cuts,) * whole + (length - cuts * whole,)


@dataclass(frozen=True)
class Grid:
    """Boxes that cover `shape`, numbered in C order."""

    shape: tuple[int, ...]
    cuts: tuple[Cuts, ...]

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Grid:
        return cls(shape, tuple(max(length, 1) for length in shape))

    @classmethod
    def of_chunks(cls, chunks: Sequence[Sequence[float]]) -> Grid:
        """From the cuts as dask spells them."""
        cuts = tuple(tuple(map(int, lengths)) for lengths in chunks)
        return cls(tuple(map(sum, cuts)), cuts)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(
            max(-(-length // cuts), 1) if isinstance(cuts, int) else len(cuts)
            for length, cuts in zip(self.shape, self.cuts, strict=True)
        )

    @cached_property
    def cell(self) -> tuple[int, ...]:
        """The shape of the largest box."""
        return tuple(min(longest(c), n) for n, c in zip(self.shape, self.cuts, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.cell)

    @cached_property
    def _edges(self) -> list[list[int] | None]:
        return [None if isinstance(c, int) else [0, *accumulate(c)] for c in self.cuts]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def index(self, number: int) -> tuple[int, ...]:
        places = []
        for count in reversed(self.counts):
            number, place = divmod(number, count)
            places.append(place)
        return tuple(reversed(places))

    def box(self, number: int) -> Box:
        return self.box_at(self.index(number))

    def box_at(self, index: tuple[int, ...]) -> Box:
        return tuple(
            slice(edges[i], edges[i + 1]) if edges else slice(i * step, min((i + 1) * step, n))
            for i, edges, step, n in zip(index, self._edges, self.cell, self.shape, strict=True)
        )

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The cuts as dask spells them."""
        return tuple(map(lengths_of, self.cuts, self.shape))

    def grown(self, size: int) -> Grid:
        """Join boxes, along the last axes first, as long as they hold at most `size` cells."""
        cuts, cell = list(self.cuts), list(self.cell)
        for axis in reversed(range(len(cuts))):
            room = size // max(math.prod(cell[:axis] + cell[axis + 1 :]), 1)
            cuts[axis] = _joined(cuts[axis], self.shape[axis], room)
            cell[axis] = min(longest(cuts[axis]), self.shape[axis])
            if cell[axis] < self.shape[axis]:
                break
        return Grid(self.shape, tuple(cuts))

    def shrunk(self, size: int) -> Grid:
        """Split boxes, along the first axes first, until they hold at most `size` cells."""
        cuts, cell = list(self.cuts), list(self.cell)
        for axis in range(len(cuts)):
            if (excess := -(-math.prod(cell) // max(size, 1))) <= 1:
                break
            cell[axis] = -(-cell[axis] // excess)
            old = cuts[axis]
            if isinstance(old, int):
                cuts[axis] = cell[axis]
            else:
                cuts[axis] = tuple(part for n in old for part in lengths_of(cell[axis], n))
        return Grid(self.shape, tuple(cuts))


def _joined(cuts: Cuts, length: int, room: int) -> Cuts:
    if room >= length:
        return max(length, 1)
    if isinstance(cuts, int):
        chunks = -(-length // cuts)
        pieces = -(-chunks // max(room // cuts, 1))
        return cuts * -(-chunks // pieces)
    joined = [0]
    for piece in cuts:
        if joined[-1] and joined[-1] + piece > room:
            joined.append(0)
        joined[-1] += piece
    return tuple(joined)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def middle_box(shape: Sequence[int], lengths: Sequence[int]) -> Box:
    """A box of these lengths, or of as much as there is, in the middle of an array."""
    pairs = zip(shape, map(min, shape, lengths), strict=True)
    return tuple(slice((n - length) // 2, (n + length) // 2) for n, length in pairs)


def overlapping(edges: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """The pieces between `edges` that `span` touches, each with the part of it that is meant."""
    for piece in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        start, stop = edges[piece], edges[piece + 1]
        if stop > start:
            yield piece, slice(max(span.start, start) - start, min(span.stop, stop) - start)


@dataclass(frozen=True)
class Positions:
    """Maps positions in a flattened box to positions in the flattened whole."""

    box: Box
    shape: tuple[int, ...]
    """Of the whole. Empty where it is not known, and then positions stay as they are."""
    start: int = 0

    def __getitem__(self, local: Array) -> Array:
        if not self.shape:
            return self.start + local
        places = np.unravel_index(local, extent(self.box))
        moved = [place + part.start for place, part in zip(places, self.box, strict=True)]
        return self.start + np.ravel_multi_index(moved, self.shape)

    def of(self, local: int) -> int:
        return int(self[np.asarray(local)])

    def all(self) -> slice | Array:
        """Every position, as a slice if they are consecutive."""
        size = math.prod(extent(self.box))
        first, last = (self.of(0), self.of(size - 1)) if size else (0, -1)
        return slice(first, last + 1) if last - first + 1 == size else self[np.arange(size)]
