"""Whether there are spikes, and which of the values that stand out are a rare material instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import scipy.special

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.kernels.deviations import deviations
from streampca.kernels.spikes import Found

_SURE_SPIKE, _LEAST_SPIKES = 7, 3
"""So many values must stand out by so many deviations, in different features and samples."""
_ALIKE, _LEAST_ALIKE = 1.5, 4
"""A material has at least so many heights in one feature, within that factor of each other."""
_DEAD = 0.1
"""A value that this share of all spikes have is that of a dead or saturated detector."""


@dataclass(frozen=True)
class Sightings:
    """The values that stand far out, one entry for each."""

    features: Array
    heights: Array
    """In deviations of the noise."""
    values: Array
    is_highest: Array
    """Whether it is the highest of its sample."""

    @classmethod
    def of(cls, found: Found, values: Array) -> Sightings:
        size = np.abs(found.heights)
        rows, features = np.nonzero(size > _SURE_SPIKE * found.noise[:, None])
        is_highest = size.argmax(axis=1)[rows] == features
        return cls(features, size[rows, features], values[found.rows[rows], features], is_highest)

    @classmethod
    def joined(cls, parts: Sequence[Sightings]) -> Sightings:
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    def tolerated(self, unit: Array) -> Array:
        """(m,) the heights that recur in one feature more often than spikes, which fall anywhere.

        `unit` is each feature's deviation.
        """
        m, tolerated = len(unit), np.zeros(len(unit))
        _, which, repeats = np.unique(self.values, return_inverse=True, return_counts=True)
        alive = repeats[which] < max(_DEAD * len(which), 2 * _LEAST_ALIKE)
        features, heights = self.features[alive], self.heights[alive].astype(np.float64)
        in_its_feature = _count_alike(np.log(heights) + 1000 * features)
        # Spikes may have their heights in the data's units, or in those of the noise.
        anywhere = np.maximum(
            *(_count_alike(np.log(x)) for x in (heights, heights * unit[features]))
        )
        by_chance = scipy.special.pdtrc(in_its_feature - 1, 2 * anywhere / m)
        recurs = (in_its_feature >= _LEAST_ALIKE) & (by_chance < 0.01 / max(len(heights), 1))
        np.maximum.at(tolerated, features[recurs], heights[recurs] * _ALIKE**2)
        return scipy.ndimage.maximum_filter1d(tolerated, 5)  # A peak has shoulders.

    def are_spikes(self, tolerated: Array) -> bool:
        """Whether enough of them are in different places."""
        sure = self.is_highest & (self.heights > tolerated[self.features])
        return _are_scattered(self.features[sure])


def _count_alike(logs: Array) -> Array:
    """For each, how many lie from it to `_ALIKE` times it."""
    ordered = np.sort(logs)
    return np.searchsorted(ordered, logs + np.log(_ALIKE)) - np.searchsorted(ordered, logs)


def may_have_spikes(residual: Array) -> bool:
    sizes = np.abs(residual)
    limit = min(_SURE_SPIKE, 0.4 * residual.shape[1] ** 0.75)
    rows = np.flatnonzero(sizes.max(axis=1) > limit * deviations(sizes))
    return _are_scattered(sizes[rows].argmax(axis=1))


def _are_scattered(features: Array) -> bool:
    return len(np.unique(features // 4)) >= _LEAST_SPIKES


def owns_components(scores: Array) -> bool:
    """Whether single samples are components by themselves, as spikes are among few samples."""
    squares = scores.astype(np.float64) ** 2
    return bool(np.count_nonzero(squares.max(axis=0) > 0.6 * squares.sum(axis=0)) >= _LEAST_SPIKES)


def rough_basis(values: Array, means: Basis, groups: Array | None) -> Basis:
    """A few components, and levels, that spikes cannot have made: those of values cut to size."""
    centred = means.standardise(values, groups, result_dtype(values.dtype)).astype(
        np.float32, copy=False
    )
    some, present = slice(None, None, -(-len(values) // 512)), means.present
    low, middle, high = np.quantile(centred[some], [0.1, 0.5, 0.9], axis=0).astype(np.float32)
    centred -= middle
    cut = np.clip(centred, 2 * (low - middle), 2 * (high - middle))
    size, k = np.where(high > low, high - low, 1), int(np.clip(present.sum() // 12, 2, 12))
    k = min(k, len(values) // 4)
    for _ in range(2):
        scaled = cut / size
        vectors = np.linalg.qr(scaled[:: max(len(scaled) // (2 * k), 1)][: 2 * k].T).Q
        for _ in range(3):  # Subspace iteration, with as many spare vectors.
            vectors = np.linalg.qr(np.dot(scaled.T, np.dot(scaled, vectors))).Q
        scores = np.dot(scaled, vectors)
        vectors = np.dot(vectors, np.linalg.eigh(np.dot(scores.T, scores))[1][:, ::-1][:, :k]).T
        sample = centred[some] / size
        left = sample - np.dot(np.dot(sample.clip(-3, 3), vectors.T), vectors)
        unit = size
        size = size * np.maximum(1.48 * np.median(np.abs(left), axis=0), 1e-4).astype(np.float32)
    vectors = np.linalg.qr((vectors * unit / size).T.astype(np.float64)).Q.T
    offset = means.offset + middle * means.unit
    variance = np.mean(np.dot(cut[some] / size, vectors.T) ** 2, axis=0) + 1
    ones = np.ones(len(vectors))
    return Basis(means.shift, offset, means.factor / size, present, vectors, variance, ones, 1.0)
