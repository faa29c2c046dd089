"""Applying a noise model to samples that have all their features."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.engine.projection import Projection
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, each_row, row_squares, row_sums
from streampca.kernels.spikes import Found, Surprise
from streampca.noise.model import NoiseModel
from streampca.noise.spike_evidence import Sightings


@dataclass(frozen=True)
class Cleaned:
    """Samples without their spikes and stripes."""

    values: Array
    scores: Array
    levels: Array | None
    """Each sample's noise variance. None if they are all 1."""
    residual: Array | None
    """In deviations of the noise, if it was needed. A gap has 0."""
    spikes: Found | None = None

    def sightings(self, values: Array) -> Sightings:
        """Of the spikes. `values` are the samples as they came."""
        assert self.spikes is not None
        return Sightings.of(self.spikes, values)


@dataclass(frozen=True)
class Cleaner:
    projection: Projection
    noise: NoiseModel

    @cached_property
    def _factor(self) -> Array:
        return self.projection.basis.factor.astype(self.projection.dtype)

    def left_by(self, values: Array, estimate: Array, out: Array) -> Array:
        """`values − estimate` in deviations of the noise, with 0 for gaps."""
        left = np.subtract(values, estimate, out=out, casting="unsafe")
        each_row(np.multiply, left, self._factor, left)
        if not np.isfinite(row_sums(left)).all():
            left[np.isnan(left)] = 0
        return left

    @cached_property
    def _surprise(self) -> Surprise:
        return Surprise.of(self.projection.basis, self.projection.dtype)

    def standardised(self, values: Array, groups: Array | None) -> Array:
        """With any gaps filled, if that is asked for. Otherwise a sample with gaps keeps them."""
        projection, basis = self.projection, self.projection.basis
        standard = basis.standardise(values, groups, projection.dtype)
        if projection.missing == "fill" and not np.isfinite(row_sums(standard)).all():
            estimate = np.dot(projection.scores(values, groups), basis.synthesis)
            np.copyto(standard, estimate, where=np.isnan(standard), casting="unsafe")
        return standard

    def _spikes_in(self, values: Array, groups: Array | None) -> Found:
        spikes, levels = self.noise.spikes, self.noise.sample_levels
        assert spikes is not None
        standard = self.standardised(values, groups)
        standard[~np.isfinite(row_sums(standard))] = 0
        return spikes.find(standard, self._surprise, math.sqrt(levels.least) if levels else 1.0)

    def clean(
        self, values: Array, groups: Array | None, stripes: Array | None = None, whole: bool = False
    ) -> Cleaned:
        """`stripes` are the samples' offsets. With `whole`, the residual is given in any case."""
        basis, dtype, noise = self.projection.basis, self.projection.dtype, self.noise
        if stripes is not None:
            values = np.subtract(values, stripes, dtype=dtype)
        found = self._spikes_in(values, groups) if noise.spikes else None
        if found and len(found.rows):
            values = values.astype(dtype, copy=stripes is None)
            values[found.rows] -= found.heights * basis.unit.astype(dtype)
        scores, residual = self.projection.scores(values, groups), None
        if noise.quantum and noise.directions:
            _match_totals(basis, values, scores)
        if whole or (noise.sample_levels and noise.sample_levels.kind == "residual"):
            estimate = basis.restore(scores, groups, dtype)
            residual = self.left_by(values, estimate, out=estimate)
        levels = noise.sample_levels.of(values, residual) if noise.sample_levels else None
        return Cleaned(values, scores, levels, residual, found)

    def is_background(self, values: Array) -> Array:
        return rows_of(self.noise.background, values, self.projection.basis.present)

    def squares(self, left: Array, values: Array) -> Array:
        """For each sample, the size of what would be `left` out of it. `left` is overwritten.

        Counts tell their own noise, so for them it is measured against that.
        """
        if self.noise.unchanged.any():
            left[:, self.noise.unchanged] = 0
        return row_squares(left) / self.expected(values)

    def expected(self, values: Array) -> Array | float:
        if self.noise.quantum is None:
            return 1.0
        counts = values.astype(self._factor.dtype, copy=False)
        per_count = self._factor**2 * (self.noise.quantum / len(self._factor))
        sums = row_sums(counts, per_count)
        return np.maximum(
            sums if np.isfinite(sums).all() else row_sums(np.nan_to_num(counts), per_count), 0.25
        )

    def removed(self, values: Array, estimate: Array) -> Array:
        """The `squares` of `values − estimate`."""
        with np.errstate(over="ignore", invalid="ignore"):
            left = np.subtract(values, estimate, dtype=estimate.dtype, casting="unsafe")
            quick = row_sums(np.square(left, out=left), self._factor**2 * ~self.noise.unchanged)
        if np.isfinite(quick).all():
            return quick / self.expected(values)
        return self.squares(self.left_by(values, estimate, left), values)

    def keep_rare(self, cleaned: Array, estimate: Array) -> None:
        """Give back, in place, the samples that would lose more than noise can be."""
        if np.isfinite(self.noise.most_removed):
            rare = np.flatnonzero(self.removed(cleaned, estimate) > self.noise.most_removed)
            estimate[rare] = _observed_or(cleaned[rare], estimate[rare])

    def keep_facts(self, values: Array, estimate: Array) -> None:
        """In place: keep counts above 0, and the background and doubtful features unchanged."""
        noise = self.noise
        if noise.counts:
            _without_negatives(values, estimate)
        if noise.background is not None:
            blank = np.where(self.projection.basis.present, noise.background, np.nan)
            estimate[self.is_background(values)] = blank
        if noise.unchanged.any():
            which = noise.unchanged
            estimate[:, which] = _observed_or(values[:, which], estimate[:, which])


def _match_totals(basis: Basis, values: Array, scores: Array) -> None:
    """Move the scores of counts, in place, so that each sample keeps its own total."""
    total = np.dot(basis.synthesis, basis.unit).astype(scores.dtype)
    counts = values if basis.absent is None else values[:, basis.present]
    lost = (
        row_sums(counts.astype(scores.dtype, copy=False))
        - basis.means.sum()
        - np.dot(scores, total)
    )
    scores += lost.astype(scores.dtype)[:, None] * (total / max(np.dot(total, total), 1e-30))


def rows_of(value: float | None, values: Array, present: Array) -> Array:
    """Whether each sample has that `value` in all the `present` features."""
    found = np.zeros(len(values), bool)
    if value is not None:
        suspects = np.flatnonzero(values[:, present.argmax()] == value)
        found[suspects] = (values[suspects][:, present] == value).all(axis=1)
    return found


def _observed_or(values: Array, estimate: Array) -> Array:
    """What was left out, and so has no estimate, stays NaN."""
    return np.where(np.isnan(values) | np.isnan(estimate), estimate, values)


def _without_negatives(values: Array, estimate: Array) -> None:
    """Clip, and scale each sample back to the total that it had."""
    if estimate.min(initial=0) >= 0:
        return
    rows = np.flatnonzero(np.fmin.reduce(estimate, axis=1) < 0)
    rows = rows[np.fmin.reduce(values[rows], axis=1) >= 0]
    clipped = np.maximum(estimate[rows], 0)
    before, after = np.nansum(estimate[rows], axis=1), np.nansum(clipped, axis=1)
    estimate[rows] = clipped * (np.maximum(before, 0) / np.where(after > 0, after, 1))[:, None]
