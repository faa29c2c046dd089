"""What the sections of a tile hold, in their order, and decoding them. See `docs/format.md`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.codec.lattice import Lattice, TileShape
from streampca.codec.prediction import Prediction
from streampca.codec.residual import StoredOrder, mask_from, toggles_of
from streampca.codec.sections import (
    Narrowed,
    Reading,
    Thinned,
    as_words,
    distances,
    from_words,
    joined,
    split,
)
from streampca.kernels.buffers import Array, cached_rows, runs

EXACT, REAL, WHOLE = 0, 1, 2
"""A tile's mode: bit patterns; floats within a bound; whole numbers, within a bound or exact."""


def by_rows(matrix: Array) -> Array:
    """The matrix in C order. Turning it in pieces keeps both sides in the cache."""
    if matrix.flags.c_contiguous:
        return matrix
    result = np.empty(matrix.shape, matrix.dtype)
    for rows in runs(len(matrix), cached_rows(8 * matrix.shape[1])):
        result[rows] = matrix[rows]
    return result


def exact_codes(values: Array) -> Array:
    """Bit patterns, feature by feature: as they are, or as steps from the sample before."""
    bits = np.ascontiguousarray(values.T).view(f"i{values.dtype.itemsize}")
    steps = np.diff(bits, axis=1, prepend=bits.dtype.type(0))

    def bits_for(differences: Array) -> float:
        return np.log2(np.abs(differences.astype(np.float64)) + 1).mean()

    some = slice(None, None, max(len(bits) // 16, 1))
    from_the_middle = bits[some] - bits[some, bits.shape[1] // 2, None]
    stepped = bits_for(steps[some]) < bits_for(from_the_middle) - 1
    return joined([np.array([EXACT, stepped]), as_words(steps if stepped else bits)])


def _exact_values(words: Array, stepped: bool, shape: TileShape, dtype: np.dtype) -> Array:
    n, m = shape.matrix
    bits = from_words(words, f"i{dtype.itemsize}").reshape(m, n)
    return (np.cumsum(bits, axis=1, dtype=bits.dtype) if stepped else bits).view(dtype).T


@dataclass(frozen=True)
class CodedTile:
    """A tile on a lattice. Places, the mask and the residual are those of the upright tile."""

    shape: TileShape
    lattice: Lattice
    odd_places: Array
    """Flat positions of the values that are stored as they are."""
    odd_values: Array
    prediction: Prediction
    order: StoredOrder
    residual_start: Narrowed
    residual: Thinned
    """Its `start` is not stored: `residual_start` stands for it."""

    def codes(self) -> Array:
        lattice, absent, start = self.lattice, self.order.absent, self.residual_start
        return joined([
            np.array([WHOLE if lattice.whole else REAL, lattice.step.itemsize]),
            as_words(np.concatenate([lattice.centre.ravel(), lattice.step.ravel()])),
            distances(self.odd_places),
            as_words(self.odd_values),
            toggles_of(None if absent is None else self.shape.upright(absent)),
            *self.prediction.sections(),
            self.order.row_levels,
            self.order.column_levels,
            np.array([start.bits, start.length]),
            start.wide,
            self.residual.distances,
            self.residual.later,
        ])  # fmt: skip

    @classmethod
    def read(
        cls, head: Array, sections: Reading, packed: Array, shape: TileShape, dtype: np.dtype
    ) -> CodedTile:
        mode, step_bytes = head
        centre, step = from_words(next(sections), np.float64).reshape(2, 1, -1)
        step = shape.upright(step).astype(f"f{step_bytes}")
        lattice = Lattice(mode == WHOLE, shape.upright(centre), step, dtype)
        odd_places = np.cumsum(next(sections))
        odd_values = from_words(next(sections), dtype)
        mask = mask_from(next(sections), shape.matrix)
        prediction = Prediction.read(sections, shape.long, shape.short)
        row_levels, column_levels = next(sections), next(sections)
        absent = None if mask is None else by_rows(shape.upright(mask))
        order = StoredOrder(row_levels, column_levels, absent)
        bits, length = next(sections).tolist()
        residual = Thinned.read(sections)
        start = Narrowed(bits, length, residual.start, packed)
        return cls(shape, lattice, odd_places, odd_values, prediction, order, start, residual)

    def values(self) -> Array:
        """(samples, features)"""
        lattice, absent = self.lattice, self.order.absent
        length, width = max(self.shape.matrix), min(self.shape.matrix)
        count = length * width - (0 if absent is None else int(np.count_nonzero(absent)))
        stored = self.residual._replace(start=self.residual_start.values()).values(count)
        residual = self.order.restored(stored, (length, width))
        values = np.empty((length, width), lattice.dtype)
        with np.errstate(all="ignore"):
            for rows in runs(length, cached_rows(2 * width)):
                predicted = lattice.predicted(self.prediction, rows)
                lattice.decode(predicted, residual[rows], rows, values[rows])
        values.ravel()[self.odd_places] = self.odd_values
        if absent is not None:
            np.putmask(values, absent, np.nan)
        return self.shape.upright(values)


def decode(codes: Array, packed: Array, shape: TileShape, dtype: np.dtype) -> Array:
    """The tile (samples, features)."""
    sections = split(codes)
    head = next(sections)
    mode, stepped = head
    if mode == EXACT:
        return _exact_values(next(sections), stepped, shape, dtype)
    return CodedTile.read(head, sections, packed, shape, dtype).values()
