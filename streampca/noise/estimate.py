"""The passes of `scale="noise"`: estimate the noise, take out what is not even, and solve."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.engine.summaries import SummaryFold, summary_of
from streampca.engine.tiling import Geometry
from streampca.kernels.summary import Summary
from streampca.noise import piloting
from streampca.noise.doubts import cannot_tell
from streampca.noise.levels import FEW_FEATURES, WIDE_ROUNDS, Solve, is_regressed, probe_of
from streampca.noise.model import NoiseModel
from streampca.noise.piloted_fit import Fit, fit_with_pilot
from streampca.noise.setting import Setting
from streampca.noise.whitened import Fitted, Whitened
from streampca.solvers.covariance import decompose
from streampca.solvers.interface import Route
from streampca.solvers.problem import Problem, Solution

_MOST_STUDIED = 4096
"""Features. The pilot of more has too few samples, and fitting again would take too long."""
NOTE = "one more if there are spikes, uneven noise or a background, and two to remove stripes"
WIDE_NOTE = "up to four more fits if neighbouring samples share their noise"
"""What plans say of the passes."""


def _needs_moments(geometry: Geometry, varying: int) -> bool:
    """Whether the estimate comes from the covariance. It must then do so for every solver."""
    return geometry.m <= FEW_FEATURES or is_regressed(geometry.n, varying)


def is_studied(geometry: Geometry, problem: Problem) -> bool:
    """Whether more is looked for than each feature's level, given room for the covariance."""
    plain = problem.center and problem.weights is None and not problem.trend
    return geometry.m <= _MOST_STUDIED and plain


def noise_passes(
    geometry: Geometry, problem: Problem, route: Route, moments: Route | None
) -> tuple[Pass, ...]:
    """Those that `solve_whitened` always takes beside the route's own."""
    if route.solver.gathers_moments:
        return ()
    if moments and _needs_moments(geometry, geometry.m):
        return tuple(replace(step, purpose="estimating noise") for step in moments.passes)
    rounds = tuple(
        replace(step, purpose=f"estimating noise: {step.purpose}", rounds=WIDE_ROUNDS * step.rounds)
        for step in route.passes
    )
    if moments and is_studied(geometry, problem):
        return (*rounds, _pilot_pass(moments))
    return rounds


def _pilot_pass(moments: Route) -> Pass:
    return replace(moments.passes[0], purpose="keeping some samples, to study their noise")


def solve_whitened(
    matrix: Matrix,
    route: Route,
    moments: Route | None,
    setting: Setting,
    checkpoint: Checkpoint | None,
) -> Fitted:
    """`moments` is the route to the covariance, if that fits in memory."""
    geometry, problem = matrix.geometry, setting.problem
    whole_numbers = matrix.dtype.kind in "iub"

    def solve(asked: Problem) -> Solution:
        return route.solve(matrix, asked, checkpoint)

    def from_moments(by: Route, final: Solve | None) -> Fitted:
        (step,), fit = by.passes, partial(Whitened.from_moments, final=final)
        if not is_studied(geometry, problem):
            summary = summary_of(matrix, step, SummaryFold(problem.recipe()), checkpoint)
            return _without_pilot(fit, summary, setting, whole_numbers)
        summary, pilot = piloting.moments_and_pilot(matrix, step, problem, checkpoint)
        if not len(pilot.pilot_values):
            return _without_pilot(fit, summary, setting, whole_numbers)
        return fit_with_pilot(matrix, step, fit, summary, pilot, setting)

    if route.solver.gathers_moments:
        return from_moments(route, None)
    if moments and _needs_moments(geometry, geometry.m):
        return from_moments(moments, solve)

    first = solve(probe_of(problem))  # Scaled by the ceiling, which each panel knows by itself.
    if moments and _needs_moments(geometry, int((first.summary.variance > 0).sum())):
        return from_moments(moments, solve)  # Few of the features vary.
    fit = partial(Whitened.by_passes, solve, first)
    if moments and is_studied(geometry, problem):
        pilot = piloting.pilot_alone(matrix, _pilot_pass(moments), first.summary)
        if len(pilot.pilot_values):
            return fit_with_pilot(matrix, moments.passes[0], fit, first.summary, pilot, setting)
    return _without_pilot(fit, first.summary, setting, whole_numbers)


def _without_pilot(fit: Fit, summary: Summary, setting: Setting, whole_numbers: bool) -> Fitted:
    means = summary.sums.means[summary.sums.count > 0].min(axis=0)
    if whole_numbers and (means >= 0).all():
        setting = replace(setting, quantum=1.0)
    found = fit(summary, setting)
    near_zero = (means < 4 * np.sqrt(summary.variance)).any()
    counts = bool(near_zero and (setting.quantum or found.levels.quantum))
    return found.fitted(replace(found.noise, counts=counts))


def solve_unwhitened(solve: Solve, setting: Setting) -> Fitted:
    """Under any other `scale`. Noise then counts as equal in all features, and as independent."""
    problem, known = setting.problem, setting.known
    if known is not None and known.variance is not None:
        problem = replace(problem, noise=np.nan_to_num(known.variance), level=1.0)
    found = solve(problem)
    basis, varying = found.basis, found.summary.variance > 0
    if known is not None:
        deviation = np.sqrt(known.variance_in(found.summary))
    elif problem.count == "auto":
        deviation = np.sqrt(basis.level) * basis.unit
    else:
        return Fitted(found)
    doubtful = known is None and cannot_tell(len(basis.variance), int(varying.sum()))
    span = float(deviation[varying].min()), float(deviation[varying].max())
    return Fitted(found, deviation, NoiseModel(span, varying & doubtful, given=known is not None))


def solve_from_moments(summary: Summary, setting: Setting) -> Fitted:
    """Solve without the data, under any `scale`."""
    if setting.problem.scale != "noise":
        return solve_unwhitened(partial(decompose, summary), setting)
    return _without_pilot(Whitened.from_moments, summary, setting, whole_numbers=False)
