"""The encoder's side of a `LowRank`: finding a piece's components, and quantising their maps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec import search, wavelet
from streampca.codec.prediction import SCALE_STEPS, Basis, LowRank, Waves, scale_of
from streampca.engine.grid import middle_box
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import count_for_share
from streampca.options import Count

_SMOOTH_BELOW = 1.2
"""Mean squared difference of neighbours, over the variance. White noise has 2."""
_LEAST_VARIANCE = 0.002
"""In steps squared. Weaker components hardly change a rounded residual."""
_NEARLY_ALL = 0.75
"""If this share of the components is worth trying, so are all."""
_BASIS_COARSER = 1.25
"""The basis is quantised this much more coarsely than scores, which take up part of its error."""
_SCORE_PLACES, _SPARE_BASIS_PLACES = 3, 4
"""Rounding to these binary places moves the product by a small part of a step."""
_SINGLE_SPREAD = 2**9
"""Steps. Up to this spread, the components are found in float32."""


def _smooth_axes(maps: Array) -> tuple[int, ...]:
    """The axes along which neighbours are alike in one of the first three maps."""
    first = maps[:3] - maps[:3].mean(axis=(1, 2), keepdims=True)
    variance = np.square(first).mean(axis=(1, 2))

    def smooth(axis: int) -> bool:
        jumps = np.square(np.diff(first, axis=axis)).mean(axis=(1, 2))
        return bool((jumps < _SMOOTH_BELOW * variance).any())

    return tuple(axis for axis in (1, 2) if maps.shape[axis] >= wavelet.SHORTEST and smooth(axis))


def _noise_edge(least: float, length: int, width: int) -> float:
    """The largest eigenvalue of white noise whose least is given, and a tenth (Marchenko–Pastur).

    A flat run at the end of the spectrum is noise, which the residual holds more cheaply. It can be
    told only with enough features, and with many more samples.
    """
    ratio = np.sqrt(width / length)
    if ratio >= 0.4 or width <= 8:
        return 0.0
    return least * ((1 + ratio) / (1 - ratio)) ** 2 * 1.1


@dataclass(frozen=True)
class Sample:
    """Some places from all along the long side."""

    centred: Array
    mean: Array

    @classmethod
    def of(cls, maps: Array, thorough: bool) -> Sample:
        """`maps` is the piece with its short side first."""
        tile = maps.reshape(len(maps), -1)
        enough = max(12 * len(tile), 2**10) * (8 if thorough else 1)
        some = tile[:, :: tile.shape[1] // enough | 1]
        mean = some.mean(axis=1, keepdims=True, dtype=np.float64)
        some = some - mean.astype(some.dtype)
        return cls(some.astype("f4" if np.abs(some).max() < _SINGLE_SPREAD else "f8"), mean)

    @cached_property
    def _covariance(self) -> Array:
        return np.dot(self.centred, self.centred.T).astype(np.float64) / self.centred.shape[1]

    @property
    def bits(self) -> float:
        """For each value, if it were Gaussian and all components were used."""
        width = len(self.centred)
        rounding = np.finfo(self.centred.dtype).eps * self._covariance.trace() / width
        # A quantised Gaussian takes about log₂(1 + 17 σ²) / 2 bits.
        _, logarithm = np.linalg.slogdet(
            17 * self._covariance + (1 + 17 * rounding) * np.eye(width)
        )
        return float(logarithm) / (2 * math.log(2) * width)

    def leading(self, count: Count) -> Array:
        """`count` components, or as many as could be worth their bits."""
        width, length = self.centred.shape
        values, vectors = np.linalg.eigh(self._covariance)
        values, vectors = values[::-1], vectors.T[::-1]
        if isinstance(count, float):
            count = count_for_share(values, count, values.sum() or 1)
        elif not isinstance(count, int):
            least = max(_noise_edge(values[-1], length, width), _LEAST_VARIANCE)
            count = int((values > least).sum())
            count = width if count > _NEARLY_ALL * width else count
        return vectors[:count]


def middle(shape: tuple[int, int], places: int) -> tuple[slice, ...]:
    """A box of about so many places in the middle of a map, as square as it can be."""
    rows = min(max(math.isqrt(places), -(-places // shape[1]), 2), shape[0])
    return middle_box(shape, (rows, -(-places // rows)))


def _scale_codes(norms: Array, length: int, width: int) -> Array:
    """For the mean and each direction: a scale as large as its weight in the product."""
    weights = np.concatenate([[np.sqrt(length)], norms / _BASIS_COARSER])
    least = np.sqrt(width) * 2  # Or a direction of unit length would round to nothing.
    return np.rint(SCALE_STEPS * np.log2(np.maximum(weights, least))).astype(int)


@dataclass(frozen=True)
class Components:
    """A way to code a piece: its mean and basis, and the step of all maps."""

    short_maps: Array
    """Scaled, and through the wavelet."""
    short_axes: tuple[int, ...]
    scales: Array
    long_axes: tuple[int, ...]
    basis_places: int
    step: float

    @classmethod
    def of(
        cls, maps: Array, sample: Sample, short: tuple[int, int], count: Count,
        vectors: Array | None, thorough: bool,
    ) -> Components:  # fmt: skip
        """`vectors`, if given, are orthonormal and lie along the `short` side."""
        some, width, length = sample.centred, len(maps), maps[0].size
        vectors = sample.leading(count) if vectors is None else vectors
        scores = np.dot(vectors.astype(some.dtype), some)
        norms = np.sqrt(np.vecdot(scores, scores).astype(float) * length / some.shape[1])
        scales = _scale_codes(norms, length, width)
        short_maps = np.vstack([sample.mean.T, vectors]) * scale_of(scales)[:, None]
        short_axes = _smooth_axes(short_maps.reshape(-1, *short))
        short_maps = wavelet.forward(short_maps.reshape(-1, *short), short_axes)

        part = maps[
            :, *middle(maps.shape[1:], max(2**20 if thorough else 2**17, 2**9 * width) // width)
        ]
        long_maps = np.dot(
            vectors.astype(maps.dtype),
            (part - sample.mean[..., None].astype(maps.dtype)).reshape(width, -1),
        )
        long_maps = long_maps.reshape(-1, *part.shape[1:])
        long_axes = _smooth_axes(long_maps)
        long_maps = wavelet.forward(long_maps, long_axes).reshape(-1, part[0].size)
        choice = search.choose(
            some.T,
            length,
            vectors.astype(some.dtype),
            search.Maps(long_maps, bool(long_axes)),
            search.Maps(short_maps[1:].reshape(-1, width), bool(short_axes)),
            fixed=isinstance(count, int | float),
            thorough=thorough,
        )
        usual_scores = float(np.sqrt(np.square(norms[: choice.k]).sum() / length))
        places = int(np.log2(max(usual_scores, np.sqrt(width)))) + _SPARE_BASIS_PLACES
        kept = slice(choice.k + 1)
        return cls(short_maps[kept], short_axes, scales[kept], long_axes, places, choice.step)

    def prediction(self, maps: Array) -> LowRank:
        """Scores are fitted to the basis as it is stored, which takes up much of its rounding."""
        basis = Basis(Waves.of(self.short_maps, self.short_axes, self.step), self.scales)
        mean, rows = basis.rows[0], basis.rows[1:]
        solver = np.linalg.solve(np.dot(rows, rows.T) + 1e-9 * np.eye(len(rows)), rows)
        scores = np.dot(solver.astype(maps.dtype), maps.reshape(len(maps), -1))
        scores -= np.dot(solver, mean).astype(scores.dtype)[:, None]
        coefficients = wavelet.forward(scores.reshape(-1, *maps.shape[1:]), self.long_axes)
        stored = Waves.of(coefficients, self.long_axes, self.step)
        return LowRank(basis, stored, _SCORE_PLACES, self.basis_places)
