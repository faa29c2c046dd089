"""Edge-keeping smoothing of score maps: a sliding DCT filter (Yu and Sapiro 2011).

A first round zeroes the coefficients of each window that noise could have made. A second uses
that estimate for Wiener gains. Windows that keep little, and so are flat, count the most.
Images get a third round, in which the strong components tell the weak ones where the edges are.
"""

from __future__ import annotations

import math
from functools import cache
from itertools import product
from typing import Any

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


@cache
def _dct(size: int, dtype: np.dtype[Any]) -> Array:
    return scipy.fft.dct(np.eye(size), norm="ortho", axis=0).astype(dtype)


def _times(matrix: Array, windows: Array) -> Array:
    """`matrix @ windows`. Single columns make one product rather than many."""
    if windows.shape[-1] > 1:
        return matrix @ windows
    return np.dot(windows.reshape(-1, len(matrix)), matrix.T).reshape(windows.shape)


def _shrunk(spectra: Array) -> tuple[Array, Array]:
    if len(spectra) == 1:
        gains = (np.abs(spectra[0]) > _THRESHOLD).astype(spectra.dtype)
    else:
        gains = np.square(spectra[1])
        gains /= gains + 1
    weights = 1 / np.maximum(np.einsum("...ij,...ij->...j", gains, gains), 1)
    gains *= weights[..., None, :]
    return np.multiply(gains, spectra[0], out=gains), weights


def _slid(stack: Array, ndim: int, size: int) -> tuple[Array, Array]:
    """Weighted estimates summed over all windows along `ndim` axes, and the summed weights.

    `stack` is (1 or 2, batch, axes…, coefficients, maps): the noisy values and maybe a guide,
    transformed along earlier axes. An axis is transformed once for all shifts of the later ones.
    """
    if not ndim:
        return _shrunk(stack)
    count, batch, length, *later, inner, maps = stack.shape
    dct, total = _dct(size, stack.dtype), np.zeros(stack.shape[1:], stack.dtype)
    weights = np.zeros((batch, length, *later, maps), stack.dtype)
    step = max(2**16 * length // (total.size * size), 1)  # Windows that fit in the cache.
    for start in range(0, size, max(size // 8, 2)):
        for run in runs(length // size - 1, step):
            rows = slice(start + run.start * size, start + run.stop * size)
            shape = (batch, run.stop - run.start, size)
            spectra = _times(dct, stack[:, :, rows].reshape(count, *shape, -1))
            spectra = spectra.reshape(count, -1, size, math.prod(later), inner * maps).swapaxes(
                2, 3
            )
            clean, weight = _slid(
                spectra.reshape(count, -1, *later, size * inner, maps), ndim - 1, size
            )
            clean = clean.reshape(-1, math.prod(later), size, inner * maps).swapaxes(1, 2)
            total[:, rows] += _times(dct.T, clean.reshape(*shape, -1)).reshape(
                batch, -1, *total.shape[2:]
            )
            covered = weights[:, rows].reshape(*shape, -1)
            covered += weight.reshape(*shape[:2], 1, -1)
    return total, weights


def _round(*stack: Array) -> Array:
    """One round on maps (axes…, maps): the noisy values, and maybe a guide."""
    ndim = stack[0].ndim - 1
    if ndim == 1:  # Each series by itself, so that numpy's inner loops are long.
        total, weights = _slid(np.stack([x.T for x in stack])[..., None, None].copy(), 1, window(1))
        return (total[..., 0, 0] / np.maximum(weights[..., 0], 1e-30)).T
    total, weights = _slid(np.stack(stack)[:, None, ..., None, :], ndim, window(ndim))
    return total[0, ..., 0, :] / np.maximum(weights[0], 1e-30)


def _among_alike(noisy: Array, guide: Array) -> Array:
    """Move `guide` towards the mean of the nearby pixels that are like it in all components.

    Both are (component, …, y, x), in deviations of the noise. The constants were chosen on Indian
    Pines with three kinds of noise.
    """
    radius, spread, prior, share = 5, max(len(guide) / 3, 1), 4, 0.7
    present, noisy = ~np.isnan(noisy[0]), np.nan_to_num(noisy)
    total, weights = noisy + prior * guide, np.full(present.shape, 1 + prior, noisy.dtype)
    pairs = [x for x in product(range(radius + 1), range(-radius, radius + 1)) if x > (0, 0)]
    *_, height, width = noisy.shape
    for rows, (down, right) in product(runs(height, max(2**16 * height // noisy.size, 1)), pairs):
        stop, span = max(min(rows.stop, height - down), rows.start), max(width - abs(right), 0)
        here = (..., slice(rows.start, stop), slice(left := max(-right, 0), left + span))
        there = (
            ...,
            slice(rows.start + down, stop + down),
            slice(left + right, left + right + span),
        )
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
    padding = [(size, size + -n % size) for n in maps.shape[:ndim]] + [(0, 0)]
    inner = tuple(slice(size, size + n) for n in maps.shape[:ndim])
    for some in runs(maps.shape[-1], max(2**20 * maps.shape[-1] // max(maps.size, 1), 16)):
        noisy = maps[..., some] / maps.dtype.type(deviation)
        if (masked := np.isnan(noisy)).any():
            near = (*(2 * size - 1,) * ndim, 1)
            total = scipy.ndimage.uniform_filter(np.where(masked, 0, noisy), near)
            share = scipy.ndimage.uniform_filter((~masked).astype(noisy.dtype), near)
            noisy = np.where(masked, total / np.maximum(share, 1e-4), noisy)
        noisy = np.pad(noisy, padding, "symmetric")
        clean = _round(noisy, _round(noisy))[inner] * maps.dtype.type(deviation)
        result[..., some] = np.where(masked, np.nan, clean)
    result = result.reshape(moved.shape)
    if ndim == 2:
        noisy, guide = (np.divide(x.T, x.dtype.type(deviation), order="C") for x in (moved, result))
        result = _among_alike(noisy, guide).T * maps.dtype.type(deviation)
    return np.moveaxis(result, range(ndim), axes)
