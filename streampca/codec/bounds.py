"""From `max_error` as the user gave it to an absolute bound per variable or column."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from streampca.engine.folds import run_fold
from streampca.engine.maps import Tiles
from streampca.engine.matrix import Tile
from streampca.engine.passes import Pass
from streampca.errors import OptionError
from streampca.kernels.accumulators import Extremes
from streampca.kernels.buffers import Array, Columns
from streampca.layout.space import Space
from streampca.options import ErrorBound, ErrorBounds, suggest

_SLIGHTLY_LESS = 1 - 1e-7
"""So that a share holds however the user rounds the range."""


def is_relative(max_error: ErrorBounds | None) -> bool:
    given = max_error.values() if isinstance(max_error, dict) else [max_error]
    return any(isinstance(bound, str) for bound in given)


def _is_table(space: Space) -> bool:
    return not space.several and space.feature_dims == ("feature",) and "feature" in space.coords


def wanted_bounds(max_error: ErrorBounds, space: Space) -> list[ErrorBound]:
    """One per variable or, in a table, one per column."""
    variables = [part.name for part in space.parts]
    names = list(map(str, space.coords["feature"].values if _is_table(space) else variables))
    if not isinstance(max_error, dict):
        return [max_error] * len(names)
    if _is_table(space) and list(max_error) == variables:
        return list(max_error.values()) * len(names)
    # The features of a list column, named as in "vector[0]", may share its bound.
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


def range_pass(tiles: Tiles) -> Pass:
    step = Pass("finding the range", tiles.tiling, task_bytes=3 * tiles.tiling.block_bytes)
    return step.scheduled(tiles.matrix.budget)


def _extremes(tiles: Iterable[Tile]) -> Extremes:
    return reduce(Extremes.merged, (Extremes.of(tile.values) for tile in tiles))


def find_extremes(tiles: Tiles) -> Array:
    """(2, m) least and greatest value of each feature, in one pass."""
    ends = np.full((2, tiles.matrix.geometry.m), np.nan)

    def add(columns: Columns, part: Extremes) -> None:
        ends[:, columns] = Extremes(ends[:, columns]).merged(part).extremes

    run_fold(tiles.matrix, range_pass(tiles), lambda _: _extremes, add)
    return ends


def _share_of_range(percent: str, ends: Array) -> float:
    low, high = np.fmin.reduce(np.ravel(ends[0])), np.fmax.reduce(np.ravel(ends[1]))
    share = float(percent.removesuffix("%")) / 100 * _SLIGHTLY_LESS
    return float(np.nan_to_num(high * share - low * share))  # The range itself may overflow.


def absolute_bounds(wanted: list[ErrorBound], space: Space, ends: Array | None) -> list[Array]:
    """For each variable: one bound, or one per column. Shares need the features' `ends`."""
    table = _is_table(space)
    own_ends = [] if ends is None else list(ends.T) if table else space.pieces(ends)
    bounds = [
        _share_of_range(bound, own_ends[number]) if isinstance(bound, str) else bound
        for number, bound in enumerate(wanted)
    ]
    if table:
        return [np.array(bounds if len(set(bounds)) > 1 else bounds[:1])]
    return [np.array([bound]) for bound in bounds]
