"""Principal component regression for every number of components, from one pass."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine import projection
from streampca.engine.executor import budget
from streampca.engine.folds import sweep
from streampca.engine.matrix import Tile
from streampca.engine.planner import LIBRARIES, Plan, spelled
from streampca.errors import BudgetError, DataError, OptionError
from streampca.io.containers import is_path, wrap
from streampca.kernels.block_summary import Recipe, product_rows, summarise
from streampca.kernels.buffers import Array, dense, order_of, runs
from streampca.kernels.sums import BadValue, Sums, empty, merge, take
from streampca.layout.weights import coordinate, per_sample
from streampca.models.fit import checked_plan, model_of
from streampca.models.pca import Model
from streampca.models.projector import bind
from streampca.models.training import Setup, set_up
from streampca.options import FitOptions, RegressOptions, parse
from streampca.solvers import covariance
from streampca.solvers.problem import Problem, Solution


@dataclass(frozen=True, eq=False)
class Regression:
    """The result of `regress`."""

    cv_rmse: xr.DataArray
    """Entry i is for i + 1 components: the root of the folds' mean squared errors, averaged."""
    n_components: int
    """The number with the least `cv_rmse`."""
    model: Model
    """Fitted on all the samples."""
    slopes: Array
    """(component, target)"""
    target_mean: Array
    targets: Any
    """The labels of several targets, or None for one."""
    names: tuple[str, ...] = ()
    """The columns of the data that held the targets."""

    @property
    def coefficients(self) -> Any:
        """The change in the prediction per unit of each feature."""
        basis = self.model.basis.truncate(self.n_components)
        values = np.dot(self.slopes[: self.n_components].T, basis.vectors) * basis.factor
        if self.targets is None:
            return self.model.space.label(values[0], units=False)
        return self.model.space.label(values, {"target": self.targets}, units=False)

    def predict(self, data: Any, n_components: int | None = None) -> Any:
        """Predictions shaped like the samples, with a last axis `target` if there are several."""
        model = self.model.truncate(n_components or self.n_components)
        # The prediction is itself a projection, on one direction per target.
        vectors = np.dot(self.slopes[: model.n_components].T, model.basis.vectors)
        variance = np.dot(model.basis.variance, self.slopes[: model.n_components] ** 2)
        basis = replace(model.basis, vectors=vectors, variance=variance)
        bound = bind(replace(model, basis=basis), wrap(data).without(*self.names))
        values = projection.scores_of(*bound.operands) + self.target_mean
        labels = np.arange(1) if self.targets is None else self.targets
        result = bound.per_sample(values, "prediction", "target", labels)
        if self.targets is not None:
            return result
        if bound.data.kind.endswith("frame"):
            return result[0].rename("prediction")
        return (
            result.isel(target=0, drop=True) if isinstance(result, xr.DataArray) else result[..., 0]
        )

    def __repr__(self) -> str:
        best = float(self.cv_rmse[self.n_components - 1])
        count = f"{self.n_components} of {len(self.cv_rmse)} components"
        return f"Regression: best with {count}, cv_rmse {best:.6g}"


@dataclass(frozen=True)
class _Joint:
    """The step that gives the `Sums` of features and targets side by side, per fold."""

    recipe: Recipe
    edges: Array

    def __call__(self, tiles: Iterable[Tile]) -> dict[int, Sums]:
        found: dict[int, Sums] = {}
        for tile in tiles:
            n, m = tile.values.shape
            first, last = tile.samples[np.array([0, n - 1])] if n else (0, 0)
            cuts = np.where(self.edges > last, n, 0)
            for at in np.flatnonzero((first < self.edges) & (self.edges <= last)):
                cuts[at] = bisect_left(range(n), self.edges[at], key=tile.samples.__getitem__)
            for fold, (start, stop) in enumerate(pairwise(cuts)):
                for run in runs(stop - start, 4 * product_rows(m)):
                    part = self._summarise(tile, slice(start + run.start, start + run.stop))
                    found[fold] = (
                        merge(found[fold], part, self.recipe.missing) if fold in found else part
                    )
        return found

    def _summarise(self, tile: Tile, rows: slice) -> Sums:
        values, targets = dense(tile.values[rows]), tile.extras["targets"][rows]
        (n, m), targets = values.shape, targets.reshape(len(values), -1)
        joint = np.empty((n, m + targets.shape[1]), order="F" if m < 8 else order_of(values))
        joint[:, :m], joint[:, m:] = values, targets
        weights = None if tile.weights is None else tile.weights[rows]
        # A sample without a target, or without any feature, teaches nothing.
        blank = np.isnan(targets).any(axis=1)
        if len(suspects := np.flatnonzero(np.isnan(joint[:, 0]))):
            blank[suspects] |= np.isnan(values[suspects]).all(axis=1)
        if blank.any():
            weights = ~blank * (1.0 if weights is None else weights)
        try:
            sums = summarise(joint, self.recipe, weights)
        except BadValue as bad:
            if bad.feature >= m:
                raise DataError("y has infinite values. Replace them with NaN.") from None
            sample = int(tile.samples[rows.start + bad.sample])
            raise BadValue(bad.kind, sample, bad.feature, bad.features) from None
        return replace(sums, first=int(tile.samples[rows.start + sums.first]))


def _fitted(joint: Sums, m: int, problem: Problem) -> tuple[Solution, Array]:
    """The basis, and the slope of each target on each score. Scores are uncorrelated."""
    found = covariance.from_sums(take(joint, np.arange(m)), problem)
    basis = found.basis
    with_targets = np.dot(basis.vectors * basis.factor, joint.scatter[:m, m:]) / (joint.total - 1)
    return found, with_targets * basis.whitening[:, None] ** 2


def _errors(train: Sums, test: Sums, m: int, problem: Problem) -> Array:
    """Mean squared error on `test` for each number of components, from its moments alone."""
    found, slopes = _fitted(train, m, problem)
    delta = ((test.shift - train.shift) + (test.offset - train.offset))[0]
    second = test.scatter / test.total + np.outer(delta, delta)
    directions = found.basis.vectors * found.basis.factor
    among = np.dot(directions, np.dot(second[:m, :m], directions.T)) * np.dot(slopes, slopes.T)
    steps = among.diagonal() + 2 * np.tril(among, -1).sum(axis=1)
    steps -= 2 * (slopes * np.dot(directions, second[:m, m:])).sum(axis=1)
    return np.maximum(second[m:, m:].trace() + np.cumsum(steps), 0) / slopes.shape[1]


def _plan(setup: Setup, folds: int) -> Plan:
    """The plan of a fit, in the memory that the folds' moments and their sums leave."""
    memory, square = setup.options.memory, 8 * setup.space.size**2
    held, room = (folds + 3) * square, budget(memory, local=True)
    if (need := held + 4 * square) > room.most:
        raise BudgetError(
            f"Regressing in {folds} folds needs about {spelled(LIBRARIES + need)}, and "
            f"{spelled(room.ceiling)} is allowed. Lower `folds` or raise `memory`."
        )
    changes = {"solver": "covariance", "memory": memory and max(memory - held, 1)}
    return checked_plan(replace(setup, options=setup.options.model_copy(update=changes)))


def regress_setup(setup: Setup, y: Any, folds: int) -> Regression:
    options, m, n = setup.options, setup.space.size, setup.matrix.geometry.n
    if (
        options.center is not True
        or options.missing == "fill"
        or options.solver in ("gram", "krylov")
    ):
        raise OptionError(
            'regress works from the covariance in one pass, so `center`, missing="fill" and the '
            "wide solvers do not apply. Regress on the scores of a model fitted with them."
        )
    if len(setup.scenes) > 1 or n < max(folds, 3):
        raise DataError(
            f"regress needs one array with at least {max(folds, 3)} samples. "
            "Join the data or lower `folds`."
        )
    (arranged,) = setup.scenes.values()
    if isinstance(y, list) and all(isinstance(name, str) for name in y):
        columns = {name: coordinate(arranged, name, "y").variable for name in y}
        y = xr.Dataset(columns).to_dataarray("target")
    targets = per_sample(y, arranged, "y", trailing=True)
    several = targets.ndim > len(arranged.sample_sizes)
    labels = np.arange(targets.shape[-1] if several else 1)
    if hasattr(type(y), "columns"):
        labels = np.asarray(y.columns)
    elif isinstance(y, xr.DataArray) and several:
        labels = y[next(dim for dim in y.dims if dim not in arranged.sample_sizes)].values

    plan = _plan(setup, folds)
    edges = np.cumsum([0, *(n // folds + (fold < n % folds) for fold in range(folds))])
    step, parts = _Joint(setup.problem.recipe(), edges), [empty(m + len(labels))] * folds

    def add(_: int, found: dict[int, Sums]) -> None:
        for fold, sums in found.items():
            parts[fold] = both(parts[fold], sums)

    def both(a: Sums, b: Sums) -> Sums:
        return merge(a, b, options.missing)

    matrix = setup.matrix.adding(targets=targets).tiled(plan.tiling)
    with replace(setup, matrix=matrix).reading():
        sweep(matrix, plan.threads, plan.segment, lambda _: step, add)
        whole = reduce(both, parts)
        found, slopes = _fitted(whole, m, setup.problem)
    if not (k := len(slopes)):
        raise OptionError("No component stands above the noise. Give n_components as a number.")
    errors = []
    for fold, test in enumerate(parts):
        train = reduce(both, parts[:fold] + parts[fold + 1 :])
        if test.total and (test.seen == whole.seen).all() | (options.missing == "drop_features"):
            count = max(min(k, train.samples - train.dropped - 1), 1)
            errors.append(
                _errors(
                    replace(train, gappy=whole.gappy), test, m, replace(setup.problem, count=count)
                )
            )
    k = min(map(len, errors))
    rmse = np.sqrt(np.mean([each[:k] for each in errors], axis=0))
    return Regression(
        xr.DataArray(rmse, {"component": np.arange(1, k + 1)}, ["component"], "cv_rmse"),
        int(rmse.argmin()) + 1,
        model_of(found, setup.space, None, options, setup.inputs),
        slopes,
        (whole.shift + whole.offset)[0, m:],
        labels if several else None,
    )


def regress(data: Any, y: Any, *, folds: int = 5, **options: Any) -> Regression:
    """Regress `y` on the first 1, 2, … components, and cross-validate each, in one pass.

    Parameters
    ----------
    y
        One value per sample, or several along a last axis: an array, a path, or the names of
        variables, coordinates or columns. Samples whose target is NaN are left out.
    folds
        Folds are contiguous runs of samples. The components are fitted anew in each.
    **options
        Those of `fit`. `n_components` is the most that are tried.
    """
    folds, checked = parse(RegressOptions, {"folds": folds}).folds, parse(FitOptions, options)
    given = wrap(data).with_lengths()
    named = y if isinstance(y, list) and all(isinstance(name, str) for name in y) else [y]
    given = given.without(*named)
    if is_path(y) and named is not y and str(y) not in given.dataset.coords and "." in str(y):
        (y,) = wrap(y).dataset.data_vars.values()
        y = y.data
    found = regress_setup(set_up({"the data": given}, checked), given.matched(y, "y"), folds)
    return replace(found, names=tuple(name for name in named if isinstance(name, str)))
