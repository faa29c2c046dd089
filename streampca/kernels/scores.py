"""Scores of samples that may have gaps, from whole samples or from panels of their features.

Under `missing="fill"` a gap takes its Gaussian conditional mean, given the covariance
V·S·Vᵀ + ρ·I with S = Λ − σ² (after Tipping and Bishop 1999). With D = S/(S + ρ) and A = V·Vᵀ over
the gaps alone, the scores s of the filled sample solve (I − A·D)·s = s₀, where s₀ takes the gaps
as the mean.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.kernels.bad_values import BadValue, refuse_infinity
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Block, cached_rows, dense, pick, row_sums, runs
from streampca.options import Missing


@dataclass(frozen=True)
class Gaps:
    """Where the samples of one panel lack values."""

    counts: Array
    """(n,) how many features each sample lacks."""
    first: Array
    """(n,) the first of them."""
    overlap: Array | None
    """(n, k, k) the matrix A, where gaps are to be filled across panels."""


@dataclass(frozen=True)
class PanelScores:
    """What one panel of features adds to the scores of some samples."""

    scores: Array
    features: int
    """How many features took part."""
    gaps: Gaps | None = None


def trust(basis: Basis) -> Array:
    """D: the share of each component that an estimate of a gap keeps.

    What the components leave is seldom white, and its stronger directions would leak into the
    estimates. So ρ exceeds σ² the more directions are left, which costs little if they are white.
    """
    level = max(basis.level, 1e-9 * basis.variance.max(initial=0))
    signal = np.maximum(basis.variance - level, 0)
    left = max(int(basis.present.sum()) - len(signal), 0)
    return signal / (signal + level * max(np.sqrt(left) / 2, 1))


def panel_scores(
    basis: Basis,
    values: Block,
    groups: Array | None,
    dtype: np.dtype,
    fill: bool,
    whole: bool,
) -> PanelScores:
    """Project one panel. If it is the `whole` sample, gaps are filled here and now."""
    scores = basis.project(values, groups, dtype)
    features = int(np.count_nonzero(basis.present))
    if np.isfinite(scores).all():
        return PanelScores(scores, features)
    (n, k), m = scores.shape, len(basis.present)
    gaps, first = np.zeros(n, int), np.zeros(n, int)
    overlap = np.zeros((n, k, k)) if fill and not whole else None
    with np.errstate(invalid="ignore", over="ignore"):
        suspects = np.flatnonzero(~np.isfinite(row_sums(scores)))
    for part in runs(len(suspects), cached_rows(m)):
        rows = suspects[part]
        piece = dense(values[rows])
        if (absent := np.isnan(piece)).all():  # Masked samples, which is the usual case.
            gaps[rows], first[rows], scores[rows] = features, basis.present.argmax(), 0
            continue
        absent &= basis.present
        gaps[rows], first[rows] = absent.sum(axis=1), absent.argmax(axis=1)
        scores[rows] = 0
        some = gaps[rows] < features
        rows, piece, absent = rows[some], piece[some], absent[some]
        try:
            refuse_infinity(np.where(basis.present, piece, 0))
        except BadValue as bad:
            raise bad.at(rows[bad.sample]) from None
        observed = np.nan_to_num(basis.standardise(piece, pick(groups, rows)))
        found = np.dot(observed, basis.vectors.T)
        if overlap is not None:
            for row, where in zip(rows, absent, strict=True):
                overlap[row] = np.dot(basis.vectors[:, where], basis.vectors[:, where].T)
        scores[rows] = _filled(basis, found, absent) if fill and whole else found
    if overlap is not None:
        overlap[gaps == features] = np.dot(basis.vectors, basis.vectors.T)
    return PanelScores(scores, features, Gaps(gaps, first, overlap))


def _filled(basis: Basis, scores: Array, absent: Array) -> Array:
    """Solve for samples with the same number of gaps together, among gaps or among components."""
    k, shares, counts = scores.shape[1], trust(basis), absent.sum(axis=1)
    loadings = np.ascontiguousarray(basis.vectors.T)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for part in runs(len(alike), 2**20 // (count * k)):
            rows = alike[part]
            at_gaps = loadings[np.nonzero(absent[rows])[1].reshape(-1, count)]
            across, start = at_gaps.swapaxes(1, 2), scores[rows, :, None]
            if count < k:
                system = np.eye(count) - (at_gaps * shares) @ across
                start = start + across @ np.linalg.solve(system, (at_gaps * shares) @ start)
            else:
                start = np.linalg.solve(np.eye(k) - (across @ at_gaps) * shares, start)
            scores[rows] = start[..., 0]
    return scores


def combine(parts: list[PanelScores], shares: Array | None, missing: Missing) -> Array:
    """Add up the panels' scores. `shares` is D, needed to fill gaps across panels."""
    scores = parts[0].scores if len(parts) == 1 else np.sum([p.scores for p in parts], axis=0)
    gaps = [part.gaps for part in parts if part.gaps is not None]
    if not gaps:
        return scores
    counts = np.sum([each.counts for each in gaps], axis=0)
    blank = counts == sum(part.features for part in parts)
    partly = (counts > 0) & ~blank
    if missing == "drop_samples":
        blank |= partly
    elif missing != "fill" and partly.any():
        row = int(partly.argmax())
        feature = next(each.first[row] for each in gaps if each.counts[row])
        raise BadValue("new gap", row, int(feature), int(counts[row]))
    elif overlaps := [each.overlap[partly] for each in gaps if each.overlap is not None]:
        system = np.eye(scores.shape[1]) - np.sum(overlaps, axis=0) * shares
        scores[partly] = np.linalg.solve(system, scores[partly, :, None])[..., 0]
    scores[blank] = np.nan
    return scores
