"""Projecting blocks onto components, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.kernels.buffers import (
    Array,
    by_column,
    cached_rows,
    dense,
    each_row,
    is_sparse,
    runs,
    shifted,
)
from streampca.kernels.spectrum import NEGLIGIBLE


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
    def _operands(self) -> dict[Any, tuple[Array, ...]]:
        return {}

    def _forward(self, dtype: np.dtype[Any]) -> tuple[Array, ...]:
        """The mean as `dtype` holds it, the matrix, and the scores of what that mean lacks."""
        if ("forward", dtype) not in self._operands:
            matrix = self.vectors * self.factor
            shift = (self.shift + self.offset).astype(dtype)
            reach = np.dot(np.abs(matrix), np.abs(shift).max(axis=0))
            if dtype == np.float64 and (reach * self.whitening < 1e4).all():
                shift = np.zeros_like(shift)  # Centring the scores instead costs few digits.
            rest = np.dot((self.shift - shift) + self.offset, matrix.T)
            matrix = np.ascontiguousarray(matrix.T, dtype)
            self._operands["forward", dtype] = shift, matrix, rest.astype(dtype)
        return self._operands["forward", dtype]

    def _backward(self, dtype: np.dtype[Any]) -> tuple[Array, ...]:
        if ("backward", dtype) not in self._operands:
            mean = np.where(self.present, self.shift + self.offset, np.nan)
            matrix = np.multiply(self.vectors, self.unit, out=np.empty(self.vectors.shape, dtype))
            self._operands["backward", dtype] = mean.astype(dtype), matrix
        return self._operands["backward", dtype]

    def _in_dtype(self, dtype: np.dtype[Any]) -> Array:
        if ("vectors", dtype) not in self._operands:
            self._operands["vectors", dtype] = (self.vectors.astype(dtype, copy=False),)
        return self._operands["vectors", dtype][0]

    def standardise(self, values: Any, groups: Array | None, dtype: Any = np.float64) -> Array:
        """(x − mean)·factor. Gaps stay NaN; features left out become 0."""
        which = 0 if groups is None else groups
        mean = (self.shift + self.offset).astype(dtype)
        with np.errstate(invalid="ignore"):
            values = dense(values)
            result = each_row(np.subtract, values, mean[which], np.empty_like(values, dtype))
            if (rest := ((self.shift - mean) + self.offset).astype(dtype)).any():
                each_row(np.subtract, result, rest[which], result)
            if (self.factor != 1).any():
                each_row(np.multiply, result, self.factor.astype(dtype), result)
        if self.absent is not None:
            np.copyto(result, 0, where=self.absent)
        return result

    def project(self, values: Any, groups: Array | None, dtype: np.dtype[Any]) -> Array:
        """Scores (n, k). Samples with a gap get scores that are not finite."""
        which = 0 if groups is None else groups
        if is_sparse(values) and self.absent is None:
            shift, matrix, rest = self._forward(np.dtype(np.float64))
            if not shift.any() or values.nnz < 0.15 * np.prod(values.shape):
                return (values @ matrix - (np.dot(shift, matrix) + rest)[which]).astype(dtype)
        shift, matrix, rest = self._forward(dtype)
        n, m = values.shape
        scores = np.empty((n, matrix.shape[1]), dtype)
        step = max(cached_rows(m), min(4 * matrix.shape[1], 2**22 // m))
        common = shift[0] if groups is None else np.zeros(m, dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for rows, buffer in shifted(values, common, step):
                if groups is not None:
                    buffer = buffer - shift[groups[rows]]
                if self.absent is not None:
                    buffer = np.where(self.present, buffer, 0)
                part = np.dot(buffer, matrix, out=scores[rows])
                each_row(np.subtract, part, rest[0 if groups is None else groups[rows]], part)
        return scores

    def restore(self, scores: Array, groups: Array | None, dtype: np.dtype[Any]) -> Array:
        """Samples (n, m) in the data's units, from scores for the first components."""
        mean, matrix = self._backward(dtype)
        n, k = scores.shape
        m = matrix.shape[1]
        values = np.empty((n, m), dtype)
        scores = np.ascontiguousarray(scores, dtype)
        for rows in runs(n, max(cached_rows(m), min(4 * k, 2**22 // m))):
            part = np.dot(scores[rows], matrix[:k], out=values[rows])
            each_row(np.add, part, mean[0 if groups is None else groups[rows]], part)
        return values

    def residual(self, values: Any, groups: Array | None, scores: Array) -> Array:
        """What the components leave of the standardised samples, in the dtype of `scores`."""
        left = self.standardise(values, groups, scores.dtype)
        vectors = self._in_dtype(left.dtype)
        left -= np.dot(vectors.T, scores.T).T if by_column(left) else np.dot(scores, vectors)
        return left
