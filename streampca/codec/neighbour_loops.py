"""The loop that predicts each value from its decoded neighbours, in encoding and decoding alike."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array
from streampca.kernels.jit import compiled_exactly

_TAPS = 46
"""Two in the value's own row, and the others in fours."""
LANES = 32
"""Sums are made for a multiple of so many values, which spares the loops a slow remainder."""


@compiled_exactly
def _far_sum(levels: Array, at: int, offsets: Array, weights: Array, own: int) -> float:
    """For one value: what the taps outside its row predict."""
    total = levels.dtype.type(0)
    for tap in range(2, _TAPS):
        total += weights[np.uint64(own + tap)] * levels[np.uint64(at - offsets[tap])]
    return total


@compiled_exactly
def _far_sums(
    sums: Array, count: np.uint64, levels: Array, at: int, offsets: Array, weights: Array, own: int
) -> None:
    """The same bits for `count` values side by side, which is many times as fast."""
    padded = np.uint64(-(-np.int64(count) // LANES) * LANES)
    for n in range(padded):
        sums[n] = 0
    for tap in range(2, _TAPS, 4):
        a, b = np.uint64(at - offsets[tap]), np.uint64(at - offsets[tap + 1])
        c, d = np.uint64(at - offsets[tap + 2]), np.uint64(at - offsets[tap + 3])
        first = own + tap
        wa, wb, wc, wd = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
        for n in range(padded):
            total = sums[n] + wa * levels[a + n] + wb * levels[b + n]
            sums[n] = total + wc * levels[c + n] + wd * levels[d + n]


@compiled_exactly
def run(
    encoding: bool, levels: Array, margin: int, codes: Array, skipped: Array, weights: Array,
    offsets: Array, row_zones: Array, column_cuts: Array, snap: bool,
) -> bool:  # fmt: skip
    """Leave the decoded values in `levels`, which is flat and has a margin at both ends.

    When `encoding`, it holds the true values at first, and `codes` is filled. False means that
    a code overflowed.
    """
    depth, height, width = codes.shape
    sums, masked, real = np.empty(width + LANES, levels.dtype), skipped.size > 0, levels.dtype.type
    bands, zones = row_zones[-1] + 1, len(column_cuts) - 1
    of_slices = min(depth, 3) * bands * zones * _TAPS  # Where the weights of single slices begin.
    for s in range(depth):
        for i in range(height):
            start, left, far_left = margin + (s * height + i) * width, real(0), real(0)
            for zone in range(zones):
                own = ((min(s, 2) * bands + row_zones[i]) * zones + zone) * _TAPS
                if of_slices < len(weights) and s >= 2 and 2 <= i < height - 2 and zone == 2:
                    own = of_slices + (s - 2) * _TAPS
                begin, end = column_cuts[zone], column_cuts[zone + 1]
                at, count = start + begin, np.uint64(end - begin)
                if count > 2:
                    _far_sums(sums, count, levels, at, offsets, weights, own)
                w_left, w_far_left = weights[own], weights[own + 1]
                for n in range(count):
                    j, here = np.uint64(begin) + n, np.uint64(at) + n
                    if masked and skipped[s, i, j]:
                        level = (left + levels[here - np.uint64(width)]) * real(0.5)
                    else:
                        far = (
                            sums[n]
                            if count > 2
                            else _far_sum(levels, at + np.int64(n), offsets, weights, own)
                        )
                        guess = far + w_far_left * far_left + w_left * left
                        if snap:
                            guess = np.rint(guess)
                        if encoding:
                            code = np.rint(levels[here] - guess)
                            if not abs(code) < 2.0**31:
                                return False
                            codes[s, i, j] = code
                            level = guess + code
                        else:
                            level = guess + real(codes[s, i, j])
                    levels[here], left, far_left = level, level, left
    return True
