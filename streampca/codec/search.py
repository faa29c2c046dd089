"""Choosing the number of components and their step, by estimating the bits of each choice.

All numbers here are in units of the residual's step, which is twice the error bound.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from streampca.codec.sections import SPARSE_BELOW
from streampca.kernels.buffers import Array

DEAD_ZONE = 0.38
"""Added before rounding down. Less than a half, since a 0 is the cheapest value to store."""
STEPS = (0.5, 0.625, 0.75, 0.875, 1.0, 1.25, 1.625, 2.0, 3.0)


def quantised(coefficients: Array, step: float) -> Array:
    steps = coefficients / step
    steps += np.copysign(DEAD_ZONE, coefficients)
    return np.trunc(steps, out=steps)


def _map_bits(values: Array, sorted_by_context: bool) -> Array:
    """Mean bits per value along the last axis."""
    size = np.abs(values)
    mean = np.maximum(size.mean(axis=-1), 1e-6)
    ratio = mean / (1 + np.hypot(1, mean))  # Of the two-sided geometric law with that mean size.
    alike = np.log2((1 + ratio) / (1 - ratio)) - mean * np.log2(ratio)
    if not sorted_by_context:
        return alike
    # Which are not 0, of which sorting saves about a quarter; their signs; their sizes.
    # The 0.6 beside each sign is what the coder loses against knowing each value's scale.
    share = np.clip(np.count_nonzero(size, axis=-1) / size.shape[-1], 1e-9, 1 - 1e-9)
    places = -share * np.log2(share) - (1 - share) * np.log2(1 - share)
    size = np.maximum(size, 1)
    sizes = (np.log2(size) + 2 - 2 / size).mean(axis=-1)
    return np.minimum(alike, 0.75 * places + 1.6 * share + sizes)


@cache
def _unit_noise(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size, np.float32)


def _residual_cost(left: Array, deviation: float) -> tuple[float, float]:
    """Bits and integers per value for what is `left`, once the maps' rounding is added to it.

    Each row of `left` holds values of a kind, as the store's pages will.
    """
    size = np.abs(left + np.float32(deviation) * _unit_noise(left.size).reshape(left.shape))
    coarser = np.maximum(size.mean(axis=1, keepdims=True) / 8, 1)  # Keeps the histograms short.
    bins = (
        np.minimum(np.rint(size / coarser), 255).astype(np.intp)
        + 256 * np.arange(len(left))[:, None]
    )
    shares = np.bincount(bins.ravel(), minlength=256 * len(left)).reshape(-1, 256) / left.shape[1]
    found, signs = shares[shares > 0], 1 - shares[:, 0]
    bits = -np.dot(found, np.log2(found)) + signs.sum() + np.log2(coarser).sum()
    return float(bits) / len(left), float(_integers(signs).mean())


def _integers(shares: Array) -> Array:
    """Per value, about how many integers a stream takes if `shares` of it are not 0."""
    return np.minimum(shares / SPARSE_BELOW, 1)


def _by_kind(left: Array) -> Array:
    """The columns in up to four groups, from the quietest to the loudest."""
    kinds = min(left.shape[1], 4)
    ordered = left.T[np.argsort(np.abs(left).mean(axis=0))].astype(np.float32).ravel()
    return ordered[: len(ordered) // kinds * kinds].reshape(kinds, -1)


def _picks(length: int, count: int) -> Array:
    return np.random.default_rng(0).choice(length, min(length, count), replace=False)


def choose(
    centred: Array,
    basis: Array,
    maps: tuple[Array, Array],
    smooth: tuple[bool, bool],
    room: float,
    fixed: bool,
    thorough: bool,
) -> tuple[int, float]:
    """The count and step with the fewest bits, among those that take at most `room` integers.

    `maps` are transformed scores, and the transformed basis times its scales; `smooth` says which
    of the two went through the wavelet.
    """
    length, (most, width) = len(centred), basis.shape
    rows = centred[_picks(length, max((2**18 if thorough else 2**14) // width, 32))]
    maps = maps[0][:, _picks(maps[0].shape[1], 2**13 if thorough else 2**9)], maps[1]
    # Where the noise spans many steps, maps need be no finer than the noise.
    noise = max(float(np.median(np.abs(maps[0][len(basis) // 2 :]))), 1)
    coarse = np.unique(np.rint(np.geomspace(3, min(6 * noise, 2**20), 6)))[1:]
    steps = [*STEPS, *coarse] if thorough else [*STEPS[2::2], *coarse[1::2]]
    totals = []
    for step in steps:
        long, short = (quantised(each, step) for each in maps)
        bits = length * _map_bits(long, smooth[0]) + width * _map_bits(short, smooth[1]) + 16
        squares = ((long * step - maps[0]) ** 2).mean(axis=1) + step**2 / 12 * width / length
        integers = length * _integers((long != 0).mean(axis=1)) + width
        totals.append(
            np.cumsum(np.pad([bits, squares / width, integers], ((0, 0), (1, 0))), axis=1)
        )
    scores = np.dot(rows, basis.T)

    @cache
    def best_for(k: int) -> tuple[bool, float, int, float]:
        left, found = _by_kind(rows - np.dot(scores[:, :k], basis[:k])), []
        for step, (bits, squares, integers) in zip(steps if k else steps[:1], totals, strict=False):
            more_bits, more_integers = _residual_cost(left, np.sqrt(squares[k]))
            crowded = integers[k] + length * width * more_integers > room
            found.append((crowded, bits[k] + length * width * more_bits, k, step))
        return min(found)

    # Every fourth count, from the largest down, and then the neighbours of the best.
    counts = np.unique(np.rint(np.geomspace(1, most + 1, 24))).astype(int).tolist()
    counts = [most] if fixed else [count - 1 for count in reversed(counts)]
    best = min(map(best_for, counts if thorough else [*counts[::4], counts[-1]]))
    for apart in (2, 1):
        at = counts.index(best[2])
        best = min(best_for(k) for near, k in enumerate(counts) if abs(near - at) in (0, apart))
    return best[2:]
