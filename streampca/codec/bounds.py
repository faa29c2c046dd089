"""From `max_error` as the user gave it to an absolute bound per variable or column."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from streampca.engine.executor import budget
from streampca.engine.folds import sweep
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.planner import segment_length
from streampca.errors import OptionError
from streampca.kernels.block_summary import extremes
from streampca.kernels.buffers import Array
from streampca.kernels.sums import widest
from streampca.layout.space import Space
from streampca.options import Bound, suggest


def is_relative(max_error: Any) -> bool:
    given = max_error.values() if isinstance(max_error, dict) else [max_error]
    return any(isinstance(bound, str) for bound in given)


def _is_table(space: Space) -> bool:
    return not space.several and space.feature_dims == ("feature",) and "feature" in space.coords


def wanted_bounds(max_error: Any, space: Space) -> list[Bound]:
    """One per variable or, in a table, one per column."""
    labels = (
        space.coords["feature"].values if _is_table(space) else [part.name for part in space.parts]
    )
    names = [str(label) for label in labels]
    if not isinstance(max_error, dict):
        return [max_error] * len(names)
    if _is_table(space) and list(max_error) == [space.parts[0].name]:
        return list(max_error.values()) * len(names)
    stems = [name if name in max_error else name.partition("[")[0] for name in names]
    if unknown := [name for name in max_error if name not in stems]:
        raise OptionError(
            f"max_error: there is no variable {unknown[0]!r}. {suggest(unknown[0], names)}"
        )
    if lacking := [name for name in stems if name not in max_error]:
        raise OptionError(
            f"max_error gives no bound for {lacking[0]!r}. Add one; 0 keeps it exact."
        )
    return [max_error[name] for name in stems]


def _extremes(tiles: Iterable[Tile]) -> Array:
    return reduce(widest, (extremes(tile.values) for tile in tiles))  # type: ignore[arg-type,return-value]


def find_extremes(matrix: Matrix, memory: int | None) -> Array:
    """(2, m) least and greatest value of each feature, in one pass."""
    assert matrix.tiling is not None
    found = np.full((2, matrix.geometry.m), np.nan)

    def add(panel: int, part: Array) -> None:
        found[:, matrix.columns(panel)] = widest(found[:, matrix.columns(panel)], part)

    threads = budget(memory, local=matrix.in_memory).threads_for(3 * matrix.tiling.block_bytes)
    length = segment_length(matrix.tiling, matrix.in_graph)
    sweep(matrix, threads, length, lambda _: _extremes, add, "finding the range")
    return found


def absolute_bounds(wanted: list[Bound], space: Space, ends: Array | None) -> list[Array]:
    """For each variable: one bound, or one per column."""
    table, bounds = _is_table(space), []
    pieces = [] if ends is None else list(ends.T) if table else space.pieces(ends)
    for number, bound in enumerate(wanted):
        if isinstance(bound, str):
            low, high = (
                np.fmin.reduce(np.ravel(pieces[number][0])),
                np.fmax.reduce(np.ravel(pieces[number][1])),
            )
            share = float(bound[:-1]) / 100 * (1 - 1e-7)  # However the range is rounded.
            bound = float(np.nan_to_num(high * share - low * share))
        bounds.append(bound)
    if table:
        return [np.array(bounds if len(set(bounds)) > 1 else bounds[:1])]
    return [np.array([bound]) for bound in bounds]
