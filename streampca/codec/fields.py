"""A chunk's bytes are a run of fields: whole numbers, and blobs that carry their length."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from streampca.kernels.buffers import Array


class Damage(ValueError):
    """The bytes are not what an encoder writes."""

    def __init__(self, what: str) -> None:
        super().__init__(what if "corrupt" in what else f"a chunk is corrupt ({what})")


def numbers(*values: int) -> bytes:
    """None is negative. Each takes seven bits to a byte, with the lowest first."""
    written = bytearray()
    for value in map(int, values):
        while value > 127:
            written.append(value & 127 | 128)
            value >>= 7
        written.append(value)
    return bytes(written)


def blob(content: bytes) -> bytes:
    return numbers(len(content)) + content


def plain(values: Array) -> bytes:
    return values.astype(values.dtype.newbyteorder("<")).tobytes()


def bit_set(members: Sequence[int]) -> int:
    return sum(1 << each for each in members)


class Fields:
    """Reads them in order. Every number is checked against what its place allows."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._rest = memoryview(content)

    @property
    def ended(self) -> bool:
        return not len(self._rest)

    def take(self, count: int) -> memoryview:
        if count > len(self._rest):
            raise Damage("it ends early")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def number(self, most: int, least: int = 0) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self.take(1)[0]
            value |= (byte & 127) << shift
            if byte < 128:
                break
        if not least <= value <= most:
            raise Damage("a number is out of range")
        return value

    def members(self, among: int) -> tuple[int, ...]:
        """What undoes `bit_set`."""
        bits = self.number(2**among - 1)
        return tuple(each for each in range(among) if bits >> each & 1)

    def blob(self) -> memoryview:
        return self.take(self.number(len(self._rest)))

    def plain(self, dtype: DTypeLike, shape: tuple[int, ...]) -> Array:
        stored = np.dtype(dtype).newbyteorder("<")
        content = self.take(math.prod(shape) * stored.itemsize)
        return np.frombuffer(content, stored).astype(dtype).reshape(shape)
