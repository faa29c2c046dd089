"""Regions of an array that is stored in chunks of one shape."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.engine.grid import Box, extent
from streampca.kernels.buffers import Array

Index = tuple[int, ...]


class Overlap(NamedTuple):
    """What a chunk and a region share, as a box in each."""

    chunk: Index
    in_chunk: Box
    in_region: Box


def touched(region: Box, cell: tuple[int, ...]) -> list[Index]:
    """The indexes of the chunks that `region` reaches into."""
    spans = (range(r.start // n, -(-r.stop // n)) for r, n in zip(region, cell, strict=True))
    return list(itertools.product(*spans))


def overlaps(region: Box, cell: tuple[int, ...]) -> Iterator[Overlap]:
    for index in touched(region, cell):
        in_chunk, in_region = [], []
        for i, n, span in zip(index, cell, region, strict=True):
            start, stop = max(span.start, i * n), min(span.stop, (i + 1) * n)
            in_chunk.append(slice(start - i * n, stop - i * n))
            in_region.append(slice(start - span.start, stop - span.start))
        yield Overlap(index, tuple(in_chunk), tuple(in_region))


def paste(
    region: Box,
    cell: tuple[int, ...],
    dtype: np.dtype,
    chunks_at: Callable[[list[Index]], Iterable[Array]],
) -> Array:
    """A region of an array, from the chunks that `chunks_at` gives for their indexes."""
    parts, values = list(overlaps(region, cell)), np.empty(extent(region), dtype)
    for part, chunk in zip(parts, chunks_at([part.chunk for part in parts]), strict=True):
        if len(parts) == 1:
            return chunk[part.in_chunk]
        values[part.in_region] = chunk[part.in_chunk]
    return values
