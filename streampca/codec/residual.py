"""The order in which a tile's residual is stored, and the mask of the values that it lacks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.codec import sections as streams
from streampca.kernels.buffers import Array, cached_rows, row_sums, runs


def levels_of(residual: Array, axis: int, absent: Array | None) -> Array:
    """How large the residual is along `axis`, if knowing that saves more than it costs."""

    def sizes_in(rows: slice) -> tuple[Array, Array]:
        """The mean size of each row or column, and how many values it has."""
        size = np.abs(residual[rows], dtype=np.float32, casting="unsafe").swapaxes(axis, 1)
        counts = np.full(len(size), size.shape[1])
        counts -= 0 if absent is None else np.count_nonzero(absent[rows], axis=axis)
        return (row_sums(size).astype(float) + 1) / np.maximum(counts, 1), counts

    def entropy(size: Any) -> Any:
        return (1 + size) * np.log2(1 + size) - size * np.log2(size)

    sizes, counts = sizes_in(slice(None, None, max(len(residual) // (256 if axis else 512), 1)))
    if not counts.any():
        return np.zeros(0, np.uint8)
    alike = entropy(np.average(sizes, weights=counts))
    saved = alike - np.average(entropy(sizes), weights=counts)
    if saved < 0.015 * alike + 1 / counts.max() + 2.5 / residual.shape[axis]:
        return np.zeros(0, np.uint8)
    sizes, counts = sizes_in(slice(None))
    found = np.rint(-2 * np.log2(sizes))
    return np.clip(found - found[counts > 0].min(), 0, 100).astype(np.uint8)


@dataclass(frozen=True)
class Order:
    """The values that exist, sorted stably by the sum of their row's and their column's level.

    Where only one side has levels, whole rows or columns move, which is many times faster.
    """

    rows: Array
    columns: Array
    absent: Array | None
    shape: tuple[int, ...]

    @cached_property
    def _places(self) -> Array:
        if not len(self.rows) or not len(self.columns):
            return np.argsort(self.rows if len(self.rows) else self.columns, kind="stable")
        levels = np.add.outer(self.rows.astype(np.uint8), self.columns.astype(np.uint8))
        return np.argsort(levels.ravel(), kind="stable")

    def _by_level(self, flat: Array) -> Iterator[tuple[slice, list[Array], list[Array]]]:
        """For each run of rows: the columns of each level, and their part of `flat`."""
        length, width = self.shape
        cuts = np.flatnonzero(np.diff(self.columns[self._places])) + 1
        parts = [part.reshape(length, -1) for part in np.split(flat, cuts * length)]
        for rows in runs(length, cached_rows(2 * width)):
            yield rows, np.split(self._places, cuts), [part[rows] for part in parts]

    def _sorted(self, matrix: Array) -> Array:
        if len(self.rows):
            return matrix.take(self._places, axis=None if len(self.columns) else 0).ravel()
        if not len(self.columns):
            return matrix.ravel()
        flat = np.empty(matrix.size, matrix.dtype)
        for rows, groups, parts in self._by_level(flat):
            for group, part in zip(groups, parts, strict=True):
                matrix[rows].take(group, axis=1, out=part, mode="clip")
        return flat

    def stored(self, residual: Array) -> Array:
        values = self._sorted(residual)
        return values if self.absent is None else values[~self._sorted(self.absent)]

    def restored(self, stored: Array) -> Array:
        """What undoes `stored`. Absent values are 0."""
        if self.absent is not None:
            stored, present = np.zeros(self.absent.size, stored.dtype), stored
            stored[~self._sorted(self.absent)] = present
        if not len(self.rows) and not len(self.columns):
            return stored.reshape(self.shape)
        matrix = np.empty(self.shape, stored.dtype)
        if len(self.rows):
            target = matrix.ravel() if len(self.columns) else matrix
            target[self._places] = stored.reshape(target.shape)
            return matrix
        back = np.argsort(self._places)
        for rows, _, parts in self._by_level(stored):
            np.hstack(parts).take(back, axis=1, out=matrix[rows], mode="clip")
        return matrix


def toggles_of(absent: Array | None) -> Array:
    """Where the mask's change from one sample to the next starts and stops."""
    if absent is None:
        return np.zeros(0, int)
    changes = np.diff(absent, axis=0, prepend=False).ravel()
    return streams.distances(np.flatnonzero(np.diff(changes, prepend=False)))


def mask_from(toggles: Array, shape: tuple[int, int]) -> Array | None:
    if not len(toggles):
        return None
    lengths = np.append(toggles, math.prod(shape) - toggles.sum())
    changes = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)
    packed = np.bitwise_xor.accumulate(np.packbits(changes, axis=1))  # Eight features at a time.
    return np.unpackbits(packed, axis=1, count=shape[1]).view(bool)
