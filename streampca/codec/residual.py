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
        size = np.abs(values, dtype=np.float32, casting="unsafe").swapaxes(axis, 1)
        return (np.dot(size, np.ones(size.shape[1], size.dtype)).astype(float) + 1) / size.shape[1]

    def entropy(size: Any) -> Any:
        return (1 + size) * np.log2(1 + size) - size * np.log2(size)

    sizes = levels(some)
    saved = entropy(sizes.mean()) - entropy(sizes).mean()
    if saved < 0.015 * entropy(sizes.mean()) + 1 / some.shape[axis] + 2.5 / count:
        return np.zeros(0, np.uint8)
    found = np.rint(-2 * np.log2(levels(residual)))
    return np.minimum(found - found.min(), 100).astype(np.uint8)


def _pieces(rows: Array, columns: Array, absent: Array | None, shape: Any) -> list[Any]:
    """Indexes that go through the values that exist, sorted stably by the sum of their levels."""
    if absent is None and not len(columns):
        return [np.argsort(rows, kind="stable") if len(rows) else slice(None)]
    if absent is None and not len(rows):
        return [(slice(None), np.flatnonzero(columns == level)) for level in np.unique(columns)]
    if absent is not None and not len(rows) and not len(columns):
        return [~absent]
    levels = np.zeros(shape, np.uint8)
    levels += rows.astype(np.uint8)[:, None] if len(rows) else 0
    levels += columns.astype(np.uint8) if len(columns) else 0
    if absent is not None:
        levels[absent] = 255
    order = np.argsort(levels.ravel(), kind="stable")[: np.count_nonzero(levels < 255)]
    return [np.divmod(order, shape[1])]


def in_order(residual: Array, rows: Array, columns: Array, absent: Array | None) -> Array:
    """The residual as it is stored, given the levels of its rows and columns."""
    parts = [residual[at].ravel() for at in _pieces(rows, columns, absent, residual.shape)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def in_place(stored: Array, rows: Array, columns: Array, absent: Array | None, shape: Any) -> Array:
    """What undoes `in_order`."""
    if absent is None and not len(rows) and not len(columns):
        return stored.reshape(shape)
    residual = np.zeros(shape, stored.dtype)
    for at in _pieces(rows, columns, absent, shape):
        form = np.broadcast_to(False, shape)[at].shape
        residual[at], stored = stored[: math.prod(form)].reshape(form), stored[math.prod(form) :]
    return residual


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
