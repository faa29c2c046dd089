"""Encoding one tile within a bound: predict it, quantise what is left, and check every value."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.codec.coded_tile import CodedTile, by_rows, exact_codes
from streampca.codec.components import Request, predict
from streampca.codec.lattice import InSteps, Lattice, TileShape, in_steps, lattice_for
from streampca.codec.prediction import Prediction
from streampca.codec.residual import StoredOrder, levels_of
from streampca.codec.sections import NO_BYTES, Narrowed, Thinned
from streampca.kernels.buffers import Array, cached_rows, runs

_MOST_STEPS = 2.0**22
"""The farthest from the centre, in steps, that components are used."""
_HEAD_ROOM = 1024
"""Integers for a tile's small sections."""


@dataclass(frozen=True)
class Encoded:
    """A tile's codes and bytes, and the errors that were measured on decoding them."""

    codes: Array
    packed: Array
    components: int = 0
    max_error: float = 0.0
    squared_error: float = 0.0
    values: int = 0
    """How many are finite."""


def capacity(cells: int, dtype: np.dtype, share: float) -> int:
    """Integers set aside for a tile whose maps are to take up to `share` of its size."""
    as_bit_patterns, as_residual = dtype.itemsize // 4, 1.25 + share
    return int(cells * max(as_bit_patterns, as_residual)) + _HEAD_ROOM


def encode(values: Array, shape: TileShape, request: Request) -> Encoded:
    """A tile (samples, features). What fits no lattice, or no room, is stored exactly."""
    with np.errstate(all="ignore"):
        lattice, odd = lattice_for(values, request.bound, shape) or (None, None)
        all_finite = lattice is not None and odd is None
        finite = values.size if all_finite else int(np.count_nonzero(np.isfinite(values)))
        found = _within_capacity(values, shape, request, lattice, odd) if lattice else None
    return replace(found or Encoded(exact_codes(values), NO_BYTES), values=finite)


def _within_capacity(
    values: Array, shape: TileShape, request: Request, lattice: Lattice, odd: Array | None
) -> Encoded | None:
    """The search only estimates the room that it takes. So try half the components, then none."""
    for next_share in (0.5, 0, 0):
        components = 0
        with suppress(OverflowError):
            found = _on_lattice(values, shape, request, lattice, odd)
            if len(found.codes) <= request.capacity:
                return found
            components = found.components
        if request.count == 0:
            break
        request = replace(request, count=int(next_share * components), vectors=None)
    return None


def _predicted(tile: InSteps, lattice: Lattice, shape: TileShape, request: Request) -> Prediction:
    spread, samples = tile.spread, shape.matrix[0]
    if samples < 2 or spread == 0 or (spread > _MOST_STEPS and request.count is None):
        request = replace(request, count=0, vectors=None)
    if request.vectors is not None:  # Make them orthonormal, in steps, and along the short side.
        directions = request.vectors.T / shape.upright(lattice.step).reshape(-1, 1)
        directions = np.dot(tile.centred.T, directions) if shape.turned else directions
        request = replace(request, vectors=np.linalg.qr(directions).Q.T)
    return predict(tile, shape, request)


class _Residual(NamedTuple):
    steps: Array
    """What the prediction leaves. 0 for odd values."""
    misses: Array
    """Flat positions of the values that would miss the bound even so."""
    max_error: float
    squared_error: float


def _cleared(values: Array, where: Array | None) -> Array:
    if where is not None:
        np.putmask(values, where, 0)
    return values


def _residual(
    upright: Array, odd: Array | None, bound: Array, lattice: Lattice, prediction: Prediction
) -> _Residual:
    """Quantise run by run, and decode each run as the decoder will, to measure its errors."""
    if not lattice.whole:  # The errors are themselves rounded.
        bound = bound * (1 - 2 * float(np.finfo(lattice.step.dtype).eps))
    length, width = upright.shape
    residual, misses = np.empty(upright.shape, np.int32), [np.zeros(0, int)]
    max_error = squared_error = 0.0
    for rows in runs(length, cached_rows(2 * width)):
        skipped = odd[rows] if odd is not None and odd[rows].any() else None
        predicted = lattice.predicted(prediction, rows)
        original = upright[rows].astype(predicted.dtype, copy=False)
        scratch = original - predicted
        scratch *= 1 / lattice.step_of(rows)
        residual[rows] = _cleared(np.rint(scratch, out=scratch), skipped)

        decoded = np.empty(predicted.shape, upright.dtype)
        lattice.decode(predicted, residual[rows], rows, decoded)
        np.subtract(original, decoded, out=scratch)
        error = _cleared(np.abs(scratch, out=scratch), skipped)
        worst = error.max()
        if not worst <= bound.min():  # Written so that NaN misses too.
            missed = ~(error <= (bound[rows] if len(bound) > 1 else bound))
            worst = _cleared(error, missed).max()
            misses.append(np.flatnonzero(missed) + rows.start * width)
        max_error = max(max_error, float(worst))
        squared_error += float(np.dot(error.ravel(), error.ravel()))
    return _Residual(residual, np.concatenate(misses), max_error, squared_error)


def _on_lattice(
    values: Array, shape: TileShape, request: Request, lattice: Lattice, odd: Array | None
) -> Encoded:
    upright = by_rows(shape.upright(values))
    odd = None if odd is None else by_rows(shape.upright(odd))
    prediction = _predicted(in_steps(upright, odd, lattice, shape.long), lattice, shape, request)
    bound = shape.upright(request.bound.reshape(1, -1))
    residual = _residual(upright, odd, bound, lattice, prediction)

    # NaN goes into the mask. Other odd values, and those that missed, are stored as they are.
    places, absent = residual.misses, None
    if odd is not None:
        absent = np.isnan(upright)
        places = np.union1d(places, np.flatnonzero(odd & ~absent))
        absent = absent if absent.any() else None
    if lattice.whole and values.dtype.kind == "f" and not request.bound.all():
        negative_zeros = np.flatnonzero((upright == 0) & np.signbit(upright))
        places = np.union1d(places, negative_zeros)  # Lossless means those too.

    row_levels = levels_of(residual.steps, 1, absent)
    column_levels = levels_of(residual.steps, 0, absent)
    order = StoredOrder(row_levels, column_levels, absent)
    stream = Thinned.of(order.stored(residual.steps))
    start = Narrowed.unpacked(stream.start) if request.thorough else Narrowed.of(stream.start)
    coded = CodedTile(
        shape, lattice, places, upright.take(places), prediction, order, start, stream
    )
    components = len(prediction.long_maps)
    return Encoded(
        coded.codes(), start.packed, components, residual.max_error, residual.squared_error
    )
