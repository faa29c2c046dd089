"""The features whose noise cannot be told from their signal. Denoising leaves those as they are.

Moments show only what a feature has of its own. That is noise if many features bear it out.
"""

from __future__ import annotations

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.summary import Summary
from streampca.noise.levels import Levels

_LEAST_FEATURES, _MANY_FEATURES = 5, 20
"""Between these, what features have of their own is noise only if it is the same in all."""
_ALIKE, _MOST_ALIKE = 1.5, 0.7
"""Variances within that factor of the usual one are the same, and this share must be."""
_UNPREDICTED = 0.8
"""The share of a feature's variance that the others must leave, for it to stand alone."""
_LOUD, _VERY_LOUD, _OTHER_WORLD = 3, 200, 5000
"""Multiples of the usual noise variance: too much for a feature that stands alone; for any column
of a table; and even for a band of a spectrum."""
_WEAK, _LEAST_WEAK, _TOO_SMOOTH = 0.5, 3, 0.25
"""A gain; how many components must be under it; and how far their smoothness must exceed it."""
_RESEMBLING = 0.7
"""Chance aside, a spectrum's neighbours differ by under this share of what distant bands do."""


def _is_a_spectrum(basis: Basis, places: Array) -> bool:
    """Whether the signal of these features resembles that of their neighbours among them."""
    if len(places) < _MANY_FEATURES // 2:
        return False
    signal = (basis.synthesis * np.sqrt(basis.variance)[:, None] * basis.unit)[:, places]
    directions = signal / np.maximum(np.linalg.norm(signal, axis=0), 1e-300)

    def resemble(loadings: Array) -> bool:
        def distance(apart: int) -> float:
            return np.median(np.linalg.norm(loadings - np.roll(loadings, apart, axis=1), axis=0))

        return bool(
            distance(1) < (_RESEMBLING - 1.5 / np.sqrt(len(places))) * distance(len(places) // 3)
        )

    return resemble(signal) or (len(signal) > 1 and resemble(directions))


def _leaves_smooth_signal(basis: Basis, varying: Array) -> bool:
    """For wide data: whether its weakest components are smoother than noise would let them be.

    What lies under them is then fine detail of the field. Independent noise would speckle them.
    """
    weak = basis.gains < _WEAK
    if weak.sum() < _LEAST_WEAK:
        return False
    vectors = basis.vectors[weak][:, varying]
    smoothness = np.vecdot(vectors[:, 1:], vectors[:, :-1])
    return bool(np.mean(smoothness - basis.gains[weak]) > _TOO_SMOOTH)


def cannot_tell(k: int, m: int) -> bool:
    """Whether k components of m features leave too little to know noise by, or find no signal."""
    return not k or m < _LEAST_FEATURES or 2 * k >= m


def unchanged_features(basis: Basis, summary: Summary, levels: Levels, in_line: bool) -> Array:
    """`basis` has the components that stand above these `levels`."""
    spread, k = summary.variance, len(basis.variance)
    varying = spread > 0
    own = varying & (levels.copies == 1)
    m = int(own.sum()) + bool((varying & ~own).any())
    if cannot_tell(k, m) or (
        summary.coverage.counted < m and _leaves_smooth_signal(basis, varying)
    ):
        return varying

    predicted = varying & (levels.variance < _UNPREDICTED * spread)
    usual = np.median(levels.variance[predicted if predicted.any() else varying])
    loudness = levels.variance / usual
    if m < _MANY_FEATURES:
        chance = 1 + 3 * np.sqrt(2 / summary.coverage.counted)
        alike = (loudness < _ALIKE * chance) & (loudness > 1 / _ALIKE / chance)
        if alike[varying].mean() < _MOST_ALIKE:
            return varying
        return varying & ~alike & (loudness > 1)
    in_table = (~predicted & (loudness > _LOUD)) | (loudness > _VERY_LOUD)
    places = np.flatnonzero(predicted)
    if not (in_line and _is_a_spectrum(basis, places)):
        return varying & in_table
    # Columns beyond its ends are bands only if they are about as noisy as some inside it.
    inside = slice(places[0], places[-1] + 1)
    doubtful = in_table & (loudness > _LOUD * np.quantile(loudness[inside], 0.95))
    doubtful[inside] = loudness[inside] > _OTHER_WORLD
    return varying & doubtful
