"""Stripes: an offset for each feature of each line of samples, such as a column of an image.

They are found in the lines' means. The signal in those means lies along the components. What the
components leave is the stripes, plus the little noise that a mean has.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array

LEAST_LINES = 12
"""Fewer cannot tell how strong each feature's stripes are."""
MOST_LINES = 2**15
LEAST_SHARE = 0.08
"""Of a feature's noise variance."""
_ROUNDS = 8
_SHARED = 1.6
"""Times the strongest profile that independent stripes would give."""
_SMOOTH = 0.5
"""A profile whose neighbouring lines correlate more than this is signal."""


class Offsets(NamedTuple):
    values: Array
    """(lines, m) in deviations of the noise."""
    variance: Array
    """(m,) of each feature's stripes."""

    @property
    def are_stripes(self) -> bool:
        """Whether they are strong enough to be worth a pass."""
        return bool((self.variance > LEAST_SHARE).any())


def _left_by(basis: Basis, means: Array, variance: Array) -> tuple[Array, Array]:
    """The residual of a fit that trusts each feature by its `variance`, and each one's freedom."""
    directions = basis.synthesis
    weighted = directions / variance
    precision = np.dot(weighted, directions.T) + np.diag(1 / np.maximum(basis.variance, 1e-12))
    solver = np.linalg.solve(precision, weighted)
    free = np.maximum(1 - (solver * directions).sum(axis=0), 0.05)
    return means - np.dot(np.dot(means, solver.T), directions), free


def _without_signal(left: Array, variance: Array, striped: Array) -> Array:
    """Signal that changes only from line to line is no component of the lines' own samples.

    It changes smoothly, or many features share it. One offset for all features is still a stripe.
    """
    size = np.sqrt(variance)
    profiles, strengths, shapes = np.linalg.svd(left / size, full_matrices=False)
    lines, features = len(left), max(int(striped.sum()), 1)
    chance = np.sqrt(lines) + np.sqrt(features)
    smooth = (profiles[1:] * profiles[:-1]).sum(axis=0) > _SMOOTH
    usual = np.median(strengths[: min(lines, features)]) / np.sqrt(max(lines, features))
    shared = strengths > _SHARED * usual * chance
    flat = shapes[:, striped].sum(axis=1) ** 2 > 0.8 * features
    on_many_lines = (profiles**4).sum(axis=0) < 0.25
    signal = (smooth & (strengths > chance / 2)) | (shared & ~(flat & on_many_lines))
    return left - np.dot(profiles[:, signal] * strengths[signal], shapes[signal]) * size


def line_offsets(means: Array, counts: Array, basis: Basis, known: Array | None = None) -> Offsets:
    """From the standardised `means` (lines, m) of `counts` samples each.

    `known` is the stripes' variance, which serves where there are too few lines to tell it.
    """
    filled, offsets = counts > 0, np.zeros(means.shape)
    means, counts = np.nan_to_num(means[filled]).astype(np.float64), counts[filled]
    variance = np.zeros(means.shape[1]) if known is None else known
    if not len(means):
        return Offsets(offsets, variance)
    of_a_mean = float(np.mean(1 / counts))
    left, free = _left_by(basis, means, variance + of_a_mean)
    if len(means) >= LEAST_LINES:
        by_chance = of_a_mean * (1 + 3 * np.sqrt(2 / len(means)))

        def variance_in(left: Array, free: Array) -> Array:
            """From steps between lines, which smooth signal hardly has."""
            spread = np.mean(np.diff(left, axis=0) ** 2, axis=0) / 2 / free
            return np.where(spread > by_chance, spread - of_a_mean, 0)

        for _ in range(_ROUNDS):
            variance = variance_in(left, free)
            left, free = _left_by(basis, means, variance + of_a_mean)
        left = _without_signal(left, variance + of_a_mean, variance > 0)
        variance = np.minimum(variance, variance_in(left, free))
    offsets[filled] = left * variance / (variance + 1 / counts[:, None])
    return Offsets(offsets, variance)
