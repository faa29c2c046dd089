"""A basis applied to a matrix: scores, reconstructions and residuals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.sizeof import sizeof

from streampca.engine.maps import Mapped, Operation, Tiles, per_sample, per_value
from streampca.engine.matrix import Tile
from streampca.engine.passes import Pass
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import (
    Array,
    Block,
    Columns,
    cached_rows,
    dense,
    pick,
    row_squares,
    row_sums,
    runs,
)
from streampca.kernels.scores import PanelScores, combine, panel_scores
from streampca.options import Missing

T2, Q, DROPPED = range(3)
"""The columns of `distances`: T², Q, and whether a sample has values but was dropped."""


@sizeof.register(PanelScores)
def _sizeof(part: PanelScores) -> int:
    """dask would take a dataclass for a few bytes, and move it about freely."""
    gaps = vars(part.gaps).values() if part.gaps else ()
    return sum(map(sizeof, (part.scores, *gaps)))


@dataclass(frozen=True)
class Projection:
    """A basis with the rule for gaps and the dtype of results. Its methods work on one tile."""

    basis: Basis
    missing: Missing
    dtype: np.dtype
    for_gaps: bool = False
    """Whether a sample with gaps gets the scores that estimate those, and not its own."""

    def columns(self, which: Columns) -> Projection:
        return replace(self, basis=self.basis.columns(which))

    def panel_scores(self, whole: bool, tile: Tile) -> PanelScores:
        fill = self.missing == "fill"
        part = panel_scores(
            self.basis, tile.values, tile.groups, self.dtype, fill, whole, self.for_gaps
        )
        if part.gaps is None or tile.features is None:
            return part
        return replace(part, gaps=replace(part.gaps, first=tile.features[part.gaps.first]))

    def scores(self, values: Block, groups: Array | None, factors: Array | None = None) -> Array:
        """Scores, times `factors`, of samples that have all features."""
        fill = self.missing == "fill"
        part = panel_scores(self.basis, values, groups, self.dtype, fill, True, self.for_gaps)
        return self.added(factors, [part])

    def added(self, factors: Array | None, parts: list[PanelScores]) -> Array:
        scores = combine(parts, self.basis, self.missing, self.for_gaps)
        return _times(scores, factors, scores.dtype)

    def tile_scores(self, tile: Tile) -> Array:
        """Those that came with the tile, or else its own."""
        if "scores" in tile.extras:
            return tile.extras["scores"]
        return self.scores(tile.values, tile.groups)

    def restore(self, gains: Array | None, tile: Tile) -> Array:
        scores = _times(self.tile_scores(tile), gains, self.dtype)
        return self.basis.restore(scores, tile.groups, self.dtype, tile.order)

    def fill(self, limits: Array | None, tile: Tile) -> Array:
        """The tile with estimates in its gaps. A sample without any value stays NaN."""
        values = dense(tile.values)
        result, scores = values.astype(self.dtype, order=tile.order), self.tile_scores(tile)
        for rows in runs(len(values), cached_rows(values.shape[1])):
            if (absent := np.isnan(result[rows])).any():
                estimates = self.basis.restore(scores[rows], pick(tile.groups, rows), self.dtype)
                if limits is not None:
                    familiar = self._are_familiar(scores[rows])[:, None]
                    np.clip(estimates, limits[0], limits[1], out=estimates, where=familiar)
                np.copyto(result[rows], estimates, where=absent)
        return result

    def _are_familiar(self, scores: Array) -> Array:
        """Whether T² is such as the fit's own samples had, whose range may then be expected."""
        return row_squares(scores * self.basis.whitening) < 4 * scores.shape[1] + 25

    def _residuals(self, tile: Tile, scores: Array) -> Iterator[tuple[slice, Array]]:
        """Runs of rows with their residuals. A filled gap has none."""
        for rows in runs(len(scores), max(2 * cached_rows(len(self.basis.factor)), 16)):
            left = self.basis.residual(tile.values[rows], pick(tile.groups, rows), scores[rows])
            if self.missing == "fill":
                left[np.isnan(left) & ~np.isnan(scores[rows, :1])] = 0
            yield rows, left

    def contributions(self, tile: Tile) -> Array:
        result = np.empty(tile.values.shape, self.dtype, tile.order)
        for rows, left in self._residuals(tile, self.tile_scores(tile)):
            np.square(left, out=result[rows])
        result[:, ~self.basis.present] = np.nan
        return result

    def distances(self, tile: Tile) -> Array:
        """(n, 3). Of Q, it has this panel's part."""
        scores = self.tile_scores(tile)
        result = np.zeros((3, len(scores)), self.dtype)
        weights = (self.basis.whitening**2).astype(self.dtype)
        for rows, left in self._residuals(tile, scores):
            result[T2, rows] = row_sums(np.square(scores[rows]), weights)
            result[Q, rows] = row_squares(left)
        if self.missing == "drop_samples" and len(unscored := np.flatnonzero(np.isnan(result[T2]))):
            held = ~np.isnan(dense(tile.values[unscored])) & self.basis.present
            result[DROPPED, unscored] = held.any(axis=1)
        return result.T


def _times(scores: Array, factors: Array | None, dtype: np.dtype) -> Array:
    if factors is None:
        return scores
    return (
        np.dot(scores, factors.astype(dtype))
        if factors.ndim == 2
        else scores * factors.astype(dtype)
    )


def scores_of(tiles: Tiles, projection: Projection, factors: Array | None = None) -> Mapped:
    """Scores (samples…, k) times `factors`: one for each component, or a matrix."""
    whole = not tiles.in_panels
    operation = Operation(
        "scores",
        projection.dtype,
        lambda columns: partial(projection.columns(columns).panel_scores, whole),
    )
    finish = partial(projection.columns(np.arange(0)).added, factors)  # Each task carries this.
    width = len(projection.basis.variance) if factors is None else factors.shape[-1]
    return per_sample(tiles, operation, finish, width)


def restored(tiles: Tiles, projection: Projection, gains: Array | None = None) -> list[Mapped]:
    """Samples rebuilt from the matrix's extra `scores` or, without those, from their own."""
    if "scores" not in tiles.matrix.extras and tiles.in_panels:
        tiles = tiles.adding(scores=scores_of(tiles, projection))
    operation = Operation(
        "restore",
        projection.dtype,
        lambda columns: partial(projection.columns(columns).restore, gains),
        with_values="scores" not in tiles.matrix.extras,
    )
    return per_value(tiles, operation)


def residual_passes(tiles: Tiles) -> list[Pass]:
    """What residuals take beside the pass that makes them. `_with_scores` says why."""
    return (
        [Pass("scoring the samples, for their residuals", tiles.tiling)] if tiles.in_panels else []
    )


def _with_scores(tiles: Tiles, projection: Projection) -> Tiles:
    """A residual needs the sample's scores, which no panel knows. So panels are read twice."""
    if not tiles.in_panels:
        return tiles
    return tiles.read_again().adding(scores=scores_of(tiles, projection))


def contributions(tiles: Tiles, projection: Projection) -> list[Mapped]:
    """Each feature's squared residual."""
    operation = Operation(
        "residual", projection.dtype, lambda columns: projection.columns(columns).contributions
    )
    return per_value(_with_scores(tiles, projection), operation)


def filled(tiles: Tiles, projection: Projection, limits: Array | None) -> list[Mapped]:
    """The data with its gaps estimated, within any (2, m) `limits`."""
    projection = replace(projection, missing="fill", for_gaps=True)

    def step_for(columns: Columns) -> Callable[[Tile], Array]:
        return partial(
            projection.columns(columns).fill, None if limits is None else limits[:, columns]
        )

    return per_value(_with_scores(tiles, projection), Operation("fill", projection.dtype, step_for))


def _add_distances(parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    total = np.sum(parts, axis=0)
    total[:, T2] = parts[0][:, T2]  # Every panel knows all of it.
    return total


def distances(tiles: Tiles, projection: Projection) -> Mapped:
    """(samples…, 3), with the columns `T2`, `Q` and `DROPPED`."""
    operation = Operation(
        "outliers", projection.dtype, lambda columns: projection.columns(columns).distances
    )
    return per_sample(_with_scores(tiles, projection), operation, _add_distances, 3)
