"""Sources for the ways in which several formats hold an array."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import scipy.sparse

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.engine.views import transposed
from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.raw import RawArray
from streampca.kernels.buffers import Array, Block, Sparse

Made = TypeVar("Made")
_WORTH_A_REQUEST = 2**14
"""Bytes that are skipped rather than fetched."""


class Once(Generic[Made]):
    """Made when it is first needed, once in each process."""

    def __init__(self, make: Callable[[], Made]) -> None:
        self._make, self._lock, self._made = make, threading.Lock(), list[Made]()

    def __reduce__(self) -> tuple[object, ...]:
        return Once, (self._make,)

    def __call__(self) -> Made:
        with self._lock:
            if not self._made:
                self._made.append(self._make())
        return self._made[0]


def _read_held(path: str, whole: Once[Block], region: Box) -> Block:
    with reading(path):
        return whole()[region]


def held_whole(
    path: str,
    load: Callable[[], Block],
    shape: tuple[int, ...],
    dtype: np.dtype,
    density: float = 1,
) -> Source:
    """For what cannot be read in parts. It is loaded at the first read, and stays in memory."""
    read = partial(_read_held, path, Once(load))
    return Source(shape, dtype, (1,) * len(shape), read, (path,), density=density)


def density_of(stored: int, shape: tuple[int, ...]) -> float:
    return min(stored / max(math.prod(shape), 1), 0.999)


def _read_rows(path: str, parts: tuple[Source, ...], width: int, region: Box) -> Sparse:
    (rows, columns), (data, indices, indptr) = region, parts
    with reading(path):
        starts = indptr.read((slice(rows.start, rows.stop + 1),))
        stored = (slice(int(starts[0]), int(starts[-1])),)
        arrays = data.read(stored), indices.read(stored), starts - starts[0]
        block = scipy.sparse.csr_array(arrays, (len(starts) - 1, width))
        block.check_format()
    return block if columns.stop - columns.start == width else block[:, columns]


def by_rows(path: str, shape: tuple[int, ...], *parts: Source) -> Source:
    """A CSR matrix from its data, indices and indptr. It is read a run of rows at a time."""
    read, density = partial(_read_rows, path, parts, shape[1]), density_of(parts[0].shape[0], shape)
    return Source(shape, parts[0].dtype, (1, 1), read, (path,), density=density)


def _load_columns(turned: Source) -> Sparse:
    return scipy.sparse.csr_array(turned.read(tuple(slice(0, n) for n in turned.shape)).T)


def by_columns(path: str, shape: tuple[int, ...], *parts: Source) -> Source:
    """A CSC matrix. Any run of its rows lies all over the file, so it is held in memory."""
    turned = by_rows(path, shape[::-1], *parts)
    return held_whole(path, partial(_load_columns, turned), shape, turned.dtype, turned.density)


def _by_feature(source: Source, region: Box) -> Array:
    """With each feature's values together, so that the block is a matrix without a further copy."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(source.read(region), -1, 0)), 0, -1)


def column_major(reversed_source: Source) -> Source:
    """An array whose first axis runs fastest in the file, from the file's own view of it."""
    source = transposed(reversed_source, tuple(reversed(range(len(reversed_source.shape)))))
    if len(source.shape) < 3:
        return source
    chunks = source.chunks
    if set(chunks) == {1}:  # Blocks are cut along the first axes, which here must stay whole.
        chunks = (*(max(n, 1) for n in source.shape[:-2]), 1, 1)
    return source.derived(partial(_by_feature, source), chunks=chunks)


@dataclass(frozen=True, eq=False)
class _RemoteRows:
    """An uncompressed array behind a URL, read by ranges of whole rows."""

    location: Location
    offset: int
    stride: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, region: Box) -> Array:
        rows, size = region[0], math.prod(self.shape[1:]) * self.dtype.itemsize
        count, first = rows.stop - rows.start, self.offset + rows.start * self.stride
        starts, length, step = [first], (count - 1) * self.stride + size, self.stride
        if self.stride > 2 * size + _WORTH_A_REQUEST:  # The rows of other variables lie between.
            starts, length, step = [first + row * self.stride for row in range(count)], size, size
        strides = (step, *np.empty(self.shape[1:], self.dtype).strides)
        with reading(self.location):
            pieces = self.location.for_each(lambda x: self.location.read_range(x, length), starts)
            values = np.ndarray((count, *self.shape[1:]), self.dtype, b"".join(pieces), 0, strides)
        return values[:, *region[1:]]


def uncompressed(
    location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype, stride: int = 0
) -> Source:
    """In C order from `offset` on. Behind a URL, its rows may lie `stride` bytes apart."""
    if location.fs is None:
        return RawArray(location.path, offset, shape, dtype).check().as_source()
    row = math.prod(shape[1:]) * dtype.itemsize
    end = offset + (shape[0] - 1) * (stride or row) + row
    if shape[0] and (size := (location.version() or (0,))[0]) < end:
        raise FileError(
            f"{location} is cut short: it has {size:,} of {end:,} bytes. Copy it again."
        )
    read = _RemoteRows(location, offset, stride or row, shape, dtype).read
    return Source(shape, dtype, (1, *(max(n, 1) for n in shape[1:])), read, (str(location),))
