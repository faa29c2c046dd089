"""What a sample's mean depends on: its group and, under a trend, its time.

Both travel in the one array `groups`. It holds each sample's group number or, under a trend, a
record of that number and the time.
"""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array

_TIMED = np.dtype([("group", np.intp), ("time", np.float64)])


def timed(numbers: Array, times: Array) -> Array:
    groups = np.empty(np.broadcast_shapes(numbers.shape, times.shape), _TIMED)
    groups["group"], groups["time"] = numbers, times
    return groups


def numbers_of(groups: Array) -> Array:
    return groups["group"] if groups.dtype == _TIMED else groups


def times_of(groups: Array) -> Array | None:
    return groups["time"] if groups.dtype == _TIMED else None
