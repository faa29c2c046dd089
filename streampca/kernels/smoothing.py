"""Edge-keeping smoothing of score maps: a sliding DCT filter (Yu and Sapiro 2011).

A first round zeroes the coefficients of each window that noise could have made. A second uses
that estimate for Wiener gains. Windows that keep little, and so are flat, count the most.
Images get a third round, in which the strong components tell the weak ones where the edges are.
"""

from __future__ import annotations

import math
from itertools import product

import numpy as np
import scipy.fft
import scipy.ndimage

from streampca.kernels.buffers import Array, runs

_RADIUS = 5
"""How far a pixel looks for others like it."""


def window(ndim: int) -> int:
    return {1: 32, 2: 8}.get(ndim, 4)


def reach(ndim: int) -> int:
    """How far away a value can have an effect: the rounds, and filling in masked samples."""
    return (4 if ndim == 2 else 3) * window(ndim)


def _round(stack: Array) -> Array:
    """One round on (noisy and maybe a guide, maps, axes…), in whole windows."""
    from streampca.kernels.smoothing_loops import slide

    def positions(*along: slice) -> Array:
        return np.ravel_multi_index(np.ogrid[along], shape).astype(np.uint64).ravel()

    count, *lengths = shape = stack.shape[1:]
    size = window(len(lengths))
    step = max(size // 8, 2)
    dct = scipy.fft.dct(np.eye(size, dtype=stack.dtype), norm="ortho", axis=0)
    corners = positions(slice(count), *(slice(0, n - size, size) for n in lengths))
    places = positions(slice(1), *(slice(2 * size - step) for _ in lengths))
    maps = stack.reshape(len(stack), -1)
    return slide(maps, corners, places, dct, step, len(lengths)).reshape(shape)


def _filtered(noisy: Array) -> Array:
    """Both rounds on maps (maps, axes…). Masked places take the mean of their surroundings."""
    size, lengths = window(noisy.ndim - 1), noisy.shape[1:]
    if (masked := np.isnan(noisy)).any():
        near = (1, *(2 * size - 1 for _ in lengths))
        total = scipy.ndimage.uniform_filter(np.where(masked, 0, noisy), near)
        share = scipy.ndimage.uniform_filter((~masked).astype(noisy.dtype), near)
        noisy = np.where(masked, total / np.maximum(share, 1e-4), noisy)
    noisy = np.pad(noisy, [(0, 0), *((size, size + -n % size) for n in lengths)], "symmetric")
    clean = _round(np.stack([noisy, _round(noisy[None])]))
    clean = clean[:, *(slice(size, size + n) for n in lengths)]
    np.copyto(clean, np.nan, where=masked)
    return clean


def _among_alike(noisy: Array, guide: Array) -> Array:
    """Move `guide` towards the mean of the nearby pixels that are like it in all components.

    Both are (component, …, y, x), in deviations of the noise. The constants were chosen on Indian
    Pines with three kinds of noise.
    """
    from streampca.kernels.smoothing_loops import add_alike

    k, (height, width), prior, share = len(noisy), noisy.shape[-2:], 4, 0.7
    # Behind margins of absent pixels, the images are one run in which a neighbour is so far on.
    margins = [(0, 0)] * (noisy.ndim - 2) + [(0, _RADIUS + 1), (0, _RADIUS)]
    present = np.pad(~np.isnan(noisy[0]), margins[1:]).astype(noisy.dtype)
    shape, present, absent = present.shape, present.ravel(), np.flatnonzero(present == 0)
    noisy, guide = (np.pad(x, margins).reshape(k, -1) for x in (noisy, guide))
    noisy[:, absent] = guide[:, absent] = 0
    total, weights = noisy + prior * guide, np.full_like(present, 1 + prior)
    square = product(range(_RADIUS + 1), range(-_RADIUS, _RADIUS + 1))
    disc = [
        y * shape[-1] + x for y, x in square if (y, x) > (0, 0) and y * y + x * x <= _RADIUS**2 + 1
    ]
    add_alike(noisy, guide, present, np.array(disc), total, weights)
    total *= share / np.where(present, weights, np.nan)
    total += np.multiply(guide, 1 - share, out=guide)
    return total.reshape(k, *shape)[..., :height, :width]


def smooth(scores: Array, axes: tuple[int, ...], deviation: float) -> Array:
    """Filter `scores` along `axes`, given the deviation of their noise. NaN stays NaN."""
    places, unit = ((0, *range(-len(axes), 0)), scores.dtype.type(deviation))
    noisy = np.divide(np.moveaxis(scores, (-1, *axes), places), unit, order="C")
    maps = noisy.reshape(-1, *noisy.shape[-len(axes) :])
    clean = np.empty_like(maps)
    for some in runs(len(maps), 2**19 // max(math.prod(maps.shape[1:]), 2**8)):
        clean[some] = _filtered(maps[some])
    clean = clean.reshape(noisy.shape)
    clean = _among_alike(noisy, clean) if len(axes) == 2 else clean
    return np.multiply(np.moveaxis(clean, places, (-1, *axes)), unit, order="C")
