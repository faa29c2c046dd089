"""Denoising a matrix under a noise model: stripes first, then each sample, and maybe smoothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np

from streampca.engine.maps import Mapped, Operation, Tiles, per_line, per_sample, per_value
from streampca.engine.matrix import Tile
from streampca.engine.passes import Pass
from streampca.engine.projection import restored, scores_of
from streampca.kernels.bad_values import BadValue
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns, cached_rows, dense, pick, row_sums, runs
from streampca.kernels.stripes import line_offsets
from streampca.noise.cleaning import Cleaned, Cleaner
from streampca.noise.model import NoiseModel
from streampca.noise.score_maps import smoothed
from streampca.noise.shrinking import shrunk

_LEVEL, _RESIDUAL, _EXPECTED = -3, -2, -1
"""What a sample's measures hold after its scores: its noise variance, the squares that the
components leave, and what those are measured against."""


def denoising_passes(tiles: Tiles, noise: NoiseModel | None) -> list[Pass]:
    """What denoising takes beside the pass that makes its result."""
    return [Pass("finding the stripes", tiles.tiling)] if noise and noise.stripes else []


def _cleaned(cleaner: Cleaner, tile: Tile, rows: slice | Array, whole: bool = False) -> Cleaned:
    try:
        stripes = pick(tile.extras.get("stripes"), rows)
        return cleaner.clean(dense(tile.values[rows]), pick(tile.groups, rows), stripes, whole)
    except BadValue as bad:
        raise bad.at(np.arange(tile.values.shape[0])[rows][bad.sample]) from None


def _runs(tile: Tile) -> list[slice]:
    n, m = tile.values.shape
    return list(runs(n, max(cached_rows(m) // 2, 16)))


def _denoise(cleaner: Cleaner, tile: Tile) -> Array:
    basis, dtype = cleaner.projection.basis, cleaner.projection.dtype
    result = np.empty(tile.values.shape, dtype, tile.order)
    for rows in _runs(tile):
        cleaned = _cleaned(cleaner, tile, rows)
        scores = shrunk(cleaner.noise, basis, cleaned.scores, cleaned.levels)
        estimate = basis.restore_into(result[rows], scores, pick(tile.groups, rows))
        cleaner.keep_rare(cleaned.values, estimate)
        cleaner.keep_facts(dense(tile.values[rows]), estimate)
    return result


def _standardised(cleaner: Cleaner, tile: Tile) -> Array:
    """Without spikes. Gaps and the background are NaN."""
    result = np.empty(tile.values.shape, cleaner.projection.dtype, tile.order)
    for rows in _runs(tile):
        values = _cleaned(cleaner, tile, rows).values if cleaner.noise.spikes else tile.values[rows]
        result[rows] = cleaner.standardised(dense(values), pick(tile.groups, rows))
        if cleaner.noise.background is not None:
            result[rows][cleaner.is_background(dense(tile.values[rows]))] = np.nan
    return result


def _line_totals(cleaner: Cleaner, axis: int, tile: Tile) -> Array:
    """(lines in the tile, m + 1): each line's sum of standardised samples, and their count."""
    values = _standardised(cleaner, tile)
    whole = np.isfinite(row_sums(values))
    values[~whole] = 0
    shape = tuple(span.stop - span.start for span in tile.samples.box)
    others = tuple(each for each in range(len(shape)) if each != axis)
    totals = values.reshape(*shape, -1).sum(axis=others, dtype=np.float64)
    return np.column_stack([totals, whole.reshape(shape).sum(axis=others)])


def _offsets(basis: Basis, variance: Array, totals: Array) -> Array:
    counts = totals[:, -1]
    means = totals[:, :-1] / np.maximum(counts, 1)[:, None]
    return line_offsets(means, counts, basis, variance).values * basis.unit


def _with_stripes(tiles: Tiles, cleaner: Cleaner) -> Tiles:
    """Stripes differ from scene to scene, so they are found in the data at hand."""
    basis, stripes = cleaner.projection.basis, cleaner.noise.stripes
    rows = tiles.tiling.rows
    if stripes is None:
        return tiles
    step = partial(_line_totals, cleaner, stripes.axis)
    operation = Operation("stripes", np.dtype(np.float64), lambda _: step)
    totals = per_line(tiles.read_again(), operation, stripes.axis, len(basis.factor) + 1)
    finish = partial(_offsets, basis, stripes.variance)
    m, dtype = len(basis.factor), cleaner.projection.dtype
    along = tuple(slice(None) if each == stripes.axis else None for each in range(len(rows.shape)))
    if isinstance(totals, np.ndarray):
        return tiles.adding(
            stripes=np.broadcast_to(finish(totals).astype(dtype)[along], (*rows.shape, m))
        )
    offsets = totals.rechunk(-1).map_blocks(finish, chunks=(len(totals), m), meta=np.empty((0, 0)))
    offsets = offsets.astype(dtype).rechunk((rows.chunks[stripes.axis], m))
    spread = da.broadcast_to(offsets[along], (*rows.shape, m), (*rows.chunks, (m,)))
    return tiles.after(offsets).adding(stripes=spread)


def _measures(cleaner: Cleaner, tile: Tile) -> Array:
    """(n, k + 3). The background has no scores, so that it is not smeared into its neighbours."""
    k = len(cleaner.projection.basis.variance)
    result = np.empty((tile.values.shape[0], k + 3), cleaner.projection.dtype)
    for rows in _runs(tile):
        cleaned, part = _cleaned(cleaner, tile, rows, whole=True), result[rows]
        assert cleaned.residual is not None
        part[:, :k], part[:, _LEVEL] = (
            cleaned.scores,
            1 if cleaned.levels is None else cleaned.levels,
        )
        part[:, _RESIDUAL] = cleaner.squares(cleaned.residual, cleaned.values)
        part[:, _EXPECTED] = cleaner.expected(cleaned.values)
        if cleaner.noise.background is not None:
            part[cleaner.is_background(dense(tile.values[rows]))] = np.nan
    return result


def _may_be_rare(cleaner: Cleaner, tile: Tile) -> Array:
    """The rows that the tile's "scores" would take too much from."""
    if (measures := tile.extras.get("measures")) is None:
        return np.arange(0)
    change, synthesis = (
        measures[:, :_LEVEL] - tile.extras["scores"],
        cleaner.projection.basis.synthesis,
    )
    overlap = np.dot(synthesis, synthesis.T).astype(change.dtype)
    within = np.vecdot(np.dot(change, overlap), change) / measures[:, _EXPECTED]
    return np.flatnonzero(within + measures[:, _RESIDUAL] > cleaner.noise.most_removed)


def _needs_values(cleaner: Cleaner, tile: Tile) -> bool:
    noise = cleaner.noise
    facts = noise.counts or noise.background is not None or noise.unchanged.any()
    return bool(facts or len(_may_be_rare(cleaner, tile)))


def _rebuild(cleaner: Cleaner, tile: Tile) -> Array:
    """From the tile's extra "scores"."""
    result = cleaner.projection.restore(None, tile)
    if not tile.values.shape[0]:
        return result
    if len(rows := _may_be_rare(cleaner, tile)):
        estimate = result[rows]
        cleaner.keep_rare(_cleaned(cleaner, tile, rows).values, estimate)
        result[rows] = estimate
    for run in _runs(tile):
        cleaner.keep_facts(dense(tile.values[run]), result[run])
    return result


def _by_panel(
    cleaner: Cleaner, step: Callable[[Cleaner, Tile], Array], columns: Columns
) -> Callable[[Tile], Array]:
    return partial(
        step, Cleaner(cleaner.projection.columns(columns), cleaner.noise.columns(columns))
    )


def _only(parts: list[Array]) -> Array:
    return parts[0]


def denoised(tiles: Tiles, cleaner: Cleaner, axes: tuple[int, ...]) -> list[Mapped]:
    """Each variable without its noise. Scores are smoothed along the sample `axes`."""
    projection, noise = cleaner.projection, cleaner.noise
    basis, dtype = projection.basis, projection.dtype
    only_projects = not (noise.needs_whole_samples or noise.unchanged.any())
    if only_projects and not axes:
        return restored(tiles, projection, None if (basis.gains == 1).all() else basis.gains)
    if noise.needs_whole_samples:
        tiles = _with_stripes(tiles.whole(), cleaner)
    if not (axes or tiles.in_panels):
        return per_value(tiles, Operation("denoise", dtype, partial(_by_panel, cleaner, _denoise)))

    # Smoothing needs the neighbours, and a panel the other panels. So scores come first.
    if noise.needs_whole_samples:
        operation = Operation("measures", dtype, partial(_by_panel, cleaner, _measures))
        measures = per_sample(tiles, operation, _only, len(basis.variance) + 3)
        levels = measures[..., _LEVEL] if noise.sample_levels else None
        scores = tiles.in_kind(smoothed(measures[..., :_LEVEL], levels, basis, noise, axes))
        tiles = tiles.adding(measures=measures)
    elif axes:
        scores = tiles.in_kind(smoothed(scores_of(tiles, projection), None, basis, noise, axes))
    else:
        scores = scores_of(tiles, projection, basis.gains)
    tiles = tiles.adding(scores=scores)
    if only_projects:
        return restored(tiles, projection)
    operation = Operation(
        "denoise",
        dtype,
        partial(_by_panel, cleaner, _rebuild),
        needs_values=partial(_needs_values, cleaner),
    )
    return per_value(replace(tiles, own_reads=True), operation)
