"""The CDF 9/7 wavelet by lifting (Daubechies and Sweldens 1998), scaled to be nearly orthonormal.

It uses only elementwise float64 sums and products, which round alike on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.kernels.buffers import Array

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
    if step % 2 == 0:
        target, padded = odd, np.concatenate([even, even[-1:]])
    else:
        target, padded = even, np.concatenate([odd[:1], odd, odd[-1:]])
    total = padded[: len(target)] + padded[1 : len(target) + 1]
    total *= factor
    target += total


def forward(maps: Array, axes: tuple[int, ...]) -> Array:
    maps = maps.astype(np.float64, order="C")
    for corner, axis in _levels(maps.shape, axes):
        part = maps[corner].swapaxes(0, axis)
        even, odd = part[::2].copy("K"), part[1::2].copy("K")
        for step, factor in enumerate(_LIFTS):
            _lift(even, odd, step, factor)
        np.multiply(even, _GAIN, out=part[: len(even)])
        np.divide(odd, _GAIN, out=part[len(even) :])
    return maps


def inverse(maps: Array, axes: tuple[int, ...]) -> Array:
    maps = maps.astype(np.float64, order="C")
    for corner, axis in reversed(list(_levels(maps.shape, axes))):
        part = maps[corner].swapaxes(0, axis)
        half = (len(part) + 1) // 2
        even, odd = part[:half] / _GAIN, part[half:] * _GAIN
        for step, factor in reversed(list(enumerate(_LIFTS))):
            _lift(even, odd, step, -factor)
        part[::2], part[1::2] = even, odd
    return maps
