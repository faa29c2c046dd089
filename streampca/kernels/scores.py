"""Scores of samples that may have gaps, from whole samples or from panels of their features.

Under `missing="fill"` a gap takes its Gaussian conditional mean, given the covariance
V·S·Vᵀ + ρ·I with S = Λ − σ² (after Tipping and Bishop 1999). With D = S/(S + ρ) and A = V·Vᵀ over
the gaps alone, the scores s of the filled sample solve (I − A·D)·s = s₀, where s₀ takes the gaps
as the mean.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import refuse_infinity
from streampca.kernels.buffers import Array, cached_rows, dense, row_sums, runs
from streampca.kernels.sums import BadValue
from streampca.options import Missing


@dataclass(frozen=True)
class Partial:
    """What one panel of features adds to the scores of some samples."""

    scores: Array
    features: int
    """How many features took part."""
    gaps: Array | None = None
    """(n,) how many of them are missing."""
    first_gap: Array | None = None
    """(n,) the first that is missing."""
    overlap: Array | None = None
    """(n, k, k) the matrix A."""


def trust(basis: Basis) -> Array:
    """D: the share of each component that an estimate of a gap keeps.

    What the components leave is seldom white, and its stronger directions would leak into the
    estimates. So ρ exceeds σ² the more directions are left, which costs little if they are white.
    """
    level = max(basis.level, 1e-9 * basis.variance.max(initial=0))
    signal = np.maximum(basis.variance - level, 0)
    left = max(int(basis.present.sum()) - len(signal), 0)
    return signal / (signal + level * max(np.sqrt(left) / 2, 1))


def partial_scores(
    basis: Basis,
    values: Any,
    groups: Array | None,
    dtype: np.dtype[Any],
    fill: bool,
    whole: bool,
) -> Partial:
    """Project one panel. If it is the `whole` sample, gaps are filled here and now."""
    scores = basis.project(values, groups, dtype)
    features = int(np.count_nonzero(basis.present))
    if np.isfinite(scores).all():
        return Partial(scores, features)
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
            raise BadValue(bad.kind, int(rows[bad.sample]), bad.feature, bad.features) from None
        observed = np.nan_to_num(basis.standardise(piece, None if groups is None else groups[rows]))
        found = np.dot(observed, basis.vectors.T)
        if overlap is not None:
            for row, where in zip(rows, absent, strict=True):
                overlap[row] = np.dot(basis.vectors[:, where], basis.vectors[:, where].T)
        scores[rows] = _filled(basis, found, absent) if fill and whole else found
    if overlap is not None:
        overlap[gaps == features] = np.dot(basis.vectors, basis.vectors.T)
    return Partial(scores, features, gaps, first, overlap)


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


def combine(parts: list[Partial], shares: Array | None, missing: Missing) -> Array:
    """Add up the panels' scores. `shares` is D, needed to fill gaps across panels."""
    scores = parts[0].scores if len(parts) == 1 else np.sum([p.scores for p in parts], axis=0)
    gappy = [part for part in parts if part.gaps is not None]
    if not gappy:
        return scores
    gaps = np.sum([part.gaps for part in gappy], axis=0)  # type: ignore[arg-type]
    blank = gaps == sum(part.features for part in parts)
    partly = (gaps > 0) & ~blank
    if missing == "drop_samples":
        blank |= partly
    elif missing != "fill" and partly.any():
        row = int(partly.argmax())
        feature = next(p.first_gap[row] for p in gappy if p.gaps[row])  # type: ignore[index]
        raise BadValue("new gap", row, int(feature), int(gaps[row]))
    elif overlaps := [part.overlap[partly] for part in gappy if part.overlap is not None]:
        system = np.eye(scores.shape[1]) - np.sum(overlaps, axis=0) * shares
        scores[partly] = np.linalg.solve(system, scores[partly, :, None])[..., 0]
    scores[blank] = np.nan
    return scores
