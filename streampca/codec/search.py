"""Choosing the number of components and their step, by estimating the bits of each choice.

All numbers here are in units of the residual's step, which is twice the error bound.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from streampca.codec.prediction import quantised
from streampca.kernels.buffers import Array

STEPS = (0.5, 0.625, 0.75, 0.875, 1.0, 1.25, 1.625, 2.0, 3.0)
_PLACES_LEFT = 0.75
"""What the contexts leave of the bits that say which values are not 0."""
_SIGN_BITS = 1.6
"""For each value that is not 0: its sign, and what the coder loses by not knowing its scale."""
_SCALE_BITS = 16
"""For each component."""
_BINS, _KINDS = 256, 4


class Maps(NamedTuple):
    """Along one side of a piece, as they would be quantised."""

    values: Array
    """(k, places)"""
    smooth: bool
    """Whether they went through the wavelet, and so have contexts that say much."""


class Choice(NamedTuple):
    """The least of these is the best."""

    bits: float
    k: int
    step: float


def _map_bits(values: Array, smooth: bool) -> Array:
    """Mean bits per value along the last axis."""
    size = np.abs(values)
    mean = np.maximum(size.mean(axis=-1), 1e-6)
    ratio = mean / (1 + np.hypot(1, mean))  # Of the two-sided geometric law with that mean size.
    under_one_law = np.log2((1 + ratio) / (1 - ratio)) - mean * np.log2(ratio)
    if not smooth:
        return under_one_law
    share = np.clip(np.count_nonzero(size, axis=-1) / size.shape[-1], 1e-9, 1 - 1e-9)
    place_bits = -share * np.log2(share) - (1 - share) * np.log2(1 - share)
    size = np.maximum(size, 1)
    size_bits = (np.log2(size) + 2 - 2 / size).mean(axis=-1)
    return np.minimum(under_one_law, _PLACES_LEFT * place_bits + _SIGN_BITS * share + size_bits)


@dataclass(frozen=True)
class _MapCosts:
    """Of both sides' maps at one step. Entry k of each array is for the first k components."""

    step: float
    bits: Array
    variance: Array
    """What their rounding adds to each value of the residual."""

    @classmethod
    def of(cls, long: Maps, short: Maps, length: int, step: float) -> _MapCosts:
        """`long` is a sample of maps that have `length` places."""
        width = short.values.shape[1]
        long_codes, short_codes = quantised(long.values, step), quantised(short.values, step)
        long_bits = length * _map_bits(long_codes, long.smooth)
        short_bits = width * _map_bits(short_codes, short.smooth)
        long_error = ((long_codes * step - long.values) ** 2).mean(axis=1)
        short_error = step**2 / 12 * width / length

        def up_to_each(costs: Array) -> Array:
            return np.cumsum(np.pad(costs, (1, 0)), dtype=np.float64)

        bits, variance = long_bits + short_bits + _SCALE_BITS, (long_error + short_error) / width
        return cls(step, up_to_each(bits), up_to_each(variance))


@cache
def _unit_noise(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size, np.float32)


def residual_bits(left: Array, deviation: float = 0) -> float:
    """For each value of what is `left`, once noise of this deviation is added to it.

    Each row of `left` holds values of a kind, as the coder's contexts will.
    """
    kinds, count = left.shape
    if deviation:
        left = left + np.float32(deviation) * _unit_noise(left.size).reshape(left.shape)
    size = np.abs(left)
    bin_width = np.maximum(size.mean(axis=1, keepdims=True) / 8, 1)  # Keeps the histograms short.
    bins = np.minimum(np.rint(size / bin_width), _BINS - 1).astype(np.intp)
    bins += _BINS * np.arange(kinds)[:, None]
    shares = np.bincount(bins.ravel(), minlength=_BINS * kinds).reshape(kinds, _BINS) / count
    found, not_zero = shares[shares > 0], 1 - shares[:, 0]
    # Which bin, the sign, and where in the bin.
    bits = -np.dot(found, np.log2(found)) + not_zero.sum() + np.log2(bin_width).sum()
    return float(bits) / kinds


def _by_kind(left: Array) -> Array:
    """The columns in a few groups, from the quietest to the loudest, each group as one row."""
    kinds = min(left.shape[1], _KINDS)
    by_loudness = np.argsort(np.abs(left).mean(axis=0))
    ordered = left.T[by_loudness].astype(np.float32).ravel()
    return ordered[: len(ordered) // kinds * kinds].reshape(kinds, -1)


def _picks(length: int, count: int) -> Array:
    return np.random.default_rng(0).choice(length, min(length, count), replace=False)


def _steps_to_try(long: Maps, thorough: bool) -> list[float]:
    # Where the noise spans many steps, maps need be no finer than the noise.
    weaker_half = long.values[len(long.values) // 2 :]
    noise = max(float(np.median(np.abs(weaker_half))), 1)
    coarse = np.unique(np.rint(np.geomspace(STEPS[-1], min(6 * noise, 2**20), 6)))[1:]
    return [*STEPS, *coarse] if thorough else [*STEPS[2::2], *coarse[1::2]]


def _counts_to_try(most: int) -> list[int]:
    """From `most` down to 0, closer together towards the end."""
    one_more = np.unique(np.rint(np.geomspace(1, most + 1, 24))).astype(int).tolist()
    return [count - 1 for count in reversed(one_more)]


def choose(
    centred: Array, length: int, basis: Array, long: Maps, short: Maps, fixed: bool, thorough: bool
) -> Choice:
    """The count and step with the fewest bits, from a sample of `length` centred rows.

    If the count is `fixed`, all of `basis` is used.
    """
    most, width = basis.shape
    if not most:
        return Choice(length * width * residual_bits(_by_kind(centred[:256])), 0, 1.0)
    sampled_values, sampled_places = (2**16, 2**12) if thorough else (2**13, 2**9)
    rows = centred[_picks(len(centred), max(sampled_values // width, 32))]
    scores = np.dot(rows, basis.T)
    long = Maps(long.values[:, _picks(long.values.shape[1], sampled_places)], long.smooth)
    map_costs = [_MapCosts.of(long, short, length, step) for step in _steps_to_try(long, thorough)]

    @cache
    def best_for(k: int) -> Choice:
        left, choices = _by_kind(rows - np.dot(scores[:, :k], basis[:k])), []
        for maps in map_costs if k else map_costs[:1]:
            bits_each = residual_bits(left, np.sqrt(maps.variance[k]))
            choices.append(Choice(maps.bits[k] + length * width * bits_each, k, maps.step))
        return min(choices)

    # Every fourth count first, and then the neighbours of the best.
    counts = [most] if fixed else _counts_to_try(most)
    best = min(map(best_for, counts if thorough else [*counts[::4], counts[-1]]))
    for apart in (2, 1):
        at = counts.index(best.k)
        best = min(best_for(k) for near, k in enumerate(counts) if abs(near - at) in (0, apart))
    return best
