"""The values that a piece can come back as: a centre plus steps of twice the bound, within a range.

A value is *odd* if it cannot be put on the lattice: infinite, or too far from the centre.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.codec.fields import Fields, numbers, plain
from streampca.kernels.buffers import Array, result_dtype

_FARTHEST_STEPS = 2.0**29
"""From the centre. A residual must fit in 32 bits."""
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2.0**-21, 2.0**-49
"""The relative error of decoding a value in float32 and in float64: a few roundings of each."""
_SINGLE_STEPS, _SINGLE_WHOLES = 2**13, 2**20
"""float32, twice as fast, serves up to so many bounds, or for whole numbers up to this size."""
_SINGLE_RANGE, _HUGE = 1e20, 1e300
"""Sizes that leave float32, and float64, room for sums and products."""
_MOST_ODD, _MOST_ODD_BY_COLUMN = 0.02, 0.3
"""With a larger share of odd values, a piece is stored exactly."""


@dataclass(frozen=True)
class Lattice:
    """Each array is a matrix of one number, or of one for each row or for each column."""

    whole: bool
    """Whether all values are whole numbers."""
    centre: Array
    step: Array
    """Its dtype is that of all sums."""
    low: Array
    """Of the values, and in their dtype."""
    high: Array

    @property
    def snaps(self) -> bool:
        """Whether every prediction is rounded, so that whole numbers come back exactly."""
        return self.whole and bool((self.step == 1).all())

    def of_rows(self, rows: slice) -> Lattice:
        if len(self.step) == 1:
            return self
        return Lattice(
            self.whole, *(x[rows] for x in (self.centre, self.step, self.low, self.high))
        )

    def steps(self, values: Array) -> Array:
        steps = np.subtract(values, self.centre, dtype=self.step.dtype)
        steps /= self.step
        return steps

    def values(self, steps: Array, out: Array) -> Array:
        """`steps` is overwritten."""
        steps *= self.step
        steps += self.centre
        steps = np.rint(steps, out=steps) if self.whole else steps
        np.clip(steps, self.low.astype(steps.dtype), self.high.astype(steps.dtype), out=steps)
        np.copyto(out, steps, casting="unsafe")
        return out

    def written(self) -> bytes:
        head = numbers(self.whole, self.step.itemsize // 8, *self.step.shape)
        return head + b"".join(map(plain, (self.centre, self.step, self.low, self.high)))

    @classmethod
    def read(cls, fields: Fields, matrix: tuple[int, int], dtype: np.dtype) -> Lattice:
        whole, sums = bool(fields.number(1)), ("f4", "f8")[fields.number(1)]
        shape = tuple(n if fields.number(n, 1) > 1 else 1 for n in matrix)
        return cls(whole, *(fields.plain(each, shape) for each in (sums, sums, dtype, dtype)))


def _is_whole(values: Array) -> bool:
    """Gaps do not count against it."""
    parts = np.array_split(values.ravel(), values.size // 2**16 + 1)
    return not any((np.abs(np.rint(part) - part) > 0).any() for part in parts)


def _median(values: Array, axis: int | None) -> Array:
    """Of a sample: one of its values, whatever spikes or gaps it holds."""
    along = values.reshape(-1, 1) if axis is None else np.moveaxis(values, axis, 0)
    some = along[:: len(along) // (1021 if axis is None else 61) + 1]
    some = some if np.isfinite(some).any(axis=0).all() else along
    ordered = np.sort(np.where(np.isfinite(some), some, np.nan).astype(np.float64), axis=0)
    middle = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
    found = np.nan_to_num(np.take_along_axis(ordered, middle[None], axis=0))
    return found.T if axis else found


def ends_of(values: Array, axis: int | None = None) -> tuple[Array, Array]:
    """The least and the greatest, gaps aside."""
    least, most = values.min(axis, keepdims=True), values.max(axis, keepdims=True)
    if np.isnan(least).any():
        least, most = (each.reduce(values, axis, keepdims=True) for each in (np.fmin, np.fmax))
    return least, most


def _single_serves(size: Array, bound: Array, whole: bool) -> bool:
    """Whether float32's rounding is a small part of the bound."""
    if whole and not np.floor(bound).any():
        return bool((size < _SINGLE_WHOLES).all())
    in_range = (bound > 1 / _SINGLE_RANGE) & (size < _SINGLE_RANGE)
    return bool(((size < _SINGLE_STEPS * bound) & in_range).all())


def lattice_for(values: Array, dtype: np.dtype, bound: Array) -> tuple[Lattice, Array] | None:
    """For a matrix of this `dtype`, with NaN for what is set aside: its lattice, and the flat
    places of its odd values. None if there are too many."""
    axis, floats = None if bound.size == 1 else int(len(bound) > 1), dtype.kind == "f"
    whole_step = 2 * np.floor(bound) + 1  # Whole numbers that differ by less than 1 are equal.
    some = values.ravel()[:: values.size // 1021 + 1]
    whole = not floats or bool(
        (whole_step >= 2 * bound).any() and _is_whole(some) and _is_whole(values)
    )
    step, centre = whole_step if whole else 2 * bound, _median(values, axis)

    # Beyond `limit` the dtype is too coarse to land within the bound.
    eps = float(np.finfo(dtype if floats else np.float64).eps)
    exact_to = 1 / eps if (whole_step == 1).all() else 0.1 / _DOUBLE_ROUNDING
    limit = np.minimum(
        min(1 / eps, exact_to) if whole else bound / max(eps, _DOUBLE_ROUNDING), _HUGE
    )
    lowest = np.maximum(-limit, centre - step * _FARTHEST_STEPS)
    highest = np.minimum(limit, centre + step * _FARTHEST_STEPS)
    (low, high), odd = ends_of(values, axis), np.zeros(0, int)
    if ((low < lowest) | (high > highest)).any():
        outside = (values < lowest) | (values > highest)
        odd = np.flatnonzero(outside)
        if len(odd) > values.size * (_MOST_ODD if axis is None else _MOST_ODD_BY_COLUMN):
            return None
        low, high = ends_of(np.where(outside, np.nan, values), axis)
    low, high = np.nan_to_num(low), np.nan_to_num(high)
    centre = np.clip(centre, low, high)

    size = np.maximum(-low.astype(np.float64), high) + bound
    single = result_dtype(dtype) == np.float32 and _single_serves(size, bound, whole)
    if not (whole and (step == 1).all()):  # Leave room for the last roundings.
        rounding = max(0 if whole else eps, _SINGLE_ROUNDING if single else _DOUBLE_ROUNDING)
        step = (
            step - size * rounding - float(np.finfo(dtype if floats else float).smallest_subnormal)
        )
    step = np.where(step > 0, np.minimum(step, _HUGE), 1.0)
    sums = np.float32 if single else np.float64
    lattice = Lattice(
        whole, centre.astype(sums), step.astype(sums), *(x.astype(dtype) for x in (low, high))
    )
    return lattice, odd
