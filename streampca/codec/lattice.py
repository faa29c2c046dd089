"""The values that a tile can come back as: a centre plus whole steps of twice the bound."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.ndimage

from streampca.codec.prediction import Prediction
from streampca.kernels.buffers import Array, cached_rows, each_row, result_dtype, row_sums, runs


@dataclass(frozen=True)
class Shape:
    """A tile's shape along its samples and its features. The longer side makes the rows."""

    samples: tuple[int, ...]
    features: tuple[int, ...]

    @property
    def matrix(self) -> tuple[int, int]:
        return math.prod(self.samples), math.prod(self.features)

    @property
    def turned(self) -> bool:
        return self.matrix[0] < self.matrix[1]

    @property
    def sides(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (self.features, self.samples) if self.turned else (self.samples, self.features)

    def upright(self, matrix: Array) -> Array:
        return matrix.T if self.turned else matrix


@dataclass(frozen=True)
class Lattice:
    """How a prediction and a residual, both in steps, make a value."""

    whole: bool
    centre: Array
    step: Array
    """Like `centre`: one number, or one per feature, upright. Its dtype is that of all sums."""
    dtype: np.dtype[Any]

    def part(self, rows: slice) -> tuple[Array, Array]:
        if len(self.step) == 1:
            return self.centre, self.step
        return self.centre[rows], self.step[rows]

    def base(self, found: Prediction, rows: slice) -> Array:
        centre, step = self.part(rows)
        base = found.product(rows).astype(step.dtype, copy=False)
        base *= step
        each_row(np.add, base, (found.short[0] * step + centre).astype(step.dtype), base)
        return np.rint(base, out=base) if self.whole else base

    def values(self, base: Array, residual: Array, rows: slice, out: Array) -> None:
        step = self.part(rows)[1]
        base += np.multiply(residual, step, dtype=step.dtype, casting="unsafe")
        if self.dtype.kind != "f":
            held = np.iinfo(self.dtype) if self.dtype.kind != "b" else None
            low, high = (held.min, held.max) if held else (0, 1)
            np.clip(base, max(low, -(2**53)), min(high, 2**53), out=base)
        np.copyto(out, base, casting="unsafe")


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or not (np.abs(np.rint(values) - values) > 0).any()


def _median(some: Array) -> Array:
    """Of each column: one of its values, whatever spikes or gaps it holds."""
    ordered = np.sort(np.where(np.isfinite(some), some, np.nan).astype(np.float64), axis=0)
    middle = np.count_nonzero(ordered == ordered, axis=0) // 2
    return np.nan_to_num(np.take_along_axis(ordered, middle[None], axis=0)[0])


def _usual_size(
    values: Array, low: Array, high: Array, axis: int | None
) -> tuple[Array, Array | None] | None:
    """The largest size within the limits, and which values are odd. None if too many are."""
    least, odd = values.min(axis), None
    if np.isnan(least).any():
        least, odd = np.fmin.reduce(values, axis), np.isnan(values)
    least, most = least.astype(np.float64), np.fmax.reduce(values, axis).astype(np.float64)
    if ((least < low) | (most > high)).any():
        outside = (values < low) | (values > high)
        if np.count_nonzero(outside) > values.size * (0.02 if axis is None else 0.3):
            return None
        odd = outside if odd is None else odd | outside
        return np.abs(np.where(odd, 0, values), dtype=np.float64).max(axis), odd
    return np.nan_to_num(np.maximum(-least, most)), odd


def lattice_for(values: Array, bound: Array, shape: Shape) -> tuple[Lattice, Array | None] | None:
    """The lattice, and where values are too odd for it. None if too many are."""
    axis, floats = (0 if bound.size > 1 else None), values.dtype.kind == "f"
    some = values[:: max(len(values) // 64, 1)]
    step = 2 * np.floor(bound) + 1
    whole = not floats or bool((step >= 2 * bound).any() and _is_whole(some) and _is_whole(values))
    step = step if whole else 2 * bound
    centre = _median(some[:, :: max(some.size // 1024, 1)].reshape(-1, 1) if axis is None else some)
    # Beyond `limit` the dtype is too coarse to land within the bound.
    eps = float(np.finfo(values.dtype).eps) if floats else 2.0**-52
    limit = np.minimum(1 / eps if whole else bound / max(eps, 2.0**-49), 1e300)
    low = np.maximum(-limit, centre - step * 2.0**30)
    high = np.minimum(limit, centre + step * 2.0**30)
    if (usual := _usual_size(values, low, high, axis)) is None:
        return None
    size = np.maximum(usual[0], np.abs(centre)) + bound
    # float32 is twice as fast, and serves where its rounding is a small part of the bound.
    fine = size < 2**20 if whole else (size < 2**13 * bound) & (bound > 1e-20) & (size < 1e20)
    single = result_dtype(values.dtype) == np.float32 and fine.all()
    if not whole:  # Leave room for the last roundings.
        tiny = float(np.finfo(values.dtype).smallest_subnormal)
        step = step - size * max(eps, 2.0**-21 if single else 2.0**-49) - tiny
    step = np.where(step > 0, np.minimum(step, 1e300), 1.0)
    centre, step = (shape.upright(x.reshape(1, -1)) for x in np.broadcast_arrays(centre, step))
    return Lattice(whole, centre, step.astype("f4" if single else "f8"), values.dtype), usual[1]


def _smooth_over(centred: Array, odd: Array, long: tuple[int, ...], alike: bool) -> None:
    """Odd values take their row's mean, if its values are `alike`; a blank row the nearest row."""
    blank = odd.all(axis=1)
    if blank.all() or np.count_nonzero(odd) > np.count_nonzero(blank) * odd.shape[1]:
        np.putmask(centred, odd, 0)
        if alike and odd.shape[1] > 1:
            known = np.maximum(odd.shape[1] - np.count_nonzero(odd, axis=1), 1)
            np.copyto(
                centred, (row_sums(centred) / known).astype(centred.dtype)[:, None], where=odd
            )
    if blank.any() and not blank.all():
        nearest = scipy.ndimage.distance_transform_edt(
            blank.reshape(long), return_distances=False, return_indices=True
        )
        centred[blank] = centred[np.ravel_multi_index(nearest, long).ravel()[blank]]


def in_steps(
    values: Array, odd: Array | None, lattice: Lattice, long: tuple[int, ...]
) -> tuple[Array, Array, float]:
    """The upright tile in steps, without its column means and with odd values smoothed over."""
    some = slice(None, None, max(len(values) // 256, 1))
    centre, step = lattice.part(some)
    sample = (values[some] - centre) / step
    sample = sample if odd is None else np.where(odd[some], 0, sample)
    mean = sample.mean(axis=0)
    size = float(np.abs(sample - mean).max())
    centred: Array = np.empty(values.shape, np.float32 if size < 2**9 else np.float64)
    for rows in runs(len(values), cached_rows(values.shape[1])):
        centre, step = lattice.part(rows)
        middle, piece = (centre + mean * step).astype(step.dtype), values[rows]
        piece = each_row(
            np.subtract, piece, middle, np.empty(piece.shape, np.result_type(piece, step))
        )
        np.multiply(piece, 1 / step, out=centred[rows], casting="unsafe")
    if odd is not None:
        _smooth_over(centred, odd, long, lattice.centre.size == 1)
    rest = np.dot(np.full(len(values), 1 / len(values), centred.dtype), centred)
    each_row(np.subtract, centred, rest, centred)
    return centred, mean + rest, float(max(centred.max(), -centred.min()))
