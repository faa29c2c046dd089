"""Spikes and dead values: a few features of one sample that its other features do not predict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns


class Found(NamedTuple):
    rows: Array
    """The samples that have spikes."""
    heights: Array
    """(rows, m) in deviations of the noise; 0 where there is no spike."""
    noise: Array
    """(rows,) the deviation of what else is unexplained in each."""


@dataclass(frozen=True)
class Surprise:
    """The inverse covariance P of standardised samples, applied through the components.

    (P·x)ⱼ / √Pⱼⱼ is how far feature j lies from what the others predict, in deviations. Unlike the
    residual, that still shows a spike in a feature which is a component by itself.
    """

    to_scores: Array
    """(m, k)"""
    from_scores: Array
    """(k, m) the signal's share of each component."""
    diagonal: Array
    """(m,) of P."""

    @classmethod
    def of(cls, basis: Basis, dtype: np.dtype) -> Surprise:
        share = np.maximum(1 - basis.level / np.maximum(basis.variance, 1e-300), 0)
        from_scores = basis.synthesis * share[:, None]
        diagonal = np.maximum(1 - (basis.vectors * from_scores).sum(axis=0), 1e-6)
        return cls(
            *(np.ascontiguousarray(x, dtype) for x in (basis.vectors.T, from_scores, diagonal))
        )

    def times(self, standard: Array) -> Array:
        predicted = np.dot(np.dot(standard, self.to_scores), self.from_scores)
        return np.subtract(standard, predicted, out=predicted)


@dataclass(frozen=True)
class Spikes:
    threshold: float
    """In deviations of the sample's own residual. A sample that is odd all over has no spike."""
    tolerated: Array
    """(m,) in deviations: the heights that a rare material has, and that so are no spikes."""
    share: float = 0.0
    """Of the values that were spikes in the fit."""

    def columns(self, which: Columns) -> Spikes:
        return replace(self, tolerated=self.tolerated[which])

    def find(self, standard: Array, surprise: Surprise, least: float) -> Found:
        """In standardised samples without gaps. `least` is the least noise of a sample."""
        from streampca.kernels.spike_loops import find_spikes

        left = surprise.times(standard)
        found = Found(np.empty(len(left), int), np.empty_like(left), np.empty(len(left)))
        model = surprise.to_scores, surprise.from_scores, surprise.diagonal
        limits = self.tolerated.astype(left.dtype), float(self.threshold), float(least)
        count = find_spikes(left, model, *limits, found.heights, found.rows, found.noise)
        return Found(*(each[:count] for each in found))
