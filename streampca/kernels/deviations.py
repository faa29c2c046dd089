"""A sample's deviation from its mean size, which a few spikes move far less than its squares."""

from __future__ import annotations

import math

from streampca.kernels.buffers import Array, row_sums

MEAN_SIZE = math.sqrt(2 / math.pi)
"""Of Gaussian noise, over its deviation."""


def deviations(sizes: Array) -> Array:
    """Of each row, from the absolute values of its residual."""
    return row_sums(sizes) / sizes.dtype.type(sizes.shape[1] * MEAN_SIZE)
