"""Scores of samples that may have gaps, from whole samples or from panels of their features.

Under `missing="fill"` a gap takes its Gaussian conditional mean, given the covariance
V·S·Vᵀ + ρ·I with S = Λ − σ² (after Tipping and Bishop 1999). With D = S/(S + ρ) and A = V·Vᵀ over
the gaps alone, the scores s of the filled sample solve (I − A·D)·s = s₀, where s₀ takes the gaps
as the mean. The gaps are then Vᵀ·D·s.

ρ is σ² if the gaps are scattered, or if what the components leave is white. Otherwise that rest is
mistaken for components, so ρ grows with the lesser of the gaps' clumping and the rest's roughness.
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


def roughness(basis: Basis, trace: float, rest_squares: float, dof: float) -> float:
    """The mean of the discarded eigenvalues, each weighted by itself, over the level of noise."""
    rest = trace - float(basis.variance.sum())
    if not (rest > 1e-9 * trace and basis.level > 0 and np.isfinite(rest_squares)):
        return 1.0
    by_chance = rest / max(dof - len(basis.variance), 1)
    return max((rest_squares / rest - by_chance) / basis.level, 1.0)


def trust(basis: Basis, clumping: Array) -> Array:
    """D: the share of each component that an estimate of a gap keeps."""
    level = max(basis.level, 1e-9 * basis.variance.max(initial=0))
    signal = np.maximum(basis.variance - level, 0)
    excess = np.clip(clumping, 1, basis.roughness) - 1
    return signal / (signal + level * (1 + basis.caution * excess[..., None]))


def _trust_under(basis: Basis, overlap: Array, counts: Array, m: int) -> Array:
    """(n, k) D for samples that lack so many of m features.

    `overlap` is each one's A, or the product the other way round, which has the same eigenvalues.
    """
    k, share = len(basis.variance), counts / m
    # Scattered gaps leave A near a multiple of I. Clumps are as if there were fewer features.
    squares, traces = np.einsum("ijk,ijk->i", overlap, overlap), np.einsum("ijj->i", overlap)
    uneven = squares - 2 * share * traces + k * share**2
    return trust(basis, uneven * m / (k * (k + 1) * share * (1 - share)))


def _solved(start: Array, overlap: Array, shares: Array) -> Array:
    """s from s₀, A and D."""
    system = np.eye(start.shape[1]) - overlap * shares[:, None]
    return np.linalg.solve(system, start[..., None])[..., 0]


def panel_scores(
    basis: Basis,
    values: Block,
    groups: Array | None,
    dtype: np.dtype,
    fill: bool,
    whole: bool,
    for_gaps: bool = False,
) -> PanelScores:
    """Project one panel. If it is the `whole` sample, gaps are filled here and now.

    With `for_gaps`, samples that have gaps get the scores that give those gaps their values.
    """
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
        scores[rows] = _filled(basis, found, absent, for_gaps) if fill and whole else found
    if overlap is not None:
        overlap[gaps == features] = np.dot(basis.vectors, basis.vectors.T)
    return PanelScores(scores, features, Gaps(gaps, first, overlap))


def _filled(basis: Basis, scores: Array, absent: Array, for_gaps: bool) -> Array:
    """Solve for samples with the same number of gaps together, among gaps or among components."""
    k, counts = scores.shape[1], absent.sum(axis=1)
    loadings, m = np.ascontiguousarray(basis.vectors.T), int(np.count_nonzero(basis.present))
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for part in runs(len(alike), 2**20 // (count * k)):
            rows = alike[part]
            at_gaps = loadings[np.nonzero(absent[rows])[1].reshape(-1, count)]
            across, start = at_gaps.swapaxes(1, 2), scores[rows]
            overlap = at_gaps @ across if count < k else across @ at_gaps
            shares = _trust_under(basis, overlap, counts[rows], m)
            if count < k:
                to_gaps = at_gaps * shares[:, None]
                gaps = np.linalg.solve(np.eye(count) - to_gaps @ across, to_gaps @ start[..., None])
                found = start + (across @ gaps)[..., 0]
            else:
                found = _solved(start, overlap, shares)
            scores[rows] = found * shares if for_gaps else found
    return scores


def combine(parts: list[PanelScores], basis: Basis, missing: Missing, for_gaps: bool) -> Array:
    """Add up the panels' scores. Of `basis`, only the figures for the components are used."""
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
        overlap, m = np.sum(overlaps, axis=0), sum(part.features for part in parts)
        shares = _trust_under(basis, overlap, counts[partly], m)
        scores[partly] = _solved(scores[partly], overlap, shares) * (shares if for_gaps else 1)
    scores[blank] = np.nan
    return scores
