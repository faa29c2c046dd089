"""What every solver is asked, what it answers, and the steps that they share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.kernels import noise
from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import Recipe
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import Spectrum, Wanted, check_count, oriented
from streampca.kernels.sums import BadValue, Sums
from streampca.options import Count, Missing


@dataclass(frozen=True)
class Problem:
    """The options of a fit, as numbers."""

    count: Count
    center: bool = True
    scale: str | None = None
    weights: Array | None = None
    missing: Missing = "raise"
    groups: int = 1
    resolution: float = 2.0**-52
    """The relative spacing of the data's dtype."""
    noise: Array | None = None
    """Each feature's noise variance, once estimated."""
    extremes: bool = False
    """Also find each feature's range, where that takes no further pass."""

    def columns(self, which: Any) -> Problem:
        weights, known = (None if x is None else x[which] for x in (self.weights, self.noise))
        return replace(self, weights=weights, noise=known)

    def recipe(self, diagonal: bool = False) -> Recipe:
        jumps, extremes = self.scale == "noise", self.extremes and not diagonal
        return Recipe(self.missing, self.groups, diagonal, jumps, extremes, track=diagonal)


@dataclass(frozen=True)
class Solution:
    """A fitted basis, with the figures that describe it."""

    basis: Basis
    sums: Sums
    spectrum: Spectrum
    wanted: Wanted
    noise: Array | None = None


def variance(sums: Sums) -> Array:
    return np.where(sums.present, np.maximum(sums.diagonal, 0) / max(sums.total - 1, 1e-300), 0)


def noise_ceiling(sums: Sums, estimate: Array) -> Array:
    """White noise cannot exceed half the mean squared difference of neighbouring samples."""
    pairs = sums.samples - sums.dropped - 1
    if sums.jumps is not None and pairs > 0:
        bound = sums.jumps / (2 * pairs)
        estimate = np.where(bound < estimate * (1 - 3 / np.sqrt(pairs)), bound, estimate)
    return np.maximum(estimate, noise.FLOOR * variance(sums))


def preparation(sums: Sums, problem: Problem) -> Basis:
    """The means and factors that turn the data into Z, as a basis without components."""
    factor = sums.present * (1.0 if problem.weights is None else np.nan_to_num(problem.weights))
    if problem.scale is not None:
        spread = variance(sums)
        if problem.scale == "noise":
            spread = noise_ceiling(sums, spread) if problem.noise is None else problem.noise
        factor = factor / np.sqrt(np.where(spread > 0, spread, 1))
    shift, offset = (
        np.where(sums.present & problem.center, x, 0) for x in (sums.shift, sums.offset)
    )
    nothing = np.zeros(0)
    return Basis(shift, offset, factor, sums.present, np.zeros((0, len(factor))), nothing, nothing)


def energy(sums: Sums, problem: Problem, factor: Array) -> Array:
    """The diagonal of ZᵀZ/(n − 1)."""
    total = variance(sums)
    if not problem.center:
        total = total + np.dot(sums.count, (sums.shift + sums.offset) ** 2) / (sums.total - 1)
    return total * factor**2


def wanted(sums: Sums, problem: Problem, factor: Array) -> Wanted:
    """Check that the data has components at all, and say which are wanted."""
    rows, features = sums.samples - sums.dropped, int(sums.present.sum())
    if sums.dropped and rows < 2:
        raise DataError(
            f'missing="drop_samples" leaves {rows} of {sums.samples:,} samples. '
            'Use "drop_features" or "fill".'
        )
    if rows < 2:
        raise DataError(f"PCA needs at least 2 samples with values; the data has {rows}.")
    if sums.total < 2 - 1e-9:
        raise DataError(
            f"sample_weights count samples, and these add up to {sums.total:g}. Multiply them so "
            "that they add up to the number of samples."
        )
    if not features:
        raise DataError('Every feature has gaps, so none is left. Use missing="fill".')
    if problem.weights is not None and (lacking := np.isnan(problem.weights) & sums.present).any():
        raise BadValue("weight", 0, int(lacking.argmax()))
    if not (varying := int(np.count_nonzero(energy(sums, problem, factor)))):
        raise DataError("Every feature is constant or has weight 0, so there are no components.")
    check_count(problem.count, rows, features)
    means = int(np.count_nonzero(sums.count)) if problem.center else 0
    floor = 1.0 if problem.scale == "noise" and problem.weights is None else 0.0
    if problem.count == "auto" and not floor:
        # Rounding to the data's dtype is noise too, and is largest in the largest feature.
        size = np.abs(sums.shift + sums.offset).max(axis=0) + 3 * np.sqrt(variance(sums))
        floor = min(float((size * factor).max() * problem.resolution) ** 2 / 12, 0.999)
    dof = max(rows - means, 1)
    return Wanted(problem.count, dof, varying, min(dof, features), floor)


def solution(basis: Basis, sums: Sums, spectrum: Spectrum, asked: Wanted) -> Solution:
    """Finish a spectrum whose vectors cover the present features."""
    values, vectors = spectrum.values, oriented(spectrum.vectors)
    if basis.absent is not None:
        vectors = np.zeros((len(values), len(basis.present)))
        vectors[:, basis.present] = spectrum.vectors
    level = asked.level(values, spectrum.trace)
    gains = asked.gains(values, level) if asked.count == "auto" else np.ones(len(values))
    if len(values) >= asked.features:
        level = float(values[asked.features - 1])
    basis = replace(basis, vectors=vectors, variance=values, gains=gains, level=level)
    return Solution(basis, sums, replace(spectrum, vectors=vectors), asked)
