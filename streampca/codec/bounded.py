"""The store with an error bound: each variable as tiles of integer codes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from streampca.codec.coded_tile import decode
from streampca.codec.components import Request
from streampca.codec.encoder import capacity, encode
from streampca.codec.lattice import TileShape
from streampca.codec.summary import Compression, measured
from streampca.engine.grid import Box, Grid, extent
from streampca.engine.matrix import Axes, Variable
from streampca.engine.source import Source, lazy
from streampca.engine.tiling import Home
from streampca.io.chunks import Index, paste
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.readers.zarr import open_arrays, read_group
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.io.writers.zarr import ChunkedArray, Group, stored_name
from streampca.kernels.buffers import Array, Block, dense
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import Part
from streampca.options import Count

SHORT_SIDE = 512
"""The most that a tile's shorter side may be: its eigenproblem must stay cheap."""
TILE_VALUES = 4_500_000
THOROUGH_BELOW = 2**24
"""Values. A smaller variable is searched longer, and coded by pcodec alone."""
_ENCODING_BYTES = 28
"""For each value of a tile, while it is encoded."""
_MAP_SHARE = 1.1
"""The room for a tile's maps, over its size, where all of its components may be kept."""


@dataclass(frozen=True)
class TileGrid:
    """How a variable is cut into tiles, and how each is folded into a matrix."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    sample_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, self.tile)

    @property
    def axes(self) -> Axes:
        return Axes(self.sample_axes, self.feature_axes)

    def shape_of(self, box: Box) -> TileShape:
        lengths = extent(box)
        samples = tuple(lengths[axis] for axis in self.sample_axes)
        return TileShape(samples, tuple(lengths[axis] for axis in self.feature_axes))


def _tile_grid(variable: Variable, blocks: Grid, panels: Grid, room: int) -> TileGrid:
    """Tiles near the blocks that are read anyway, with enough of both sides for PCA to pay.

    `room` is the values that may be held to cut blocks into tiles.
    """
    rows, features = (Grid(g.shape, tuple(max(c, 1) for c in g.cell)) for g in (blocks, panels))
    n, m = math.prod(rows.shape), math.prod(features.shape)
    large_both_ways = min(n, m) > SHORT_SIDE and m <= 16 * SHORT_SIDE
    if m <= n or large_both_ways:  # The features are the short side.
        features = Grid.whole(features.shape).shrunk(SHORT_SIDE)
        enough_rows = max(2**15, 2**20 // features.size)
        wanted = min(enough_rows, TILE_VALUES // features.size, room // m)
        rows = rows.grown(wanted).shrunk(wanted * 3 // 2)
    else:
        rows = rows.grown(min(SHORT_SIDE, room // max(features.size, 1))).shrunk(SHORT_SIDE)
        features = features.grown(TILE_VALUES // rows.size)
        features = features.shrunk(TILE_VALUES * 3 // 2 // rows.size)
    axes = variable.axes
    tile = axes.arranged(rows.cell, features.cell)
    return TileGrid(tuple(variable.values.shape), tile, axes.samples, axes.features)


@dataclass(frozen=True)
class _Writer:
    """Encodes and stores the tiles of one variable."""

    tiles: TileGrid
    request: Request
    """Its arrays still have the shape of the features."""
    codes: ChunkedArray
    """A row, and a chunk, for each tile."""
    packed: ChunkedArray | None
    """The same for the bytes, which only a large variable has."""

    @classmethod
    def at(cls, location: Location, tiles: TileGrid, request: Request) -> _Writer:
        # Small pages follow a changing stream closely; large ones cost less on a steady one.
        pages = (2**12, 2**15) if request.thorough else (2**15,)
        count, width = len(tiles.grid), request.capacity
        codes = ChunkedArray(location, (count, width), (1, width), np.dtype("i4"), "pcodec", pages)
        if request.thorough:
            return cls(tiles, request, codes, None)
        location, width = location.parent / f"{location.name}_bytes", tiles.grid.size
        packed = ChunkedArray(location, (count, width), (1, width), np.dtype("i1"), "zstd")
        return cls(tiles, request, codes, packed)

    @property
    def arrays(self) -> list[ChunkedArray]:
        return [self.codes, self.packed] if self.packed else [self.codes]

    def create(self, part: Part) -> None:
        for array in self.arrays:
            dims = [f"{array.location.name}_{dim}" for dim in ("tile", "place")]
            array.create(dims, part.attrs if array is self.codes else {})

    def _request_for(self, box: Box) -> Request:
        request, features = self.request, tuple(box[axis] for axis in self.tiles.feature_axes)
        if request.bound.size > 1:
            request = replace(request, bound=request.bound[features].ravel())
        if (vectors := request.vectors) is not None:
            request = replace(request, vectors=vectors[:, *features].reshape(len(vectors), -1))
        return request

    def store(self, number: int, box: Box, block: Block) -> Figures:
        values = dense(self.tiles.axes.flatten(block))
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        encoded = encode(values, self.tiles.shape_of(box), self._request_for(box))
        for array, row in zip(self.arrays, (encoded.codes, encoded.packed), strict=False):
            _, width = array.cell
            array.store(number, (slice(number, number + 1), slice(0, width)), row[None])
        return {
            "max_error": encoded.max_error,
            "squares": encoded.squared_error,
            "max_components": encoded.components,
            "values": encoded.values,
        }

    def described(self, part: Part, dtype: np.dtype) -> Json:
        """Its entry in the store's mark."""
        return {
            "name": part.name,
            "dims": part.dims,
            "dtype": dtype.name,
            **asdict(self.tiles),
            "arrays": [array.location.name for array in self.arrays],
            "max_error": float(self.request.bound.max()),
            "per_column": self.request.bound.size > 1,
        }


def _request(
    tiles: TileGrid, dtype: np.dtype, bound: Array, count: Count, vectors: Array | None
) -> Request:
    thorough = math.prod(tiles.shape) < THOROUGH_BELOW
    roomy = thorough or count is not None or vectors is not None
    room = capacity(tiles.grid.size, dtype, _MAP_SHARE if roomy else 0)
    return Request(bound, room, count, vectors, thorough)


def output(
    labelled: LabelledMatrix,
    bounds: list[Array],
    count: Count,
    vectors: Array | None,
    location: Location,
) -> Output[Compression]:
    """`vectors` (k, m), if given, are the directions to use. Otherwise each tile finds its own."""
    space, dataset, matrix = labelled.space, labelled.dataset, labelled.matrix
    tiling, room = labelled.tiles.tiling, matrix.budget.working // 16
    labels = Group.of(dataset.drop_vars([part.name for part in space.parts]), location, small=True)
    writers, sinks, described = [], [], dict[str, Json]()
    for number, blocks in enumerate(labelled.tiles.as_dask()):
        part, variable = space.parts[number], matrix.variables[number]
        dtype = variable.values.dtype.newbyteorder("=")
        tiles = _tile_grid(variable, tiling.rows, tiling.features[number], room)
        directions = None if vectors is None else space.pieces(vectors)[number]
        request = _request(tiles, dtype, bounds[number], count, directions)
        name = stored_name(f"{part.name}_codes", [*labels.listing["arrays"], *described])
        writers.append(writer := _Writer.at(location / name, tiles, request))
        described[name] = writer.described(part, dtype)

        # What is in memory, or sparse, is read tile by tile. Other blocks are shared and recut.
        read_directly = matrix.geometry.density < 1 or matrix.home is Home.MEMORY
        if read_directly and isinstance(variable.values, Source):
            blocks = lazy(variable.values, tiles.grid)
        if math.prod(tiles.shape):
            blocks = blocks.rechunk(tiles.grid.chunks, method="tasks")
            sinks.append(Sink([blocks], writer.store, _ENCODING_BYTES / dtype.itemsize))

    def create() -> None:
        labels.create()
        for writer, part in zip(writers, space.parts, strict=True):
            writer.create(part)

    def finish(figures: list[Figures], made: Json) -> Compression:
        result = measured(location, sum(dataset[part.name].nbytes for part in space.parts), figures)
        mark = {**made, "kind": "bounded", "variables": described, "measured": asdict(result)}
        labels.seal(mark, [name for about in described.values() for name in about["arrays"]])
        return result

    return Output(create, [*sinks, *labels.sinks], finish)


@dataclass(frozen=True, eq=False)
class _Reader:
    """A variable of a bounded store. A read decodes only the tiles that it touches."""

    path: str
    arrays: list[ZarrArray]
    """The codes, and the bytes if there are any."""
    tiles: TileGrid
    dtype: np.dtype

    def _tiles_at(self, indexes: list[Index]) -> Iterator[Array]:
        grid = self.tiles.grid
        for index in indexes:
            number = int(np.ravel_multi_index(index, grid.counts))
            shape = self.tiles.shape_of(grid.box_at(index))
            with reading(self.path):
                rows = [next(array.chunks_at([(number, 0)]))[0] for array in self.arrays]
                values = decode(rows[0], rows[-1], shape, self.dtype)
            yield self.tiles.axes.unflatten(values, shape.samples, shape.features)

    def read(self, region: Box) -> Array:
        return paste(region, self.tiles.tile, self.dtype, self._tiles_at)


def contents(location: Location, mark: Json) -> Contents:
    labels, variables, path = read_group(location, mark), {}, str(location)
    for about in mark["variables"].values():
        by_name, _ = open_arrays(location, about["arrays"])
        arrays, dtype = list(by_name.values()), np.dtype(about["dtype"])
        keys = ("shape", "tile", "sample_axes", "feature_axes")
        tiles = TileGrid(**{key: tuple(about[key]) for key in keys})
        read = _Reader(path, arrays, tiles, dtype).read
        source = Source(tiles.shape, dtype, tiles.tile, read, (path,), costly=True)
        variables[about["name"]] = Field(tuple(about["dims"]), source, dict(arrays[0].array.attrs))
    return replace(labels, variables={**variables, **labels.variables})
