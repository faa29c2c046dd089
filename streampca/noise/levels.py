"""`scale="noise"`: estimate each feature's noise, divide by it, and solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streampca.kernels import noise
from streampca.kernels.buffers import Array
from streampca.kernels.sums import Sums
from streampca.solvers.problem import Problem, Solution, noise_ceiling, variance

WIDE_ROUNDS = 2
"""Refinements where each would cost a wide solver passes over the data."""
_FEW_FEATURES = 1000
"""Up to so many, the estimate is refined until it settles."""
_MOST_REGRESSED = 8192
"""Regressing more features on each other would take far longer than the fit."""
Solve = Callable[[Problem], Solution]


@dataclass(frozen=True)
class Noise:
    variance: Array
    copies: Array
    """How many features repeat each. They share their noise, so together they count only once."""


def _regressed(samples: int, features: int) -> bool:
    return features > 0 and features <= _MOST_REGRESSED and 1.5 * features < samples


def needs_moments(samples: int, features: int, varying: int) -> bool:
    """Whether the estimate comes from the covariance. It must then do so for every solver."""
    return features <= _FEW_FEATURES or _regressed(samples, varying)


def _start(sums: Sums) -> tuple[Array, Array, Array]:
    """A first estimate, an upper limit, and how many copies each feature has."""
    spread, copies = variance(sums), np.ones(len(sums.seen))
    varying = np.flatnonzero(spread > 0)
    dof = sums.samples - sums.dropped - int(np.count_nonzero(sums.count))
    if sums.scatter.ndim == 1 or not _regressed(dof, len(varying)):
        return noise_ceiling(sums, spread), noise_ceiling(sums, spread), copies
    size = np.sqrt(sums.diagonal[varying])
    correlation = sums.scatter[np.ix_(varying, varying)] / size / size[:, None]
    distinct, which, counts = np.unique(
        noise.duplicates(correlation), return_inverse=True, return_counts=True
    )
    estimate = spread.copy()
    estimate[varying] *= noise.unexplained(correlation[np.ix_(distinct, distinct)], dof)[which]
    copies[varying] = counts[which]
    slack = 1 + 3 * np.sqrt(2 / (dof - len(varying)))
    return noise_ceiling(sums, estimate), noise_ceiling(sums, estimate * slack), copies


def probe_of(problem: Problem) -> Problem:
    """The fit from which the noise is judged."""
    return replace(problem, count="auto", center=True, weights=None)


def estimate_noise(
    solve: Solve, problem: Problem, sums: Sums, first: Solution | None = None
) -> Noise:
    """`first` is the probe's solution under the noise's ceiling, if that is known already."""
    estimate, limit, copies = _start(sums)
    spread, found = variance(sums), first
    for _ in range(8 if first is None and len(sums.seen) <= _FEW_FEATURES else WIDE_ROUNDS):
        found = found or solve(replace(probe_of(problem), noise=estimate * copies))
        better = noise.refined(estimate * copies, spread, found.spectrum, found.wanted.dof)
        better = np.where(copies > 1, estimate, np.clip(better, noise.FLOOR * spread, limit))
        settled = (np.abs(better - estimate) <= 0.01 * estimate).all()
        estimate, found = better, None
        if settled:
            break
    return Noise(estimate, copies)


def with_noise(solve: Solve, problem: Problem, known: Noise) -> Solution:
    found = solve(replace(problem, noise=known.variance * known.copies))
    return replace(found, noise=np.sqrt(known.variance))
