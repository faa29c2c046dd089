"""Eigenpairs from one product with a few columns, and a bound on their error from random probes.

A covariance C of trace 1 is known on a subspace Q. Nyström's formula extends that to a matrix M,
with white noise for the variance that is left. The error E = C − M acts only outside Q, where the
leading eigenvectors of M have little weight. docs/method.md derives the bound.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import NEGLIGIBLE, PROMISED, Spectrum, known_tail, sum_of_squares
from streampca.kernels.subspace import Subspace

_TOLERANCE = PROMISED * 2 / 3
"""The other third is for rounding."""
_RISK = 1e-6
"""The chance that any bound of a whole fit is too low."""


def _norm(matrix: Array) -> float:
    """The largest singular value of a matrix with few columns."""
    return float(np.sqrt(np.linalg.eigvalsh(np.dot(matrix.T, matrix)).max(initial=0)))


def least_gain(probes: int, number: int) -> float:
    """Gaussian columns G have ‖GᵀA‖ ≥ this·‖A‖ for a given A, but for a small risk.

    Each round bounds three norms. Over rounds with `number` 1, 2, …, the risks add up to `_RISK`.
    """
    risk = _RISK / (3 * number * (number + 1))
    return float(np.sqrt(2 * scipy.special.gammaincinv(probes / 2, risk)))


@dataclass(frozen=True)
class Approximation:
    """M, and what probes show of its error."""

    values: Array
    """(w,) falling. All its other eigenvalues are `level`."""
    vectors: Array
    """(m, w)"""
    level: float
    leaning: Array
    """(v, w) the part of each vector that lies outside Q, in the coordinates of `beyond`."""
    beyond: Array
    """(m, v) the directions into which C turns Q."""
    probes: Array
    """(m, r) G, outside Q. It must have been drawn without regard to C and Q."""
    missed: Array
    """(m, r) E·G"""

    @classmethod
    def of(cls, known: Subspace, probes: Array, probed: Array, rounding: float) -> Approximation:
        """`probed` is C·G. Variances under `rounding` times the first are not divided by."""
        (m, b), (variances, mixes) = known.columns.shape, known.ritz_pairs()
        known = known.mixed(mixes)
        beyond = np.linalg.qr(np.hstack([known.columns, known.image])).Q[:, b:]
        coupling = np.dot(beyond.T, known.image)
        solid = variances > rounding * variances[0]
        implied = np.dot(coupling[:, solid] / variances[solid], coupling[:, solid].T)
        level = max(1 - float(variances.sum() + implied.trace()), 0) / max(m - b, 1)
        implied[np.diag_indices_from(implied)] += level

        small = np.block([[np.diag(variances), coupling.T], [coupling, implied]])
        values, turns = np.linalg.eigh(small)
        values, turns = values[::-1], turns[:, ::-1]
        vectors = np.dot(np.hstack([known.columns, beyond]), turns)
        modelled = level * probes + np.dot(vectors * (values - level), np.dot(vectors.T, probes))
        missed = known.outside(probed - modelled)
        return cls(values, vectors, level, turns[b:], beyond, known.outside(probes), missed)

    def foreseen(self, leaning: float, missed: float) -> Approximation:
        """As it would be, were the vectors' leaning and the error smaller by these factors."""
        return replace(self, leaning=self.leaning * leaning, missed=self.missed * missed)

    @property
    def typical_error(self) -> float:
        """An estimate of ‖E‖, and no bound."""
        return _norm(self.missed) / np.sqrt(self.missed.shape[1])

    def holds(self, k: int, gain: float) -> bool:
        """Whether the first k eigenpairs keep the promise, given the probes' `least_gain`."""
        if k >= len(self.values):
            return False
        values = np.maximum(self.values, 0)
        scales = values[:k] + NEGLIGIBLE / PROMISED * values[0]
        leaning, others = self.leaning[:, :k], self.leaning[:, k:]
        seen = np.dot(np.dot(self.missed.T, self.beyond), leaning) / gain
        residual, anywhere = _norm(seen), _norm(self.missed) / gain
        across = _norm(seen / np.sqrt(scales))
        within = across * _norm(leaning / np.sqrt(scales))
        if not (within < _TOLERANCE and residual <= _TOLERANCE * values[0]):
            return False
        # No direction besides the first k may be lifted above the k-th.
        lift = anywhere + across**2 / (_TOLERANCE - within)
        lifted = np.diag(values[k:]) + lift * np.dot(others.T, others)
        rival = max(np.linalg.eigvalsh(lifted)[-1], self.level + lift)
        return bool(rival <= values[k - 1] + _TOLERANCE * scales[-1])

    def spectrum(self, k: int) -> Spectrum:
        """The squares of the other eigenvalues are those of M, and for E what the probes say."""
        (m, width), others = self.vectors.shape, self.vectors[:, k:]
        above = np.dot(others.T, self.probes) * (self.values[k:, None] - self.level)
        of_error = sum_of_squares(self.missed) + 2 * np.vdot(above, np.dot(others.T, self.missed))
        of_model = sum_of_squares(self.values[k:]) + (m - width) * self.level**2
        rest_squares = max(of_model + float(of_error) / self.probes.shape[1], 0)
        values, following = np.maximum(self.values[:k], 0), max(self.values[k], self.level)
        errors = self.typical_error * (self.leaning[:, k:] ** 2).sum(axis=0)
        tail = known_tail(self.values[k:], errors)
        return Spectrum(values, self.vectors[:, :k].T, 1.0, rest_squares, following, tail)
