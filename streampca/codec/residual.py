"""The order in which a tile's residual is stored, and the mask of the values that it lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from streampca.codec import streams
from streampca.kernels.buffers import Array


def levels_of(residual: Array, axis: int) -> Array:
    """How large the residual is in each row or column, if knowing that saves more than it costs."""
    count = residual.shape[axis]
    some = (
        residual[:: max(count // 512, 1)]
        if axis == 0
        else residual[:: max(len(residual) // 256, 1)]
    )

    def levels(values: Array) -> Array:
        size = np.abs(values).mean(axis=axis)
        return size + 1 / values.shape[axis]

    def entropy(size: Any) -> Any:
        return (1 + size) * np.log2(1 + size) - size * np.log2(size)

    sizes = levels(some)
    saved = entropy(sizes.mean()) - entropy(sizes).mean()
    if saved < 0.015 * entropy(sizes.mean()) + 1 / some.shape[axis] + 2.5 / count:
        return np.zeros(0, np.uint8)
    found = np.rint(-2 * np.log2(levels(residual)))
    return np.minimum(found - found.min(), 100).astype(np.uint8)


def order_of(
    row_levels: Array, column_levels: Array, absent: Array | None, shape: tuple[int, ...]
) -> Any:
    """The order in which the residual is stored, without the values that are absent."""
    if not len(row_levels) and not len(column_levels):
        return slice(None) if absent is None else np.flatnonzero(~absent)
    levels = np.zeros(shape, np.uint8)
    levels += row_levels.astype(np.uint8)[:, None] if len(row_levels) else 0
    levels += column_levels.astype(np.uint8) if len(column_levels) else 0
    if absent is not None:
        levels[absent] = 255
    return np.argsort(levels.ravel(), kind="stable")[
        : levels.size - np.count_nonzero(levels == 255)
    ]


def toggles_of(absent: Array | None) -> Array:
    """Where the mask's change from one sample to the next starts and stops."""
    if absent is None:
        return np.zeros(0, int)
    changes = np.diff(absent, axis=0, prepend=False).ravel()
    return streams.distances(np.flatnonzero(np.diff(changes, prepend=False)))


def mask_from(toggles: Array, shape: tuple[int, int]) -> Array | None:
    if not len(toggles):
        return None
    changes = np.zeros(math.prod(shape), bool)
    changes[np.cumsum(toggles)] = True
    return np.logical_xor.accumulate(np.logical_xor.accumulate(changes).reshape(shape))
