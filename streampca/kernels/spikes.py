"""Spikes and dead values: a few features of one sample that its other features do not predict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns, each_row, row_sums

_MEAN_SIZE = np.sqrt(2 / np.pi)
"""Of Gaussian noise, over its deviation."""
_MOST_ROUNDS, _SETTLED = 16, 1.5
"""A sample is done once its spikes are off by less than this many deviations."""
_ECHO = 0.25
"""A spike pulls at the scores, and so at other features, by less than this share of its height."""
_WIDEST = 5
"""Features. What is wider is a peak of some material."""
_SINGLE, _SINGLE_HEIGHT = np.dtype(np.float32), 1e4
"""Spikes of up to so many deviations are measured closely enough in float32."""


class Found(NamedTuple):
    rows: Array
    """The samples that have spikes."""
    heights: Array
    """(rows, m) in deviations of the noise; 0 where there is no spike."""
    noise: Array
    """(rows,) the deviation of what else is unexplained in each."""


def deviations(residual: Array) -> Array:
    """Of each row, from its mean size, which a few spikes move far less than its squares."""
    return from_sizes(np.abs(residual))


def from_sizes(sizes: Array) -> Array:
    return row_sums(sizes) / sizes.dtype.type(sizes.shape[1] * _MEAN_SIZE)


@dataclass(frozen=True)
class Surprise:
    """The inverse covariance P of standardised samples, applied through the components.

    (P·x)ⱼ / √Pⱼⱼ is how far feature j lies from what the others predict, in deviations. Unlike the
    residual, that still shows a spike in a feature which is a component by itself.
    """

    to_scores: Array
    """(m, k)"""
    from_scores: Array
    """(k, m) the signal's share of each component."""
    diagonal: Array
    """(m,) of P."""

    @classmethod
    def of(cls, basis: Basis, dtype: np.dtype) -> Surprise:
        share = np.maximum(1 - basis.level / np.maximum(basis.variance, 1e-300), 0)
        from_scores = basis.synthesis * share[:, None]
        diagonal = np.maximum(1 - (basis.vectors * from_scores).sum(axis=0), 1e-6)
        return cls(
            *(np.ascontiguousarray(x, dtype) for x in (basis.vectors.T, from_scores, diagonal))
        )

    def times(self, standard: Array) -> Array:
        predicted = np.dot(np.dot(standard, self.to_scores), self.from_scores)
        return np.subtract(standard, predicted, out=predicted)

    def sizes(self, left: Array) -> Array:
        """In deviations, from P·x."""
        sizes = np.abs(left)
        return each_row(np.multiply, sizes, self.diagonal**-0.5, sizes)


def _has_run(high: Array, length: int) -> Array:
    starts = high[:, : max(high.shape[1] - length + 1, 0)].copy()
    for step in range(1, length):
        starts &= high[:, step : step + starts.shape[1]]
    return starts.any(axis=1)


def _have_peaks(sizes: Array) -> Array:
    """For each row: whether more neighbouring features stand out together than a spike is wide.

    Two spikes may touch, so a run of under twice that must also have a single summit.
    """
    high = sizes > _ECHO / 2 * sizes.max(axis=1, keepdims=True)
    found = _has_run(high, _WIDEST + 1)
    high, sizes = high[found], sizes[found]
    summits = high[:, 1:-1] & (sizes[:, 1:-1] > sizes[:, :-2]) & (sizes[:, 1:-1] >= sizes[:, 2:])
    found[found] = (summits.sum(axis=1) <= 1) | _has_run(high, 2 * _WIDEST)
    return found


@dataclass(frozen=True)
class Spikes:
    threshold: float
    """In deviations of the sample's own residual. A sample that is odd all over has no spike."""
    tolerated: Array
    """(m,) in deviations: the heights that a rare material has, and that so are no spikes."""
    share: float = 0.0
    """Of the values that were spikes in the fit."""

    def columns(self, which: Columns) -> Spikes:
        return replace(self, tolerated=self.tolerated[which])

    def _limits(self, sizes: Array, least: float) -> tuple[Array, Array]:
        """Each row's noise and highest size. `sizes` loses the heights that are tolerated."""
        noise = np.maximum(from_sizes(sizes), least)
        if len(some := np.flatnonzero(self.tolerated)):
            sizes[:, some] *= sizes[:, some] > self.tolerated[some]
        return noise, sizes.max(axis=1)

    def find(self, standard: Array, surprise: Surprise, least: float) -> Found:
        """In standardised samples without gaps. `least` is the least noise of a sample.

        The highest values are marked first, and the marked ones are moved towards what the others
        predict. That takes away their pull on the scores, and shows the next highest.
        """
        left = surprise.times(standard)
        sizes = surprise.sizes(left)
        noise, highest = self._limits(sizes, least)
        rows = np.flatnonzero(highest > self.threshold * noise)
        dtype = _SINGLE if highest.max(initial=0) < _SINGLE_HEIGHT else left.dtype
        found = Found(rows, np.zeros((len(rows), left.shape[1]), dtype), noise[rows])
        surprise = Surprise(*(each.astype(dtype, copy=False) for each in vars(surprise).values()))
        active, marked = np.arange(len(rows)), np.zeros(found.heights.shape, bool)
        left, sizes, noise, highest = (
            each[rows].astype(dtype, copy=False) for each in (left, sizes, noise, highest)
        )
        for _ in range(_MOST_ROUNDS if len(rows) else 0):
            marked |= sizes > np.maximum(self.threshold * noise, _ECHO * highest)[:, None]
            step = left * marked / surprise.diagonal
            pull = surprise.times(step)
            length = np.vecdot(step, left) / np.maximum(np.vecdot(step, pull), 1e-30)
            length = length.clip(0, _WIDEST)[:, None]
            found.heights[active] += np.multiply(step, length, out=step)
            left -= np.multiply(pull, length, out=pull)

            sizes = surprise.sizes(left)
            unsettled = (sizes * marked).max(axis=1)
            noise, highest = self._limits(sizes, least)
            found.noise[active] = noise
            going = (highest > self.threshold * noise) | (unsettled > _SETTLED * noise)
            if not going.any():
                break
            if not going.all():
                active, left, marked, sizes, noise, highest = (
                    each[going] for each in (active, left, marked, sizes, noise, highest)
                )
        narrow = ~_have_peaks(np.abs(found.heights))
        return found if narrow.all() else Found(*(each[narrow] for each in found))
