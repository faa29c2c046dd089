"""Arranging integers so that the store's entropy coder, which adapts page by page, does best.

Values are sorted by how large they are expected to be, so that each page holds values of a kind,
and the end of a stream, which is nearly all zeros, is given as distances and values.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.kernels.buffers import Array

CLASSES = 32
SPARSE_BELOW = 0.06
NO_BYTES = np.zeros(0, np.int8)


def joined(sections: list[Array]) -> Array:
    """The number of sections, their lengths, then the sections."""
    head = [len(sections), *(section.size for section in sections)]
    return np.concatenate([head, *map(np.ravel, sections)], dtype=np.int32, casting="unsafe")


def split(codes: Array) -> Iterator[Array]:
    count = int(codes[0])
    return iter(np.split(codes[count + 1 :], np.cumsum(codes[1 : count + 1]))[:-1])


def distances(positions: Array) -> Array:
    return np.diff(positions, prepend=0)


def thinned(values: Array) -> list[Array]:
    """The dense start, then the distances between the later values that are not 0, and those."""
    whole = len(values) // 256 * 256
    if np.count_nonzero(values[-4096:]) > 4096 * 2 * SPARSE_BELOW:
        return [values, values[:0], values[:0]]
    held = values != 0
    shares = np.bitwise_count(held[:whole].view(np.uint64)).reshape(-1, 32).sum(axis=1) / 256
    cut = 256 * int(np.concatenate([[0], np.cumsum(shares - SPARSE_BELOW)]).argmax())
    positions = np.flatnonzero(held[cut:])
    return [values[:cut], distances(positions), values[cut:][positions]]


def filled(length: int, start: Array, steps: Array, later: Array) -> Array:
    if len(start) == length:
        return start
    values = np.empty(length, np.int32)  # Unlike `zeros`, this gets huge pages.
    values[: len(start)], values[len(start) :] = start, 0
    values[len(start) + np.cumsum(steps)] = later
    return values


def narrowed(values: Array) -> tuple[Array, Array, Array]:
    """The width and count, the values that stay integers, and the rest packed into bytes.

    zstd codes bytes ten times as fast as pcodec codes integers, and as well if each holds about
    four bits or more. The lowest number of a width marks a value that does not fit it.
    """
    size = np.abs(values[:: len(values) // 4096 + 1])
    fitting = [b for b in (2, 4, 8) if len(size) and (size >= 2 ** (b - 1)).mean() < 0.07]
    if not fitting or len(values) < 2**16 or np.count_nonzero(size) < 0.2 * len(size):
        return np.zeros(2, int), values, NO_BYTES
    bits, mark = fitting[0], -(2 ** (fitting[0] - 1))
    planes = np.zeros((8 // bits, -(-len(values) * bits // 8)), np.int8)
    planes.ravel()[: len(values)] = values
    wide = np.flatnonzero((values <= mark) | (values >= -mark))
    planes.ravel()[wide] = mark
    packed = planes[-1]
    for plane in planes[-2::-1]:
        packed = packed * np.int8(2**bits) | plane & np.int8(2**bits - 1)
    return np.array([bits, len(values)]), values[wide], packed


def widened(head: Array, wide: Array, packed: Array) -> Array:
    bits, count = head.tolist()
    if not bits:
        return wide
    packed = packed[: -(-count * bits // 8)]
    planes = np.empty((8 // bits, len(packed)), np.int8)
    for plane, shift in zip(planes, range(8 - bits, -1, -bits), strict=True):
        np.right_shift(np.multiply(packed, np.int8(2**shift), out=plane), 8 - bits, out=plane)
    narrow = planes.ravel()[:count]
    values = narrow if np.abs(wide).max(initial=0) < 128 else narrow.astype(np.int32)
    if len(wide):
        values[np.flatnonzero(narrow == -(2 ** (bits - 1)))] = wide
    return values


def _classes(activity: Array, axes: tuple[int, ...]) -> Array:
    """0 where earlier maps were most active, at and beside a position; higher where quieter."""
    for axis in axes:
        along = activity.swapaxes(0, axis - 1)
        padded = np.concatenate([along[:1], along, along[-1:]])
        activity = ((padded[:-2] + padded[2:] + 2 * along) >> 2).swapaxes(0, axis - 1)
    halves = np.frexp((activity.ravel() + 4.0) ** 2)[1]
    return np.clip(CLASSES + 4 - halves, 0, CLASSES - 1).astype(np.uint8)


def _after(activity: Array, values: Array) -> Array:
    return activity - (activity >> 2) + 16 * np.minimum(np.abs(values), 2**16)


def by_context(maps: Array, axes: tuple[int, ...]) -> list[Array]:
    """Each class's size, and the values of maps (k, …) sorted by class, as `thinned` sections."""
    if not axes or not len(maps):
        return [maps.ravel()[:0], *thinned(maps.ravel())]
    activity, classes = (
        np.zeros(maps.shape[1:], np.int32),
        np.zeros((len(maps), maps[0].size), np.uint8),
    )
    for number in range(1, len(maps)):
        activity = _after(activity, maps[number - 1])
        classes[number] = _classes(activity, axes)
    order = np.argsort(classes.ravel(), kind="stable")
    return [np.bincount(classes.ravel(), minlength=CLASSES), *thinned(maps.ravel()[order])]


def from_context(
    shape: tuple[int, ...], axes: tuple[int, ...], sizes: Array, *sections: Array
) -> Array:
    values = filled(int(np.prod(shape)), *sections)
    if not len(sizes):
        return values.reshape(shape)
    maps, activity = np.empty(shape, np.int32), np.zeros(shape[1:], np.int32)
    cursors, classes = np.cumsum(sizes) - sizes, np.zeros(activity.size, np.uint8)
    for each in maps:
        counts = np.bincount(classes, minlength=CLASSES)
        places = np.repeat(cursors - (np.cumsum(counts) - counts), counts) + np.arange(len(classes))
        each.ravel()[np.argsort(classes, kind="stable")] = values[places]
        cursors += counts
        activity = _after(activity, each)
        classes = _classes(activity, axes)
    return maps
