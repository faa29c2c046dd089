"""Passes that reduce tiles to something small: one task reads and folds a run of blocks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode, List, Task, TaskRef

from streampca.engine import blas
from streampca.engine.executor import Work, each, execute
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.planner import Plan
from streampca.engine.source import fresh_identity
from streampca.kernels.block_summary import Recipe, extremes, placed, product_rows, summarise
from streampca.kernels.buffers import Array
from streampca.kernels.precision import CHANCE, allowed_rounding, lasting_rounding
from streampca.kernels.scores import Partial
from streampca.kernels.sums import Sums, empty, merge

Step = Callable[[Iterable[Tile]], Any]
MOST_RESULTS = 512
"""More partial results than this are merged on the workers first."""


@sizeof.register(Sums)
@sizeof.register(Partial)
def _sizeof(result: Any) -> int:
    """dask would take a dataclass for a few bytes, and move it about freely."""
    return sum(map(sizeof, vars(result).values()))


class Journal(Protocol):
    """Where a job keeps what it has finished."""

    def load(self, name: str) -> dict[str, Array] | None: ...

    def save(self, name: str, arrays: dict[str, Any]) -> None: ...


@dataclass
class Throttle:
    """Called after each step; saves as often as it can in 2% of the time."""

    at_least_every: float
    """Steps. For saves that are small, so that even a short job loses little."""
    skipped: int = 0
    due: float = 0.0

    def __call__(self, save: Callable[[], None]) -> None:
        self.skipped += 1
        if (began := time.monotonic()) >= self.due or self.skipped >= self.at_least_every:
            save()
            self.skipped, self.due = 0, began + 50 * (time.monotonic() - began)


def segments(matrix: Matrix, length: int) -> list[tuple[int, range]]:
    """The tasks of a pass, each a panel and a run of blocks."""
    blocks = range(len(matrix.rows))
    runs = [blocks[start : start + length] for start in blocks[::length]]
    return [(panel, run) for panel in range(len(matrix.panels)) for run in runs]


def _repaired(step: Step, repair: Callable[[Tile], Tile], tiles: Iterable[Tile]) -> Any:
    return step(map(repair, tiles))


def _steps(matrix: Matrix, step_for: Callable[[Any], Step]) -> Iterator[Step]:
    for panel in range(len(matrix.panels)):
        step = step_for(columns := matrix.columns(panel))
        yield step if matrix.repair is None else partial(_repaired, step, matrix.repair(columns))


def _fold_reads(step: Step, matrix: Matrix, panel: int, blocks: range) -> Any:
    return step(matrix.read(block, panel) for block in blocks)


def _fold_blocks(step: Step, *tiles: Any) -> Any:
    return step(frame.assemble(blocks, extras) for frame, blocks, extras in tiles)


def _size(matrix: Matrix) -> float:
    return matrix.geometry.n * matrix.geometry.m * matrix.geometry.itemsize


def graph(
    matrix: Matrix, threads: int, length: int, step_for: Callable[[Any], Step], label: str
) -> Work:
    """One task per segment. `step_for` gives the step for a panel's columns."""
    token = fresh_identity()
    tasks: dict[Any, Any] = {}
    for panel, step in enumerate(_steps(matrix, step_for)):
        tasks[f"step-{token}", panel] = DataNode((f"step-{token}", panel), step)
    if matrix.in_graph:
        tasks |= materialised([*matrix.lazy_variables, *matrix.lazy_extras.values()])
    else:
        tasks[f"matrix-{token}"] = DataNode(f"matrix-{token}", replace(matrix, repair=None))
    keys = []
    for number, (panel, blocks) in enumerate(segments(matrix, length)):
        key, step_key = (f"fold-{token}", number), TaskRef((f"step-{token}", panel))
        if matrix.in_graph:
            tiles = (List(matrix.frame(b, panel), *matrix.references(b, panel)) for b in blocks)
            tasks[key] = Task(key, blas.single_threaded, _fold_blocks, step_key, *tiles)
        else:
            source = TaskRef(f"matrix-{token}")
            tasks[key] = Task(
                key, blas.single_threaded, _fold_reads, step_key, source, panel, blocks
            )
        keys.append(key)
    return Work(tasks, keys, label, _size(matrix), threads, matrix.paths)


def materialised(arrays: list[Any]) -> dict[Any, Any]:
    """The tasks behind dask arrays, optimised together so that shared work stays shared."""
    graphs = [array.__dask_graph__() for array in arrays]
    if not all(isinstance(each, HighLevelGraph) for each in graphs):
        return {key: task for each in graphs for key, task in each.items()}
    keys = [array.__dask_keys__() for array in arrays]
    return dict(da.optimize(HighLevelGraph.merge(*graphs), keys))


def sweep(
    matrix: Matrix,
    threads: int,
    length: int,
    step_for: Callable[[Any], Step],
    consume: Callable[[int, Any], None],
    label: str = "fitting",
) -> None:
    """One pass in segments of `length` blocks. `consume` gets each one's panel and result."""
    runs = segments(matrix, length)
    panels = (panel for panel, _ in runs)

    def deliver(result: Any) -> None:
        consume(next(panels), result)

    if not matrix.in_memory:
        return execute(graph(matrix, threads, length, step_for, label), deliver)
    steps = list(_steps(matrix, step_for))

    def fold(run: tuple[int, range]) -> Any:
        return _fold_reads(steps[run[0]], matrix, *run)

    each(fold, runs, deliver, label, _size(matrix), threads)


def in_tree(work: Work, combine: Callable[[Any, Any], Any]) -> Work:
    """Merge neighbouring results on the workers, eight at a time, until few are left."""
    tasks, keys = work.graph, work.keys
    while len(keys) > MOST_RESULTS:
        name, below = f"merge-{fresh_identity()}", keys
        keys = [(name, number) for number in range(-(-len(below) // 8))]
        for number, key in enumerate(keys):
            parts = List(*map(TaskRef, below[8 * number : 8 * number + 8]))
            tasks[key] = Task(key, blas.single_threaded, reduce, combine, parts)
    return replace(work, keys=keys)


@dataclass(frozen=True)
class Summarise:
    """The step that turns tiles into `Sums`."""

    recipe: Recipe
    single_for: tuple[int | float, bool, int] | None = None
    """If float32 may serve: the count wanted, whether features are scaled, and the blocks."""

    def _first(self, tile: Tile) -> tuple[Sums, bool]:
        """A task's first tile decides its precision: by a pilot, and then by the errors made."""
        arguments = tile.values, self.recipe, tile.weights, tile.groups
        if self.single_for:
            wanted, standardised, blocks = self.single_for
            allowed = allowed_rounding(tile.values, wanted, standardised)
            rows, m = tile.values.shape
            if 2 * allowed > CHANCE / (blocks * max(rows / product_rows(m), 1)) ** 0.5:
                sums = summarise(*arguments, single=True)
                if sums.rounding is None or lasting_rounding(sums, blocks) <= 2 * allowed:
                    return sums, sums.rounding is not None
        return summarise(*arguments), False

    def __call__(self, tiles: Iterable[Tile]) -> Sums:
        total, single = None, False
        for tile in tiles:
            with tile.located():
                if total is None:
                    sums, single = self._first(tile)
                else:
                    sums = summarise(tile.values, self.recipe, tile.weights, tile.groups, single)
            sums = placed(sums, tile.samples)
            if self.recipe.extremes:
                sums = replace(sums, extremes=extremes(tile.values))
            total = sums if total is None else merge(total, sums, self.recipe.missing)
        assert total is not None
        return total


def moments_work(matrix: Matrix, plan: Plan, step: Summarise) -> Work:
    work = graph(matrix, plan.threads, plan.segment, lambda _: step, "fitting")
    return in_tree(work, partial(merge, missing=step.recipe.missing))


def fold_sums(
    matrix: Matrix, plan: Plan, step: Summarise, journal: Journal | None = None, name: str = ""
) -> Sums:
    """The `Sums` of a matrix without panels, checkpointed in `journal` under `name`."""
    saved = journal.load(name) if journal else None
    steps = min(len(matrix.rows) // plan.segment, MOST_RESULTS)
    recipe, throttle = step.recipe, Throttle(steps // 32 if matrix.geometry.m <= 512 else steps)
    total = Sums.from_arrays(saved) if saved else empty(matrix.geometry.m, recipe.groups)
    done = int(saved["done"]) if saved else 0

    def checkpoint() -> None:
        if journal:
            journal.save(name, {**total.to_arrays(), "done": done})

    def add(part: Sums) -> None:
        nonlocal total, done
        total, done = merge(total, part, recipe.missing), done + 1
        throttle(checkpoint)

    if matrix.in_memory:
        total, done = empty(matrix.geometry.m, recipe.groups), 0
        sweep(matrix, plan.threads, plan.segment, lambda _: step, lambda _, part: add(part))
    else:
        execute(moments_work(matrix, plan, step), add, done)
    checkpoint()
    return total
