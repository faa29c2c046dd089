"""The calls `mca` and `cca`: from two sets of data and their options to a `Coupled`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Unpack

import numpy as np

from streampca.engine.passes import Pass
from streampca.engine.progress import log
from streampca.errors import DataError, OptionError
from streampca.io.containers import DataLike, as_column, wrap
from streampca.io.publish.output import record, settings_of
from streampca.kernels.coupling import Pairs, by_correlation, by_covariance, whitening
from streampca.kernels.spectrum import Wanted, oriented, sum_of_squares
from streampca.layout.data import Data
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.pairing import own_name, paired
from streampca.models.coupled import Coupled, Side
from streampca.models.pca import Model
from streampca.models.plan import refuse_by_shape
from streampca.models.projector import Projector
from streampca.models.solve import fit_matrix, with_samples
from streampca.models.training import (
    input_paths,
    problem_of,
    reading_both,
    refuse_mixed_units,
    training_matrix,
)
from streampca.options import CoupleOptions, FitOptions, parse
from streampca.signatures import FitKeywords, spelled_out
from streampca.solvers.joint import Joint, Task, joint_covariance, joint_route

_SAMPLES_PER_LEADING, _MOST_LEADING = 10, 100
"""With so many samples for each component of a side, chance alone correlates at about 0.6."""
_FEW_FEATURES = 512
"""Even the Krylov solver finds all the components of so few."""


def for_each_side(options: FitOptions) -> list[FitOptions]:
    """`weights` and `area` may be a pair, with one for x and one for y."""

    def of_side(given: object, side: int) -> object:
        if not isinstance(given, tuple | list) or len(given) != 2:
            return given
        is_pair = not all(isinstance(each, Number | list) for each in given)
        return given[side] if is_pair else given

    names = options.model_fields_set & {"weights", "area"}
    return [
        options.model_copy(update={name: of_side(getattr(options, name), side) for name in names})
        for side in (0, 1)
    ]


def _refuse_options(options: FitOptions) -> None:
    if not isinstance(options.n_components, int | None):
        raise OptionError("mca and cca take n_components as a count, or None for all.")
    if options.scale == "noise" or options.noise is not None:
        raise OptionError('mca and cca estimate no noise. Use scale="std", or `weights`.')


def _leading(
    given: tuple[int, ...] | None, k: int | None, asked: list[Wanted], has_all: bool
) -> list[int | None]:
    """For each side, how many of its components `cca` works on. None is all."""
    features, dof = sum(each.features for each in asked), asked[0].dof
    if given is None and features <= dof / 2 and (has_all or features <= _FEW_FEATURES):
        return [None, None]
    usual = max(min(int(dof) // _SAMPLES_PER_LEADING, _MOST_LEADING), k or 1)
    counts = [min(n, x.features, x.rank) for n, x in zip(given or (usual,) * 2, asked, strict=True)]
    if sum(counts) > dof:
        raise OptionError(
            f"With {counts[0]} and {counts[1]} components but only {dof:g} independent samples, "
            f"cca would find perfect correlations in any data. Ask for {int(dof) // 4 or 1} or "
            "fewer, as n_components and as n_leading."
        )
    return [None if n == each.features else n for n, each in zip(counts, asked, strict=True)]


def _pairs(
    joint: Joint, k: int | None, chosen: bool
) -> tuple[Pairs, float, tuple[int, int] | None]:
    """With the sum of all the squared singular values, and the components that were used."""
    if not joint.leading:
        pairs = by_covariance(joint.own, joint.cross, k or min(joint.cross.shape))
        return pairs, sum_of_squares(joint.cross) if joint.complete else np.nan, None
    white = list(map(whitening, joint.own, joint.leading))
    counts = white[0].shape[1], white[1].shape[1]
    if any(joint.leading) and not chosen:
        log.warning(
            "cca works on the leading %s and %s components. `n_leading` sets them.", *counts
        )
    pairs = by_correlation(joint.own, joint.cross, white, k or min(counts))
    squares = sum_of_squares(np.dot(white[0].T, np.dot(joint.cross, white[1])))
    return pairs, squares, counts if any(joint.leading) else None


def _filled(side: LabelledMatrix, options: FitOptions) -> tuple[LabelledMatrix, Model]:
    """The side with its gaps estimated as it is read, and the model that does so."""
    filler, _ = fit_matrix(side, options.model_copy(update={"n_components": "auto"}))
    whole = LabelledMatrix.over(wrap(filler.fill(side.data)), side.space, options.memory)
    return replace(side, matrix=replace(side.matrix, variables=whole.matrix.variables)), filler


def both_sides(x: Data, y: Data, options: FitOptions) -> tuple[LabelledMatrix, LabelledMatrix]:
    """As matrices with the same samples, weights and groups."""
    _refuse_options(options)
    x, options, second = paired(x.with_lengths(), y.with_lengths(), options)
    first = training_matrix({"x": x}, options)
    second = second.adding(**first.matrix.extras)
    grouping, timeline = first.grouping, first.timeline
    grouping = grouping and replace(grouping, name=own_name(grouping.name, second))
    timeline = timeline and replace(timeline, name=own_name(timeline.name, second))
    return first, replace(second, grouping=grouping, timeline=timeline)


def task_of(sides: tuple[LabelledMatrix, ...], options: list[FitOptions]) -> Task:
    problems = []
    for name, side, own in zip("xy", sides, options, strict=True):
        try:
            problem = problem_of(side, own)
        except (OptionError, DataError) as error:
            pair = 'For one side alone, give a pair such as ("coslat", None).'
            raise type(error)(f"In {name}: {error} {pair}") from None
        problems.append(replace(problem, missing="raise") if own.missing == "fill" else problem)
        refuse_mixed_units(side.space, own)
        refuse_by_shape(side.matrix, problem)
    return Task((sides[0].matrix, sides[1].matrix), (problems[0], problems[1]))


def coupling_passes(x: Data, y: Data, options: FitOptions) -> tuple[Pass, ...]:
    """Over both sides, but for those that estimate gaps."""
    own = for_each_side(options)
    return joint_route(task_of(both_sides(x, y, own[0]), own), options.solver).passes


def couple(x: object, y: object, options: FitOptions, how: CoupleOptions) -> Coupled:
    own, k = for_each_side(options), options.n_components
    sides = both_sides(wrap(as_column(x), own[0].names), wrap(as_column(y), own[1].names), own[0])
    assert isinstance(k, int | None)
    inputs, fillers = input_paths(sides[0]) + input_paths(sides[1]), list[Model | None]([None] * 2)
    if options.missing == "fill":
        (first, fillers[0]), (second, fillers[1]) = map(_filled, sides, own)
        sides = first, second
    task = task_of(sides, own)
    if how.method == "cca":
        task = replace(task, leading=partial(_leading, how.n_leading, k))
    with reading_both(*sides):
        joint = joint_covariance(task, joint_route(task, options.solver))
        pairs, squares, leading = _pairs(joint, k, chosen=how.n_leading is not None)
        if k and (most := len(pairs.singular_values)) < k:
            raise OptionError(f"These data have only {most} pairs. Ask for that many or fewer.")
        lifted = [
            np.vsplit(lift(np.hstack([each.weights, each.patterns])).T, 2)
            for lift, each in zip(joint.lifts, pairs.sides, strict=True)
        ]

    # x has the sign that components have, and y follows it.
    signs = np.where(np.vecdot(oriented(lifted[0][1].copy()), lifted[0][1]) < 0, -1, 1)[:, None]
    found = []
    for number, side in enumerate(sides):
        (vectors, loadings), variance = lifted[number], pairs.sides[number].variance
        basis, grouping = with_samples(joint.bases[number], side.grouping, joint.summaries[number])
        basis = replace(
            basis, vectors=vectors * signs, variance=variance, gains=np.ones(len(signs))
        )
        missing = task.problems[number].missing
        projector = Projector(basis, side.space, grouping, missing, options.memory, side.timeline)
        found.append(Side(projector, loadings * signs, fillers[number]))
    total = joint.summaries[0].sums.total
    made = record(inputs, settings_of(options) | how.given)
    figures = pairs.singular_values, squares, int(total) if total.is_integer() else total, leading
    return Coupled(how.method, (found[0], found[1]), *figures, made, inputs)


@spelled_out(FitKeywords, FitOptions)
def mca(
    x: DataLike, y: DataLike, n_components: int | None = None, **options: Unpack[FitKeywords]
) -> Coupled:
    """Find the pairs of patterns whose scores have the most covariance.

    Maximum covariance analysis runs now. Tall data is read once and wide data twice.

    Parameters
    ----------
    x, y : array, frame, xarray object or path
        They may have different grids. Samples are matched by label, and those that only one has
        are left out.
    n_components : int, optional
        How many pairs. By default, all.
    sample_dims, feature_dims, sample_weights
        As for `fit`, and as x has them.
    center, detrend, scale, missing, solver, memory
        As for `fit`, for both sides.
    area, weights
        As for `fit`, for both sides; or a pair such as ``("coslat", None)``.
    noise
        Does not apply.

    Returns
    -------
    Coupled

    Examples
    --------
    >>> import streampca as spca
    >>> x = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
    >>> spca.mca(x, [[1], [-1], [0], [0]], 1).singular_values.values.round(3)
    array([6.667])
    """
    checked = parse(FitOptions, {"n_components": n_components, **options})
    return couple(x, y, checked, CoupleOptions(method="mca"))


@spelled_out(FitKeywords, FitOptions)
def cca(
    x: DataLike,
    y: DataLike,
    n_components: int | None = None,
    *,
    n_leading: int | tuple[int, int] | None = None,
    **options: Unpack[FitKeywords],
) -> Coupled:
    """Find the pairs of patterns whose scores correlate most.

    Canonical correlation analysis runs now. Tall data is read once and wide data twice.

    Parameters
    ----------
    x, y, n_components
        As for `mca`.
    n_leading : int or a pair, optional
        Work within so many principal components of each side. By default all features are used
        if there are twice as many samples; otherwise a component for every 10 samples, up to 100.
    sample_dims, feature_dims, center, detrend, scale, area, weights, sample_weights
        As for `mca`.
    noise, missing, solver, memory
        As for `mca`.

    Returns
    -------
    Coupled
        Its `n_leading` says how many components were used.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> spca.cca(x, x @ [[1], [0], [2]]).correlations.values.round(6)
    array([1.])
    """
    checked = parse(FitOptions, {"n_components": n_components, **options})
    return couple(x, y, checked, parse(CoupleOptions, {"method": "cca", "n_leading": n_leading}))
