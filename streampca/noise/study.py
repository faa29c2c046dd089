"""The study of the pilot: which kinds of noise there are, and later how strong they are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.engine.projection import Projection
from streampca.kernels.accumulators import Jumps
from streampca.kernels.basis import Basis
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.buffers import Array, pick, result_dtype
from streampca.kernels.noise import FLOOR
from streampca.kernels.pilot import Pilot
from streampca.kernels.sample_correlation import redundancy
from streampca.kernels.spikes import Spikes
from streampca.kernels.summary import Summary
from streampca.noise import evidence
from streampca.noise.cleaning import Cleaned, Cleaner, rows_of
from streampca.noise.evidence import Neighbourhood
from streampca.noise.levels import probe_of
from streampca.noise.model import NoiseModel, SampleLevels
from streampca.noise.refit import weights_for
from streampca.noise.shrinking import shrunk
from streampca.noise.spike_evidence import may_have_spikes, owns_components, rough_basis
from streampca.noise.whitened import Whitened

_LEAST_SAMPLES, _ENOUGH = 32, 1500
"""Samples: for any study at all, and for a figure that need only be right to a few per cent."""
_SINGLE_RANGE = 1e4
"""Values of up to so many deviations of the noise keep enough of it in float32."""
_SPIKE_THRESHOLD = 4.0
_MOSTLY_ZERO = 0.2
"""A feature with this share of zeros is sparse by nature, and its other values are no spikes."""
_FAR_TAIL = 2.5
"""How many times the step from the median to the 95% point is taken again, on a log scale."""
_WORTH_KEEPING = 2.2
"""Times what the usual sample loses. To keep one whole pays once its signal outweighs its noise."""


def _has_heavy_tails(values: Array) -> bool:
    """Whether those beyond five deviations hold half of the variance."""
    squares = values.astype(np.float64) ** 2
    return bool(squares[squares > 25 * squares.mean()].sum() > squares.sum() / 2)


@dataclass(frozen=True)
class Findings:
    """The kinds of noise between samples, and a provisional fit with which to take them out."""

    fit: Whitened
    background: float | None = None
    spikes: Spikes | None = None
    striped_axis: int | None = None
    levels: SampleLevels | None = None
    correlation: tuple[tuple[float, float], ...] = ()
    unevenness: float = 1.0
    """The mean square of the samples' levels once they are weighted, over their squared mean."""

    @property
    def needs_refit(self) -> bool:
        return bool(self.spikes or self.levels) or (self.background, self.striped_axis) != (
            None,
            None,
        )

    @property
    def are_correlated(self) -> bool:
        return any(one for one, _ in self.correlation)

    def redundancy(self, samples: int, features: int) -> float:
        """How many samples are worth one independent one."""
        correlated = redundancy([pair for pair in self.correlation if pair[0]], features / samples)
        return correlated * self.unevenness

    def added_to(self, noise: NoiseModel) -> NoiseModel:
        return replace(
            noise,
            background=self.background,
            spikes=self.spikes,
            sample_levels=self.levels,
            sample_correlation=self.correlation,
        )


@dataclass(frozen=True)
class Study:
    pilot: Pilot
    shape: tuple[int, ...]
    """Of all the samples."""

    @property
    def values(self) -> Array:
        return self.pilot.pilot_values

    @cached_property
    def around(self) -> Neighbourhood:
        return Neighbourhood(self.pilot.pilot_positions, self.shape)

    def _groups(self, basis: Basis) -> Array | None:
        return self.pilot.pilot_groups if len(basis.shift) > 1 else None

    def cleaner(self, basis: Basis, noise: NoiseModel) -> Cleaner:
        dtype = result_dtype(self.values.dtype)
        return Cleaner(Projection(basis.with_a_component(), "drop_samples", dtype), noise)

    def _cleaned(self, basis: Basis, noise: NoiseModel) -> Cleaned:
        return self.cleaner(basis, noise).clean(self.values, self._groups(basis), whole=True)

    def with_jumps(self, summary: Summary, correlation: float = 0.0) -> Summary:
        """With how much neighbours would differ, were their noise without this `correlation`."""
        earlier, later = self.around.pairs(len(self.shape) - 1, 1)
        all_pairs, summary = summary.coverage.counted - 1, summary.without(Jumps)
        if not len(earlier) or correlation > evidence.MOST_CORRELATION:
            return summary
        some = slice(None, None, -(-len(earlier) // _ENOUGH))
        steps = np.subtract(self.values[later[some]], self.values[earlier[some]], dtype=np.float64)
        mean_square = np.nan_to_num(np.einsum("ij,ij->j", steps, steps)) / len(steps)
        chance = 3 / math.sqrt(len(steps)) - 3 / math.sqrt(max(all_pairs, len(steps)))
        jumps = mean_square * all_pairs * (1 + chance) / (1 - correlation)
        return summary.adding(Jumps(jumps * (1.2 if correlation else 1), np.zeros((2, len(jumps)))))

    def _own_fit(self, like: Whitened, counted: bool = False) -> Whitened:
        """Of the pilot alone."""
        basis = like.signal
        values = (
            np.where(basis.present, self.values, np.nan)
            if basis.absent is not None
            else self.values
        )
        summary = summarise(values, Recipe(groups=len(basis.shift)), None, self._groups(basis))
        setting = like.setting.asking(probe_of(like.setting.problem))
        setting = replace(setting, counted=counted or setting.counted)
        return Whitened.from_moments(self.with_jumps(summary), setting)

    def _with_values(self, values: Array) -> Study:
        return replace(self, pilot=replace(self.pilot, pilot_values=values))

    def in_single(self, fit: Whitened) -> Study:
        """In float32, which halves the time, where the noise is well above its rounding."""
        varying = fit.summary.variance > 0
        size = np.abs(fit.summary.sums.means).max(axis=0) + np.sqrt(fit.summary.variance)
        noise = np.sqrt(fit.levels.variance[varying])
        safe = (
            (size[varying] < _SINGLE_RANGE * noise).all()
            and noise.min() > 1e-12
            and size.max() < 1e12
        )
        return self._with_values(self.values.astype(np.float32, copy=False)) if safe else self

    def background(self, present: Array, quantum: float | None) -> float | None:
        """The value of samples that are flat, if they lie apart from the others."""
        first, last = (self.values[:, place] for place in np.flatnonzero(present)[[0, -1]])
        suspects = self.values[first == last][:, present]
        flat = suspects[(suspects == suspects[:, :1]).all(axis=1), 0]
        if not len(flat):
            return None
        values, counts = np.unique(flat, return_counts=True)
        value, count, others = (
            float(values[counts.argmax()]),
            counts.max(),
            len(first) - counts.max(),
        )
        if others < _LEAST_SAMPLES or (value and (count < _LEAST_SAMPLES or present.sum() < 5)):
            return None
        if quantum is not None:  # Small whole numbers are often flat by chance.
            steps = np.abs(self.values[:, present].astype(np.float32) - value).sum(axis=1) / quantum
            if np.count_nonzero(steps < 2.5) - count > 0.1 * min(count, others):
                return None
        return value

    def without(self, background: float | None, present: Array) -> Study:
        if background is None:
            return self
        return replace(self, pilot=self.pilot.rows(~rows_of(background, self.values, present)))

    def _spikes(self, fit: Whitened, cleaned: Cleaned) -> tuple[Spikes, Whitened] | None:
        """The spikes, and a fit of the pilot without them."""
        assert cleaned.residual is not None
        if not (may_have_spikes(cleaned.residual) or owns_components(cleaned.scores)):
            return None
        sparse = (self.values == 0).mean(axis=0) > _MOSTLY_ZERO
        if sparse[fit.signal.present].mean() > 0.5:
            return None
        # Spikes have bent the fit, so the first round takes components that they cannot have made.
        basis = rough_basis(self.values, fit.signal, self._groups(fit.signal))
        spikes = Spikes(_SPIKE_THRESHOLD, np.where(sparse, np.inf, 0))
        noise = replace(NoiseModel.blank(len(sparse)), spikes=spikes)
        for _ in range(2):
            cleaned = self._cleaned(basis, noise)
            seen = cleaned.sightings(self.values)
            tolerated = np.maximum(seen.tolerated(basis.unit), spikes.tolerated)
            if not seen.are_spikes(tolerated):
                return None
            fit = self._with_values(cleaned.values)._own_fit(fit)
            basis = fit.signal
        return replace(spikes, share=len(seen.heights) / self.values.size), fit

    def _few(self, fit: Whitened) -> Basis:
        """Noise that the fit did not expect becomes components, which would hide it."""
        return fit.signal.truncate(max(int(fit.signal.present.sum()) // 4, 1))

    def _hides_counts(self, fit: Whitened, cleaned: Cleaned) -> bool:
        quantum, varying = fit.setting.quantum, fit.summary.variance > 0
        if quantum is None or fit.levels.quantum or fit.setting.known or cleaned.residual is None:
            return False
        some = slice(None, None, -(-len(self.values) // 512))
        free = 1 - cleaned.scores.shape[1] / varying.sum()
        left = (cleaned.residual[some] * fit.signal.unit)[:, varying] / np.sqrt(free)
        return evidence.has_noise_of_counts(left, self.values[some][:, varying], quantum)

    def findings(self, fit: Whitened, background: float | None) -> Findings:
        """`fit` is of all the data. If that had a `background`, this pilot is without it."""
        fit = fit if background is None else self._own_fit(fit)
        spread, blank = fit.summary.variance, NoiseModel.blank(self.values.shape[1])
        varying = spread > 0
        noiseless = np.median(fit.levels.variance[varying] / spread[varying]) < 100 * FLOOR
        if (
            noiseless
            or varying.sum() < evidence.LEAST_FEATURES
            or len(self.values) < _LEAST_SAMPLES
        ):
            return Findings(fit, background)

        cleaned, spikes = self._cleaned(self._few(fit), blank), None
        if self._hides_counts(fit, cleaned):
            fit = self._own_fit(fit, counted=True)
            cleaned = self._cleaned(self._few(fit), blank)
        if found := self._spikes(fit, cleaned):
            spikes, fit = found
            cleaned = self._cleaned(self._few(fit), replace(blank, spikes=spikes))
        assert cleaned.residual is not None
        residual = cleaned.residual if varying.all() else cleaned.residual[:, varying]
        levels = self._sample_levels(fit, cleaned)
        even = evidence.evened(residual)
        axis, shares = evidence.striped_axis(even, self.around) or (None, None)
        along_stripes = (
            {} if shares is None else {a: shares for a in range(len(self.shape)) if a != axis}
        )
        correlation = evidence.sample_correlation(even, self.around, along_stripes)
        if fit.levels.under_smooth_signal:  # What a few components leave of it is still signal.
            correlation = ()
        if axis is None:  # The stripes of few lines are components, and leave no residual.
            axis = evidence.axis_of_striped_scores(cleaned.scores, self.around)
        unevenness = 1.0
        if levels:
            own = levels.of(cleaned.values, cleaned.residual)
            weighted = own * weights_for(own)
            unevenness = float(np.mean(weighted**2) / np.mean(weighted) ** 2)
        return Findings(fit, background, spikes, axis, levels, correlation, unevenness)

    def without_stripes(self, axis: int, offsets: Array) -> Study:
        """`offsets` are (lines, m)."""
        offsets = offsets.astype(result_dtype(self.values.dtype))
        return self._with_values(self.values - offsets[self.around.index[axis]])

    def correlation_under(
        self, fit: Whitened, spikes: Spikes | None
    ) -> tuple[tuple[float, float], ...]:
        """That of neighbours' noise again, since the first fit had taken up its smooth part."""
        noise = replace(NoiseModel.blank(self.values.shape[1]), spikes=spikes)
        residual = self._cleaned(self._few(fit), noise).residual
        assert residual is not None
        even = evidence.evened(residual[:, fit.summary.variance > 0])
        return evidence.sample_correlation(even, self.around, {})

    def _sample_levels(self, fit: Whitened, cleaned: Cleaned) -> SampleLevels | None:
        assert cleaned.residual is not None
        if fit.levels.quantum is not None:
            return evidence.count_levels(cleaned.values, fit.levels.quantum)
        if fit.setting.known is not None:
            return None
        varying = fit.summary.variance > 0
        return evidence.sample_levels(
            cleaned.residual if varying.all() else cleaned.residual[:, varying]
        )

    def calibrated(self, fit: Whitened, noise: NoiseModel) -> NoiseModel:
        """With the figures that depend on the final fit."""
        basis = (noise.directions or fit.solution.basis).with_a_component()
        groups = self._groups(basis)
        if noise.sample_levels:
            cleaned = self._cleaned(basis, noise)
            measured = self._sample_levels(fit, cleaned) or noise.sample_levels
            levels = measured.of(cleaned.values, cleaned.residual)
            noise = replace(noise, sample_levels=measured.scaled(levels, weights_for(levels)))
            cleaned = replace(
                cleaned, levels=levels / np.average(levels, weights=weights_for(levels))
            )
        cleaner = self.cleaner(basis, noise)
        if not noise.sample_levels:
            cleaned = cleaner.clean(self.values, groups)
        noise = replace(
            noise, coherence=evidence.coherence(cleaned.scores, basis, noise, self.around)
        )
        if noise.quantum and noise.directions and _has_heavy_tails(cleaned.scores[:, 0]):
            # A few bright samples would lose more by shrinking than all the others gain.
            basis = replace(basis, gains=np.r_[1, basis.gains[1:]])
            noise = replace(noise, directions=basis)
        if fit.setting.quantum is not None:
            near_zero = self.values.min(axis=0) < 4 * np.sqrt(fit.levels.variance)
            noise = replace(noise, counts=bool(near_zero.any()))
        if fit.setting.problem.count != "auto":
            return noise
        some = slice(None, None, -(-len(self.values) // _ENOUGH))
        scores = shrunk(noise, basis, cleaned.scores[some], pick(cleaned.levels, some))
        estimate = basis.restore(scores, pick(groups, some), cleaner.projection.dtype)
        usual, high = np.quantile(cleaner.removed(cleaned.values[some], estimate), [0.5, 0.95])
        if usual <= 0:
            return noise
        return replace(
            noise,
            most_removed=float(max(high * (high / usual) ** _FAR_TAIL, _WORTH_KEEPING * usual)),
        )
