"""Cutting a shape into boxes. Integers only."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

Cuts = int | tuple[int, ...]
"""The lengths of the pieces of one axis: all alike but the last, or each by itself."""
Box = tuple[slice, ...]


def longest(cuts: Cuts) -> int:
    return cuts if isinstance(cuts, int) else max(cuts, default=0)


@dataclass(frozen=True)
class Grid:
    """Boxes that cover `shape`, numbered in C order."""

    shape: tuple[int, ...]
    cuts: tuple[Cuts, ...]

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Grid:
        return cls(shape, tuple(max(length, 1) for length in shape))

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
        return tuple(
            slice(edges[i], edges[i + 1]) if edges else slice(i * step, min((i + 1) * step, n))
            for i, edges, step, n in zip(
                self.index(number), self._edges, self.cell, self.shape, strict=True
            )
        )

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The cuts as dask spells them."""
        return tuple(
            (cuts,) * (count - 1) + (n - cuts * (count - 1),) if isinstance(cuts, int) else cuts
            for n, cuts, count in zip(self.shape, self.cuts, self.counts, strict=True)
        )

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
            cuts[axis] = (
                cell[axis]
                if isinstance(old, int)
                else tuple(part for n in old for part in Grid((n,), (cell[axis],)).chunks[0])
            )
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
