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
    return max(2**16 // max(width, 1), min(64, 2**21 // max(width, 1)), 1)


def shifted(values: Any, shift: Array, step: int) -> Iterator[tuple[slice, Array]]:
    """Runs of `step` rows minus `shift`, in the dtype of `shift` and in one reused buffer."""
    n, m = values.shape
    if not is_sparse(values) and values.dtype == shift.dtype and not shift.any():
        yield from ((rows, values[rows]) for rows in runs(n, step))
        return
    by_column = not is_sparse(values) and abs(values.strides[0]) < abs(values.strides[1])
    store = np.empty(min(n, step) * m, shift.dtype)
    # numpy loops over the last axis, which is slow if that is short: treat many rows as one.
    repeat = 64 if m < 128 and n >= 1024 and not by_column else 1
    long_shift = np.tile(shift, repeat) if repeat > 1 else shift
    for rows in runs(n, step):
        piece = dense(values[rows])
        out = store[: piece.size].reshape(piece.shape, order="F" if by_column else "C")
        if piece.dtype != out.dtype:
            np.copyto(out, piece, casting="unsafe")
            piece = out
        if repeat > 1 and len(piece) % repeat == 0 and piece.flags.c_contiguous:
            shape = (-1, m * repeat)
            np.subtract(piece.reshape(shape), long_shift, out=out.reshape(shape))
        else:
            np.subtract(piece, shift, out=out)
        yield rows, out
