"""What the pilot shows of the noise between samples. Each test is quiet on independent noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, sums_by
from streampca.kernels.deviations import deviations
from streampca.kernels.pilot import PATCH
from streampca.kernels.stripes import LEAST_LINES, LEAST_SHARE, MOST_LINES
from streampca.noise.model import NoiseModel, SampleLevels

LEAST_FEATURES = 12
"""With fewer, a sample's own residual says too little about its level or its spikes."""
_LEAST_CORRELATION, MOST_CORRELATION = 0.1, 0.92
"""Of neighbouring samples' noise. What is smoother is signal."""
_LEAST_SPREAD = 0.25
"""The deviation of the samples' log variances from which their levels are told apart."""
_STRIPED_SCORES = 0.5
"""Adjacent lines of stripes correlate less than this share of what samples on one line do."""
_AS_COUNTS = 1.35
"""The noise of counts is within this factor of what counting explains."""
_MANY_ZEROS = 0.2
_CLIP = 5
"""Deviations. Larger residuals are rare signal, and must not pass for a pattern of the noise."""


@dataclass(frozen=True)
class Neighbourhood:
    """Where the pilot's samples lie."""

    positions: Array
    """Rising."""
    shape: tuple[int, ...]

    @cached_property
    def index(self) -> tuple[Array, ...]:
        return np.unravel_index(self.positions, self.shape)

    @property
    def line_axes(self) -> list[int]:
        """Those that may count stripes: the rows and columns of an image."""
        ndim, size = len(self.shape), math.prod(self.shape)
        axes = range(ndim)[-2:] if ndim > 1 else ()
        return [
            axis
            for axis in axes
            if LEAST_LINES <= self.shape[axis] <= min(size // (2 * PATCH), MOST_LINES)
        ]

    def pairs(self, axis: int, apart: int) -> tuple[Array, Array]:
        """The rows of samples that lie so far apart along an axis."""
        wanted = self.positions + apart * math.prod(self.shape[axis + 1 :])
        later = np.searchsorted(self.positions, wanted).clip(max=len(wanted) - 1)
        found = (self.positions[later] == wanted) & (self.index[axis] + apart < self.shape[axis])
        return np.flatnonzero(found), later[found]

    def correlation(self, values: Array, axis: int, apart: int, most: int = 1024) -> Array:
        """Of each column. 0 where there are too few pairs to tell."""
        earlier, later = self.pairs(axis, apart)
        if len(earlier) < 32:
            return np.zeros(values.shape[1])
        some = slice(None, None, -(-len(earlier) // most))
        a, b = values[earlier[some]], values[later[some]]
        squares = np.einsum("ij,ij->j", a, a) + np.einsum("ij,ij->j", b, b)
        return 2 * np.einsum("ij,ij->j", a, b) / np.maximum(squares, 1e-30)

    def within_lines(self, values: Array, axis: int) -> tuple[Array, int]:
        """Each column's mean product of different patches on one line, and the count of pairs."""
        patches = [each // PATCH for each in self.index]
        patches[axis] = self.index[axis]
        cells, first, cell = np.unique(
            np.ravel_multi_index(patches, self.shape), return_index=True, return_inverse=True
        )
        means = sums_by(cell, values, len(cells)) / np.bincount(cell)[:, None].astype(values.dtype)
        line = self.index[axis][first]
        counts = np.bincount(line)
        pairs = int((counts * (counts - 1)).sum())
        products = (sums_by(line, means, len(counts)) ** 2).sum(axis=0) - (means**2).sum(axis=0)
        return products / max(pairs, 1), pairs // 2


def evened(residual: Array) -> Array:
    """With one mean size for all samples, one variance for all features, and no far tails."""
    even = residual / np.maximum(deviations(np.abs(residual)), 1e-30)[:, None]
    np.clip(even, -_CLIP, _CLIP, out=even)
    even /= np.sqrt(np.maximum(np.einsum("ij,ij->j", even, even) / len(even), 1e-30))
    return even


def sample_correlation(
    residual: Array, around: Neighbourhood, along_stripes: dict[int, Array]
) -> tuple[tuple[float, float], ...]:
    """For each axis: that of samples one apart and two apart, in the usual feature.

    `along_stripes` is what stripes add to it along some axes.
    """
    found = []
    for axis in range(len(around.shape)):
        stripes = np.clip(along_stripes.get(axis, 0), 0, 0.99)

        def usual(apart: int, axis: int = axis, stripes: Array = stripes) -> float:
            measured = around.correlation(residual, axis, apart)
            return float(np.median((measured - stripes) / (1 - stripes)))

        one = usual(1)
        if _LEAST_CORRELATION < one < MOST_CORRELATION:
            found.append((one, float(np.clip(usual(2), 0, one**1.5))))
        else:
            found.append((0.0, 0.0))
    return tuple(found)


def coherence(
    scores: Array, basis: Basis, noise: NoiseModel, around: Neighbourhood
) -> tuple[tuple[float, ...], ...]:
    """For each axis and component: the correlation of the signal of neighbouring samples."""
    noise_share = np.minimum(basis.level / np.maximum(basis.variance, 1e-300), 0.9)
    scores, found = scores * basis.whitening, []
    for axis in range(len(around.shape)):
        of_noise = noise.sample_correlation[axis][0] if noise.sample_correlation else 0
        measured = around.correlation(scores, axis, 1, most=2**13)
        of_signal = (measured - noise_share * of_noise) / (1 - noise_share)
        found.append(tuple(of_signal.clip(-1, 1).round(3).tolist()))
    return tuple(found)


def striped_axis(even: Array, around: Neighbourhood) -> tuple[int, Array] | None:
    """The axis with the strongest stripes, and their share of each feature's variance."""
    best, strongest = None, 0.0
    for axis in around.line_axes:
        shares, pairs = around.within_lines(even, axis)
        # Noise that neighbours share does not average out within a patch, so the error is measured.
        error = max(1.48 * np.median(np.abs(shares - np.median(shares))), 0.25 / np.sqrt(pairs + 1))
        sure = shares > LEAST_SHARE + 5 * min(error, 1 / np.sqrt(pairs + 1))
        if shares[sure].sum() > strongest:
            best, strongest = (axis, shares), shares[sure].sum()
    return best


def axis_of_striped_scores(scores: Array, around: Neighbourhood) -> int | None:
    """An axis along whose lines some component is much the same, and between them is not."""
    scores = scores - scores.mean(axis=0)
    scores /= np.maximum(scores.std(axis=0), 1e-30)
    best, strongest = None, 0.0
    for axis in around.line_axes:
        shares, pairs = around.within_lines(scores, axis)
        lead = shares - np.maximum(around.correlation(scores, axis, 1), 0) / _STRIPED_SCORES
        sure = lead > _STRIPED_SCORES / 2 + 3 / np.sqrt(pairs + 1)
        if lead[sure].sum() > strongest:
            best, strongest = axis, lead[sure].sum()
    return best


def sample_levels(residual: Array) -> SampleLevels | None:
    """Whether samples that are noisy in one half of the features are so in the other."""
    half = residual.shape[1] // 2
    if residual.shape[1] < LEAST_FEATURES or len(residual) < 64:
        return None
    squares = np.stack(
        [np.einsum("ij,ij->i", x, x) for x in (residual[:, :half], residual[:, half:])]
    )
    logs = np.log(np.maximum(squares.astype(np.float64), 1e-30))
    logs = np.clip(logs.T, *np.quantile(logs, [0.01, 0.99], axis=1)).T
    (first, shared), (_, second) = np.cov(logs)
    own = max((first + second) / 2 - shared, 0)
    if shared < _LEAST_SPREAD**2 + 4 * np.sqrt(first * second / len(residual)):
        return None
    sums = squares.sum(axis=0)
    # Samples without any noise must not set the scale.
    unit, trust = (
        float(max(np.median(sums), np.quantile(sums, 0.9) / 100)),
        shared / (shared + own / 2),
    )
    return SampleLevels("residual", unit, float(np.quantile(sums / unit, 0.01) ** trust), trust)


def has_noise_of_counts(left: Array, values: Array, quantum: float) -> bool:
    """Whether what components have `left` of the usual sample and feature is what counting would.

    Moments can hide that, since a few bright samples make components of their own noise.
    """
    squares, expected = left**2, quantum * values
    by_sample = squares.sum(axis=1) / np.maximum(expected.sum(axis=1), quantum**2)
    even = 1 / np.maximum(expected.sum(axis=1), quantum**2)
    by_feature = np.dot(even, squares) / np.maximum(np.dot(even, expected), 1e-300)
    usual = np.array([np.median(by_sample), *np.quantile(by_feature, [0.2, 0.8])])
    # Among many zeros and ones, more than counting explains is more likely signal than noise.
    ones = np.count_nonzero((values > 0) & (values < 1.5 * quantum)) / max(
        int(np.count_nonzero(values)), 1
    )
    if min(np.mean(values == 0), ones) > _MANY_ZEROS and values.max() > 20 * quantum:
        return True
    return bool(((usual > 1 / _AS_COUNTS) & (usual < _AS_COUNTS)).all())


def count_levels(values: Array, quantum: float) -> SampleLevels | None:
    """Whether samples' totals differ by more than counting explains."""
    totals = np.nansum(values, axis=1, dtype=np.float64)
    mean = totals.mean()
    own = totals.var() - quantum * mean
    if own < (_LEAST_SPREAD * mean) ** 2:
        return None
    trust = own / totals.var()
    return SampleLevels("counts", float(mean), max(1 - trust, 0.02), float(trust))


def count_quantum(values: Array, present: Array) -> float | None:
    """What one count is worth, if the values are whole multiples of it and none is negative."""
    some = values[:: -(-values.size // 2**15)][:, present].astype(np.float64).ravel()
    if not some.any() or some.min() < 0:
        return None
    if (some == np.rint(some)).all():
        return 1.0
    steps = np.diff(np.unique(np.r_[0, some]))
    if some.max() > 1e4 * steps.min():
        return None
    quantum = some.max() / np.rint(some.max() / np.median(steps[steps < 1.5 * steps.min()]))
    multiples = some / quantum
    return float(quantum) if np.abs(multiples - np.rint(multiples)).max() < 0.01 else None
