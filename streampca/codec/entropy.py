"""Volumes of whole numbers as bytes.

Each number is coded under the sizes of those before it, in its own and in earlier slices.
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
_SPARE_WORDS = 2


def encode(values: Array, skipped: Array = NONE_SKIPPED) -> bytes:
    """Of a volume of numbers within int32. Where `skipped` is not 0, nothing is stored."""
    flat = np.require(values, np.int32, ["C", "W"]).ravel()
    if not flat.any():
        return blob(b"")
    words, states = np.empty(flat.size, np.uint32), np.zeros(2, np.int64)
    bits = np.empty(flat.size + _SPARE_WORDS, np.uint32)  # Most of it is never touched.
    bits[0] = 0
    shape = np.array(values.shape)
    count, spent = loops.walk(False, flat, skipped.ravel(), shape, words, bits, states)
    words = words[loops.pack(words, count, states) : count]
    plain_bits = plain(bits[: spent // 32 + 1])[: math.ceil(spent / 8)]
    return blob(numbers(*states) + blob(plain(words)) + blob(plain_bits))


def _as_words(content: memoryview) -> Array:
    padded = bytes(content) + bytes(4 * _SPARE_WORDS + -len(content) % 4)
    return np.frombuffer(padded, "<u4").astype(np.uint32)


def decode(outer: Fields, shape: Shape, skipped: Array = NONE_SKIPPED) -> Array:
    fields, values = Fields(outer.blob()), np.zeros(shape, np.int32)
    if fields.ended:
        return values
    states = np.array([fields.number(2**63 - 1, loops.LEAST_STATE) for _ in range(2)])
    words, bits = fields.blob(), fields.blob()
    streams = _as_words(words), _as_words(bits), states
    used, spent = loops.walk(True, values.ravel(), skipped.ravel(), np.array(shape), *streams)
    if (4 * used, math.ceil(spent / 8)) != (len(words), len(bits)) or set(states) != {
        loops.LEAST_STATE
    }:
        raise Damage("its numbers do not end with their bytes")
    return values
