"""The pilot: some samples that a pass keeps whole, so that the noise can be studied in memory.

They are picked by their positions alone, so any chunking gives the same ones. They come in small
patches of neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streampca.kernels.buffers import Array

PATCH = 4
"""Samples along each axis."""
_VALUES, _ROWS_PER_FEATURE, _MOST_VALUES = 2**20, 8, 2**22
_LARGE_SHARE = 1 / 128
"""Large data can afford a larger pilot, which meets rarer spikes."""


@dataclass(frozen=True)
class Pilot:
    pilot_values: Array
    """(r, m)"""
    pilot_positions: Array
    """(r,) in the flattened samples."""
    pilot_groups: Array

    @classmethod
    def joined(cls, parts: Sequence[Pilot]) -> Pilot:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def rows(self, which: Array) -> Pilot:
        return Pilot(*(each[which] for each in vars(self).values()))


@dataclass(frozen=True)
class Pieces:
    """A pilot while it is gathered. Joining it at every merge would copy it again and again."""

    pilots: tuple[Pilot, ...]

    def merged(self, later: Pieces) -> Pieces:
        return Pieces(self.pilots + later.pilots)


def pilot_share(n: int, m: int) -> float:
    """The share of the samples to keep."""
    values = min(max(_VALUES, _LARGE_SHARE * n * m, _ROWS_PER_FEATURE * m * m), _MOST_VALUES)
    return 1.0 if n * m <= 1.5 * values else values / (n * m)


def pilot_bytes(n: int, m: int) -> int:
    """The pilot in float64, and the copies of it that its study makes."""
    return int(40 * n * m * pilot_share(n, m))


def scrambled(numbers: Array) -> Array:
    """Whole numbers as fractions in [0, 1) that look random (the finaliser of SplitMix64)."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


def picked_rows(box: tuple[slice, ...], shape: tuple[int, ...], share: float) -> Array:
    """Those of a box of samples that belong to the pilot, by their positions in the box."""
    if share >= 1:
        return np.arange(math.prod(span.stop - span.start for span in box))
    patches = [np.arange(span.start // PATCH, -(-span.stop // PATCH)) for span in box]
    picked = scrambled(np.ravel_multi_index(np.ix_(*patches), shape)) < share
    for axis, span in enumerate(box):
        own_patches = np.arange(span.start, span.stop) // PATCH - span.start // PATCH
        picked = picked.take(own_patches, axis)
    return np.flatnonzero(picked)
