"""Reading a few samples from all over a matrix, ahead of a pass."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.optimization import cull

from streampca.engine.executor import execute
from streampca.engine.folds import fold_work
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.engine.tiling import Geometry, Home, in_blocks
from streampca.kernels.buffers import is_sparse

_SHARE = 16
"""About one in so many samples is read, at most."""
_MOST_PIECES, _FEW_PIECES = 32, 4
"""Pieces that are read by themselves. Few will do where each takes long."""


@dataclass(frozen=True)
class Draw:
    """Which samples to read."""

    step: Pass
    blocks: list[int]
    """Evenly spread, and of an even number."""
    stride: int
    """One in so many of their samples is kept."""

    @classmethod
    def of(cls, geometry: Geometry, step: Pass, rows: int) -> Draw | None:
        """Some `rows` samples. None if they cannot be had without reading much of the matrix."""
        rows, grid = min(rows, geometry.n // _SHARE), geometry.samples
        if geometry.home is not Home.DASK:
            grid = grid.grown(rows // _MOST_PIECES)
        if not geometry.seekable or geometry.density < 1 or len(grid) < _SHARE:
            return None
        pairs = min(max(rows // grid.size, _FEW_PIECES), len(grid) // _SHARE, _MOST_PIECES) // 2
        count = 2 * max(pairs, 1)
        blocks = [(2 * i + 1) * len(grid) // (2 * count) for i in range(count)]
        step = replace(step, purpose="sampling", tiling=in_blocks(geometry, grid))
        return cls(step, blocks, max(round(count * grid.size / max(rows, 1)), 1))

    @property
    def rows(self) -> int:
        return len(self.blocks) * self.step.tiling.rows.size // self.stride

    def read(self, matrix: Matrix) -> list[Tile]:
        """None at all, if dask would compute much of an array for them, as after a rechunk.

        Nor are there any of a dask array whose blocks turn out to be sparse.
        """
        step, tiles = self.step, list[Tile]()
        length = 1 if matrix.home is Home.DASK else math.ceil(len(self.blocks) / step.threads)
        work = fold_work(
            matrix, step, lambda _: partial(_thinned, self.stride), length, self.blocks
        )
        needed = cull(work.graph, work.keys)[0]
        if matrix.home is Home.DASK and len(needed) > len(work.graph) / 2:
            return []
        size = len(self.blocks) * step.tiling.block_bytes
        execute(replace(work, graph=needed, size=size), tiles.extend)
        return [] if any(is_sparse(tile.values) for tile in tiles) else tiles


def _thinned(stride: int, tiles: Iterable[Tile]) -> list[Tile]:
    """Copies where need be, so that the whole blocks are not held."""
    few = (tile.thinned(stride) for tile in tiles)
    return [
        x if is_sparse(x.values) else replace(x, values=np.ascontiguousarray(x.values)) for x in few
    ]
