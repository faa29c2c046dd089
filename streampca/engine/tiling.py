"""Cutting a matrix into tiles that suit its chunks and the budget. Integers only."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from streampca.engine.budget import Budget
from streampca.engine.grid import Grid, Positions
from streampca.engine.source import BLOCK_BYTES
from streampca.kernels.buffers import Columns

_CACHED_BLOCK = 2**22
"""Bytes. Data in memory costs nothing to cut, so its blocks can be as small as the cache."""
_LEAST_STEPS, _LEAST_BLOCK = 64, 2**20
"""Small inputs get small blocks, so that threads, progress and resuming still have steps."""


class Home(Enum):
    """Where a matrix's values are."""

    MEMORY = "in this process, where a block is only a view"
    FILES = "in sources that each task reads for itself"
    DASK = "in a dask array of the user's, whose blocks are computed whole"


@dataclass(frozen=True)
class Geometry:
    """How a matrix is stored: its chunks along the samples and along each variable's features."""

    samples: Grid
    features: tuple[Grid, ...]
    itemsize: float
    """Bytes in memory per cell of the matrix; a fraction for sparse data."""
    density: float = 1.0
    home: Home = Home.FILES
    remote: bool = False
    """Whether tasks wait for a network as they read."""
    seekable: bool = True
    """Whether a few blocks from all over it can be read by themselves."""

    @property
    def n(self) -> int:
        return math.prod(self.samples.shape)

    @property
    def m(self) -> int:
        return sum(math.prod(grid.shape) for grid in self.features)

    @property
    def bytes(self) -> float:
        return self.n * self.m * self.itemsize

    @property
    def chunk_width(self) -> int:
        return max(grid.size for grid in self.features)

    @property
    def chunk_bytes(self) -> int:
        return int(self.samples.size * self.chunk_width * self.itemsize)


class Piece(NamedTuple):
    """One variable's part in a panel."""

    variable: int
    box: int
    """Its number in the grid of that variable's features."""


@dataclass(frozen=True)
class Tiling:
    """Blocks of samples, and panels of features."""

    rows: Grid
    features: tuple[Grid, ...]
    """For each variable."""
    in_panels: bool
    """Whether each box of `features` is a panel. Otherwise one panel has every feature."""
    block_bytes: int
    reads: float = 1.0
    """How often one pass decodes each chunk."""
    remote: bool = False
    """Whether its tiles come over a network."""

    @cached_property
    def panels(self) -> list[list[Piece]]:
        pieces = [Piece(v, box) for v, grid in enumerate(self.features) for box in range(len(grid))]
        return [[piece] for piece in pieces] if self.in_panels else [pieces]

    @property
    def width(self) -> int:
        """The most features in a tile."""
        sizes = [grid.size for grid in self.features]
        return max(sizes) if self.in_panels else sum(sizes)

    def feature_positions(self, panel: int) -> Positions | None:
        """Where a panel's features are in the matrix. None if it has them all."""
        if len(self.panels) == 1:
            return None
        (piece,) = self.panels[panel]
        grid = self.features[piece.variable]
        start = sum(math.prod(each.shape) for each in self.features[: piece.variable])
        return Positions(grid.box(piece.box), grid.shape, start)

    def columns(self, panel: int) -> Columns:
        positions = self.feature_positions(panel)
        return slice(0, self.width) if positions is None else positions.all()


def _block_bytes(geometry: Geometry, budget: Budget, rows: int) -> float:
    row_bytes = max(geometry.m, 1) * geometry.itemsize
    all_bytes = geometry.n * row_bytes
    if geometry.home is not Home.MEMORY:
        usual = min(BLOCK_BYTES, max(all_bytes / _LEAST_STEPS, _LEAST_BLOCK))
    elif rows == 1:
        usual = _CACHED_BLOCK
    else:  # What is only summed up need not stay in cache.
        usual = min(2 * BLOCK_BYTES, max(all_bytes / 2, _CACHED_BLOCK))
    # A task holds several copies of a block, and a worker runs a task on each of its threads.
    roomy = budget.working // (8 * budget.threads if budget.shared else 16)
    if rows > 1:
        return min(max(usual, min(rows * row_bytes, 4 * BLOCK_BYTES)), 2 * roomy)
    # Each block goes through all of the components, which a few wide samples would not repay.
    return min(max(usual, min(32 * row_bytes, 2 * BLOCK_BYTES)), roomy)


def tiling_for(geometry: Geometry, budget: Budget, whole: bool = False, rows: int = 1) -> Tiling:
    """Blocks of whole chunks and, memory allowing, `rows` samples. `whole` forbids panels."""
    chunks, m = geometry.samples, max(geometry.m, 1)
    row_bytes, target = m * geometry.itemsize, _block_bytes(geometry, budget, rows)
    chunk_width = sum(grid.size for grid in geometry.features)
    slab_bytes = chunks.size * row_bytes  # The samples of one chunk, with all their features.
    wide = chunk_width < m and m > 2 * chunks.size
    if wide and not whole and slab_bytes > max(2 * target, 1):
        columns = int(target / geometry.itemsize) // chunks.size
        panels = tuple(grid.grown(columns) for grid in geometry.features)
        widest = max(grid.size for grid in panels)
        tile_bytes = int(chunks.size * widest * geometry.itemsize)
        return Tiling(chunks, panels, True, tile_bytes, remote=geometry.remote)

    size = max(int(target / row_bytes), 1)
    if rows > 1 and size < geometry.n < 16 * size:  # A few blocks should be even among threads.
        turns = math.ceil(geometry.n / size / budget.threads)
        size = math.ceil(geometry.n / (turns * budget.threads))
    blocks = chunks
    if geometry.home is not Home.DASK:
        blocks = chunks.grown(size)
        # Chunks that each hold a few features of very many samples must be decoded repeatedly.
        limit = max(budget.working // 6, 2 * chunks.size * chunk_width * geometry.itemsize)
        if slab_bytes > limit:
            blocks = blocks.shrunk(int(limit / row_bytes))
    return in_blocks(geometry, blocks)


def in_blocks(geometry: Geometry, blocks: Grid) -> Tiling:
    """These blocks of samples, each with all the features."""
    reads = max(geometry.samples.size / max(blocks.size, 1), 1)
    features = tuple(Grid.whole(grid.shape) for grid in geometry.features)
    block_bytes = int(blocks.size * max(geometry.m, 1) * geometry.itemsize)
    return Tiling(blocks, features, False, block_bytes, reads, geometry.remote)
