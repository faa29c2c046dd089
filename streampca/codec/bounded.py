"""The store with an error bound: each variable as tiles of integer codes."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from streampca.codec import tile
from streampca.codec.lattice import Shape
from streampca.codec.prediction import Request
from streampca.codec.summary import Compression, measured
from streampca.engine.executor import budget
from streampca.engine.grid import Box, Grid, extent
from streampca.engine.matrix import Matrix, Variable, flatten
from streampca.engine.source import fresh_identity, is_dask, lazy
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.readers.zarr import open_members, read_group
from streampca.io.readers.zarr_arrays import ZarrArray, paste
from streampca.io.writers.zarr import ChunkedArray, Group, stored_name
from streampca.kernels.buffers import Array, dense
from streampca.layout.alignment import Arranged
from streampca.options import Count

SHORT_SIDE = 512
"""The most that a tile's shorter side may be: its eigenproblem must stay cheap."""
TILE_VALUES = 4_500_000
THOROUGH_BELOW = 2**24


@dataclass(frozen=True)
class Tiles:
    """How a variable is cut and folded."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    sample_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, self.tile)

    def sides(self, box: Box) -> Shape:
        lengths = extent(box)
        return Shape(
            *(tuple(lengths[a] for a in axes) for axes in (self.sample_axes, self.feature_axes))
        )


def _tiles(variable: Variable, rows: Grid, features: Grid, room: int) -> Tiles:
    """Tiles near the blocks that are read anyway, with enough of both sides for PCA to pay."""
    n, m = math.prod(rows.shape), math.prod(features.shape)
    rows, features = (Grid(g.shape, tuple(max(c, 1) for c in g.cell)) for g in (rows, features))
    if m <= n or (min(n, m) > SHORT_SIDE and m <= 16 * SHORT_SIDE):
        features = Grid.whole(features.shape).shrunk(SHORT_SIDE)
        wanted = min(max(2**15, 2**20 // features.size), TILE_VALUES // features.size, room // m)
        rows = rows.grown(wanted).shrunk(wanted * 3 // 2)
    else:
        rows = rows.grown(min(SHORT_SIDE, room // max(features.size, 1))).shrunk(SHORT_SIDE)
        features = features.grown(TILE_VALUES // rows.size).shrunk(
            TILE_VALUES * 3 // 2 // rows.size
        )
    cell = variable.arranged(rows.cell, features.cell)
    return Tiles(tuple(variable.values.shape), cell, variable.sample_axes, variable.feature_axes)


@dataclass(frozen=True)
class _Encoder:
    tiles: Tiles
    arrays: list[ChunkedArray]
    """The codes and, for a large variable, the bytes: a row and a chunk for each tile."""
    request: Request
    """Its arrays still have the shape of the features."""

    def store(self, number: int, box: Box, block: Any) -> Figures:
        axes, asked = self.tiles.feature_axes, self.request
        features = tuple(box[axis] for axis in axes)
        values = dense(flatten(block, self.tiles.sample_axes, axes))
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if asked.bound.size > 1:
            asked = replace(asked, bound=asked.bound[features].ravel())
        if (vectors := asked.vectors) is not None:
            asked = replace(asked, vectors=vectors[:, *features].reshape(len(vectors), -1))
        codes, packed, figures = tile.encode(values, self.tiles.sides(box), asked)
        for array, row in zip(self.arrays, (codes, packed), strict=False):
            array.store(number, (slice(number, number + 1), slice(0, array.cell[1])), row[None])
        return figures


def _arrays(location: Location, tiles: Tiles, request: Request) -> list[ChunkedArray]:
    # Small pages follow a changing stream closely; large ones cost less on a steady one.
    pages = (2**12, 2**15) if request.thorough else (2**15,)
    count, width = len(tiles.grid), request.capacity
    codes = ChunkedArray(location, (count, width), (1, width), np.dtype("i4"), "pcodec", pages)
    if request.thorough:
        return [codes]
    location, width = location.parent / f"{location.name}_bytes", tiles.grid.size
    return [codes, ChunkedArray(location, (count, width), (1, width), np.dtype("i1"), "zstd")]


def output(
    arranged: Arranged,
    matrix: Matrix,
    bounds: list[Array],
    count: Count,
    vectors: Array | None,
    memory: int | None,
    location: Location,
) -> Output:
    """`vectors` (k, m), if given, are the directions to use. Otherwise each tile finds its own."""
    space, dataset = arranged.space, arranged.dataset
    group = Group.of(dataset.drop_vars([part.name for part in space.parts]), location, small=True)
    room = budget(memory, local=matrix.in_memory).working // 16
    described: dict[str, Any] = {}
    sinks, arrays = [], list[tuple[ChunkedArray, Any]]()
    for v, (part, variable) in enumerate(zip(space.parts, matrix.variables, strict=True)):
        dtype = variable.values.dtype.newbyteorder("=")
        tiles = _tiles(variable, matrix.rows, matrix.feature_grids[v], room)
        thorough = math.prod(tiles.shape) < THOROUGH_BELOW
        roomy = thorough or count is not None or vectors is not None
        capacity = tile.capacity(tiles.grid.size, dtype, 1.1 if roomy else 0)
        directions = None if vectors is None else space.pieces(vectors)[v]
        request = Request(bounds[v], capacity, count, directions, thorough)
        name = stored_name(f"{part.name}_codes", [*group.listing["arrays"], *described])
        encoder = _Encoder(tiles, _arrays(location / name, tiles, request), request)
        arrays += zip(encoder.arrays, (part.attrs, {}), strict=False)
        described[name] = {
            "name": part.name,
            "dims": part.dims,
            "dtype": dtype.name,
            **asdict(tiles),
            "arrays": [array.location.name for array in encoder.arrays],
            "max_error": float(bounds[v].max()),
            "per_column": bounds[v].size > 1,
        }
        blocks = matrix.lazy_variables[v]
        if not is_dask(variable.values) and (matrix.geometry.density < 1 or matrix.in_memory):
            blocks = lazy(variable.values, tiles.grid)
        if math.prod(tiles.shape):
            blocks = blocks.rechunk(tiles.grid.chunks, method="tasks")
            sinks.append(Sink([blocks], encoder.store, 28 / dtype.itemsize))

    def create() -> None:
        group.create()
        for array, attrs in arrays:
            array.create([f"{array.location.name}_{dim}" for dim in ("tile", "place")], attrs)

    def finish(figures: list[Figures], made: dict[str, Any]) -> Compression:
        result = measured(location, sum(dataset[part.name].nbytes for part in space.parts), figures)
        mark = {**made, "kind": "bounded", "variables": described, "measured": asdict(result)}
        group.seal(mark, [array.location.name for array, _ in arrays])
        return result

    return Output(create, [*sinks, *group.sinks], finish)


@dataclass(frozen=True, eq=False)
class Decoded:
    """A variable of a bounded store. A read decodes only the tiles that it touches."""

    arrays: list[ZarrArray]
    tiles: Tiles
    dtype: np.dtype[Any]
    paths: tuple[str, ...]
    identity: str = field(default_factory=fresh_identity)

    costly = True
    shape = property(lambda self: self.tiles.shape)
    chunks = property(lambda self: self.tiles.tile)

    def _tile(self, number: int) -> Array:
        sides = self.tiles.sides(self.tiles.grid.box(number))
        with reading(self.paths[0]):
            rows = [next(array.chunks_at([(number, 0)]))[0] for array in self.arrays]
            values = tile.decode(rows[0], rows[-1], sides, self.dtype)
        order = np.argsort(self.tiles.sample_axes + self.tiles.feature_axes)
        return values.reshape(sides.samples + sides.features).transpose(order)

    def read(self, region: Box) -> Array:
        counts = self.tiles.grid.counts
        return paste(
            region, self.chunks, self.dtype,
            lambda indexes: (self._tile(int(np.ravel_multi_index(i, counts))) for i in indexes),
        )  # fmt: skip


def contents(location: Location, mark: dict[str, Any]) -> Contents:
    rest, variables = read_group(location, mark), {}
    for about in mark["variables"].values():
        fields = list(open_members(location, about["arrays"])[0].values())
        keys = ("shape", "tile", "sample_axes", "feature_axes")
        tiles, dtype = Tiles(*(tuple(about[key]) for key in keys)), np.dtype(about["dtype"])
        source = Decoded([each.values for each in fields], tiles, dtype, (str(location),))
        variables[about["name"]] = Field(tuple(about["dims"]), source, fields[0].attrs)
    return replace(rest, variables={**variables, **rest.variables})
