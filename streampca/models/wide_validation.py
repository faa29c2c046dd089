"""Regression and its cross-validation where the features or the targets are too many for moments.

The features' samples are held in a few coordinates, in which each fold is fitted anew. The targets
are only ever multiplied by scores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.matrix import Matrix
from streampca.errors import DataError
from streampca.kernels.buffers import Array, runs
from streampca.kernels.coupling import strongest
from streampca.kernels.spectrum import sum_of_squares
from streampca.layout.labelled import LabelledMatrix
from streampca.models.cross_validation import fold_edges, mean_errors, squared_errors
from streampca.models.pca import Model
from streampca.models.plan import plan_of
from streampca.models.solve import fit_matrix, plan_fit
from streampca.models.training import problem_of
from streampca.options import FitOptions
from streampca.solvers.coordinates import Coordinates, on_same_samples
from streampca.solvers.gram import gram_of
from streampca.solvers.interface import Route
from streampca.solvers.problem import Problem
from streampca.solvers.wide import Prepared, find_means, times, transposed_times


def _products(matrix: Matrix, columns: int) -> Route:
    """Its passes find the means, and multiply by so many columns."""
    return plan_of(matrix, Problem(columns), "krylov").route


@dataclass(frozen=True)
class _Fold:
    """One fold's own components. Rows carry the root of their weight, as those of Z do."""

    factors: Array
    """(n, 2k). These give the targets' products with the fitted and the left-out scores."""
    squares: Array
    """(k,) of the fitted scores."""
    among: Array
    """(k, k) products of the left-out scores."""
    weight: float
    """Of the samples that are left out."""

    @classmethod
    def of(cls, coordinates: Array, roots: Array, left_out: Array, k: int) -> _Fold:
        train = roots * ~left_out
        averaging = train / np.dot(train, train)
        centred = coordinates - np.outer(roots, np.dot(averaging, coordinates))
        fitted = centred[~left_out]
        squares, directions = strongest(np.dot(fitted.T, fitted), k)
        scores = np.dot(centred, directions)
        tested = scores * left_out[:, None]
        # Left-out targets count from the mean of the fitted ones.
        about_mean = tested - np.outer(averaging, np.dot(roots, tested))
        factors, weight = np.hstack([scores - tested, about_mean]), sum_of_squares(roots[left_out])
        return cls(factors, squares, np.dot(tested.T, tested), weight)

    def errors(self, products: Array, targets: int) -> Array:
        """How the mean squared error changes with 1, 2, … components."""
        fitted, tested = np.vsplit(products.T, 2)
        slopes = fitted / self.squares[:, None]
        return squared_errors(self.among, slopes, tested) / (self.weight * targets)


def _error_of_means(y: Prepared, route: Route, weights: Array, numbers: Array) -> float:
    """The folds' mean squared error without any component, averaged. It takes a pass."""
    totals, shape = np.bincount(numbers, weights), y.matrix.geometry.samples.shape
    # Each fold gets the weight 1, so that the pooled scatter is the sum of the folds' own means.
    shares = (weights / np.where(totals > 0, totals, 1)[numbers]).reshape(shape)
    by_fold = y.matrix.adding(weights=shares, groups=numbers.reshape(shape))
    problem = Problem(None, missing="drop_features", groups=len(totals))
    sums, present = (
        find_means(by_fold, route.passes[0], problem, None).summary.sums,
        y.basis.present,
    )
    moved = sums.means_over(y.summary.sums) * (totals.sum() / (totals.sum() - totals))[:, None]
    squares = sums.diagonal[present].sum() + sum_of_squares(moved[totals > 0][:, present])
    return float(squares / (np.count_nonzero(totals) * present.sum()))


def _validation_errors(y: Prepared, coordinates: Array, k: int, folds: int) -> Array:
    n, targets = len(coordinates), int(y.basis.present.sum())
    weights = np.asarray(y.matrix.extras.get("weights", np.ones(n))).ravel()
    numbers = np.repeat(np.arange(folds), np.diff(fold_edges(n, folds)))
    tested = np.unique(numbers[weights > 0])
    if len(tested) < 2:
        raise DataError(
            "Only one fold has samples with all their targets. If y has gaps, pass missing="
            '"drop_features". Otherwise raise `folds`.'
        )
    at_once = min(max(_products(y.matrix, k).max_components // (2 * k), 1), len(tested))
    route, errors = _products(y.matrix, 2 * k * at_once), []
    start = _error_of_means(y, route, weights, numbers)
    for some in runs(len(tested), at_once):
        fits = [_Fold.of(coordinates, np.sqrt(weights), numbers == x, k) for x in tested[some]]
        products = transposed_times(y, route.passes[-1], np.hstack([x.factors for x in fits]))
        parts = np.hsplit(products, np.cumsum([x.factors.shape[1] for x in fits[:-1]], dtype=int))
        errors += [start + fit.errors(part, targets) for fit, part in zip(fits, parts, strict=True)]
    return mean_errors(errors)


def _coordinates(
    training: LabelledMatrix, options: FitOptions, x: Prepared, scores: Array
) -> Array:
    """All that the samples hold if that fits in memory, and otherwise their `scores`."""
    geometry, (setting, plan) = training.matrix.geometry, plan_fit(training, options)
    if geometry.m <= geometry.n and 16 * 8 * geometry.n * geometry.m < x.matrix.budget.working:
        step = _products(x.matrix, geometry.m).passes[-1]
        return Coordinates.along(x, step, np.eye(geometry.m)).values
    if plan.solver != "gram" and 16 * 8 * geometry.n**2 > x.matrix.budget.working:
        return scores
    route = plan_of(x.matrix, replace(setting.problem, count=1), "gram").route
    _, gram = gram_of(x.matrix, route, setting.problem, x)
    return Coordinates.from_gram(x, route.passes[-1], gram).values


def regress_wide(
    training: LabelledMatrix, options: FitOptions, targets: Matrix, folds: int
) -> tuple[Model, Array, Array, Array]:
    """The model, slopes (component, target), the targets' means, and each count's error."""
    gaps = "drop_features" if options.missing == "drop_features" else "drop_samples"
    problems = problem_of(training, options), Problem(None, missing=gaps)  # type: ignore[arg-type]

    def prepare(side: int, matrix: Matrix) -> Prepared:
        return find_means(matrix, _products(matrix, 1).passes[0], problems[side], None)

    x, y = on_same_samples(prepare, training.matrix, targets)
    if y.summary.coverage.counted < 3 or not y.basis.present.any():
        raise DataError(
            f"Only {y.summary.coverage.counted} samples have all their targets. If y has scattered "
            'gaps, pass missing="drop_features", or fill them first.'
        )
    training = replace(training, matrix=x.matrix)
    model, _ = fit_matrix(training, options)
    if not (k := model.n_components):
        return model, np.zeros((0, targets.geometry.m)), np.zeros(0), np.zeros(0)
    x = replace(x, basis=model.basis.truncate(0))
    scores = times(x, _products(x.matrix, k).passes[-1], model.basis.vectors.T)
    errors = _validation_errors(y, _coordinates(training, options, x, scores), k, folds)
    slopes = transposed_times(y, _products(y.matrix, k).passes[-1], scores).T
    slopes *= model.basis.whitening[:, None] ** 2 / (y.summary.sums.total - 1)
    return model, slopes, np.where(y.basis.present, y.basis.means[0], np.nan), errors
