"""Whether float32 products, which are twice as fast, keep the wanted eigenvalues exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from streampca.kernels.buffers import Array, is_sparse
from streampca.kernels.spectrum import NEGLIGIBLE, Spectrum
from streampca.kernels.sums import Sums

TOLERANCE = 1e-5 / 3
"""The relative error that rounding may be estimated to cause: a third of what is promised."""
CHANCE = 2.5e-7
"""The relative error of one product: four times what is usual."""
_REST_TOLERANCE = 0.01
"""The same for the variance that the components leave, which sets the limit of Q."""
_GRAM_ROUNDING = 5e-7
"""The norm of a float32 Gram matrix's error, over √(its trace × its largest diagonal entry)."""


def is_coarse(spread: Array) -> bool:
    """Whether some feature takes only a few values among these rows, given as deviations.

    The same few products are then added again and again, and each rounds the same way every time.
    """
    size = np.abs(spread).max(axis=0)
    steps = np.sort(np.rint(spread / np.where(size > 0, size, 1) * 2**10), axis=0)
    distinct = 1 + np.count_nonzero(np.diff(steps, axis=0), axis=0)
    return bool(((distinct > 1) & (distinct <= len(spread) // 4)).any())


def _relative_errors(sums: Sums) -> Array:
    """The measured errors of the features that vary, relative to their scatter."""
    varying = sums.diagonal > 0
    if sums.rounding is None or not varying.any():
        return np.zeros(1)
    return sums.rounding[varying] / sums.diagonal[varying]


def feature_errors(sums: Sums) -> Array:
    """How far float32 may have moved each feature's scatter.

    Measured errors were added with their signs, so bias stays and chance errors cancel. They do
    not cancel where a few products outweigh the rest, which the last term is for.
    """
    assert sums.peaks is not None and sums.rounding is not None
    usual = np.sqrt(np.mean(_relative_errors(sums) ** 2)) * np.maximum(sums.diagonal, 0)
    return np.maximum(np.abs(sums.rounding), usual) + CHANCE * np.sqrt(sums.peaks)


def lasting_rounding(sums: Sums, blocks: int) -> float:
    """What one block's errors would come to over `blocks`. Data on a coarse grid rounds one way."""
    error = _relative_errors(sums)
    lean, chance = abs(error.mean()), error.std() / np.sqrt(len(error))
    return float(max(lean - 2 * chance, 0) + np.sqrt(np.mean(error**2) / blocks))


def covariance_suffices(spectrum: Spectrum, errors: Array) -> bool:
    """Whether the eigenvalues are exact, given each feature's error in the covariance.

    An eigenvalue by itself moves by the error along its vector. In a cluster it moves by up to the
    norm of all the errors, which is 2√m times as much; in between, by the norm's square over the
    distance to its neighbour.
    """
    values, squares = spectrum.values, spectrum.vectors**2
    direct = np.dot(squares, errors)
    # Entries off the diagonal err by at most a third of what `errors` allows those on it.
    norm = 2 / 3 * np.sqrt(direct * errors.sum())
    steps = -np.diff(np.r_[np.inf, values, spectrum.following])
    gaps = np.maximum(np.minimum(steps[:-1], steps[1:]), 1e-300)
    error = direct + norm * np.minimum(1, norm / gaps)
    exact = (error <= TOLERANCE * values + NEGLIGIBLE / 3 * values[0]).all()
    rest, rest_error = spectrum.trace - values.sum(), np.dot(1 - squares.sum(axis=0), errors)
    return bool(exact and rest_error <= _REST_TOLERANCE * rest + 1e-10 * spectrum.trace)


def gram_suffices(left: Spectrum, k: int, longest: float, n: int) -> bool:
    """Whether the vectors of a float32 Gram matrix hold k exact components.

    A second pass in float64 finds the best components within them. Those err by the square of
    the matrix's error over their distance from the first eigenvalue that was left out.
    """
    norm, last = _GRAM_ROUNDING * np.sqrt(longest * left.trace), left.values[k - 1]
    error = norm * min(1, norm / max(last - left.following, 1e-300))
    rest = left.trace - left.values[:k].sum()
    return bool(error <= TOLERANCE * last and norm * np.sqrt(n) <= 2 * _REST_TOLERANCE * rest)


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
