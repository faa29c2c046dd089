"""How a task gets its tiles. It reads sources itself; dask hands it the blocks of dask arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import dask.array as da
import numpy as np
from dask.task_spec import GraphNode, List, Task, TaskRef
from dask.typing import Key

from streampca.engine.grid import Box, Grid, Positions
from streampca.engine.matrix import Axes, Matrix, PerSample, Tile
from streampca.engine.source import Source, Values, lazy, source_of
from streampca.engine.tiling import Tiling
from streampca.kernels.buffers import Block

Delivered = Mapping[Key, Block]
"""The blocks that dask has computed for a task, by their keys."""


def variables_in_tiles(matrix: Matrix, tiling: Tiling, as_dask: bool) -> list[Values]:
    """Each variable, with any dask array cut so that its blocks are the tiles.

    With `as_dask`, sources become dask arrays too, so that several results can share their reads.
    """
    found: list[Values] = []
    for variable, features in zip(matrix.variables, tiling.features, strict=True):
        values = variable.values
        if isinstance(values, da.Array) and not matrix.has_lengths:
            found.append(values.rechunk(dict.fromkeys(variable.axes.features, -1)))
        else:
            grid = Grid(values.shape, variable.axes.arranged(tiling.rows.cuts, features.cuts))
            found.append(_in_blocks(values, grid, as_dask))
    return found


def _extra_in_tiles(extra: PerSample, rows: Grid, as_dask: bool) -> Values:
    if isinstance(extra, da.Array) and np.isnan(extra.shape).any():
        return extra
    grid = Grid(extra.shape, (*rows.cuts, *extra.shape[len(rows.shape) :]))
    if as_dask and isinstance(extra, np.ndarray):  # Each block travels alone to its worker.
        return da.from_array(extra, grid.chunks, name=False)
    return _in_blocks(source_of(extra), grid, as_dask)


def _in_blocks(values: Values, grid: Grid, as_dask: bool) -> Values:
    if isinstance(values, da.Array):
        return values.rechunk(grid.chunks, method="tasks")
    return lazy(values, grid, as_stored=True) if as_dask else values


@dataclass(frozen=True)
class _DaskName:
    """Stands for a dask array, whose graph must not travel with each task."""

    name: str
    ndim: int


@dataclass(frozen=True)
class _Wanted:
    """One block of one array."""

    array: Source | _DaskName
    box: Box
    index: tuple[int, ...]

    def key(self, array: _DaskName) -> Key:
        further_axes = (0,) * (array.ndim - len(self.index))
        return (array.name, *self.index, *further_axes)

    def get(self, delivered: Delivered) -> Block:
        if isinstance(self.array, _DaskName):
            return delivered[self.key(self.array)]
        further_axes = (slice(0, n) for n in self.array.shape[len(self.box) :])
        return self.array.read((*self.box, *further_axes))


@dataclass(frozen=True)
class TileReader:
    """All that a task needs to get any tile of a matrix. A graph holds it once."""

    tiling: Tiling
    axes: tuple[Axes, ...]
    variables: tuple[Source | _DaskName, ...]
    """Empty if only the extras are wanted."""
    extras: dict[str, Source | _DaskName]
    has_lengths: bool

    @classmethod
    def of(
        cls, matrix: Matrix, tiling: Tiling, as_dask: bool = False, with_values: bool = True
    ) -> tuple[TileReader, list[da.Array]]:
        """The reader, and the dask arrays whose tasks must be in the graph with it."""
        variables = variables_in_tiles(matrix, tiling, as_dask) if with_values else []
        extras = {n: _extra_in_tiles(x, tiling.rows, as_dask) for n, x in matrix.extras.items()}

        def portable(values: Values) -> Source | _DaskName:
            return values if isinstance(values, Source) else _DaskName(values.name, values.ndim)

        reader = cls(
            tiling,
            tuple(variable.axes for variable in matrix.variables),
            tuple(map(portable, variables)),
            {name: portable(extra) for name, extra in extras.items()},
            matrix.has_lengths,
        )
        return reader, [x for x in (*variables, *extras.values()) if isinstance(x, da.Array)]

    def _values(self, block: int, panel: int) -> Iterator[tuple[Axes, _Wanted]]:
        rows = self.tiling.rows
        for piece in self.tiling.panels[panel] if self.variables else ():
            axes, features = self.axes[piece.variable], self.tiling.features[piece.variable]
            row, column = rows.index(block), features.index(piece.box)
            box = axes.arranged(rows.box_at(row), features.box_at(column))
            yield axes, _Wanted(self.variables[piece.variable], box, axes.arranged(row, column))

    def _extras(self, block: int) -> Iterator[tuple[str, _Wanted]]:
        rows = self.tiling.rows
        for name, extra in self.extras.items():
            yield name, _Wanted(extra, rows.box(block), rows.index(block))

    def delivery(self, blocks: Iterable[int], panel: int) -> GraphNode | Delivered:
        """An argument for a task, which dask turns into the `Delivered` of these tiles."""
        if all(isinstance(array, Source) for array in (*self.variables, *self.extras.values())):
            return {}
        wanted = (x for b in blocks for _, x in (*self._values(b, panel), *self._extras(b)))
        keys = tuple(x.key(x.array) for x in wanted if isinstance(x.array, _DaskName))
        return Task(None, _by_key, _Keys(keys), List(*map(TaskRef, keys)))

    def samples(self, block: int) -> Positions:
        rows = self.tiling.rows
        return Positions(rows.box(block), rows.shape) if self.has_lengths else Positions((), ())

    def read(self, block: int, panel: int, delivered: Delivered) -> Tile:
        pieces = [axes.flatten(each.get(delivered)) for axes, each in self._values(block, panel)]
        values = np.hstack(pieces) if len(pieces) > 1 else pieces[0] if pieces else _NO_VALUES
        sample_ndim, extras = len(self.tiling.rows.shape), {}
        for name, wanted in self._extras(block):
            extra = np.asarray(wanted.get(delivered))
            rows = math.prod(extra.shape[:sample_ndim])
            extras[name] = extra.reshape(rows, *extra.shape[sample_ndim:])
        order = self.axes[self.tiling.panels[panel][0].variable].order
        return Tile(
            values, extras, self.samples(block), self.tiling.feature_positions(panel), order
        )


_NO_VALUES = np.zeros((0, 0))


@dataclass(frozen=True)
class _Keys:
    """Keys as plain data, which dask does not take for references."""

    keys: tuple[Key, ...]


def _by_key(named: _Keys, blocks: list[Block]) -> Delivered:
    return dict(zip(named.keys, blocks, strict=True))
