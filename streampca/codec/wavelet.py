"""The CDF 9/7 wavelet by lifting (Daubechies and Sweldens 1998), scaled to be nearly orthonormal.

It uses only elementwise float64 sums and products, which round alike on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampca.kernels.buffers import Array, runs

_LIFTS = (-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522)
_GAIN = 1.149604398
SHORTEST = 8
"""An axis is halved until it is shorter than this."""
_CACHED_VALUES = 2**18


class _Level(NamedTuple):
    """One halving."""

    corner: tuple[slice, ...]
    """The part of the array that is still coarse."""
    axis: int


def _levels(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[_Level]:
    levels, lengths = [], list(shape)
    while active := [axis for axis in axes if lengths[axis] >= SHORTEST]:
        corner = tuple(map(slice, lengths))
        for axis in active:
            levels.append(_Level(corner, axis))
            lengths[axis] = (lengths[axis] + 1) // 2
    return levels


def _lift(even: Array, odd: Array, step: int, factor: float) -> None:
    """Add to each sample of one half its two neighbours in the other, mirrored at the ends."""
    # Steps take turns. The first even sample has no odd one before it.
    target, other, first = (even, odd, 1) if step % 2 else (odd, even, 0)
    pairs = min(len(other) - 1, len(target) - first)
    neighbours = np.empty_like(target)
    np.add(other[:pairs], other[1 : pairs + 1], out=neighbours[first : first + pairs])
    neighbours[:first], neighbours[first + pairs :] = 2 * other[0], 2 * other[-1]
    neighbours *= factor
    target += neighbours


def _parts(maps: Array, levels: list[_Level]) -> Iterator[Array]:
    """Each level's corner with its axis first, for a few maps at a time, which stay in cache."""
    for some in runs(len(maps), _CACHED_VALUES * len(maps) // max(maps.size, 1)):
        for level in levels:
            yield maps[some][level.corner].swapaxes(0, level.axis)


def forward(maps: Array, axes: tuple[int, ...]) -> Array:
    """Of maps (k, …), in their own dtype: only the inverse has to be exact."""
    maps = maps.copy() if axes else maps
    for part in _parts(maps, _levels(maps.shape, axes)):
        even, odd = part[::2].copy(), part[1::2].copy()
        for step, factor in enumerate(_LIFTS):
            _lift(even, odd, step, factor)
        even *= _GAIN
        odd /= _GAIN
        part[: len(even)], part[len(even) :] = even, odd
    return maps


def inverse(maps: Array, axes: tuple[int, ...]) -> Array:
    maps = maps.astype(np.float64, order="C")
    for part in _parts(maps, _levels(maps.shape, axes)[::-1]):
        even, odd = (half.copy() for half in np.split(part, [(len(part) + 1) // 2]))
        even /= _GAIN
        odd *= _GAIN
        for step, factor in reversed(list(enumerate(_LIFTS))):
            _lift(even, odd, step, -factor)
        part[::2], part[1::2] = even, odd
    return maps
