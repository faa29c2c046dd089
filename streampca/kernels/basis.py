"""Projecting blocks onto components, and back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from streampca.kernels.buffers import (
    DENSE_FROM,
    Array,
    Block,
    Columns,
    Order,
    cached_rows,
    dense,
    each_row,
    is_sparse,
    order_of,
    pick,
    runs,
    shifted,
    zeroed,
)
from streampca.kernels.design import numbers_of, times_of
from streampca.kernels.spectrum import NEGLIGIBLE

_STRIP = 2**15
"""The most features to work on at a time, so that wide samples stay in cache too."""
_MEANS = 2**15
"""So many values of samples' own means stay in cache."""
FLOAT64 = np.dtype(np.float64)
_LATE_CENTRING = {np.dtype(np.float32): 32, FLOAT64: 1e4}
"""With the mean's scores under so many deviations, centring the scores loses few digits."""


@dataclass(frozen=True)
class _Forward:
    """Scores are (x − shift)·matrix − rest."""

    shift: Array
    matrix: Array
    rest: Array
    drift: Array | None
    """The scores of the trend."""


@dataclass(frozen=True)
class _Standard:
    """Standardised samples are (x − mean − rest)·factor. None is a step that changes nothing."""

    mean: Array
    rest: Array | None
    factor: Array | None


@dataclass(frozen=True)
class _Operands:
    """A basis's arrays in one dtype, each made when it is first needed."""

    basis: Basis
    dtype: np.dtype

    @cached_property
    def forward(self) -> _Forward:
        basis, dtype = self.basis, self.dtype
        matrix = basis.vectors * basis.factor
        shift = basis.means.astype(dtype)
        mean_scores = np.dot(np.abs(matrix), np.abs(shift).max(axis=0))
        if (mean_scores * basis.whitening < _LATE_CENTRING[dtype]).all():
            shift = np.zeros_like(shift)
        rest = np.dot((basis.shift - shift) + basis.offset, matrix.T)
        drift = None if basis.slope is None else np.dot(matrix, basis.slope)
        return _Forward(shift, np.ascontiguousarray(matrix.T, dtype), rest.astype(dtype), drift)

    @cached_property
    def mean(self) -> Array:
        """NaN for the features that were left out."""
        return np.where(self.basis.present, self.basis.means, np.nan).astype(self.dtype)

    @cached_property
    def backward(self) -> Array:
        """(k, m) the components in the data's units."""
        out = np.empty(self.basis.vectors.shape, self.dtype)
        return np.multiply(self.basis.synthesis, self.basis.unit, out=out)

    @cached_property
    def standard(self) -> _Standard:
        basis, dtype = self.basis, self.dtype
        mean = basis.means.astype(dtype)
        rest = ((basis.shift - mean) + basis.offset).astype(dtype)
        scaled = (basis.factor[basis.present] != 1).any()
        factor = basis.factor.astype(dtype) if scaled else None
        return _Standard(mean, rest if rest.any() else None, factor)

    @cached_property
    def synthesis(self) -> Array:
        return self.basis.synthesis.astype(self.dtype, copy=False)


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
    oblique: Array | None = None
    """(k, m) the way back from scores, where that is not `vectors`, as under correlated noise."""
    roughness: float = 1.0
    """How much more variance than `level` the directions have that hold most of what is left."""
    caution: float = 2.0
    """How far estimates of gaps allow for that. `kernels/scores.py` has the formula."""
    slope: Array | None = None
    """(m,) each feature's trend. At time t the mean is its group's, plus slope·(t − when)."""
    when: Array | None = None
    """(g,)"""

    @classmethod
    def without_components(
        cls, shift: Array, offset: Array, factor: Array, present: Array
    ) -> Basis:
        nothing = np.zeros(0)
        return cls(shift, offset, factor, present, np.zeros((0, len(factor))), nothing, nothing)

    @property
    def means(self) -> Array:
        return self.shift + self.offset

    @property
    def fitted_means(self) -> int:
        """The degrees of freedom that the means and the trend take from each feature."""
        return len(self.shift) + (self.slope is not None)

    @property
    def synthesis(self) -> Array:
        """(k, m) what each score adds to a standardised sample."""
        return self.vectors if self.oblique is None else self.oblique

    def columns(self, which: Columns) -> Basis:
        """The basis for some features, or for all in another order."""
        if isinstance(which, slice) and which == slice(0, len(self.factor)):
            return self
        names = ("shift", "offset", "factor", "present", "vectors")
        arrays = {name: getattr(self, name)[..., which] for name in names}
        oblique = None if self.oblique is None else self.oblique[:, which]
        return replace(self, **arrays, oblique=oblique, slope=pick(self.slope, which))

    def about(self, means: Basis) -> Basis:
        """The same components, about other means and their trend."""
        return replace(
            self, shift=means.shift, offset=means.offset, slope=means.slope, when=means.when
        )

    def elapsed(self, groups: Array | None) -> Array | None:
        """(n,) what `slope` is multiplied by, or None without a trend."""
        if self.when is None or groups is None:
            return None
        return times_of(groups) - self.when[numbers_of(groups)]

    def truncate(self, k: int) -> Basis:
        names = ("vectors", "variance", "gains")
        arrays = {name: getattr(self, name)[:k] for name in names}
        return replace(self, **arrays, oblique=pick(self.oblique, slice(k)))

    def with_a_component(self) -> Basis:
        """If it has none, one of zeros. Its scores still tell which samples have gaps."""
        if len(self.variance):
            return self
        zeros, one = np.zeros((1, len(self.factor))), np.ones(1)
        return replace(self, vectors=zeros, variance=one, gains=one, level=1.0, oblique=None)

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
    def _by_dtype(self) -> dict[np.dtype, _Operands]:
        return {}

    def _in(self, dtype: np.dtype) -> _Operands:
        if dtype not in self._by_dtype:
            # A copy has the same arrays, and no cycle through this cache keeps them alive.
            self._by_dtype[dtype] = _Operands(replace(self), dtype)
        return self._by_dtype[dtype]

    def standardise(self, values: Block, groups: Array | None, dtype: np.dtype = FLOAT64) -> Array:
        """(x − mean)·factor. Gaps stay NaN; features left out become 0."""
        values, standard = dense(values), self._in(dtype).standard
        result = np.empty(values.shape, dtype, order_of(values))
        with np.errstate(invalid="ignore"):
            if groups is None:
                each_row(np.subtract, values, standard.mean[0], result)
                if standard.rest is not None:
                    each_row(np.subtract, result, standard.rest[0], result)
            else:
                self._less_own_means(values, groups, result)
            if standard.factor is not None:
                each_row(np.multiply, result, standard.factor, result)
        return result if self.absent is None else zeroed(result, self.present, result)

    def _less_own_means(self, values: Array, groups: Array, out: Array) -> None:
        """Each sample has its own, which are laid out for a few samples at a time."""
        standard, (n, m) = self._in(out.dtype).standard, values.shape
        numbers, elapsed, step = (
            numbers_of(groups),
            self.elapsed(groups),
            max(_MEANS // max(m, 1), 1),
        )
        if elapsed is not None and self.slope is not None:
            elapsed, slope = elapsed.astype(out.dtype)[:, None], self.slope.astype(out.dtype)[None]
        store = np.empty((min(n, step), m), out.dtype)
        for rows in runs(n, step):
            part, means = out[rows], store[: rows.stop - rows.start]
            standard.mean.take(numbers[rows], axis=0, out=means, mode="clip")
            each_row(np.subtract, values[rows], means, part)
            if standard.rest is not None:
                part -= standard.rest.take(numbers[rows], axis=0, out=means, mode="clip")
            if elapsed is not None:
                part -= np.dot(elapsed[rows], slope, out=means)

    def project(self, values: Block, groups: Array | None, dtype: np.dtype) -> Array:
        """Scores (n, k). Samples with a gap get scores that are not finite."""
        scores = self._about_means(values, None if groups is None else numbers_of(groups), dtype)
        if (elapsed := self.elapsed(groups)) is not None:
            scores -= np.outer(elapsed, self._in(dtype).forward.drift)  # type: ignore[arg-type]
        return scores

    def _about_means(self, values: Block, groups: Array | None, dtype: np.dtype) -> Array:
        which = 0 if groups is None else groups
        if is_sparse(values) and self.absent is None:
            exact = self._in(FLOAT64).forward
            if not exact.shift.any() or values.nnz < DENSE_FROM * np.prod(values.shape):
                mean_scores = np.dot(exact.shift, exact.matrix) + exact.rest
                return (values @ exact.matrix - mean_scores[which]).astype(dtype)
        forward = self._in(dtype).forward
        (n, m), k = values.shape, len(self.variance)
        scores = np.empty((n, k), dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for strip in runs(m, _STRIP):
                for rows, centred in self._centred(values, groups, forward.shift, strip, k):
                    if strip.start:
                        scores[rows] += centred @ forward.matrix[strip]
                    else:
                        np.matmul(centred, forward.matrix[strip], out=scores[rows])
            return each_row(np.subtract, scores, forward.rest[which], scores)

    def _centred(
        self, values: Block, groups: Array | None, shift: Array, strip: slice, k: int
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
        dtype: np.dtype,
        order: Order = "C",
    ) -> Array:
        """Samples (n, m) in the data's units, from scores for the first components."""
        values = np.empty((len(scores), len(self.factor)), dtype, order)
        return self.restore_into(values, scores, groups)

    def restore_into(self, values: Array, scores: Array, groups: Array | None) -> Array:
        dtype = values.dtype
        mean, matrix = self._in(dtype).mean, self._in(dtype).backward
        (n, k), m = scores.shape, matrix.shape[1]
        numbers, matrix = None if groups is None else numbers_of(groups), matrix[:k]
        elapsed = self.elapsed(groups)
        if elapsed is not None and self.slope is not None:  # The trend is one more component.
            scores, matrix = (
                np.column_stack([scores, elapsed]),
                np.vstack([matrix, self.slope], dtype=dtype),
            )
        scores = np.ascontiguousarray(scores, dtype)
        for strip, rows in product(runs(m, _STRIP), runs(n, _product_rows(min(m, _STRIP), k))):
            part = np.matmul(scores[rows], matrix[:, strip], out=values[rows, strip])
            each_row(np.add, part, mean[0 if numbers is None else numbers[rows], strip], part)
        return values

    def residual(self, values: Block, groups: Array | None, scores: Array) -> Array:
        """What the components leave of the standardised samples, in the dtype of `scores`."""
        left = self.standardise(values, groups, scores.dtype)
        left -= np.matmul(scores, self._in(left.dtype).synthesis, out=np.empty_like(left))
        return left


def _product_rows(m: int, k: int) -> int:
    """With many components, BLAS needs more rows than stay in cache."""
    return max(cached_rows(m), min(4 * k, 2**22 // m))
