"""`missing="fill"`: fill the gaps from the model and fit the model to the filled data, in turns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.maps import Tiles
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.engine.progress import log
from streampca.engine.projection import Projection, scores_of
from streampca.engine.tiling import Home
from streampca.kernels.accumulators import Extremes
from streampca.kernels.bad_values import BadValue, refuse_infinity
from streampca.kernels.basis import FLOAT64, Basis
from streampca.kernels.buffers import Array, Columns, dense
from streampca.kernels.scores import trust
from streampca.solvers.interface import Route
from streampca.solvers.problem import Problem, Solution

MOST_FILLS = 50
REPAIR_BYTES = 20
"""For each value of a block whose gaps are filled: its estimate, the result, and the masks."""
NOTE = f"with gaps to fill, 5 to {MOST_FILLS} times as many"
"""What plans say of the passes."""


def solve_filled(
    solve: Callable[[Matrix, Problem], Solution], matrix: Matrix, route: Route, problem: Problem
) -> Solution:
    """`solve` fits a matrix that has no gaps."""
    problem = replace(problem, missing="raise")
    try:
        return solve(matrix, problem)
    except BadValue as bad:
        if bad.kind != "gap":
            raise
    basis, limits = _observed_means(matrix, route.passes[-1], problem.groups)
    problem = replace(problem, extremes=False)  # Estimates are no part of the data's range.
    for _ in range(MOST_FILLS):
        found = solve(_filled(matrix, route, basis, limits), problem)
        before, basis = basis.variance, found.basis
        if _has_settled(before, basis.variance):
            return found
    log.warning("The estimates of the gaps still changed after %d rounds.", MOST_FILLS)
    return found


def _has_settled(before: Array, after: Array) -> bool:
    slack = 1e-3 * after + 1e-9 * after.max(initial=0)
    return len(before) == len(after) and bool((np.abs(after - before) <= slack).all())


@dataclass(frozen=True)
class _Observed:
    """Of the values that exist."""

    weight: Array
    """(g, m)"""
    total: Array
    """(g, m) their weighted sum."""
    ends: Extremes

    @classmethod
    def of(cls, groups: int, tile: Tile) -> _Observed:
        values = dense(tile.values)
        with tile.located():
            refuse_infinity(values)
        labels = np.zeros(len(values), int) if tile.groups is None else tile.groups
        weights = 1.0 if tile.weights is None else tile.weights
        members = (labels == np.arange(groups)[:, None]) * weights
        return cls(
            members @ ~np.isnan(values), members @ np.nan_to_num(values), Extremes.of(values)
        )

    def merged(self, later: _Observed) -> _Observed:
        ends = self.ends.merged(later.ends)
        return _Observed(self.weight + later.weight, self.total + later.total, ends)


def _observe(groups: int, tiles: Iterable[Tile]) -> _Observed:
    return reduce(_Observed.merged, (_Observed.of(groups, tile) for tile in tiles))


def _observed_means(matrix: Matrix, step: Pass, groups: int) -> tuple[Basis, Array]:
    """The means as a basis, and (2, m) limits for estimates.

    Each feature gets thrice its range, within that of all the data. Without limits, the estimates
    for a feature that has few values drift to absurd ones.
    """
    m = matrix.geometry.m
    weight, total, ends = np.zeros((groups, m)), np.zeros((groups, m)), np.full((2, m), np.nan)

    def add(columns: Columns, part: _Observed) -> None:
        weight[:, columns] += part.weight
        total[:, columns] += part.total
        ends[:, columns] = Extremes(ends[:, columns]).merged(part.ends).extremes

    run_fold(
        matrix, replace(step, purpose="finding means"), lambda _: partial(_observe, groups), add
    )
    present = weight.sum(axis=0) > 0
    overall = total.sum(axis=0) / np.where(present, weight.sum(axis=0), 1)
    means = np.where(weight > 0, total / np.where(weight > 0, weight, 1), overall)
    low, high = np.fmin.reduce(ends[0]), np.fmax.reduce(ends[1])
    slack = (high - low) / 20
    limits = np.clip(2 * ends - ends[::-1], low - slack, high + slack)
    return Basis.without_components(means, 0 * means, 1.0 * present, present), limits


def _filled(matrix: Matrix, route: Route, basis: Basis, limits: Array) -> Matrix:
    """The matrix with its gaps filled as it is read."""
    if not len(basis.variance):  # A component of zeros still tells blank samples from others.
        zeros = np.zeros((1, len(basis.factor)))
        basis = replace(basis, vectors=zeros, variance=np.ones(1), level=1.0)
    if not route.solver.gathers_moments:  # Its panels cannot score a sample, so that comes first.
        tiles = Tiles(matrix, route.passes[-1].tiling, at_once=matrix.home is Home.MEMORY)
        scores = scores_of(tiles, Projection(basis, "fill", FLOAT64))
        matrix = matrix.adding(scores=np.asarray(scores))
    shares = trust(basis)
    return replace(
        matrix, repair=lambda at: partial(_repair, basis.columns(at), shares, limits[:, at])
    )


def _repair(basis: Basis, shares: Array, limits: Array, tile: Tile) -> Tile:
    values = dense(tile.values)
    absent = np.isnan(values) & basis.present
    if not absent.any():
        return tile
    scores = Projection(basis, "fill", FLOAT64).tile_scores(tile)
    estimates = basis.restore(scores * shares, tile.groups, FLOAT64)
    estimates.clip(limits[0], limits[1], out=estimates)
    return replace(tile, values=np.where(absent, estimates, values))
