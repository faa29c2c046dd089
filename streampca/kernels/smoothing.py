"""Edge-keeping smoothing of score maps: a sliding DCT filter (Yu and Sapiro 2011).

A first round zeroes the coefficients of each window that noise could have made. A second uses
that estimate for Wiener gains. Windows that keep little, and so are flat, count the most.
Images get a third round, in which the strong components tell the weak ones where the edges are.
"""

from __future__ import annotations

import math
from functools import reduce
from itertools import product

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage

from streampca.kernels.buffers import Array, pick, runs

_LEAST_COLOUR = 0.01
"""No coefficient counts as having less noise than this share of the mean."""
_RADIUS = 5
"""How far a pixel looks for others like it."""


def window(ndim: int) -> int:
    return {1: 32, 2: 8}.get(ndim, 4)


def reach(ndim: int) -> int:
    """How far away a value can have an effect: the rounds, and filling in masked samples."""
    return (2 + ndim) * window(ndim)


def _dct(size: int, dtype: np.dtype) -> Array:
    return scipy.fft.dct(np.eye(size, dtype=dtype), norm="ortho", axis=0)


def _colour(by_lag: tuple[Array, ...] | None, ndim: int, dtype: np.dtype) -> Array:
    """The noise variance of each of a window's coefficients, from each axis's correlations."""
    size = window(ndim)
    if by_lag is None:
        return np.ones((size,) * ndim, dtype)
    dct = _dct(size, dtype)
    each = [(np.dot(dct, scipy.linalg.toeplitz(x[:size])) * dct).sum(axis=1) for x in by_lag]
    return np.maximum(reduce(np.multiply.outer, each), _LEAST_COLOUR).astype(dtype)


def _cell_levels(levels: Array, size: int) -> Array:
    """For padded maps (maps, axes…): the mean level that the windows of each cell cover."""
    for axis in range(1, levels.ndim):
        means = np.add.reduceat(levels, np.arange(0, levels.shape[axis], size), axis) / size
        levels = (np.delete(means, 0, axis) + np.delete(means, -1, axis)) / 2
    return levels.ravel()


def _round(stack: Array, colour: Array, levels: Array | None) -> Array:
    """One round on (noisy and maybe a guide, maps, axes…), in whole windows."""
    from streampca.kernels.smoothing_loops import slide

    def positions(*along: slice) -> Array:
        return np.ravel_multi_index(np.ogrid[along], shape).astype(np.uint64).ravel()

    count, *lengths = shape = stack.shape[1:]
    size = window(len(lengths))
    step = max(size // 8, 2)
    corners = positions(slice(count), *(slice(0, n - size, size) for n in lengths))
    places = positions(slice(1), *(slice(2 * size - step) for _ in lengths))
    maps = stack.reshape(len(stack), -1)
    levels = np.ones(len(corners)) if levels is None else levels
    return slide(maps, corners, places, _dct(size, stack.dtype), step, colour, levels).reshape(
        shape
    )


def _filtered(noisy: Array, colour: Array, levels: Array | None) -> Array:
    """Both rounds on maps (maps, axes…). Masked places take the mean of their surroundings."""
    size, lengths = window(noisy.ndim - 1), noisy.shape[1:]
    if (masked := np.isnan(noisy)).any():
        near = (1, *(2 * size - 1 for _ in lengths))
        total = scipy.ndimage.uniform_filter(np.where(masked, 0, noisy), near)
        share = scipy.ndimage.uniform_filter((~masked).astype(noisy.dtype), near)
        noisy = np.where(masked, total / np.maximum(share, 1e-4), noisy)
    margins = [(0, 0), *((size, size + -n % size) for n in lengths)]
    noisy = np.pad(noisy, margins, "symmetric")
    if levels is not None:
        levels = _cell_levels(np.pad(levels, margins, "symmetric"), size)
    clean = _round(np.stack([noisy, _round(noisy[None], colour, levels)]), colour, levels)
    clean = clean[:, *(slice(size, size + n) for n in lengths)]
    np.copyto(clean, np.nan, where=masked)
    return clean


def _among_alike(noisy: Array, guide: Array, levels: Array | None) -> Array:
    """Move `guide` towards the mean of the nearby pixels that are like it in all components.

    Both are (component, …, y, x), in deviations of the noise. The constants were chosen on Indian
    Pines with three kinds of noise.
    """
    from streampca.kernels.smoothing_loops import add_alike

    k, (height, width), prior, share = len(noisy), noisy.shape[-2:], 4, 0.7
    # Behind margins of absent pixels, the images are one run in which a neighbour is so far on.
    margins = [(0, 0)] * (noisy.ndim - 2) + [(0, _RADIUS + 1), (0, _RADIUS)]
    precision = np.pad(~np.isnan(noisy[0]) / (1 if levels is None else levels), margins[1:])
    shape, precision = precision.shape, precision.astype(noisy.dtype).ravel()
    absent = np.flatnonzero(precision == 0)
    noisy, guide = (np.pad(x, margins).reshape(k, -1) for x in (noisy, guide))
    noisy[:, absent] = guide[:, absent] = 0
    total, weights = (noisy + prior * guide) * precision, (1 + prior) * precision
    square = product(range(_RADIUS + 1), range(-_RADIUS, _RADIUS + 1))
    disc = [
        y * shape[-1] + x for y, x in square if (y, x) > (0, 0) and y * y + x * x <= _RADIUS**2 + 1
    ]
    add_alike(noisy, guide, precision, np.array(disc), total, weights)
    total *= share / np.where(precision, weights, np.nan)
    total += np.multiply(guide, 1 - share, out=guide)
    return total.reshape(k, *shape)[..., :height, :width]


def smooth(
    scores: Array,
    axes: tuple[int, ...],
    deviation: float,
    levels: Array | None = None,
    by_lag: tuple[Array, ...] | None = None,
    by_slice: bool = False,
) -> Array:
    """Filter `scores` along `axes`, given the deviation of their noise. NaN stays NaN.

    `levels` multiply each sample's noise variance. `by_lag` has its correlations along each axis.
    With `by_slice`, each slice of a volume gets the third round of an image.
    """
    last = tuple(range(-len(axes), 0))
    places, unit = (0, *last), scores.dtype.type(deviation)
    noisy = np.divide(np.moveaxis(scores, (-1, *axes), places), unit, order="C")
    maps = noisy.reshape(-1, *noisy.shape[-len(axes) :])
    colour, map_levels = _colour(by_lag, len(axes), scores.dtype), None
    if levels is not None:
        levels = np.moveaxis(np.nan_to_num(levels, nan=1), axes, last)
        map_levels = np.broadcast_to(levels, noisy.shape).reshape(maps.shape)
    clean = np.empty_like(maps)
    for some in runs(len(maps), 2**19 // max(math.prod(maps.shape[1:]), 2**8)):
        clean[some] = _filtered(maps[some], colour, pick(map_levels, some))
    clean = clean.reshape(noisy.shape)
    if (len(axes) == 2 or (len(axes) == 3 and by_slice)) and by_lag is None:
        clean = _among_alike(noisy, clean, levels)
    return np.multiply(np.moveaxis(clean, places, (-1, *axes)), unit, order="C")
