"""Choosing how gaps are filled, by hiding observed values in the shapes of the real gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.projection import Projection
from streampca.kernels import factors
from streampca.kernels.basis import FLOAT64, Basis
from streampca.kernels.buffers import Array
from streampca.kernels.factors import Factors
from streampca.kernels.scores import roughness
from streampca.kernels.spectrum import sum_of_squares

MOST_FACTORS = 48
"""The time of a step grows with the square of the count."""
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 17, 24, 34, MOST_FACTORS)
_CAUTIONS = (2.0, 8.0, 32.0)
_WORTH_IT, _PATIENCE = 0.997, 2
"""A larger count must lower the error to this share. So many in a row may fail to."""
_HIDDEN, _LEAST_HIDDEN = 0.08, 2000
"""The share of the observed values to hide; or so many, if that is a quarter of them at most."""
_ROUGHLY = 0.01
"""How far the fits settle that only compare counts."""
_OFFSET = 1
"""The factors beyond a count. Means of values with gaps are off, which takes one more to mend."""


@dataclass(frozen=True)
class Choice:
    count: int
    caution: float
    factors: Factors
    """With a row for each sample or, of wide data, for each feature."""
    unseen: float
    """The variance that estimates lack, over what the components leave of the filled data."""


def _hidden(absent: Array) -> Array:
    """Some samples get the gaps of others as well."""
    rng, observed = np.random.default_rng(0), np.count_nonzero(~absent)
    wanted = max(_HIDDEN * observed, min(_LEAST_HIDDEN, observed / 4))
    gappy = np.flatnonzero(absent.any(axis=1))
    if len(gappy):
        hidden = absent[rng.choice(gappy, len(absent))] & ~absent
    if not len(gappy) or hidden.sum() < wanted / 4:  # The gaps are too few to go by.
        hidden = (rng.random(absent.shape) < wanted / observed) & ~absent
    hidden[hidden.sum(axis=1) == (~absent).sum(axis=1)] = False
    order = rng.permutation(len(absent))
    hidden[order[1:][hidden.sum(axis=1)[order].cumsum()[:-1] >= wanted]] = False
    hidden[:, hidden.sum(axis=0) == (~absent).sum(axis=0)] = False
    return hidden


def basis_of(loadings: Array, level: float, means: Array | None = None) -> Basis:
    """The components of a factor model whose rows are samples."""
    vectors, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    m, ones = len(loadings), np.ones(len(sizes))
    shift = np.zeros((1, m)) if means is None else means[None]
    return Basis(
        shift, 0 * shift, np.ones(m), np.ones(m, bool), vectors.T, sizes**2 + level, ones, level
    )


def _as_a_fit_would(filled: Array, k: int) -> Basis:
    means = filled.mean(axis=0)
    centred, (n, m) = filled - means, filled.shape
    basis = basis_of(factors.start(centred, k).loadings, 0.0, means)
    left = centred - np.dot(np.dot(centred, basis.vectors.T), basis.vectors)
    products = np.dot(left, left.T) if n < m else np.dot(left.T, left)
    rest = float(products.trace()) / n
    basis = replace(basis, level=rest / max(m - k, 1) / max(1 - k / n, 1 / n))
    trace = rest + float(basis.variance.sum())
    return replace(basis, roughness=roughness(basis, trace, sum_of_squares(products) / n**2, n - 1))


def _fitted(values: Array, count: int, wide: bool, earlier: Factors | None) -> Factors:
    rows = np.ascontiguousarray(values.T) if wide else values
    # With nearly as many factors as a row has values, a fit would hardly settle.
    room = max(int(np.count_nonzero(~np.isnan(rows)) / len(rows) * 0.6), 12)
    k = max(min(count + _OFFSET, MOST_FACTORS, min(rows.shape) - 1, room), 1)
    return factors.start(rows, k, earlier).settled(rows, _ROUGHLY)


def choose(values: Array, count: int | None, wide: bool) -> Choice:
    """`values` are standardised samples, with gaps. A `count` that is given is kept."""
    absent = np.isnan(values)
    hidden = _hidden(absent)
    shown, tested = np.where(hidden, np.nan, values), hidden.any(axis=1)
    most = max(min(values.shape) - 2, 1)
    tried = {min(each, most, max(most // 2, 12)) for each in _COUNTS}
    counts = [min(count, most, MOST_FACTORS)] if count else sorted(tried)
    best, least, failures, found = None, np.inf, 0, None
    for k in counts:
        found = _fitted(shown, k, wide, found)
        estimate = found.estimate(shown.T).T if wide else found.estimate(shown)
        basis = _as_a_fit_would(np.where(np.isnan(shown), estimate, shown), k)
        failures += 1
        for caution in _CAUTIONS:
            projection = Projection(replace(basis, caution=caution), "fill", FLOAT64, for_gaps=True)
            guess = basis.restore(projection.scores(shown[tested], None), None, FLOAT64)
            error = np.linalg.norm((guess - values[tested])[hidden[tested]])
            if best is None or error < _WORTH_IT * least:
                lacking = absent.mean() * error**2 / max(hidden.sum(), 1)
                unseen = min(float(lacking / max(basis.level, 1e-300)), 1e3)
                best, least, failures = Choice(k, caution, found, unseen), float(error), 0
        if failures >= _PATIENCE:
            break
    assert best is not None
    rows = np.ascontiguousarray(values.T) if wide else values
    return replace(best, factors=best.factors.settled(rows))
