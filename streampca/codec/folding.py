"""A box of any shape as a matrix, and as a volume of slices, rows and columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec.entropy import Shape
from streampca.kernels.buffers import Array, cached_rows, runs


def by_rows(matrix: Array) -> Array:
    """The matrix in C order. Turning it in pieces keeps both sides in the cache."""
    if matrix.flags.c_contiguous:
        return matrix
    result = np.empty(matrix.shape, matrix.dtype)
    source, target = (matrix, result) if len(matrix) > matrix.shape[1] else (matrix.T, result.T)
    for rows in runs(len(source), cached_rows(8 * source.shape[1])):
        target[rows] = source[rows]
    return result


def _as_map(lengths: list[int]) -> tuple[int, int]:
    """Rows and columns. The last axis that has a length makes the columns."""
    *rows, columns = [1, *(n for n in lengths if n > 1)]
    return math.prod(rows), columns


@dataclass(frozen=True)
class Folding:
    """The `inner` axes make the matrix's columns, and the others its rows."""

    shape: tuple[int, ...]
    inner: tuple[int, ...]

    @classmethod
    def between(cls, shape: tuple[int, ...], some_axes: tuple[int, ...]) -> Folding:
        """These axes on one side. The inner side is the one with more axes, or else the longer."""

        def weight(axes: tuple[int, ...]) -> tuple[int, int]:
            return min(sum(shape[x] > 1 for x in axes), 2), math.prod(shape[x] for x in axes)

        others = cls(shape, some_axes).outer
        return cls(shape, max(tuple(sorted(some_axes)), others, key=weight))

    @cached_property
    def outer(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.inner)

    @cached_property
    def maps(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The outer and the inner side, each as rows and columns."""
        outer, inner = ([self.shape[x] for x in axes] for axes in (self.outer, self.inner))
        return _as_map(outer), _as_map(inner)

    @property
    def matrix(self) -> tuple[int, int]:
        return math.prod(self.maps[0]), math.prod(self.maps[1])

    @property
    def volume(self) -> Shape:
        """A stack of inner maps or, if those have one row, a single slice."""
        return (self.matrix[0], *self.maps[1]) if self.maps[1][0] > 1 else (1, *self.matrix)

    @property
    def turned(self) -> bool:
        """Whether the inner side is the shorter."""
        return self.matrix[0] > self.matrix[1]

    def short_first(self, matrix: Array) -> Array:
        """It also undoes itself."""
        return by_rows(matrix.T) if self.turned else matrix

    @property
    def short_and_long(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return self.maps[::-1] if self.turned else self.maps

    def fold(self, values: Array) -> Array:
        """As a matrix. Values that are broadcast along one whole side stay so."""
        rows = math.prod(values.shape[axis] for axis in self.outer)
        return by_rows(values.transpose(self.outer + self.inner).reshape(rows, -1))

    def unfold(self, matrix: Array) -> Array:
        """A view."""
        order = self.outer + self.inner
        return matrix.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))
