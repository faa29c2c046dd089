"""How much of each score denoising keeps."""

from __future__ import annotations

import math

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.noise.model import NoiseModel

_FAR_OUT, _RARE_SCORE = 2, 4.5
"""Deviations of a whole sample's signal, and of one score."""


def shrunk(noise_model: NoiseModel, basis: Basis, scores: Array, levels: Array | None) -> Array:
    """The scores times their gains, for samples with these noise levels."""
    return with_rare_scores(
        noise_model, basis, scores, levels, _by_gains(noise_model, basis, scores, levels), 0
    )


def with_rare_scores(
    noise_model: NoiseModel,
    basis: Basis,
    scores: Array,
    levels: Array | None,
    clean: Array,
    slack: float,
) -> Array:
    """`clean`, but for scores too far out for their component. Those are a rare material's.

    They come back only if they have moved by more than `slack` deviations of their noise.
    """
    if math.isinf(noise_model.most_removed) or noise_model.quantum:
        return clean
    noise = basis.level * (np.ones(1) if levels is None else levels[..., None])
    limit = _RARE_SCORE * np.sqrt(basis.variance + np.maximum(noise - basis.level, 0))
    if (rare := np.abs(scores) > limit.astype(scores.dtype)).any():
        np.copyto(clean, scores, where=rare & ((scores - clean) ** 2 > slack**2 * noise))
    return clean


def _by_gains(noise_model: NoiseModel, basis: Basis, scores: Array, levels: Array | None) -> Array:
    dtype = scores.dtype
    if levels is None or noise_model.sample_levels is None or (basis.gains == 1).all():
        return scores * basis.gains.astype(dtype)
    signal, levels = (
        np.maximum(basis.variance - basis.level, 0).astype(dtype),
        levels.astype(dtype),
    )

    def under(against_signal: Array) -> Array:
        noise = dtype.type(basis.level) * against_signal[..., None]
        return scores * np.minimum(
            (basis.gains * basis.variance).astype(dtype) / (signal + noise), 1
        )

    if noise_model.sample_levels.kind == "residual":
        # A sample that is far out along the components has more signal too.
        beyond_usual = np.vecdot(scores, scores) / dtype.type(_FAR_OUT**2 * signal.sum() + 1e-30)
        return under(levels / np.maximum(beyond_usual, 1))
    # Signal grows faster with the counts than noise does. But all totals are shrunk alike, by
    # the gain of the first component, so that the grand total holds.
    result, total = under(1 / levels), np.dot(basis.synthesis, basis.unit).astype(dtype)
    lost = np.dot(scores * dtype.type(basis.gains[0]) - result, total)
    return result + lost[..., None] * (total / max(np.dot(total, total), 1e-30))
