"""The store with an error bound: ordinary zarr arrays under `Codec`."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import dask.array as da
import numpy as np

from streampca.codec.summary import Compression, measured
from streampca.codec.zarr_codec import Codec, empty_chunk
from streampca.engine.grid import Box, Grid, extent
from streampca.engine.matrix import Axes, Variable
from streampca.engine.network import send
from streampca.engine.source import Source, lazy
from streampca.engine.tiling import Home
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.writers.dtypes import streamable
from streampca.io.writers.zarr import ChunkedArray, Group
from streampca.kernels.buffers import Array, Block, dense
from streampca.layout.labelled import LabelledMatrix
from streampca.options import Count

SHORT_SIDE = 512
"""The most that a tile's shorter side may be: its eigenproblem must stay cheap."""
TILE_VALUES = 4_500_000
_HURRIED_FROM = 2**25
"""Values in a variable."""
_ENCODING_BYTES = 36
"""For each value of a chunk, while it is encoded."""


def _tiles(variable: Variable, blocks: Grid, panels: Grid, room: int, whole_rows: bool) -> Grid:
    """Near the blocks that are read anyway, with enough of both sides for PCA to pay.

    `room` is the values that may be held to cut blocks into tiles.
    """
    rows, features = (Grid(g.shape, tuple(max(c, 1) for c in g.cell)) for g in (blocks, panels))
    n, m = math.prod(rows.shape), math.prod(features.shape)
    large_both_ways = min(n, m) > SHORT_SIDE and m <= 16 * SHORT_SIDE
    if m <= n or large_both_ways or whole_rows:  # The features are the short side.
        features = Grid.whole(features.shape).shrunk(m if whole_rows else SHORT_SIDE)
        enough_rows = max(2**15, 2**20 // features.size)
        wanted = max(min(enough_rows, TILE_VALUES // features.size, room // m), 1)
        rows = rows.grown(wanted).shrunk(wanted * 3 // 2)
    else:
        rows = rows.grown(min(SHORT_SIDE, room // max(features.size, 1))).shrunk(SHORT_SIDE)
        features = features.grown(TILE_VALUES // rows.size)
        features = features.shrunk(TILE_VALUES * 3 // 2 // rows.size)
    return Grid(tuple(variable.values.shape), variable.axes.arranged(rows.cell, features.cell))


def _with_room_to_grow(tiles: da.Array, axis: int) -> tuple[int, ...]:
    """A chunk longer than the array costs nothing, and lets appends draw on what it holds."""
    cell = [max(int(n), 1) for n in tiles.chunksize]
    if cell[axis] >= tiles.shape[axis]:
        section = math.prod(cell) // cell[axis]
        cell[axis] = max(cell[axis], min(TILE_VALUES // section, max(SHORT_SIDE, 2**20 // section)))
    return tuple(cell)


@dataclass(frozen=True, kw_only=True)
class _BoundedArray(ChunkedArray):
    """Encodes as `Codec` would, but may be told the components, and measures the errors."""

    bounded: Codec
    axes: Axes
    count: Count
    vectors: Array | None = field(repr=False)
    """(k, features…)"""

    def _codecs(self) -> Json:
        return {"serializer": self.bounded, "compressors": None}

    def _vectors_for(self, box: Box) -> Array | None:
        if self.vectors is None:
            return None
        vectors = self.vectors[:, *(box[axis] for axis in self.axes.features)]
        return vectors.transpose(0, *np.argsort(self.axes.features) + 1).reshape(len(vectors), -1)

    def store(self, _number: int, box: Box, block: Block) -> Figures:
        if not isinstance(block, np.ndarray) or np.ma.isMaskedArray(block):
            sides = (
                [block.shape[x] for x in axes] for axes in (self.axes.samples, self.axes.features)
            )
            block = self.axes.unflatten(dense(self.axes.flatten(block)), *sides)
        inside = tuple(slice(0, n) for n in extent(box))
        request = self.bounded.request(self.cell, inside)
        request = replace(request, count=self.count, vectors=self._vectors_for(box))
        request = replace(request, hurried=math.prod(self.shape) >= _HURRIED_FROM)
        chunk, encoded = empty_chunk(self.cell, self.dtype, 0).with_values(inside, block, request)
        send(partial(self._file(box).write, chunk.written()))
        return {
            "max_error": encoded.max_error,
            "squares": encoded.squared_error,
            "max_components": encoded.components,
            "values": int(np.count_nonzero(np.isfinite(block))),
        }


def _in_tiles(
    labelled: LabelledMatrix, number: int, blocks: da.Array, whole_rows: bool
) -> da.Array:
    """One variable. What is in memory, or sparse, is read by tiles. Other `blocks` are recut."""
    matrix, tiling = labelled.matrix, labelled.tiles.tiling
    variable, room = matrix.variables[number], matrix.budget.working // 16
    tiles = _tiles(variable, tiling.rows, tiling.features[number], room, whole_rows)
    read_directly = matrix.geometry.density < 1 or matrix.home is Home.MEMORY
    if read_directly and isinstance(variable.values, Source):
        return lazy(variable.values, tiles)
    return blocks.rechunk(tiles.chunks, method="tasks")


def output(
    labelled: LabelledMatrix,
    bounds: list[Array],
    count: Count,
    vectors: Array | None,
    append_dim: str | None,
    location: Location,
) -> Output[Compression]:
    """`vectors` (k, m), if given, are the directions to use. Otherwise each chunk finds its own."""
    space, dataset = labelled.space, labelled.dataset
    group = Group.of(streamable(dataset), location, small=True)
    arrays, sinks = dict(group.arrays), []
    for number, blocks in enumerate(labelled.tiles.as_dask()):
        part, axes = space.parts[number], labelled.matrix.variables[number].axes
        tiles = _in_tiles(labelled, number, blocks, whole_rows=bounds[number].size > 1)
        growing = part.dims.index(append_dim) if append_dim in part.dims else axes.samples[0]
        plain, variable = group.arrays.pop(str(part.name))
        array = _BoundedArray(
            plain.location,
            plain.shape,
            _with_room_to_grow(tiles, growing),
            plain.dtype,
            bounded=Codec(bounds[number].tolist(), sorted(axes.features)),
            axes=axes,
            count=count,
            vectors=None if vectors is None else space.pieces(vectors)[number],
        )
        arrays[str(part.name)] = array, variable
        if tiles.size:
            sinks.append(Sink([tiles], array.store, _ENCODING_BYTES / plain.dtype.itemsize))
    sinks, group = [*sinks, *group.sinks], replace(group, arrays=arrays)

    def finish(figures: list[Figures], made: Json) -> Compression:
        result = measured(location, sum(dataset[part.name].nbytes for part in space.parts), figures)
        group.seal_plain({**made, "kind": "bounded", "measured": asdict(result)})
        return result

    return Output(group.create, sinks, finish)
