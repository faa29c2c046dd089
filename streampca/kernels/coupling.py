"""Pairs of directions in two sets of features that vary together most (Bretherton et al. 1992)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import NEGLIGIBLE

_SPARE = 10
_WHOLE_SVD = 256
"""Up to this size, all the singular vectors cost no more than a few."""


@dataclass(frozen=True)
class Directions:
    """One side's half of k pairs."""

    weights: Array
    """(r, k) the scores are the features times these."""
    patterns: Array
    """(r, k) per standard deviation of the score."""
    variance: Array
    """(k,) of the scores."""


@dataclass(frozen=True)
class Pairs:
    sides: tuple[Directions, Directions]
    singular_values: Array
    """The covariance of each pair of scores."""


def strongest(matrix: Array, k: int) -> tuple[Array, Array]:
    """The first k eigenvalues and vectors of a covariance, without those that are rounding."""
    size = len(matrix)
    if k < size // 4:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - k, size - 1))
    else:
        values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > 10 * NEGLIGIBLE * values[-1])[::-1][:k]
    return values[kept], vectors[:, kept]


def _singular(cross: Array, k: int) -> tuple[Array, Array, Array]:
    """The first k of U, σ and V."""
    if k + _SPARE < min(cross.shape) // 4 and min(cross.shape) > _WHOLE_SVD:
        unit = cross / (np.abs(cross).max() or 1)
        values, near = strongest(np.dot(unit, unit.T), k + _SPARE)
        if len(values) >= k and values[k - 1] > 1e-8 * values[0]:  # Squaring has cost no digits.
            left, values, right = np.linalg.svd(np.dot(near.T, cross), full_matrices=False)
            return np.dot(near, left[:, :k]), values[:k], right[:k].T
    left, values, right = np.linalg.svd(cross, full_matrices=False)
    return left[:, :k], values[:k], right[:k].T


def by_covariance(own: tuple[Array, Array], cross: Array, k: int) -> Pairs:
    """Maximum covariance analysis, from each side's `own` covariance and the `cross` one."""

    def directions(covariance: Array, vectors: Array) -> Directions:
        variance = np.maximum((vectors * np.dot(covariance, vectors)).sum(axis=0), 0)
        return Directions(vectors, vectors * np.sqrt(variance), variance)

    left, values, right = _singular(cross, k)
    return Pairs((directions(own[0], left), directions(own[1], right)), values)


def whitening(covariance: Array, leading: int | None) -> Array:
    """(r, j) gives scores of unit variance: of so many `leading` components, or else of all."""
    size = np.ones(len(covariance))
    if leading is None:  # The features' units then do not matter, and must not cost digits.
        size = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    values, vectors = strongest(covariance / size / size[:, None], leading or len(size))
    return vectors / np.sqrt(values) / size[:, None]


def by_correlation(own: tuple[Array, Array], cross: Array, white: list[Array], k: int) -> Pairs:
    """Canonical correlation analysis, among the scores of each side's `whitening`."""

    def directions(covariance: Array, weights: Array) -> Directions:
        return Directions(weights, np.dot(covariance, weights), np.ones(weights.shape[1]))

    left, values, right = _singular(np.dot(white[0].T, np.dot(cross, white[1])), k)
    sides = directions(own[0], np.dot(white[0], left)), directions(own[1], np.dot(white[1], right))
    return Pairs(sides, np.minimum(values, 1))
