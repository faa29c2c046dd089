"""`scale="noise"`: estimate each feature's noise, divide by it, and solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.engine.problem import Problem, Solution, noise_ceiling, variance
from streampca.kernels import noise
from streampca.kernels.buffers import Array
from streampca.kernels.sums import Sums

WIDE_ROUNDS = 2
"""Refinements where each costs passes over the data."""


def _start(sums: Sums) -> tuple[Array, Array, Array]:
    """A first estimate, an upper limit, and how many copies each feature has."""
    spread, copies = variance(sums), np.ones(len(sums.seen))
    varying = np.flatnonzero(spread > 0)
    dof = sums.samples - sums.dropped - int(np.count_nonzero(sums.count))
    if sums.scatter.ndim == 1 or not 0 < 1.5 * len(varying) < dof:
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


def with_noise(
    solve: Callable[[Problem], Solution], problem: Problem, sums: Sums | None
) -> Solution:
    """`sums` are the full moments, if `solve` needs no pass over the data."""
    probe = replace(problem, count="auto", center=True, weights=None)
    rounds = WIDE_ROUNDS if sums is None or len(sums.seen) > 1000 else 8
    found = None
    if sums is None:
        found = solve(probe)  # Scaled by the ceiling, which each panel knows by itself.
        sums = found.sums
    estimate, limit, copies = _start(sums)
    spread = variance(sums)
    for _ in range(rounds):
        # Copies share their noise, so together they may count only once.
        found = found or solve(replace(probe, noise=estimate * copies))
        better = noise.refined(estimate * copies, spread, found.spectrum, found.wanted.dof)
        better = np.where(copies > 1, estimate, np.clip(better, noise.FLOOR * spread, limit))
        settled = (np.abs(better - estimate) <= 0.01 * estimate).all()
        estimate, found = better, None
        if settled:
            break
    return replace(solve(replace(problem, noise=estimate * copies)), noise=np.sqrt(estimate))
