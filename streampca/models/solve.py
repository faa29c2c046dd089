"""The steps of a fit between its checked options and its `Model`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import xarray as xr

from streampca.engine.checkpoints import Checkpoint, Journal
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.engine.progress import log
from streampca.engine.summaries import SummaryFold, summary_of
from streampca.errors import OptionError
from streampca.io.publish.output import record, settings_of
from streampca.kernels.bad_values import BadValue
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import pick
from streampca.kernels.summary import Summary
from streampca.layout.groups import Grouping
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.places import Places
from streampca.layout.space import Space
from streampca.layout.weights import feature_weights
from streampca.models.known_noise import setting_of
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.plan import Plan, plan_of, refuse_by_shape
from streampca.models.training import (
    input_paths,
    problem_from,
    problem_of,
    reading,
    refuse_mixed_units,
)
from streampca.noise.estimate import solve_from_moments, solve_unwhitened, solve_whitened
from streampca.noise.gaps import solve_filled
from streampca.noise.setting import Setting
from streampca.noise.whitened import Fitted
from streampca.options import FitOptions
from streampca.solvers.planner import allows_moments


def plan_fit(training: LabelledMatrix, options: FitOptions) -> tuple[Setting, Plan]:
    """The problem and its plan, after refusing what the shape and the labels already rule out."""
    problem = problem_of(training, options)
    refuse_mixed_units(training.space, options)
    refuse_by_shape(training.matrix, problem)
    setting = setting_of(problem, options, training.dataset, training.space)
    return setting, plan_of(training.matrix, problem, options.solver)


def solve(matrix: Matrix, plan: Plan, setting: Setting, journal: Journal | None) -> Fitted:
    """Run the plan. Gaps are filled around the estimate of noise, and that around the solver."""
    route, numbers = plan.route, count()

    def once(matrix: Matrix, setting: Setting) -> Fitted:
        checkpoint = Checkpoint(journal, f"moments-{next(numbers)}") if journal else None
        if setting.problem.scale == "noise":
            return solve_whitened(matrix, route, plan.moments_route, setting, checkpoint)
        return solve_unwhitened(lambda x: route.solve(matrix, x, checkpoint), setting)

    if setting.problem.missing == "fill":
        return solve_filled(once, matrix, route, setting)
    return once(matrix, setting)


def fit_matrix(
    training: LabelledMatrix,
    options: FitOptions,
    journal: Journal | None = None,
    extremes: bool = False,
) -> tuple[Model, Summary]:
    """The model, and what its pass gathered: with `extremes`, each feature's range too."""
    setting, plan = plan_fit(training, options)
    setting = setting.asking(replace(setting.problem, extremes=extremes))
    with reading(training):
        found = solve(training.matrix, plan, setting, journal)
    model = model_of(found, training.space, training.grouping, options, input_paths(training))
    summary, timeline = found.solution.summary, training.timeline
    return replace(model, timeline=timeline and replace(timeline, span=summary.sums.span)), summary


def fit_moments(given: Moments, options: FitOptions) -> Model:
    grouped = given.grouping.name if given.grouping else True
    if "center" in options.model_fields_set and options.center not in (grouped, False):
        raise OptionError(
            f"These moments have center={grouped!r}. Make them with the one you want."
        )
    if options.sample_weights is not None or options.detrend or not allows_moments(options.solver):
        raise OptionError(
            "sample_weights, detrend and the wide solvers need the data itself, not its moments."
        )
    refuse_mixed_units(given.space, options)
    if "missing" not in options.model_fields_set:
        options = options.model_copy(update={"missing": given.missing})
    labels = xr.Dataset(coords=given.space.coords)
    weights = feature_weights(options, labels, given.space)
    problem = problem_from(options, given.resolution, weights, len(given.summary.sums.count))
    try:
        found = solve_from_moments(given.summary, setting_of(problem, options, labels, given.space))
    except BadValue as bad:
        raise Places(given.space)(bad) from None
    return model_of(found, given.space, given.grouping, options, given.inputs)


def with_samples(
    basis: Basis, grouping: Grouping | None, summary: Summary
) -> tuple[Basis, Grouping | None]:
    """Without the groups that turned out to have none."""
    if grouping is None or (kept := summary.sums.count > 0).all():
        return basis, grouping
    means = {name: pick(getattr(basis, name), kept) for name in ("shift", "offset", "when")}
    return replace(basis, **means), replace(grouping, labels=grouping.labels[kept])  # type: ignore[arg-type]


def model_of(
    fitted: Fitted,
    space: Space,
    grouping: Grouping | None,
    options: FitOptions,
    inputs: Sequence[str],
) -> Model:
    found = fitted.solution
    basis, sums, coverage = found.basis, found.summary.sums, found.summary.coverage
    unscaled = options.n_components == "auto" and options.scale != "noise" and options.noise is None
    if unscaled and len(basis.variance) > max(0.8 * found.wanted.rank, 10):
        log.warning('Nearly every component counts as signal. Try scale="noise".')
    noise = fitted.noise
    if noise and noise.directions:
        directions, _ = with_samples(noise.directions, grouping, found.summary)
        noise = replace(noise, directions=directions)
    basis, grouping = with_samples(basis, grouping, found.summary)
    dropped_features = int(coverage.gappy.sum())
    if dropped := coverage.dropped or dropped_features:
        what = "samples" if coverage.dropped else "features"
        log.warning("Left out %s %s with gaps.", f"{dropped:,}", what)
    return Model(
        basis,
        space,
        np.sqrt(found.summary.variance),
        fitted.deviation,
        grouping,
        n_samples=int(sums.total) if sums.total.is_integer() else sums.total,
        total_variance=found.spectrum.trace,
        rest_squares=found.spectrum.rest_squares,
        noise_edge=found.wanted.edge(basis.level, len(basis.variance)),
        missing=options.missing,
        dropped_samples=coverage.dropped,
        dropped_features=dropped_features,
        made=record(inputs, settings_of(options)),
        inputs=tuple(inputs),
        memory=options.memory,
        noise_model=noise,
        limits=fitted.limits,
        unseen=fitted.unseen,
        rows=coverage.counted,
        tail=found.spectrum.tail[: max(found.wanted.rank - len(basis.variance), 0)],
    )


def moments_pass(training: LabelledMatrix, options: FitOptions) -> Pass:
    if options.detrend:
        raise OptionError("Moments keep no trend. Use `fit` for detrend.")
    if options.missing == "fill":
        raise OptionError(
            'missing="fill" needs the components, so moments cannot have it. Use `fit`.'
        )
    (step,) = plan_of(training.matrix, problem_of(training, options), "covariance").steps
    return replace(step, purpose="summing the moments")


def moments_of(training: LabelledMatrix, options: FitOptions) -> Moments:
    problem, matrix = problem_of(training, options), training.matrix
    summary = Summary.empty(training.space.size, problem.groups)
    if matrix.geometry.n or options.missing == "fill":
        step = moments_pass(training, options)
        with reading(training):  # With the jumps, a later fit can still estimate the noise.
            summary = summary_of(matrix, step, SummaryFold(replace(problem.recipe(), jumps=True)))
    inputs = input_paths(training)
    made = record(inputs, settings_of(options))
    space, grouping = training.space, training.grouping
    return Moments(summary, space, grouping, options.missing, problem.resolution, made, inputs)
