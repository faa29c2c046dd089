"""The order in which a tile's residual is stored, and the mask of the values that it lacks.

A row's or a column's *level* says how small its residuals are. Sorted by level, each page of the
store holds values of a kind.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec.sections import distances
from streampca.kernels.buffers import Array, cached_rows, row_sums, runs

NO_LEVELS = np.zeros(0, np.uint8)
_LEAST_SAVING = 0.015
"""The share of the bits that sorting must save, to be worth its time."""
_LEVEL_BITS = 2.5
"""What storing one level takes."""
_QUIETEST = 100
"""So that the sum of two levels fits in a byte."""


def _entropy(size: Array) -> Array:
    """Bits per value of a geometric law with this mean."""
    return (1 + size) * np.log2(1 + size) - size * np.log2(size)


def levels_of(residual: Array, axis: int, absent: Array | None) -> Array:
    """Of the rows for axis 1, or of the columns for axis 0. Empty if they would not pay."""

    def sizes_in(rows: slice) -> tuple[Array, Array]:
        """The mean size of each row or column, and how many values it has."""
        size = np.abs(residual[rows], dtype=np.float32, casting="unsafe").swapaxes(axis, 1)
        counts = np.full(len(size), size.shape[1])
        counts -= 0 if absent is None else np.count_nonzero(absent[rows], axis=axis)
        return (row_sums(size).astype(float) + 1) / np.maximum(counts, 1), counts

    sampled_rows = 256 if axis else 512
    sizes, counts = sizes_in(slice(None, None, max(len(residual) // sampled_rows, 1)))
    if not counts.any():
        return NO_LEVELS
    unsorted_bits = _entropy(np.average(sizes, weights=counts))
    saved = unsorted_bits - np.average(_entropy(sizes), weights=counts)
    by_chance = 1 / counts.max()  # Sizes from few values differ even if their laws do not.
    if saved < _LEAST_SAVING * unsorted_bits + by_chance + _LEVEL_BITS / residual.shape[axis]:
        return NO_LEVELS
    sizes, counts = sizes_in(slice(None))
    levels = np.rint(-2 * np.log2(sizes))  # Two to each halving.
    return np.clip(levels - levels[counts > 0].min(), 0, _QUIETEST).astype(np.uint8)


@dataclass(frozen=True)
class _ByRows:
    """Whole rows move, which is many times faster than moving single values."""

    order: Array | slice

    def sort(self, matrix: Array) -> Array:
        return matrix[self.order].ravel()

    def unsort(self, flat: Array, shape: tuple[int, ...]) -> Array:
        if isinstance(self.order, slice):
            return flat.reshape(shape)
        matrix = np.empty(shape, flat.dtype)
        matrix[self.order] = flat.reshape(shape)
        return matrix


@dataclass(frozen=True)
class _ByValues:
    order: Array

    def sort(self, matrix: Array) -> Array:
        return matrix.take(self.order)

    def unsort(self, flat: Array, shape: tuple[int, ...]) -> Array:
        matrix = np.empty(shape, flat.dtype)
        matrix.ravel()[self.order] = flat
        return matrix


@dataclass(frozen=True)
class _ByColumns:
    """The columns of each level make a matrix of their own, and those follow each other."""

    order: Array
    cuts: Array
    """Where in `order` each further level begins."""

    def _runs(self, flat: Array, shape: tuple[int, ...]) -> Iterator[tuple[slice, list[Array]]]:
        """Runs of rows that stay in cache, each with its part of every level's matrix."""
        length, width = shape
        matrices = [part.reshape(length, -1) for part in np.split(flat, self.cuts * length)]
        for rows in runs(length, cached_rows(2 * width)):
            yield rows, [matrix[rows] for matrix in matrices]

    def sort(self, matrix: Array) -> Array:
        flat, by_level = np.empty(matrix.size, matrix.dtype), np.split(self.order, self.cuts)
        for rows, parts in self._runs(flat, matrix.shape):
            for columns, part in zip(by_level, parts, strict=True):
                matrix[rows].take(columns, axis=1, out=part, mode="clip")  # "raise" would copy.
        return flat

    def unsort(self, flat: Array, shape: tuple[int, ...]) -> Array:
        matrix, back = np.empty(shape, flat.dtype), np.argsort(self.order)
        for rows, parts in self._runs(flat, shape):
            np.hstack(parts).take(back, axis=1, out=matrix[rows], mode="clip")
        return matrix


@dataclass(frozen=True)
class StoredOrder:
    """The values that exist, sorted stably by the sum of their row's and their column's level."""

    row_levels: Array
    column_levels: Array
    absent: Array | None

    @cached_property
    def _way(self) -> _ByRows | _ByColumns | _ByValues:
        rows, columns = self.row_levels, self.column_levels
        if len(rows) and len(columns):
            levels = np.add.outer(rows.astype(np.uint8), columns.astype(np.uint8))
            return _ByValues(np.argsort(levels.ravel(), kind="stable"))
        if len(columns):
            order = np.argsort(columns, kind="stable")
            return _ByColumns(order, np.flatnonzero(np.diff(columns[order])) + 1)
        return _ByRows(np.argsort(rows, kind="stable") if len(rows) else slice(None))

    def stored(self, residual: Array) -> Array:
        values = self._way.sort(residual)
        return values if self.absent is None else values[~self._way.sort(self.absent)]

    def restored(self, stored: Array, shape: tuple[int, ...]) -> Array:
        """What undoes `stored`. Absent values are 0."""
        if self.absent is not None:
            every = np.zeros(self.absent.size, stored.dtype)
            every[~self._way.sort(self.absent)] = stored
            stored = every
        return self._way.unsort(stored, shape)


def toggles_of(absent: Array | None) -> Array:
    """A mask (samples, features) as a section.

    A mask is mostly that of the sample before. So it is given by where it changes from that one,
    and those changes by the distances between the places where a run of them starts or stops.
    """
    if absent is None:
        return np.zeros(0, int)
    changes = np.diff(absent, axis=0, prepend=False).ravel()
    return distances(np.flatnonzero(np.diff(changes, prepend=False)))


def mask_from(toggles: Array, shape: tuple[int, int]) -> Array | None:
    if not len(toggles):
        return None
    run_lengths = np.append(toggles, math.prod(shape) - toggles.sum())
    changes = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(shape)
    packed = np.bitwise_xor.accumulate(np.packbits(changes, axis=1))  # Eight features at a time.
    return np.unpackbits(packed, axis=1, count=shape[1]).view(bool)
