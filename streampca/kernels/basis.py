"""Projecting blocks onto components, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from streampca.kernels.buffers import (
    Array,
    cached_rows,
    dense,
    each_row,
    is_sparse,
    order_of,
    runs,
    shifted,
    zeroed,
)
from streampca.kernels.spectrum import NEGLIGIBLE

_STRIP = 2**15
"""The most features to work on at a time, so that wide samples stay in cache too."""
Operands = Callable[["Basis", np.dtype[Any]], tuple[Any, ...]]


def _once_per_dtype(method: Operands) -> Operands:
    """Keeps results on the basis, where `functools.cache` would keep every basis alive."""

    def cached(basis: Basis, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        if (key := (method.__name__, dtype)) not in (known := basis._operands):
            known[key] = method(basis, dtype)
        return known[key]

    return cached


@dataclass(frozen=True)
class Basis:
    """k components of m features. A sample x has the scores V·((x − mean)·factor)."""

    shift: Array
    """(g, m). With `offset`, the mean of each group."""
    offset: Array
    factor: Array
    """(m,) weight over scale; 0 for features that were left out."""
    present: Array
    """(m,) whether a feature takes part."""
    vectors: Array
    """(k, m)"""
    variance: Array
    """(k,)"""
    gains: Array
    """(k,) what denoising multiplies the scores by."""
    level: float = 0.0
    """The variance per direction that the components leave."""

    def columns(self, which: Any) -> Basis:
        """The basis for some features, or for all in another order."""
        if isinstance(which, slice) and which == slice(0, len(self.factor)):
            return self
        names = ("shift", "offset", "factor", "present", "vectors")
        return replace(self, **{name: getattr(self, name)[..., which] for name in names})

    def truncate(self, k: int) -> Basis:
        return replace(
            self, vectors=self.vectors[:k], variance=self.variance[:k], gains=self.gains[:k]
        )

    @cached_property
    def absent(self) -> Array | None:
        return None if self.present.all() else ~self.present

    @cached_property
    def unit(self) -> Array:
        """What undoes `factor`. A feature of weight 0 comes back as its mean."""
        return np.divide(1, self.factor, out=np.zeros_like(self.factor), where=self.factor != 0)

    @cached_property
    def whitening(self) -> Array:
        """1 over the scores' deviation, and 0 for components that are only rounding."""
        real = self.variance > NEGLIGIBLE * self.variance.max(initial=0)
        return np.where(real, 1 / np.sqrt(np.where(real, self.variance, 1)), 0)

    @cached_property
    def _operands(self) -> dict[Any, tuple[Any, ...]]:
        return {}

    @_once_per_dtype
    def _forward(self, dtype: np.dtype[Any]) -> tuple[Array, ...]:
        """The mean as `dtype` holds it, the matrix, and the scores of what that mean lacks."""
        matrix = self.vectors * self.factor
        shift = (self.shift + self.offset).astype(dtype)
        reach = np.dot(np.abs(matrix), np.abs(shift).max(axis=0))
        if (reach * self.whitening < (1e4 if dtype == np.float64 else 32)).all():
            shift = np.zeros_like(shift)  # Centring the scores instead costs few digits.
        rest = np.dot((self.shift - shift) + self.offset, matrix.T)
        return shift, np.ascontiguousarray(matrix.T, dtype), rest.astype(dtype)

    @_once_per_dtype
    def _backward(self, dtype: np.dtype[Any]) -> tuple[Array, ...]:
        mean = np.where(self.present, self.shift + self.offset, np.nan)
        matrix = np.multiply(self.vectors, self.unit, out=np.empty(self.vectors.shape, dtype))
        return mean.astype(dtype), matrix

    @_once_per_dtype
    def _standard(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        """The mean, what that lacks, and the factors; None for a step that changes nothing."""
        mean = (self.shift + self.offset).astype(dtype)
        rest = ((self.shift - mean) + self.offset).astype(dtype)
        scaled = (self.factor[self.present] != 1).any()
        return mean, rest if rest.any() else None, self.factor.astype(dtype) if scaled else None

    @_once_per_dtype
    def _vectors(self, dtype: np.dtype[Any]) -> tuple[Array, ...]:
        return (self.vectors.astype(dtype, copy=False),)

    def standardise(self, values: Any, groups: Array | None, dtype: Any = np.float64) -> Array:
        """(x − mean)·factor. Gaps stay NaN; features left out become 0."""
        which, values = 0 if groups is None else groups, dense(values)
        mean, rest, factor = self._standard(np.dtype(dtype))
        result = np.empty(values.shape, dtype, order_of(values))
        with np.errstate(invalid="ignore"):
            each_row(np.subtract, values, mean[which], result)
            if rest is not None:
                each_row(np.subtract, result, rest[which], result)
            if factor is not None:
                each_row(np.multiply, result, factor, result)
        return result if self.absent is None else zeroed(result, self.present, result)

    def project(self, values: Any, groups: Array | None, dtype: np.dtype[Any]) -> Array:
        """Scores (n, k). Samples with a gap get scores that are not finite."""
        which = 0 if groups is None else groups
        if is_sparse(values) and self.absent is None:
            shift, matrix, rest = self._forward(np.dtype(np.float64))
            if not shift.any() or values.nnz < 0.15 * np.prod(values.shape):
                return (values @ matrix - (np.dot(shift, matrix) + rest)[which]).astype(dtype)
        shift, matrix, rest = self._forward(dtype)
        (n, m), k = values.shape, matrix.shape[1]
        scores = np.empty((n, k), dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for strip in runs(m, _STRIP):
                for rows, buffer in self._centred(values, groups, shift, strip, k):
                    if strip.start:
                        scores[rows] += buffer @ matrix[strip]
                    else:
                        np.matmul(buffer, matrix[strip], out=scores[rows])
            return each_row(np.subtract, scores, rest[which], scores)

    def _centred(
        self, values: Any, groups: Array | None, shift: Array, strip: slice, k: int
    ) -> Iterator[tuple[slice, Array]]:
        """Runs of rows of a strip, minus `shift`, with 0 for the features that were left out."""
        shift, present = shift[:, strip], self.present[strip]
        values = values if len(present) == len(self.present) else values[:, strip]
        common = shift[0] if groups is None else np.zeros_like(shift[0])
        for rows, buffer in shifted(values, common, _product_rows(len(present), k)):
            if groups is not None:
                buffer = buffer - shift[groups[rows]]
            if self.absent is not None:
                buffer = zeroed(buffer, present, np.empty_like(buffer))
            yield rows, buffer

    def restore(
        self,
        scores: Array,
        groups: Array | None,
        dtype: np.dtype[Any],
        order: Literal["C", "F"] = "C",
    ) -> Array:
        """Samples (n, m) in the data's units, from scores for the first components."""
        mean, matrix = self._backward(dtype)
        (n, k), m = scores.shape, matrix.shape[1]
        values = np.empty((n, m), dtype, order)
        scores = np.ascontiguousarray(scores, dtype)
        for strip, rows in product(runs(m, _STRIP), runs(n, _product_rows(min(m, _STRIP), k))):
            part = np.matmul(scores[rows], matrix[:k, strip], out=values[rows, strip])
            each_row(np.add, part, mean[0 if groups is None else groups[rows], strip], part)
        return values

    def residual(self, values: Any, groups: Array | None, scores: Array) -> Array:
        """What the components leave of the standardised samples, in the dtype of `scores`."""
        left = self.standardise(values, groups, scores.dtype)
        (vectors,) = self._vectors(left.dtype)
        left -= np.matmul(scores, vectors, out=np.empty_like(left))
        return left


def _product_rows(m: int, k: int) -> int:
    """With many components, BLAS needs more rows than stay in cache."""
    return max(cached_rows(m), min(4 * k, 2**22 // m))
