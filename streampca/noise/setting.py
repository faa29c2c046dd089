"""What is known of the noise before it is estimated."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.errors import OptionError
from streampca.kernels.buffers import Array
from streampca.kernels.noise import FLOOR
from streampca.kernels.summary import Summary
from streampca.solvers.problem import Problem


@dataclass(frozen=True)
class KnownNoise:
    """The user's `noise=`, as numbers."""

    variance: Array | None
    """(m,), or None for that of counts."""
    correlation: Array | None = None
    """(m, m)"""
    exact: bool = True
    """False for a measurement, which the data's own eigenvalues may correct upwards."""

    def variance_in(self, summary: Summary) -> Array:
        """0 for the features that do not vary, and above 0 for the others."""
        assert self.variance is not None
        variance = np.where(summary.variance > 0, self.variance, 0)
        if lacking := int(np.isnan(variance).sum()):
            raise OptionError(
                f"noise has no value for {lacking:,} of the features. Give it for all, or for none."
            )
        return np.maximum(variance, FLOOR * summary.variance)


@dataclass(frozen=True)
class Setting:
    problem: Problem
    known: KnownNoise | None = None
    in_line: bool = False
    """Whether the features lie along one dimension, so that each has two neighbours."""
    sample_dims: tuple[str, ...] = ()
    fills: bool = False
    """Whether the model will fill gaps, which takes orthonormal components."""
    quantum: float | None = None
    """What one count is worth, if the values may be counts."""
    counted: bool = False
    """Whether the pilot showed that the noise is that of those counts."""
    count_means: Array | None = None
    """(m,) the means under the weights that even out the samples' noise, if there are such."""

    def asking(self, problem: Problem) -> Setting:
        return replace(self, problem=problem)

    @property
    def may_share_noise(self) -> bool:
        """Whether the noise of neighbouring features is allowed to correlate."""
        problem = self.problem
        return problem.center and problem.weights is None and not self.fills
