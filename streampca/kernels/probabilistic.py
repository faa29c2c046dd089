"""Probabilistic PCA: the components, plus equal noise in all other directions."""

from __future__ import annotations

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array


def covariance(basis: Basis, noise: float) -> Array:
    signal = np.dot(basis.vectors.T * np.maximum(basis.variance - noise, 0), basis.vectors)
    return signal + noise * np.eye(len(signal))


def log_likelihood(basis: Basis, noise: float, t2: Array, q: Array) -> Array:
    """Of samples with the given T² and Q (Tipping and Bishop 1999)."""
    k, m = basis.vectors.shape
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = q / noise + (m - k) * np.log(noise) if k < m else 0
        return -(t2 + rest + np.log(basis.variance).sum() + m * np.log(2 * np.pi)) / 2
