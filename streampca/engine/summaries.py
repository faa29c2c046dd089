"""The pass that every fit begins with: it folds tiles into a `Summary`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from dask.sizeof import sizeof

from streampca.engine.checkpoints import Checkpoint, Kept, resumed
from streampca.engine.executor import Work
from streampca.engine.folds import fold_work, in_tree
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.kernels.accumulators import Extremes, Rounding
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.buffers import Array
from streampca.kernels.pilot import Pieces
from streampca.kernels.precision import CHANCE, allowed_rounding, lasting_rounding
from streampca.kernels.summary import Summary, merge

_QUICK_TO_SAVE = 512**2
"""Values. Larger moments take megabytes, and are saved only as time allows."""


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
    allowed: float | None = None
    """The rounding that they can bear. If no pilot has told, each task judges by its first tile."""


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
            allowed = 2 * (
                aim.allowed or allowed_rounding(tile.values, aim.count, aim.standardised)
            )
            rows, m = tile.values.shape
            products = aim.blocks * max(rows / self.recipe.form.rows(m), 1)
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
            total = summary if total is None else merge(total, summary, self.recipe.missing, True)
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
    total = Summary.empty(m, recipe.groups, recipe.form.diagonal)

    def add(_step: int, part: Summary) -> None:
        nonlocal total
        total = merge(total, part, recipe.missing, in_place=True)

    def restore(saved: Mapping[str, Array]) -> None:
        nonlocal total
        total = Summary.from_arrays(saved)

    size = m * m if recipe.right is None else 2 * recipe.right.size
    kept = Kept(checkpoint, lambda: total.to_arrays(), restore, small=size <= _QUICK_TO_SAVE)
    resumed(summary_work(matrix, step, fold), add, kept)
    return total
