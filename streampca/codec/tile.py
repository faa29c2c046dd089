"""One tile of values to integers and back, within a bound. `docs/format.md` specifies them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.codec import prediction
from streampca.codec import sections as streams
from streampca.codec.lattice import Lattice, Shape, in_steps, lattice_for
from streampca.codec.prediction import Prediction, Request
from streampca.codec.residual import Order, levels_of, mask_from, toggles_of
from streampca.kernels.buffers import Array, cached_rows, runs

EXACT, REAL, WHOLE = 0, 1, 2
"""Bit patterns; floats within a bound; whole numbers, within a bound or exact."""
Encoded = tuple[Array, Array, dict[str, float]]
_MOST_STEPS = 2.0**22
"""The farthest from the centre, in steps, that components are used."""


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


def encode(values: Array, shape: Shape, request: Request) -> Encoded:
    """A tile (samples, features) as codes and bytes, and the errors measured on decoding it."""
    figures = {"max_error": 0.0, "squares": 0.0, "max_components": 0.0, "values": values.size}
    with np.errstate(all="ignore"):
        found = lattice_for(values, request.bound, shape)
        if found is None or found[1] is not None:
            figures["values"] = int(np.count_nonzero(np.isfinite(values)))
        if found is None:
            return _exact(values), streams.NO_BYTES, figures
        # The search only estimates the room that it takes. Try half the components, then none.
        for share in (0.5, 0, 0):
            count = 0
            with suppress(OverflowError):
                codes, packed, measured = _encode(values, shape, request, *found)
                if len(codes) <= request.capacity:
                    return codes, packed, figures | measured
                count = int(share * measured["max_components"])
            if request.count == 0:
                break
            request = replace(request, count=count, vectors=None)
    return _exact(values), streams.NO_BYTES, figures


def _by_rows(matrix: Array) -> Array:
    """The matrix in C order. Turning it in pieces keeps both sides in the cache."""
    if matrix.flags.c_contiguous:
        return matrix
    result = np.empty(matrix.shape, matrix.dtype)
    for rows in runs(len(matrix), cached_rows(8 * matrix.shape[1])):
        result[rows] = matrix[rows]
    return result


def _with_directions(request: Request, centred: Array, lattice: Lattice, shape: Shape) -> Request:
    """The request with its vectors orthonormal, in steps, and along the tile's short side."""
    if request.vectors is None:
        return request
    directions = request.vectors.T / shape.upright(lattice.step).reshape(-1, 1)
    directions = np.dot(centred.T, directions) if shape.turned else directions
    return replace(request, vectors=np.linalg.qr(directions)[0].T)


def _residual(
    upright: Array, odd: Array | None, bound: Array, lattice: Lattice, found: Prediction
) -> tuple[Array, Array, dict[str, float]]:
    """What the prediction leaves in steps, the places that miss the bound even so, the errors."""
    if not lattice.whole:  # The errors are themselves rounded.
        bound = bound * (1 - 2 * float(np.finfo(lattice.step.dtype).eps))
    residual, wrong = np.empty(upright.shape, np.int32), [np.zeros(0, int)]
    worst = squares = 0.0
    for rows in runs(len(upright), cached_rows(2 * upright.shape[1])):
        base = lattice.base(found, rows)
        original = upright[rows].astype(base.dtype, copy=False)
        steps = original - base
        steps *= 1 / lattice.part(rows)[1]
        skipped = odd[rows] if odd is not None and odd[rows].any() else None
        residual[rows] = _cleared(np.rint(steps, out=steps), skipped)
        lattice.values(base, residual[rows], rows, back := np.empty(base.shape, upright.dtype))
        error = _cleared(np.abs(np.subtract(original, back, out=steps), out=steps), skipped)
        if not (most := error.max()) <= bound.min():
            bad = ~(error <= (bound[rows] if len(bound) > 1 else bound))
            most = _cleared(error, bad).max()
            wrong.append(np.flatnonzero(bad) + rows.start * base.shape[1])
        worst = max(worst, float(most))
        squares += float(np.dot(error.ravel(), error.ravel()))
    return residual, np.concatenate(wrong), {"max_error": worst, "squares": squares}


def _cleared(values: Array, where: Array | None) -> Array:
    if where is not None:
        np.putmask(values, where, 0)
    return values


def _encode(
    values: Array, shape: Shape, request: Request, lattice: Lattice, odd: Array | None
) -> Encoded:
    upright, (long, short) = _by_rows(shape.upright(values)), shape.sides
    odd = None if odd is None else _by_rows(shape.upright(odd))
    centred, mean, size = in_steps(upright, odd, lattice, long)
    if shape.matrix[0] < 2 or size == 0 or (size > _MOST_STEPS and request.count is None):
        request = replace(request, count=0, vectors=None)
    request = _with_directions(request, centred, lattice, shape)
    found = prediction.fit(centred, mean, long, short, request)
    del centred

    bound = shape.upright(request.bound.reshape(1, -1))
    residual, places, figures = _residual(upright, odd, bound, lattice, found)
    absent = None
    if odd is not None:
        absent = np.isnan(upright)
        places = np.union1d(places, np.flatnonzero(odd > absent))
        absent = absent if absent.any() else None
    if lattice.whole and values.dtype.kind == "f" and not request.bound.all():
        places = np.union1d(places, np.flatnonzero((upright == 0) & np.signbit(upright)))
    levels = levels_of(residual, 1, absent), levels_of(residual, 0, absent)
    start, *later = streams.thinned(Order(*levels, absent, upright.shape).stored(residual))
    head, packed = np.zeros(2, int), streams.NO_BYTES
    if not request.thorough:
        head, start, packed = streams.narrowed(start)
    sections = [
        np.array([WHOLE if lattice.whole else REAL, lattice.step.itemsize]),
        _words(np.concatenate([lattice.centre.ravel(), lattice.step.ravel()])),
        streams.distances(places),
        _words(upright.take(places)),
        toggles_of(None if absent is None else shape.upright(absent)),
        *found.sections(),
        *levels,
        head,
        start,
        *later,
    ]
    return streams.joined(sections), packed, figures | {"max_components": len(found.long_maps)}


def decode(codes: Array, packed: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The tile (samples, features)."""
    sections: Iterator[Array] = streams.split(codes)
    mode, option = next(sections)
    if mode == EXACT:
        bits = _from_words(next(sections), f"i{dtype.itemsize}").reshape(shape.matrix[::-1])
        return (np.cumsum(bits, axis=1, dtype=bits.dtype) if option else bits).view(dtype).T
    centre, step = (
        shape.upright(x[None]) for x in _from_words(next(sections), np.float64).reshape(2, -1)
    )
    lattice = Lattice(mode == WHOLE, centre, step.astype(f"f{option}"), dtype)
    places, odd = np.cumsum(next(sections)), _from_words(next(sections), dtype)
    if (absent := mask_from(next(sections), shape.matrix)) is not None:
        absent = _by_rows(shape.upright(absent))
    found = Prediction.read(sections, *shape.sides)
    values = np.empty(sorted(shape.matrix, reverse=True), dtype)
    order = Order(next(sections), next(sections), absent, values.shape)
    start = streams.widened(next(sections), next(sections), packed)
    count = values.size - (0 if absent is None else int(np.count_nonzero(absent)))
    residual = order.restored(streams.filled(count, start, *sections))
    with np.errstate(all="ignore"):
        for rows in runs(len(values), cached_rows(2 * values.shape[1])):
            lattice.values(lattice.base(found, rows), residual[rows], rows, values[rows])
    values.ravel()[places] = odd
    if absent is not None:
        np.putmask(values, absent, np.nan)
    return shape.upright(values)
