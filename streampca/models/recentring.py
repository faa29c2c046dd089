"""A model's components about the means and trend of other data, and the share that they hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import dask
import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.maps import Tiles
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.projection import Q, distances, scores_of
from streampca.errors import DataError
from streampca.kernels.bad_values import refuse_infinity
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns, cached_rows, dense, runs, sums_by
from streampca.kernels.design import numbers_of, times_of
from streampca.layout.data import Data
from streampca.layout.domains import conformed
from streampca.layout.groups import Grouping, group_labels
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.timeline import Timeline
from streampca.models.projector import Projector
from streampca.models.training import reading

_COUNT, _X, _T, _TT, _TX = range(5)
"""What is summed for each group and feature, over the values x that exist and their times t."""


def _totals(groups: int, timed: bool, tiles: Iterable[Tile]) -> Array:
    total = None
    for tile in tiles:
        n, m = tile.values.shape
        total = np.zeros((5 if timed else 2, groups, m)) if total is None else total
        numbers = np.zeros(n, int) if tile.groups is None else numbers_of(tile.groups)
        times = None if tile.groups is None else times_of(tile.groups)
        with tile.located():
            refuse_infinity(dense(tile.values))
        for rows in runs(n, cached_rows(m)):
            values = dense(tile.values[rows]).astype(np.float64)
            exists = ~np.isnan(values)
            values[~exists] = 0
            terms = [(exists, 0), (values, 0), (exists, 1), (exists, 2), (values, 1)]
            for sums, (term, power) in zip(total, terms, strict=False):
                weights = np.ones(len(values)) if times is None else times[rows] ** power
                sums += sums_by(numbers[rows], term, groups, weights)
    assert total is not None
    return total


def recentring_pass(matrix: Matrix, groups: int = 1) -> Pass:
    tiling, sums = Tiles.of(matrix).tiling, 5 * 8 * groups
    task_bytes = 2 * reading_bytes(matrix.geometry, tiling) + sums * tiling.width
    step = Pass("finding the new means", tiling, task_bytes, sums * matrix.geometry.m)
    return step.scheduled(matrix.budget)


def _means_from(totals: Array, old: Basis) -> Basis:
    """Where a group has no value, that of the other groups stands in, or else the old mean."""
    count, overall = totals[_COUNT], totals.sum(axis=1)
    usual = np.where(overall[_COUNT] > 0, overall[_X], old.means.mean(axis=0))
    usual /= np.maximum(overall[_COUNT], 1)
    means = np.where(count > 0, totals[_X] / np.maximum(count, 1), usual)
    if len(totals) <= _T:
        return replace(old, shift=means, offset=0 * means)
    own_when = totals[_T] / np.maximum(count, 1)
    span = (totals[_TT] - totals[_T] * own_when).sum(axis=0)
    sloping = span > 1e-10 * overall[_TT]
    if not sloping.any():
        raise DataError("The trend needs samples from at least 2 different times in a group.")
    slope = (totals[_TX] - totals[_X] * own_when).sum(axis=0) / np.where(sloping, span, np.inf)
    when = totals[_T].sum(axis=1) / np.maximum(count.sum(axis=1), 1)
    offset = np.where(count > 0, slope * (when[:, None] - own_when), 0)
    return replace(old, shift=means, offset=offset, slope=slope * old.present, when=when)


def recentred(projector: Projector, data: Data) -> Projector:
    """One pass. Each feature's means and trend come from the values that it has."""
    data = conformed(data.with_lengths() if projector.timeline else data, projector.space, pad=True)
    labelled = LabelledMatrix.matched(data, projector.space, projector.memory)
    grouping, timeline, where = (
        projector.grouping,
        projector.timeline,
        (data.dataset, labelled.space),
    )
    if grouping:
        grouping = Grouping(grouping.name, np.unique(group_labels(grouping.name, *where)))
    timeline = timeline and Timeline.of(timeline.name, *where)
    labelled = labelled.in_groups(grouping, timeline)
    groups, m = len(grouping.labels) if grouping else 1, projector.space.size
    totals = np.zeros((5 if timeline else 2, groups, m))
    order = np.arange(m) if labelled.order is None else labelled.order

    def add(columns: Columns, part: Array) -> None:
        totals[..., order[columns]] += part

    fold, step = partial(_totals, groups, bool(timeline)), recentring_pass(labelled.matrix, groups)
    with reading(labelled):
        run_fold(labelled.matrix, step, lambda _: fold, add)
    totals *= projector.basis.present
    if not totals[_COUNT].any():
        raise DataError("The data has no value at any of the model's features.")
    basis = _means_from(totals, projector.basis)
    return replace(projector, basis=basis, grouping=grouping, timeline=timeline)


def explained_shares(projector: Projector, given: object, centred: bool, mix: Array) -> Array:
    """(k,) the share of the data's variance that the scores times `mix` hold."""
    data = projector.data_from(given)
    projector = recentred(projector, data) if centred else projector
    labelled, projection = projector.applied_to(data.with_lengths(), np.float64, pad=True)
    scores = scores_of(labelled.tiles, projection)
    left = distances(labelled.tiles, projection)[..., Q]
    mixed = np.nansum((scores @ mix) ** 2, tuple(range(left.ndim)))
    held, inside, rest = dask.compute(mixed, np.nansum(scores**2), np.nansum(left))
    if not (total := inside + rest) > 0:
        raise DataError("The data does not vary, so it has no variance to explain.")
    return held / total
