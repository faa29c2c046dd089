"""`regress`: principal component regression, cross-validated for every number of components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.budget import budget
from streampca.engine.matrix import Axes, Matrix, PerSample, Variable
from streampca.engine.passes import Pass
from streampca.engine.source import source_of
from streampca.errors import DataError, OptionError
from streampca.io.containers import DataLike, as_column, is_path, wrap
from streampca.io.origins import inputs_of
from streampca.kernels.buffers import Array
from streampca.layout.data import Data, only_array
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.pairing import paired
from streampca.layout.space import Space, coordinate, find_space
from streampca.layout.weights import per_sample
from streampca.models.cross_validation import joint_summaries, merged, regressed, validation_errors
from streampca.models.known_noise import setting_of
from streampca.models.modes import by_component
from streampca.models.pca import Model
from streampca.models.regression import Regression
from streampca.models.solve import model_of, plan_fit
from streampca.models.training import (
    input_paths,
    problem_of,
    reading,
    reading_both,
    training_matrix,
)
from streampca.models.wide_validation import regress_wide
from streampca.options import FitOptions, RegressOptions, parse
from streampca.signatures import RegressKeywords, spelled_out
from streampca.solvers.planner import allows_moments

_MOST_TARGETS, _FEW_FEATURES = 256, 2048
"""So many go into the joint moments, whatever the number of samples."""
_WIDE_PASSES = 5
"""About so often are the features read if they do not."""


@dataclass(frozen=True)
class _Setup:
    """A regression before any value is read."""

    training: LabelledMatrix
    options: FitOptions
    folds: int
    values: PerSample | None = None
    """The targets (samples…) or (samples…, target), unless they are a field."""
    labels: Array | None = None
    field: LabelledMatrix | None = None

    @property
    def targets(self) -> Matrix:
        if self.field:
            return self.field.matrix
        assert self.values is not None
        values, count = self.values, len(self.training.space.sample_dims)
        values = values if values.ndim > count else values[..., None]
        variable = Variable(source_of(values), Axes(tuple(range(count)), (count,)))
        return Matrix((variable,), memory=self.options.memory)

    @property
    def _has_few_targets(self) -> bool:
        """And no mask, as far as the first samples tell."""
        if self.values is None or self.labels is None:
            return self.values is not None
        if len(self.labels) > _MOST_TARGETS:
            return False
        head = np.asarray(self.values[:1] if self.values.ndim > 2 else self.values[:64])
        absent = np.isnan(head).reshape(-1, len(self.labels)).all(axis=0)
        if not absent.any() or len(self.labels) == 1:
            return True
        return not np.isnan(self.values[..., absent]).reshape(-1, absent.sum()).all(axis=0).any()

    def only_pass(self) -> Pass | None:
        """That for the joint moments of every fold, unless those are too large to be worth it."""
        training, options, m = self.training, self.options, self.training.space.size
        held = (self.folds + 3) * 8 * m * m
        fits = held + 4 * 8 * m * m <= budget(options.memory, local=True).most
        if not (fits and allows_moments(options.solver) and self._has_few_targets):
            return None
        scaled = options.scale is not None  # Only moments find each fold's own scales.
        if not (
            scaled or m <= _FEW_FEATURES or plan_fit(training, options)[1].solver == "covariance"
        ):
            return None
        matrix = replace(training.matrix, memory=options.memory and max(options.memory - held, 1))
        one_pass = options.model_copy(update={"solver": "covariance"})
        _, plan = plan_fit(replace(training, matrix=matrix), one_pass)
        return replace(plan.steps[0], purpose="regressing")


def _names_in(y: object) -> list[str]:
    listed = isinstance(y, list) and y and all(isinstance(name, str) for name in y)
    return list(y) if listed else [y] if isinstance(y, str) else []  # type: ignore[call-overload]


def _as_given(y: object, data: Data, space: Space) -> object:
    """The targets themselves, for their names or their path."""
    dataset, names = data.dataset, _names_in(y)
    is_file = is_path(y) and not isinstance(y, list) and "." in str(y)
    if is_file and str(y) not in dataset.coords:
        opened = wrap(y)
        if opened.several:
            return opened.dataset
        array = only_array(opened.dataset)
        return array.data if opened.plain and set(array.coords) <= {"feature"} else array
    columns = {name: coordinate(dataset, name, "y") for name in names}
    if isinstance(y, str):
        return columns[y].reset_coords(drop=True)
    if columns:
        return xr.Dataset({name: x.variable for name, x in columns.items()}).to_dataarray("target")
    if (
        data.kind != "frame"
        and isinstance(y, pd.Series | pd.DataFrame)
        and len(space.sample_dims) == 1
    ):
        if isinstance(y.index, pd.RangeIndex):
            return y
        table = only_array(wrap(as_column(y)).dataset)
        return table.isel(feature=0, drop=True) if y.ndim == 1 else table
    return data.in_own_order(y, "y")


def _is_field(y: object, space: Space) -> bool:
    return isinstance(y, xr.Dataset) or getattr(y, "ndim", 0) > len(space.sample_dims) + 1


def _has_own_labels(y: object, space: Space) -> bool:
    """Whether its samples are to be matched with the data's, and not spread over them."""
    if not isinstance(y, xr.DataArray) or not y.ndim:
        return False
    return len(space.sample_dims) == 1 or set(space.sample_dims) <= set(y.dims)


def _set_up(data: Data, y: object, options: FitOptions, folds: int) -> _Setup:
    if options.center is not True or options.detrend or options.missing == "fill":
        raise OptionError(
            'regress fits each fold about its own mean, so `center`, `detrend` and missing="fill" '
            "do not apply. Regress on the scores of a model fitted with them."
        )
    space = find_space(data, options)
    y, values, labels, field = _as_given(y, data, space), None, None, None
    if (is_field := _is_field(y, space)) or _has_own_labels(y, space):
        data, options, field = paired(data, wrap(y).with_lengths(), options)
        if not is_field:
            array = only_array(field.dataset).transpose(*field.space.sample_dims, ...)
            values, field = array.data.astype(np.float64), None
            labels = array[array.dims[-1]].values if array.ndim > len(space.sample_dims) else None
    training = training_matrix({"the data": data}, options)
    if training.matrix.geometry.n < max(folds, 3):
        raise DataError(f"regress needs at least {max(folds, 3)} samples. Lower `folds`.")
    if field is None and values is None:
        values = per_sample(y, data.dataset, space, "y", trailing=True)
        if values.ndim > len(space.sample_dims) and isinstance(y, xr.DataArray):
            labels = y[next(dim for dim in y.dims if dim not in space.sample_dims)].values
        elif values.ndim > len(space.sample_dims):
            labels = np.asarray(getattr(y, "columns", range(values.shape[-1])))
    return _Setup(training, options, folds, values, labels, field)


def _from_moments(setup: _Setup, step: Pass) -> tuple[Model, Array, Array, Array]:
    training, options = setup.training.adding(targets=setup.values), setup.options
    problem, m = problem_of(training, options), training.space.size
    setting = setting_of(problem, options, training.dataset, training.space)
    with reading(training):
        parts = joint_summaries(training.matrix, step, problem, setup.folds)
        whole = merged(parts, problem)
        found, slopes = regressed(whole, m, setting)
    errors = (
        validation_errors(parts, whole, m, len(slopes), setting) if len(slopes) else np.zeros(0)
    )
    model = model_of(found, training.space, None, options, input_paths(training))
    return model, slopes, whole.sums.means[0, m:], errors


def regression_passes(data: Data, y: object, options: FitOptions, folds: int) -> list[Pass]:
    setup = _set_up(data, y, options, folds)
    if step := setup.only_pass():
        return [step]
    step = plan_fit(setup.training, setup.options)[1].steps[0]
    return [replace(step, purpose="regressing", rounds=_WIDE_PASSES, until="all folds are fitted")]


def regress_data(data: Data, y: object, options: FitOptions, folds: int) -> Regression:
    setup = _set_up(data, y, options, folds)
    if step := setup.only_pass():
        model, slopes, means, errors = _from_moments(setup, step)
    else:
        with reading_both(setup.training, setup.field):
            found = regress_wide(setup.training, setup.options, setup.targets, folds)
        model, slopes, means, errors = found
    if not len(slopes):
        raise OptionError("No component stands above the noise. Give n_components as a number.")
    if setup.field:
        model = replace(model, inputs=(*model.inputs, *inputs_of(setup.field.dataset)))
    space, best = setup.field.space if setup.field else None, int(errors.argmin()) + 1
    return Regression(
        by_component(errors, "cv_rmse"), best, model, slopes, means, setup.labels, space
    )


@spelled_out(RegressKeywords, FitOptions)
def regress(
    data: DataLike,
    y: DataLike | Sequence[str],
    *,
    folds: int = 5,
    **options: Unpack[RegressKeywords],
) -> Regression:
    """Regress `y` on the first 1, 2, … components, and cross-validate each.

    It runs now, in one pass. Wide data, or a field as the target, takes about five.

    Parameters
    ----------
    data : array, frame, xarray object or path
        As for `fit`.
    y : array, xarray object, path, name or list of names
        (samples…), (samples…, target) for several targets, or a field (samples…, features…).
        Names are those of variables, coordinates or columns. Targets without any value are a mask.
        Samples that lack one of the others are left out.
    folds : int
        Folds are contiguous runs of samples. The components are fitted anew in each.
    n_components : int, float, "auto" or None
        The most that are tried.
    sample_dims, feature_dims, scale, area, weights, sample_weights, noise, solver, memory
        As for `fit`.
    center, detrend, missing
        As for `fit`, but without groups, a trend and "fill".

    Returns
    -------
    Regression

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
    >>> spca.regress(x, x @ [1, 0, 2]).n_components
    3
    """
    folds, checked = parse(RegressOptions, {"folds": folds}).folds, parse(FitOptions, options)
    given = wrap(data, [*_names_in(y), *checked.names]).with_lengths()
    return regress_data(given, y, checked, folds)
