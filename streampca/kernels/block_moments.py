"""The moments of one block that has no gaps: the inner loop of every fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.kernels.accumulators import Rounding
from streampca.kernels.buffers import (
    DENSE_FROM,
    Array,
    Block,
    Sparse,
    cached_rows,
    dense,
    shifted,
)
from streampca.kernels.precision import is_coarse
from streampca.kernels.sums import Sums

_CHECK_EVERY = 8
"""One in so many float32 products has its diagonal repeated in float64."""
_SMALL_WHOLES = 512
"""float32 adds up the products of whole numbers below this without any rounding."""
_SPIKE = 16
"""Rows whose squares are so many times the usual swamp the others, which float64 would keep."""
_FEW_FEATURES = 8
"""BLAS is slow on no more columns than this."""


@dataclass(frozen=True)
class Form:
    """How much of the scatter to find."""

    diagonal: bool = False
    """Only each feature's own."""
    right: Array | None = None
    """(m, b). With `diagonal`: the scatter times this too, which takes two thin products."""

    def rows(self, m: int) -> int:
        """How many to multiply at a time."""
        return cached_rows(m) if self.diagonal else product_rows(m)


def product_rows(m: int) -> int:
    """Rows per matrix product: enough for BLAS to run at speed, few enough to stay in cache."""
    in_cache = 2**19 // m // 64 * 64
    return max(in_cache, min(16 * m, 8192))


def _one_group(count: float, shift: Array, offset: Array, *products: Array | None) -> Sums:
    """From the products of samples less `shift`, whose mean is `offset`."""
    counts = np.array([count], np.float64)
    sums = Sums(counts, shift.astype(np.float64)[None], offset[None], *products)  # type: ignore[arg-type]
    sums.add_products(sums.offset, -counts)
    return sums


def _pilot(values: Block) -> Array:
    """Some 32 rows from all over the block, and fewer if they are very long."""
    n, m = values.shape
    return dense(values[:: max(n // 32, 1, n * m // 2**18)]).astype(np.float64)


def _shift(pilot: Array, dtype: np.dtype, single: bool, form: Form) -> Array | None:
    """What to subtract before multiplying, in the dtype of the products. None if none will do."""
    # Measured from the first row, a constant feature has exactly its own value as the shift.
    spread = pilot - pilot[0]
    shift = pilot[0] + spread.mean(axis=0)
    if not np.isfinite(shift).all():
        return None
    if dtype == np.float64 and (np.abs(shift) <= np.abs(spread).mean(axis=0)).all():
        shift = np.zeros_like(shift)  # Near enough, and it spares a copy.
    if not single:
        return shift
    wholes = form.right is None and (np.rint(pilot) == pilot).all()
    if wholes and np.abs(spread).max() < _SMALL_WHOLES:
        return np.rint(shift).astype(np.float32)
    return None if is_coarse(spread) else shift.astype(np.float32)


class _RoundingWatch:
    """Measures the errors of float32 products as they are made."""

    def __init__(self, pilot: Array, shift: Array, form: Form) -> None:
        self.check_every = _CHECK_EVERY * (2 if form.diagonal else 1)  # Those are short and quick.
        self.usual_square = np.median(np.square(pilot - shift).sum(axis=1))
        self.errors, self.peaks = np.zeros(len(shift)), np.zeros(len(shift))
        self.products = self.checked_rows = 0

    def accepts(self, rows: Array, product: Array) -> bool:
        diagonal = (product if product.ndim == 1 else product.diagonal()).astype(np.float64)
        if not diagonal.sum() <= _SPIKE * len(rows) * self.usual_square:
            return False
        self.peaks += diagonal**2
        if self.products % self.check_every == 0:
            self.errors += diagonal - np.einsum("ij,ij->j", rows, rows, dtype=np.float64)
            self.checked_rows += len(rows)
        self.products += 1
        return True

    def over(self, n: int) -> Rounding:
        return Rounding(self.errors * n / self.checked_rows, self.peaks)


def plain_sums(values: Block, form: Form, single: bool) -> tuple[Sums, Rounding | None] | None:
    """Of samples without weights or groups, with products in float32 if `single`.

    None if a value is not finite, or if float32 does not suit these values.
    """
    n, m = values.shape
    pilot = _pilot(values)
    shift = _shift(pilot, values.dtype, single, form)
    if shift is None:
        return None
    watch = _RoundingWatch(pilot, shift, form) if single else None

    step = form.rows(m)
    right = None if form.right is None else form.right.astype(shift.dtype, copy=False)
    image = None if right is None else np.zeros(right.shape)
    ones, totals = np.ones(min(n, step), shift.dtype), np.zeros(m)
    scatter = np.zeros(0)  # It begins as the first product, which spares a large matrix of zeros.
    for rows, centred in shifted(values, shift, step):
        totals += np.dot(ones[: len(centred)], centred)
        if not np.isfinite(totals).all():
            return None
        product = product_of(centred, form.diagonal)
        if watch and not watch.accepts(centred, product):
            return None
        if rows.start:
            scatter += product
        else:
            scatter = product.astype(np.float64, copy=False)
        if right is not None:
            image += image_of(centred, right)
    sums = _one_group(n, shift, totals / n, scatter, form.right, image)
    return sums, watch.over(n) if watch else None


def image_of(rows: Array, right: Array) -> Array:
    return np.dot(rows.T, np.dot(rows, right))


def product_of(rows: Array, diagonal: bool) -> Array:
    """XᵀX or its diagonal. `np.dot` runs it as syrk, without the GIL."""
    if diagonal:
        return np.einsum("ij,ij->j", rows, rows)
    n, m = rows.shape
    joined = 4 if m <= 4 else 2
    if m > _FEW_FEATURES or n < 1024 or n % joined or not rows.flags.c_contiguous:
        return np.dot(rows.T, rows)
    # Lay rows side by side, and add up the blocks on the diagonal of their product.
    wide = rows.reshape(-1, joined * m)
    return np.einsum("aiaj->ij", np.dot(wide.T, wide).reshape(joined, m, joined, m))


def sparse_sums(values: Sparse, form: Form, weights: Array | None) -> Sums | None:
    """Multiply first and centre afterwards. None where that would lose digits or time."""
    n, m = values.shape
    if values.nnz > DENSE_FROM * n * m or not values.has_canonical_format or form.right is not None:
        return None
    data = values.data.astype(np.float64)
    weighted = data if weights is None else data * np.repeat(weights, np.diff(values.indptr))
    count = n if weights is None else weights.sum()
    mean = np.bincount(values.indices, weighted, m) / count
    scatter = np.bincount(values.indices, weighted * data, m).astype(np.float64)
    mostly_mean = count * mean**2 > 0.99 * scatter
    if not np.isfinite(scatter).all() or mostly_mean.any():
        return None
    if not form.diagonal:
        from streampca.kernels.sparse import sparse_product

        scatter = sparse_product(values, data, weighted)
    return _one_group(count, np.zeros(m), mean, scatter)
