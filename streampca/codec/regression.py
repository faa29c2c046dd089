"""Least squares with weights that are cheap to store, and products that round nowhere."""

from __future__ import annotations

import numpy as np

from streampca.codec.fields import Damage
from streampca.kernels.buffers import Array

_SINGLE_WHOLES, _DOUBLE_WHOLES = 2**24, 2**53
"""float32 and float64 hold every whole number up to these."""


def whole_weights(lower: Array, moments: Array, units: Array) -> Array:
    """Whole multiples of `units` that nearly solve (L Lᵀ) w = moments, for a stack of problems.

    Each weight makes up for the rounding of those after it (Babai 1986).
    """
    upper = lower.swapaxes(-1, -2) * units[..., None, :]
    left = np.linalg.solve(lower, moments[..., None])[..., 0]
    weights = np.zeros(left.shape)
    for at in reversed(range(left.shape[-1])):
        weights[..., at] = np.rint(left[..., at] / upper[..., at, at]).clip(-(2**20), 2**20)
        left -= weights[..., at, None] * upper[..., at]
    return weights.astype(np.int32)


def exact_factors(left: Array, right: Array) -> tuple[Array, Array]:
    """Whole numbers (k, a) and (k, b), in a dtype in which leftᵀ·right is exact.

    Such sums are the same in any order, and so do not depend on BLAS.
    """
    peaks = np.maximum(right.max(axis=1, initial=0), -right.min(axis=1, initial=0))
    largest = np.dot(peaks.astype(np.float64), np.abs(left)).max()
    if not largest < _DOUBLE_WHOLES:
        raise Damage("a product is too large")
    dtype = np.float32 if largest < _SINGLE_WHOLES else np.float64
    return left.astype(dtype, copy=False), right.astype(dtype, copy=False)
