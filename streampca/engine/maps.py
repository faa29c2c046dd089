"""Passes that turn tiles into arrays. The same tasks make a lazy dask array, or run at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import dask.array as da
import numpy as np
from dask.graph_manipulation import bind
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import GraphNode, List, Task, TaskRef
from dask.typing import Key

from streampca.engine import blas
from streampca.engine.budget import budget
from streampca.engine.executor import Graph, Work, constants, execute
from streampca.engine.grid import Grid, extent
from streampca.engine.matrix import Matrix, PerSample, Tile, Variable
from streampca.engine.passes import Pass
from streampca.engine.private_names import constants_in
from streampca.engine.source import Source, fresh_identity
from streampca.engine.tile_reader import Delivered, TileReader, variables_in_tiles
from streampca.engine.tiling import Tiling, tiling_for
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array, Columns

Stepped = TypeVar("Stepped")
Describe = Callable[[BadValue], Exception]
Mapped = Array | da.Array


def _as_it_is(bad: BadValue) -> Exception:
    return bad


@dataclass(frozen=True)
class Tiles:
    """A matrix that is cut up and ready to be mapped."""

    matrix: Matrix
    tiling: Tiling
    at_once: bool = False
    """Whether results are computed now, in this process. Otherwise they are dask arrays."""
    describe: Describe = _as_it_is
    """Words a bad value. A lazy result meets it long after the call that made it."""
    own_reads: bool = False
    """Whether each task reads its sources itself. It then shares no read, and holds none ahead."""

    @classmethod
    def of(cls, matrix: Matrix, at_once: bool = False, describe: Describe = _as_it_is) -> Tiles:
        room = budget(matrix.memory, local=at_once)
        whole = at_once or not matrix.has_lengths
        return cls(matrix, tiling_for(matrix.geometry, room, whole), at_once, describe)

    @property
    def in_panels(self) -> bool:
        return len(self.tiling.panels) > 1

    def adding(self, **extras: PerSample | None) -> Tiles:
        return replace(self, matrix=self.matrix.adding(**extras))

    def whole(self) -> Tiles:
        """Without panels."""
        if not self.in_panels:
            return self
        return replace(
            self, tiling=tiling_for(self.matrix.geometry, budget(self.matrix.memory), True)
        )

    def after(self, other: da.Array) -> Tiles:
        """Tiles that are read only once `other` is computed, so that they do not wait in memory."""

        def waiting(variable: Variable) -> Variable:
            values = variable.values
            return replace(
                variable, values=bind(values, other) if isinstance(values, da.Array) else values
            )

        variables = tuple(map(waiting, self.matrix.variables))
        return replace(self, matrix=replace(self.matrix, variables=variables), own_reads=True)

    def local_pass(self, purpose: str) -> Pass:
        """A pass in this process, whose tasks each hold a tile and a result as large."""
        step = Pass(purpose, self.tiling, task_bytes=2 * self.tiling.block_bytes)
        return step.scheduled(budget(self.matrix.memory, local=True))

    def in_kind(self, array: da.Array) -> Mapped:
        """A dask array that was made from a result, as lazy or as computed as results are."""
        if not self.at_once:
            return array
        return array.compute(scheduler="threads", num_workers=self.local_pass("").threads)

    def as_dask(self) -> list[da.Array]:
        """Each variable in the blocks that lazy results read, so that it shares their reads."""
        arrays = variables_in_tiles(self.matrix, self.tiling, as_dask=True)
        return [array for array in arrays if isinstance(array, da.Array)]

    def read_again(self) -> Tiles:
        """The same tiles under other task names, so that they are read twice rather than held."""

        def renamed(variable: Variable) -> Variable:
            source = variable.values
            if not isinstance(source, Source) or not source.paths:
                return variable
            return replace(variable, values=replace(source, identity=f"{source.identity}-again"))

        variables = tuple(map(renamed, self.matrix.variables))
        return replace(self, matrix=replace(self.matrix, variables=variables))


@dataclass(frozen=True)
class Operation(Generic[Stepped]):
    """What to do with each tile."""

    name: str
    dtype: np.dtype
    step_for: Callable[[Columns], Callable[[Tile], Stepped]]
    """Gives the step for a panel's columns. The step runs in a task, so it must pickle."""
    with_values: bool = True
    """Whether the step needs the tile's values, or only its extras."""
    needs_values: Callable[[Tile], bool] | None = None
    """Where that differs by tile: tells it from the extras. Otherwise the values are not read."""


def per_sample(
    tiles: Tiles,
    operation: Operation[Stepped],
    finish: Callable[[list[Stepped]], Array],
    width: int,
) -> Mapped:
    """An array (samples…, width). `finish` gets the step's result for each panel of a block."""
    tasks, rows = _Tasks(tiles, operation), tiles.tiling.rows
    for block in range(len(rows)):
        steps = [tasks.step(block, panel) for panel in range(len(tiles.tiling.panels))]
        parts = map(tasks.by_itself, steps) if tiles.in_panels else steps
        blocks = tasks.call(_Context.finished, finish, block, List(*parts))
        tasks.add(blocks, [(0, (*rows.index(block), 0))])
    (result,) = tasks.results([(*tasks.row_chunks, (width,))])
    return result


def per_value(tiles: Tiles, operation: Operation[Array]) -> list[Mapped]:
    """One array shaped like each variable. The step maps a tile to a matrix of its shape."""
    tasks, tiling = _Tasks(tiles, operation), tiles.tiling
    axes = [variable.axes for variable in tiles.matrix.variables]
    for block in range(len(tiling.rows)):
        for panel, pieces in enumerate(tiling.panels):
            blocks = tasks.call(_Context.unflattened, block, panel, tasks.step(block, panel))
            row = tiling.rows.index(block)
            places = [
                (v, axes[v].arranged(row, tiling.features[v].index(box))) for v, box in pieces
            ]
            tasks.add(blocks, places)
    grids = zip(axes, tiling.features, strict=True)
    return tasks.results([each.arranged(tasks.row_chunks, grid.chunks) for each, grid in grids])


def per_line(tiles: Tiles, operation: Operation[Array], axis: int, width: int) -> Mapped:
    """An array (lines, width) for the lines of samples along `axis`, of tiles without panels.

    The step gives a row for each of a tile's lines. Those of one line are added up.
    """
    tasks, rows = _Tasks(tiles, operation), tiles.tiling.rows
    for block in range(len(rows)):
        index = rows.index(block)
        place = (*index[:axis], *index[axis + 1 :], index[axis], 0)
        tasks.add(Task(None, _as_block, tasks.step(block, 0), len(place)), [(0, place)])
    others = [(1,) * len(lengths) for each, lengths in enumerate(rows.chunks) if each != axis]
    (result,) = tasks.results([(*others, rows.chunks[axis], (width,))])
    return result.sum(axis=tuple(range(len(others))))


def _as_block(values: Array, ndim: int) -> list[Array]:
    return [np.array(values, copy=None, ndmin=ndim)]


def allowed_memory(collection: object) -> int | None:
    """The least `memory` among the operations behind a lazy result, if any had one."""
    contexts = (each for each in constants_in(collection) if isinstance(each, _Context))
    return min((each.memory for each in contexts if each.memory), default=None)


@dataclass(frozen=True)
class _Context:
    """What all the tasks of one operation share. Its methods are their functions."""

    reader: TileReader
    describe: Describe
    memory: int | None
    needs_values: Callable[[Tile], bool] | None

    def stepped(
        self, step: Callable[[Tile], Stepped], block: int, panel: int, delivered: Delivered
    ) -> Stepped:
        tile = None
        if self.needs_values is not None:
            tile = replace(self.reader, variables=()).read(block, panel, delivered)
        if tile is None or (self.needs_values and self.needs_values(tile)):
            tile = self.reader.read(block, panel, delivered)
        try:
            with tile.located():
                return step(tile)
        except BadValue as bad:
            raise self.describe(bad) from None

    def finished(
        self, finish: Callable[[list[Stepped]], Array], block: int, parts: list[Stepped]
    ) -> list[Array]:
        try:
            rows = finish(parts)
        except BadValue as bad:
            raise self.describe(bad.at(self.reader.samples(block).of(bad.sample))) from None
        return [rows.reshape(*self._sample_shape(block, rows), rows.shape[1])]

    def unflattened(self, block: int, panel: int, values: Array) -> list[Array]:
        """A tile's result as one block per variable, each with its axes in their own order."""
        tiling, samples = self.reader.tiling, self._sample_shape(block, values)
        blocks, start = [], 0
        for piece in tiling.panels[panel]:
            features = extent(tiling.features[piece.variable].box(piece.box))
            stop = start + math.prod(features)
            axes = self.reader.axes[piece.variable]
            blocks.append(axes.unflatten(values[:, start:stop], samples, features))
            start = stop
        return blocks

    def _sample_shape(self, block: int, rows: Array) -> tuple[int, ...]:
        known = self.reader.has_lengths
        return extent(self.reader.tiling.rows.box(block)) if known else (len(rows),)


_Place = tuple[int, tuple[int, ...]]
"""The number of a result, and the index of a block in it."""
_Chunks = tuple[tuple[float, ...], ...]


class _Tasks:
    """Collects the tasks of one operation, and then hands them to dask or to the executor."""

    def __init__(self, tiles: Tiles, operation: Operation[Stepped]) -> None:
        self.tiles, self.name, self.dtype = tiles, operation.name, operation.dtype
        self.token, tiling = fresh_identity(), tiles.tiling
        self.reader, self.inputs = TileReader.of(
            tiles.matrix, tiling, not (tiles.at_once or tiles.own_reads), operation.with_values
        )
        self.context_key = f"context-{self.token}"
        self.context = _Context(
            self.reader, tiles.describe, tiles.matrix.memory, operation.needs_values
        )
        steps = map(operation.step_for, map(tiling.columns, range(len(tiling.panels))))
        self.shared: Graph = constants({(f"step-{self.token}", p): x for p, x in enumerate(steps)})
        self.makers: list[tuple[GraphNode, list[_Place]]] = []

    @property
    def row_chunks(self) -> _Chunks:
        rows = self.tiles.tiling.rows
        return rows.chunks if self.reader.has_lengths else ((math.nan,) * len(rows),)

    def call(self, method: Callable[..., object], *arguments: object) -> Task:
        """A task that calls a method of the context."""
        return Task(None, blas.single_threaded, method, TaskRef(self.context_key), *arguments)

    def step(self, block: int, panel: int) -> GraphNode:
        step, delivery = (
            TaskRef((f"step-{self.token}", panel)),
            self.reader.delivery([block], panel),
        )
        return self.call(_Context.stepped, step, block, panel, delivery)

    def by_itself(self, task: GraphNode) -> TaskRef:
        """Give a task a key of its own, so that it runs once, and beside its neighbours."""
        key = (f"part-{self.token}", len(self.shared))
        self.shared[key] = Task(key, _same, task)
        return TaskRef(key)

    def add(self, task: GraphNode, places: list[_Place]) -> None:
        """`task` gives a list with a block for each of the places."""
        self.makers.append((task, places))

    def results(self, chunks: Sequence[_Chunks]) -> list[Mapped]:
        return [*(self._computed(chunks) if self.tiles.at_once else self._lazy(chunks))]

    def _lazy(self, chunks: Sequence[_Chunks]) -> list[da.Array]:
        names = [f"{self.name}-{number}-{self.token}" for number in range(len(chunks))]
        layers: list[Graph] = [{} for _ in names]
        for task, places in self.makers:
            blocks = task if len(places) == 1 else self.by_itself(task)
            for position, (number, index) in enumerate(places):
                key: Key = (names[number], *index)
                layers[number][key] = Task(key, operator.getitem, blocks, position)

        shared_name = f"tiles-{self.token}"
        below = HighLevelGraph.from_collections(shared_name, self.shared, self.inputs)  # type: ignore[arg-type]
        context = {self.context_key: constants({self.context_key: self.context})}
        inputs = {self.context_key, *(array.name for array in self.inputs)}
        needs = {**below.dependencies, self.context_key: set(), shared_name: inputs}
        arrays = []
        for name, layer, own_chunks in zip(names, layers, chunks, strict=True):
            graph = HighLevelGraph(
                {**below.layers, **context, name: layer}, {**needs, name: {shared_name, *inputs}}
            )
            meta = np.empty((0,) * len(own_chunks), self.dtype)
            arrays.append(da.Array(graph, name, own_chunks, meta=meta))
        return arrays

    def _computed(self, chunks: Sequence[_Chunks]) -> list[Array]:
        graph = self.shared | constants({self.context_key: self.context})
        keys: list[Key] = [(self.name, number) for number in range(len(self.makers))]
        results: list[Array] = []
        if len(keys) == 1:  # Its blocks are the results, and need no copy.
            graph[keys[0]] = Task(keys[0], results.extend, self.makers[0][0])
        else:
            grids = [Grid.of_chunks(each) for each in chunks]
            results += [np.empty(grid.shape, self.dtype) for grid in grids]
            for key, (task, places) in zip(keys, self.makers, strict=True):
                views = [results[number][grids[number].box_at(index)] for number, index in places]
                graph[key] = Task(key, _paste, views, task)
        step, size = self.tiles.local_pass(self.name), self.tiles.matrix.geometry.bytes
        execute(Work(graph, keys, step.purpose, size, step.threads, local=True), lambda _: None)
        return results


def _same(value: Stepped) -> Stepped:
    return value


def _paste(views: list[Array], blocks: list[Array]) -> None:
    for view, block in zip(views, blocks, strict=True):
        view[...] = block
