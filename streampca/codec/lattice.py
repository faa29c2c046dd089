"""The values that a tile can come back as: a centre plus whole steps of twice the bound.

A value is *odd* if it cannot be put on the lattice: NaN, infinite, or too far from the centre.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from streampca.codec.prediction import Prediction
from streampca.kernels.buffers import Array, cached_rows, each_row, result_dtype, row_sums, runs

_FARTHEST_STEPS = 2.0**30
"""From the centre. A residual must fit in 32 bits."""
_EXACT_WHOLES = 2**53
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2.0**-21, 2.0**-49
"""The relative error of decoding a value in float32 and in float64: a few roundings of each."""
_SINGLE_STEPS, _SINGLE_WHOLES = 2**13, 2**20
"""float32, twice as fast, serves up to so many bounds, or for whole numbers up to this size."""
_SINGLE_RANGE, _HUGE = 1e20, 1e300
"""Sizes that leave float32, and float64, room for sums and products."""
_MOST_ODD, _MOST_ODD_BY_COLUMN = 0.02, 0.3
"""With a larger share of values that are too far off, a tile is stored exactly."""
_SINGLE_SPREAD = 2**9
"""Steps. Up to this spread, the components of a tile are found in float32."""


@dataclass(frozen=True)
class TileShape:
    """A tile's shape along its samples and its features.

    It is coded *upright*: its longer side makes the rows, and its shorter side the columns.
    """

    samples: tuple[int, ...]
    features: tuple[int, ...]

    @property
    def matrix(self) -> tuple[int, int]:
        return math.prod(self.samples), math.prod(self.features)

    @property
    def turned(self) -> bool:
        return math.prod(self.samples) < math.prod(self.features)

    @property
    def long(self) -> tuple[int, ...]:
        return self.features if self.turned else self.samples

    @property
    def short(self) -> tuple[int, ...]:
        return self.samples if self.turned else self.features

    def upright(self, matrix: Array) -> Array:
        """It also undoes itself."""
        return matrix.T if self.turned else matrix


@dataclass(frozen=True)
class Lattice:
    """How a prediction and a residual, both in steps, make a value."""

    whole: bool
    """Whether all values are whole numbers."""
    centre: Array
    """Upright: one number, or one per feature."""
    step: Array
    """Shaped like `centre`. Its dtype is that of all sums."""
    dtype: np.dtype
    """Of the values."""

    def centre_of(self, rows: slice) -> Array:
        return self.centre if len(self.centre) == 1 else self.centre[rows]

    def step_of(self, rows: slice) -> Array:
        return self.step if len(self.step) == 1 else self.step[rows]

    def predicted(self, prediction: Prediction, rows: slice) -> Array:
        """Some rows, in the data's units."""
        step = self.step_of(rows)
        values = prediction.product(rows).astype(step.dtype, copy=False)
        values *= step
        means = prediction.mean * step + self.centre_of(rows)
        each_row(np.add, values, means.astype(step.dtype), values)
        return np.rint(values, out=values) if self.whole else values

    def decode(self, predicted: Array, residual: Array, rows: slice, out: Array) -> None:
        """Write the values of some rows to `out`. `predicted` is overwritten."""
        step = self.step_of(rows)
        predicted += np.multiply(residual, step, dtype=step.dtype, casting="unsafe")
        if self.dtype.kind == "b":
            np.clip(predicted, 0, 1, out=predicted)
        elif self.dtype.kind != "f":
            held = np.iinfo(self.dtype)
            low, high = max(held.min, -_EXACT_WHOLES), min(held.max, _EXACT_WHOLES)
            np.clip(predicted, low, high, out=predicted)
        np.copyto(out, predicted, casting="unsafe")


def _is_whole(values: Array) -> bool:
    """Gaps do not count against it."""
    return not (np.abs(np.rint(values) - values) > 0).any()


def _median(some: Array) -> Array:
    """Of each column: one of its values, whatever spikes or gaps it holds."""
    ordered = np.sort(np.where(np.isfinite(some), some, np.nan).astype(np.float64), axis=0)
    middle = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
    return np.nan_to_num(np.take_along_axis(ordered, middle[None], axis=0)[0])


class _Usual(NamedTuple):
    size: Array
    """The largest of the values that are not odd."""
    odd: Array | None


def _usual(values: Array, low: Array, high: Array, axis: int | None) -> _Usual | None:
    """Of the values between the limits. None if too many are outside."""
    least, odd = values.min(axis), None
    if np.isnan(least).any():
        least, odd = np.fmin.reduce(values, axis), np.isnan(values)
    least, most = least.astype(np.float64), np.fmax.reduce(values, axis).astype(np.float64)
    if not ((least < low) | (most > high)).any():
        return _Usual(np.nan_to_num(np.maximum(-least, most)), odd)
    outside = (values < low) | (values > high)
    allowed = _MOST_ODD if axis is None else _MOST_ODD_BY_COLUMN
    if np.count_nonzero(outside) > values.size * allowed:
        return None
    odd = outside if odd is None else odd | outside
    return _Usual(np.abs(np.where(odd, 0, values), dtype=np.float64).max(axis), odd)


def _single_serves(size: Array, bound: Array, whole: bool) -> bool:
    """Whether float32's rounding is a small part of the bound."""
    if whole:
        return bool((size < _SINGLE_WHOLES).all())
    in_range = (bound > 1 / _SINGLE_RANGE) & (size < _SINGLE_RANGE)
    return bool(((size < _SINGLE_STEPS * bound) & in_range).all())


def lattice_for(
    values: Array, bound: Array, shape: TileShape
) -> tuple[Lattice, Array | None] | None:
    """For a tile (samples, features): its lattice, and its odd values. None if too many are."""
    by_column, floats = bound.size > 1, values.dtype.kind == "f"
    some_rows = values[:: max(len(values) // 64, 1)]
    whole_step = 2 * np.floor(bound) + 1  # Whole numbers that differ by less than 1 are equal.
    whole = not floats or bool(
        (whole_step >= 2 * bound).any() and _is_whole(some_rows) and _is_whole(values)
    )
    step = whole_step if whole else 2 * bound
    some_values = some_rows[:, :: max(some_rows.size // 1024, 1)].reshape(-1, 1)
    centre = _median(some_rows if by_column else some_values)

    # Beyond `limit` the dtype is too coarse to land within the bound.
    eps = float(np.finfo(values.dtype if floats else np.float64).eps)
    limit = np.minimum(1 / eps if whole else bound / max(eps, _DOUBLE_ROUNDING), _HUGE)
    low = np.maximum(-limit, centre - step * _FARTHEST_STEPS)
    high = np.minimum(limit, centre + step * _FARTHEST_STEPS)
    if (usual := _usual(values, low, high, 0 if by_column else None)) is None:
        return None

    size = np.maximum(usual.size, np.abs(centre)) + bound
    single = result_dtype(values.dtype) == np.float32 and _single_serves(size, bound, whole)
    if not whole:  # Leave room for the last roundings.
        rounding = max(eps, _SINGLE_ROUNDING if single else _DOUBLE_ROUNDING)
        step = step - size * rounding - float(np.finfo(values.dtype).smallest_subnormal)
    step = np.where(step > 0, np.minimum(step, _HUGE), 1.0)
    centre, step = (shape.upright(x.reshape(1, -1)) for x in np.broadcast_arrays(centre, step))
    step = step.astype(np.float32 if single else np.float64)
    return Lattice(whole, centre, step, values.dtype), usual.odd


def _smooth_over(centred: Array, odd: Array, long: tuple[int, ...], alike: bool) -> None:
    """Odd values take their row's mean, if its values are `alike`; a blank row the nearest row."""
    blank, width = odd.all(axis=1), odd.shape[1]
    scattered = np.count_nonzero(odd) > np.count_nonzero(blank) * width
    if scattered or blank.all():
        np.putmask(centred, odd, 0)
        if alike and width > 1:
            known = np.maximum(width - np.count_nonzero(odd, axis=1), 1)
            row_means = (row_sums(centred) / known).astype(centred.dtype)
            np.copyto(centred, row_means[:, None], where=odd)
    if blank.any() and not blank.all():
        nearest = scipy.ndimage.distance_transform_edt(
            blank.reshape(long), return_distances=False, return_indices=True
        )
        nearest_rows = np.ravel_multi_index(nearest, long).ravel()
        centred[blank] = centred[nearest_rows[blank]]


class InSteps(NamedTuple):
    """An upright tile, in steps from the centre."""

    centred: Array
    """Without its column means, and with odd values smoothed over."""
    mean: Array

    @property
    def spread(self) -> float:
        return float(max(self.centred.max(), -self.centred.min()))


def in_steps(values: Array, odd: Array | None, lattice: Lattice, long: tuple[int, ...]) -> InSteps:
    # A sample's mean is taken out first, so that float32 can hold what is left.
    some = slice(None, None, max(len(values) // 256, 1))
    sample = (values[some] - lattice.centre_of(some)) / lattice.step_of(some)
    sample = sample if odd is None else np.where(odd[some], 0, sample)
    rough_mean = sample.mean(axis=0)
    single = float(np.abs(sample - rough_mean).max()) < _SINGLE_SPREAD

    centred: Array = np.empty(values.shape, np.float32 if single else np.float64)
    for rows in runs(len(values), cached_rows(values.shape[1])):
        step = lattice.step_of(rows)
        middle = (lattice.centre_of(rows) + rough_mean * step).astype(step.dtype)
        piece = np.empty(values[rows].shape, np.result_type(values, step))
        each_row(np.subtract, values[rows], middle, piece)
        np.multiply(piece, 1 / step, out=centred[rows], casting="unsafe")
    if odd is not None:
        _smooth_over(centred, odd, long, alike=lattice.centre.size == 1)
    rest_of_mean = np.dot(np.full(len(values), 1 / len(values), centred.dtype), centred)
    each_row(np.subtract, centred, rest_of_mean, centred)
    return InSteps(centred, rough_mean + rest_of_mean)
