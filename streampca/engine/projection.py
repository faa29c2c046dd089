"""A basis applied to a matrix: scores, reconstructions and residuals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.engine.maps import Describe, Operation, per_sample, per_value, read_again
from streampca.engine.matrix import Matrix, Tile
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, cached_rows, dense, row_squares, row_sums, runs
from streampca.kernels.scores import Partial, combine, partial_scores, trust
from streampca.options import Missing


@dataclass(frozen=True)
class Projection:
    """A basis with the rule for gaps and the dtype of results."""

    basis: Basis
    missing: Missing
    dtype: np.dtype[Any]

    def columns(self, which: Any) -> Projection:
        return replace(self, basis=self.basis.columns(which))

    def partial(self, whole: bool, tile: Tile) -> Partial:
        fill = self.missing == "fill"
        part = partial_scores(self.basis, tile.values, tile.groups, self.dtype, fill, whole)
        if part.first_gap is not None and tile.features is not None:
            return replace(part, first_gap=tile.features[part.first_gap])
        return part

    def scores(self, values: Any, groups: Array | None) -> Array:
        """Scores of samples that have all features."""
        part = partial_scores(self.basis, values, groups, self.dtype, self.missing == "fill", True)
        return combine([part], None, self.missing)

    def restore(self, gains: Array | None, tile: Tile) -> Array:
        scores = self.tile_scores(tile)
        scores = scores if gains is None else scores * gains.astype(self.dtype)
        return self.basis.restore(scores, tile.groups, self.dtype, tile.order)

    def _residuals(self, tile: Tile, scores: Array) -> Iterator[tuple[slice, Array]]:
        """Runs of rows with their residuals. A filled gap has none."""
        for rows in runs(len(scores), max(2 * cached_rows(len(self.basis.factor)), 16)):
            groups = None if tile.groups is None else tile.groups[rows]
            left = self.basis.residual(tile.values[rows], groups, scores[rows])
            if self.missing == "fill":
                left[np.isnan(left) & ~np.isnan(scores[rows, :1])] = 0
            yield rows, left

    def tile_scores(self, tile: Tile) -> Array:
        return (
            tile.extras["scores"]
            if "scores" in tile.extras
            else self.scores(tile.values, tile.groups)
        )

    def contributions(self, tile: Tile) -> Array:
        result = np.empty(tile.values.shape, self.dtype, tile.order)
        for rows, left in self._residuals(tile, self.tile_scores(tile)):
            np.square(left, out=result[rows])
        result[:, ~self.basis.present] = np.nan
        return result

    def distances(self, tile: Tile) -> Array:
        """Per sample: T², this panel's part of Q, and whether it has values but was dropped."""
        scores = self.tile_scores(tile)
        t2, q, dropped = result = np.zeros((3, len(scores)), self.dtype)
        weights = (self.basis.whitening**2).astype(self.dtype)
        for rows, left in self._residuals(tile, scores):
            t2[rows] = row_sums(np.square(scores[rows]), weights)
            q[rows] = row_squares(left)
        if self.missing == "drop_samples" and len(unscored := np.flatnonzero(np.isnan(t2))):
            held = ~np.isnan(dense(tile.values[unscored])) & self.basis.present
            dropped[unscored] = held.any(axis=1)
        return result.T


def _finish(shares: Array, missing: Missing, factors: Array | None, parts: list[Partial]) -> Array:
    scores = combine(parts, shares, missing)
    return scores if factors is None else scores * factors.astype(scores.dtype)


def scores_of(
    matrix: Matrix,
    projection: Projection,
    describe: Describe,
    eager: bool,
    factors: Array | None = None,
) -> Any:
    """Scores times `factors`, shaped (samples…, k)."""
    p, whole = projection, len(matrix.panels) == 1
    operation = Operation(
        lambda columns: partial(p.columns(columns).partial, whole),
        describe,
        "scores",
        p.dtype,
        eager,
    )
    finish = partial(_finish, trust(p.basis), p.missing, factors)
    return per_sample(matrix, operation, finish, len(p.basis.variance))


def restored(
    matrix: Matrix, projection: Projection, describe: Describe, eager: bool, gains: Array | None
) -> list[Any]:
    """Samples rebuilt from the matrix's extra `scores` or, without those, from their own."""
    if "scores" not in matrix.extras and len(matrix.panels) > 1:
        matrix = matrix.adding(scores=scores_of(matrix, projection, describe, eager))
    operation = Operation(
        lambda columns: partial(projection.columns(columns).restore, gains),
        describe, "restore", projection.dtype, eager, reads="scores" not in matrix.extras,
    )  # fmt: skip
    return per_value(matrix, operation)


def _with_scores(matrix: Matrix, projection: Projection, describe: Describe) -> Matrix:
    if len(matrix.panels) == 1:
        return matrix
    return read_again(matrix).adding(scores=scores_of(matrix, projection, describe, False))


def contributions(matrix: Matrix, p: Projection, describe: Describe, eager: bool) -> list[Any]:
    """Each feature's squared residual."""
    operation = Operation(
        lambda c: p.columns(c).contributions, describe, "residual", p.dtype, eager
    )
    return per_value(_with_scores(matrix, p, describe), operation)


def _add_panels(parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return np.column_stack([parts[0][:, 0], sum(part[:, 1:] for part in parts)])


def distances(matrix: Matrix, p: Projection, describe: Describe, eager: bool) -> Any:
    """`Projection.distances`, along a last axis."""
    operation = Operation(lambda c: p.columns(c).distances, describe, "outliers", p.dtype, eager)
    return per_sample(_with_scores(matrix, p, describe), operation, _add_panels, 3)
