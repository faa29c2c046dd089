"""Edge-keeping smoothing of score maps: a sliding DCT filter (Yu and Sapiro 2011).

A first round zeroes the coefficients of each window that noise could have made. A second uses
that estimate for Wiener gains. Windows that keep little, and so are flat, count the most.
Images get a third round, in which the strong components tell the weak ones where the edges are.
"""

from __future__ import annotations

from itertools import product

import numpy as np
import scipy.fft
import scipy.ndimage

from streampca.kernels.buffers import Array, runs

_THRESHOLD = 2.7
"""In deviations of the noise."""


def window(ndim: int) -> int:
    return {1: 32, 2: 8}.get(ndim, 4)


def reach(ndim: int) -> int:
    """How far away a value can have an effect: the rounds, and filling in masked samples."""
    return (4 if ndim == 2 else 3) * window(ndim)


def _transformed(values: Array, matrix: Array, ndim: int) -> Array:
    """`matrix` applied within each window along the first `ndim` axes."""
    for axis in range(ndim):
        after = int(np.prod(values.shape[axis + 1 :]))
        values = (matrix @ values.reshape(-1, len(matrix), after)).reshape(values.shape)
    return values


def _round(noisy: Array, guide: Array | None, ndim: int) -> Array:
    size = window(ndim)
    dct = scipy.fft.dct(np.eye(size), norm="ortho", axis=0).astype(noisy.dtype)
    total, weights = np.zeros_like(noisy), np.zeros_like(noisy)
    for starts in product(range(0, size, max(size // 8, 2)), repeat=ndim):
        box = tuple(slice(s, s + n - size) for s, n in zip(starts, noisy.shape, strict=False))
        found = _transformed(noisy[box], dct, ndim)
        if guide is None:
            gains = (np.abs(found) > _THRESHOLD).astype(noisy.dtype)
        else:
            gains = np.square(_transformed(guide[box], dct, ndim))
            gains /= gains + 1
        split = (*(x for n in found.shape[:ndim] for x in (n // size, size)), found.shape[-1])
        kept = np.square(gains).reshape(split)
        for axis in range(1, 2 * ndim, 2):
            kept = kept.sum(axis, keepdims=True)
        weight = 1 / np.maximum(kept, 1)
        clean = _transformed(found * gains, dct.T, ndim).reshape(split)
        total[box] += (clean * weight).reshape(found.shape)
        weights[box] += np.broadcast_to(weight, split).reshape(found.shape)
    return total / np.maximum(weights, 1e-30)


def _among_alike(noisy: Array, guide: Array) -> Array:
    """Move `guide` towards the mean of the nearby pixels that are like it in all components.

    Both are (component, …, y, x), in deviations of the noise. The constants were chosen on Indian
    Pines with three kinds of noise.
    """
    radius, spread, prior, share = 5, max(len(guide) / 3, 1), 4, 0.7
    present, noisy = ~np.isnan(noisy[0]), np.nan_to_num(noisy)
    total, weights = noisy + prior * guide, np.full(present.shape, 1 + prior, noisy.dtype)
    for offset in product(range(radius + 1), range(-radius, radius + 1)):
        if offset <= (0, 0):  # Each pair once.
            continue
        here = (..., *(slice(max(-d, 0), -d if d > 0 else None) for d in offset))
        there = (..., *(slice(max(d, 0), d if d < 0 else None) for d in offset))
        step = guide[here] - guide[there]
        weight = np.exp(np.fmax(np.einsum("k...,k...->...", step, step) / -spread, -30))
        weight *= present[here] & present[there]
        for one, other in (here, there), (there, here):
            total[one] += np.multiply(noisy[other], weight, out=step)
            weights[one] += weight
    return guide + share * (total / weights - guide)


def smooth(scores: Array, axes: tuple[int, ...], deviation: float) -> Array:
    """Filter `scores` along `axes`, given the deviation of their noise. NaN stays NaN."""
    ndim, size = len(axes), window(len(axes))
    moved = np.moveaxis(scores, axes, range(ndim))
    maps = moved.reshape(*moved.shape[:ndim], -1)
    result = np.empty_like(maps)
    padding = [(2 * size, 2 * size + -n % size) for n in maps.shape[:ndim]] + [(0, 0)]
    inner = tuple(slice(2 * size, 2 * size + n) for n in maps.shape[:ndim])
    for some in runs(maps.shape[-1], max(2**18 * maps.shape[-1] // max(maps.size, 1), 8)):
        noisy = maps[..., some] / maps.dtype.type(deviation)
        if (masked := np.isnan(noisy)).any():
            near = (*(2 * size - 1,) * ndim, 1)
            total = scipy.ndimage.uniform_filter(np.where(masked, 0, noisy), near)
            share = scipy.ndimage.uniform_filter((~masked).astype(noisy.dtype), near)
            noisy = np.where(masked, total / np.maximum(share, 1e-4), noisy)
        noisy = np.pad(noisy, padding, "symmetric")
        clean = _round(noisy, _round(noisy, None, ndim), ndim)[inner] * maps.dtype.type(deviation)
        result[..., some] = np.where(masked, np.nan, clean)
    result = result.reshape(moved.shape)
    if ndim == 2:
        noisy, guide = (np.divide(x.T, x.dtype.type(deviation), order="C") for x in (moved, result))
        result = _among_alike(noisy, guide).T * maps.dtype.type(deviation)
    return np.moveaxis(result, range(ndim), axes)
