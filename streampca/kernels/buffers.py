"""Walking through a block in pieces that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def dense(values: Any) -> Array:
    return values.toarray() if is_sparse(values) else values


def result_dtype(dtype: Any) -> np.dtype[Any]:
    """The float type of scores and reconstructions: the smallest that holds `dtype` exactly."""
    dtype = np.dtype(dtype)
    single = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if single else np.float64)


def runs(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def cached_rows(width: int) -> int:
    """How many rows of `width` values to work on at a time."""
    return max(2**10 // max(width, 1) * 64, min(64, 2**21 // max(width, 1)), 1)


def by_column(values: Any) -> bool:
    """Whether a matrix lies in memory column by column."""
    return not is_sparse(values) and abs(values.strides[0]) < abs(values.strides[1])


def each_row(ufunc: np.ufunc, values: Array, row: Array, out: Array) -> Array:
    """`ufunc(values, row, out=out)`. numpy is slow along a short last axis, so rows are joined."""
    n, m = values.shape
    joinable = values.flags.c_contiguous and out.flags.c_contiguous and row.size == row.shape[-1]
    if joinable and 1 < row.size < 128 and n >= 1024:
        whole, shape = n // 64 * 64, (-1, 64 * m)
        ufunc(values[:whole].reshape(shape), np.tile(row, 64), out=out[:whole].reshape(shape))
        ufunc(values[whole:], row, out=out[whole:])
        return out
    return ufunc(values, row, out=out)


def shifted(values: Any, shift: Array, step: int) -> Iterator[tuple[slice, Array]]:
    """Runs of `step` rows minus `shift`, in the dtype of `shift` and in one reused buffer."""
    n, m = values.shape
    if not is_sparse(values) and values.dtype == shift.dtype and not shift.any():
        yield from ((rows, values[rows]) for rows in runs(n, step))
        return
    store = np.empty(min(n, step) * m, shift.dtype)
    for rows in runs(n, step):
        piece = dense(values[rows])
        out = store[: piece.size].reshape(piece.shape, order="F" if by_column(values) else "C")
        if piece.dtype != out.dtype:
            np.copyto(out, piece, casting="unsafe")
            piece = out
        yield rows, each_row(np.subtract, piece, shift, out)
