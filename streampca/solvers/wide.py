"""What the wide solvers share: means found panel by panel, and products with Z."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.linalg

from streampca.engine.folds import Summarise, sweep
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.planner import Plan, too_large
from streampca.kernels import products
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import Spectrum, sum_of_squares
from streampca.kernels.sums import BadValue, Sums, merge, side_by_side
from streampca.solvers.problem import Problem, preparation


@dataclass(frozen=True)
class Surveyed:
    """A matrix whose means are known, and whose unused samples have weight 0."""

    matrix: Matrix
    plan: Plan
    sums: Sums
    basis: Basis


def agree(
    matrix: Matrix, plan: Plan, problem: Problem, parts: list[tuple[Any, Sums]]
) -> tuple[Surveyed, bool]:
    """Join the summaries of panels. Also says whether each stands as it was found."""
    n, m = matrix.geometry.n, matrix.geometry.m
    active = [(columns, sums) for columns, sums in parts if sums.samples]
    uses, touched = np.zeros(n, int), np.zeros(n, bool)
    for _, sums in active:
        uses[sums.used if sums.used is not None else slice(0)] += 1
        touched[sums.lost if sums.lost is not None else slice(0)] = True
    touched |= uses > 0
    counted = uses == len(active) if problem.missing == "drop_samples" else uses > 0
    odd = [s for _, s in active if s.samples - s.dropped != counted.sum()]
    if odd and problem.missing == "raise":
        columns, sums = next(part for part in active if part[1] is odd[0])
        sample = np.setdiff1d(np.flatnonzero(counted), sums.used)[0]  # type: ignore[arg-type]
        feature = np.arange(m)[columns][sums.seen.argmax()]
        raise BadValue("gap", int(sample), int(feature), sum(int(s.seen.sum()) for s in odd))
    if not counted.all():
        mask = counted.reshape(matrix.rows.shape)
        matrix = matrix.adding(weights=matrix.extras.get("weights", 1.0) * mask)
    if odd and problem.missing == "drop_samples":
        sums = survey(matrix, plan, problem).sums
    else:
        wrong = {id(sums) for sums in odd}
        kept = [replace(s, gappy=s.seen) if id(s) in wrong else s for _, s in parts]
        sums = side_by_side(kept, [columns for columns, _ in parts], m)
    samples = int(touched.sum())
    sums = replace(
        sums,
        samples=samples,
        dropped=samples - int(counted.sum()) if active else 0,
        used=None,
        lost=None,
    )
    return Surveyed(matrix, plan, sums, preparation(sums, problem)), not odd


def survey(matrix: Matrix, plan: Plan, problem: Problem) -> Surveyed:
    """One pass for means, variances and masks."""
    found: dict[int, Sums] = {}

    def add(panel: int, sums: Sums) -> None:
        found[panel] = merge(found[panel], sums, problem.missing) if panel in found else sums

    step = Summarise(problem.recipe(diagonal=True))
    sweep(matrix, plan.threads, plan.segment, lambda _: step, add, "finding means")
    return agree(matrix, plan, problem, [(matrix.columns(p), s) for p, s in found.items()])[0]


def _times(basis: Basis, right: Array, tiles: Iterable[Tile]) -> list[tuple[Any, Array]]:
    return [
        (t.samples.all(), products.times(basis, t.values, t.groups, t.weights, right))
        for t in tiles
    ]


def _transposed_times(basis: Basis, right: Array, both: bool, tiles: Iterable[Tile]) -> Array:
    def one(tile: Tile) -> Array:
        operands = basis, tile.values, tile.groups, tile.weights
        left = products.times(*operands, right) if both else right[tile.samples.all()]
        return products.transposed_times(*operands, left)

    return reduce(lambda total, part: np.add(total, part, out=total), map(one, tiles))


def times(z: Surveyed, right: Array) -> Array:
    """Z·right, in one pass."""
    result = np.zeros((z.matrix.geometry.n, right.shape[1]))

    def add(_: int, parts: list[tuple[Any, Array]]) -> None:
        for rows, part in parts:
            result[rows] += part

    def step_for(columns: Any) -> Any:
        return partial(_times, z.basis.columns(columns), right[columns])

    sweep(z.matrix, z.plan.threads, z.plan.segment, step_for, add)
    return result


def transposed_times(z: Surveyed, right: Array, both: bool = False) -> Array:
    """Zᵀ·right or, with `both`, ZᵀZ·right. One pass, or two for `both` across panels."""
    if both and len(z.matrix.panels) > 1:
        right, both = times(z, right), False
    result = np.zeros((z.matrix.geometry.m, right.shape[1]))

    def add(panel: int, part: Array) -> None:
        result[z.matrix.columns(panel)] += part

    def step_for(columns: Any) -> Any:
        return partial(_transposed_times, z.basis.columns(columns), right, both)

    length = z.plan.segment if z.matrix.in_graph else max(z.plan.segment, len(z.matrix.rows) // 16)
    sweep(z.matrix, z.plan.threads, length, step_for, add)
    return result


def check_room(plan: Plan, k: int) -> None:
    """Refuse a count that was not known when the plan was made, and does not fit."""
    if k > plan.max_components:
        raise too_large(k, 24 * k * plan.n_features, plan.memory, plan.max_components)


def from_samples(z: Surveyed, left: Spectrum, k: int) -> Spectrum:
    """Components from eigenvectors on the samples' side. The SVD of ZᵀU makes them orthonormal
    however small their eigenvalues, and squares the error that U had."""
    check_room(z.plan, k)
    if not len(left.values):
        return replace(left, vectors=np.zeros((0, int(z.basis.present.sum()))))
    product = transposed_times(z, np.ascontiguousarray(left.vectors.T))
    product = product if z.basis.absent is None else product[z.basis.present]
    # The transpose is in the order that LAPACK wants, so that it works without a copy.
    _, singular, vectors = scipy.linalg.svd(
        product.T, full_matrices=False, overwrite_a=True, check_finite=False
    )
    values = singular[:k] ** 2 / (z.sums.total - 1)
    rest = left.rest_squares + sum_of_squares(left.values[k:])
    return Spectrum(values, np.ascontiguousarray(vectors[:k]), left.trace, rest)
