"""The first pass over data with gaps: the means and ranges of what is there, and a pilot."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.kernels.accumulators import Extremes
from streampca.kernels.bad_values import refuse_infinity
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns, dense, sums_by
from streampca.kernels.design import numbers_of
from streampca.kernels.pilot import PATCH, Pilot, scrambled
from streampca.noise.piloting import pilot_of
from streampca.solvers.problem import Problem

_PILOT_LINES, _PILOT_VALUES = 6000, (2**19, 2**22)
"""The pilot has so many samples or, of wide data, features; but between so many values."""
_MOST_BOOST = 100


@dataclass(frozen=True)
class _Part:
    weight: Array
    """(g, m) of the values that exist."""
    total: Array
    """(g, m) their weighted sum."""
    ends: Extremes
    pilots: list[Pilot]

    def merged(self, later: _Part) -> _Part:
        ends, pilots = self.ends.merged(later.ends), self.pilots + later.pilots
        return _Part(self.weight + later.weight, self.total + later.total, ends, pilots)


@dataclass(frozen=True)
class _Observe:
    groups: int
    share: float
    """Of the samples that the pilot has."""
    columns: Array | slice
    """The tile's columns that it has."""

    def _part(self, tile: Tile) -> _Part:
        values = dense(tile.values)
        if tile.weights is not None and not tile.weights.all():  # Such samples may hold anything.
            values = np.where(tile.weights[:, None] > 0, values, np.nan)
        with tile.located():
            refuse_infinity(values)
        labels = np.zeros(len(values), int) if tile.groups is None else numbers_of(tile.groups)
        weights = np.ones(len(values)) if tile.weights is None else tile.weights
        absent = np.isnan(values)
        weight = sums_by(labels, ~absent, self.groups, weights)
        total = sums_by(labels, np.where(absent, 0, values), self.groups, weights)
        pilot = pilot_of(self.share, replace(tile, values=values[:, self.columns]))
        pilot = pilot.rows(~np.isnan(pilot.pilot_values).all(axis=1))
        return _Part(weight, total, Extremes.of(values), [pilot])

    def __call__(self, tiles: Iterable[Tile]) -> _Part:
        return reduce(_Part.merged, map(self._part, tiles))


@dataclass(frozen=True)
class Observed:
    basis: Basis
    """The means, and the factors that the fit will roughly have. It has no components."""
    ends: Array
    """(2, m)"""
    pilot: Array
    """Standardised: some samples or, of wide data, some features. None of either is blank."""
    samples: Array
    """The positions of the pilot's samples."""
    share: float
    """Of the data that is in the pilot."""

    @property
    def limits(self) -> Array:
        """(2, m) for estimates: thrice each feature's range, within about that of all the data.

        Where several features reach the same end, such as 0, estimates stop there. Where one
        feature alone reaches far, they may go as far again.
        """
        present = self.basis.present
        lows, highs = np.sort(self.ends[0, present])[:4], -np.sort(-self.ends[1, present])[:4]
        if not len(lows):
            return self.ends
        return np.clip(
            2 * self.ends - self.ends[::-1], 2 * lows[0] - lows[-1], 2 * highs[0] - highs[-1]
        )


def _pilot_values(parts: list[tuple[Array, Pilot]], features: Array) -> tuple[Array, Array, Array]:
    """Pieces, each with its features, as one matrix; with its rows' positions and groups."""
    everything = np.concatenate([piece.pilot_positions for _, piece in parts])
    positions = np.unique(everything)
    values, groups = np.full((len(positions), len(features)), np.nan), np.zeros(len(positions), int)
    for own, piece in parts:
        rows = np.searchsorted(positions, piece.pilot_positions)
        values[np.ix_(rows, np.searchsorted(features, own))] = piece.pilot_values
        groups[rows] = piece.pilot_groups
    return values, positions, groups


def _factor(problem: Problem, ends: Array, present: Array) -> Array:
    """Ranges stand in for the scales, which only the fit will know."""
    width = np.where(present, ends[1] - ends[0], 0)
    if problem.scale is None:
        width = np.full_like(width, width.max())
    weights = 1.0 if problem.weights is None else np.nan_to_num(problem.weights)
    return present * weights / np.where(width > 0, width, 1)


def observe(matrix: Matrix, step: Pass, problem: Problem, wide: bool) -> Observed:
    """One pass, or two if so much is masked that the pilot has too little."""
    n, m = matrix.geometry.n, matrix.geometry.m
    values = float(np.clip(_PILOT_LINES * min(n, m), *_PILOT_VALUES))
    seen = _observe(matrix, step, problem, wide, min(values / (n * m), 1))
    if seen.share < 1 and seen.pilot.size < values / _MOST_BOOST**0.5:
        boost = min(values / max(seen.pilot.size, 1), _MOST_BOOST)
        return _observe(matrix, step, problem, wide, min(seen.share * boost, 1))
    return seen


def _observe(matrix: Matrix, step: Pass, problem: Problem, wide: bool, share: float) -> Observed:
    m = matrix.geometry.m
    in_pilot = scrambled(np.arange(m) // PATCH) < (share if wide else 1)
    weight, total = np.zeros((2, problem.groups, m))
    ends, pieces = np.full((2, m), np.nan), list[tuple[Array, Pilot]]()

    def fold_for(columns: Columns) -> _Observe:
        if wide:
            return _Observe(problem.groups, 1.0, np.flatnonzero(in_pilot[columns]))
        return _Observe(problem.groups, share, slice(None))

    def add(columns: Columns, part: _Part) -> None:
        weight[:, columns] += part.weight
        total[:, columns] += part.total
        ends[:, columns] = Extremes(ends[:, columns]).merged(part.ends).extremes
        own = np.arange(m)[columns][in_pilot[columns]]
        pieces.extend((own, piece) for piece in part.pilots)

    run_fold(matrix, replace(step, purpose="finding means"), fold_for, add)
    present = weight.sum(axis=0) > 0
    overall = total.sum(axis=0) / np.where(present, weight.sum(axis=0), 1)
    means = np.where(weight > 0, total / np.where(weight > 0, weight, 1), overall)
    basis = Basis.without_components(means, 0 * means, _factor(problem, ends, present), present)

    features = np.flatnonzero(in_pilot)
    values, positions, groups = _pilot_values(pieces, features)
    values = basis.columns(features).standardise(values, groups)[:, present[features]]
    rows = ~np.isnan(values).all(axis=1)
    return Observed(basis, ends, values[rows], positions[rows], share)
