"""From one block of samples to its `Summary`, leaving out what has no weight or no values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from streampca.errors import DataError
from streampca.kernels.accumulators import Jumps
from streampca.kernels.bad_values import BadValue, refuse_infinity
from streampca.kernels.block_moments import Form, plain_sums, sparse_sums
from streampca.kernels.buffers import Array, Block, Sparse, dense, is_sparse, pick, runs, zeroed
from streampca.kernels.coverage import Coverage
from streampca.kernels.grouped_moments import grouped_sums
from streampca.kernels.summary import Summary, merge
from streampca.options import Missing


@dataclass(frozen=True)
class Recipe:
    """What to gather from each block."""

    missing: Missing = "raise"
    groups: int = 1
    diagonal: bool = False
    """Only each feature's own scatter. Such summaries also keep their samples' positions."""
    jumps: bool = False
    extremes: bool = False
    right: Array | None = None
    """(m, b). In place of the whole scatter, gather its diagonal and its product with this."""

    @property
    def form(self) -> Form:
        return Form(self.diagonal or self.right is not None, self.right)


def summarise(
    values: Block,
    recipe: Recipe,
    weights: Array | None = None,
    groups: Array | None = None,
    single: bool = False,
) -> Summary:
    """Summarise a block, with products in float32 if `single`. Positions are the block's own."""
    weighty = None
    if weights is not None:
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise DataError("sample_weights must be finite and not negative: they count samples.")
        if not weights.all():
            weighty = np.flatnonzero(weights)
            values, weights, groups = values[weighty], weights[weighty], pick(groups, weighty)
        weights = None if (weights == 1).all() else weights
    if not values.shape[0]:
        return Summary.empty(values.shape[1], recipe.groups, recipe.form.diagonal)
    with np.errstate(all="ignore"):
        try:
            summary = _without_gaps(values, recipe, weights, groups, single)
            summary = summary or _with_gaps(values, recipe, weights, groups, single)
        except BadValue as bad:
            raise bad.at(bad.sample if weighty is None else weighty[bad.sample]) from None
    return summary if weighty is None else summary.placed(weighty)


def _without_gaps(
    values: Block, recipe: Recipe, weights: Array | None, groups: Array | None, single: bool
) -> Summary | None:
    """The summary, or None if the block holds a value that is not finite."""
    n, m = values.shape
    sums = rounding = None
    if is_sparse(values) and groups is None:
        sums = sparse_sums(values, recipe.form, weights)
    if sums is None and weights is None and groups is None:
        in_float32 = plain_sums(values, recipe.form, single=True) if single else None
        found = in_float32 or plain_sums(values, recipe.form, single=False)
        sums, rounding = found or (None, None)
    elif sums is None:
        weights = np.ones(n) if weights is None else weights
        groups = np.zeros(n, int) if groups is None else groups
        sums = grouped_sums(values, recipe.form, weights, groups, recipe.groups)
    if sums is None or not np.isfinite(sums.diagonal).all():
        return None

    coverage = Coverage.complete(n, m)
    if recipe.diagonal:
        coverage = replace(coverage, used=np.arange(n))
    summary = Summary(sums, coverage, (rounding,) if rounding else ())
    return summary.adding(Jumps.of(values)) if recipe.jumps else summary


def _sparse_with_gaps(
    values: Sparse, recipe: Recipe, weights: Array | None, groups: Array | None
) -> Summary:
    """Gaps are sorted out in dense runs of rows."""
    n, m = values.shape
    parts = []
    for rows in runs(n, 2**22 // m):
        try:
            part = summarise(dense(values[rows]), recipe, pick(weights, rows), pick(groups, rows))
        except BadValue as bad:
            raise bad.at(rows.start + bad.sample) from None
        parts.append(part.placed(np.arange(rows.start, rows.stop)))
    return reduce(partial(merge, missing=recipe.missing), parts)


def _sort_out(values: Array, missing: Missing) -> tuple[Coverage, Array, Array]:
    """The block's coverage, the rows that count, and the rows that are dropped."""
    n, m = values.shape
    absent = np.isnan(values)
    rows = np.flatnonzero(~absent.all(axis=1))
    lost = rows[:0]
    if not len(rows):
        return Coverage.empty(m), rows, lost
    if np.count_nonzero(absent) == (n - len(rows)) * m:
        absent = absent[rows[:1]]  # All gaps are in blank samples, so one row stands for all.
    elif len(rows) < n:
        absent = absent[rows]
    seen = ~absent.all(axis=0)
    gappy = absent.any(axis=0) & seen
    samples, first = len(rows), int(rows[0])
    if gappy.any() and missing == "raise":
        sample, feature = np.unravel_index((absent & seen).argmax(), absent.shape)
        raise BadValue("gap", int(rows[sample]), int(feature), int(gappy.sum()))
    if gappy.any() and missing == "drop_samples":
        has_gap = absent[:, gappy].any(axis=1)
        rows, lost, gappy = rows[~has_gap], rows[has_gap], np.zeros(m, bool)
    return Coverage(seen, gappy, samples, len(lost), first), rows, lost


def _with_gaps(
    values: Block, recipe: Recipe, weights: Array | None, groups: Array | None, single: bool
) -> Summary:
    if is_sparse(values):
        return _sparse_with_gaps(values, recipe, weights, groups)
    n, m = values.shape
    values = values if values.itemsize <= 8 else values.astype(np.float64)
    coverage, rows, lost = _sort_out(values, recipe.missing)
    if recipe.diagonal and coverage.samples:
        coverage = replace(coverage, used=rows if len(rows) else None, lost=lost)
    if not len(rows):
        return replace(Summary.empty(m, recipe.groups, recipe.form.diagonal), coverage=coverage)

    kept = values[rows] if len(rows) < n else values
    if not coverage.present.all():
        kept = zeroed(kept, coverage.present, np.empty_like(kept) if kept is values else kept)
    summary = _without_gaps(kept, recipe, pick(weights, rows), pick(groups, rows), single)
    if summary is None:
        refuse_infinity(values)
        raise DataError("The values are too large to square in float64. Use larger units.")
    return replace(summary, coverage=coverage)
