"""Volumes of whole numbers as bytes.

Each number is coded under the sizes of those before it: to its left, above it, and in earlier
slices. How much each of those says differs between volumes, so the encoder fits that *mix*.
"""

from __future__ import annotations

import math

import numpy as np

from streampca.codec import entropy_loops as loops
from streampca.codec.fields import Damage, Fields, blob, numbers, plain
from streampca.kernels.buffers import Array

Shape = tuple[int, int, int]
"""Of a volume: slices, rows and columns."""
NONE_SKIPPED = np.zeros((0, 0, 0), np.uint8)
_USUAL_MIX = np.array([0, 12, 10, 16, 6, 12, 8])
"""In 64ths: the usual size; then a fast and a slow mean along columns, rows and slices."""
_MOST_WEIGHT, _MOST_USUAL = 127, 2**30
_FITTED_FROM, _SURVEYED = 2**11, 2**14
_MOST_SYMBOLS = 5
"""For one number: its token, and 32 bits in four parts."""


def _walk(mode: int, values: Array, skipped: Array, mix: Array, usual: int, *rest: Array) -> int:
    scaled = mix * [usual, *[1] * 6]
    return loops.walk(mode, values, skipped, scaled, usual, *rest)


def middle(shape: tuple[int, ...], size: int) -> tuple[slice, ...]:
    """A box of about `size` values in the middle of a volume, as even-sided as it can be."""
    lengths = list(shape)
    while math.prod(lengths) > size:
        longest = int(np.argmax(lengths))
        lengths[longest] = lengths[longest] * 7 // 8
    return tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(shape, lengths, strict=True))


def _fitted_mix(values: Array, skipped: Array) -> Array:
    """The mix under which a part of the volume is most likely, if sizes are geometric."""
    box = middle(values.shape, _SURVEYED)
    values = np.ascontiguousarray(values[box])
    skipped = np.ascontiguousarray(skipped[box]) if skipped.size else skipped
    sizes = np.abs(values[skipped == 0] if skipped.size else values.ravel(), dtype=np.float32)
    if np.count_nonzero(sizes) < 100:
        return _USUAL_MIX
    usual, states = _usual_size(sizes), np.zeros(2, np.int64)
    said = np.empty((len(_USUAL_MIX), len(sizes)), np.uint32)
    for alone, scales in zip(64 * np.eye(len(said), dtype=np.int64), said, strict=True):
        _walk(loops.SURVEY, values, skipped, alone, usual, scales, states)
    said, weights = said[:, ::3].astype(np.float32) / 256, np.full(len(said), 1 / len(said), "f4")
    for _ in range(16):
        scales = np.dot(weights, said) + 0.004
        slope = 1 / (scales * (1 + scales))
        weights *= np.dot(said, sizes[::3] * slope) / (np.dot(said, scales * slope) + 1e-9)
    return np.rint(64 * weights / weights.sum()).astype(np.int64)


def _usual_size(values: Array) -> int:
    """The mean size, in 256ths."""
    some = values.ravel()[:: values.size // 4099 + 1]
    return min(int(256 * np.abs(some, dtype=np.float64).mean()), _MOST_USUAL)


def encode(values: Array, skipped: Array = NONE_SKIPPED) -> bytes:
    """Of a volume of numbers within int32. Where `skipped` is not 0, nothing is stored."""
    values = np.require(values, np.int32, "CW")
    if not values.any():
        return blob(b"")
    mix = _fitted_mix(values, skipped) if values.size >= _FITTED_FROM else _USUAL_MIX
    usual, states = _usual_size(values), np.zeros(2, np.int64)
    stream = np.empty(_MOST_SYMBOLS * values.size, np.uint32)  # Most of it is never touched.
    count = _walk(loops.ENCODE, values, skipped, mix, usual, stream, states)
    words = stream[loops.pack(stream, count, states) : count]
    return blob(numbers(*mix, usual, *states) + blob(plain(words)))


def decode(outer: Fields, shape: Shape, skipped: Array = NONE_SKIPPED) -> Array:
    fields, values = Fields(outer.blob()), np.zeros(shape, np.int32)
    if fields.ended:
        return values
    mix = np.array([fields.number(_MOST_WEIGHT) for _ in _USUAL_MIX])
    usual = fields.number(_MOST_USUAL)
    states = np.array([fields.number(2**63 - 1, loops.LEAST_STATE) for _ in range(2)])
    content = fields.blob()
    words = Fields(content).plain(np.uint32, (len(content) // 4,))
    used = _walk(loops.DECODE, values, skipped, mix, usual, words, states)
    if used != len(words) or (states != loops.LEAST_STATE).any():
        raise Damage("its numbers do not end with their bytes")
    return values
