"""What every solver is asked, what it answers, and the steps between that they all share.

Z is the data once it is centred, scaled and weighted. Solvers find the eigenvectors of ZᵀZ/(n − 1).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.errors import DataError
from streampca.kernels import noise
from streampca.kernels.accumulators import Jumps, Rounding
from streampca.kernels.bad_values import BadValue
from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import Recipe
from streampca.kernels.buffers import Array, Columns, pick
from streampca.kernels.precision import covariance_suffices, feature_errors
from streampca.kernels.spectrum import Spectrum, Wanted, check_count, oriented
from streampca.kernels.summary import Summary
from streampca.options import Count, Missing, Scale


@dataclass(frozen=True)
class Problem:
    """The options of a fit, as numbers."""

    count: Count
    center: bool = True
    scale: Scale = None
    weights: Array | None = None
    missing: Missing = "raise"
    groups: int = 1
    resolution: float = 2.0**-52
    """The relative spacing of the data's dtype."""
    noise: Array | None = None
    """Each feature's noise variance, once it is known."""
    level: float | None = None
    """The variance of that noise in Z, if it is to be believed over the eigenvalues."""
    redundancy: float = 1.0
    """How many samples are worth one independent one, where neighbours share their noise."""
    most: int | None = None
    """The most components that "auto" may keep."""
    extremes: bool = False
    """Also find each feature's range, where that takes no further pass."""
    trend: bool = False
    """Whether the samples have times, along which each feature loses its trend."""

    def columns(self, which: Columns) -> Problem:
        return replace(self, weights=pick(self.weights, which), noise=pick(self.noise, which))

    def recipe(self, diagonal: bool = False) -> Recipe:
        return Recipe(
            self.missing,
            self.groups,
            diagonal,
            jumps=self.scale == "noise",
            extremes=self.extremes and not diagonal,
        )


@dataclass(frozen=True)
class Solution:
    """A fitted basis, with the figures that describe it."""

    basis: Basis
    summary: Summary
    spectrum: Spectrum
    wanted: Wanted


def noise_ceiling(summary: Summary, estimate: Array) -> Array:
    """White noise cannot exceed half the mean squared difference of neighbouring samples."""
    pairs, found = summary.coverage.counted - 1, summary.find(Jumps)
    if found is not None and pairs > 0:
        ceiling = found.jumps / (2 * pairs)
        clearly_lower = ceiling < estimate * (1 - 3 / np.sqrt(pairs))
        estimate = np.where(clearly_lower, ceiling, estimate)
    return np.maximum(estimate, noise.FLOOR * summary.variance)


def all_trend(summary: Summary, problem: Problem) -> Array:
    """(m,) whether the trend leaves only rounding of a feature, which must not be scaled up."""
    sums = summary.sums
    if sums.slope is None:
        return np.zeros(len(sums.scatter), bool)
    size = np.abs(sums.means).max(axis=0) + np.abs(sums.slope) * np.sqrt(sums.span / sums.total)
    return np.sqrt(summary.variance) < max(problem.resolution / 2, 1e-14) * size


def preparation(summary: Summary, problem: Problem) -> Basis:
    """The means and factors that turn the data into Z, as a basis without components."""
    present = summary.coverage.present
    factor = present * (1.0 if problem.weights is None else np.nan_to_num(problem.weights))
    if problem.scale is not None:
        spread = summary.variance
        if problem.scale == "noise":
            spread = noise_ceiling(summary, spread) if problem.noise is None else problem.noise
        factor = factor / np.sqrt(np.where((spread > 0) & ~all_trend(summary, problem), spread, 1))
    centred = present & problem.center
    shift, offset = summary.sums.shift, summary.sums.offset
    if not centred.all():
        shift, offset = np.where(centred, shift, 0), np.where(centred, offset, 0)
    basis, slope = Basis.without_components(shift, offset, factor, present), summary.sums.slope
    if slope is None:
        return basis
    return replace(basis, slope=np.where(present, slope, 0), when=summary.sums.when)


def energy(summary: Summary, problem: Problem, factor: Array) -> Array:
    """The diagonal of ZᵀZ/(n − 1)."""
    total, sums = summary.variance, summary.sums
    if not problem.center:
        total = total + np.dot(sums.count, sums.means**2) / (sums.total - 1)
    return total * factor**2


def _refuse_too_little(summary: Summary, problem: Problem) -> None:
    coverage, weight = summary.coverage, summary.sums.total
    if coverage.dropped and coverage.counted < 2:
        raise DataError(
            f'missing="drop_samples" leaves {coverage.counted} of {coverage.samples:,} samples. '
            'Use "drop_features" or "fill".'
        )
    if coverage.counted < 2:
        raise DataError(
            f"PCA needs at least 2 samples with values; the data has {coverage.counted}."
        )
    if weight < 2 - 1e-9:
        raise DataError(
            f"sample_weights count samples, and these add up to {weight:g}. Multiply them so "
            "that they add up to the number of samples."
        )
    if problem.trend and not summary.sums.span:
        within = " in each group" if problem.groups > 1 else ""
        raise DataError(f"detrend needs samples from at least 2 different times{within}.")
    if not coverage.present.any():
        raise DataError('Every feature has gaps, so none is left. Use missing="fill".')
    if problem.weights is not None:
        lacking = np.isnan(problem.weights) & coverage.present
        if lacking.any():
            raise BadValue("weight", 0, int(lacking.argmax()))


def _noise_floor(summary: Summary, problem: Problem, factor: Array) -> float:
    """The least that the noise variance of Z can be."""
    if problem.scale == "noise" and problem.weights is None:
        return 1.0
    if problem.count != "auto":
        return 0.0
    # Rounding to the data's dtype is noise too, and is largest in the largest feature.
    size = np.abs(summary.sums.means).max(axis=0) + 3 * np.sqrt(summary.variance)
    spacing = float((size * factor).max() * problem.resolution)
    return min(spacing**2 / 12, 0.999)  # A floor of 1 would say that the level is known.


def wanted(summary: Summary, problem: Problem, factor: Array) -> Wanted:
    """Check that the data has components at all, and say which are wanted."""
    _refuse_too_little(summary, problem)
    rows, features = summary.coverage.counted, int(summary.coverage.present.sum())
    varying = int(np.count_nonzero(energy(summary, problem, factor) * ~all_trend(summary, problem)))
    if not varying:
        raise DataError("Every feature is constant or has weight 0, so there are no components.")
    check_count(problem.count, rows, features)
    means = int(np.count_nonzero(summary.sums.count)) if problem.center else 0
    dof = max(rows - means - problem.trend, 1)
    floor, known = _noise_floor(summary, problem, factor), None
    if problem.level is not None and problem.noise is not None:
        known = problem.level * float((problem.noise * factor**2).max())
    independent = max(dof / problem.redundancy, 1)
    return Wanted(
        problem.count, independent, varying, min(dof, features), floor, known, problem.most
    )


def is_exact(found: Solution) -> bool:
    """Whether the rounding of any float32 products that went into it keeps the promise."""
    sums, rounding = found.summary.sums, found.summary.find(Rounding)
    if rounding is None:
        return True
    errors = feature_errors(sums, rounding) * found.basis.factor**2 / (sums.total - 1)
    return covariance_suffices(found.spectrum, errors)


def solution(basis: Basis, summary: Summary, spectrum: Spectrum, asked: Wanted) -> Solution:
    """Finish a spectrum whose vectors cover the present features."""
    values, vectors = spectrum.values, oriented(spectrum.vectors)
    if basis.absent is not None:
        vectors = np.zeros((len(values), len(basis.present)))
        vectors[:, basis.present] = spectrum.vectors
    level = asked.level(values, spectrum.trace)
    gains = asked.gains(values, level) if asked.count == "auto" else np.ones(len(values))
    if len(values) >= asked.features and asked.known is None:
        level = float(values[asked.features - 1])
    basis = replace(basis, vectors=vectors, variance=values, gains=gains, level=level)
    return Solution(basis, summary, replace(spectrum, vectors=vectors), asked)
