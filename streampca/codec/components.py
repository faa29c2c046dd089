"""The encoder's side of a `Prediction`: finding a tile's components, and quantising their maps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streampca.codec import search, wavelet
from streampca.codec.lattice import InSteps, TileShape
from streampca.codec.prediction import SCALE_STEPS, Prediction, largest_sum, scale_of, short_rows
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
_SCORE_BITS, _SPARE_BASIS_BITS = 3, 5
"""Rounding to these binary places moves the product by a small part of a step."""


@dataclass(frozen=True)
class Request:
    """What the encoder of a tile is asked for."""

    bound: Array
    """One for the tile, or one per feature."""
    capacity: int
    """The most integers that the tile's codes may take."""
    count: Count = None
    vectors: Array | None = None
    """(k, features) in the data's units: the directions to use."""
    thorough: bool = False
    """Search longer, as small data can afford."""


def _smooth_axes(maps: Array) -> tuple[int, ...]:
    """The axes along which neighbours are alike in one of the first three maps."""
    within = tuple(range(1, maps.ndim))
    first = maps[:3] - maps[:3].mean(axis=within, keepdims=True)
    variance = np.square(first).reshape(len(first), math.prod(first.shape[1:])).mean(axis=1)

    def smooth(axis: int) -> bool:
        jumps = np.square(np.diff(first, axis=axis)).mean(axis=within)
        return bool((jumps < _SMOOTH_BELOW * variance).any())

    return tuple(axis for axis in within if maps.shape[axis] >= wavelet.SHORTEST and smooth(axis))


def _noise_edge(least: float, length: int, width: int) -> float:
    """The largest eigenvalue of white noise whose least is given, and a tenth (Marchenko–Pastur).

    A flat run at the end of the spectrum is noise, which the residual holds more cheaply. It can be
    told only with enough columns, and with many more rows.
    """
    ratio = np.sqrt(width / length)
    if ratio >= 0.4 or width <= 8:
        return 0.0
    return least * ((1 + ratio) / (1 - ratio)) ** 2 * 1.1


def _own_basis(centred: Array, count: Count) -> Array:
    """The tile's leading components: `count`, or as many as could be worth their bits."""
    length, width = centred.shape
    values, vectors = np.linalg.eigh(np.dot(centred.T, centred).astype(np.float64))
    values, vectors = values[::-1] / length, vectors.T[::-1]
    if isinstance(count, float):
        count = count_for_share(values, count, values.sum())
    elif not isinstance(count, int):
        least = max(_noise_edge(values[-1], length, width), _LEAST_VARIANCE)
        count = int((values > least).sum())
        count = width if count > _NEARLY_ALL * width else count
    return vectors[:count]


def _candidates(centred: Array, request: Request) -> tuple[Array, Array]:
    """The directions that may be worth storing, and the norm of the tile's scores on each."""
    length, width = centred.shape
    enough_rows = max(16 * width, 2**12)
    some = centred if request.thorough else centred[:: max(length // enough_rows, 1)].copy()
    basis = request.vectors
    if basis is None:
        basis = np.zeros((0, width)) if request.count == 0 else _own_basis(some, request.count)
    scores = np.dot(basis.astype(centred.dtype), some.T)
    squares = np.einsum("ij,ij->i", scores, scores, dtype=np.float64)
    return basis, np.sqrt(squares * length / len(some))


def _slabs(whole: Array) -> Array:
    """Of a tile (long…, width): four slabs across it, side by side. A sample that is a map too."""
    *long, width = whole.shape
    axis, enough_rows = int(np.argmax(long)), max(4 * width, 2**11)
    thickness = max(enough_rows * long[axis] // math.prod(long), 64)
    if 8 * thickness > long[axis]:
        return whole
    starts = np.arange(1, 8, 2) * long[axis] // 8
    return whole.take(np.add.outer(starts, np.arange(thickness)).ravel(), axis)


def _scale_codes(norms: Array, length: int, width: int) -> Array:
    """For the mean and each direction: a scale as large as its weight in the product."""
    weights = np.concatenate([[np.sqrt(length)], norms / _BASIS_COARSER])
    least = np.sqrt(width) * 2  # Or a direction of unit length would round to nothing.
    return np.rint(SCALE_STEPS * np.log2(np.maximum(weights, least))).astype(int)


def _choose(
    centred: Array, long: tuple[int, ...], basis: Array, short: search.Maps, request: Request
) -> tuple[search.Choice, tuple[int, ...]]:
    """The count and the step, and the axes along which the score maps are smooth."""
    basis, whole = basis.astype(centred.dtype), centred.reshape(*long, -1)
    some = whole if request.thorough else _slabs(whole)
    maps = np.dot(basis, some.reshape(-1, whole.shape[-1]).T).reshape(-1, *some.shape[:-1])
    if axes := _smooth_axes(maps):
        maps = wavelet.forward(maps, axes)
    choice = search.choose(
        centred,
        basis,
        search.Maps(maps.reshape(len(basis), -1), bool(axes)),
        short,
        room=0.95 * request.capacity,  # The search only estimates.
        fixed=isinstance(request.count, int | float) or request.vectors is not None,
        thorough=request.thorough,
    )
    return choice, axes


def _scores_for(stored: Array, tile: InSteps) -> Array:
    """(k, long) fitted to the mean and basis as stored, which takes up much of their rounding."""
    mean, basis = stored[0], stored[1:]
    solver = np.linalg.solve(np.dot(basis, basis.T) + 1e-9 * np.eye(len(basis)), basis)
    scores = np.dot(solver.astype(tile.centred.dtype), tile.centred.T)
    scores += np.dot(solver, tile.mean - mean).astype(scores.dtype)[:, None]
    return scores


def predict(tile: InSteps, shape: TileShape, request: Request) -> Prediction:
    """The request's `vectors` are for the short side. `OverflowError` means no codes hold it."""
    length, width = tile.centred.shape
    basis, norms = _candidates(tile.centred, request)
    scales = _scale_codes(norms, length, width)
    short_maps = np.vstack([tile.mean, basis]) * scale_of(scales)[:, None]
    short_maps = short_maps.reshape(-1, *shape.short)
    short_axes = _smooth_axes(short_maps)
    short_maps = wavelet.forward(short_maps, short_axes)

    k, step, long_axes = 0, 1.0, tuple[int, ...]()
    if len(basis):
        basis_maps = search.Maps(short_maps[1:].reshape(-1, width), bool(short_axes))
        choice, long_axes = _choose(tile.centred, shape.long, basis, basis_maps, request)
        k, step = choice.k, choice.step
    scales, short_maps = scales[: k + 1], search.quantised(short_maps[: k + 1], step)
    stored = short_rows(short_maps, short_axes, step, scales)
    scores = _scores_for(stored, tile)
    long_maps = search.quantised(wavelet.forward(scores.reshape(k, *shape.long), long_axes), step)

    usual_scores = float(np.sqrt(np.square(norms[:k]).sum() / length))
    basis_bits = int(np.log2(max(usual_scores, np.sqrt(width)))) + _SPARE_BASIS_BITS
    largest_code = max(np.abs(long_maps).max(initial=0), np.abs(short_maps).max())
    largest_whole = largest_sum(scores, stored[1:]) * 2.0 ** (_SCORE_BITS + basis_bits)
    if not (largest_code < 2**31 and 4 * largest_whole < 2**53):
        raise OverflowError
    long_maps, short_maps = long_maps.astype(np.int32), short_maps.astype(np.int32)
    return Prediction(
        step, long_axes, short_axes, scales, long_maps, short_maps, _SCORE_BITS, basis_bits
    )
