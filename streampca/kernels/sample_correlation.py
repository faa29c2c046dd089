"""Noise that neighbouring samples share, from its correlations one and two apart on each axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from streampca.kernels.buffers import Array

_FREQUENCIES = 24
_SAFETY = 1.15
"""The correlations are only estimates."""


def correlations_by_lag(one: float, two: float, count: int = 32) -> Array:
    """Those of lags 0, 1, 2, …, from a stretched exponential through those of lags 1 and 2."""
    lags = np.arange(count)
    if one <= 0 or two <= 0:
        return np.where(lags < 2, min(one, 0.5) ** lags.clip(max=1), 0.0)
    power = np.clip(np.log2(np.log(two) / np.log(one)), 1, 2)
    return one ** (lags**power)


def redundancy(pairs: Sequence[tuple[float, float]], aspect: float) -> float:
    """How many samples are worth one independent one, for `aspect` features to a sample.

    So many fewer independent samples would give noise the same largest eigenvalue. That follows
    from the noise's power spectrum (Silverstein and Choi 1995).
    """
    if not pairs:
        return 1.0
    frequencies = np.pi * (np.arange(_FREQUENCIES) + 0.5) / _FREQUENCIES
    spectra = []
    for pair in pairs[-3:]:
        by_lag = correlations_by_lag(*pair)
        waves = np.cos(np.outer(frequencies, np.arange(len(by_lag))))
        spectra.append(np.maximum(2 * np.dot(waves, by_lag) - 1, 0))
    power = reduce(np.multiply.outer, spectra).ravel()
    power /= power.mean()
    slopes = np.geomspace(1e-4, 0.999, 100) / (aspect * power.max())
    edges = 1 / slopes + (power / (1 - aspect * np.outer(slopes, power))).mean(axis=1)
    return _SAFETY * max(float((np.sqrt(edges.min()) - 1) ** 2 / aspect), 1)
