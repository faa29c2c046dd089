"""Regression on components from joint moments alone, with its error in each fold."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.errors import DataError
from streampca.kernels.bad_values import BadValue
from streampca.kernels.block_moments import product_rows
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.buffers import Array, Columns, dense, order_of, pick, runs
from streampca.kernels.summary import Summary, merge
from streampca.kernels.sums import Sums
from streampca.noise.estimate import solve_from_moments
from streampca.noise.setting import Setting
from streampca.noise.whitened import Fitted
from streampca.solvers.problem import Problem


@dataclass(frozen=True)
class _JointSummaries:
    """Summarises features and the extra "targets" side by side, for each fold of samples."""

    recipe: Recipe
    edges: Array
    """The first sample of each fold, and the end of the last."""

    def _cuts(self, tile: Tile) -> Array:
        """The tile's row at which each fold begins."""
        n = tile.values.shape[0]
        first, last = (tile.samples.of(0), tile.samples.of(n - 1)) if n else (0, 0)
        cuts = np.where(self.edges > last, n, 0)
        for at in np.flatnonzero((first < self.edges) & (self.edges <= last)):
            cuts[at] = bisect_left(range(n), self.edges[at], key=tile.samples.of)
        return cuts

    def __call__(self, tiles: Iterable[Tile]) -> dict[int, Summary]:
        found: dict[int, Summary] = {}
        for tile in tiles:
            step = 4 * product_rows(tile.values.shape[1])
            for fold, (start, stop) in enumerate(pairwise(self._cuts(tile))):
                for run in runs(stop - start, step):
                    part = self._summarise(tile, slice(start + run.start, start + run.stop))
                    if fold in found:
                        part = merge(found[fold], part, self.recipe.missing)
                    found[fold] = part
        return found

    def _summarise(self, tile: Tile, rows: slice) -> Summary:
        values = dense(tile.values[rows])
        n, m = values.shape
        targets = tile.extras["targets"][rows].reshape(n, -1)
        # Copying few features is quicker column by column.
        joint = np.empty((n, m + targets.shape[1]), order="F" if m < 8 else order_of(values))
        joint[:, :m], joint[:, m:] = values, targets
        # A sample without a target, or without any feature, teaches nothing.
        blank, weights = np.isnan(targets).any(axis=1), pick(tile.weights, rows)
        if len(suspects := np.flatnonzero(np.isnan(joint[:, 0]))):
            blank[suspects] |= np.isnan(values[suspects]).all(axis=1)
        if blank.any():
            weights = ~blank * (1.0 if weights is None else weights)
        try:
            summary = summarise(joint, self.recipe, weights)
        except BadValue as bad:
            if bad.feature >= m:
                raise DataError("y has infinite values. Replace them with NaN.") from None
            raise bad.at(tile.samples.of(rows.start + bad.sample)) from None
        first = tile.samples.of(rows.start + summary.coverage.first)
        return replace(summary, coverage=replace(summary.coverage, first=first))


def fold_edges(n: int, folds: int) -> Array:
    """The first sample of each fold, and the end of the last."""
    return np.cumsum([0, *(n // folds + (fold < n % folds) for fold in range(folds))])


def joint_summaries(matrix: Matrix, step: Pass, problem: Problem, folds: int) -> list[Summary]:
    """One pass over a matrix with the extra "targets". Folds are contiguous runs of samples."""
    n, m = matrix.geometry.n, matrix.geometry.m
    edges = fold_edges(n, folds)
    summaries = [Summary.empty(m + matrix.extras["targets"].size // n)] * folds

    def add(_columns: Columns, parts: dict[int, Summary]) -> None:
        for fold, part in parts.items():
            summaries[fold] = merge(summaries[fold], part, problem.missing)

    run_fold(matrix, step, lambda _: _JointSummaries(problem.recipe(), edges), add)
    return summaries


def merged(summaries: list[Summary], problem: Problem) -> Summary:
    return reduce(partial(merge, missing=problem.missing), summaries)


def regressed(joint: Summary, m: int, setting: Setting) -> tuple[Fitted, Array]:
    """The components of the first m features, and slopes (component, target) on their scores."""
    found = solve_from_moments(joint.columns(np.arange(m)), setting)
    basis, cross = found.solution.basis, joint.sums.between(slice(m), slice(m, None))
    with_scores = np.dot(basis.vectors * basis.factor, cross) / (joint.sums.total - 1)
    return found, with_scores * basis.whitening[:, None] ** 2  # Scores are uncorrelated.


def squared_errors(among_scores: Array, slopes: Array, with_targets: Array) -> Array:
    """What 1, 2, … scores add to Σ|y − Σ bᵢsᵢ|², from their products with each other and with y."""
    # Each adds its square and twice its products with earlier ones, less twice that with y.
    among_terms, gains = among_scores * np.dot(slopes, slopes.T), np.vecdot(slopes, with_targets)
    return np.cumsum(among_terms.diagonal() + 2 * np.tril(among_terms, -1).sum(axis=1) - 2 * gains)


def mean_errors(by_fold: list[Array]) -> Array:
    """The root of the folds' mean squared errors, for the counts that all of them have."""
    shared = min(map(len, by_fold))
    return np.sqrt(np.maximum(np.mean([each[:shared] for each in by_fold], axis=0), 0))


def _fold_errors(train: Summary, test: Sums, m: int, setting: Setting) -> Array:
    """The mean squared error on `test` for each number of components."""
    found, slopes = regressed(train, m, setting)
    features, targets = slice(m), slice(m, None)
    (moved,) = test.means_over(train.sums)
    about_train_mean = test.scatter / test.total + np.outer(moved, moved)

    directions = found.solution.basis.vectors * found.solution.basis.factor
    among_scores = np.dot(directions, np.dot(about_train_mean[features, features], directions.T))
    growth = squared_errors(
        among_scores, slopes, np.dot(directions, about_train_mean[features, targets])
    )
    return (about_train_mean[targets, targets].trace() + growth) / slopes.shape[1]


def validation_errors(
    folds: list[Summary], whole: Summary, m: int, k: int, setting: Setting
) -> Array:
    """For 1 to at most k components: the root of the folds' mean squared errors, averaged."""
    errors, problem = [], setting.problem
    for number, test in enumerate(folds):
        has_all = (test.coverage.seen == whole.coverage.seen).all()
        if test.sums.total and (has_all or problem.missing == "drop_features"):
            train = merged(folds[:number] + folds[number + 1 :], problem)
            train = replace(train, coverage=replace(train.coverage, gappy=whole.coverage.gappy))
            count = max(min(k, train.coverage.counted - 1), 1)
            errors.append(
                _fold_errors(train, test.sums, m, setting.asking(replace(problem, count=count)))
            )
    return mean_errors(errors)
