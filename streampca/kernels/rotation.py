"""Varimax (Kaiser 1958) and promax (Hendrickson and White 1964), on a few components."""

from __future__ import annotations

import numpy as np

from streampca.errors import DataError
from streampca.kernels.buffers import Array, cached_rows, runs

_TOLERANCE = 1e-8
"""The relative gain of the criterion at which varimax stops."""
_MOST_ROUNDS = 10_000


def _normalised(loadings: Array) -> Array:
    """Each feature's loadings (m, k) with length 1, so that weak features count too."""
    lengths = np.linalg.norm(loadings, axis=1)
    varying = lengths > 1e-12 * lengths.max()
    return loadings[varying] / lengths[varying, None]


def _varimax(unit: Array) -> Array:
    m, k = unit.shape
    turn, criterion, products = np.eye(k), 0.0, np.dot(unit.T, unit)
    for _ in range(_MOST_ROUNDS):
        gradient = np.zeros((k, k))
        for rows in runs(m, cached_rows(8 * k)):
            turned = np.dot(unit[rows], turn)
            gradient += np.dot(unit[rows].T, turned * turned * turned)
        across = np.dot(products, turn)
        gradient -= across * (turn * across).sum(axis=0) / m
        left, gains, right = np.linalg.svd(gradient)
        turn, before, criterion = np.dot(left, right), criterion, float(gains.sum())
        if abs(criterion - before) <= _TOLERANCE * criterion + 1e-12:
            return turn
    raise DataError("The rotation does not settle. Rotate fewer components, with `truncate`.")


def _promax(unit: Array, power: float) -> Array:
    """From loadings under varimax: the map that brings them nearest to their own `power`."""
    scaled = unit / np.abs(unit).max(axis=0)
    target = scaled * np.abs(scaled) ** (power - 1)
    turn = np.linalg.solve(np.dot(unit.T, unit), np.dot(unit.T, target))
    return turn * np.linalg.norm(np.linalg.inv(turn), axis=1)  # The scores keep unit variance.


def rotation_of(loadings: Array, power: float | None) -> Array:
    """R (k, k), for which `loadings`·R is simple. Without a `power` it is orthogonal."""
    unit = _normalised(loadings)
    turn = _varimax(unit)
    return turn if power is None else np.dot(turn, _promax(np.dot(unit, turn), power))
