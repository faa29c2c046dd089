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
    shares = np.count_nonzero(values[:whole].reshape(-1, 256), axis=1) / 256
    cut = 256 * int(np.concatenate([[0], np.cumsum(shares - SPARSE_BELOW)]).argmax())
    positions = np.flatnonzero(values[cut:])
    return [values[:cut], distances(positions), values[cut:][positions]]


def filled(length: int, start: Array, steps: Array, later: Array) -> Array:
    if len(start) == length:
        return start
    values = np.zeros(length, np.int32)
    values[: len(start)] = start
    values[len(start) + np.cumsum(steps)] = later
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
