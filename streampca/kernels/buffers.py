"""Walking through a block in pieces that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias, TypeGuard

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

Array: TypeAlias = np.ndarray
Sparse: TypeAlias = scipy.sparse.csr_array
Block: TypeAlias = Array | Sparse
"""Values in memory."""
Columns: TypeAlias = slice | Array
"""Some of a matrix's features, by position."""
Order = Literal["C", "F"]

DENSE_FROM = 0.15
"""With more than this share of its values stored, a sparse block multiplies faster as dense."""


def is_sparse(values: object) -> TypeGuard[Sparse]:
    return hasattr(type(values), "tocsr")


def dense(values: Block) -> Array:
    return values.toarray() if is_sparse(values) else values


def pick(values: Array | None, rows: slice | Array) -> Array | None:
    """Some rows of an array that may be absent, such as the samples' weights."""
    return None if values is None else values[rows]


def gaps_as_nan(values: Array) -> Array:
    """A masked array as a plain one."""
    if not np.ma.isMaskedArray(values):
        return values
    return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)


def result_dtype(dtype: DTypeLike) -> np.dtype:
    """The float type of scores and reconstructions: the smallest that holds `dtype` exactly."""
    dtype = np.dtype(dtype)
    single = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if single else np.float64)


def runs(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def cached_rows(width: int) -> int:
    """How many rows of `width` values to work on at a time."""
    width = max(width, 1)
    in_cache = 2**18 // width // 64 * 64
    # Long rows overflow the cache anyway, and too few at a time would cost more than that.
    return max(in_cache, min(64, 2**21 // width), 1)


def by_column(values: Block) -> bool:
    """Whether a matrix lies in memory column by column."""
    return not is_sparse(values) and abs(values.strides[0]) < abs(values.strides[1])


def order_of(values: Block) -> Order:
    return "F" if by_column(values) else "C"


def row_sums(values: Array, weights: Array | None = None) -> Array:
    """Through BLAS, since numpy is slow to add up along short rows."""
    return np.dot(values, np.ones(values.shape[1], values.dtype) if weights is None else weights)


def sums_by(labels: Array, values: Array, count: int, weights: Array | None = None) -> Array:
    """(count, m) the weighted sum of the rows that have each label."""
    weights = np.ones(len(labels), values.dtype) if weights is None else weights
    members = (weights, (labels, np.arange(len(labels))))
    return scipy.sparse.csr_array(members, shape=(count, len(labels))) @ values


def row_squares(values: Array) -> Array:
    """Each row's sum of squares. `values` may be overwritten."""
    if values.shape[1] < 64 or by_column(values):
        return row_sums(np.square(values, out=values))
    return np.vecdot(values, values)


_FEW_VALUES = 2**13
_LONG_ROW = 1024
"""numpy starts its loop anew for each row, which costs more than a shorter row's arithmetic."""


def each_row(ufunc: np.ufunc, values: Array, row: Array, out: Array) -> Array:
    """`ufunc(values, row, out=out)` in the dtype of `out`, at the speed of one long loop."""
    n, m = values.shape
    if values.dtype != out.dtype:  # A ufunc converts far more slowly than a copy does.
        np.copyto(out, values, casting="unsafe")
        values = out
    joinable = values.flags.c_contiguous and out.flags.c_contiguous
    if values.size < _FEW_VALUES or not (joinable and 1 < row.size == row.shape[-1] < _LONG_ROW):
        return ufunc(values, row, out=out)
    count = min(2 ** (2 * _LONG_ROW // m).bit_length(), 256)  # Rows to join into one long one.
    whole, shape = n // count * count, (-1, count * m)
    joined = row.reshape(1, m).repeat(count, axis=0).ravel()
    ufunc(values[:whole].reshape(shape), joined, out=out[:whole].reshape(shape))
    if whole < n:
        ufunc(values[whole:], row, out=out[whole:])
    return out


def zeroed(values: Array, kept: Array, out: Array) -> Array:
    """The `kept` columns, and 0 in the others. Masking bits is far faster than `np.where`."""
    bits = np.dtype(f"i{out.itemsize}")
    each_row(np.bitwise_and, values.view(bits), -kept.astype(bits), out.view(bits))
    return out


def shifted(values: Block, shift: Array, step: int) -> Iterator[tuple[slice, Array]]:
    """Runs of `step` rows minus `shift`, in the dtype of `shift` and in one reused buffer."""
    (n, m), moved = values.shape, shift.any()
    if not is_sparse(values) and values.dtype == shift.dtype and not moved:
        yield from ((rows, values[rows]) for rows in runs(n, step))
        return
    store = np.empty(min(n, step) * m, shift.dtype)
    for rows in runs(n, step):
        piece = dense(values[rows])
        out = store[: piece.size].reshape(piece.shape, order=order_of(values))
        if moved:
            each_row(np.subtract, piece, shift, out)
        else:
            np.copyto(out, piece, casting="unsafe")
        yield rows, out
