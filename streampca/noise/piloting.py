"""Gathering the pilot: beside the moments, or in a pass of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.checkpoints import Checkpoint
from streampca.engine.folds import run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.engine.summaries import SummaryFold, summary_of
from streampca.kernels.buffers import Array, dense
from streampca.kernels.design import numbers_of
from streampca.kernels.pilot import Pieces, Pilot, picked_rows, pilot_share
from streampca.kernels.summary import Summary
from streampca.solvers.problem import Problem


def pilot_of(share: float, tile: Tile) -> Pilot:
    rows = picked_rows(tile.samples.box, tile.samples.shape, share)
    if tile.weights is not None:
        rows = rows[tile.weights[rows] > 0]
    groups = np.zeros(len(rows), int) if tile.groups is None else numbers_of(tile.groups[rows])
    return Pilot(dense(tile.values[rows]), tile.samples[rows], groups)


@dataclass(frozen=True)
class _PilotingFold(SummaryFold):
    share: float = 1.0

    def __call__(self, tiles: Iterable[Tile]) -> Summary:
        parts = []

        def watched() -> Iterator[Tile]:
            for tile in tiles:
                parts.append(pilot_of(self.share, tile))
                yield tile

        return super().__call__(watched()).adding(Pieces(tuple(parts)))


def _share_of(matrix: Matrix) -> float:
    return pilot_share(matrix.geometry.n, matrix.geometry.m)


def in_order(pilot: Pilot, summary: Summary) -> Pilot:
    """By position, and without the samples that the moments left out."""
    rows: Array = np.argsort(pilot.pilot_positions)
    if pilot.pilot_values.dtype.kind == "f" and np.isnan(pilot.pilot_values.sum()):
        has_gap = (np.isnan(pilot.pilot_values) & summary.coverage.present).any(axis=1)
        rows = rows[~has_gap[rows]]
    return pilot if np.array_equal(rows, np.arange(len(pilot.pilot_values))) else pilot.rows(rows)


def moments_and_pilot(
    matrix: Matrix, step: Pass, problem: Problem, checkpoint: Checkpoint | None
) -> tuple[Summary, Pilot]:
    """One pass. The pilot shows how neighbours differ, so the moments need not."""
    fold = _PilotingFold(replace(problem.recipe(), jumps=False), share=_share_of(matrix))
    summary = summary_of(matrix, step, fold, checkpoint)
    none = Pilot(np.zeros((0, matrix.geometry.m)), np.arange(0), np.arange(0))
    pieces = summary.find(Pieces)  # There are none if every sample was dropped.
    pilot = in_order(Pilot.joined(pieces.pilots), summary) if pieces else none
    return summary.without(Pieces), pilot


@dataclass(frozen=True)
class _Pick:
    share: float

    def __call__(self, tiles: Iterable[Tile]) -> Pilot:
        return Pilot.joined([pilot_of(self.share, tile) for tile in tiles])


def pilot_alone(matrix: Matrix, step: Pass, summary: Summary) -> Pilot:
    parts: list[Pilot] = []
    fold = _Pick(_share_of(matrix))
    run_fold(matrix, step, lambda _: fold, lambda _, part: parts.append(part))
    return in_order(Pilot.joined(parts), summary)
