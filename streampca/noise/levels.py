"""`scale="noise"`: estimate each feature's noise, divide by it, and solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.engine.summaries import SummaryFold, summary_of
from streampca.engine.tiling import Geometry
from streampca.kernels import noise
from streampca.kernels.buffers import Array
from streampca.kernels.summary import Summary
from streampca.solvers.covariance import decompose
from streampca.solvers.interface import Route
from streampca.solvers.problem import Problem, Solution, noise_ceiling

_FEW_FEATURES, _MOST_ROUNDS = 1000, 8
"""Up to so many features, the estimate is refined until it settles."""
_WIDE_ROUNDS = 2
"""Refinements where each costs a large eigensolve, or a wide solver's passes."""
_MOST_REGRESSED = 8192
"""Regressing more features on each other would take far longer than the fit."""
Solve = Callable[[Problem], Solution]


@dataclass(frozen=True)
class Levels:
    variance: Array
    copies: Array
    """How many features repeat each. They share their noise, so together they count only once."""


def _regressed(samples: int, features: int) -> bool:
    return 0 < features <= _MOST_REGRESSED and 1.5 * features < samples


def _needs_moments(geometry: Geometry, varying: int) -> bool:
    """Whether the estimate comes from the covariance. It must then do so for every solver."""
    return geometry.m <= _FEW_FEATURES or _regressed(geometry.n, varying)


def noise_passes(geometry: Geometry, route: Route, moments: Route | None) -> tuple[Pass, ...]:
    """Those that `solve_whitened` takes before the route's own."""
    if route.solver.gathers_moments:
        return ()
    if moments and _needs_moments(geometry, geometry.m):
        return tuple(replace(step, purpose="estimating noise") for step in moments.passes)
    return tuple(
        replace(
            step, purpose=f"estimating noise: {step.purpose}", rounds=_WIDE_ROUNDS * step.rounds
        )
        for step in route.passes
    )


def solve_whitened(
    matrix: Matrix,
    route: Route,
    moments: Route | None,
    problem: Problem,
    checkpoint: Checkpoint | None,
) -> Solution:
    """`moments` is the route to the covariance, if that fits in memory."""

    def solve(asked: Problem) -> Solution:
        return route.solver.solve(matrix, route, asked, None)

    def gathered(by: Route) -> Summary:
        return summary_of(matrix, by.passes[0], SummaryFold(problem.recipe()), checkpoint)

    if route.solver.gathers_moments:
        return solve_from_moments(gathered(route), problem)
    geometry = matrix.geometry
    if not (moments and _needs_moments(geometry, geometry.m)):
        first = solve(
            _probe_of(problem)
        )  # Scaled by the ceiling, which each panel knows by itself.
        varying = int((first.summary.variance > 0).sum())
        if not (moments and _needs_moments(geometry, varying)):
            return _whitened(solve, problem, _estimate(solve, problem, first.summary, first))
    summary = gathered(moments)
    return _whitened(solve, problem, _estimate(partial(decompose, summary), problem, summary))


def solve_from_moments(summary: Summary, problem: Problem) -> Solution:
    """Solve without the data, under any `scale`."""
    solve = partial(decompose, summary)
    if problem.scale != "noise":
        return solve(problem)
    return _whitened(solve, problem, _estimate(solve, problem, summary))


def _whitened(solve: Solve, problem: Problem, levels: Levels) -> Solution:
    found = solve(replace(problem, noise=levels.variance * levels.copies))
    return replace(found, noise=np.sqrt(levels.variance))


def _probe_of(problem: Problem) -> Problem:
    """The fit from which the noise is judged."""
    return replace(problem, count="auto", center=True, weights=None)


def _start(summary: Summary) -> tuple[Levels, Array]:
    """A first estimate, and an upper limit for each variance."""
    sums, spread = summary.sums, summary.variance
    copies, varying = np.ones(len(spread)), np.flatnonzero(spread > 0)
    dof = summary.coverage.counted - int(np.count_nonzero(sums.count))
    if sums.only_diagonal or not _regressed(dof, len(varying)):
        ceiling = noise_ceiling(summary, spread)
        return Levels(ceiling, copies), ceiling
    size = np.sqrt(sums.diagonal[varying])
    correlation = sums.columns(varying).scatter / size / size[:, None]
    distinct, which, counts = np.unique(
        noise.duplicates(correlation), return_inverse=True, return_counts=True
    )
    estimate = spread.copy()
    estimate[varying] *= noise.unexplained(correlation[np.ix_(distinct, distinct)], dof)[which]
    copies[varying] = counts[which]
    three_errors = 3 * np.sqrt(2 / (dof - len(varying)))
    limit = noise_ceiling(summary, estimate * (1 + three_errors))
    return Levels(noise_ceiling(summary, estimate), copies), limit


def _estimate(
    solve: Solve, problem: Problem, summary: Summary, first: Solution | None = None
) -> Levels:
    """`first` is the probe's solution under the noise's ceiling, if that is known already."""
    start, limit = _start(summary)
    estimate, copies, spread, found = start.variance, start.copies, summary.variance, first
    cheap = first is None and len(spread) <= _FEW_FEATURES
    for _ in range(_MOST_ROUNDS if cheap else _WIDE_ROUNDS):
        found = found or solve(replace(_probe_of(problem), noise=estimate * copies))
        better = noise.refined(estimate * copies, spread, found.spectrum, found.wanted.dof)
        better = np.where(copies > 1, estimate, np.clip(better, noise.FLOOR * spread, limit))
        settled = (np.abs(better - estimate) <= 0.01 * estimate).all()
        estimate, found = better, None
        if settled:
            break
    return Levels(estimate, copies)
