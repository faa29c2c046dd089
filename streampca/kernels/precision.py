"""Whether float32 products, which are twice as fast, keep the wanted eigenvalues exact."""

from __future__ import annotations

import numpy as np

from streampca.kernels.accumulators import Rounding
from streampca.kernels.buffers import Array, Block, is_sparse
from streampca.kernels.spectrum import NEGLIGIBLE, PROMISED, Spectrum
from streampca.kernels.sums import Sums

TOLERANCE = PROMISED / 3
"""The relative error that rounding may be estimated to cause: a third of what is promised."""
CHANCE = 2.5e-7
"""The relative error of one product: four times what is usual."""
ROUNDING = {"float32": 1e-7, "float64": 1e-14}
"""Under this share of the first, a variance from such products may be all rounding."""
_REST_TOLERANCE = 0.01
"""`TOLERANCE` for the variance that the components leave, which sets the limit of Q."""
_GRAM_ROUNDING = 5e-7
"""The norm of a float32 Gram matrix's error, over √(its trace × its largest diagonal entry)."""
SINGLE_RANGE = 1e20
"""Sums of squares above this, or below its inverse, come too near the ends of float32."""
_MOST_PILOT_ROWS = 1024
"""Decomposing a larger pilot would cost more than float32 saves."""


def is_coarse(spread: Array) -> bool:
    """Whether some feature takes only a few values among these rows, given as deviations.

    The same few products are then added again and again, and each rounds the same way every time.
    """
    size = np.abs(spread).max(axis=0)
    steps = np.sort(np.rint(spread / np.where(size > 0, size, 1) * 2**10), axis=0)
    distinct = 1 + np.count_nonzero(np.diff(steps, axis=0), axis=0)
    return bool(((distinct > 1) & (distinct <= len(spread) // 4)).any())


def _relative_errors(sums: Sums, measured: Rounding) -> Array:
    """The measured errors of the features that vary, relative to their scatter."""
    varying = sums.diagonal > 0
    return measured.rounding[varying] / sums.diagonal[varying] if varying.any() else np.zeros(1)


def feature_errors(sums: Sums, measured: Rounding) -> Array:
    """How far float32 may have moved each feature's scatter.

    Measured errors were added with their signs, so bias stays and chance errors cancel. They do
    not cancel where a few products outweigh the rest, which the last term is for.
    """
    usual_share = np.sqrt(np.mean(_relative_errors(sums, measured) ** 2))
    usual = usual_share * np.maximum(sums.diagonal, 0)
    return np.maximum(np.abs(measured.rounding), usual) + CHANCE * np.sqrt(measured.peaks)


def lasting_rounding(sums: Sums, measured: Rounding, blocks: int) -> float:
    """What one block's errors would come to over `blocks`. Data on a coarse grid rounds one way."""
    error = _relative_errors(sums, measured)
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


def allowed_rounding(values: Block, wanted: int | float, standardised: bool) -> float:
    """The relative rounding that the last wanted eigenvalue can bear, judged from a few rows.

    A wrong guess costs a pass, so it is cautious, and needs two samples to agree.
    """
    if is_sparse(values):
        return 0.0
    return min(_bearable(values[first::2], wanted, standardised) for first in (0, 1)) / 3


def pilot_rows(wanted: int | float) -> int:
    """How many rows each of the two samples of `allowed_rounding` has."""
    return min(4 * wanted, wanted * 5 // 4 + 96) + 16 if isinstance(wanted, int) else 96


def _pilot(values: Array, size: int, standardised: bool) -> tuple[Array, Array] | None:
    """`size` centred rows, and each feature's sum of squares. None if they tell nothing."""
    pilot = values[:: len(values) // size][:size].astype(np.float64)
    pilot = np.nan_to_num(pilot[np.isfinite(pilot).any(axis=1)], posinf=0, neginf=0)
    if len(pilot) < size // 2:
        return None
    pilot -= pilot.mean(axis=0)
    squares = np.einsum("ij,ij->j", pilot, pilot)
    varying = squares[squares > 0]
    if not len(varying) or varying.min() < 1 / SINGLE_RANGE or varying.max() > SINGLE_RANGE:
        return None
    if standardised:
        return pilot / np.sqrt(np.where(squares > 0, squares, 1)), 1.0 * (squares > 0)
    return pilot, squares


def _bearable(values: Array, wanted: int | float, standardised: bool) -> float:
    n, m = values.shape
    size = pilot_rows(wanted)
    if size > min(n, _MOST_PILOT_ROWS) or not (drawn := _pilot(values, size, standardised)):
        return 0.0
    pilot, squares = drawn
    wide = len(pilot) < m
    found, vectors = np.linalg.eigh(np.dot(pilot, pilot.T) if wide else np.dot(pilot.T, pilot))
    found, vectors = found[::-1], vectors.T[::-1]
    most = len(pilot) - 16 if isinstance(wanted, int) else len(pilot) // 2
    if not isinstance(wanted, int):
        wanted = int(np.searchsorted(np.cumsum(found), wanted * found.sum())) + 1
    if wanted > min(most, m) or found[wanted - 1] <= 1e-9 * found[0]:
        return 0.0
    value, vector = found[wanted - 1], vectors[wanted - 1]
    loadings = np.dot(vector, pilot) ** 2 / value if wide else vector**2
    # Few rows inflate small eigenvalues: by the level of their tail, or by features over rows.
    tail = found[min(2 * wanted, len(found) - 1)] if 2 * wanted < len(pilot) else value
    deflated = max(value - tail, value * min(1, len(pilot) / m))
    return float(TOLERANCE * deflated / np.dot(loadings, squares))
