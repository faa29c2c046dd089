"""The solver for tall data: the eigenvectors of the m×m covariance, from one pass."""

from __future__ import annotations

import numpy as np

from streampca.engine.budget import Budget
from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.progress import log
from streampca.engine.summaries import SingleFor, SummaryFold, summary_of
from streampca.engine.tiling import tiling_for
from streampca.kernels.accumulators import Rounding
from streampca.kernels.buffers import result_dtype
from streampca.kernels.precision import covariance_suffices, feature_errors
from streampca.kernels.spectrum import leading
from streampca.kernels.summary import Summary
from streampca.kernels.sums import add_products
from streampca.solvers.interface import (
    COMPONENT_BYTES,
    EIGEN_RATE,
    PRODUCT_RATE,
    Estimate,
    FitSize,
    Route,
    Solver,
)
from streampca.solvers.problem import Problem, Solution, preparation, solution, wanted

SINGLE_FROM = 2**24
"""Fewer values than this are quick enough in float64."""
_SINGLE_FEATURES = 16
"""With fewer features, reading takes longer than multiplying."""
_ALWAYS_TALL, _SPARSE_TALL = 512, 4096
"""Features: so few make any data count as tall, and sparse data counts as tall up to so many."""
_SPARSE_COST = 20
"""How much slower a multiplication is in the sparse product."""


def estimate(size: FitSize, budget: Budget) -> Estimate:
    geometry, n, m = size.geometry, size.geometry.n, size.geometry.m
    product_rows = min(8 * m, 8192)  # Enough that the product outweighs adding it up.
    tiling = tiling_for(geometry, budget, whole=True, rows=product_rows)
    centred_rows, two_matrices = 8 * m * min(tiling.rows.size, product_rows), 2 * 8 * m * m
    only_pass = Pass(
        "fitting",
        tiling,
        task_bytes=reading_bytes(geometry, tiling) + centred_rows + two_matrices,
        held_bytes=two_matrices + size.means_bytes + size.k * COMPONENT_BYTES * m,
        component_bytes=COMPONENT_BYTES * m,
    )
    products = n * m * m * min(_SPARSE_COST * geometry.density**2, 1)
    tall = n >= 2 * m and (geometry.density == 1 or m <= _SPARSE_TALL)
    return Estimate(
        f"the {m:,} × {m:,} covariance takes one pass",
        size.read_seconds * tiling.reads + products / PRODUCT_RATE + m**3 / EIGEN_RATE,
        (only_pass,),
        dense_order=m,
        promised=tall or m <= _ALWAYS_TALL,
    )


def decompose(summary: Summary, problem: Problem) -> Solution:
    """Solve from the moments alone."""
    sums, basis = summary.sums, preparation(summary, problem)
    asked = wanted(summary, problem, basis.factor)
    kept = np.flatnonzero(basis.present)
    matrix = sums.scatter.copy() if basis.absent is None else sums.scatter[np.ix_(kept, kept)]
    if not problem.center:
        add_products(matrix, sums.means[:, kept], sums.count)
    matrix *= basis.factor[kept] / (sums.total - 1)
    matrix *= basis.factor[kept, None]
    return solution(basis, summary, leading(matrix, asked), asked)


def _single_for(matrix: Matrix, step: Pass, problem: Problem) -> SingleFor | None:
    """float32 products run twice as fast, and may serve for a few leading components."""
    n, m = matrix.geometry.n, matrix.geometry.m
    pays = result_dtype(matrix.dtype) == np.float32 and n * m >= SINGLE_FROM
    if pays and m >= _SINGLE_FEATURES and isinstance(problem.count, int | float):
        return SingleFor(problem.count, problem.scale == "std", len(step.tiling.rows))
    return None


def solve(
    matrix: Matrix, route: Route, problem: Problem, checkpoint: Checkpoint | None
) -> Solution:
    (step,) = route.passes
    fold = SummaryFold(problem.recipe(), _single_for(matrix, step, problem))
    summary = summary_of(matrix, step, fold, checkpoint)
    found = decompose(summary, problem)
    if (rounding := summary.find(Rounding)) is None:
        return found
    sums = summary.sums
    errors = feature_errors(sums, rounding) * found.basis.factor**2 / (sums.total - 1)
    if covariance_suffices(found.spectrum, errors):
        return found
    log.info("float32 products were too coarse for the last components: reading again in float64")
    checkpoint = checkpoint.another("float64") if checkpoint else None
    return decompose(summary_of(matrix, step, SummaryFold(problem.recipe()), checkpoint), problem)


SOLVER = Solver(estimate, solve, gathers_moments=True)
