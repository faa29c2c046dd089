"""Each feature's noise, from second moments alone."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import Spectrum

FLOOR = 1e-10
"""The least noise variance, as a share of a feature's variance. It keeps whitening finite."""


def duplicates(correlation: Array) -> Array:
    """For each feature, the first feature that it repeats, or itself."""
    original = (np.abs(correlation) > 1 - 1e-12).argmax(axis=0)
    # If all repeat one feature, that is a signal without noise rather than shared noise.
    return np.arange(len(original)) if not original.any() else original


def unexplained(correlation: Array, dof: float) -> Array:
    """The share of each feature's variance that regression on all the others leaves."""
    m = len(correlation)
    values, vectors = np.linalg.eigh(correlation)
    precision = np.dot(vectors**2, 1 / np.maximum(values, FLOOR / 100))
    return np.minimum(dof / (dof - m + 1) / precision, 1)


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
