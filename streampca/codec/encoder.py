"""Encoding one piece within a bound: put it on a lattice, code it, and check every value."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.ndimage

from streampca.codec import methods, piece
from streampca.codec.components import Components, Sample
from streampca.codec.exact import Exceptions, Marks
from streampca.codec.fields import Damage
from streampca.codec.folding import Folding
from streampca.codec.history import Earlier, History
from streampca.codec.lattice import lattice_for
from streampca.codec.methods import Coded, Target
from streampca.codec.piece import Frame
from streampca.codec.prediction import LowRank
from streampca.codec.request import Encoded, Request
from streampca.engine.grid import middle_box
from streampca.kernels.buffers import Array, cached_rows, result_dtype, runs

_THOROUGH_BELOW = 2**20
"""Values. A smaller piece is searched longer."""
_TRIED_VALUES = 2**17
_OVERSHOOT = 0.6
"""Steps by which an end of the range is aimed beyond it, so that it is clipped back exactly."""
_HARDLY_SMALLER = 0.5
"""A piece that keeps this share of its bytes may be smaller if it is stored exactly."""


def _feature_axes(values: Array, request: Request) -> tuple[int, ...]:
    """The last axis or the first: whichever makes a box from the middle smaller."""
    if values.ndim < 3:
        return (values.ndim - 1,)
    side = round(_TRIED_VALUES ** (1 / values.ndim))
    box = values[middle_box(values.shape, [side] * values.ndim)]

    def size(axes: tuple[int, ...]) -> int:
        return len(encode(box, replace(request, feature_axes=axes, hurried=True)).content)

    return min((values.ndim - 1,), tuple(range(1, values.ndim)), key=size)


def encode(values: Array, request: Request, earlier: Earlier | None = None) -> Encoded:
    """What fits no lattice, or would gain nothing by one, is stored exactly."""
    values = values.view(np.uint8) if values.dtype.kind == "b" else values
    axes = _feature_axes(values, request) if request.feature_axes is None else request.feature_axes
    folding = Folding.between(values.shape, axes)
    with np.errstate(all="ignore"):
        found = _on_lattice(values, folding, request, earlier)
    if found and (len(found.content) < _HARDLY_SMALLER * values.nbytes or request.count):
        return found
    exact = Encoded(piece.exactly(values, folding))
    return min(exact, found or exact, key=lambda each: len(each.content))


def _smooth_over(steps: Array, folding: Folding, alike: bool) -> None:
    """Fill each NaN: from its row and column if rows are `alike`, or from the nearest place."""
    blank = np.isnan(steps)
    never = blank.all(axis=0)
    np.putmask(steps, blank, 0)
    if np.count_nonzero(blank) > np.count_nonzero(never) * len(steps):
        by_row = steps.sum(axis=1, keepdims=True) / np.maximum(
            (~blank).sum(axis=1, keepdims=True), 1
        )
        known = np.maximum((~blank).sum(axis=0), 1)
        by_column = (steps.sum(axis=0) - np.dot(by_row.T, ~blank)[0]) / known if alike else 0
        np.copyto(steps, by_row + by_column, where=blank, casting="unsafe")
    if never.any() and not never.all():
        nearest = scipy.ndimage.distance_transform_edt(
            never.reshape(folding.maps[1]), return_distances=False, return_indices=True
        )
        steps[:, never] = steps[:, np.ravel_multi_index(nearest, folding.maps[1]).ravel()[never]]


def _target(matrix: Array, frame: Frame, odd: Array, earlier: Earlier | None) -> Target:
    lattice, marks, folding = frame.lattice, frame.marks, frame.folding
    steps = lattice.steps(matrix)
    if not lattice.snaps:
        for end, beyond in (lattice.low, -_OVERSHOOT), (lattice.high, _OVERSHOOT):
            steps.ravel()[np.flatnonzero(matrix == end)] += beyond

    # A marked value near the others continues them, as a dry cell does. The rest would mislead.
    low, high = float(lattice.low.min()), float(lattice.high.max())
    strange = [
        x for x in marks.values if not low - (high - low) / 8 <= x <= high + (high - low) / 8
    ]
    for value in strange:
        np.putmask(steps, matrix == value, np.nan)
    steps.ravel()[odd] = np.nan
    if earlier is not None and lattice.step.size == 1:
        with suppress(Damage):
            with_history = replace(
                frame, history=History.of(folding.unfold(steps), earlier, lattice)
            )
            if (recalled := with_history.recalled(earlier)) is not None:
                frame, steps = with_history, steps - recalled.astype(steps.dtype)
    if strange or len(odd):
        _smooth_over(steps, folding, alike=lattice.step.size == 1)
    return Target(frame, steps)


def _directions(target: Target, request: Request) -> Array | None:
    """The user's, made orthonormal, in steps, and along the short side."""
    if request.vectors is None:
        return None
    folding, vectors = target.frame.folding, request.vectors / target.frame.lattice.step.ravel()
    short = folding.inner if folding.turned else folding.outer
    if set(short) != set(request.feature_axes or ()):
        tile = folding.short_first(target.steps)
        vectors = np.dot(vectors, (tile - tile.mean(axis=1, keepdims=True)).T)
    return np.linalg.qr(vectors.T).Q.T


def _coded(target: Target, request: Request) -> Coded:
    thorough, count = target.steps.size < _THOROUGH_BELOW and not target.hurried, request.count
    if not isinstance(count, int | float) and request.vectors is None:
        return methods.smallest(target, thorough)
    vectors = _directions(target, request)
    count = count if vectors is None else len(vectors)
    sample, (short, _) = Sample.of(target.maps, thorough), target.frame.folding.short_and_long
    with suppress(Damage):
        method = Components.of(target.maps, sample, short, count, vectors, thorough)
        return methods.coded(target, method)
    return methods.coded(target, None)


def _check(
    matrix: Array, frame: Frame, terms: list[Array | None], bound: Array, odd: Array
) -> tuple[Array, float, float]:
    """Decode as the decoder will. Gives the places that miss the bound, and the others' errors."""
    sums, width = frame.lattice.step.dtype, matrix.shape[1]
    if not frame.lattice.whole:  # The errors are themselves rounded.
        bound = bound * (1 - 2 * float(np.finfo(sums).eps))
    mask = frame.marks.mask.reshape(matrix.shape) if frame.marks.mask.size else None
    misses, max_error, squared_error = [odd], 0.0, 0.0
    for rows in runs(len(matrix), cached_rows(4 * width)):
        decoded = frame.decode_rows(rows, terms, np.empty(matrix[rows].shape, matrix.dtype))
        error = np.subtract(matrix[rows], decoded, dtype=sums)
        np.abs(error, out=error)
        if mask is not None:
            np.putmask(error, mask[rows], 0)
        first, last = np.searchsorted(odd, [rows.start * width, rows.stop * width])
        error.ravel()[odd[first:last] - rows.start * width] = 0
        if not (worst := error.max()) <= bound.min():  # Written so that NaN misses too.
            missed = ~(error <= (bound[rows] if len(bound) > 1 else bound))
            error[missed] = 0
            worst = error.max()
            misses.append(np.flatnonzero(missed) + rows.start * width)
        max_error = max(max_error, float(worst))
        squared_error += float(np.dot(error.ravel(), error.ravel()))
    return np.unique(np.concatenate(misses)), max_error, squared_error


def _on_lattice(
    values: Array, folding: Folding, request: Request, earlier: Earlier | None
) -> Encoded | None:
    matrix = folding.fold(values)
    bound = folding.fold(request.bound)
    marks, unmarked = Marks.of(matrix.reshape(folding.volume), lossless=not bound.any()), matrix
    if marks.mask.size:
        blank = np.array(np.nan, result_dtype(matrix.dtype))
        unmarked = np.where(marks.mask.reshape(matrix.shape), blank, matrix)
    if (found := lattice_for(unmarked, matrix.dtype, bound)) is None:
        return None
    lattice, odd = found
    if lattice.whole and matrix.dtype.kind == "f" and not bound.all():  # Lossless means −0 too.
        odd = np.union1d(odd, np.flatnonzero((matrix == 0) & np.signbit(matrix)))

    target = _target(matrix, Frame(folding, lattice, marks, None), odd, earlier)
    frame, coded = target.frame, _coded(replace(target, hurried=request.hurried), request)
    terms = [*coded.terms, frame.recalled(earlier)]
    places, max_error, squared_error = _check(matrix, frame, terms, bound, odd)
    exceptions, prediction = Exceptions(places, matrix.take(places)), coded.body.prediction
    content = piece.head(coded.body.method, folding) + frame.written() + coded.content
    components = len(prediction.scores.codes) if isinstance(prediction, LowRank) else 0
    return Encoded(content + exceptions.written(), components, max_error, squared_error)
