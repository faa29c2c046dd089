"""Eigenvalues and eigenvectors of a small matrix, and how many of them to keep."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy.linalg

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.options import Count

PROMISED = 1e-5
"""The relative error of an eigenvalue that no fit exceeds."""
NEGLIGIBLE = 1e-13
"""Eigenvalues under this share of the first are rounding."""
TAIL = 10
"""How many eigenvalues past the last component are kept, for the scree plot."""
_TAIL_TOLERANCE = 0.05
_TRACY_WIDOM = 2.42
"""The 99.5% point of the Tracy–Widom law for real matrices."""
_TWO_STEPS_FROM = 512
"""Above this size it pays to find the count from the eigenvalues alone, and then its vectors."""
_SUBSET_FROM = 96
"""Above this size a few eigenpairs are quicker to find than all."""


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of a covariance, and what is known of the rest."""

    values: Array
    """(k,)"""
    vectors: Array
    """(k, m)"""
    trace: float
    rest_squares: float
    """The sum of the squares of the other eigenvalues."""
    following: float = 0.0
    """The largest of those, where it was found."""
    tail: Array = field(default_factory=lambda: np.zeros(0))
    """The first few of those, as far as they are known well enough to be drawn."""

    def times(self, unit: float) -> Spectrum:
        """That of the covariance times `unit`."""
        squares = self.rest_squares * unit * unit
        rest = squares, self.following * unit, self.tail * unit
        return Spectrum(self.values * unit, self.vectors, self.trace * unit, *rest)


@dataclass(frozen=True)
class Wanted:
    """The user's `n_components`, with what is needed to turn it into a count."""

    count: Count
    dof: float
    """Independent samples: their number minus the means removed."""
    features: int
    """Features that vary."""
    rank: int
    """The number of components that "all" stands for."""
    floor: float = 0.0
    """The least that the noise variance can be."""
    known: float | None = None
    """The noise variance, if it is known and need not be told from the eigenvalues."""
    most: int | None = None
    """The most components that "auto" may keep."""

    def choose(self, values: Array, trace: float) -> int | None:
        """The count to keep, or None if the leading `values` are too few to tell."""
        complete = len(values) >= self.rank
        if self.count is None or isinstance(self.count, int):
            count = self.rank if self.count is None else self.count
            return count if len(values) >= count else None
        if self.count == "auto":
            count = self._above_noise(values[: self.most], trace)
            if count == self.most:
                return count
        else:
            count = count_for_share(values, self.count, trace)
            if count == len(values):
                return min(count, self.rank)
        return min(count, self.rank) if count < len(values) or complete else None

    def level(self, values: Array, trace: float) -> float:
        """The variance of white noise that would leave what the leading `values` do not explain."""
        if self.known is not None:
            return max(self.known, 10 * NEGLIGIBLE * values.max(initial=0))
        k = len(values)
        cells = max(self.features - k, 1) * max(self.dof - k, 1) / self.dof
        least = max(self.floor, 10 * NEGLIGIBLE * values[0] if k else 0.0)
        return max((trace - float(values.sum())) / cells, least)

    def edge(self, level: float, k: int = 0) -> float:
        """The largest eigenvalue that noise gives beside k components (Johnstone 2001)."""
        a, b = np.sqrt(max(self.dof - k, 1) - 0.5), np.sqrt(max(self.features - k, 1) - 0.5)
        margin = _TRACY_WIDOM * (a + b) * (1 / a + 1 / b) ** (1 / 3)
        return float(level * ((a + b) ** 2 + margin) / self.dof)

    def _above_noise(self, values: Array, trace: float) -> int:
        """Test each eigenvalue against the noise in those after it (Kritchman and Nadler 2009)."""
        last = min(self.features, int(self.dof)) - 1
        for k, value in enumerate(values):
            # The last eigenvalue has none after it, and counts only against a known noise level.
            if k >= last and self.floor < 1 and self.known is None:
                return k
            level = self.level(values[: k + 1], trace) if k < last else self.known or 1
            if value <= self.edge(level, k):
                return k
        return len(values)

    def gains(self, values: Array, level: float) -> Array:
        """Shrinkage of each component with the least squared error (Gavish and Donoho 2017)."""
        longer = max(self.dof, self.features)
        aspect = min(self.dof, self.features) / longer
        squared = np.maximum(values * self.dof / (longer * level), (1 + np.sqrt(aspect)) ** 2)
        return np.sqrt(np.maximum((squared - aspect - 1) ** 2 - 4 * aspect, 0)) / squared


def count_for_share(values: Array, share: float, trace: float) -> int:
    """The fewest leading eigenvalues that reach `share` of the trace, rounding aside."""
    return int(np.searchsorted(np.cumsum(values), (share - 1e-12) * trace)) + 1


def check_count(count: Count, samples: float, features: int) -> None:
    if isinstance(count, int) and count > (most := int(min(samples, features))):
        of = f"{features} features" if features <= samples else f"{samples:g} samples"
        raise OptionError(f"n_components={count} is more than {of} have. Ask for {most} or fewer.")


def leading(matrix: Array, wanted: Wanted, spare: int = 0) -> Spectrum:
    """The wanted eigenpairs of a symmetric matrix, which is destroyed, and `spare` more."""
    size, trace = len(matrix), float(matrix.trace())
    if not np.isfinite(trace):
        raise DataError("The weighted values are too large for float64. Use larger units.")
    count = wanted.count if isinstance(wanted.count, int) else None
    if size > _TWO_STEPS_FROM and wanted.count is not None and count is None:
        count = wanted.choose(np.linalg.eigvalsh(matrix)[::-1], trace)
    if size > _SUBSET_FROM and count is not None and 0 < count + spare <= size // 6:
        return _first(matrix, count + spare, trace)
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = np.maximum(values[::-1], 0), vectors.T[::-1]
    if count is None:
        count = wanted.choose(values, trace)
    keep = size if count is None else count + spare
    rest, vectors = values[keep:], np.ascontiguousarray(vectors[:keep])
    return Spectrum(
        values[:keep], vectors, trace, sum_of_squares(rest), rest.max(initial=0), rest[:TAIL]
    )


def sum_of_squares(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.dot(values.ravel("K"), values.ravel("K")))


def _first(matrix: Array, keep: int, trace: float) -> Spectrum:
    """A few eigenpairs, without finding the others."""
    size, squares, diagonal = len(matrix), sum_of_squares(matrix), matrix.diagonal().copy()
    values, vectors = scipy.linalg.eigh(
        matrix.T,
        subset_by_index=(size - keep - TAIL, size - 1),
        overwrite_a=True,
        check_finite=False,
    )
    values, vectors = np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1][:keep])
    rest = squares - sum_of_squares(values[:keep])
    if rest < 1e-11 * squares and values[keep] > NEGLIGIBLE * values[0]:
        # The difference has lost its digits. LAPACK left the lower triangle as it was.
        np.fill_diagonal(matrix, diagonal)
        rest = sum_of_squares(np.linalg.eigvalsh(matrix, "L")[: size - keep])
    return Spectrum(values[:keep], vectors, trace, max(rest, 0), values[keep], values[keep:])


def known_tail(values: Array, errors: Array) -> Array:
    """Of estimates of the eigenvalues that follow: the first, while they are fit to draw."""
    good = (errors <= _TAIL_TOLERANCE * values)[:TAIL]
    return values[: len(good) if good.all() else good.argmin()]


def oriented(vectors: Array) -> Array:
    """Make each row's largest loading positive, in place. Among near ties the first decides."""
    for row in vectors if vectors.shape[1] > 4096 else [vectors]:
        size = np.abs(row)
        first = (size >= (1 - 1e-6) * size.max(axis=-1, keepdims=True, initial=0)).argmax(axis=-1)
        row *= np.where(np.take_along_axis(row, first[..., None], axis=-1) < 0, -1.0, 1.0)
    return vectors
