"""The CDF 9/7 wavelet by lifting (Daubechies and Sweldens 1998), nearly orthonormal."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array, runs
from streampca.kernels.jit import compiled_exactly

_LIFTS = np.array([-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522], np.float32)
_GAIN, _LOSS = np.float32(1.149604398), np.float32(0.869864452)
SHORTEST = 8
"""An axis is halved until it is shorter than this."""
_CACHED_VALUES = 2**17


@compiled_exactly
def _add(work: Array, target: int, first: int, second: int, count: int, factor: float) -> None:
    to, a, b = np.uint64(target), np.uint64(first), np.uint64(second)
    for j in range(np.uint64(count)):
        work[to + j] += (work[a + j] + work[b + j]) * factor


@compiled_exactly
def _lift(work: Array, n: int, width: int, step: int, factor: float) -> None:
    """Add to each row of one half its two neighbours in the other, mirrored at the ends.

    `work` holds the even rows of n, and then the odd ones. Steps take turns.
    """
    evens, odds = (n + 1) // 2, n // 2
    odd, last_even, last_odd = evens * width, (evens - 1) * width, (n - 1) * width
    if step % 2 == 0:
        _add(work, odd, 0, width, last_even, factor)
        _add(work, last_odd, last_even, last_even, (1 - n % 2) * width, factor)
    else:
        _add(work, 0, odd, odd, width, factor)
        _add(work, width, odd, odd + width, (odds - 1) * width, factor)
        _add(work, last_even, last_odd, last_odd, n % 2 * width, factor)


@compiled_exactly
def _move(
    flat: Array, start: int, stride: int, work: Array, at: int, rows: int, width: int,
    factor: np.float32, back: bool,
) -> None:  # fmt: skip
    """Copy rows that lie `stride` apart into `work`, or back, times `factor`."""
    here, there, apart = np.uint64(at), np.uint64(start), np.uint64(stride)
    if width == 1:
        for row in range(np.uint64(rows)):
            if back:
                flat[there + row * apart] = work[here + row] * factor
            else:
                work[here + row] = flat[there + row * apart] * factor
        return
    for _ in range(rows):
        for j in range(np.uint64(width)):
            if back:
                flat[there + j] = work[here + j] * factor
            else:
                work[here + j] = flat[there + j] * factor
        here, there = here + np.uint64(width), there + apart


@compiled_exactly
def _halve(flat: Array, starts: Array, n: int, stride: int, width: int, undo: bool) -> None:
    """One level, on the n rows of `width` values that begin at each of `starts`."""
    work, evens, one = np.empty(n * width, np.float32), (n + 1) // 2, np.float32(1)
    for start in starts:
        for back in (False, True):
            for half in range(2):
                rows, at = n // 2 if half else evens, half * evens * width
                if back == undo:  # As the samples lie.
                    _move(flat, start + half * stride, 2 * stride, work, at, rows, width, one, back)
                else:
                    factor = _GAIN if (half == 1) == undo else _LOSS
                    first = start + half * evens * stride
                    _move(flat, first, stride, work, at, rows, width, factor, back)
            for turn in range(0 if back else 4):
                step = 3 - turn if undo else turn
                _lift(work, n, width, step, -_LIFTS[step] if undo else _LIFTS[step])


def _levels(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[tuple[Array, int, int, int]]:
    """For each halving, the arguments of `_halve`. It works on the corner that is still coarse."""
    levels, lengths, (_, height, width) = [], list(shape), shape
    while active := [axis for axis in axes if lengths[axis] >= SHORTEST]:
        s, r, c = lengths
        slices, rows = np.arange(s) * height * width, np.arange(r) * width
        along = {
            0: (rows, s, height * width, c),
            1: (slices, r, width, c),
            2: (np.add.outer(slices, rows).ravel(), c, 1, 1),
        }
        for axis in active:
            levels.append(along[axis])
            lengths[axis] = (lengths[axis] + 1) // 2
    return levels


def _transformed(volume: Array, axes: tuple[int, ...], undo: bool) -> Array:
    volume = volume.astype(np.float32, order="C")
    together = len(volume) if 0 in axes else _CACHED_VALUES * len(volume) // max(volume.size, 1)
    plans: dict[int, list[tuple[Array, int, int, int]]] = {}
    for part in (volume[some] for some in runs(len(volume), together) if axes):
        if len(part) not in plans:
            plans[len(part)] = _levels(part.shape, axes)[:: -1 if undo else 1]
        for level in plans[len(part)]:
            _halve(part.ravel(), *level, undo)
    return volume


def forward(volume: Array, axes: tuple[int, ...]) -> Array:
    return _transformed(volume, axes, False)


def inverse(volume: Array, axes: tuple[int, ...]) -> Array:
    return _transformed(volume, axes, True)
