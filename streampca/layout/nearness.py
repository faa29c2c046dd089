"""Numeric labels that name the same place, though rounded or in another longitude convention."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array

_OF_A_STEP = 0.02
"""Labels may differ by this share of the distance to their neighbours."""
_OF_ITSELF = 3e-7
"""Or by this share of their size, which is what float32 rounds off."""


def are_numbers(*labels: Array) -> bool:
    return all(each.dtype.kind in "iuf" and each.size for each in labels)


def _apart(a: Array, b: Array, circular: bool) -> Array:
    distance = np.abs(a - b)
    return np.abs((distance + 180) % 360 - 180) if circular else distance


def _allowed(labels: Array) -> Array:
    """How far each label may be missed."""
    distinct, places = np.unique(labels, return_inverse=True)
    steps = np.r_[np.inf, np.diff(distinct), np.inf]
    step = np.nan_to_num(np.minimum(steps[:-1], steps[1:]), posinf=0)[places]
    rounding = _OF_ITSELF * np.abs(labels)
    return np.maximum(
        _OF_A_STEP * step, np.where(step > 0, np.minimum(rounding, step / 4), rounding)
    )


def nearest(wanted: Array, labels: Array, circular: bool) -> Array:
    """The position in `labels` of each of `wanted`, or −1. Longitudes are `circular`."""
    whole = all((each == np.rint(each)).all() for each in (wanted, labels))  # They may be ids.
    wanted, labels = wanted.astype(np.float64), labels.astype(np.float64)
    allowed = 0.0 if whole else _allowed(wanted)

    def closest(ours: Array, theirs: Array, circular: bool) -> Array:
        order = np.argsort(theirs, kind="stable")
        above = np.searchsorted(theirs[order], ours)
        sides = order[np.stack([above - 1, above]) % len(order)]
        distances = np.nan_to_num(_apart(theirs[sides], ours, circular), nan=np.inf)
        best = np.take_along_axis(sides, distances.argmin(axis=0)[None], axis=0)[0]
        return np.where(distances.min(axis=0) <= allowed, best, -1)

    found = closest(wanted, labels, False)
    if circular and (found < 0).any():
        allowed = np.maximum(allowed, 360 * _OF_ITSELF)
        found = np.where(found < 0, closest(wanted % 360, labels % 360, True), found)
    return found


def same_places(given: Array, known: Array, circular: bool) -> bool:
    """For labels of one shape, such as a curved grid's latitudes. Where one is NaN, they agree."""
    given, known = given.astype(np.float64), known.astype(np.float64)
    steps = [0.0]
    for axis in range(known.ndim):
        along = np.diff(known, axis=axis)
        if np.isfinite(along).any():
            steps.append(float(np.nanmedian(np.abs(along))))
    allowed = np.maximum(
        4 * _OF_ITSELF * np.abs(known), _OF_A_STEP * max(steps) * _is_smooth(known)
    )
    return not (_apart(given, known, circular) > allowed).any()


def _is_smooth(labels: Array) -> bool:
    """Those of a grid or a spectrum are, and those of stations are not."""
    if labels.ndim > 1:
        return True
    steps = np.diff(labels)
    return bool(max(np.mean(steps > 0), np.mean(steps < 0)) > 0.9) if len(steps) else False
