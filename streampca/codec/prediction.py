"""The two predictions of a whole piece, as they are stored: `Waves` and `LowRank`.

Both are in units of the lattice's step, and decode to the same bits on every machine.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec import entropy, wavelet
from streampca.codec.fields import Fields, bit_set, numbers
from streampca.codec.folding import Folding
from streampca.codec.regression import exact_factors
from streampca.kernels.buffers import Array

SCALE_STEPS = 4
"""Scales are 4, 5, 6 or 7 times a power of two: so many codes to each doubling."""
STEP_UNITS = 64
"""Steps are stored in sixty-fourths."""
_MOST_PLACES, _MOST_SCALE = 48, 255
DEAD_ZONE = 0.38
"""Added before rounding down. Less than a half, since a 0 is the cheapest value to store."""


def quantised(coefficients: Array, step: float) -> Array:
    steps = coefficients / np.float32(step)
    steps += np.copysign(np.float32(DEAD_ZONE), coefficients)
    return np.trunc(steps, out=steps)


def scale_of(codes: Array) -> Array:
    doublings, quarters = np.divmod(codes, SCALE_STEPS)
    return np.ldexp(SCALE_STEPS + quarters, doublings - 2).astype(np.float64)


@dataclass(frozen=True)
class Waves:
    """A volume that went through the wavelet along some axes, or none, and was quantised."""

    axes: tuple[int, ...]
    step: float
    codes: Array

    @classmethod
    def of(cls, coefficients: Array, axes: tuple[int, ...], step: float) -> Waves:
        """What overflows a code is only a bad prediction."""
        return cls(axes, step, quantised(coefficients, step).astype(np.int32))

    def times(self, factor: float) -> Array:
        volume = wavelet.inverse(self.codes, self.axes)
        volume *= np.float32(self.step * factor)
        return volume

    def matrix(self, folding: Folding) -> Array:
        return self.times(1).reshape(folding.matrix)

    def written(self) -> bytes:
        head = numbers(bit_set(self.axes), round(self.step * STEP_UNITS))
        return head + entropy.encode(self.codes)

    @classmethod
    def read(cls, fields: Fields, shape: entropy.Shape) -> Waves:
        axes, step = fields.members(3), fields.number(2**32) / STEP_UNITS
        return cls(axes, step, entropy.decode(fields, shape))


@dataclass(frozen=True)
class Basis:
    """The mean and the components, as maps along the short side."""

    maps: Waves
    scales: Array
    """(1 + k,) codes of what each map was multiplied by."""

    @cached_property
    def rows(self) -> Array:
        return self.maps.times(1).reshape(len(self.scales), -1) / scale_of(self.scales)[:, None]


@dataclass(frozen=True)
class LowRank:
    """short × long ≈ mean + basisᵀ·scores"""

    basis: Basis
    scores: Waves
    """k maps along the long side."""
    score_places: int
    """The binary places to which scores are rounded, to make their product with the basis exact."""
    basis_places: int

    def matrix(self, folding: Folding) -> Array:
        rows, maps = self.basis.rows, self.scores.times(2.0**self.score_places)
        scores = np.rint(maps, out=maps).reshape(len(maps), math.prod(maps.shape[1:]))
        basis, scores = exact_factors(np.rint(rows[1:] * 2.0**self.basis_places), scores)
        basis *= 2.0 ** -(self.score_places + self.basis_places)
        product = np.dot(scores.T, basis) if folding.turned else np.dot(basis.T, scores)
        product = product.astype(np.float32, copy=False)
        product += (rows[:1] if folding.turned else rows[:1].T).astype(np.float32)
        return product

    def written(self) -> bytes:
        scales = self.basis.scales
        head = numbers(len(scales) - 1, self.score_places, self.basis_places)
        differences = entropy.encode(np.diff(scales, prepend=0)[None, None])
        return head + differences + self.basis.maps.written() + self.scores.written()

    @classmethod
    def read(cls, fields: Fields, folding: Folding) -> LowRank:
        short, long = folding.short_and_long
        k = fields.number(math.prod(short))
        score_places, basis_places = fields.number(_MOST_PLACES), fields.number(_MOST_PLACES)
        scales = np.cumsum(entropy.decode(fields, (1, 1, k + 1))).clip(0, _MOST_SCALE)
        basis = Basis(Waves.read(fields, (k + 1, *short)), scales)
        return cls(basis, Waves.read(fields, (k, *long)), score_places, basis_places)
