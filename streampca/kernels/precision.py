"""Whether float32 products, which are twice as fast, keep the wanted eigenvalues exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from streampca.kernels.buffers import Array, is_sparse
from streampca.kernels.sums import Sums

TOLERANCE = 1e-5 / 3
"""The relative error that rounding may be estimated to cause: a third of what is promised."""
CHANCE = 2.5e-7
"""The relative error of one product: four times what is usual."""


def probed(m: int) -> slice:
    """The features on which each block's first float32 product is checked against float64."""
    return slice(None, None, max(m // 16, 1))


def _errors(sums: Sums) -> Array:
    """The measured errors of the scatter, relative to its diagonal."""
    size = np.sqrt(np.maximum(sums.diagonal[probed(len(sums.seen))], 0))
    if sums.rounding is None or not (kept := size > 0).any():
        return np.full((1, 1), 0 if sums.rounding is None else 2.0**-23)
    return sums.rounding[np.ix_(kept, kept)] / size[kept] / size[kept, None]


def feature_errors(sums: Sums) -> Array:
    """How far float32 may have moved each feature's scatter.

    Measured errors were added with their signs, so bias stays and chance errors cancel. They do
    not cancel where a few products outweigh the rest, which the second term is for.
    """
    assert sums.peaks is not None
    error = _errors(sums)
    measured = abs(error.diagonal().mean()) + np.sqrt(np.mean(error**2))
    return measured * np.maximum(sums.diagonal, 0) + CHANCE * np.sqrt(sums.peaks)


def lasting_rounding(sums: Sums, blocks: int) -> float:
    """What one block's errors would come to over `blocks`. Data on a coarse grid rounds one way."""
    error = _errors(sums)
    lean, chance = abs(error.diagonal().mean()), error.diagonal().std() / np.sqrt(len(error))
    return float(max(lean - 2 * chance, 0) + np.sqrt(np.mean(error**2) / blocks))


def allowed_rounding(values: Any, wanted: int | float, standardised: bool) -> float:
    """The relative rounding that the last wanted eigenvalue can bear, judged from a few rows.

    A wrong guess costs a pass, so it is cautious, and needs two samples to agree.
    """
    if is_sparse(values):
        return 0.0
    return min(_bearable(values[first::2], wanted, standardised) for first in (0, 1)) / 3


def _bearable(values: Array, wanted: int | float, standardised: bool) -> float:
    n, m = values.shape
    size = 4 * wanted + 16 if isinstance(wanted, int) else 96
    if n < size or size > 1024:
        return 0.0
    pilot = values[:: n // size][:size].astype(np.float64)
    pilot = np.nan_to_num(pilot[np.isfinite(pilot).any(axis=1)], posinf=0, neginf=0)
    if len(pilot) < size // 2:
        return 0.0
    pilot -= pilot.mean(axis=0)
    squares = np.einsum("ij,ij->j", pilot, pilot)
    varying = squares[squares > 0]
    if not len(varying) or varying.min() < 1e-20 or varying.max() > 1e20:
        return 0.0
    if standardised:
        pilot, squares = pilot / np.sqrt(np.where(squares > 0, squares, 1)), 1.0 * (squares > 0)
    wide = len(pilot) < m
    found, vectors = np.linalg.eigh(np.dot(pilot, pilot.T) if wide else np.dot(pilot.T, pilot))
    found, vectors = found[::-1], vectors.T[::-1]
    if not isinstance(wanted, int):
        wanted = int(np.searchsorted(np.cumsum(found), wanted * found.sum())) + 1
    if wanted > min(len(pilot) // 2, m) or found[wanted - 1] <= 1e-9 * found[0]:
        return 0.0
    vector = vectors[wanted - 1]
    loadings = np.dot(vector, pilot) ** 2 / found[wanted - 1] if wide else vector**2
    # Few rows inflate small eigenvalues: by the level of their tail, or by features over rows.
    tail = found[min(2 * wanted, len(found) - 1)]
    last = max(found[wanted - 1] - tail, found[wanted - 1] * min(1, len(pilot) / m))
    return float(TOLERANCE * last / np.dot(loadings, squares))
