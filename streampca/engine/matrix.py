"""N-D variables seen as one matrix, cut into tiles. Flattening happens inside each tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import dask.array as da
import numpy as np
import scipy.sparse
from dask.task_spec import List, Task, TaskRef

from streampca.engine.grid import Box, Grid, extent
from streampca.engine.planner import Geometry, Tiling
from streampca.engine.source import density, is_dask, lazy, source_of
from streampca.kernels.buffers import Array, gaps_as_nan, is_sparse
from streampca.kernels.sums import BadValue

UNKNOWN_ROWS = 2**14
"""The length that planning assumes for a block of unknown length."""


@dataclass(frozen=True)
class Variable:
    """A `Source` or dask array, and which of its axes are samples and which are features."""

    values: Any
    sample_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]

    def grid(self, axes: tuple[int, ...]) -> Grid:
        """The chunks along `axes`."""
        shape, cuts = [], []
        for axis in axes:
            length, pieces = self.values.shape[axis], self.values.chunks[axis]
            if math.isnan(length):
                length, pieces = UNKNOWN_ROWS * len(pieces), (UNKNOWN_ROWS,) * len(pieces)
            shape.append(length)
            cuts.append(pieces)
        return Grid(tuple(shape), tuple(cuts))

    def arranged(self, samples: Sequence[Any], features: Sequence[Any]) -> tuple[Any, ...]:
        """Items for the sample axes and for the feature axes, in the variable's own order."""
        by_axis = dict(
            zip(self.sample_axes + self.feature_axes, (*samples, *features), strict=True)
        )
        return tuple(by_axis[axis] for axis in range(len(by_axis)))


def storage_order(sample_axes: Sequence[int], feature_axes: Sequence[int]) -> Literal["C", "F"]:
    """The order in which a matrix becomes a block with these axes, without moving a value."""
    return "F" if 0 in feature_axes and sample_axes else "C"


def flatten(block: Any, sample_axes: tuple[int, ...], feature_axes: tuple[int, ...]) -> Any:
    """A block as samples × features: a view wherever strides allow."""
    if hasattr(block, "to_scipy_sparse") or is_sparse(block):
        return scipy.sparse.csr_array((block if sample_axes == (0,) else block.T).tocsr())
    block = gaps_as_nan(block)
    rows, columns = (
        math.prod(block.shape[a] for a in axes) for axes in (sample_axes, feature_axes)
    )
    return np.asarray(block).transpose(sample_axes + feature_axes).reshape(rows, columns)


@dataclass(frozen=True)
class Positions:
    """Maps positions in a flattened box to positions in the flattened whole."""

    box: Box
    shape: tuple[int, ...]
    start: int = 0

    def __getitem__(self, local: Any) -> Any:
        if not self.shape:
            return self.start + local
        places = np.unravel_index(local, extent(self.box))
        moved = [place + part.start for place, part in zip(places, self.box, strict=True)]
        return self.start + np.ravel_multi_index(moved, self.shape)

    def all(self) -> slice | Array:
        """Every position, as a slice if they are consecutive."""
        size = math.prod(extent(self.box))
        first, last = (int(self[0]), int(self[size - 1])) if size else (0, -1)
        return slice(first, last + 1) if last - first + 1 == size else self[np.arange(size)]


@dataclass(frozen=True)
class Tile:
    """Some samples by some features, with whatever else belongs to those samples."""

    values: Any
    extras: dict[str, Array]
    samples: Any
    """Maps rows to the whole matrix's rows."""
    features: Any = None
    order: Literal["C", "F"] = "C"
    """Is "F" if the features come first in the variable, as they then should in a result."""

    @property
    def weights(self) -> Array | None:
        return self.extras.get("weights")

    @property
    def groups(self) -> Array | None:
        return self.extras.get("groups")

    @contextmanager
    def located(self, first_column: int = 0) -> Iterator[None]:
        """Turn places in this tile into places in the whole matrix."""
        try:
            yield
        except BadValue as bad:
            feature = bad.feature + first_column
            feature = feature if self.features is None else int(self.features[feature])
            raise BadValue(bad.kind, int(self.samples[bad.sample]), feature, bad.features) from None


@dataclass(frozen=True)
class Frame:
    """Where a tile lies: all that a task needs to turn raw blocks into a `Tile`."""

    axes: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    samples: Positions | None
    """None where the length is unknown."""
    features: Positions | None
    sample_ndim: int

    def assemble(self, blocks: Sequence[Any], extras: Mapping[str, Any]) -> Tile:
        pieces = [flatten(block, *axes) for block, axes in zip(blocks, self.axes, strict=False)]
        values = np.hstack(pieces) if len(pieces) > 1 else pieces[0] if pieces else None
        flat = {}
        for name, extra in extras.items():
            rows = math.prod(extra.shape[: self.sample_ndim])
            flat[name] = np.asarray(extra).reshape(rows, *extra.shape[self.sample_ndim :])
        order = storage_order(*self.axes[0])
        return Tile(values, flat, self.samples or Positions((), ()), self.features, order)


@dataclass(frozen=True)
class Matrix:
    """Variables over the same samples, their features side by side."""

    variables: tuple[Variable, ...]
    extras: Mapping[str, Any] = field(default_factory=dict)
    """numpy or dask arrays shaped like the samples, with or without one more axis."""
    tiling: Tiling | None = None
    repair: Callable[[Any], Callable[[Tile], Tile]] | None = None
    """Given a panel's columns, a function that fills the gaps of its tiles."""
    memory: int | None = None
    """What the user allowed. Lazy results carry it to whatever computes them."""

    @cached_property
    def geometry(self) -> Geometry:
        values = [variable.values for variable in self.variables]
        samples = max((v.grid(v.sample_axes) for v in self.variables), key=lambda grid: grid.size)
        share = max(density(each) for each in values)
        return Geometry(
            samples,
            tuple(variable.grid(variable.feature_axes) for variable in self.variables),
            self.dtype.itemsize if share == 1 else max(share * 32, 1e-3),
            share,
            self.in_memory,
            any(is_dask(each) for each in values),
        )

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(variable.values.dtype for variable in self.variables))

    @property
    def in_memory(self) -> bool:
        return not self.in_graph and not self.paths

    @property
    def in_graph(self) -> bool:
        """Whether tiles come out of a dask graph, rather than being read by the task itself."""
        return any(is_dask(x) for x in (*(v.values for v in self.variables), *self.extras.values()))

    @property
    def known(self) -> bool:
        return not any(math.isnan(n) for v in self.variables for n in v.values.shape)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for v in self.variables for path in getattr(v.values, "paths", ()))

    def tiled(self, tiling: Tiling) -> Matrix:
        return replace(self, tiling=tiling)

    def adding(self, **extras: Any) -> Matrix:
        given = {name: extra for name, extra in extras.items() if extra is not None}
        return replace(self, extras={**self.extras, **given})

    @property
    def rows(self) -> Grid:
        assert self.tiling is not None
        return self.tiling.rows

    @cached_property
    def feature_grids(self) -> tuple[Grid, ...]:
        assert self.tiling is not None
        return self.tiling.panels or tuple(Grid.whole(g.shape) for g in self.geometry.features)

    @cached_property
    def panels(self) -> list[list[tuple[int, int]]]:
        """Each panel's pieces, as a variable's number and a box's number in its grid."""
        assert self.tiling is not None
        pieces = [(v, box) for v, grid in enumerate(self.feature_grids) for box in range(len(grid))]
        return [[piece] for piece in pieces] if self.tiling.panels else [pieces]

    def _features(self, panel: int) -> Positions | None:
        if len(self.panels) == 1:
            return None
        ((v, box),) = self.panels[panel]
        start = sum(math.prod(grid.shape) for grid in self.feature_grids[:v])
        return Positions(self.feature_grids[v].box(box), self.feature_grids[v].shape, start)

    def columns(self, panel: int) -> slice | Array:
        features = self._features(panel)
        return slice(0, self.geometry.m) if features is None else features.all()

    def frame(self, block: int, panel: int) -> Frame:
        variables = (self.variables[v] for v, _ in self.panels[panel])
        axes = tuple((variable.sample_axes, variable.feature_axes) for variable in variables)
        samples = Positions(self.rows.box(block), self.rows.shape) if self.known else None
        return Frame(axes, samples, self._features(panel), len(self.rows.shape))

    def read(self, block: int, panel: int, values: bool = True) -> Tile:
        """Read a tile here and now. For matrices that are not `in_graph`."""
        rows = self.rows.box(block)
        blocks = [
            self.variables[v].values.read(
                self.variables[v].arranged(rows, self.feature_grids[v].box(box))
            )
            for v, box in (self.panels[panel] if values else ())
        ]
        extras = {name: extra[rows] for name, extra in self.extras.items()}
        return self.frame(block, panel).assemble(blocks, extras)

    @cached_property
    def lazy_variables(self) -> list[Any]:
        """Each variable as a dask array whose blocks are the tiles."""
        arrays = []
        for variable, features in zip(self.variables, self.feature_grids, strict=True):
            values = variable.values
            if not self.known:
                arrays.append(values.rechunk(dict.fromkeys(variable.feature_axes, -1)))
                continue
            grid = Grid(values.shape, variable.arranged(self.rows.cuts, features.cuts))
            arrays.append(
                values.rechunk(grid.chunks, method="tasks")
                if is_dask(values)
                else lazy(values, grid, as_stored=True)
            )
        return arrays

    @cached_property
    def lazy_extras(self) -> dict[str, Any]:
        arrays = {}
        for name, extra in self.extras.items():
            chunks = (*self.rows.chunks, *extra.shape[len(self.rows.shape) :])
            if not is_dask(extra):
                arrays[name] = da.from_array(extra, chunks, name=False)
            elif self.known and not is_dask(source := source_of(extra)):
                cuts = (*self.rows.cuts, *extra.shape[len(self.rows.shape) :])
                arrays[name] = lazy(source, Grid(extra.shape, cuts), as_stored=True)
            else:
                arrays[name] = extra.rechunk(chunks, method="tasks") if self.known else extra
        return arrays

    def references(self, block: int, panel: int, values: bool = True) -> tuple[Any, Any]:
        """What `Frame.assemble` takes, as references into the graphs of the lazy arrays."""
        place = self.rows.index(block)
        blocks = [
            TaskRef(
                (
                    self.lazy_variables[v].name,
                    *self.variables[v].arranged(place, self.feature_grids[v].index(box)),
                )
            )
            for v, box in (self.panels[panel] if values else ())
        ]
        extras = {
            name: TaskRef((extra.name, *place, *(0,) * (extra.ndim - len(place))))
            for name, extra in self.lazy_extras.items()
        }
        return List(*blocks), Task(None, dict, List(*map(List, extras, extras.values())))
