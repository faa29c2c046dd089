"""From a matrix and a plan to a solution, by whichever solver, filling gaps if asked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from streampca.engine.folds import Journal, Summarise, fold_sums, sweep
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.planner import Plan
from streampca.engine.progress import log
from streampca.engine.projection import Projection, scores_of
from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import extremes, refuse_infinity
from streampca.kernels.buffers import Array, dense
from streampca.kernels.scores import trust
from streampca.kernels.sums import BadValue, widest
from streampca.noise.levels import (
    Noise,
    Solve,
    estimate_noise,
    needs_moments,
    probe_of,
    with_noise,
)
from streampca.solvers import covariance, gram, krylov
from streampca.solvers.problem import Problem, Solution, variance

MOST_FILLS = 50
FLOAT64 = np.dtype(np.float64)


def solve(matrix: Matrix, plan: Plan, problem: Problem, journal: Journal | None = None) -> Solution:
    matrix, passes = matrix.tiled(plan.tiling), count()

    def once(matrix: Matrix, problem: Problem) -> Solution:
        if plan.solver == "covariance":
            return covariance.solve(matrix, plan, problem, journal, f"moments-{next(passes)}")
        route = partial(gram.solve if plan.solver == "gram" else krylov.solve, matrix, plan)
        if problem.scale != "noise":
            return route(problem)
        return with_noise(route, problem, _noise_for(route, matrix, plan, problem))

    if problem.missing != "fill":
        return once(matrix, problem)
    problem = replace(problem, missing="raise")
    try:
        return once(matrix, problem)
    except BadValue as bad:
        if bad.kind != "gap":
            raise
    # Fill the gaps from the model and fit the model to the filled data, in turns.
    basis, limits = _observed_means(matrix, plan, problem.groups)
    problem = replace(problem, extremes=False)  # Estimates are no part of the data's range.
    for _ in range(MOST_FILLS):
        found = once(_filled(matrix, basis, limits, plan.solver == "covariance"), problem)
        before, basis = basis.variance, found.basis
        if len(before) == len(basis.variance):
            slack = 1e-3 * basis.variance + 1e-9 * basis.variance.max(initial=0)
            if (np.abs(basis.variance - before) <= slack).all():
                return found
    log.warning("The estimates of the gaps still changed after %d rounds.", MOST_FILLS)
    return found


def _noise_for(route: Solve, matrix: Matrix, plan: Plan, problem: Problem) -> Noise:
    """For a wide solver, the same estimate as the covariance solver makes."""
    (n, m), moments = (matrix.geometry.n, matrix.geometry.m), plan.for_noise
    if moments is None or not needs_moments(n, m, m):
        first = route(probe_of(problem))  # Scaled by the ceiling, which each panel knows by itself.
        if moments is None or not needs_moments(n, m, int((variance(first.sums) > 0).sum())):
            return estimate_noise(route, problem, first.sums, first)
    sums = fold_sums(matrix.tiled(moments.tiling), moments, Summarise(problem.recipe()))
    return covariance.noise_of(sums, problem)


def _observed(groups: int, tiles: Iterable[Tile]) -> tuple[Array, Array | None]:
    """Of the values that exist: the weight and weighted sum by group, and the extremes."""
    total: Any = 0
    ends = None
    for tile in tiles:
        values = dense(tile.values)
        with tile.located():
            refuse_infinity(values)
        labels = np.zeros(len(values), int) if tile.groups is None else tile.groups
        weights = 1.0 if tile.weights is None else tile.weights
        members = (labels == np.arange(groups)[:, None]) * weights
        total = total + np.stack([members @ ~np.isnan(values), members @ np.nan_to_num(values)])
        ends = widest(ends, extremes(values))
    return total, ends


def _observed_means(matrix: Matrix, plan: Plan, groups: int) -> tuple[Basis, Array]:
    """The means as a basis, and limits for estimates.

    Each feature gets thrice its range, within that of all the data. Without limits,
    the estimates for a feature that has few values drift to absurd ones.
    """
    m = matrix.geometry.m
    totals, ends = np.zeros((2, groups, m)), np.full((2, m), np.nan)

    def add(panel: int, part: tuple[Array, Array]) -> None:
        totals[..., columns := matrix.columns(panel)] += part[0]
        ends[:, columns] = widest(ends[:, columns], part[1])

    step = partial(_observed, groups)
    sweep(matrix, plan.threads, plan.segment, lambda _: step, add, "finding means")
    weight, total = totals
    present, none = weight.sum(axis=0) > 0, np.zeros(0)
    overall = total.sum(axis=0) / np.where(present, weight.sum(axis=0), 1)
    means = np.where(weight > 0, total / np.where(weight > 0, weight, 1), overall)
    basis = Basis(means, 0 * means, 1.0 * present, present, np.zeros((0, m)), none, none)
    low, high = np.fmin.reduce(ends[0]), np.fmax.reduce(ends[1])
    slack = (high - low) / 20
    return basis, np.clip(2 * ends - ends[::-1], low - slack, high + slack)


def _filled(matrix: Matrix, basis: Basis, limits: Array, whole: bool) -> Matrix:
    """The matrix with its gaps filled. Panels cannot score a sample, so that takes a pass first."""
    if not len(basis.variance):  # A component of zeros still tells blank samples from others.
        zeros = np.zeros((1, len(basis.factor)))
        basis = replace(basis, vectors=zeros, variance=np.ones(1), level=1.0)
    if not whole:
        projection = Projection(basis, "fill", FLOAT64)
        eager = matrix.in_memory and len(matrix.panels) == 1
        scores = scores_of(matrix, projection, lambda bad: bad, eager)
        matrix = matrix.adding(scores=np.asarray(scores))
    shares = trust(basis)
    return replace(
        matrix, repair=lambda at: partial(_repair, basis.columns(at), shares, limits[:, at])
    )


def _repair(basis: Basis, shares: Array, limits: Array, tile: Tile) -> Tile:
    values = dense(tile.values)
    if not (absent := np.isnan(values) & basis.present).any():
        return tile
    scores = Projection(basis, "fill", FLOAT64).tile_scores(tile)
    estimates = basis.restore(scores * shares, tile.groups, FLOAT64)
    return replace(tile, values=np.where(absent, estimates.clip(*limits, out=estimates), values))
