"""Passes that reduce a matrix to something small. One task reads and folds a run of blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from streampca.engine import blas
from streampca.engine.checkpoints import Kept, resumed
from streampca.engine.executor import Work, constants, tasks_of
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.network import read_ahead
from streampca.engine.passes import Pass
from streampca.engine.source import fresh_identity
from streampca.engine.tile_reader import Delivered, TileReader
from streampca.engine.tiling import Home
from streampca.kernels.buffers import Columns, runs

Folded = TypeVar("Folded")
Fold = Callable[[Iterable[Tile]], Folded]
"""Reduces the tiles of one segment. It runs in a task, so it must pickle, and may run twice."""
MOST_RESULTS = 512
"""More partial results than this are merged on the workers first."""
_BRANCHES = 8


class Segment(NamedTuple):
    """What one task folds."""

    panel: int
    blocks: Sequence[int]


def _segments(step: Pass, length: int, only: Sequence[int] | None = None) -> list[Segment]:
    blocks = range(len(step.tiling.rows)) if only is None else only
    panels = range(len(step.tiling.panels))
    return [Segment(panel, blocks[run]) for panel in panels for run in runs(len(blocks), length)]


def _fold_segment(
    fold: Fold[Folded],
    reader: TileReader,
    ahead: int,
    panel: int,
    blocks: Sequence[int],
    delivered: Delivered,
) -> Folded:
    with read_ahead(lambda block: reader.read(block, panel, delivered), blocks, ahead) as tiles:
        return fold(tiles)


def _fold_repaired(
    fold: Fold[Folded], repair: Callable[[Tile], Tile], tiles: Iterable[Tile]
) -> Folded:
    return fold(map(repair, tiles))


def fold_work(
    matrix: Matrix,
    step: Pass,
    fold_for: Callable[[Columns], Fold[Folded]],
    length: int,
    only: Sequence[int] | None = None,
) -> Work:
    """A task for each segment of `length` blocks, of all the blocks or `only` some."""
    token = fresh_identity()
    reader, arrays = TileReader.of(matrix, step.tiling)
    reader_key = (f"reader-{token}", 0)
    shared: dict[Key, object] = {reader_key: reader}
    for panel in range(len(step.tiling.panels)):
        columns = step.tiling.columns(panel)
        fold = fold_for(columns)
        if matrix.repair is not None:
            fold = partial(_fold_repaired, fold, matrix.repair(columns))
        shared[f"step-{token}", panel] = fold

    graph, keys = tasks_of(arrays) | constants(shared), list[Key]()
    for number, (panel, blocks) in enumerate(_segments(step, length, only)):
        key, fold_key = (f"fold-{token}", number), (f"step-{token}", panel)
        arguments = TaskRef(fold_key), TaskRef(reader_key), step.ahead, panel, blocks
        delivery = reader.delivery(blocks, panel)
        graph[key] = Task(key, blas.single_threaded, _fold_segment, *arguments, delivery)
        keys.append(key)
    local = matrix.home is Home.MEMORY
    return Work(graph, keys, step.purpose, matrix.geometry.bytes, step.threads, matrix.paths, local)


def run_fold(
    matrix: Matrix,
    step: Pass,
    fold_for: Callable[[Columns], Fold[Folded]],
    consume: Callable[[Columns, Folded], None],
    length: int | None = None,
    kept: Kept | None = None,
) -> None:
    """Run one pass.

    `fold_for` gives the fold for a panel's columns. `consume` gets those columns and the result of
    each segment, in order; a panel's segments follow each other.
    `length` overrides the blocks per segment. With `kept`, it carries on where it last stopped.
    """
    length = length or step.segment(matrix.home)
    by_panel = [step.tiling.columns(panel) for panel in range(len(step.tiling.panels))]
    columns = [by_panel[segment.panel] for segment in _segments(step, length)]
    work = fold_work(matrix, step, fold_for, length)
    resumed(work, lambda number, result: consume(columns[number], result), kept)


def in_tree(work: Work, combine: Callable[[Folded, Folded], Folded]) -> Work:
    """Merge neighbouring results on the workers, a few at a time, until few are left."""
    graph, keys = dict(work.graph), work.keys
    while len(keys) > MOST_RESULTS:
        name, below, keys = f"merge-{fresh_identity()}", keys, []
        for number, branch in enumerate(runs(len(below), _BRANCHES)):
            key, parts = (name, number), List(*map(TaskRef, below[branch]))
            graph[key] = Task(key, blas.single_threaded, reduce, combine, parts)
            keys.append(key)
    return replace(work, graph=graph, keys=keys)
