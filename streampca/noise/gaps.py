"""`missing="fill"`: learn the gaps from a pilot, and fit the data with its gaps filled."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.maps import Tiles
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.panels import panel_tiling, stacked
from streampca.engine.passes import Pass
from streampca.engine.projection import Projection, scores_of
from streampca.engine.tiling import Geometry, Home
from streampca.kernels.bad_values import BadValue
from streampca.kernels.basis import FLOAT64, Basis
from streampca.kernels.buffers import Array, Columns, dense, runs
from streampca.kernels.factors import Factors
from streampca.noise import hiding
from streampca.noise.observed import Observed, observe
from streampca.noise.setting import Setting
from streampca.noise.whitened import Fitted
from streampca.solvers.interface import Route

REPAIR_BYTES = 20
"""For each value of a block whose gaps are filled: its estimate, the result, and the masks."""
_PILOT_BYTES = 200 * 10**6
"""The most that the pilot and its factor model take."""
_LINES_PER_FACTOR, _MOST_REFITS = 40, 8
"""A pilot with fewer samples or features is too small to trust, so the fit fills the gaps anew."""
NOTE = "two or three more if there are gaps, or many more if the data is also large both ways"
"""What plans say of the passes."""


def held_bytes(geometry: Geometry) -> int:
    """For the pilot."""
    return min(_PILOT_BYTES, 48 * geometry.n * geometry.m)


def solve_filled(
    solve: Callable[[Matrix, Setting], Fitted], matrix: Matrix, route: Route, setting: Setting
) -> Fitted:
    """`solve` fits a matrix that has no gaps."""
    problem = replace(setting.problem, missing="raise")
    try:
        return solve(matrix, setting.asking(problem))
    except BadValue as bad:
        if bad.kind != "gap":
            raise
    wide = matrix.geometry.m > matrix.geometry.n
    seen = observe(matrix, route.passes[-1], problem, wide)
    problem = replace(problem, extremes=False)  # Estimates are no part of the data's range.
    if min(seen.pilot.shape) < 2 or not np.nan_to_num(seen.pilot).any():  # Only means are known.
        return solve(_filled(matrix, route, seen.basis, seen.limits), setting.asking(problem))

    choice = hiding.choose(
        seen.pilot, problem.count if isinstance(problem.count, int) else None, wide
    )
    setting = setting.asking(replace(problem, most=choice.count + (not problem.center)))
    if wide:
        repaired = _filled_by_features(matrix, seen, choice.factors)
    else:
        repaired = _filled(matrix, route, _over_features(choice.factors, seen.basis), seen.limits)
    fitted = solve(repaired, setting)

    pilot_is_small = seen.share < 1 and seen.pilot.shape[wide] < _LINES_PER_FACTOR * choice.count
    for _ in range(_MOST_REFITS if pilot_is_small else 0):
        before = fitted.solution.basis.truncate(hiding.MOST_FACTORS)
        fitted = solve(_filled(matrix, route, before, seen.limits), setting)
        if _has_settled(before.variance, fitted.solution.basis.variance[: hiding.MOST_FACTORS]):
            break
    return _as_observed(fitted, seen, choice)


def _has_settled(before: Array, after: Array) -> bool:
    slack = 1e-3 * after + 1e-9 * after.max(initial=0)
    return len(before) == len(after) and bool((np.abs(after - before) <= slack).all())


def _as_observed(fitted: Fitted, seen: Observed, choice: hiding.Choice) -> Fitted:
    """Estimates have no noise, so the fit found only the observed values' share of it."""
    observed = float(np.mean(~np.isnan(seen.pilot)))
    basis = replace(fitted.solution.basis, caution=choice.caution)
    noise, deviation = fitted.noise, fitted.deviation
    if noise and deviation is not None and not (noise.given or noise.quantum):
        more = 1 / np.sqrt(observed)
        low, high = (float(more * each) for each in noise.deviations)
        noise, deviation = replace(noise, deviations=(low, high)), deviation * more
    if noise:  # A sample without gaps has more noise to lose than the usual one had.
        noise = replace(noise, most_removed=noise.most_removed / observed)
    return Fitted(
        replace(fitted.solution, basis=basis), deviation, noise, seen.limits, choice.unseen
    )


def _over_features(model: Factors, means: Basis) -> Basis:
    """The basis of a factor model of samples, which knows only the present features."""
    loadings = np.zeros((len(means.present), model.loadings.shape[1]))
    loadings[means.present] = model.loadings
    found = hiding.basis_of(loadings, model.noise)
    return replace(
        means, vectors=found.vectors, variance=found.variance, gains=found.gains, level=found.level
    )


def _repaired(matrix: Matrix, basis: Basis, limits: Array) -> Matrix:
    """The matrix with its gaps filled as it is read."""
    projection = Projection(basis, "fill", FLOAT64, for_gaps=True)
    return replace(
        matrix, repair=lambda at: partial(_repair, projection.columns(at), limits[:, at])
    )


def _repair(projection: Projection, limits: Array, tile: Tile) -> Tile:
    if tile.weights is not None and not tile.weights.all():  # Such samples may hold anything.
        tile = replace(tile, values=np.where(tile.weights[:, None] > 0, dense(tile.values), np.nan))
    if not (np.isnan(dense(tile.values)) & projection.basis.present).any():
        return tile
    return replace(tile, values=projection.fill(limits, tile))


def _filled(matrix: Matrix, route: Route, basis: Basis, limits: Array) -> Matrix:
    basis = basis.with_a_component()
    if not route.solver.gathers_moments:  # Its panels cannot score a sample, so that comes first.
        tiles = Tiles(matrix, route.passes[-1].tiling, at_once=matrix.home is Home.MEMORY)
        scores = scores_of(tiles, Projection(basis, "fill", FLOAT64, for_gaps=True))
        matrix = matrix.adding(scores=np.asarray(scores))
    return _repaired(matrix, basis, limits)


def _latent_of_features(
    model: Factors, samples: Array, n: int, basis: Basis, tiles: Iterable[Tile]
) -> tuple[Array, Array]:
    """(k, features) for one panel, and which of all n samples have a value in it."""
    tile, parts, has_value = stacked(tiles, n), [], np.zeros(n, bool)
    for strip in runs(tile.values.shape[1], 2**19 // n):
        values = basis.columns(strip).standardise(tile.values[:, strip], tile.groups)
        has_value |= (~np.isnan(values) & basis.present[strip]).any(axis=1)
        parts.append(model.latent(values[samples].T))
    return np.concatenate(parts).T, has_value


def _filled_by_features(matrix: Matrix, seen: Observed, model: Factors) -> Matrix:
    """For wide data, whose factor model has a row for each feature. It takes a pass."""
    geometry, budget, k = matrix.geometry, matrix.budget, model.loadings.shape[1]
    tiling = panel_tiling(geometry, budget.working // (4 * budget.threads))
    step = Pass("estimating the gaps", tiling, 2 * tiling.block_bytes, whole_panels=True)
    vectors, has_value = np.zeros((k, geometry.m)), np.zeros(geometry.n, bool)

    def add(columns: Columns, part: tuple[Array, Array]) -> None:
        vectors[:, columns] = part[0]
        np.logical_or(has_value, part[1], out=has_value)

    def fold_for(columns: Columns) -> Callable[[Iterable[Tile]], tuple[Array, Array]]:
        return partial(
            _latent_of_features, model, seen.samples, geometry.n, seen.basis.columns(columns)
        )

    run_fold(matrix, step.scheduled(budget), fold_for, add)
    scores = np.zeros((geometry.n, k))
    scores[seen.samples], scores[~has_value] = model.loadings, np.nan
    basis = replace(seen.basis, vectors=vectors, variance=np.ones(k), gains=np.ones(k))
    return _repaired(
        matrix.adding(scores=scores.reshape(*tiling.rows.shape, k)), basis, seen.limits
    )
