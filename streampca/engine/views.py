"""Sources made of other sources: converted, cut down, joined or turned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np
import scipy.sparse

from streampca.engine.grid import Box, Cuts, lengths_of, overlapping
from streampca.engine.source import Source
from streampca.kernels.buffers import Array, Block, dense, is_sparse

Pick = int | range | Array
"""Positions along one axis. A single position drops the axis."""
Item = TypeVar("Item")


def concatenated(blocks: Sequence[Block], axis: int = 0) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    if is_sparse(blocks[0]):
        return scipy.sparse.vstack(blocks, format="csr")
    return np.concatenate(blocks, axis)


def converted(source: Source, convert: Callable[[Array], Array], dtype: np.dtype) -> Source:
    """With `convert` applied to each piece."""
    return source.derived(partial(_read_converted, source, convert), dtype=dtype, density=1.0)


def _read_converted(source: Source, convert: Callable[[Array], Array], region: Box) -> Array:
    return convert(dense(source.read(region)))


def transposed(source: Source, axes: tuple[int, ...]) -> Source:
    return source.derived(
        partial(_read_transposed, source, axes),
        shape=tuple(source.shape[axis] for axis in axes),
        chunks=tuple(source.chunks[axis] for axis in axes),
    )


def _read_transposed(source: Source, axes: tuple[int, ...], region: Box) -> Array:
    stored_region = tuple(region[place] for place in np.argsort(axes))
    return dense(source.read(stored_region)).transpose(axes)


def selected(source: Source, picks: tuple[Pick, ...]) -> Source:
    """Some positions along each axis."""
    shape, chunks = [], []
    for pick, cuts, length in zip(picks, source.chunks, source.shape, strict=True):
        if not isinstance(pick, int):
            shape.append(len(pick))
            chunks.append(_chunks_of_pick(pick, cuts, length))
    read = partial(_read_selected, source, picks)
    return source.derived(read, shape=tuple(shape), chunks=tuple(chunks), costly=False)


def _chunks_of_pick(pick: range | Array, cuts: Cuts, length: int) -> Cuts:
    """The lengths of the runs of picked positions that lie in one chunk."""
    if cuts == 1 or (isinstance(pick, range) and pick == range(length)):
        return cuts
    chunk_ends = np.cumsum(lengths_of(cuts, length))
    chunk_numbers = np.searchsorted(chunk_ends, np.asarray(pick), side="right")
    run_starts = np.flatnonzero(np.diff(chunk_numbers)) + 1
    return tuple(np.diff([0, *run_starts, len(pick)]).tolist())


def _read_selected(source: Source, picks: tuple[Pick, ...], region: Box) -> Block:
    """Read the box around the picked positions, and take them from it."""
    spans = iter(region)
    wanted = [range(x, x + 1) if isinstance(x, int) else x[next(spans)] for x in picks]
    ends = [(x[0], x[-1]) if isinstance(x, range) else (x.min(), x.max()) for x in wanted]
    box = tuple(slice(int(min(pair)), int(max(pair)) + 1) for pair in ends)
    values = source.read(box)
    for axis, (pick, span) in enumerate(zip(wanted, box, strict=True)):
        inside = slice(None, None, pick.step) if isinstance(pick, range) else pick - span.start
        values = values[(slice(None),) * axis + (inside,)]
    if len(region) == len(picks):
        return values
    return dense(values)[tuple(0 if isinstance(x, int) else slice(None) for x in picks)]


def joined(parts: Sequence[Source], axis: int | None, dtype: np.dtype | None = None) -> Source:
    """Sources one after another along `axis` or, if that is None, along a new first axis.

    Give a `dtype` where numpy's common one would not hold every part exactly.
    """
    dtype = dtype or np.result_type(*{part.dtype for part in parts})
    edges = [0, *accumulate(1 if axis is None else part.shape[axis] for part in parts)]
    cuts: Cuts = 1
    if axis is not None and any(part.chunks[axis] != 1 for part in parts):
        each = (lengths_of(part.chunks[axis], part.shape[axis]) for part in parts)
        cuts = tuple(length for lengths in each for length in lengths if length)
    return Source(
        _with_item(parts[0].shape, axis, edges[-1]),
        dtype,
        _with_item(parts[0].chunks, axis, cuts),
        _Join(parts, axis, edges, dtype).read,
        paths=tuple(path for part in parts for path in part.paths),
        origins=tuple(origin for part in parts for origin in part.origins),
        density=max(part.density for part in parts),
        costly=parts[0].costly,
    )


def _with_item(items: tuple[Item, ...], axis: int | None, item: Item) -> tuple[Item, ...]:
    if axis is None:
        return (item, *items)
    return (*items[:axis], item, *items[axis + 1 :])


@dataclass(frozen=True, eq=False)
class _Join:
    parts: Sequence[Source]
    axis: int | None
    edges: list[int]
    dtype: np.dtype

    def read(self, region: Box) -> Block:
        blocks = []
        for number, span in overlapping(self.edges, region[self.axis or 0]):
            if self.axis is None:
                block: Block = dense(self.parts[number].read(region[1:]))[None]
            else:
                block = self.parts[number].read(_with_item(region, self.axis, span))
            blocks.append(block.astype(self.dtype, copy=False))
        return concatenated(blocks, self.axis or 0)
