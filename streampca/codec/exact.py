"""Values that come back exactly: common ones by a mask, rare ones by a list, or all of a piece."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pcodec

from streampca.codec import entropy
from streampca.codec.fields import Damage, Fields, blob, numbers, plain
from streampca.codec.lattice import ends_of
from streampca.kernels.buffers import Array

_MANY = 0.004
"""The share of a piece from which zero, or an end of its range, gets a mark."""
_FAR = 20
"""So many times half the usual range from its middle."""
_MOST_MARKS = 4


def _as_numbers(dtype: np.dtype) -> np.dtype:
    """pcodec takes no single bytes."""
    return np.dtype(np.int16) if dtype.itemsize == 1 else dtype


def listed(values: Array) -> bytes:
    """A list of any numbers, bit for bit."""
    values = np.ascontiguousarray(values, _as_numbers(values.dtype)).ravel()
    return blob(pcodec.standalone.simple_compress(values, pcodec.ChunkConfig()))


def read_list(fields: Fields, count: int, dtype: np.dtype) -> Array:
    values, content = np.empty(count, _as_numbers(dtype)), bytes(fields.blob())
    try:
        progress = pcodec.standalone.simple_decompress_into(content, values)
    except BaseException as error:  # A panic of its compiled code is no `Exception`.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            raise Damage("a list of exact values does not decode") from None
        raise
    if progress.n_processed != count or not progress.finished:
        raise Damage("a list of exact values has the wrong length")
    return values.astype(dtype, copy=False)


def _deserves_mark(value: float, some: Array) -> bool:
    """If many of a sorted sample have it, or if it lies far from the rest, as a fill value does."""
    others, few = some[some != value], int(_MANY * len(some))
    low, high = (float(others[few]), float(others[-1 - few])) if len(others) > 2 * few else (0, 0)
    far = abs(2 * float(value) - low - high) > _FAR * (high - low) > 0
    return len(some) - len(others) > max(few, 1) or (far and value != 0)


@dataclass(frozen=True)
class Marks:
    """Gaps, and values that many places share."""

    values: Array
    mask: Array
    """A volume: 0, or the number of a place's value, counted from 1. Empty without marks."""

    @classmethod
    def of(cls, volume: Array, lossless: bool) -> Marks:
        some = volume.ravel()[:: volume.size // 16_381 + 1]
        some = np.sort(some[some == some])
        shared = np.unique([*ends_of(volume), np.zeros((1, 1, 1), volume.dtype)])
        values = [] if lossless else [value for value in shared if _deserves_mark(value, some)]
        places = [volume == value for value in values]
        if volume.dtype.kind == "f" and np.isnan(volume.min()):
            values, places = [*values, np.nan], [*places, np.isnan(volume)]
        mask = np.zeros(volume.shape, np.uint8) if values else entropy.NONE_SKIPPED
        for number, place in enumerate(places, 1):
            mask += place.view(np.uint8) * np.uint8(number)
        return cls(np.array(values, volume.dtype), mask)

    def put_into(self, volume: Array) -> None:
        for number, value in enumerate(self.values, 1):
            np.copyto(volume, value, where=self.mask == number)

    def written(self) -> bytes:
        """The mask's outlines: one slice of them, if all are alike."""
        if not len(self.values):
            return numbers(0)
        steady = not (self.mask != self.mask[:1]).any()
        mask = self.mask[:1] if steady else self.mask
        outlines = np.diff(mask.view(np.int8), prepend=np.int8(0))
        return numbers(len(self.values), steady) + plain(self.values) + entropy.encode(outlines)

    @classmethod
    def read(cls, fields: Fields, shape: entropy.Shape, dtype: np.dtype) -> Marks:
        if not (count := fields.number(_MOST_MARKS)):
            return cls(np.zeros(0, dtype), entropy.NONE_SKIPPED)
        steady, values = fields.number(1), fields.plain(dtype, (count,))
        outlines = entropy.decode(fields, (1 if steady else shape[0], *shape[1:]))
        mask = outlines.astype(np.uint8).cumsum(axis=-1, dtype=np.uint8)
        return cls(values, np.broadcast_to(mask, shape).copy())


@dataclass(frozen=True)
class Exceptions:
    """Single values that are stored as they are."""

    places: Array
    """Flat and rising."""
    values: Array

    def written(self) -> bytes:
        if not len(self.places):
            return numbers(0)
        distances = np.diff(self.places.astype(np.int64), prepend=0)
        return numbers(len(self.places)) + listed(distances) + listed(self.values)

    @classmethod
    def read(cls, fields: Fields, size: int, dtype: np.dtype) -> Exceptions:
        if not (count := fields.number(size)):
            return cls(np.zeros(0, int), np.zeros(0, dtype))
        places = np.cumsum(read_list(fields, count, np.dtype(np.int64)))
        if places.min() < 0 or places.max() >= size:
            raise Damage("a place lies outside it")
        return cls(places, read_list(fields, count, dtype))
