"""A stack of maps as sections, sorted by how large the earlier maps suggest each value to be.

Where earlier maps were active, later ones tend to be too. The decoder has the earlier maps, so it
can sort the places in the same way.
"""

from __future__ import annotations

import math

import numpy as np

from streampca.codec.sections import Reading, Thinned
from streampca.kernels.buffers import Array

CLASSES = 32
_WEIGHT, _LARGEST = 16, 2**16
"""A value adds its size, up to the largest, so many times to the activity at its place."""


def _after(activity: Array, values: Array) -> Array:
    """The activity once one more map is known. A quarter of it fades with each."""
    return activity - (activity >> 2) + _WEIGHT * np.minimum(np.abs(values), _LARGEST)


def _classes(activity: Array, axes: tuple[int, ...]) -> Array:
    """For each place, flat: 0 where there was most activity nearby, higher where less."""
    for axis in axes:  # Blur with the weights 1, 2, 1. The axes count the stack's first one too.
        along = activity.swapaxes(0, axis - 1)
        padded = np.concatenate([along[:1], along, along[-1:]])
        activity = ((padded[:-2] + padded[2:] + 2 * along) >> 2).swapaxes(0, axis - 1)
    # Two classes to each doubling. Without any activity the exponent is 5, and the class the last.
    _, exponents = np.frexp((activity.ravel() + 4.0) ** 2)
    return np.clip(CLASSES + 4 - exponents, 0, CLASSES - 1).astype(np.uint8)


def sections_of(maps: Array, axes: tuple[int, ...]) -> list[Array]:
    """Of maps (k, …): each class's size, and a thinned stream. Only `axes` make it sorted."""
    values = maps.ravel()
    if not axes or not len(maps):
        return [values[:0], *Thinned.of(values)]
    activity = np.zeros(maps.shape[1:], np.int32)
    classes = np.zeros((len(maps), activity.size), np.uint8)
    for number in range(1, len(maps)):
        activity = _after(activity, maps[number - 1])
        classes[number] = _classes(activity, axes)
    order = np.argsort(classes.ravel(), kind="stable")
    return [np.bincount(classes.ravel(), minlength=CLASSES), *Thinned.of(values[order])]


def read_maps(sections: Reading, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    class_sizes = next(sections)
    values = Thinned.read(sections).values(math.prod(shape))
    if not len(class_sizes):
        return values.reshape(shape)
    maps, activity = np.empty(shape, np.int32), np.zeros(shape[1:], np.int32)
    classes = np.zeros(activity.size, np.uint8)
    next_in_stream = np.cumsum(class_sizes) - class_sizes
    for each in maps:
        counts = np.bincount(classes, minlength=CLASSES)
        first_in_map = np.cumsum(counts) - counts
        in_stream = np.repeat(next_in_stream - first_in_map, counts) + np.arange(len(classes))
        each.ravel()[np.argsort(classes, kind="stable")] = values[in_stream]
        next_in_stream += counts
        activity = _after(activity, each)
        classes = _classes(activity, axes)
    return maps
