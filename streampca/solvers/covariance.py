"""The solver for tall data: the eigenvectors of the m×m covariance, from one pass."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streampca.engine import blas
from streampca.engine.budget import Budget
from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.progress import log
from streampca.engine.sampling import Draw
from streampca.engine.summaries import SingleFor, SummaryFold, summary_of
from streampca.engine.tiling import tiling_for
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.kernels.precision import allowed_rounding, pilot_rows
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
from streampca.solvers.problem import Problem, Solution, is_exact, preparation, solution, wanted

SINGLE_FROM = 2**24
"""Fewer values than this are quick enough in float64. Those of 32 features or more count more."""
_SINGLE_FEATURES = 16
"""With fewer features, reading takes longer than multiplying."""
_QUICK_PILOT = 144
"""Each task judges float32 by itself from so many rows. If it takes more, that is done once."""
_ALWAYS_TALL, _SPARSE_TALL = 512, 4096
"""Features: so few make any data count as tall, and sparse data counts as tall up to so many."""
_SMALL_MATRIX = 512
"""BLAS's threads gain nothing on it, and would go on spinning against whatever comes next."""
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


def covariance_of(summary: Summary, problem: Problem, basis: Basis) -> Array:
    """ZᵀZ/(n − 1), over the features that are present."""
    sums, kept = summary.sums, np.flatnonzero(basis.present)
    matrix = sums.scatter.copy() if basis.absent is None else sums.scatter[np.ix_(kept, kept)]
    if not problem.center:
        add_products(matrix, sums.means[:, kept], sums.count)
    matrix *= basis.factor[kept] / (sums.total - 1)
    matrix *= basis.factor[kept, None]
    return matrix


def decompose(summary: Summary, problem: Problem) -> Solution:
    """Solve from the moments alone."""
    basis = preparation(summary, problem)
    asked = wanted(summary, problem, basis.factor)
    matrix = covariance_of(summary, problem, basis)
    if len(matrix) > _SMALL_MATRIX:
        return solution(basis, summary, leading(matrix, asked), asked)
    return solution(basis, summary, blas.single_threaded(leading, matrix, asked), asked)


def _single_for(matrix: Matrix, step: Pass, problem: Problem) -> SingleFor | None:
    """float32 products run twice as fast, and may serve for a few leading components."""
    n, m = matrix.geometry.n, matrix.geometry.m
    pays = result_dtype(matrix.dtype) == np.float32 and n * m * max(m / 32, 1) >= SINGLE_FROM
    if not pays or m < _SINGLE_FEATURES or not isinstance(problem.count, int | float):
        return None
    aim = SingleFor(problem.count, problem.scale == "std", len(step.tiling.rows))
    rows = pilot_rows(aim.count)
    draw = Draw.of(matrix.geometry, step, 4 * rows) if rows > _QUICK_PILOT else None
    if draw is None or not (tiles := draw.read(matrix)):
        return aim
    values = np.concatenate([tile.values for tile in tiles])
    allowed = blas.single_threaded(allowed_rounding, values, aim.count, aim.standardised)
    return replace(aim, allowed=allowed) if allowed else None


def solve(
    matrix: Matrix, route: Route, problem: Problem, checkpoint: Checkpoint | None
) -> Solution:
    (step,) = route.passes
    fold = SummaryFold(problem.recipe(), _single_for(matrix, step, problem))
    summary = summary_of(matrix, step, fold, checkpoint)
    found = decompose(summary, problem)
    if is_exact(found):
        return found
    log.info("float32 products were too coarse for the last components: reading again in float64")
    checkpoint = checkpoint.another("float64") if checkpoint else None
    return decompose(summary_of(matrix, step, SummaryFold(problem.recipe()), checkpoint), problem)


SOLVER = Solver(estimate, solve, gathers_moments=True)
