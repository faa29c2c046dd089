"""A tile's low-rank prediction: quantised maps along its two sides, and their exact product."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.codec import search, wavelet
from streampca.codec import sections as streams
from streampca.kernels.buffers import Array
from streampca.options import Count

_SCALE_STEPS = 4
"""Scales are stored as 4, 5, 6 or 7 times a power of two."""


@dataclass(frozen=True)
class Request:
    """What the encoder of a tile is asked for."""

    bound: Array
    """One for the tile, or one per feature."""
    capacity: int
    count: Count = None
    vectors: Array | None = None
    """(k, features) in the data's units: the directions to use."""
    thorough: bool = False
    """Search longer, as small data can afford."""


@dataclass(frozen=True)
class Prediction:
    """long × short ≈ mean + scoresᵀ·basis, in units of the residual's step."""

    step: float
    """Of both sets of maps; a multiple of 1/64."""
    long_axes: tuple[int, ...]
    """The axes of `long_maps` that went through the wavelet."""
    short_axes: tuple[int, ...]
    scales: Array
    """(1 + k,) codes of what each of `short_maps` was multiplied by."""
    long_maps: Array
    """(k, …) integers."""
    short_maps: Array
    """(1 + k, …) integers: the mean, then the basis."""
    bits: tuple[int, int] = (0, 0)
    """The binary places to which scores and basis are rounded, to make their product exact."""

    @cached_property
    def short(self) -> Array:
        return _short(self.short_maps, self.short_axes, self.step, self.scales)

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        maps = wavelet.inverse(self.long_maps, self.long_axes) * (self.step * 2.0 ** self.bits[0])
        scores = np.rint(maps, out=maps).reshape(len(maps), math.prod(maps.shape[1:]))
        basis = np.rint(self.short[1:] * 2.0 ** self.bits[1])
        # Sums of integers are exact in any order while they fit, and so do not depend on BLAS.
        dtype = np.float32 if _reach(scores, basis) < 2**24 else np.float64
        return scores.astype(dtype).T, (basis * 2.0 ** -sum(self.bits)).astype(dtype)

    def product(self, rows: slice) -> Array:
        """The prediction without the mean, exactly."""
        scores, basis = self._factors
        return np.dot(scores[rows], basis)

    def sections(self) -> list[Array]:
        masks = (sum(1 << axis for axis in axes) for axes in (self.long_axes, self.short_axes))
        return [
            np.array([round(self.step * 64), *masks, *self.bits]),
            streams.distances(self.scales),
            *streams.by_context(self.short_maps, self.short_axes),
            *streams.by_context(self.long_maps, self.long_axes),
        ]

    @classmethod
    def read(
        cls, sections: Iterator[Array], long: tuple[int, ...], short: tuple[int, ...]
    ) -> Prediction:
        step, *masks, score_bits, basis_bits = next(sections).tolist()
        long_axes, short_axes = (tuple(a for a in range(31) if mask >> a & 1) for mask in masks)
        scales = np.cumsum(next(sections))
        short_maps = streams.from_context(
            (len(scales), *short), short_axes, *(next(sections) for _ in range(4))
        )
        long_maps = streams.from_context(
            (len(scales) - 1, *long), long_axes, *(next(sections) for _ in range(4))
        )
        return cls(
            step / 64,
            long_axes,
            short_axes,
            scales,
            long_maps,
            short_maps,
            (score_bits, basis_bits),
        )


def _reach(scores: Array, basis: Array) -> float:
    """A bound on every partial sum of the product."""
    peak = np.maximum(scores.max(axis=1, initial=0), -scores.min(axis=1, initial=0))
    return float((peak[:, None] * np.abs(basis)).sum(axis=0).max())


def _scale(codes: Array) -> Array:
    return np.ldexp(_SCALE_STEPS + codes % _SCALE_STEPS, codes // _SCALE_STEPS - 2).astype(
        np.float64
    )


def _short(maps: Array, axes: tuple[int, ...], step: float, scales: Array) -> Array:
    return wavelet.inverse(maps, axes).reshape(len(maps), -1) * (step / _scale(scales))[:, None]


def _smooth_axes(maps: Array) -> tuple[int, ...]:
    """The axes along which neighbours are alike in one of the first maps."""
    maps = maps[:3] - maps[:3].mean(axis=tuple(range(1, maps.ndim)), keepdims=True)
    spread = np.square(maps).reshape(len(maps), math.prod(maps.shape[1:])).mean(axis=1)

    def smooth(axis: int) -> bool:
        jumps = np.square(np.diff(maps, axis=axis)).mean(axis=tuple(range(1, maps.ndim)))
        return bool((jumps < 1.2 * spread).any())

    return tuple(a for a in range(1, maps.ndim) if maps.shape[a] >= wavelet.SHORTEST and smooth(a))


def _own_basis(centred: Array, count: Count) -> Array:
    """The tile's leading components: `count`, or as many as could be worth their bits."""
    length, width = centred.shape
    values, vectors = np.linalg.eigh(np.dot(centred.T, centred).astype(np.float64))
    values, vectors = values[::-1] / length, vectors.T[::-1]
    if isinstance(count, float):
        count = int(np.searchsorted(np.cumsum(values), (count - 1e-12) * values.sum())) + 1
    elif not isinstance(count, int):
        # A flat run at the end of the spectrum is noise, which the residual holds more cheaply.
        ratio = np.sqrt(width / length)
        flat = (
            values[-1] * ((1 + ratio) / max(1 - ratio, 1e-3)) ** 2 * 1.1
            if ratio < 0.4 and width > 8
            else 0
        )
        count = int((values > max(flat, 0.002)).sum())
        count = width if count > 0.75 * width else count
    return vectors[:count]


def _slabs(centred: Array, long: tuple[int, ...]) -> Array:
    """Four slabs across the tile, side by side, as (long…, width): a sample that is a map too."""
    axis, whole = int(np.argmax(long)), centred.reshape(*long, -1)
    thickness = max(max(4 * centred.shape[1], 2**11) * long[axis] // len(centred), 64)
    if 8 * thickness > long[axis]:
        return whole
    starts = np.arange(1, 8, 2) * long[axis] // 8
    return whole.take(np.add.outer(starts, np.arange(thickness)).ravel(), axis)


def _candidates(centred: Array, request: Request) -> tuple[Array, Array]:
    """The directions that may be worth storing, and the norm of the tile's scores on each."""
    (length, width), basis = centred.shape, request.vectors
    some = (
        centred if request.thorough else centred[:: max(length // max(16 * width, 2**12), 1)].copy()
    )
    if basis is None:
        basis = np.zeros((0, width)) if request.count == 0 else _own_basis(some, request.count)
    scores = np.dot(basis.astype(centred.dtype), some.T)
    squares = np.einsum("ij,ij->i", scores, scores, dtype=np.float64)
    return basis, np.sqrt(squares * length / len(some))


def fit(
    centred: Array, mean: Array, long: tuple[int, ...], short: tuple[int, ...], request: Request
) -> Prediction:
    """Predict the matrix `mean + centred`. The request's `vectors` are for its short side."""
    (length, width), (basis, singular) = centred.shape, _candidates(centred, request)
    sizes = np.concatenate([[np.sqrt(length)], singular / 1.25])
    scales = np.rint(_SCALE_STEPS * np.log2(np.maximum(sizes, np.sqrt(width) * 2))).astype(int)
    short_maps = (np.vstack([mean, basis]) * _scale(scales)[:, None]).reshape(-1, *short)
    short_maps = wavelet.forward(short_maps, short_axes := _smooth_axes(short_maps))

    k, step, long_axes = 0, 1.0, tuple[int, ...]()
    if len(basis):
        basis = basis.astype(centred.dtype)
        some = centred.reshape(*long, width) if request.thorough else _slabs(centred, long)
        maps = np.dot(basis, some.reshape(-1, width).T).reshape(-1, *some.shape[:-1])
        if long_axes := _smooth_axes(maps):
            maps = wavelet.forward(maps, long_axes)
        k, step = search.choose(
            centred,
            basis,
            (maps.reshape(len(basis), -1), short_maps[1:].reshape(-1, width)),
            (bool(long_axes), bool(short_axes)),
            0.95 * request.capacity,
            isinstance(request.count, int | float) or request.vectors is not None,
            request.thorough,
        )
    scales, short_maps = scales[: k + 1], search.quantised(short_maps[: k + 1], step)
    stored = _short(short_maps, short_axes, step, scales)
    # Scores are fitted to the basis as stored, which takes up much of its rounding.
    solver = np.linalg.solve(np.dot(stored[1:], stored[1:].T) + 1e-9 * np.eye(k), stored[1:])
    scores = np.dot(solver.astype(centred.dtype), centred.T)
    scores += np.dot(solver, mean - stored[0]).astype(scores.dtype)[:, None]
    long_maps = search.quantised(wavelet.forward(scores.reshape(k, *long), long_axes), step)
    spread = float(np.sqrt(np.square(singular[:k]).sum() / length))
    bits = (3, int(np.log2(max(spread, np.sqrt(width)))) + 5)
    largest = max(np.abs(long_maps).max(initial=0), np.abs(short_maps).max())
    if not (largest < 2**31 and 4 * _reach(scores, stored[1:]) * 2.0 ** sum(bits) < 2**53):
        raise OverflowError
    long_maps, short_maps = long_maps.astype(np.int32), short_maps.astype(np.int32)
    return Prediction(step, long_axes, short_axes, scales, long_maps, short_maps, bits)
