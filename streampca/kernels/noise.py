"""Each feature's noise, from second moments alone."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg

from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import Spectrum

FLOOR = 1e-10
"""The least noise variance, as a share of a feature's variance. It keeps whitening finite."""
_GAP, _NULL = 100, 1e-4
"""Exact combinations have eigenvalues so many times under the next ones, and under this size."""


def duplicates(correlation: Array) -> Array:
    """For each feature, the first feature that it repeats, or itself."""
    original = (np.abs(correlation) > 1 - 1e-12).argmax(axis=0)
    # If all repeat one feature, that is a signal without noise rather than shared noise.
    return np.arange(len(original)) if not original.any() else original


_LEAST_INDEPENDENT, _MOST_TOTALS = 8, 3
_SPREAD_OUT = 0.25
"""A combination has a larger share than this in the direction that it leaves without variance."""


class Inverse(NamedTuple):
    """Of a correlation matrix, without the features that are exact combinations of others."""

    independent: Array
    dependent: Array
    precision: Array
    """The inverse among the independent features."""
    recipes: Array
    """(dependent, independent) the coefficients of each combination."""


def _precision(values: Array, vectors: Array) -> Array:
    return np.dot(vectors / np.maximum(values, FLOOR / 100), vectors.T)


def inverse(correlation: Array, size: Array) -> Inverse:
    """`size` has the features' deviations.

    Data without noise has many directions without variance. Those are no combinations of noise.
    """
    m = len(correlation)
    with suppress(np.linalg.LinAlgError):
        precision = np.linalg.inv(correlation)
        if (
            precision.diagonal().min() > 0 and precision.trace() < 1 / _NULL
        ):  # No eigenvalue is small.
            return Inverse(np.arange(m), np.arange(0), precision, np.zeros((0, m)))
    values, vectors = np.linalg.eigh(correlation)
    lowest = np.maximum(values[: m * 2 // 5 + 1], FLOOR / 100)
    gaps = np.flatnonzero((lowest[1:] > _GAP * lowest[:-1]) & (lowest[:-1] < _NULL))
    none = Inverse(np.arange(m), np.arange(0), _precision(values, vectors), np.zeros((0, m)))
    if not len(gaps) or m - (count := gaps[-1] + 1) < _LEAST_INDEPENDENT:
        return none
    if (vectors[:, :count] ** 2).sum(axis=1).max() < _SPREAD_OUT and count <= _MOST_TOTALS:
        # A constraint on all features, such as a fixed sum, is no one feature's.
        return none._replace(precision=_precision(values[count:], vectors[:, count:]))
    # An interpolated band has the largest coefficient in the data's units. A total has the same as
    # its parts, so the larger feature wins ties.
    coefficients = np.linalg.qr(vectors[:, :count] / size[:, None] ** 0.7).Q.T
    _, order = scipy.linalg.qr(coefficients, mode="r", pivoting=True)
    dependent, independent = np.sort(order[:count]), np.sort(order[count:])
    precision = _precision(*np.linalg.eigh(correlation[np.ix_(independent, independent)]))
    recipes = np.dot(correlation[np.ix_(dependent, independent)], precision)
    # People add a few totals, or many features that each come from a few others.
    terms = np.count_nonzero(np.abs(recipes) > 1e-3 * np.abs(recipes).max(axis=1, keepdims=True))
    if count > _MOST_TOTALS and terms > recipes.size / 2:
        return none
    return Inverse(independent, dependent, precision, recipes)


def shares_left(precision: Array, dof: float, most: float = 1) -> Array:
    """The share of each feature's variance that regression on all the others leaves."""
    return np.minimum(dof / max(dof - len(precision) + 1, dof / 3) / precision.diagonal(), most)


def refined(noise: Array, variance: Array, spectrum: Spectrum, dof: float) -> Array:
    """One step of factor analysis on data that was divided by the square root of `noise`.

    What the components leave of a feature is its noise, less the part that they absorbed: its
    leverage among the features, and k of the degrees of freedom among the samples.
    """
    squares = spectrum.vectors**2
    free = 1 - squares.sum(axis=0)
    left = variance - noise * np.dot(spectrum.values, squares)
    estimate = left / (np.maximum(free, 1e-3) * max(1 - len(spectrum.values) / dof, 1 / dof))
    # A feature that is a component by itself says nothing here about its noise.
    return np.where(free > 0.05, estimate, noise)
