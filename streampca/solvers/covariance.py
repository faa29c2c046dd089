"""The solver for tall data: the eigenvectors of the m×m covariance, from one pass."""

from __future__ import annotations

from functools import partial

import numpy as np

from streampca.engine.folds import Journal, Summarise, fold_sums
from streampca.engine.matrix import Matrix
from streampca.engine.planner import Plan
from streampca.engine.progress import log
from streampca.kernels.buffers import result_dtype
from streampca.kernels.precision import covariance_suffices, feature_errors
from streampca.kernels.spectrum import leading
from streampca.kernels.sums import Sums, add_products
from streampca.noise.levels import Noise, estimate_noise, with_noise
from streampca.solvers.problem import Problem, Solution, preparation, solution, wanted

SINGLE_FROM = 2**24
"""Fewer values than this are quick enough in float64."""


def _decompose(sums: Sums, problem: Problem) -> Solution:
    basis = preparation(sums, problem)
    asked = wanted(sums, problem, basis.factor)
    kept = np.flatnonzero(sums.present)
    matrix = sums.scatter.copy() if basis.absent is None else sums.scatter[np.ix_(kept, kept)]
    if not problem.center:
        add_products(matrix, (sums.shift + sums.offset)[:, kept], sums.count)
    matrix *= basis.factor[kept] / (sums.total - 1)
    matrix *= basis.factor[kept, None]
    return solution(basis, sums, leading(matrix, asked), asked)


def from_sums(sums: Sums, problem: Problem) -> Solution:
    """Solve from moments alone."""
    if problem.scale == "noise":
        return with_noise(partial(_decompose, sums), problem, noise_of(sums, problem))
    return _decompose(sums, problem)


def noise_of(sums: Sums, problem: Problem) -> Noise:
    return estimate_noise(partial(_decompose, sums), problem, sums)


def summarise_step(matrix: Matrix, problem: Problem) -> Summarise:
    """float32 products run twice as fast, and may serve for a few leading components."""
    g, count = matrix.geometry, problem.count
    if (
        result_dtype(matrix.dtype) == np.float32
        and g.n * g.m >= SINGLE_FROM
        and g.m >= 16
        and isinstance(count, int | float)
        and problem.scale != "noise"
    ):
        return Summarise(problem.recipe(), (count, problem.scale == "std", len(matrix.rows)))
    return Summarise(problem.recipe())


def solve(
    matrix: Matrix, plan: Plan, problem: Problem, journal: Journal | None, name: str
) -> Solution:
    sums = fold_sums(matrix, plan, summarise_step(matrix, problem), journal, name)
    found = from_sums(sums, problem)
    if sums.rounding is None:
        return found
    errors = feature_errors(sums) * found.basis.factor**2 / (sums.total - 1)
    if covariance_suffices(found.spectrum, errors):
        return found
    log.info("float32 products were too coarse for the last components: reading again in float64")
    sums = fold_sums(matrix, plan, Summarise(problem.recipe()), journal, f"{name}-float64")
    return from_sums(sums, problem)
