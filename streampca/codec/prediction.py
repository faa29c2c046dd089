"""A tile's low-rank prediction as it is stored: quantised maps along its two sides.

The *long maps* are the scores, one for each component along the tile's long side. The *short maps*
are the mean and the basis, along its short side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec import contexts, wavelet
from streampca.codec.sections import Reading, distances
from streampca.kernels.buffers import Array

SCALE_STEPS = 4
"""Scales are 4, 5, 6 or 7 times a power of two: so many codes to each doubling."""
_STEP_UNITS = 64
"""The maps' step is stored in sixty-fourths."""
_SINGLE_WHOLES = 2**24
"""float32 holds every whole number up to this one."""


def scale_of(codes: Array) -> Array:
    doublings, quarters = np.divmod(codes, SCALE_STEPS)
    return np.ldexp(SCALE_STEPS + quarters, doublings - 2).astype(np.float64)


def short_rows(maps: Array, axes: tuple[int, ...], step: float, scales: Array) -> Array:
    """(1 + k, short) the mean and the basis, from their quantised maps."""
    rows = wavelet.inverse(maps, axes).reshape(len(maps), -1)
    return rows * (step / scale_of(scales))[:, None]


def largest_sum(scores: Array, basis: Array) -> float:
    """A bound on every partial sum of scoresᵀ·basis."""
    peak = np.maximum(scores.max(axis=1, initial=0), -scores.min(axis=1, initial=0))
    return float((peak[:, None] * np.abs(basis)).sum(axis=0).max())


def _as_mask(axes: tuple[int, ...]) -> int:
    return sum(1 << axis for axis in axes)


def _from_mask(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(31) if (mask >> axis) & 1)


@dataclass(frozen=True)
class Prediction:
    """long × short ≈ mean + scoresᵀ·basis, in units of the residual's step."""

    step: float
    """Of both sets of maps."""
    long_axes: tuple[int, ...]
    """The axes of `long_maps` that went through the wavelet."""
    short_axes: tuple[int, ...]
    scales: Array
    """(1 + k,) codes of what each of `short_maps` was multiplied by."""
    long_maps: Array
    """(k, …) integers."""
    short_maps: Array
    """(1 + k, …) integers: the mean, then the basis."""
    score_bits: int
    """The binary places to which scores are rounded, to make their product with the basis exact."""
    basis_bits: int

    @cached_property
    def _short_rows(self) -> Array:
        return short_rows(self.short_maps, self.short_axes, self.step, self.scales)

    @property
    def mean(self) -> Array:
        return self._short_rows[0]

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """(long, k) and (k, short): whole numbers, and whole numbers times a power of two."""
        maps = wavelet.inverse(self.long_maps, self.long_axes) * (self.step * 2.0**self.score_bits)
        scores = np.rint(maps, out=maps).reshape(len(maps), math.prod(maps.shape[1:]))
        basis = np.rint(self._short_rows[1:] * 2.0**self.basis_bits)
        # Sums of integers are exact in any order while they fit, and so do not depend on BLAS.
        dtype = np.float32 if largest_sum(scores, basis) < _SINGLE_WHOLES else np.float64
        unit = 2.0 ** -(self.score_bits + self.basis_bits)
        return scores.astype(dtype).T, (basis * unit).astype(dtype)

    def product(self, rows: slice) -> Array:
        """The prediction without the mean, exactly."""
        scores, basis = self._factors
        return np.dot(scores[rows], basis)

    def sections(self) -> list[Array]:
        masks = _as_mask(self.long_axes), _as_mask(self.short_axes)
        head = [round(self.step * _STEP_UNITS), *masks, self.score_bits, self.basis_bits]
        return [
            np.array(head),
            distances(self.scales),
            *contexts.sections_of(self.short_maps, self.short_axes),
            *contexts.sections_of(self.long_maps, self.long_axes),
        ]

    @classmethod
    def read(cls, sections: Reading, long: tuple[int, ...], short: tuple[int, ...]) -> Prediction:
        step_units, long_mask, short_mask, score_bits, basis_bits = next(sections).tolist()
        long_axes, short_axes = _from_mask(long_mask), _from_mask(short_mask)
        scales = np.cumsum(next(sections))
        short_maps = contexts.read_maps(sections, (len(scales), *short), short_axes)
        long_maps = contexts.read_maps(sections, (len(scales) - 1, *long), long_axes)
        step = step_units / _STEP_UNITS
        return cls(
            step, long_axes, short_axes, scales, long_maps, short_maps, score_bits, basis_bits
        )
