"""The pass that every fit begins with: it folds tiles into a `Summary`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.sizeof import sizeof

from streampca.engine.checkpoints import LEAST_SAVES, Checkpoint, Throttle
from streampca.engine.executor import Work, execute
from streampca.engine.folds import MOST_RESULTS, fold_work, in_tree
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.kernels.accumulators import Extremes, Rounding
from streampca.kernels.block_moments import product_rows
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.pilot import Pieces
from streampca.kernels.precision import CHANCE, allowed_rounding, lasting_rounding
from streampca.kernels.summary import Summary, merge

_QUICK_TO_SAVE = 512
"""Features. The moments of more than these take megabytes, and are saved only as time allows."""


@sizeof.register(Summary)
def _sizeof(summary: Summary) -> int:
    """dask would take a dataclass for a few bytes, and move it about freely."""
    pieces = summary.find(Pieces) or Pieces(())
    arrays = [
        *summary.without(Pieces).to_arrays().values(),
        *(x.pilot_values for x in pieces.pilots),
    ]
    return sum(map(sizeof, arrays))


@dataclass(frozen=True)
class SingleFor:
    """What float32 products must be exact enough for, if they are to be used."""

    count: int | float
    """The components that are wanted."""
    standardised: bool
    blocks: int
    """In the whole pass, over which chance errors cancel."""


@dataclass(frozen=True)
class SummaryFold:
    """Summarises each tile, in float32 where that suffices, and merges the results."""

    recipe: Recipe
    single_for: SingleFor | None = None

    def _summary(self, tile: Tile, single: bool) -> Summary:
        return summarise(tile.values, self.recipe, tile.weights, tile.groups, single)

    def _first_summary(self, tile: Tile) -> Summary:
        """In float32 if a pilot, and then the errors that it makes, say that this will do."""
        if (aim := self.single_for) is not None:
            allowed = 2 * allowed_rounding(tile.values, aim.count, aim.standardised)
            rows, m = tile.values.shape
            products = aim.blocks * max(rows / product_rows(m), 1)
            if allowed > CHANCE / math.sqrt(products):
                summary = self._summary(tile, single=True)
                measured = summary.find(Rounding)
                if not measured or lasting_rounding(summary.sums, measured, aim.blocks) <= allowed:
                    return summary
        return self._summary(tile, single=False)

    def __call__(self, tiles: Iterable[Tile]) -> Summary:
        total, single = None, False
        for tile in tiles:
            with tile.located():
                if total is None:  # A task's first tile decides its precision.
                    summary = self._first_summary(tile)
                    single = summary.find(Rounding) is not None
                else:
                    summary = self._summary(tile, single)
            summary = summary.placed(tile.samples)
            if self.recipe.extremes:
                summary = summary.adding(Extremes.of(tile.values))
            total = summary if total is None else merge(total, summary, self.recipe.missing)
        assert total is not None
        return total


def summary_work(matrix: Matrix, step: Pass, fold: SummaryFold) -> Work:
    work = fold_work(matrix, step, lambda _: fold, step.segment(matrix.home))
    return in_tree(work, partial(merge, missing=fold.recipe.missing))


def summary_of(
    matrix: Matrix, step: Pass, fold: SummaryFold, checkpoint: Checkpoint | None = None
) -> Summary:
    """Run a pass without panels. With a `checkpoint`, it carries on where it last stopped."""
    m, recipe = matrix.geometry.m, fold.recipe
    saved = checkpoint.load() if checkpoint else None
    total = Summary.from_arrays(saved) if saved else Summary.empty(m, recipe.groups)
    done = int(saved["done"]) if saved else 0
    steps = min(len(step.tiling.rows) // step.segment(matrix.home), MOST_RESULTS)
    throttle = Throttle(steps // LEAST_SAVES if m <= _QUICK_TO_SAVE else steps)

    def save() -> None:
        if checkpoint:
            checkpoint.save({**total.to_arrays(), "done": np.asarray(done)})

    def add(part: Summary) -> None:
        nonlocal total, done
        total, done = merge(total, part, recipe.missing), done + 1
        throttle(save)

    execute(summary_work(matrix, step, fold), add, done)
    save()
    return total
