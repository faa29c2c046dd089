"""Scenes that share their features but not their shape, one after another in one matrix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import dask.array as da
import numpy as np

from streampca.engine.budget import budget
from streampca.engine.grid import Box, overlapping
from streampca.engine.matrix import Axes, Matrix, Variable
from streampca.engine.source import Source
from streampca.engine.tile_reader import TileReader
from streampca.engine.tiling import Home, Tiling, tiling_for
from streampca.engine.views import concatenated, joined
from streampca.errors import DataError
from streampca.kernels.buffers import Array, Block
from streampca.layout.labelled import LabelledMatrix


@dataclass(frozen=True, eq=False)
class _Rows:
    """Reads a matrix block after block, which a fit may do since it ignores the order."""

    reader: TileReader
    edges: list[int]
    order: Array | None
    """The columns, in the order wanted."""

    def read(self, region: Box) -> Block:
        rows, columns = region
        picked = columns if self.order is None else self.order[columns]
        pieces = overlapping(self.edges, rows)
        return concatenated([self.reader.read(b, 0, {}).values[some, picked] for b, some in pieces])


def _as_rows(scene: LabelledMatrix, tiling: Tiling) -> Source:
    matrix, sizes = replace(scene.matrix, extras={}), np.ones(1, int)
    for lengths in tiling.rows.chunks:
        sizes = np.outer(sizes, lengths).ravel()
    cuts, m = tuple(sizes.tolist()), matrix.geometry.m
    order = None if scene.order is None else np.argsort(scene.order)
    rows = _Rows(TileReader.of(matrix, tiling)[0], [0, *accumulate(cuts)], order)
    shape, seekable = (matrix.geometry.n, m), matrix.geometry.seekable
    return Source(shape, matrix.dtype, (cuts, m), rows.read, matrix.paths, seekable=seekable)


def stacked(scenes: Mapping[str, LabelledMatrix]) -> LabelledMatrix:
    """With the features in the order of the first scene."""
    first, matrices = next(iter(scenes.values())), [scene.matrix for scene in scenes.values()]
    lazy_extras = any(isinstance(x, da.Array) for each in matrices for x in each.extras.values())
    if lazy_extras or any(matrix.home is Home.DASK for matrix in matrices):
        raise DataError("A list of data must hold arrays in memory or files from streampca.open.")
    room = budget(first.matrix.memory)
    tilings = [tiling_for(matrix.geometry, room, whole=True) for matrix in matrices]

    def extra(name: str) -> Array:
        return np.concatenate([
            np.ravel(matrix.extras[name][tiling.rows.box(block)])
            for matrix, tiling in zip(matrices, tilings, strict=True)
            for block in range(len(tiling.rows))
        ])  # fmt: skip

    rows = joined(list(map(_as_rows, scenes.values(), tilings)), axis=0)
    extras = {name: extra(name) for name in first.matrix.extras}
    matrix = Matrix((Variable(rows, Axes((0,), (1,))),), extras, first.matrix.memory)
    return replace(first, matrix=matrix, scenes=scenes)
