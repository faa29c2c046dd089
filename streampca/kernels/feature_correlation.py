"""Noise that neighbouring features share, as after resampling, from second moments alone.

Such noise is independent between frequencies along the features. So regressing each frequency on
all the others takes the signal out and leaves the noise's spectrum. A mix of short blurs is fitted
to that spectrum from below, since what signal is left can only add to it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage

from streampca.kernels.buffers import Array
from streampca.kernels.noise import shares_left

LEAST_FEATURES = 24
FLOOR = 0.03
"""No direction counts as having less noise than this share of the mean. Less cannot be measured."""
_BLURS, _SIGNAL_BLURS = (0.5, 0.7, 1.0, 1.4), (2.0, 3.0, 4.5)
"""Deviations, in features. What is mostly as smooth as the second kind is signal."""
SHARED = 0.08
"""The least correlation of neighbours that counts."""
_ADDED, _ROUNDS, _TURNS = 0.15, 3, 3
"""Independent noise that is added, as a share of the shared; steps of `_levels`; turns in all."""
_SMOOTH = 0.7
"""A correlation of neighbours."""
_STRONG = 2
"""Times the largest eigenvalue that noise would give."""


def is_suggested(precision: Array) -> bool:
    """Whether features are tied to their neighbours, and otherwise than to the next but one."""
    size = np.sqrt(precision.diagonal())

    def tie(apart: int) -> float:
        return -float(np.median(precision.diagonal(apart) / size[apart:] / size[:-apart]))

    return abs(tie(1) - tie(2)) > SHARED and abs(tie(1)) > SHARED


def _shapes(frequencies: Array) -> Array:
    """(frequencies, shapes) the spectra that noise may be a mix of."""
    cosine = np.cos(frequencies)
    blurs = [np.exp(-((blur * frequencies) ** 2)) for blur in _BLURS + _SIGNAL_BLURS]
    means_of_three = (1 + 2 * cosine) ** 2 / 9
    return np.column_stack([np.ones_like(cosine), 1 + cosine, 1 - cosine, means_of_three, *blurs])


def _fit_from_below(spectrum: Array, shapes: Array) -> Array:
    """(frequencies, shapes) what each of the `shapes` adds to the fit."""
    from scipy.optimize import lsq_linear  # It is slow to import.

    fitted, trust = spectrum, np.ones(len(spectrum))
    for _ in range(6):
        weights = trust / (fitted + FLOOR * np.median(spectrum[: len(spectrum) // 3]))
        mix = lsq_linear(shapes * weights[:, None], spectrum * weights, (0, np.inf), "bvls").x
        fitted = np.dot(shapes, mix)
        excess = np.maximum(spectrum - fitted, 0) / (fitted + FLOOR * fitted.mean())
        trust = 1 / np.hypot(1, excess / 0.1)
    return shapes * mix


def _noise_by_lag(scaled: Array, dof: float) -> tuple[Array, bool]:
    """The noise's covariance at each distance, given that it is about 1 in each feature.

    Also says whether that is as smooth as signal.
    """
    m = len(scaled)
    # Without the floor, small errors of the levels would let the frequencies predict each other.
    left = shares_left(_inverse(scipy.fft.dctn(scaled, norm="ortho"), FLOOR), dof, most=np.inf)
    frequencies = np.pi * np.arange(m) / m
    parts = _fit_from_below(np.maximum(left - FLOOR, 0), _shapes(frequencies))
    fitted = parts[:, : 1 - len(_SIGNAL_BLURS)].sum(axis=1)
    by_lag = np.dot(np.cos(np.outer(np.arange(m), frequencies + np.pi / m / 2)), fitted) / m
    return by_lag, bool(parts[:, -len(_SIGNAL_BLURS) :].sum() >= parts.sum() / 2)


def _inverse(matrix: Array, ridge: Array | float) -> Array:
    matrix = matrix.copy()
    np.einsum("ii->i", matrix)[:] += ridge
    return np.linalg.inv(matrix)


def _levels(covariance: Array, variance: Array, left_of_noise: Array | float) -> Array:
    """Each feature's noise variance, refined from what regression on the others leaves.

    Neighbours would predict nearly all of shared noise, so some independent noise is added first.
    `left_of_noise` is what regression would then leave of noise with a variance of 1.
    """
    for _ in range(_ROUNDS):
        variance = 1 / _inverse(covariance, _ADDED * variance).diagonal() / left_of_noise
    return variance


class SharedNoise(NamedTuple):
    variance: Array
    correlation: Array


def _left_by_a_few(covariance: Array) -> Array:
    """A first guess of the levels. Plain regression would leave far too little of shared noise."""
    spread, m = covariance.diagonal(), len(covariance)
    size = np.sqrt(spread)
    values, vectors = np.linalg.eigh(covariance / size / size[:, None])
    rest = slice(m - max(m // 12, 2))
    left = spread * np.maximum(np.dot(vectors[:, rest] ** 2, values[rest]), 1e-10)
    return np.maximum(left, scipy.ndimage.median_filter(left, 5) / 4)


def _signal_above(covariance: Array, noise: SharedNoise, dof: float) -> Array:
    """Each feature's variance in the components that stand well above the `noise`."""
    size, edge = np.sqrt(noise.variance), (1 + np.sqrt(len(covariance) / dof)) ** 2
    forward, backward = roots(noise.correlation)
    values, vectors = np.linalg.eigh(forward @ (covariance / size / size[:, None]) @ forward)
    strong = values > _STRONG * edge
    return np.dot(np.dot(backward, vectors[:, strong]) ** 2, values[strong] - 1) * noise.variance


def shared_noise(covariance: Array, dof: float) -> SharedNoise | None:
    """Levels and correlations, in turns."""
    variance = _left_by_a_few(covariance)
    for turn in range(_TURNS):
        size = np.sqrt(variance)
        by_lag, is_signal = _noise_by_lag(covariance / size / size[:, None], dof)
        if by_lag[0] <= 0:
            return None
        correlation = scipy.linalg.toeplitz(by_lag / by_lag[0])
        if turn:
            signal = _signal_above(covariance, SharedNoise(variance, correlation), dof)
            variance = np.clip(covariance.diagonal() - signal, variance / 2, variance * 2)
        else:
            variance = _levels(
                covariance, variance * by_lag[0], 1 / _inverse(correlation, _ADDED).diagonal()
            )
    # With next to nothing above it, what is this smooth is more likely the signal itself.
    stands_alone = correlation[0, 1] > _SMOOTH and signal.sum() < variance.sum() / 8
    return None if is_signal or stands_alone else SharedNoise(variance, correlation)


def roots(correlation: Array) -> tuple[Array, Array]:
    """The inverse square root, which makes the noise independent, and the square root."""
    values, vectors = np.linalg.eigh(correlation)
    root = np.sqrt(np.maximum(values, FLOOR))
    return np.dot(vectors / root, vectors.T), np.dot(vectors * root, vectors.T)
