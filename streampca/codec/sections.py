"""A tile's codes are a list of sections, each a run of integers. These are its plain kinds.

The store's entropy coder adapts page by page, so it does best where each page holds values of a
kind, and where the zeros that end a stream are left out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streampca.kernels.buffers import Array

Reading = Iterator[Array]
"""The sections that have not been read yet."""
SPARSE_BELOW = 0.06
"""Where a smaller share of the values is not 0, their distances and values take less room."""
NO_BYTES = np.zeros(0, np.int8)


def joined(sections: Sequence[Array]) -> Array:
    """The number of sections, their lengths, then the sections."""
    head = [len(sections), *(section.size for section in sections)]
    return np.concatenate([head, *map(np.ravel, sections)], dtype=np.int32, casting="unsafe")


def split(codes: Array) -> Reading:
    count = int(codes[0])
    lengths, body = codes[1 : count + 1], codes[count + 1 :]
    return iter(np.split(body, np.cumsum(lengths))[:count])


def distances(positions: Array) -> Array:
    """What `np.cumsum` undoes."""
    return np.diff(positions, prepend=0)


def as_words(values: Array) -> Array:
    """Bit patterns as 32-bit integers; for 64-bit values, all high words and then all low."""
    bits = np.ascontiguousarray(values).view(f"i{values.dtype.itemsize}").ravel()
    if bits.itemsize < 8:
        return bits
    return np.concatenate([bits >> 32, bits]).astype(np.int32)


def from_words(words: Array, dtype: DTypeLike) -> Array:
    size = np.dtype(dtype).itemsize
    if size == 8:
        high, low = words.astype(np.int64).reshape(2, -1)
        words = (high << 32) | (low & 0xFFFFFFFF)
    return words.astype(f"i{size}").view(dtype)


_RUN = 256
"""A stream is cut between runs of this length."""
_TAIL = 4096
"""If so many last values are far from sparse, no cut is looked for."""


class Thinned(NamedTuple):
    """Three sections for a stream that ends in mostly zeros."""

    start: Array
    """The values up to the cut."""
    distances: Array
    """Between the later values that are not 0."""
    later: Array

    @classmethod
    def of(cls, values: Array) -> Thinned:
        if np.count_nonzero(values[-_TAIL:]) > _TAIL * 2 * SPARSE_BELOW:
            return cls(values, values[:0], values[:0])
        held = values != 0
        eight_flags = held[: len(values) // _RUN * _RUN].view(np.uint64)
        shares = np.bitwise_count(eight_flags).reshape(-1, _RUN // 8).sum(axis=1) / _RUN
        gain_of_dense = np.concatenate([[0], np.cumsum(shares - SPARSE_BELOW)])
        cut = _RUN * int(gain_of_dense.argmax())
        positions = np.flatnonzero(held[cut:])
        return cls(values[:cut], distances(positions), values[cut:][positions])

    @classmethod
    def read(cls, sections: Reading) -> Thinned:
        return cls(next(sections), next(sections), next(sections))

    def values(self, length: int) -> Array:
        cut = len(self.start)
        if cut == length:
            return self.start
        values = np.zeros(length, np.int32)
        values[:cut] = self.start
        values[cut + np.cumsum(self.distances)] = self.later
        return values


_WIDTHS = (2, 4, 8)
_MOST_MISFITS = 0.07
"""The share of the values that may be too large for a width."""
_LEAST_PACKED, _LEAST_HELD = 2**16, 0.2
"""Fewer values than this, or a smaller share that is not 0, are better left to pcodec."""


class Narrowed(NamedTuple):
    """Small integers, packed into bytes.

    zstd codes bytes ten times as fast as pcodec codes integers, and as well if each holds about
    four bits or more. The lowest number of a width marks a value that does not fit it.
    """

    bits: int
    """For each value. 0 if nothing is packed."""
    length: int
    wide: Array
    """The values that do not fit."""
    packed: Array

    @classmethod
    def unpacked(cls, values: Array) -> Narrowed:
        return cls(0, 0, values, NO_BYTES)

    @classmethod
    def of(cls, values: Array) -> Narrowed:
        if len(values) < _LEAST_PACKED:
            return cls.unpacked(values)
        sample = np.abs(values[:: len(values) // 4096 + 1])
        fitting = [bits for bits in _WIDTHS if (sample >= 2 ** (bits - 1)).mean() < _MOST_MISFITS]
        if not fitting or np.count_nonzero(sample) < _LEAST_HELD * len(sample):
            return cls.unpacked(values)
        bits = fitting[0]
        mark, per_byte = -(2 ** (bits - 1)), 8 // bits
        # The stream is cut into planes, and each byte holds one value of every plane.
        planes = np.zeros((per_byte, -(-len(values) // per_byte)), np.int8)
        planes.ravel()[: len(values)] = values
        wide = np.flatnonzero((values <= mark) | (values >= -mark))
        planes.ravel()[wide] = mark
        packed = planes[-1]
        for plane in planes[-2::-1]:  # numpy multiplies bytes faster than it shifts them.
            packed = (packed * np.int8(2**bits)) | (plane & np.int8(2**bits - 1))
        return cls(bits, len(values), values[wide], packed)

    def values(self) -> Array:
        if not self.bits:
            return self.wide
        mark, per_byte = -(2 ** (self.bits - 1)), 8 // self.bits
        packed = self.packed[: -(-self.length // per_byte)]
        planes = np.empty((per_byte, len(packed)), np.int8)
        for number, plane in enumerate(planes):
            # Its field goes to the top of the byte, and back down with its sign.
            np.multiply(packed, np.int8(2 ** (8 - self.bits * (number + 1))), out=plane)
            np.right_shift(plane, 8 - self.bits, out=plane)
        narrow = planes.ravel()[: self.length]
        fits_a_byte = np.abs(self.wide).max(initial=0) < 128
        values = narrow if fits_a_byte else narrow.astype(np.int32)
        if len(self.wide):
            values[np.flatnonzero(narrow == mark)] = self.wide
        return values
