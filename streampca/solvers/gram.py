"""The solver for wide data: the n×n Gram matrix in one pass, the components in a second."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.engine.folds import sweep
from streampca.engine.matrix import Matrix, Positions, Tile
from streampca.engine.planner import SPARE, Plan
from streampca.engine.progress import log
from streampca.kernels import products
from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import summarise
from streampca.kernels.buffers import Array, dense, result_dtype
from streampca.kernels.precision import gram_suffices
from streampca.kernels.spectrum import leading
from streampca.kernels.sums import Sums
from streampca.solvers.problem import Problem, Solution, energy, preparation, solution, wanted
from streampca.solvers.wide import agree, from_samples

SINGLE_FROM = 2**32
"""Fewer multiplications than this are quick enough in float64."""


def _stacked(tiles: Iterable[Tile], n: int) -> Tile:
    """The tiles of a panel as one."""
    whole: dict[str, Array] = {}
    for tile in tiles:
        if tile.values.shape[0] == n:
            return tile
        for name, part in {**tile.extras, "values": dense(tile.values)}.items():
            if name not in whole:
                whole[name] = np.empty((n, *part.shape[1:]), part.dtype)
            elif not np.can_cast(part.dtype, whole[name].dtype):  # Filled gaps are float64.
                whole[name] = whole[name].astype(part.dtype)
            whole[name][tile.samples.all()] = part
    return Tile(whole.pop("values"), whole, Positions((slice(0, n),), (n,)), tile.features)


def _panel(
    n: int, problem: Problem, known: Basis | None, dtype: Any, tiles: Iterable[Tile]
) -> tuple[Array, list[tuple[slice, Sums]]]:
    """ZZᵀ of a panel that holds all samples, which is centred by its own means unless `known`."""
    tile = _stacked(tiles, n)
    gram, parts = np.zeros((n, n)), list[tuple[slice, Sums]]()
    for strip in products.strips(tile.values.shape, min(max(2**18, 2 * n * n), 2**22)):
        values, weights = dense(tile.values[:, strip]), tile.weights
        if known is not None:
            basis = known.columns(strip)
        else:
            with tile.located(strip.start):
                sums = summarise(values, problem.recipe(diagonal=True), weights, tile.groups)
            if parts and np.array_equal(sums.used, parts[-1][1].used):  # type: ignore[arg-type]
                sums = replace(sums, used=parts[-1][1].used)
            parts.append((strip, sums))
            if sums.used is None or not sums.present.any():
                continue
            basis = preparation(sums, problem.columns(strip))
            if len(sums.used) < n:
                weights = np.isin(np.arange(n), sums.used) * (1.0 if weights is None else weights)
        with np.errstate(over="ignore", invalid="ignore"):
            piece = products.weighted(basis, values, tile.groups, weights, dtype)
            gram += np.dot(piece, piece.T)
    return gram, parts


def _gram(
    matrix: Matrix, plan: Plan, problem: Problem, known: Basis | None, dtype: Any
) -> tuple[Array, list[tuple[Any, Sums]]]:
    assert plan.gram_tiling is not None
    matrix = matrix.tiled(plan.gram_tiling)
    total, parts = np.zeros((matrix.geometry.n,) * 2), list[tuple[Any, Sums]]()

    def add(panel: int, result: tuple[Array, list[tuple[slice, Sums]]]) -> None:
        np.add(total, result[0], out=total)
        columns = matrix.columns(panel)
        columns = np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns
        parts.extend((columns[strip], sums) for strip, sums in result[1])

    def step_for(columns: Any) -> Any:
        basis = known and known.columns(columns)
        return partial(_panel, len(total), problem.columns(columns), basis, dtype)

    sweep(matrix, plan.gram_threads, len(matrix.rows), step_for, add)
    return total, parts


def solve(matrix: Matrix, plan: Plan, problem: Problem) -> Solution:
    n, m = matrix.geometry.n, matrix.geometry.m
    few = problem.count if isinstance(problem.count, int) and problem.count <= n // 8 else 0
    dtype = result_dtype(matrix.dtype) if few and n * n * m >= SINGLE_FROM else np.float64
    gram, parts = _gram(matrix, plan, problem, None, dtype)
    z, stands = agree(matrix, plan, problem, parts)
    asked = wanted(z.sums, problem, z.basis.factor)
    trace = float(energy(z.sums, problem, z.basis.factor).sum())
    if not stands:
        gram, _ = _gram(z.matrix, plan, problem, z.basis, dtype)
    left, single = None, dtype == np.float32
    if not single or 1e-20 < trace < 1e20:
        longest = float(gram.diagonal().max()) / (z.sums.total - 1)
        left = leading(np.divide(gram, z.sums.total - 1, out=gram), asked, SPARE)
    if left is None or (single and not gram_suffices(left, few, longest, n)):
        log.info(
            "float32 products were too coarse for the last components: reading again in float64"
        )
        gram, _ = _gram(z.matrix, plan, problem, z.basis, np.float64)
        left = leading(np.divide(gram, z.sums.total - 1, out=gram), asked, SPARE)
    del gram
    k = asked.choose(left.values, trace)
    k = len(left.values) if k is None else k
    return solution(z.basis, z.sums, from_samples(z, replace(left, trace=trace), k), asked)
