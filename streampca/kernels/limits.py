"""Control limits for Hotelling's T² and the squared residual Q, as new samples will meet them.

The components were fitted to the training samples, so those have larger scores and smaller
residuals than new ones. How much is found by leaving out an average sample: one whose score on
every component is that component's deviation. This needs only the eigenvalues.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import NEGLIGIBLE

_ROUNDING = 1e-10
"""A share of the variance. A residual under it is no residual."""
_SINGLE_NODES, _GROUPED_NODES = 48, 48
"""The discarded eigenvalues next to the cut stand for themselves, and the others are grouped."""
_MOST_UNEVEN = 4
"""A mean square of eigenvalues over their squared mean. White noise has 2 at most."""
_MOST_KEPT = 400
"""Stronger components than the last so many are too far from the cut to matter one by one."""


class Limits(NamedTuple):
    t2: float
    q: float


@dataclass(frozen=True)
class Discarded:
    """What a model knows of the eigenvalues that it did not keep."""

    count: int
    """Those that are not 0."""
    total: float
    squares: float

    @property
    def is_a_bulk(self) -> bool:
        """Whether they are about as even as those of noise, so that `nodes` is near the truth."""
        return self.squares * self.count < _MOST_UNEVEN * self.total**2

    def nodes(self, last_kept: float) -> tuple[Array, Array]:
        """Falling values and their multiplicities, from a beta law with this mean and variance."""
        mean = self.total / self.count
        highest = min(max(last_kept, mean), self.total)
        variance = np.fmin(self.squares, self.total * highest) / self.count - mean**2
        if self.count == 1 or variance <= 1e-12 * mean**2 or highest <= mean:
            return np.array([mean]), np.array([self.count])
        lowest = max(mean - 2 * math.sqrt(variance), 0)
        place, spread = (mean - lowest) / (highest - lowest), variance / (highest - lowest) ** 2
        strength = max(place * (1 - place) / spread - 1, 1e-3)
        singles = np.arange(min(self.count, _SINGLE_NODES))
        grouped = np.geomspace(len(singles), self.count, _GROUPED_NODES)
        edges = np.unique(np.rint(np.r_[singles, grouped]))
        from_the_top = (edges[:-1] + edges[1:]) / 2 / self.count
        quantiles = scipy.special.betaincinv(
            strength * place, strength * (1 - place), 1 - from_the_top
        )
        values, counts = lowest + (highest - lowest) * quantiles, np.diff(edges)
        return values * self.total / max(np.dot(values, counts), 1e-300), counts


def _left_out(kept: Array, discarded: Discarded, n: float) -> tuple[float, float]:
    """The T² and the Q that an average sample has under a fit without it."""
    values, counts = discarded.nodes(kept[-1])
    strong, near = kept[:-_MOST_KEPT], kept[-_MOST_KEPT:]
    # Each strong component takes one degree of freedom, and has the score of a full regression.
    others = max(n - len(strong), 1)
    scores = np.sqrt(np.r_[near, values * counts])
    scatter = np.diag(np.r_[near, values]) - np.outer(scores, scores) / others
    without, vectors = np.linalg.eigh(scatter / near[-1])
    squares = np.dot(scores, vectors[:, ::-1]) ** 2 / near[-1]
    k, inflation = len(near), n / others
    t2_near = float((squares[:k] / np.maximum(without[::-1][:k], 1e-300)).sum())
    return inflation * (len(strong) + t2_near), inflation * float(squares[k:].sum() * near[-1])


def _t2_limit(k: int, dof: float, mean: float | None, confidence: float) -> float:
    """A scaled F law (Tracy, Young and Mason 1992). Its `mean` is less if noise picked the k."""
    if not 0 < k <= dof:
        return math.inf
    n = dof + 1
    limit = k * (n - 1) * (n + 1) / (n * (n - k)) * scipy.special.fdtri(k, n - k, confidence)
    return float(limit if mean is None or k >= dof else limit * min(mean * (1 - k / dof) / k, 1))


def _q_limit(
    discarded: Discarded, last_kept: float, directions: int, dof: float, confidence: float
) -> float:
    """Over the mean of Q: a shifted χ² with its first three moments (Pearson 1959).

    It is widened to an F law, since that mean is only estimated.
    """
    # A sample's eigenvalues are more spread than the true ones, by their squared sum over the dof.
    second = max(np.fmin(discarded.squares / discarded.total**2, 1) - 1 / (dof + 2), 1 / directions)
    # What is uneven about them is taken to lie in about two, which gives the tail its weight.
    uneven = second - 1 / directions
    third = max(second**2, uneven * min(math.sqrt(uneven / 2), last_kept / discarded.total))
    shape, varying = second**3 / third**2, second**2 / third
    return float(1 - varying + varying * scipy.special.fdtri(shape, dof / second / 2, confidence))


def control_limits(
    kept: Array, trace: float, rest_squares: float, features: int, dof: float, confidence: float
) -> Limits:
    """Limits that a new Gaussian sample stays under, both of them, with this `confidence`.

    `dof` is the number of training samples less the means that were removed.
    """
    k, rest = len(kept), trace - float(kept.sum())
    if rest <= NEGLIGIBLE * trace:
        return Limits(_t2_limit(k, dof, None, confidence), _ROUNDING * trace)
    count = max(int(min(features, dof)) - k, 1)
    discarded = Discarded(count, rest / trace, rest_squares / trace / trace)
    each = math.sqrt(confidence) if k else confidence  # T² and Q are independent.
    t2_mean, q_mean = _left_out(kept / trace, discarded, dof) if k else (0.0, discarded.total)
    picked_by_noise = t2_mean if discarded.is_a_bulk else None
    q_mean *= 1 + 1 / dof  # A new sample is also off by the error of the mean.
    q_limit = q_mean * _q_limit(
        discarded, kept[-1] / trace if k else 1, max(features - k, 1), max(dof - k, 1), each
    )
    return Limits(_t2_limit(k, dof, picked_by_noise, each), max(q_limit, _ROUNDING) * trace)
