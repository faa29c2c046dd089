"""The compiled loops of `smoothing`. Each inner loop runs along lanes, in vector registers."""

from __future__ import annotations

import math

import numpy as np

from streampca.kernels.buffers import Array, runs
from streampca.kernels.jit import compiled

_LANES = 288
"""Not a power of two, or all rows would compete for the same lines of the cache."""
_THRESHOLD = 2.7
"""In deviations of the noise."""


@compiled
def _clear(rows: Array, count: int) -> None:
    for row in range(count):
        for lane in range(_LANES):
            rows[row, lane] = 0


@compiled
def _transform(matrix: Array, source: Array, target: Array, later: int) -> None:
    """Add `matrix` times the rows of `source` to those of `target`, for `later` sets in turns."""
    for turn in range(later):
        for j in range(0, len(matrix), 4):
            a, b = source[j * later + turn], source[(j + 1) * later + turn]
            c, d = source[(j + 2) * later + turn], source[(j + 3) * later + turn]
            for i in range(len(matrix)):
                p, q, r, s = matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]
                row = target[i * later + turn]
                for lane in range(len(row)):
                    row[lane] = row[lane] + p * a[lane] + q * b[lane] + r * c[lane] + s * d[lane]


@compiled
def _shrink(
    spectra: Array, guided: bool, colour: Array, levels: Array, clean: Array, weight: Array
) -> None:
    """Weighted estimates of a window's coefficients. A guide's come after the noisy.

    The noise variance of each is its `colour` times its lane's level.
    """
    number, count = weight.dtype.type, len(colour)
    one, threshold = number(1), number(_THRESHOLD**2)
    for row in range(count):
        gains, given, own = clean[row], spectra[row + count * guided], colour[row]
        for lane in range(len(weight)):
            power, noise = given[lane] * given[lane], own * levels[lane]
            gains[lane] = power / (power + noise) if guided else number(power > threshold * noise)
            weight[lane] += gains[lane] * gains[lane] * own
    for lane in range(len(weight)):
        weight[lane] = one / max(weight[lane], one)
    for row in range(count):
        gains, noisy = clean[row], spectra[row]
        for lane in range(len(weight)):
            gains[lane] *= noisy[lane] * weight[lane]


@compiled
def _windows(
    dct: Array,
    inverse: Array,
    step: int,
    guided: bool,
    colour: Array,
    levels: Array,
    spectra: Array,
    clean: Array,
    weights: Array,
) -> None:
    """Go through the windows of a cell, from `spectra[0]` to `clean[0]` and `weights[0]`.

    Entry a of each holds the state with a axes transformed, so an axis is transformed, and
    transformed back, only once for all the shifts along later axes.
    """
    size, ndim = len(dct), len(spectra) - 1
    span, shifts = 2 * size - step, size // step
    for window in range(shifts**ndim):
        for axis in range(ndim):
            period, later = shifts ** (ndim - 1 - axis), span ** (ndim - 1 - axis)
            start, earlier = window // period % shifts * step, size**axis * (1 + guided)
            if window % period == 0:
                _clear(spectra[axis + 1], earlier * size * later)
                for each in range(earlier):
                    source = spectra[axis][(each * span + start) * later :]
                    _transform(dct, source, spectra[axis + 1][each * size * later :], later)
        _shrink(spectra[ndim], guided, colour, levels, clean[ndim], weights[ndim, 0])
        for axis in range(ndim - 1, -1, -1):
            period, later = shifts ** (ndim - 1 - axis), span ** (ndim - 1 - axis)
            start, earlier = window // period % shifts * step, size**axis
            if (window + 1) % period == 0:
                for each in range(earlier):
                    target = clean[axis][(each * span + start) * later :]
                    _transform(inverse, clean[axis + 1][each * size * later :], target, later)
                for row in range(size * later):
                    total, part = weights[axis, start * later + row], weights[axis + 1, row % later]
                    for lane in range(len(total)):
                        total[lane] += part[lane]
                _clear(clean[axis + 1], earlier * size * later)
                _clear(weights[axis + 1], later)


@compiled
def _gather(maps: Array, cells: Array, places: Array, rows: Array) -> None:
    for layer in range(len(maps)):
        for lane in range(len(cells)):
            for row in range(len(places)):
                rows[layer * len(places) + row, lane] = maps[layer, cells[lane] + places[row]]


@compiled
def _scatter(rows: Array, cells: Array, places: Array, out: Array) -> None:
    for lane in range(len(cells)):
        for row in range(len(places)):
            out[cells[lane] + places[row]] += rows[row, lane]
    _clear(rows, len(places))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Zeros that begin on a line of the cache, so that no vector straddles two."""
    memory = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def slide(
    maps: Array, corners: Array, places: Array, dct: Array, step: int, colour: Array, levels: Array
) -> Array:
    """The weighted mean of all windows' estimates.

    `maps` holds the noisy values and maybe a guide, flattened. Each of `corners` begins a cell of
    one window's size, and gets a lane. The windows that start in it cover `places` from there on.
    `colour` has the noise variance of each of a window's coefficients, and `levels` of each cell.
    """
    ndim, lane_levels = colour.ndim, np.ones(_LANES, maps.dtype)
    spectra, clean, weights = (
        _aligned((ndim + 1, count * len(places), _LANES), maps.dtype) for count in (len(maps), 1, 1)
    )
    total, weight = np.zeros_like(maps[0]), np.full_like(maps[0], 1e-30)
    for run in runs(len(corners), _LANES):
        _gather(maps, corners[run], places, spectra[0])
        lane_levels[: run.stop - run.start] = levels[run]
        noise = colour.ravel(), lane_levels
        _windows(dct, dct.T.copy(), step, len(maps) > 1, *noise, spectra, clean, weights)
        _scatter(clean[0], corners[run], places, total)
        _scatter(weights[0], corners[run], places, weight)
    return np.divide(total, weight, out=total)


@compiled
def add_alike(
    noisy: Array, guide: Array, precision: Array, steps: Array, total: Array, weights: Array
) -> None:
    """Add to each pixel's `total` (k, pixels) those `steps` away, as far as they are alike.

    `precision` is 1 over each pixel's noise variance, and 0 where there is no pixel.
    """
    number, end = guide.dtype.type, len(precision) - steps[-1]
    one, rate, least = number(1), number(1 / 64 / max(len(guide) / 3, 1)), number(0.625)
    for first in range(0, end, 2 * _LANES):
        lanes = min(2 * _LANES, end - first)
        for step in steps:
            alike = np.zeros(lanes, guide.dtype)
            for component in range(len(guide)):
                a, b = guide[component][first:], guide[component][first + step :]
                for lane in range(lanes):
                    alike[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane])
            a, b = precision[first:], precision[first + step :]
            for lane in range(lanes):  # Nearly an exponential, which would not vectorise.
                distance = alike[lane] * rate * max(a[lane], b[lane])
                alike[lane] = max(one - distance, least) ** 64 * min(a[lane], b[lane])
            for here, there in (first, first + step), (first + step, first):
                a = weights[here:]
                for lane in range(lanes):
                    a[lane] += alike[lane]
                for component in range(len(guide)):
                    a, b = total[component][here:], noisy[component][there:]
                    for lane in range(lanes):
                        a[lane] += alike[lane] * b[lane]
