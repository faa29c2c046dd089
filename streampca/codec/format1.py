"""Reading the bounded stores of format 1, which nothing writes any more.

Tile i is row i of an int32 array: a count of sections, their lengths, and the sections. Large
variables also have a row of bytes. The store's own checksums guard all of it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from streampca.engine.grid import Box, Grid, extent
from streampca.engine.matrix import Axes
from streampca.engine.source import Source
from streampca.io.chunks import Index, paste
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.readers.zarr import open_arrays, read_group
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.kernels.buffers import Array

Sections = Iterator[Array]
Lengths = tuple[int, ...]
_EXACT, _WHOLE = 0, 2
"""Two of a tile's modes. The third is for real numbers within a bound."""


def _from_words(words: Array, dtype: DTypeLike) -> Array:
    """Bit patterns. 64-bit values are all their high words, then all their low words."""
    if (size := np.dtype(dtype).itemsize) == 8:
        high, low = words.astype(np.int64).reshape(2, -1)
        words = high << 32 | low & 0xFFFFFFFF
    return words.astype(f"i{size}").view(dtype)


def _unthinned(count: int, start: Array, distances: Array, later: Array) -> Array:
    """A dense start, and then only the values that are not 0."""
    values = np.zeros(count, np.int64)
    values[: len(start)], values[len(start) + np.cumsum(distances)] = start, later
    return values


def _unwavelet(maps: Array, axes: list[int]) -> Array:
    """The inverse CDF 9/7 transform in float64, on any number of axes."""
    levels, lengths = [], list(maps.shape)
    while active := [axis for axis in axes if lengths[axis] >= 8]:
        levels += [(tuple(map(slice, lengths)), axis) for axis in active]
        lengths = [(n + 1) // 2 if axis in active else n for axis, n in enumerate(lengths)]
    for corner, axis in reversed(levels):
        part = maps[corner].swapaxes(0, axis)
        half = (len(part) + 1) // 2
        even, odd = part[:half] / 1.149604398, part[half:] * 1.149604398
        evens, odds = np.arange(len(even)), np.arange(len(odd))
        for update, predict in (0.4435068522, 0.8829110762), (-0.05298011854, -1.586134342):
            even -= (odd.take(evens - 1, 0, mode="clip") + odd.take(evens, 0, mode="clip")) * update
            odd -= (even.take(odds, 0) + even.take(odds + 1, 0, mode="clip")) * predict
        part[::2], part[1::2] = even, odd
    return maps


def _maps(shape: Lengths, axes: list[int], sections: Sections) -> Array:
    """They are sorted into classes, by how large the earlier maps were near each place."""
    sizes, *stream = islice(sections, 4)
    values = _unthinned(math.prod(shape), *stream)
    maps, activity = values.reshape(shape).copy(), np.zeros(shape[1:], np.int64)
    cursors = np.cumsum(sizes) - sizes
    for number, each in enumerate(maps if len(sizes) else ()):
        near = activity
        for axis in axes:
            at = np.arange(shape[axis])
            before, after = (near.take(at + d, axis - 1, mode="clip") for d in (-1, 1))
            near = before + after + 2 * near >> 2
        classes = np.clip(36 - np.frexp((near + 4.0) ** 2)[1], 0, 31) * (number > 0)
        for label, count in zip(*np.unique(classes, return_counts=True), strict=True):
            each[classes == label] = values[cursors[label] : cursors[label] + count]
            cursors[label] += count
        activity = activity - (activity >> 2) + 16 * np.minimum(np.abs(each), 2**16)
    return _unwavelet(maps.astype(float), axes).reshape(shape[0], math.prod(shape[1:]))


def _prediction(sections: Sections, long: Lengths, short: Lengths) -> tuple[Array, Array]:
    """In steps: the mean, and the exact product of scores and basis."""
    step, *masks, score_bits, basis_bits = next(sections).tolist()
    long_axes, short_axes = ([axis for axis in range(31) if mask >> axis & 1] for mask in masks)
    codes = np.cumsum(next(sections))
    scales = np.ldexp(4.0 + codes % 4, codes // 4 - 2)
    across = _maps((len(codes), *short), short_axes, sections) * (step / 64 / scales)[:, None]
    along = _maps((len(codes) - 1, *long), long_axes, sections)
    scores, basis = (
        np.rint(along * (step / 64 * 2.0**score_bits)),
        np.rint(across[1:] * 2.0**basis_bits),
    )
    return across[0], np.dot(scores.T, basis) / 2.0 ** (score_bits + basis_bits)


def _residual(sections: Sections, packed: Array, absent: Array) -> Array:
    """It is sorted by the sum of its row's and its column's level, and may be packed in bytes."""
    rows, columns = (x if len(x) else np.zeros(1, int) for x in islice(sections, 2))
    levels = np.where(absent, 255, rows[:, None] + columns).astype(np.uint8)
    order = np.argsort(levels.ravel(), kind="stable")[: np.count_nonzero(~absent)]
    (width, count), start = next(sections).tolist(), next(sections)
    if width:  # Signed fields, lowest first. The lowest number marks a value that is in `start`.
        packed, mark = packed[: -(-count * width // 8)].astype(np.int32), -(2 ** (width - 1))
        fields = np.concatenate([packed >> shift for shift in range(0, 8, width)])[:count]
        fields = (fields - mark) % 2**width + mark
        fields[fields == mark], start = start, fields
    residual = np.zeros(levels.shape, np.int32)
    residual.ravel()[order] = _unthinned(len(order), start, *sections)
    return residual


def _tile(
    codes: Array, packed: Array, samples: Lengths, features: Lengths, dtype: np.dtype
) -> Array:
    """(samples, features). It was coded with its longer side as the rows."""
    n, m, count = math.prod(samples), math.prod(features), codes[0]
    sections = iter(np.split(codes[count + 1 :], np.cumsum(codes[1 : count + 1]))[:-1])
    mode, option = next(sections)
    if mode == _EXACT:
        bits = _from_words(next(sections), f"i{dtype.itemsize}").reshape(m, n)
        return (bits.cumsum(1, bits.dtype) if option else bits).view(dtype).T

    def turned(matrix: Array) -> Array:
        return matrix.T if n < m else matrix

    centre, step = (turned(x[None]) for x in _from_words(next(sections), "f8").reshape(2, -1))
    places, odd = np.cumsum(next(sections)), _from_words(next(sections), dtype)
    toggles = np.zeros(n * m, bool)
    toggles[np.cumsum(next(sections))] = True
    absent = turned(np.logical_xor.accumulate(np.logical_xor.accumulate(toggles).reshape(n, m)))
    mean, product = _prediction(sections, *((features, samples) if n < m else (samples, features)))

    sums = np.dtype(f"f{option}")
    values = product.astype(sums) * step.astype(sums) + (mean * step + centre).astype(sums)
    values = np.rint(values) if mode == _WHOLE else values
    values += _residual(sections, packed, absent).astype(sums) * step.astype(sums)
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = values.clip(max(low, -(2**53)), min(high, 2**53))
    values = values.astype(dtype)
    values.flat[places] = odd
    return turned(np.where(absent, dtype.type("nan"), values) if absent.any() else values)


@dataclass(frozen=True, eq=False)
class _Reader:
    """A read decodes only the tiles that it touches."""

    path: str
    arrays: list[ZarrArray]
    """The codes, and the bytes if there are any."""
    grid: Grid
    axes: Axes
    dtype: np.dtype

    def _tiles_at(self, indexes: list[Index]) -> Iterator[Array]:
        for index in indexes:
            number, lengths = (
                np.ravel_multi_index(index, self.grid.counts),
                extent(self.grid.box_at(index)),
            )
            sides = [
                tuple(lengths[x] for x in axes) for axes in (self.axes.samples, self.axes.features)
            ]
            with reading(self.path), np.errstate(all="ignore"):
                rows = [next(array.chunks_at([(int(number), 0)]))[0] for array in self.arrays]
                values = _tile(rows[0], rows[-1], sides[0], sides[1], self.dtype)
            yield self.axes.unflatten(values, *sides)

    def read(self, region: Box) -> Array:
        return paste(region, self.grid.cell, self.dtype, self._tiles_at)


def contents(location: Location, mark: Json) -> Contents:
    labels, variables, path = read_group(location, mark), {}, str(location)
    for about in mark["variables"].values():
        arrays, dtype = (
            list(open_arrays(location, about["arrays"])[0].values()),
            np.dtype(about["dtype"]),
        )
        shape, tile = tuple(about["shape"]), tuple(about["tile"])
        axes = Axes(tuple(about["sample_axes"]), tuple(about["feature_axes"]))
        read = _Reader(path, arrays, Grid(shape, tile), axes, dtype).read
        source = Source(shape, dtype, tile, read, (path,), costly=True)
        variables[about["name"]] = Field(tuple(about["dims"]), source, dict(arrays[0].array.attrs))
    return replace(labels, variables={**variables, **labels.variables})
