"""Products with Z, the centred, scaled and weighted matrix, which is never held whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.kernels.basis import FLOAT64, Basis
from streampca.kernels.buffers import Array, Block, is_sparse, runs
from streampca.kernels.design import numbers_of

_STRIP_VALUES = 2**17
"""A megabyte of float64, which stays in cache between its centring and its product."""
_MOST_MEAN = 1e3
"""A scaled mean up to this may be taken out after the product."""


def strips(shape: tuple[int, ...], size: int) -> Iterator[slice]:
    """Runs of columns that hold about `size` values."""
    return runs(shape[1], max(size // max(shape[0], 1), 256))


def weighted(
    basis: Basis,
    values: Block,
    groups: Array | None,
    weights: Array | None,
    dtype: np.dtype = FLOAT64,
) -> Array:
    """A dense piece of Z. Samples of weight 0 become zeros, whatever they hold."""
    piece = basis.standardise(values, groups, dtype)
    if weights is not None:
        piece[weights == 0] = 0
        piece *= np.sqrt(weights).astype(dtype)[:, None]
    return piece


def _implicit(basis: Basis, values: Block) -> bool:
    """Whether sparse values can be centred after the product without losing digits."""
    if not is_sparse(values) or not np.isfinite(values.data).all():
        return False
    return bool(np.abs(basis.means).max() * basis.factor.max() < _MOST_MEAN)


def times(
    basis: Basis, values: Block, groups: Array | None, weights: Array | None, right: Array
) -> Array:
    """Z·right, for `right` of shape (m, b)."""
    if _implicit(basis, values):
        right = right * basis.factor[:, None]
        result = values @ right
        result -= np.dot(basis.means, right)[0 if groups is None else numbers_of(groups)]
        if (elapsed := basis.elapsed(groups)) is not None:
            result -= np.outer(elapsed, basis.slope @ right)
        return result if weights is None else result * np.sqrt(weights)[:, None]
    result = np.zeros((values.shape[0], right.shape[1]))
    for strip in strips(values.shape, _STRIP_VALUES):
        piece = weighted(basis.columns(strip), values[:, strip], groups, weights)
        result += np.dot(piece, right[strip])
    return result


def add_transposed_times(
    basis: Basis,
    values: Block,
    groups: Array | None,
    weights: Array | None,
    right: Array,
    total: Array,
) -> None:
    """Add Zᵀ·right to `total`, for `right` of shape (n, b)."""
    if _implicit(basis, values):
        right = right if weights is None else right * np.sqrt(weights)[:, None]
        totals = np.zeros((len(basis.shift), right.shape[1]))
        if groups is None:
            totals[0] = right.sum(axis=0)
        else:
            np.add.at(totals, numbers_of(groups), right)
        result = values.T @ right - np.dot(basis.means.T, totals)
        if (elapsed := basis.elapsed(groups)) is not None and basis.slope is not None:
            result -= np.outer(basis.slope, np.dot(elapsed, right))
        total += result * basis.factor[:, None]
        return
    for strip in strips(values.shape, _STRIP_VALUES):
        piece = weighted(basis.columns(strip), values[:, strip], groups, weights)
        total[strip] += np.dot(piece.T, right)
