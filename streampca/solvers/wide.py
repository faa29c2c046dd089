"""What the wide solvers share: means found panel by panel, and products with Z."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from streampca.engine.checkpoints import Checkpoint, Kept, about
from streampca.engine.folds import Fold, run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.engine.summaries import SummaryFold
from streampca.engine.tiling import Home, Tiling
from streampca.kernels import products
from streampca.kernels.bad_values import BadValue
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns
from streampca.kernels.spectrum import TAIL, Spectrum, sum_of_squares
from streampca.kernels.summary import Summary, merge, side_by_side
from streampca.solvers.problem import Problem, preparation

SPARE = 10
"""Extra vectors that the wide solvers carry, to sharpen the last wanted one."""
_SUMS = 8
"""Partial sums of Zᵀ·right for each panel and thread. Each is as large as its components."""


def sum_bytes(tiling: Tiling, vectors: int) -> int:
    """A task of `transposed_times` holds a sum as wide as its tile, and its last may wait."""
    return 2 * 8 * vectors * tiling.width


class Panel(NamedTuple):
    columns: Columns
    summary: Summary


@dataclass(frozen=True)
class Prepared:
    """Z: a matrix whose means are known, and whose unused samples have weight 0."""

    matrix: Matrix
    summary: Summary
    basis: Basis
    """Without components."""
    checkpoint: Checkpoint | None = None
    """Where products with this Z are kept."""


def panels_to_arrays(panels: list[Panel], m: int) -> dict[str, Array]:
    arrays = {"panels": np.asarray(len(panels))}
    for number, (columns, summary) in enumerate(panels):
        places = np.arange(*columns.indices(m)) if isinstance(columns, slice) else columns
        parts = {**summary.to_arrays(), "columns": places}
        arrays |= {f"{number}-{name}": values for name, values in parts.items()}
    return arrays


def panels_from_arrays(arrays: Mapping[str, Array]) -> list[Panel]:
    parts: list[dict[str, Array]] = [{} for _ in range(int(arrays["panels"]))]
    for key, values in arrays.items():
        number, _, name = key.partition("-")
        if name:
            parts[int(number)][name] = values
    return [Panel(each["columns"], Summary.from_arrays(each)) for each in parts]


def _first(columns: Columns) -> int:
    return int(columns.start if isinstance(columns, slice) else columns[0])


def find_means(
    matrix: Matrix, step: Pass, problem: Problem, checkpoint: Checkpoint | None
) -> Prepared:
    """One pass for means, variances and masks."""
    panels: list[Panel] = []

    def add(columns: Columns, summary: Summary) -> None:
        if panels and _first(columns) == _first(panels[-1].columns):  # A further segment of it.
            summary = merge(panels.pop().summary, summary, problem.missing)
        panels.append(Panel(columns, summary))

    def restore(saved: Mapping[str, Array]) -> None:
        panels[:] = panels_from_arrays(saved)

    fold, m = SummaryFold(problem.recipe(diagonal=True)), matrix.geometry.m
    kept = Kept(about(checkpoint, fold.recipe), lambda: panels_to_arrays(panels, m), restore)
    run_fold(matrix, replace(step, purpose="finding means"), lambda _: fold, add, kept=kept)
    return join_panels(matrix, step, problem, panels, checkpoint)[0]


def _samples_of(panels: list[Panel], n: int, problem: Problem) -> tuple[Array, Array]:
    """(n,) whether a sample counts, and whether it has any value."""
    uses, lost = np.zeros(n, int), np.zeros(n, bool)
    for _, summary in panels:
        if summary.coverage.used is not None:
            uses[summary.coverage.used] += 1
        if summary.coverage.lost is not None:
            lost[summary.coverage.lost] = True
    counted = uses == len(panels) if problem.missing == "drop_samples" else uses > 0
    return counted, lost | (uses > 0)


def _gap_across_panels(odd: list[Panel], counted: Array, m: int) -> BadValue:
    columns, coverage = odd[0].columns, odd[0].summary.coverage
    used = () if coverage.used is None else coverage.used
    sample = np.setdiff1d(np.flatnonzero(counted), used)[0]
    feature = np.arange(m)[columns][coverage.seen.argmax()]
    features = sum(int(panel.summary.coverage.seen.sum()) for panel in odd)
    return BadValue("gap", int(sample), int(feature), features)


def join_panels(
    matrix: Matrix, step: Pass, problem: Problem, panels: list[Panel], checkpoint: Checkpoint | None
) -> tuple[Prepared, bool]:
    """Join the summaries of panels. Also says whether they all counted the same samples.

    A sample that is blank in one panel alone has gaps, which no panel could know by itself.
    """
    n, m = matrix.geometry.n, matrix.geometry.m
    active = [panel for panel in panels if panel.summary.coverage.samples]
    counted, has_values = _samples_of(active, n, problem)
    count, samples = int(counted.sum()), int(has_values.sum())

    def is_odd(panel: Panel) -> bool:
        return bool(panel.summary.coverage.samples) and panel.summary.coverage.counted != count

    odd = list(filter(is_odd, panels))
    if odd and problem.missing == "raise":
        raise _gap_across_panels(odd, counted, m)
    if count < n:
        mask = counted.reshape(step.tiling.rows.shape)
        matrix = matrix.adding(weights=matrix.extras.get("weights", 1.0) * mask)
    if odd and problem.missing == "drop_samples":
        summary = find_means(matrix, step, problem, about(checkpoint, "fewer samples")).summary
    else:
        summary = side_by_side([_all_gappy(each) if is_odd(each) else each for each in panels], m)
    dropped = samples - count if active else 0
    coverage = replace(summary.coverage, samples=samples, dropped=dropped, used=None, lost=None)
    summary = replace(summary, coverage=coverage)
    basis = preparation(summary, problem)
    return Prepared(matrix, summary, basis, about(checkpoint, basis.factor)), not odd


def _all_gappy(panel: Panel) -> Panel:
    coverage = replace(panel.summary.coverage, gappy=panel.summary.coverage.seen)
    return Panel(panel.columns, replace(panel.summary, coverage=coverage))


_RowProducts = list[tuple[slice | Array, Array]]
"""For each tile: its rows in the matrix, and its product."""


def _times(basis: Basis, right: Array, tiles: Iterable[Tile]) -> _RowProducts:
    return [
        (tile.samples.all(), products.times(basis, tile.values, tile.groups, tile.weights, right))
        for tile in tiles
    ]


def times(z: Prepared, step: Pass, right: Array) -> Array:
    """Z·right, in one pass."""
    result = np.zeros((z.matrix.geometry.n, right.shape[1]))

    def add(_columns: Columns, parts: _RowProducts) -> None:
        for rows, part in parts:
            result[rows] += part

    def fold_for(columns: Columns) -> Fold[_RowProducts]:
        return partial(_times, z.basis.columns(columns), right[columns])

    kept = Kept.in_array(about(z.checkpoint, "times", right), result)
    run_fold(z.matrix, step, fold_for, add, kept=kept)
    return result


def _transposed_times(basis: Basis, right: Array, both: bool, tiles: Iterable[Tile]) -> Array:
    total = np.zeros((len(basis.factor), right.shape[1]))
    for tile in tiles:
        operands = basis, tile.values, tile.groups, tile.weights
        left = products.times(*operands, right) if both else right[tile.samples.all()]
        products.add_transposed_times(*operands, left, total)
    return total


def transposed_times(z: Prepared, step: Pass, right: Array, both: bool = False) -> Array:
    """Zᵀ·right or, with `both`, ZᵀZ·right. One pass, or two for `both` across panels."""
    if both and len(step.tiling.panels) > 1:
        right, both = times(z, step, right), False
    result = np.zeros((z.matrix.geometry.m, right.shape[1]))

    def add(columns: Columns, part: Array) -> None:
        result[columns] += part

    def fold_for(columns: Columns) -> Fold[Array]:
        return partial(_transposed_times, z.basis.columns(columns), right, both)

    length = step.segment(z.matrix.home)
    if z.matrix.home is not Home.DASK:
        length = max(length, len(step.tiling.rows) // (_SUMS * step.threads * step.processes))
    kept = Kept.in_array(about(z.checkpoint, "transposed", both, right), result)
    run_fold(z.matrix, step, fold_for, add, length, kept)
    return result


def from_samples(z: Prepared, step: Pass, left: Spectrum, k: int) -> Spectrum:
    """k components from eigenvectors U on the samples' side, in one pass.

    The SVD of ZᵀU makes them orthonormal however small their eigenvalues, and squares U's error.
    """
    if not len(left.values):
        return replace(left, vectors=np.zeros((0, int(z.basis.present.sum()))))
    product = transposed_times(z, step, np.ascontiguousarray(left.vectors.T))
    product = product if z.basis.absent is None else product[z.basis.present]
    # The transpose is in the order that LAPACK wants, so that it works without a copy.
    _, singular, vectors = scipy.linalg.svd(
        product.T, full_matrices=False, overwrite_a=True, check_finite=False
    )
    values = singular[:k] ** 2 / (z.summary.sums.total - 1)
    rest = left.rest_squares + sum_of_squares(left.values[k:])
    tail = np.r_[left.values[k:], left.tail][:TAIL]
    return Spectrum(values, np.ascontiguousarray(vectors[:k]), left.trace, rest, tail=tail)
