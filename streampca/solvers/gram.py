"""The solver for wide data: the n×n Gram matrix in one pass, the components in a second."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.budget import Budget
from streampca.engine.checkpoints import Checkpoint, Kept, about
from streampca.engine.folds import run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.panels import panel_tiling, stacked
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.progress import log
from streampca.engine.tiling import Home, tiling_for
from streampca.kernels import products
from streampca.kernels.basis import FLOAT64, Basis
from streampca.kernels.block_summary import summarise
from streampca.kernels.buffers import Array, Columns, dense, result_dtype
from streampca.kernels.precision import SINGLE_RANGE, gram_suffices
from streampca.kernels.spectrum import Spectrum, leading
from streampca.solvers.interface import (
    COMPONENT_BYTES,
    EIGEN_RATE,
    PRODUCT_RATE,
    Estimate,
    FitSize,
    Route,
    Solver,
)
from streampca.solvers.problem import Problem, Solution, energy, preparation, solution, wanted
from streampca.solvers.wide import (
    SPARE,
    Panel,
    Prepared,
    from_samples,
    join_panels,
    panels_from_arrays,
    panels_to_arrays,
    sum_bytes,
)

SINGLE_FROM = 2**32
"""Fewer multiplications than this are quick enough in float64."""
_SIZED_THREADS = 2
"""Panels are sized so that this many fit. Narrower ones would be read from the same chunks."""


def _gram_pass(size: FitSize, budget: Budget) -> Pass:
    """It is over before there are components, so its panels can have their memory."""
    geometry = size.geometry
    two_matrices = 2 * 8 * geometry.n**2
    means = size.means_bytes - 4 * 8 * geometry.m * (size.groups - 1)  # They have no copies yet.
    held, beside_panel = two_matrices + means, two_matrices + 2 * geometry.chunk_bytes
    threads = budget.threads if budget.shared else min(budget.threads, _SIZED_THREADS)
    tiling = panel_tiling(geometry, max((budget.working - held) // threads - beside_panel, 2**20))
    if geometry.home is Home.MEMORY:
        copies = 0
    else:  # dask's blocks, and sparse ones, are held beside the panel that is made of them.
        copies = 2 if geometry.home is Home.DASK or geometry.density < 1 else 1
    task_bytes = beside_panel + copies * tiling.block_bytes
    return Pass("fitting", tiling, task_bytes, held, whole_panels=True)


def _components_pass(size: FitSize, budget: Budget, first: Pass) -> Pass:
    geometry, panels, vectors = size.geometry, first.tiling, size.k + SPARE
    tiling = tiling_for(geometry, budget)
    plain = geometry.home is not Home.DASK and geometry.density == 1
    if plain and not tiling.in_panels and panels.reads == 1:  # Narrow tiles have small sums.
        block_bytes = panels.block_bytes * panels.rows.size // max(geometry.n, 1)
        tiling = replace(panels, block_bytes=block_bytes)
    # The components' memory has room for one task's sums.
    sums, component_bytes = sum_bytes(tiling, vectors), COMPONENT_BYTES * geometry.m
    return Pass(
        "finding the components",
        tiling,
        task_bytes=reading_bytes(geometry, tiling) + sums,
        held_bytes=2 * 8 * geometry.n**2 + size.means_bytes + vectors * component_bytes - sums,
        component_bytes=component_bytes,
    )


def estimate(size: FitSize, budget: Budget) -> Estimate:
    n, m = size.geometry.n, size.geometry.m
    first = _gram_pass(size, budget)
    multiplications = n * m * (n + 4 * size.k)
    return Estimate(
        f"the {n:,} × {n:,} Gram matrix is cheaper than the covariance",
        size.read_seconds * (first.reads + 1) + multiplications / PRODUCT_RATE + n**3 / EIGEN_RATE,
        (first, _components_pass(size, budget, first)),
        dense_order=n,
    )


_PanelGram = tuple[Array, list[Panel]]
"""ZZᵀ of some features, and the summaries of the strips among them."""


@dataclass(frozen=True)
class _Multiply:
    """The fold of a panel that holds all samples. Its own means centre it, unless `known`."""

    n: int
    problem: Problem
    known: Basis | None
    dtype: np.dtype

    def __call__(self, tiles: Iterable[Tile]) -> _PanelGram:
        tile, n = stacked(tiles, self.n), self.n
        gram, strips = np.zeros((n, n)), list[Panel]()
        strip_values = min(max(2**18, 2 * n * n), 2**22)  # More than the product, within reason.
        for strip in products.strips(tile.values.shape, strip_values):
            values, weights = dense(tile.values[:, strip]), tile.weights
            if self.known is not None:
                basis = self.known.columns(strip)
            else:
                strips.append(self._summarised(tile, strip, values, strips))
                summary = strips[-1].summary
                used = summary.coverage.used
                if used is None or not summary.coverage.present.any():
                    continue
                basis = preparation(summary, self.problem.columns(strip))
                if len(used) < n:
                    weights = np.isin(np.arange(n), used) * (1.0 if weights is None else weights)
            with np.errstate(over="ignore", invalid="ignore"):
                piece = products.weighted(basis, values, tile.groups, weights, self.dtype)
                gram += np.dot(piece, piece.T)
        return gram, strips

    def _summarised(self, tile: Tile, strip: slice, values: Array, earlier: list[Panel]) -> Panel:
        recipe = self.problem.recipe(diagonal=True)
        with tile.located(strip.start):
            summary = summarise(values, recipe, tile.weights, tile.groups)
        used, before = summary.coverage.used, earlier[-1].summary.coverage.used if earlier else None
        if used is not None and before is not None and np.array_equal(used, before):
            summary = replace(
                summary, coverage=replace(summary.coverage, used=before)
            )  # Held once.
        return Panel(strip, summary)


def _gram(
    matrix: Matrix,
    step: Pass,
    problem: Problem,
    known: Basis | None,
    dtype: np.dtype,
    checkpoint: Checkpoint | None,
) -> _PanelGram:
    n = matrix.geometry.n
    total, strips = np.zeros((n, n)), list[Panel]()

    def add(columns: Columns, result: _PanelGram) -> None:
        gram, own_strips = result
        np.add(total, gram, out=total)
        places = np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns
        strips.extend(Panel(places[strip], summary) for strip, summary in own_strips)

    def fold_for(columns: Columns) -> _Multiply:
        basis = known.columns(columns) if known else None
        return _Multiply(n, problem.columns(columns), basis, dtype)

    def to_arrays() -> dict[str, Array]:
        return {"total": total, **panels_to_arrays(strips, matrix.geometry.m)}

    def restore(saved: Mapping[str, Array]) -> None:
        total[:], strips[:] = saved["total"], panels_from_arrays(saved)

    scaling = known.factor if known else (problem.recipe(), problem.scale, problem.noise)
    kept = Kept(about(checkpoint, "gram", dtype, scaling), to_arrays, restore)
    run_fold(matrix, step, fold_for, add, kept=kept)
    return total, strips


def gram_of(
    matrix: Matrix, route: Route, problem: Problem, z: Prepared | None = None
) -> tuple[Prepared, Array]:
    """ZZᵀ in float64, and Z, unless that is given."""
    first, second = route.passes
    if z is None:
        gram, strips = _gram(matrix, first, problem, None, FLOAT64, None)
        z, agreed = join_panels(matrix, second, problem, strips, None)
        if agreed:
            return z, gram
    return z, _gram(z.matrix, first, problem, z.basis, FLOAT64, None)[0]


def solve(
    matrix: Matrix, route: Route, problem: Problem, checkpoint: Checkpoint | None
) -> Solution:
    first, second = route.passes
    n, m = matrix.geometry.n, matrix.geometry.m
    few = problem.count if isinstance(problem.count, int) and problem.count <= n // 8 else 0
    dtype = result_dtype(matrix.dtype) if few and n * n * m >= SINGLE_FROM else FLOAT64
    gram, strips = _gram(matrix, first, problem, None, dtype, checkpoint)
    z, agreed = join_panels(matrix, second, problem, strips, checkpoint)
    del strips
    asked = wanted(z.summary, problem, z.basis.factor)
    trace = float(energy(z.summary, problem, z.basis.factor).sum())
    divisor = z.summary.sums.total - 1
    if not agreed:
        gram, _ = _gram(z.matrix, first, problem, z.basis, dtype, checkpoint)

    def eigenpairs(gram: Array) -> Spectrum:
        return leading(np.divide(gram, divisor, out=gram), asked, SPARE)

    left, single = None, dtype == np.float32
    if not single or 1 / SINGLE_RANGE < trace < SINGLE_RANGE:
        longest = float(gram.diagonal().max()) / divisor
        left = eigenpairs(gram)
    del gram
    if left is None or (single and not gram_suffices(left, few, longest, n)):
        log.info(
            "float32 products were too coarse for the last components: reading again in float64"
        )
        left = eigenpairs(_gram(z.matrix, first, problem, z.basis, FLOAT64, checkpoint)[0])

    k = asked.choose(left.values, trace)
    k = len(left.values) if k is None else k
    route.check_room(k, m)
    spectrum = from_samples(z, second, replace(left, trace=trace), k)
    return solution(z.basis, z.summary, spectrum, asked)


SOLVER = Solver(estimate, solve)
