"""Volumes of whole numbers as bytes.

Each number is coded under the sizes of those before it, in its own and in earlier slices.
"""

from __future__ import annotations

import math

import numpy as np

from streampca.codec import entropy_loops as loops
from streampca.codec.fields import Damage, Fields, blob, numbers, plain
from streampca.engine.grid import middle_box
from streampca.kernels.buffers import Array

Shape = tuple[int, int, int]
"""Of a volume: slices, rows and columns."""
NONE_SKIPPED = np.zeros((0, 0, 0), np.uint8)
_MIXES = np.array(
    [
        [[0, 0, 0, 0, 64], [10, 8, 0, 0, 16], [6, 6, 4, 9, 9]],  # Sizes vary from place to place.
        [[0, 0, 0, 0, 64], [1, 8, 0, 0, 52], [0, 4, 1, 8, 48]],  # Each row has a size of its own.
        [[0, 0, 0, 0, 64], [3, 28, 0, 0, 24], [1, 20, 1, 12, 24]],  # Sizes hardly vary.
    ],
    np.float32,
) / np.float32(64)
"""For the first row, the first slice and the rest: weights on four sizes above, the column's mean,
four sizes in the slice before, the place's mean, and the row's recent sizes."""
_TRIED, _HANDICAPS = 2**15, (1, 1.003, 1.003)
_SPARE_WORDS = 2


def _encoded(values: Array, skipped: Array, mix: int) -> bytes:
    flat = np.require(values, np.int32, ["C", "W"]).ravel()
    words, states = np.empty(flat.size, np.uint32), np.zeros(2, np.int64)
    bits = np.empty(flat.size + _SPARE_WORDS, np.uint32)  # Most of it is never touched.
    bits[0] = 0
    volume = flat, skipped.ravel(), np.array(values.shape), _MIXES[mix]
    count, spent = loops.walk(False, *volume, words, bits, states)
    words = words[loops.pack(words, count, states) : count]
    plain_bits = plain(bits[: spent // 32 + 1])[: math.ceil(spent / 8)]
    return blob(numbers(mix, *states) + blob(plain(words)) + blob(plain_bits))


def _best_mix(values: Array, skipped: Array) -> int:
    """The one under which a box from the middle takes the fewest bytes."""
    columns = min(values.shape[2], 2**10)
    rows = min(values.shape[1], _TRIED // 8 // columns + 8)
    box = middle_box(values.shape, (_TRIED // (rows * columns) + 1, rows, columns))
    sizes = [len(_encoded(values[box], skipped[box], mix)) for mix in range(len(_MIXES))]
    return int(np.argmin(np.multiply(sizes, _HANDICAPS)))


def encode(values: Array, skipped: Array = NONE_SKIPPED) -> bytes:
    """Of a volume of numbers within int32. Where `skipped` is not 0, nothing is stored."""
    if not values.any():
        return blob(b"")
    return _encoded(values, skipped, _best_mix(values, skipped) if values.size > 4 * _TRIED else 0)


def _as_words(content: memoryview) -> Array:
    padded = bytes(content) + bytes(4 * _SPARE_WORDS + -len(content) % 4)
    return np.frombuffer(padded, "<u4").astype(np.uint32)


def decode(outer: Fields, shape: Shape, skipped: Array = NONE_SKIPPED) -> Array:
    fields, values = Fields(outer.blob()), np.zeros(shape, np.int32)
    if fields.ended:
        return values
    mix = _MIXES[fields.number(len(_MIXES) - 1)]
    states = np.array([fields.number(2**63 - 1, loops.LEAST_STATE) for _ in range(2)])
    words, bits = fields.blob(), fields.blob()
    streams = _as_words(words), _as_words(bits), states
    used, spent = loops.walk(True, values.ravel(), skipped.ravel(), np.array(shape), mix, *streams)
    if (4 * used, math.ceil(spent / 8)) != (len(words), len(bits)) or set(states) != {
        loops.LEAST_STATE
    }:
        raise Damage("its numbers do not end with their bytes")
    return values
