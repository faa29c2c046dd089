"""What a pass may gather besides the moments.

Each kind is a record of arrays whose last axis is the features, with a method `merged`. That is
all that `Summary` needs to merge, cut and store it. The fields' names are those in a store.
A summary may also hold the `Pieces` of a pilot, which are never cut.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from streampca.kernels.buffers import Array, Block, cached_rows, dense, is_sparse, runs


class Accumulator(Protocol):
    def merged(self, later: Self) -> Self: ...


@dataclass(frozen=True)
class Jumps:
    """How much neighbouring samples differ, which limits how large white noise can be."""

    jumps: Array
    """(m,) summed squared differences."""
    ends: Array
    """(2, m) the first and the last sample, to carry on across blocks."""

    @classmethod
    def of(cls, values: Block) -> Jumps:
        n, m = values.shape
        ends = dense(values[[0, n - 1]]).astype(np.float64)
        if is_sparse(values):
            steps = values[1:].astype(np.float64) - values[:-1]
            return cls(np.bincount(steps.indices, steps.data**2, m).astype(np.float64), ends)
        total = np.zeros(m)
        for rows in runs(n - 1, cached_rows(m)):
            following = values[rows.start + 1 : rows.stop + 1]
            steps = np.subtract(following, values[rows], dtype=np.float64)
            total += np.einsum("ij,ij->j", steps, steps)
        return cls(total, ends)

    def merged(self, later: Jumps) -> Jumps:
        (first, last), (next_first, next_last) = self.ends, later.ends
        jumps = (next_first - last) ** 2 + self.jumps + later.jumps
        return Jumps(jumps, np.stack([first, next_last]))


@dataclass(frozen=True)
class Extremes:
    """The range of each feature, over dropped samples too."""

    extremes: Array
    """(2, m) least and greatest finite value; NaN for a feature that has none."""

    @classmethod
    def of(cls, values: Block) -> Extremes:
        n, m = values.shape
        found = np.full((2, m), np.nan)
        for rows in runs(n, 4 * cached_rows(m)):
            piece = dense(values[rows])
            if m < _SHORT_ROW and len(piece) % _JOINED_ROWS == 0 and piece.flags.c_contiguous:
                piece = piece.reshape(-1, _JOINED_ROWS * m)
            ends = _ends(piece)
            if np.isinf(ends).any():
                ends = _ends(np.where(np.isinf(piece), np.nan, piece))
            found = _ends(np.concatenate([found, ends.reshape(-1, m)]))
        return cls(found)

    def merged(self, later: Extremes) -> Extremes:
        return Extremes(_ends(np.concatenate([self.extremes, later.extremes])))


_SHORT_ROW, _JOINED_ROWS = 128, 64
"""numpy uses its vector loops only on long rows, so short ones are joined."""


def _ends(values: Array) -> Array:
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])


@dataclass(frozen=True)
class Rounding:
    """What it cost to multiply in float32. Only moments that were so multiplied have it."""

    rounding: Array
    """(m,) the measured error of each feature's scatter."""
    peaks: Array
    """(m,) the summed squares of the products' diagonals."""

    def merged(self, later: Rounding) -> Rounding:
        return Rounding(self.rounding + later.rounding, self.peaks + later.peaks)


KINDS = (Jumps, Extremes, Rounding)
