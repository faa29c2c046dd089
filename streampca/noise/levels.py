"""The noise among the features, from second moments: their levels, and what neighbours share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streampca.errors import DataError
from streampca.kernels import feature_correlation, noise
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.summary import Summary
from streampca.kernels.sums import Sums, add_products
from streampca.noise.setting import Setting
from streampca.solvers.covariance import decompose
from streampca.solvers.problem import Problem, Solution, noise_ceiling, preparation

FEW_FEATURES, _MOST_ROUNDS = 1000, 8
"""Up to so many features, the estimate is refined until it settles."""
WIDE_ROUNDS = 2
"""Refinements where each costs a large eigensolve, or a wide solver's passes."""
_SETTLED = 0.03
"""The largest step of any variance at which refining ends. The next would be far smaller."""
_MOST_REGRESSED = 8192
"""Regressing more features on each other would take far longer than the fit."""
_IGNORED = 1e4
"""A combination of other features counts as so noisy that it has no say in the components."""
_MISFIT = 1.1
"""How far correlated noise may exceed its fitted shape, in any direction."""
_UNSEEN_COUNTS = 20
"""Added to each feature's total. A feature's few counts would otherwise each be a component."""
_AS_COUNTS = 0.75, 1.35
"""The noise of counts over their mean lies between these, in most features."""
Solve = Callable[[Problem], Solution]


@dataclass(frozen=True)
class Levels:
    variance: Array
    copies: Array
    """How many features repeat each. They share their noise, so together they count only once."""
    correlation: Array | None = None
    """(m, m) if neighbours share their noise."""
    level: float | None = None
    """That of the whitened noise, if it is known rather than left to the eigenvalues."""
    under_smooth_signal: bool = False
    """Whether the signal has no last component, but fades into the noise as a blur does."""
    quantum: float | None = None
    """What one count is worth, if the noise is that of counts."""

    def whitening(self, problem: Problem) -> Problem:
        """The problem with each feature divided by its noise."""
        return replace(problem, noise=self.variance * self.copies, level=self.level)


def decorrelated(summary: Summary, problem: Problem, levels: Levels) -> Basis:
    """The components of the data once its noise is made independent, as an oblique basis."""
    assert levels.correlation is not None
    problem = levels.whitening(problem)
    basis = preparation(summary, problem)
    forward, backward = feature_correlation.roots(levels.correlation)
    forward_scaled, sums = forward * basis.factor, summary.sums
    scatter = np.dot(forward_scaled, np.dot(sums.scatter, forward_scaled.T))
    zeros = 0 * sums.shift
    white = replace(summary, sums=Sums(sums.count, zeros, zeros, scatter, span=sums.span))
    found = decompose(white, replace(problem, noise=np.ones(len(scatter)))).basis
    return replace(
        basis,
        vectors=np.dot(found.vectors, forward),
        oblique=np.dot(found.vectors, backward),
        variance=found.variance,
        gains=found.gains,
        level=found.level,
    )


def in_proportion(summary: Summary, setting: Setting, levels: Levels) -> Basis:
    """The components of counts about 0, for samples that differ much in their totals.

    Such samples are mostly multiples of one another. Taking the mean as one of the components,
    rather than as one more estimate beside them, leaves less of its noise in bright samples.
    """
    assert setting.count_means is not None
    sums, weighted = summary.sums, setting.count_means[None]
    scatter = sums.scatter.copy()
    add_products(scatter, weighted - sums.means, -sums.count)
    about_zero = replace(summary, sums=Sums(sums.count, weighted, 0 * weighted, scatter))
    problem = replace(levels.whitening(setting.problem), center=False)
    found = decompose(about_zero, problem)
    basis = found.basis.with_a_component()
    # Scores are still shrunk towards those of the mean.
    to_scores = basis.vectors * basis.factor
    among_scores = np.dot(np.dot(to_scores, sums.scatter), to_scores.T) / (sums.total - 1)
    variance, turn = (each[..., ::-1] for each in np.linalg.eigh(among_scores))
    means = np.dot(np.dot(sums.means, to_scores.T), basis.vectors) * basis.unit
    means *= sums.means.sum() / means.sum()
    gains = found.wanted.gains(variance, basis.level)
    gains[0] = max(1 - basis.level / max(variance[0], 1e-300), 0)
    vectors = np.dot(turn.T, basis.vectors)
    return replace(basis, shift=means, vectors=vectors, variance=variance.copy(), gains=gains)


def is_regressed(samples: float, features: int) -> bool:
    return 0 < features <= _MOST_REGRESSED and 1.5 * features < samples


def probe_of(problem: Problem) -> Problem:
    """The fit from which the noise is judged."""
    return replace(problem, count="auto", center=True, weights=None)


@dataclass(frozen=True)
class Predicted:
    """Each feature regressed on all the others. Copies and combinations take no part."""

    features: Array
    """The numbers of those that do."""
    precision: Array
    """The inverse of their correlation matrix."""
    start: Levels
    """What regression leaves, which is a little more than the noise."""
    dof: float

    @classmethod
    def of(cls, summary: Summary, redundancy: float) -> Predicted | None:
        """None without the covariance, or with too few samples."""
        sums, spread = summary.sums, summary.variance
        varying = np.flatnonzero(spread > 0)
        dof: float = summary.coverage.counted - int(np.count_nonzero(sums.count))
        dof -= sums.slope is not None
        if sums.only_diagonal or not is_regressed(dof, len(varying)):
            return None
        dof = dof / redundancy
        size = np.sqrt(sums.diagonal[varying])
        correlation = sums.columns(varying).scatter / size / size[:, None]
        distinct, which, counts = np.unique(
            noise.duplicates(correlation), return_inverse=True, return_counts=True
        )
        found = noise.inverse(correlation[np.ix_(distinct, distinct)], size[distinct])
        shares = np.empty(len(distinct))
        shares[found.independent] = noise.shares_left(found.precision, dof)
        shares[found.dependent] = np.dot(found.recipes**2, shares[found.independent])
        counts = counts.astype(float)
        counts[found.dependent] *= _IGNORED
        estimate, copies = spread.copy(), np.ones(len(spread))
        estimate[varying] *= np.minimum(shares, 1)[which]
        copies[varying] = counts[which]
        features = varying[distinct[found.independent]]
        return cls(features, found.precision, Levels(estimate, copies), dof)


def _refined(
    solve: Solve,
    probe: Problem,
    summary: Summary,
    start: Levels,
    limit: Array,
    first: Solution | None,
) -> Levels:
    """Steps of factor analysis. `first` is the probe's solution under `start`, if it is known."""
    estimate, copies, spread, found = start.variance, start.copies, summary.variance, first
    cheap = first is None and len(spread) <= FEW_FEATURES
    for _ in range(_MOST_ROUNDS if cheap else WIDE_ROUNDS):
        found = found or solve(replace(probe, noise=estimate * copies))
        better = noise.refined(estimate * copies, spread, found.spectrum, found.wanted.dof)
        better = np.where(copies > 1, estimate, np.clip(better, noise.FLOOR * spread, limit))
        settled = (np.abs(better - estimate) <= _SETTLED * estimate).all()
        estimate, found = better, None
        if settled:
            break
    return Levels(estimate, copies)


def _independent_levels(
    solve: Solve,
    problem: Problem,
    summary: Summary,
    predicted: Predicted | None = None,
    first: Solution | None = None,
) -> Levels:
    """For noise that features do not share."""
    if predicted is None:
        limit = noise_ceiling(summary, summary.variance)
        start = Levels(limit, np.ones(len(limit)))
    else:
        left = predicted.start.variance
        three_errors = 3 * np.sqrt(
            2 / max(predicted.dof - len(predicted.features), predicted.dof / 3)
        )
        start = replace(predicted.start, variance=noise_ceiling(summary, left))
        limit = noise_ceiling(summary, left * (1 + three_errors))
    return _refined(solve, probe_of(problem), summary, start, limit, first)


def _shared_levels(summary: Summary, predicted: Predicted) -> Levels | None:
    """For noise that neighbours share. None if their likeness is that of smooth signal."""
    spread, features = summary.variance, predicted.features
    among = np.ix_(features, features)
    covariance = summary.sums.scatter[among] / (summary.sums.total - 1)
    found = feature_correlation.shared_noise(covariance, predicted.dof)
    if found is None:
        return None
    variance, correlation = predicted.start.variance.copy(), np.eye(len(spread))
    variance[features], correlation[among] = (
        np.minimum(found.variance, 1.2 * spread[features]),
        found.correlation,
    )
    return Levels(variance, predicted.start.copies, correlation, _MISFIT)


def _of_counts(summary: Summary, setting: Setting, estimate: Array) -> Levels | None:
    """If the user or the pilot says that the noise is that of counts, or its `estimate` does."""
    sums, means = summary.sums, setting.count_means
    if means is None:
        means = np.dot(sums.count, sums.means) / sums.total
    said = setting.known is not None or setting.counted
    varying, quantum = summary.variance > 0, setting.quantum
    if said and (means[varying] <= 0).any():
        raise DataError(
            'noise="poisson" is for counts, but some features have a mean of 0 or less. Give the '
            "counts before any background is subtracted, or leave `noise` out."
        )
    telling = varying & (means * sums.total > _UNSEEN_COUNTS * (quantum or 0))
    ratios = estimate[telling] / means[telling]
    if said:
        quantum = quantum or float(np.median(ratios))
    elif quantum is None or telling.sum() < feature_correlation.LEAST_FEATURES // 2:
        return None
    else:
        low, high = np.quantile(ratios / quantum, [0.2, 0.8])
        if low < _AS_COUNTS[0] or high > _AS_COUNTS[1]:
            return None
    variance = np.where(varying, quantum * (means + _UNSEEN_COUNTS * quantum / sums.total), 0)
    return Levels(variance, np.ones(len(means)), quantum=quantum)


def feature_levels(
    solve: Solve, summary: Summary, setting: Setting, first: Solution | None = None
) -> Levels:
    """`first` is the probe's solution under the noise's ceiling, if that is known already."""
    problem, known = setting.problem, setting.known
    if known is not None and known.variance is not None:
        variance = known.variance_in(summary)
        correlation = known.correlation if setting.may_share_noise else None
        return Levels(variance, np.ones(len(variance)), correlation, 1.0 if known.exact else None)

    predicted = Predicted.of(summary, problem.redundancy)
    if predicted and (counted := _of_counts(summary, setting, predicted.start.variance)):
        return counted
    are_alike = False
    if (
        predicted
        and setting.in_line
        and setting.may_share_noise
        and len(predicted.features) >= feature_correlation.LEAST_FEATURES
        and feature_correlation.is_suggested(predicted.precision)
    ):
        are_alike, shared = True, _shared_levels(summary, predicted)
        if shared is not None:
            return shared
    levels = _independent_levels(solve, problem, summary, predicted, first)
    if not predicted and (counted := _of_counts(summary, setting, levels.variance)):
        return counted
    variance = levels.variance
    if setting.quantum is not None:
        unseen = _UNSEEN_COUNTS * setting.quantum**2 / summary.sums.total
        variance = np.where(
            summary.variance > 0, variance + unseen * _is_sparse(summary, setting), 0
        )
    return replace(levels, variance=variance, under_smooth_signal=are_alike)


def _is_sparse(summary: Summary, setting: Setting) -> Array:
    """(m,) whether a feature has under one count a sample."""
    return summary.sums.means.max(axis=0) < (setting.quantum or 0)
