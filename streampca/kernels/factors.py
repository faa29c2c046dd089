"""A factor model of a matrix with gaps, by expectation maximisation (Tipping and Bishop 1999).

Each row is `loadings · z` plus white noise, where z is standard Gaussian. The rows should be many
and the columns few, since a row's z is only ever a distribution, while loadings are estimates.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from streampca.kernels.buffers import Array, Block, runs

_SETTLED, _MOST_STEPS = 1e-3, 100
"""The fit ends when a step lowers the noise by less than this share."""
_LEAST_NOISE = 1e-12
"""Of the values' mean square. It keeps the systems of data without noise solvable."""
_FEW_GAPS = 0.04
"""Under this share, sums over the gaps are quicker through a sparse matrix."""
_MOST_PAIRS = 2**20
"""The entries of k × k matrices to hold at a time."""


class _Posterior(NamedTuple):
    """Of some rows."""

    rows: Array
    gaps: Block
    """1 where a value is missing."""
    means: Array
    spread: Array
    """(rows, k, k)"""


@dataclass(frozen=True)
class Factors:
    loadings: Array
    """(columns, k)"""
    noise: float
    """Its variance."""

    def _posteriors(self, zeroed: Array, absent: Array) -> Iterator[_Posterior]:
        """For the rows that have gaps."""
        loadings, k = self.loadings, self.loadings.shape[1]
        upper = np.triu_indices(k)
        pairs = loadings[:, upper[0]] * loadings[:, upper[1]]
        gappy = np.flatnonzero(absent.any(axis=1))
        for run in runs(len(gappy), _MOST_PAIRS // k**2):
            rows = gappy[run]
            gaps = absent[rows].astype(np.float64)
            gaps = scipy.sparse.csr_array(gaps) if gaps.mean() < _FEW_GAPS else gaps
            inverse = np.linalg.inv(self._precision - _symmetric(gaps @ pairs, k))
            means = (inverse @ np.dot(zeroed[rows], loadings)[..., None])[..., 0]
            yield _Posterior(rows, gaps, means, np.multiply(inverse, self.noise, out=inverse))

    @property
    def _precision(self) -> Array:
        """Of a row without gaps, times the noise."""
        return np.dot(self.loadings.T, self.loadings) + self.noise * np.eye(self.loadings.shape[1])

    def _as_if_whole(self, zeroed: Array) -> Array:
        return np.linalg.solve(self._precision, np.dot(zeroed, self.loadings).T).T

    def latent(self, values: Array) -> Array:
        """(rows, k) the expected z of each row."""
        zeroed = np.nan_to_num(values)
        means = self._as_if_whole(zeroed)
        for part in self._posteriors(zeroed, np.isnan(values)):
            means[part.rows] = part.means
        return means

    def estimate(self, values: Array) -> Array:
        return np.dot(self.latent(values), self.loadings.T)

    def _step(self, zeroed: Array, absent: Array) -> Factors:
        (columns, k), means = self.loadings.shape, self._as_if_whole(zeroed)
        upper, whole = np.triu_indices(k), len(zeroed) - np.count_nonzero(absent.any(axis=1))
        spread = whole * self.noise * np.linalg.inv(self._precision)
        unseen = np.zeros((columns, len(upper[0])))
        for part in self._posteriors(zeroed, absent):
            means[part.rows] = part.means
            spread += part.spread.sum(axis=0)
            squares = part.spread[:, *upper] + part.means[:, upper[0]] * part.means[:, upper[1]]
            unseen += part.gaps.T @ squares
        squares, products = spread + np.dot(means.T, means), np.dot(zeroed.T, means)
        seen = squares - _symmetric(unseen, k)

        # A column with few values is drawn towards 0, as far as the other loadings suggest.
        prior = self.noise * np.linalg.inv(self._precision / columns)
        loadings = np.linalg.solve(seen + prior, products[..., None])[..., 0]
        total = float(np.vdot(zeroed, zeroed))
        fitted = np.vdot(loadings, 2 * products - (seen @ loadings[..., None])[..., 0])
        noise = max(total - fitted, _LEAST_NOISE * total) / np.count_nonzero(~absent)
        # Making z standard again saves most of the steps (Liu, Rubin and Wu 1998).
        return Factors(np.dot(loadings, np.linalg.cholesky(squares / len(zeroed))), noise)

    def settled(self, values: Array, within: float = _SETTLED) -> Factors:
        """The fit to `values`, starting from here."""
        zeroed, absent, found = np.nan_to_num(values), np.isnan(values), self
        for number in range(_MOST_STEPS):
            before, found = found, found._step(zeroed, absent)
            if number and abs(before.noise - found.noise) <= within * found.noise:
                break
        return found


def _symmetric(upper: Array, k: int) -> Array:
    """(…, k, k) from the upper triangles."""
    places = np.zeros((k, k), int)
    places[np.triu_indices(k)] = np.arange(upper.shape[-1])
    return upper.take(np.maximum(places, places.T), axis=-1)


def start(values: Array, k: int, earlier: Factors | None = None) -> Factors:
    """The leading components, with the gaps as 0 or as an `earlier` model estimates them."""
    filled = np.where(np.isnan(values), earlier.estimate(values) if earlier else 0, values)
    vectors = np.random.default_rng(0).standard_normal(
        (values.shape[1], min(2 * k + 4, *values.shape))
    )
    for _ in range(3):
        vectors = np.linalg.qr(np.dot(filled.T, np.dot(filled, vectors))).Q
    _, singular, turn = np.linalg.svd(np.dot(filled, vectors), full_matrices=False)
    total, kept = float(np.vdot(filled, filled)), singular[:k]
    noise = max(total - np.dot(kept, kept), _LEAST_NOISE * total) / np.count_nonzero(
        ~np.isnan(values)
    )
    return Factors(np.dot(vectors, turn[:k].T) * kept / np.sqrt(len(values)), noise)
