"""`regress`: principal component regression for every number of components, from one pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.budget import LIBRARIES, budget
from streampca.engine.matrix import PerSample
from streampca.engine.passes import Pass
from streampca.engine.progress import spelled
from streampca.engine.projection import scores_of
from streampca.errors import BudgetError, DataError, OptionError
from streampca.io.containers import DataLike, is_path, wrap
from streampca.kernels.buffers import Array
from streampca.layout.data import Labelled, Result
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import coordinate
from streampca.layout.weights import per_sample
from streampca.models.cross_validation import joint_summaries, merged, regressed, validation_errors
from streampca.models.known_noise import setting_of
from streampca.models.pca import Model
from streampca.models.solve import model_of, plan_fit
from streampca.models.training import input_paths, problem_of, reading, training_matrix
from streampca.options import FitOptions, RegressOptions, parse
from streampca.signatures import RegressKeywords, spelled_out
from streampca.solvers.planner import allows_moments


@dataclass(frozen=True, eq=False)
class Regression:
    """A regression on principal components. Made by `regress`.

    Attributes
    ----------
    cv_rmse : xarray.DataArray
        (component) for 1, 2, … components: the root of the folds' mean squared errors, averaged.
    n_components : int
        The number with the least `cv_rmse`.
    model : Model
        The components, fitted on all the samples.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
    >>> spca.regress(x, x @ [1, 0, 2]).coefficients.values.round(6) + 0
    array([1., 0., 2.])
    """

    cv_rmse: xr.DataArray
    n_components: int
    model: Model
    slopes: Array
    """(component, target)"""
    target_mean: Array
    targets: Array | None
    """The labels of several targets, or None for one."""
    names: tuple[str, ...] = ()
    """The columns of the data that held the targets."""

    @property
    def coefficients(self) -> Labelled:
        """(features…) or (target, features…): the change in the prediction per unit of each."""
        basis = self.model.basis.truncate(self.n_components)
        values = np.dot(self.slopes[: self.n_components].T, basis.vectors) * basis.factor
        if self.targets is None:
            return self.model.space.label(values[0], units=False)
        return self.model.space.label(values, {"target": self.targets}, units=False)

    def predict(self, data: DataLike, n_components: int | None = None) -> Result | pd.Series:
        """Predict the targets of other samples.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the features of the fit. Targets among them are ignored.
        n_components : int, optional
            How many to use. By default, the number that cross-validation chose.

        Returns
        -------
        predictions
            (samples…), or (samples…, target) for several targets. Computed for data in memory;
            otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
        >>> spca.regress(x, x @ [1, 0, 2]).predict([[1, 1, 1]]).round(6)
        array([3.])
        """
        projector = self.model.truncate(n_components or self.n_components).projector
        basis, slopes = projector.basis, self.slopes[: len(projector.basis.variance)]
        # The prediction is itself a projection, on one direction per target.
        vectors, variance = np.dot(slopes.T, basis.vectors), np.dot(basis.variance, slopes**2)
        projector = replace(projector, basis=replace(basis, vectors=vectors, variance=variance))
        labelled, projection = projector.applied_to(wrap(data).without(*self.names))
        values = scores_of(labelled.tiles, projection) + self.target_mean
        if self.targets is not None:
            return labelled.per_sample(values, "prediction", "target", self.targets)
        if labelled.data.kind in ("array", "dask"):
            return values[..., 0]
        result: pd.DataFrame = labelled.per_sample(values, "prediction", "target", np.arange(1))
        if isinstance(result, xr.DataArray):
            return result.isel(target=0, drop=True)
        return result[0].rename("prediction")

    def __repr__(self) -> str:
        best = float(self.cv_rmse[self.n_components - 1])
        count = f"{self.n_components} of {len(self.cv_rmse)} components"
        return f"Regression: best with {count}, cv_rmse {best:.6g}"


def regression_pass(training: LabelledMatrix, options: FitOptions, folds: int) -> Pass:
    """That of a fit, in the memory that the folds' moments and their sums leave."""
    if (
        options.center is not True
        or options.missing == "fill"
        or not allows_moments(options.solver)
    ):
        raise OptionError(
            'regress works from the covariance in one pass, so `center`, missing="fill" and the '
            "wide solvers do not apply. Regress on the scores of a model fitted with them."
        )
    if training.scenes or training.matrix.geometry.n < max(folds, 3):
        raise DataError(
            f"regress needs one array with at least {max(folds, 3)} samples. "
            "Join the data or lower `folds`."
        )
    square, room = 8 * training.space.size**2, budget(options.memory, local=True)
    held = (folds + 3) * square
    if (need := held + 4 * square) > room.most:
        raise BudgetError(
            f"Regressing in {folds} folds needs about {spelled(LIBRARIES + need)}, and "
            f"{spelled(room.ceiling)} is allowed. Lower `folds` or raise `memory`."
        )
    matrix = replace(training.matrix, memory=options.memory and max(options.memory - held, 1))
    one_pass = options.model_copy(update={"solver": "covariance"})
    _, plan = plan_fit(replace(training, matrix=matrix), one_pass)
    return replace(plan.steps[0], purpose="regressing")


def _names_in(y: object) -> list[str] | None:
    return y if isinstance(y, list) and all(isinstance(name, str) for name in y) else None


def _targets_of(y: object, training: LabelledMatrix) -> tuple[PerSample, Array | None]:
    """The targets, shaped like the samples, and their labels if they have a further axis."""
    dataset, sample_dims = training.dataset, training.space.sample_dims
    if (names := _names_in(y)) is not None:
        columns = {name: coordinate(dataset, name, "y").variable for name in names}
        y = xr.Dataset(columns).to_dataarray("target")
    targets = per_sample(y, dataset, training.space, "y", trailing=True)
    if targets.ndim == len(sample_dims):
        return targets, None
    if isinstance(y, xr.DataArray):
        return targets, y[next(dim for dim in y.dims if dim not in sample_dims)].values
    return targets, np.asarray(getattr(y, "columns", range(targets.shape[-1])))


def regress_matrix(
    training: LabelledMatrix, options: FitOptions, y: object, folds: int
) -> Regression:
    step, problem = regression_pass(training, options, folds), problem_of(training, options)
    setting = setting_of(problem, options, training.dataset, training.space)
    targets, labels = _targets_of(y, training)
    training, m = training.adding(targets=targets), training.space.size
    with reading(training):
        parts = joint_summaries(training.matrix, step, problem, folds)
        whole = merged(parts, problem)
        found, slopes = regressed(whole, m, setting)
    if not len(slopes):
        raise OptionError("No component stands above the noise. Give n_components as a number.")
    rmse = validation_errors(parts, whole, m, len(slopes), setting)
    return Regression(
        xr.DataArray(rmse, {"component": np.arange(1, len(rmse) + 1)}, ["component"], "cv_rmse"),
        int(rmse.argmin()) + 1,
        model_of(found, training.space, None, options, input_paths(training)),
        slopes,
        whole.sums.means[0, m:],
        labels,
    )


@spelled_out(RegressKeywords, FitOptions)
def regress(
    data: DataLike,
    y: DataLike | Sequence[str],
    *,
    folds: int = 5,
    **options: Unpack[RegressKeywords],
) -> Regression:
    """Regress `y` on the first 1, 2, … components, and cross-validate each. One pass, now.

    Parameters
    ----------
    data : array, frame, xarray object or path
        As for `fit`. Its covariance must fit in memory once for each fold.
    y : array, path, name or list of names
        (samples…), or (samples…, target) for several targets. Names are those of variables,
        coordinates or columns. Samples whose target is NaN are left out.
    folds : int
        Folds are contiguous runs of samples. The components are fitted anew in each.
    n_components : int, float, "auto" or None
        The most that are tried.
    sample_dims, feature_dims, scale, weights, sample_weights, noise, memory
        As for `fit`.
    center, missing, solver
        As for `fit`, but without groups, "fill" and the wide solvers.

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
    names = _names_in(y) or ([y] if isinstance(y, str) else [])
    given = wrap(data).with_lengths().without(*names)
    targets: object = y
    if is_path(y) and not _names_in(y) and str(y) not in given.dataset.coords and "." in str(y):
        (array,) = wrap(y).dataset.data_vars.values()
        targets = array.data
    training = training_matrix({"the data": given}, checked)
    found = regress_matrix(training, checked, given.in_own_order(targets, "y"), folds)
    return replace(found, names=tuple(names))
