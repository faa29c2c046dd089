"""Passes that turn tiles into arrays: lazy dask graphs, or at once for data in memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from streampca.engine import blas
from streampca.engine.executor import budget, each
from streampca.engine.grid import Box, extent
from streampca.engine.matrix import Frame, Matrix, Tile, Variable
from streampca.engine.source import InMemory, fresh_identity, is_dask
from streampca.engine.views import Mapped
from streampca.kernels.buffers import Array
from streampca.kernels.sums import BadValue

Describe = Callable[[BadValue], Exception]


@dataclass(frozen=True)
class Operation:
    """What to do with each tile, and how to word a bad value in it."""

    step_for: Callable[[Any], Callable[[Tile], Any]]
    """Gives the step for a panel's columns."""
    describe: Describe
    name: str
    dtype: np.dtype[Any]
    eager: bool
    reads: bool = True
    """Whether the step needs the tile's values, besides its extras."""


def _apply(step: Callable[[Tile], Any], describe: Describe, tile: Tile) -> Any:
    try:
        with tile.located():
            return step(tile)
    except BadValue as bad:
        raise describe(bad) from None


def _on_blocks(step: Any, describe: Describe, frame: Frame, blocks: Any, extras: Any) -> Any:
    return _apply(step, describe, frame.assemble(blocks, extras))


def _finish(finish: Any, describe: Describe, frame: Frame, parts: list[Any]) -> Array:
    rows = _apply(lambda _: finish(parts), describe, replace(frame.assemble((), {}), features=None))
    return rows.reshape(*_sample_shape(frame, rows), rows.shape[1])  # type: ignore[no-any-return]


def _sample_shape(frame: Frame, rows: Array) -> tuple[int, ...]:
    return extent(frame.samples.box) if frame.samples else (len(rows),)


def _unflatten(values: Array, frame: Frame, shapes: list[tuple[int, ...]]) -> list[Array]:
    """A tile's result as one block per variable, each with its axes in their own order."""
    blocks, start = [], 0
    for (samples, features), shape in zip(frame.axes, shapes, strict=True):
        piece = values[:, start : (start := start + math.prod(shape))]
        piece = piece.reshape(*_sample_shape(frame, values), *shape)
        blocks.append(piece.transpose(np.argsort(samples + features)))
    return blocks


def _shapes(matrix: Matrix, panel: int) -> list[tuple[int, ...]]:
    return [extent(matrix.feature_grids[v].box(box)) for v, box in matrix.panels[panel]]


def local_threads(matrix: Matrix) -> int:
    """How many of its tiles, each with a result as large, this process may work on at a time."""
    assert matrix.tiling is not None
    return budget(matrix.memory, local=True).threads_for(2 * matrix.tiling.block_bytes)


def _at_once(matrix: Matrix, operation: Operation, fill: Callable[[int, Any], None]) -> None:
    step = operation.step_for(matrix.columns(0))

    def one(block: int) -> None:
        fill(block, _apply(step, operation.describe, matrix.read(block, 0, operation.reads)))

    size = matrix.geometry.n * matrix.geometry.m * matrix.geometry.itemsize
    blocks = list(range(len(matrix.rows)))
    each(one, blocks, lambda _: None, operation.name, size, local_threads(matrix))


def allowed_memory(graph: Any) -> int | None:
    """The least `memory` among the operations in a dask graph, if any had one."""
    layers = getattr(graph, "layers", {})
    nodes = (layers[name].get(("memory", name)) for name in layers if name.startswith("tiles-"))
    return min((node.value for node in nodes if node is not None), default=None)


class _Layer:
    """The tasks of one operation, with each panel's step in the graph once."""

    def __init__(self, matrix: Matrix, operation: Operation) -> None:
        self.matrix, self.operation, self.token = matrix, operation, fresh_identity()
        shared: dict[Any, Any] = {(f"labels-{self.token}", 0): operation.describe}
        if matrix.memory:
            shared["memory", f"tiles-{self.token}"] = matrix.memory
        for panel in range(len(matrix.panels)):
            shared[f"step-{self.token}", panel] = operation.step_for(matrix.columns(panel))
        self.tasks: dict[Any, Any] = {key: DataNode(key, value) for key, value in shared.items()}

    def call(self, key: Any, function: Any, *args: Any) -> Any:
        return Task(key, blas.single_threaded, function, *args)

    def tile(self, key: Any, block: int, panel: int) -> Any:
        step, labels = TaskRef((f"step-{self.token}", panel)), TaskRef((f"labels-{self.token}", 0))
        references = self.matrix.references(block, panel, self.operation.reads)
        return self.call(
            key, _on_blocks, step, labels, self.matrix.frame(block, panel), *references
        )

    def arrays(self, chunks: dict[str, Any], layers: dict[str, dict[Any, Any]]) -> list[Any]:
        inputs = list(self.matrix.lazy_extras.values())
        inputs += self.matrix.lazy_variables if self.operation.reads else []
        shared = HighLevelGraph.from_collections(f"tiles-{self.token}", self.tasks, inputs)
        arrays = []
        for name, layer in layers.items():
            needs = {
                **shared.dependencies,
                name: {f"tiles-{self.token}", *(x.name for x in inputs)},
            }
            graph = HighLevelGraph({**shared.layers, name: layer}, needs)
            meta = np.empty((0,) * len(chunks[name]), self.operation.dtype)
            arrays.append(da.Array(graph, name, chunks[name], meta=meta))
        return arrays

    @property
    def row_chunks(self) -> Any:
        if self.matrix.known:
            return self.matrix.rows.chunks
        return ((math.nan,) * len(self.matrix.rows),)


def per_sample(
    matrix: Matrix, operation: Operation, finish: Callable[[list[Any]], Array], width: int
) -> Any:
    """An array (samples…, width). `finish` gets the step's result for each panel of a block."""
    if operation.eager:
        result = np.empty((*matrix.rows.shape, width), operation.dtype)

        def fill(block: int, part: Any) -> None:
            rows = _finish(finish, operation.describe, matrix.frame(block, 0), [part])
            result[matrix.rows.box(block)] = rows

        _at_once(matrix, operation, fill)
        return result

    layer, tasks = _Layer(matrix, operation), {}
    name, labels = f"{operation.name}-{layer.token}", TaskRef((f"labels-{layer.token}", 0))
    for block in range(len(matrix.rows)):
        if len(matrix.panels) == 1:
            parts = [layer.tile(None, block, 0)]
        else:
            keys = [(f"panel-{layer.token}", block, panel) for panel in range(len(matrix.panels))]
            layer.tasks |= {key: layer.tile(key, *key[1:]) for key in keys}
            parts = [TaskRef(key) for key in keys]
        key = (name, *matrix.rows.index(block), 0)
        tasks[key] = layer.call(key, _finish, finish, labels, matrix.frame(block, 0), List(*parts))
    return layer.arrays({name: (*layer.row_chunks, (width,))}, {name: tasks})[0]


def per_value(matrix: Matrix, operation: Operation) -> list[Any]:
    """One array shaped like each variable. The step maps a tile to a matrix of its shape."""
    if operation.eager:
        return _per_value_at_once(matrix, operation)

    layer = _Layer(matrix, operation)
    names = [f"{operation.name}-{v}-{layer.token}" for v in range(len(matrix.variables))]
    layers: dict[str, dict[Any, Any]] = {name: {} for name in names}
    for block in range(len(matrix.rows)):
        for panel, pieces in enumerate(matrix.panels):
            shared = (f"tile-{layer.token}", block, panel)
            arguments = layer.tile(None, block, panel), matrix.frame(block, panel)
            blocks = Task(shared, _unflatten, *arguments, _shapes(matrix, panel))
            if len(pieces) > 1:
                layer.tasks[shared], blocks = blocks, TaskRef(shared)  # type: ignore[assignment]
            for piece, (v, box) in enumerate(pieces):
                place = matrix.rows.index(block), matrix.feature_grids[v].index(box)
                key = (names[v], *matrix.variables[v].arranged(*place))
                layers[names[v]][key] = Task(key, operator.getitem, blocks, piece)
    chunks = {
        name: variable.arranged(layer.row_chunks, grid.chunks)
        for name, variable, grid in zip(names, matrix.variables, matrix.feature_grids, strict=True)
    }
    return layer.arrays(chunks, layers)


def _per_value_at_once(matrix: Matrix, operation: Operation) -> list[Any]:
    results: list[Any] = [np.empty(v.values.shape, operation.dtype) for v in matrix.variables]
    shapes = _shapes(matrix, 0)

    def fill(block: int, values: Array) -> None:
        pieces = _unflatten(values, matrix.frame(block, 0), shapes)
        if len(matrix.rows) == 1:
            results[:] = pieces
            return
        for result, variable, piece, shape in zip(
            results, matrix.variables, pieces, shapes, strict=True
        ):
            features: Box = (slice(None),) * len(shape)
            result[variable.arranged(matrix.rows.box(block), features)] = piece

    _at_once(matrix, operation, fill)
    return results


def read_again(matrix: Matrix) -> Matrix:
    """The same matrix under other task names, so that tiles are read twice rather than held."""

    def renamed(variable: Variable) -> Variable:
        if is_dask(source := variable.values) or isinstance(source, InMemory):
            return variable
        again = Mapped(source, None, source.dtype, f"{source.identity}-again")
        return replace(variable, values=again)

    return replace(matrix, variables=tuple(map(renamed, matrix.variables)))
