"""One tile of values to integers and back, within a bound. `docs/format.md` specifies the result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.ndimage

from streampca.codec import prediction, streams
from streampca.codec.prediction import Prediction, Request
from streampca.kernels.buffers import Array, cached_rows, runs

EXACT, REAL, WHOLE = 0, 1, 2
"""Bit patterns; floats within a bound; whole numbers, within a bound or exact."""
_MOST_STEPS = 2.0**22
"""The farthest from the centre, in steps, that components are used."""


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


def capacity(cells: int, dtype: np.dtype[Any], share: float) -> int:
    """Integers set aside for a tile whose maps are to take up to `share` of its size."""
    return int(cells * max(dtype.itemsize // 4, 1.25 + share)) + 1024


def _words(values: Array) -> Array:
    """Bit patterns as 32-bit integers; for 64-bit values, all high words and then all low."""
    signed = np.ascontiguousarray(values).view(f"i{values.dtype.itemsize}").ravel()
    return (
        np.concatenate([signed >> 32, signed]).astype(np.int32) if signed.itemsize == 8 else signed
    )


def _from_words(words: Array, dtype: Any) -> Array:
    if (size := np.dtype(dtype).itemsize) == 8:
        high, low = words.astype(np.int64).reshape(2, -1)
        words = high << 32 | low & 0xFFFFFFFF
    return words.astype(f"i{size}").view(dtype)


def _exact(values: Array) -> Array:
    """Each feature's first sample, then its differences from it or from the sample before."""
    bits = np.ascontiguousarray(values.T).view(f"i{values.dtype.itemsize}")
    steps = np.diff(bits, axis=1, prepend=bits.dtype.type(0))
    some = slice(None, None, max(len(bits) // 16, 1))
    spread = (bits[some] - bits[some, bits.shape[1] // 2, None], steps[some])
    plain, stepped = (np.log2(np.abs(x.astype(np.float64)) + 1).mean() for x in spread)
    return streams.joined(
        [np.array([EXACT, stepped < plain - 1]), _words(steps if stepped < plain - 1 else bits)]
    )


@dataclass(frozen=True)
class _Grid:
    """How a prediction and a residual, both in steps, make a value."""

    whole: bool
    centre: Array
    step: Array
    """Like `centre`: one number, or one per feature, upright."""
    dtype: np.dtype[Any]

    def part(self, rows: slice) -> tuple[Array, Array]:
        return tuple(x[rows] if len(x) > 1 else x for x in (self.centre, self.step))  # type: ignore[return-value]

    def base(self, found: Prediction, rows: slice) -> Array:
        centre, step = self.part(rows)
        base = np.multiply(found.product(rows), step, dtype=np.float64)
        base += found.short[0] * step + centre
        return np.rint(base, out=base) if self.whole else base

    def values(self, base: Array, residual: Array, rows: slice, out: Array) -> None:
        base += residual * self.part(rows)[1]
        if self.dtype.kind != "f":
            low, high = (
                (0, 1)
                if self.dtype.kind == "b"
                else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            )
            np.clip(base, max(low, -(2**53)), min(high, 2**53), out=base)
        np.copyto(out, base, casting="unsafe")


def _grid(values: Array, bound: Array, shape: Shape) -> tuple[_Grid, Array | None] | None:
    """The grid, and where values are too odd for it. None if too many are."""
    axis, floats = (0 if bound.size > 1 else None), values.dtype.kind == "f"
    some = values[:: max(len(values) // 64, 1)]
    whole = not floats or bool(
        (np.rint(some) == some)[~np.isnan(some)].all()
        and (np.rint(values) == values)[~np.isnan(values)].all()
    )
    eps = float(np.finfo(values.dtype).eps) if floats else 2.0**-52
    step = 2 * np.floor(bound) + 1 if whole else 2 * bound
    if whole and floats and (step < 2 * bound).all():
        whole, step = False, 2 * bound
    # A median that is one of the values, whatever spikes or gaps the sample holds.
    some = some[:, :: max(some.size // 1024, 1)].reshape(-1, 1) if axis is None else some
    ordered = np.sort(np.where(np.isfinite(some), some, np.nan).astype(np.float64), axis=0)
    middle = np.count_nonzero(ordered == ordered, axis=0) // 2
    centre = np.nan_to_num(np.take_along_axis(ordered, middle[None], axis=0)[0])
    # Beyond `limit` the dtype is too coarse to land within the bound.
    limit = np.minimum(1 / eps if whole else bound / max(eps, 2.0**-49), 1e300)
    low, high = (
        np.maximum(-limit, centre - step * 2.0**30),
        np.minimum(limit, centre + step * 2.0**30),
    )
    least, most, odd = (
        values.min(axis).astype(np.float64),
        values.max(axis).astype(np.float64),
        None,
    )
    if not ((least >= low) & (most <= high)).all():
        odd = ~((values >= low) & (values <= high))
        if np.count_nonzero(odd & (values == values)) > values.size * (
            0.02 if axis is None else 0.3
        ):
            return None
        usual = np.where(odd, centre, values)
        least, most = usual.min(axis), usual.max(axis)
    if not whole:  # Leave room for the last rounding, to the dtype.
        tiny = float(np.finfo(values.dtype).smallest_subnormal)
        step = step - (np.maximum(-least, most) + bound) * max(eps, 2.0**-49) - tiny
    step = np.where(step > 0, np.minimum(step, 1e300), 1.0)
    return _Grid(
        whole,
        *(shape.upright(x.reshape(1, -1)) for x in np.broadcast_arrays(centre, step)),
        values.dtype,
    ), odd


def _centred(
    values: Array, odd: Array | None, grid: _Grid, long: tuple[int, ...]
) -> tuple[Array, Array, float]:
    """The upright tile in steps, without its column means and with odd values smoothed over."""
    some = slice(None, None, max(len(values) // 256, 1))
    centre, step = grid.part(some)
    sample = (values[some] - centre) / step
    sample = sample if odd is None else np.where(odd[some], 0, sample)
    mean = sample.mean(axis=0)
    size = float(np.abs(sample - mean).max())
    centred = np.empty(values.shape, np.float32 if size < 2**9 else np.float64)
    for rows in runs(len(values), cached_rows(values.shape[1])):
        centre, step = grid.part(rows)
        piece = values[rows] - (centre + mean * step)
        np.multiply(piece, 1 / step, out=centred[rows], casting="unsafe")
    if odd is not None:
        centred[odd] = 0
        known = np.maximum(np.count_nonzero(~odd, axis=1), 1)
        if values.shape[1] > 1 and len(grid.centre) == 1 and grid.centre.size == 1:
            np.copyto(centred, (centred.sum(axis=1) / known)[:, None], casting="unsafe", where=odd)
        if (blank := odd.all(axis=1)).any() and not blank.all():
            nearest = scipy.ndimage.distance_transform_edt(
                blank.reshape(long), return_distances=False, return_indices=True
            )
            centred[blank] = centred[np.ravel_multi_index(nearest, long).ravel()[blank]]
    rest = np.dot(np.full(len(values), 1 / len(values), centred.dtype), centred)
    centred -= rest
    return centred, mean + rest, float(max(centred.max(), -centred.min()))


def _levels(residual: Array, axis: int) -> Array:
    """How large the residual is in each row or column, if knowing that saves more than it costs."""
    count = residual.shape[axis]
    some = (
        residual[:: max(count // 512, 1)]
        if axis == 0
        else residual[:: max(len(residual) // 256, 1)]
    )

    def levels(values: Array) -> Array:
        size = np.abs(values).mean(axis=axis)
        return size + 1 / values.shape[axis]

    def entropy(size: Any) -> Any:
        return (1 + size) * np.log2(1 + size) - size * np.log2(size)

    sizes = levels(some)
    saved = entropy(sizes.mean()) - entropy(sizes).mean()
    if saved < 0.015 * entropy(sizes.mean()) + 1 / some.shape[axis] + 2.5 / count:
        return np.zeros(0, np.uint8)
    found = np.rint(-2 * np.log2(levels(residual)))
    return np.minimum(found - found.min(), 100).astype(np.uint8)


def _order(
    row_levels: Array, column_levels: Array, absent: Array | None, shape: tuple[int, ...]
) -> Any:
    """The order in which the residual is stored, without the values that are absent."""
    if not len(row_levels) and not len(column_levels):
        return slice(None) if absent is None else np.flatnonzero(~absent)
    levels = np.zeros(shape, np.uint8)
    levels += row_levels.astype(np.uint8)[:, None] if len(row_levels) else 0
    levels += column_levels.astype(np.uint8) if len(column_levels) else 0
    if absent is not None:
        levels[absent] = 255
    return np.argsort(levels.ravel(), kind="stable")[
        : levels.size - np.count_nonzero(levels == 255)
    ]


def _toggles(absent: Array | None) -> Array:
    """Where the mask's change from one sample to the next starts and stops."""
    if absent is None:
        return np.zeros(0, int)
    changes = np.diff(absent, axis=0, prepend=False).ravel()
    return streams.distances(np.flatnonzero(np.diff(changes, prepend=False)))


def _mask(toggles: Array, shape: tuple[int, int]) -> Array | None:
    if not len(toggles):
        return None
    changes = np.zeros(math.prod(shape), bool)
    changes[np.cumsum(toggles)] = True
    return np.logical_xor.accumulate(np.logical_xor.accumulate(changes).reshape(shape))


def encode(values: Array, shape: Shape, request: Request) -> tuple[Array, dict[str, float]]:
    """The codes of a tile (samples, features), and the errors measured on decoding it."""
    figures = {"max_error": 0.0, "squares": 0.0, "max_components": 0.0, "values": values.size}
    with np.errstate(all="ignore"):
        found = _grid(values, request.bound, shape)
        if found is None or found[1] is not None:
            figures["values"] = np.count_nonzero(np.isfinite(values))
        for attempt in (request, replace(request, count=0, vectors=None)) if found else ():
            try:
                codes, measured = _encode(values, shape, attempt, *found)
            except OverflowError:
                continue
            if len(codes) <= request.capacity:
                return codes, figures | measured
    return _exact(values), figures


def _encode(
    values: Array, shape: Shape, request: Request, grid: _Grid, odd: Array | None
) -> tuple[Array, dict[str, float]]:
    upright, (long, short) = shape.upright(values), shape.sides
    odd = None if odd is None else shape.upright(odd)
    centred, mean, size = _centred(upright, odd, grid, long)
    if shape.matrix[0] < 2 or size == 0 or (size > _MOST_STEPS and request.count is None):
        request = replace(request, count=0, vectors=None)
    elif request.vectors is not None:
        directions = request.vectors.T / shape.upright(grid.step).reshape(-1, 1)
        directions = np.dot(centred.T, directions) if shape.turned else directions
        request = replace(request, vectors=np.linalg.qr(directions)[0].T)
    found = prediction.fit(centred, mean, long, short, request)
    del centred

    bound = shape.upright(request.bound.reshape(1, -1))
    residual, wrong = np.empty(upright.shape, np.int32), []
    worst = squares = 0.0
    for rows in runs(len(upright), cached_rows(2 * upright.shape[1])):
        original, base = upright[rows].astype(np.float64, order="C"), grid.base(found, rows)
        steps = original - base
        steps *= 1 / grid.part(rows)[1]
        np.rint(steps, out=steps)
        if odd is not None:
            steps[odd[rows]] = 0
        residual[rows] = steps
        grid.values(base, residual[rows], rows, back := np.empty(base.shape, values.dtype))
        error = np.abs(np.subtract(original, back, out=original), out=original)
        allowed = bound[rows] if len(bound) > 1 else bound
        if odd is not None or bound.size > 1 or not (most := error.max()) <= bound.item():
            bad = ~(error <= allowed) if odd is None else ~(error <= allowed) | odd[rows]
            error[bad], most = 0, np.max(error, where=~bad, initial=0)
            wrong.append(
                np.flatnonzero(bad & (upright[rows] == upright[rows])) + rows.start * base.shape[1]
            )
        worst, squares = (
            max(worst, float(most)),
            squares + float(np.dot(error.ravel(), error.ravel())),
        )

    places = np.concatenate([np.zeros(0, int), *wrong])
    if grid.whole and values.dtype.kind == "f" and not request.bound.all():
        places = np.union1d(places, np.flatnonzero((upright == 0) & np.signbit(upright)))
    absent = None if odd is None or not np.isnan(values).any() else np.isnan(values)
    levels = _levels(residual, 1), _levels(residual, 0)
    order = _order(*levels, None if absent is None else shape.upright(absent), residual.shape)
    sections = [
        np.array([WHOLE if grid.whole else REAL]),
        _words(np.concatenate([grid.centre.ravel(), grid.step.ravel()])),
        streams.distances(places),
        _words(upright[np.unravel_index(places, upright.shape)]),
        _toggles(absent),
        *found.sections(),
        *levels,
        *streams.thinned(residual.ravel()[order]),
    ]
    return streams.joined(sections), {
        "max_error": worst,
        "squares": squares,
        "max_components": len(found.long_maps),
    }


def decode(codes: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The tile (samples, features)."""
    sections: Iterator[Array] = streams.split(codes)
    mode, *stepped = next(sections)
    if mode == EXACT:
        bits = _from_words(next(sections), f"i{dtype.itemsize}").reshape(shape.matrix[::-1])
        return (np.cumsum(bits, axis=1, dtype=bits.dtype) if stepped[0] else bits).view(dtype).T
    centre, step = (
        shape.upright(x[None]) for x in _from_words(next(sections), np.float64).reshape(2, -1)
    )
    grid = _Grid(mode == WHOLE, centre, step, dtype)
    places, odd = np.cumsum(next(sections)), _from_words(next(sections), dtype)
    absent = _mask(next(sections), shape.matrix)
    found = Prediction.read(sections, *shape.sides)
    values = np.empty(sorted(shape.matrix, reverse=True), dtype)
    order = _order(
        next(sections),
        next(sections),
        None if absent is None else shape.upright(absent),
        values.shape,
    )
    residual = streams.filled(values.size if isinstance(order, slice) else len(order), *sections)
    if not isinstance(order, slice):
        residual, stored = np.zeros(values.size, np.int32), residual
        residual[order] = stored
    residual = residual.reshape(values.shape)
    with np.errstate(all="ignore"):
        for rows in runs(len(values), cached_rows(2 * values.shape[1])):
            grid.values(grid.base(found, rows), residual[rows], rows, values[rows])
    values.ravel()[places] = odd
    values = shape.upright(values)
    if absent is not None:
        values[absent] = np.nan
    return values
