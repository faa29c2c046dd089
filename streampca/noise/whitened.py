"""A fit under the noise of the features: what stands above it, and what cannot be told from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.summary import Summary
from streampca.noise.doubts import unchanged_features
from streampca.noise.levels import (
    Levels,
    Solve,
    decorrelated,
    feature_levels,
    in_proportion,
    probe_of,
)
from streampca.noise.model import NoiseModel
from streampca.noise.setting import Setting
from streampca.solvers.covariance import decompose
from streampca.solvers.problem import Solution


@dataclass(frozen=True)
class Fitted:
    """What a fit finds."""

    solution: Solution
    deviation: Array | None = None
    """Of each feature's noise."""
    noise: NoiseModel | None = None
    limits: Array | None = None
    """(2, m) for estimates, if the data had gaps to fill."""
    unseen: float = 0.0
    """The variance that those estimates lack, over what the components leave in each direction."""


@dataclass(frozen=True)
class Whitened:
    """Each solution is found when it is first needed."""

    solve: Solve
    """For the user's problem."""
    summary: Summary
    setting: Setting
    levels: Levels
    first: Solution | None = None
    """Without the covariance: the probe's solution under the noise's ceiling."""

    @classmethod
    def by_passes(
        cls, solve: Solve, first: Solution, summary: Summary, setting: Setting
    ) -> Whitened:
        return cls(solve, summary, setting, feature_levels(solve, summary, setting, first), first)

    @classmethod
    def from_moments(
        cls, summary: Summary, setting: Setting, final: Solve | None = None
    ) -> Whitened:
        """`final` is the solver that the user's problem is to have, if not that of the moments."""
        solve = partial(decompose, summary)
        return cls(final or solve, summary, setting, feature_levels(solve, summary, setting))

    @property
    def _is_correlated(self) -> bool:
        return self.levels.correlation is not None

    @cached_property
    def signal(self) -> Basis:
        """The components above the noise, whatever the user's count and weights."""
        problem = self.setting.problem
        if self._is_correlated:
            return decorrelated(self.summary, probe_of(problem), self.levels)
        if problem.count == "auto" and problem.center and problem.weights is None:
            return self.solution.basis
        if self.first is not None:  # It is near enough, and another would take passes.
            return self.first.basis
        return decompose(self.summary, self.levels.whitening(probe_of(problem))).basis

    @cached_property
    def solution(self) -> Solution:
        """The user's components. They are orthonormal, whatever noise the features share."""
        problem = self.levels.whitening(self.setting.problem)
        if self._is_correlated and problem.count == "auto":
            problem = replace(problem, count=len(self.signal.variance))
        return self.solve(problem)

    @cached_property
    def directions(self) -> Basis | None:
        """What denoising projects on, if not the user's components."""
        setting, problem = self.setting, self.setting.problem
        if self.levels.quantum and setting.count_means is not None:
            one_mean = problem.groups == 1 and not problem.trend
            simple = problem.count == "auto" and one_mean and not setting.fills
            return in_proportion(self.summary, setting, self.levels) if simple else None
        if not self._is_correlated:
            return None
        if problem.count == "auto":
            return self.signal
        k = len(self.solution.basis.variance)
        return decorrelated(self.summary, replace(problem, count=k), self.levels)

    @cached_property
    def noise(self) -> NoiseModel:
        """As far as moments tell it."""
        levels, setting = self.levels, self.setting
        varying = self.summary.variance > 0
        deviations = np.sqrt(levels.variance[varying])
        unchanged = np.zeros(len(varying), bool)
        if setting.problem.count == "auto" and not setting.known and not levels.quantum:
            unchanged = unchanged_features(self.signal, self.summary, levels, setting.in_line)
        if setting.problem.count == "auto" and setting.problem.weights is not None:
            unchanged |= varying & (setting.problem.weights == 0)  # Nothing is known of those.
        neighbours = 0.0
        if levels.correlation is not None:
            neighbours = float(np.median(levels.correlation.diagonal(1)))
        return NoiseModel(
            (float(deviations.min()), float(deviations.max())),
            unchanged,
            given=setting.known is not None,
            sample_dims=setting.sample_dims,
            feature_correlation=neighbours,
            combinations=int(np.count_nonzero(levels.copies > 1)),
            quantum=levels.quantum,
            directions=self.directions,
        )

    def fitted(self, noise: NoiseModel) -> Fitted:
        return Fitted(self.solution, np.sqrt(self.levels.variance), noise)
