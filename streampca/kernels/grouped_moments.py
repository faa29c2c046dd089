"""The moments of samples that have weights, groups or a trend, in one block without gaps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse

from streampca.kernels.block_moments import Form, image_of, product_of, product_rows
from streampca.kernels.buffers import Array, Block, dense, runs
from streampca.kernels.design import numbers_of, times_of
from streampca.kernels.sums import Sums

_FEW_GROUPS = 32
"""Up to so many, a dense product averages faster than a sparse one."""
_STRIP_VALUES = 2**16
"""Two buffers of so many values stay in cache."""
_LEAST_LEFT = 1e-3
"""A difference that keeps this share of a sum of squares keeps 13 digits."""
_MOST_ROWS = 2048
"""Of wide data at a time, so that a strip is still some columns wide."""


class _Fit(NamedTuple):
    shift: Array
    offset: Array
    slope: Array
    moved: Array
    """The values less `shift`."""


@dataclass(frozen=True)
class _Regression:
    """Least squares of any feature on the groups and the time, for one run of samples."""

    numbers: Array
    weights: Array
    count: Array
    """(g,) the weight of each group."""
    first: Array
    """(g,) a member of each group."""
    averaging: Block
    """(g, n)"""
    when: Array | None = None
    """(g,) each group's mean time."""
    elapsed: Array | None = None
    """(n,) each sample's time from then."""

    @classmethod
    def of(cls, weights: Array, groups: Array, count: int) -> _Regression:
        numbers, times, rows = numbers_of(groups), times_of(groups), np.arange(len(groups))
        totals, first = np.bincount(numbers, weights, count), np.zeros(count, int)
        first[numbers[::-1]] = rows[::-1]
        shares = weights / totals[numbers]
        averaging: Block
        if count <= _FEW_GROUPS:
            averaging = np.zeros((count, len(rows)))
            averaging[numbers, rows] = shares
        else:
            averaging = scipy.sparse.csr_array((shares, (numbers, rows)), (count, len(rows)))
        if times is None:
            return cls(numbers, weights, totals, first, averaging)
        since_first = times - times[first][numbers]
        rest = averaging @ since_first
        when, elapsed = times[first] + rest, since_first - rest[numbers]
        return cls(numbers, weights, totals, first, averaging, when, elapsed)

    @cached_property
    def is_even(self) -> bool:
        return bool((self.weights == 1).all())

    @cached_property
    def span(self) -> float:
        return 0.0 if self.elapsed is None else float(np.dot(self.weights, self.elapsed**2))

    def fitted(self, values: Array) -> _Fit:
        # Measured from a member, a feature that is constant in a group leaves exact zeros.
        shift = values[self.first].astype(np.float64) * (self.count > 0)[:, None]
        moved = values.astype(np.float64, order="C")
        moved -= shift.take(self.numbers, axis=0)
        slope = np.zeros(values.shape[1])
        if self.elapsed is not None and self.span:
            slope = np.dot(self.weights * self.elapsed / self.span, moved)
        return _Fit(shift, self.averaging @ moved, slope, moved)

    def residual(self, fit: _Fit) -> Array:
        """Times the root of each sample's weight. It spoils `fit.moved`."""
        left = fit.moved
        left -= fit.offset.take(self.numbers, axis=0)
        if self.elapsed is not None:
            left -= np.dot(self.elapsed[:, None], fit.slope[None])
        return left if self.is_even else np.multiply(left, np.sqrt(self.weights)[:, None], out=left)

    def squares(self, fit: _Fit) -> Array:
        """Of each feature's residual, which is formed only where a difference would lose digits."""
        if self.is_even:
            total = product_of(fit.moved, diagonal=True)
            left = total - np.dot(self.count, fit.offset**2) - self.span * fit.slope**2
            if (left >= _LEAST_LEFT * total).all():
                return left
        return product_of(self.residual(fit), diagonal=True)


def grouped_sums(values: Block, form: Form, weights: Array, groups: Array, count: int) -> Sums:
    """Of samples that each have a weight, and belong to one of `count` groups."""
    n, m = values.shape
    step = max(2**20 // m, 1 if form.diagonal else product_rows(m))
    if form.diagonal and form.right is None and isinstance(values, np.ndarray):
        step = max(step, _MOST_ROWS)
    parts = (
        _run(dense(values[rows]), form, _Regression.of(weights[rows], groups[rows], count))
        for rows in runs(n, step)
    )
    return reduce(Sums.merged, parts)


def _run(values: Array, form: Form, regression: _Regression) -> Sums:
    (n, m), image = values.shape, None
    if form.diagonal and form.right is None:  # Each feature stands alone, so go strip by strip.
        (shift, offset), (slope, scatter) = (
            np.empty((2, len(regression.count), m)),
            np.empty((2, m)),
        )
        for strip in runs(m, max(_STRIP_VALUES // n, 128)):
            fit = regression.fitted(values[:, strip])
            shift[:, strip], offset[:, strip], slope[strip], _ = fit
            scatter[strip] = regression.squares(fit)
    else:
        shift, offset, slope, _ = fit = regression.fitted(values)
        left = regression.residual(fit)
        scatter = product_of(left, form.diagonal)
        image = None if form.right is None else image_of(left, form.right)
    moments = regression.count, shift, offset, scatter, form.right, image
    if regression.when is None:
        return Sums(*moments)
    return Sums(*moments, slope, regression.when, regression.span)
