"""The CDF 9/7 wavelet by lifting (Daubechies and Sweldens 1998), scaled to be nearly orthonormal.

It uses only elementwise float64 sums and products, which round alike on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.kernels.buffers import Array, runs

_LIFTS = (-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522)
_GAIN = 1.149604398
SHORTEST = 8


def _levels(
    shape: tuple[int, ...], axes: tuple[int, ...]
) -> Iterator[tuple[tuple[slice, ...], int]]:
    """Each step's axis, and the corner of the array that holds its coarse part."""
    lengths = list(shape)
    while active := [axis for axis in axes if lengths[axis] >= SHORTEST]:
        corner = tuple(map(slice, lengths))
        for axis in active:
            yield corner, axis
            lengths[axis] = (lengths[axis] + 1) // 2


def _lift(even: Array, odd: Array, step: int, factor: float) -> None:
    """Add to each sample of one half its two neighbours in the other, mirrored at the ends."""
    target, other, first = (even, odd, 1) if step % 2 else (odd, even, 0)
    total, stop = np.empty_like(target), first + min(len(other) - 1, len(target) - first)
    np.add(other[: stop - first], other[1 : stop - first + 1], out=total[first:stop])
    total[:first], total[stop:] = 2 * other[0], 2 * other[-1]
    total *= factor
    target += total


def _parts(maps: Array, levels: list[tuple[tuple[slice, ...], int]]) -> Iterator[Array]:
    """Each level's corner with its axis first, for a few maps at a time, which stay in cache."""
    for some in runs(len(maps), 2**18 * len(maps) // max(maps.size, 1)):
        for corner, axis in levels:
            yield maps[some][corner].swapaxes(0, axis)


def forward(maps: Array, axes: tuple[int, ...]) -> Array:
    """Of maps (k, …), in their own dtype: only the inverse has to be exact."""
    maps = maps.copy() if axes else maps
    for part in _parts(maps, list(_levels(maps.shape, axes))):
        even, odd = part[::2].copy(), part[1::2].copy()
        for step, factor in enumerate(_LIFTS):
            _lift(even, odd, step, factor)
        even *= _GAIN
        odd /= _GAIN
        part[: len(even)], part[len(even) :] = even, odd
    return maps


def inverse(maps: Array, axes: tuple[int, ...]) -> Array:
    maps = maps.astype(np.float64, order="C")
    for part in _parts(maps, list(_levels(maps.shape, axes))[::-1]):
        even, odd = (half.copy() for half in np.split(part, [(len(part) + 1) // 2]))
        even /= _GAIN
        odd *= _GAIN
        for step, factor in reversed(list(enumerate(_LIFTS))):
            _lift(even, odd, step, -factor)
        part[::2], part[1::2] = even, odd
    return maps
