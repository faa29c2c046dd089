"""Reading wide data in panels that each hold all the samples."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from streampca.engine.grid import Positions
from streampca.engine.matrix import Tile
from streampca.engine.source import BLOCK_BYTES
from streampca.engine.tiling import Geometry, Home, Tiling
from streampca.kernels.buffers import Array, dense


def panel_tiling(geometry: Geometry, room: int) -> Tiling:
    """Panels that hold all samples, in at most `room` bytes."""
    n, column_bytes = geometry.n, geometry.n * geometry.itemsize
    most = max(int(room / column_bytes), 1)
    # Enough columns that their product outweighs adding it up.
    columns = min(max(int(2 * BLOCK_BYTES / column_bytes), min(4 * n, 4096)), most)
    panels = tuple(
        grid.grown(columns)
        if grid.size <= most or geometry.home is Home.DASK
        else grid.shrunk(most)
        for grid in geometry.features
    )
    widest = max(grid.size for grid in panels)
    panel_bytes = int(widest * column_bytes)
    # A large panel is read in blocks, so that unpacking and joining never copy it whole.
    at_once = geometry.home is Home.MEMORY or geometry.density < 1 or panel_bytes <= 2 * BLOCK_BYTES
    rows = geometry.samples.grown(n if at_once else n * BLOCK_BYTES // (2 * panel_bytes))
    reads = max(geometry.chunk_width / widest, 1)
    return Tiling(rows, panels, True, panel_bytes, reads, geometry.remote)


def stacked(tiles: Iterable[Tile], n: int) -> Tile:
    """The tiles of a panel as one."""
    whole: dict[str, Array] = {}
    for tile in tiles:
        if tile.values.shape[0] == n:
            return tile
        for name, part in {**tile.extras, "values": dense(tile.values)}.items():
            if name not in whole:
                whole[name] = np.empty((n, *part.shape[1:]), part.dtype)
            elif not np.can_cast(part.dtype, whole[name].dtype):  # Filled gaps are float64.
                whole[name] = whole[name].astype(part.dtype)
            whole[name][tile.samples.all()] = part
    return Tile(whole.pop("values"), whole, Positions((slice(0, n),), (n,)), tile.features)
