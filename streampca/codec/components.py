"""The encoder's side of a `LowRank`: finding a piece's components, and quantising their maps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streampca.codec import search, wavelet
from streampca.codec.prediction import SCALE_STEPS, Basis, LowRank, Waves, scale_of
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


def smooth_axes(maps: Array, among: tuple[int, ...] = (1, 2)) -> tuple[int, ...]:
    """The axes along which neighbours are alike in one of the first three maps."""
    first = maps[:3] - maps[:3].mean(axis=(1, 2), keepdims=True)
    variance = np.square(first).mean(axis=(1, 2))

    def smooth(axis: int) -> bool:
        jumps = np.square(np.diff(first, axis=axis)).mean(axis=(1, 2))
        return bool((jumps < _SMOOTH_BELOW * variance).any())

    return tuple(axis for axis in among if maps.shape[axis] >= wavelet.SHORTEST and smooth(axis))


def _noise_edge(least: float, length: int, width: int) -> float:
    """The largest eigenvalue of white noise whose least is given, and a tenth (Marchenko–Pastur).

    A flat run at the end of the spectrum is noise, which the residual holds more cheaply. It can be
    told only with enough features, and with many more samples.
    """
    ratio = np.sqrt(width / length)
    if ratio >= 0.4 or width <= 8:
        return 0.0
    return least * ((1 + ratio) / (1 - ratio)) ** 2 * 1.1


def _own_basis(centred: Array, count: Count) -> Array:
    """The leading components: `count`, or as many as could be worth their bits."""
    width, length = centred.shape
    values, vectors = np.linalg.eigh(np.dot(centred, centred.T).astype(np.float64))
    values, vectors = values[::-1] / length, vectors.T[::-1]
    if isinstance(count, float):
        count = count_for_share(values, count, values.sum())
    elif not isinstance(count, int):
        least = max(_noise_edge(values[-1], length, width), _LEAST_VARIANCE)
        count = int((values > least).sum())
        count = width if count > _NEARLY_ALL * width else count
    return vectors[:count]


def _slabs(whole: Array, places: int) -> Array:
    """Of maps: a few slabs across them with so many places, side by side. They are maps too."""
    axis, size = 1 + int(whole.shape[2] > whole.shape[1]), math.prod(whole.shape[1:])
    length = whole.shape[axis]
    wanted = max(places * length // size, 16)
    if 2 * wanted > length:
        return whole
    count = min(max(wanted // 32, 1), 4)
    starts = np.arange(1, 2 * count, 2) * (length - wanted // count) // (2 * count)
    return whole.take(np.add.outer(starts, np.arange(wanted // count)).ravel(), axis)


def _scale_codes(norms: Array, length: int, width: int) -> Array:
    """For the mean and each direction: a scale as large as its weight in the product."""
    weights = np.concatenate([[np.sqrt(length)], norms / _BASIS_COARSER])
    least = np.sqrt(width) * 2  # Or a direction of unit length would round to nothing.
    return np.rint(SCALE_STEPS * np.log2(np.maximum(weights, least))).astype(int)


@dataclass(frozen=True)
class Components:
    """A piece's basis as it would be stored, and how its scores are to be."""

    basis: Basis
    long_axes: tuple[int, ...]
    basis_places: int
    bits: float
    """An estimate for the whole piece."""

    @classmethod
    def of(
        cls, maps: Array, short: tuple[int, int], count: Count, vectors: Array | None, thorough: bool
    ) -> Components:
        """`maps` is the piece with its short side first. `vectors` are orthonormal, on that side."""
        tile = maps.reshape(len(maps), -1)
        width, length = tile.shape
        enough = max(16 * width, 2**12) * (4 if thorough else 1)
        some = tile[:, :: length // enough + 1 | 1].copy()
        mean = some.mean(axis=1, keepdims=True, dtype=np.float64)
        some -= mean.astype(some.dtype)
        some = some.astype(np.float32 if np.abs(some).max() < _SINGLE_SPREAD else np.float64)
        vectors = _own_basis(some, count) if vectors is None else vectors
        scores = np.dot(vectors.astype(some.dtype), some)
        norms = np.sqrt(np.vecdot(scores, scores).astype(float) * length / some.shape[1])

        scales = _scale_codes(norms, length, width)
        short_maps = (np.vstack([mean.T, vectors]) * scale_of(scales)[:, None]).reshape(-1, *short)
        short_axes = smooth_axes(short_maps)
        short_maps = wavelet.forward(short_maps, short_axes)
        slabs = _slabs(maps, max(4 * width, 2**13 if thorough else 2**11))
        long_maps = np.dot(vectors.astype(tile.dtype), slabs.reshape(width, -1))
        long_maps = (long_maps - np.dot(vectors, mean).astype(tile.dtype)).reshape(-1, *slabs.shape[1:])
        long_axes = smooth_axes(long_maps)
        long_maps = wavelet.forward(long_maps, long_axes).reshape(-1, slabs[0].size)

        sides = search.Maps(long_maps, bool(long_axes)), search.Maps(
            short_maps[1:].reshape(-1, width), bool(short_axes)
        )
        fixed = isinstance(count, int | float)
        choice = search.choose(some.T, length, vectors.astype(some.dtype), *sides, fixed, thorough)
        basis = Basis(Waves.of(short_maps[: choice.k + 1], short_axes, choice.step), scales[: choice.k + 1])
        usual_scores = float(np.sqrt(np.square(norms[: choice.k]).sum() / length))
        places = int(np.log2(max(usual_scores, np.sqrt(width)))) + _SPARE_BASIS_PLACES
        return cls(basis, long_axes, places, choice.bits)

    def prediction(self, maps: Array) -> LowRank:
        """Scores are fitted to the basis as it is stored, which takes up much of its rounding."""
        tile, (mean, *_), rows = maps.reshape(len(maps), -1), self.basis.rows, self.basis.rows[1:]
        solver = np.linalg.solve(np.dot(rows, rows.T) + 1e-9 * np.eye(len(rows)), rows)
        scores = np.dot(solver.astype(tile.dtype), tile)
        scores -= np.dot(solver, mean).astype(scores.dtype)[:, None]
        coefficients = wavelet.forward(scores.reshape(-1, *maps.shape[1:]), self.long_axes)
        stored = Waves.of(coefficients, self.long_axes, self.basis.maps.step)
        return LowRank(self.basis, stored, _SCORE_PLACES, self.basis_places)
