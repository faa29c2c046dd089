"""From one block of samples to its `Sums`: the inner loop of every fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from streampca.errors import DataError
from streampca.kernels.buffers import Array, cached_rows, dense, is_sparse, runs, shifted, zeroed
from streampca.kernels.precision import is_coarse
from streampca.kernels.sums import BadValue, Sums, add_products, empty, merge
from streampca.options import Missing

_CHECK_EVERY = 8
"""One in so many float32 products has its diagonal repeated in float64."""


@dataclass(frozen=True)
class Recipe:
    """What to gather from each block."""

    missing: Missing = "raise"
    groups: int = 1
    diagonal: bool = False
    jumps: bool = False
    extremes: bool = False
    track: bool = False
    """Keep the positions of the counted samples."""


def product_rows(m: int) -> int:
    """Rows per matrix product: enough for BLAS to run at speed, few enough to stay in cache."""
    return max(2**19 // m // 64 * 64, min(16 * m, 8192))


def summarise(
    values: Any,
    recipe: Recipe,
    weights: Array | None = None,
    groups: Array | None = None,
    single: bool = False,
) -> Sums:
    """Summarise a block, with products in float32 if `single`. Positions are the block's own."""
    m, rows = values.shape[1], None
    if weights is not None:
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise DataError("sample_weights must be finite and not negative: they count samples.")
        if not weights.all():
            rows = np.flatnonzero(weights)
            values, weights = values[rows], weights[rows]
            groups = None if groups is None else groups[rows]
        weights = None if (weights == 1).all() else weights
    if not values.shape[0]:
        return empty(m, recipe.groups, recipe.diagonal)
    with np.errstate(all="ignore"):
        try:
            sums = _complete(values, recipe, weights, groups, single)
            sums = sums or _with_gaps(values, recipe, weights, groups, single)
        except BadValue as bad:
            sample = bad.sample if rows is None else int(rows[bad.sample])
            raise BadValue(bad.kind, sample, bad.feature, bad.features) from None
    return sums if rows is None else placed(sums, rows)


def placed(sums: Sums, positions: Any) -> Sums:
    """The summary with its sample positions looked up in `positions`."""
    if not sums.samples:
        return sums
    used, lost = (None if rows is None else positions[rows] for rows in (sums.used, sums.lost))
    return replace(sums, first=int(positions[sums.first]), used=used, lost=lost)


def _complete(
    values: Any, recipe: Recipe, weights: Array | None, groups: Array | None, single: bool
) -> Sums | None:
    """The summary, or None if the block holds a value that is not finite."""
    n, m = values.shape
    sums = None
    if is_sparse(values) and groups is None:
        sums = _sparse(values, recipe, weights)
    if sums is None and weights is None and groups is None:
        sums = _plain(values, recipe, single)
        sums = _plain(values, recipe, False) if sums is None and single else sums
    elif sums is None:
        weights = np.ones(n) if weights is None else weights
        groups = np.zeros(n, int) if groups is None else groups
        step = max(2**20 // m, 1 if recipe.diagonal else product_rows(m))
        parts = (_grouped(dense(values[r]), recipe, weights[r], groups[r]) for r in runs(n, step))
        sums = reduce(merge, parts)
    if sums is None or not np.isfinite(sums.diagonal).all():
        return None
    if recipe.jumps:
        ends = dense(values[[0, n - 1]]).astype(np.float64)
        sums = replace(sums, jumps=_jumps(values), ends=ends)
    return replace(sums, used=np.arange(n)) if recipe.track else sums


def _sums(n: int, count: Any, shift: Array, offset: Array, scatter: Array) -> Sums:
    m = len(scatter)
    shift, offset = (part.astype(np.float64).reshape(-1, m) for part in (shift, offset))
    count = np.atleast_1d(count).astype(np.float64)
    return Sums(count, shift, offset, scatter, np.ones(m, bool), np.zeros(m, bool), n)


def _plain(values: Any, recipe: Recipe, single: bool) -> Sums | None:
    n, m = values.shape
    pilot = dense(values[:: max(n // 32, 1, n * m // 2**18)]).astype(np.float64)
    # Measured from the first row, a constant feature has exactly its own value as the shift.
    spread = pilot - pilot[0]
    shift = pilot[0] + spread.mean(axis=0)
    if not np.isfinite(shift).all():
        return None
    if values.dtype == np.float64 and (np.abs(shift) <= np.abs(spread).mean(axis=0)).all():
        shift = np.zeros(m)
    if single and np.abs(spread).max() < 512 and (np.rint(pilot) == pilot).all():
        shift = np.rint(shift)  # Products of small whole numbers add up exactly.
    elif single and is_coarse(spread):
        return None
    shift = shift.astype(np.float32 if single else np.float64)

    step = cached_rows(m) if recipe.diagonal else product_rows(m)
    ones, totals = np.ones(min(n, step), shift.dtype), np.zeros(m)
    scatter = np.zeros(0)  # It begins as the first product, which spares a large matrix of zeros.
    rounding, checked, peaks = np.zeros(m), 0, None
    if single:
        usual, peaks = np.median(np.square(pilot - shift).sum(axis=1)), np.zeros(m)
    for number, (_, buffer) in enumerate(shifted(values, shift, step)):
        totals += np.dot(ones[: len(buffer)], buffer)
        if not np.isfinite(totals).all():
            return None
        product = np.einsum("ij,ij->j", buffer, buffer) if recipe.diagonal else _product(buffer)
        if number:
            scatter += product
        else:
            scatter = product.astype(np.float64, copy=False)
        if peaks is not None:
            if not product.trace() <= 16 * len(buffer) * usual:
                return None  # A spike swamps the samples beside it, which float64 would keep.
            peaks += product.diagonal().astype(np.float64) ** 2
        if single and number % _CHECK_EVERY == 0:
            exact = np.einsum("ij,ij->j", buffer, buffer, dtype=np.float64)
            rounding, checked = rounding + (product.diagonal() - exact), checked + len(buffer)
    add_products(scatter, totals[None] / n, np.array([-n]))
    sums = _sums(n, n, shift, totals / n, scatter)
    return replace(sums, rounding=rounding * n / checked, peaks=peaks) if single else sums


def _product(buffer: Array) -> Array:
    """bᵀb. `np.dot` runs it as syrk, without the GIL."""
    n, m = buffer.shape
    fold = 4 if m <= 4 else 2
    if m > 8 or n < 1024 or n % fold or not buffer.flags.c_contiguous:
        return np.dot(buffer.T, buffer)
    # BLAS is slow on so few columns: lay rows side by side and add up the diagonal blocks.
    wide = buffer.reshape(-1, fold * m)
    return np.einsum("aiaj->ij", np.dot(wide.T, wide).reshape(fold, m, fold, m))


def _grouped(values: Array, recipe: Recipe, weights: Array, groups: Array) -> Sums:
    n, m = values.shape
    count = np.bincount(groups, weights, recipe.groups)
    labels, firsts = np.unique(groups, return_index=True)
    shift = np.zeros((recipe.groups, m))
    shift[labels] = values[firsts]
    centred = values - shift[groups]
    averaging = (weights / count[groups], (groups, np.arange(n)))
    offset = scipy.sparse.csr_array(averaging, shape=(recipe.groups, n)) @ centred
    centred -= offset[groups]
    centred *= np.sqrt(weights)[:, None]
    scatter = np.einsum("ij,ij->j", centred, centred) if recipe.diagonal else _product(centred)
    return _sums(n, count, shift, offset, scatter)


def _sparse(values: Any, recipe: Recipe, weights: Array | None) -> Sums | None:
    """Centre implicitly, or give None where that would lose digits or time."""
    n, m = values.shape
    if values.nnz > 0.15 * n * m or not values.has_canonical_format:
        return None
    data = values.data.astype(np.float64)
    weighted = data if weights is None else data * np.repeat(weights, np.diff(values.indptr))
    count = n if weights is None else weights.sum()
    mean = np.bincount(values.indices, weighted, m) / count
    scatter = np.bincount(values.indices, weighted * data, m).astype(np.float64)
    if not np.isfinite(scatter).all() or (count * mean**2 > 0.99 * scatter).any():
        return None
    if not recipe.diagonal:
        from streampca.kernels.sparse import sparse_product

        scatter = sparse_product(values, data, weighted)
    add_products(scatter, mean[None], np.array([-count]))
    return _sums(n, count, np.zeros(m), mean, scatter)


def _jumps(values: Any) -> Array:
    n, m = values.shape
    if is_sparse(values):
        steps = values[1:].astype(np.float64) - values[:-1]
        return np.bincount(steps.indices, steps.data**2, m).astype(np.float64)
    total = np.zeros(m)
    for rows in runs(n - 1, cached_rows(m)):
        steps = np.subtract(values[rows.start + 1 : rows.stop + 1], values[rows], dtype=np.float64)
        total += np.einsum("ij,ij->j", steps, steps)
    return total


def extremes(values: Any) -> Array:
    """(2, m) least and greatest finite value; NaN for a feature that has none."""
    n, m = values.shape
    found = np.full((2, m), np.nan)
    for rows in runs(n, 4 * cached_rows(m)):
        piece = dense(values[rows])
        if m < 128 and len(piece) % 64 == 0 and piece.flags.c_contiguous:
            piece = piece.reshape(-1, 64 * m)  # Long rows let numpy use its vector loops.
        ends = np.stack([np.fmin.reduce(piece), np.fmax.reduce(piece)])
        if np.isinf(ends).any():
            piece = np.where(np.isinf(piece), np.nan, piece)
            ends = np.stack([np.fmin.reduce(piece), np.fmax.reduce(piece)])
        ends = np.concatenate([found, ends.reshape(-1, m)])
        found = np.stack([np.fmin.reduce(ends), np.fmax.reduce(ends)])
    return found


def refuse_infinity(values: Array) -> None:
    if (infinite := np.isinf(values)).any():
        sample, feature = np.argwhere(infinite)[0]
        raise BadValue("infinity", int(sample), int(feature), int(infinite.any(axis=0).sum()))


def _with_gaps(
    values: Any, recipe: Recipe, weights: Array | None, groups: Array | None, single: bool
) -> Sums:
    n, m = values.shape
    if is_sparse(values):
        parts = []
        for r in runs(n, 2**22 // m):
            extras = (None if extra is None else extra[r] for extra in (weights, groups))
            try:
                part = summarise(dense(values[r]), recipe, *extras)  # type: ignore[arg-type]
            except BadValue as bad:
                raise BadValue(bad.kind, bad.sample + r.start, bad.feature, bad.features) from None
            parts.append(placed(part, np.arange(r.start, r.stop)))
        return reduce(lambda a, b: merge(a, b, recipe.missing), parts)

    values = values if values.itemsize <= 8 else values.astype(np.float64)
    absent = np.isnan(values)
    rows = np.flatnonzero(~absent.all(axis=1))
    sums = empty(m, recipe.groups, recipe.diagonal)
    if not len(rows):
        return sums
    # With as many gaps as the blank samples have, no other sample has one.
    masked = np.count_nonzero(absent) == (n - len(rows)) * m
    absent = absent[rows[:1]] if masked else absent[rows] if len(rows) < n else absent
    seen = ~absent.all(axis=0)
    gappy = absent.any(axis=0) & seen
    samples, first, lost = len(rows), int(rows[0]), rows[:0]
    if gappy.any() and recipe.missing == "raise":
        sample, feature = np.unravel_index((absent & seen).argmax(), absent.shape)
        raise BadValue("gap", int(rows[sample]), int(feature), int(gappy.sum()))
    if gappy.any() and recipe.missing == "drop_samples":
        partly = absent[:, gappy].any(axis=1)
        rows, lost, gappy = rows[~partly], rows[partly], np.zeros(m, bool)
    if len(rows):
        kept = values[rows] if len(rows) < n else values
        if not (usable := seen & ~gappy).all():
            kept = zeroed(kept, usable, np.empty_like(kept) if kept is values else kept)
        weights, groups = (None if extra is None else extra[rows] for extra in (weights, groups))
        if (found := _complete(kept, recipe, weights, groups, single)) is None:
            refuse_infinity(values)
            raise DataError("The values are too large to square in float64. Use larger units.")
        sums = placed(found, rows)
    sums = replace(sums, seen=seen, gappy=gappy, samples=samples, dropped=len(lost), first=first)
    return replace(sums, lost=lost) if recipe.track else sums
