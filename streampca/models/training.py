"""From the user's data and options to the matrix and the problem of a fit. No value is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampca.engine.tiling import Home
from streampca.errors import DataError, OptionError
from streampca.io.origins import inputs_of, origins_of, unchanged
from streampca.io.repeats import refuse_pooling
from streampca.io.scenes import Scenes
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array
from streampca.layout.domains import conformed
from streampca.layout.groups import Grouping, group_labels
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import Space, same_units
from streampca.layout.stacks import stacked
from streampca.layout.timeline import Timeline
from streampca.layout.weights import feature_weights, per_sample
from streampca.options import FitOptions
from streampca.solvers.planner import allows_moments
from streampca.solvers.problem import Problem

_WIDEST_UNCOUNTED = 8192
"""Features. A wider dask frame may need a wide solver, which must know the number of samples."""


def _matched_with_first(scenes: Scenes, options: FitOptions) -> dict[str, LabelledMatrix]:
    (first_name, data), *others = scenes.items()
    first = LabelledMatrix.split(data, options, options.memory)
    found = {first_name: first}
    for name, data in others:
        try:
            found[name] = LabelledMatrix.matched(
                conformed(data, first.space), first.space, options.memory
            )
        except DataError as error:
            raise DataError(f"{name} differs from {first_name}. {error}") from None
    if others:
        refuse_pooling({name: each.dataset for name, each in found.items()}, first.space)
    return found


def _needs_lengths(scene: LabelledMatrix, options: FitOptions) -> bool:
    if scene.matrix.has_lengths:
        return False
    wide = scene.space.size > _WIDEST_UNCOUNTED or not allows_moments(options.solver)
    has_pilot = options.scale == "noise" or options.missing == "fill"
    return wide or has_pilot or options.sample_weights is not None or bool(options.detrend)


def training_matrix(scenes: Scenes, options: FitOptions) -> LabelledMatrix:
    """All the scenes as one matrix, with the samples' weights and groups."""
    scenes = {name: scene.without(*options.names) for name, scene in scenes.items()}
    found = _matched_with_first(scenes, options)
    if _needs_lengths(next(iter(found.values())), options):
        found = _matched_with_first({name: x.with_lengths() for name, x in scenes.items()}, options)

    grouping = None
    if isinstance(options.center, str):
        labels = [group_labels(options.center, x.dataset, x.space).values for x in found.values()]
        grouping = Grouping(options.center, np.unique(np.concatenate(labels, axis=None)))
    first = next(iter(found.values()))
    timeline = Timeline.of(options.detrend, first.dataset, first.space) if options.detrend else None
    for name, scene in found.items():
        if options.sample_weights is not None:
            given = scene.data.in_own_order(options.sample_weights, "sample_weights")
            weights = per_sample(given, scene.dataset, scene.space, "sample_weights")
            scene = scene.adding(weights=weights)
        found[name] = scene.in_groups(grouping, timeline)
    return stacked(found) if len(found) > 1 else next(iter(found.values()))


def resolution(dtype: np.dtype) -> float:
    return float(np.finfo(dtype if dtype.kind == "f" else np.float64).eps)


def problem_from(
    options: FitOptions, spacing: float, weights: Array | None = None, groups: int = 1
) -> Problem:
    center = options.center is not False
    count, scale, missing = options.n_components, options.scale, options.missing
    return Problem(
        count, center, scale, weights, missing, groups, spacing, trend=bool(options.detrend)
    )


def problem_of(training: LabelledMatrix, options: FitOptions) -> Problem:
    weights = feature_weights(options, training.dataset, training.space)
    groups = len(training.grouping.labels) if training.grouping else 1
    return problem_from(options, resolution(training.matrix.dtype), weights, groups)


def refuse_mixed_units(space: Space, options: FitOptions) -> None:
    units = [part.attrs["units"] for part in space.parts if part.attrs.get("units")]
    comparable = options.scale is not None or options.weights is not None
    if not comparable and not all(same_units(units[0], each) for each in units):
        raise OptionError(
            f"The variables have different units ({', '.join(dict.fromkeys(map(str, units)))}), so "
            'their variances cannot be compared. Pass scale="std" or `weights`, or pick one.'
        )


def _scenes(training: LabelledMatrix) -> list[LabelledMatrix]:
    return list(training.scenes.values()) or [training]


def input_paths(training: LabelledMatrix) -> tuple[str, ...]:
    if training.matrix.home is Home.MEMORY:
        return ()
    return tuple(path for scene in _scenes(training) for path in inputs_of(scene.dataset))


@contextmanager
def reading(training: LabelledMatrix) -> Iterator[None]:
    """Around passes over the data: words bad values, and refuses input that changed."""
    datasets = (scene.dataset for scene in _scenes(training))
    with unchanged(origins_of(*datasets, *training.matrix.extras.values())):
        try:
            yield
        except BadValue as bad:
            raise training.describe(bad) from None


@contextmanager
def reading_both(x: LabelledMatrix, y: LabelledMatrix | None) -> Iterator[None]:
    """Likewise, where the features of `y` are numbered after those of `x`. It may be unlabelled."""
    with reading(x), reading(y or x):
        try:
            yield
        except BadValue as bad:
            if bad.feature < x.space.size:
                raise x.describe(bad) from None
            if y is None:
                raise DataError("y has infinite values. Replace them with NaN.") from None
            error = y.describe(bad.at(bad.sample, bad.feature - x.space.size))
            raise type(error)(f"In y: {error}") from None
