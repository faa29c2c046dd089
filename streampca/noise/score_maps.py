"""Smoothing score maps block by block. Blocks overlap by the filter's reach, so have no seams."""

from __future__ import annotations

from dataclasses import dataclass

import dask.array as da
import numpy as np
import scipy.ndimage

from streampca.engine.maps import Mapped
from streampca.kernels import smoothing
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.sample_correlation import correlations_by_lag
from streampca.noise.model import NoiseModel
from streampca.noise.shrinking import shrunk, with_rare_scores

_HALOS_PER_SIDE = {1: 256, 2: 12, 3: 4}
"""By the number of axes: blocks so large that their overlap costs little, and no larger."""
_COHERENT = 0.2
"""Neighbours' signal must correlate more than their noise by this, for a filter to gain."""
_SURE_GAIN, _HEDGE = 0.5, 0.25
"""Under shared noise: the least gain of a filtered component, and the share that is only shrunk."""
_SLACK = 2.0
"""Deviations by which the filter may move a rare material's score."""


@dataclass(frozen=True)
class _Filter:
    basis: Basis
    noise: NoiseModel
    axes: tuple[int, ...]
    by_lag: tuple[Array, ...] | None
    """For each of the axes, the correlations of the noise. None if it is independent."""
    coherent: Array
    """(k,) the components that are filtered. The others are only shrunk."""
    by_slice: bool = True

    def __call__(self, scores: Array, levels: Array | None = None) -> Array:
        basis, dtype, which = self.basis, scores.dtype, self.coherent
        levels = None if levels is None else levels[..., 0]
        deviation = float(np.sqrt(max(basis.level, 1e-12 * basis.variance[0])))
        # The filter does the part of the shrinking that is due to noise in the scores.
        signal_share = 1 - basis.level / np.maximum(basis.variance, 1e-300)
        gains = np.minimum(basis.gains / np.maximum(signal_share, 1e-3), 1).astype(dtype)
        noise = deviation, levels, self.by_lag, self.by_slice
        if which.all():
            result = smoothing.smooth(scores, self.axes, *noise) * gains
        else:
            result = shrunk(self.noise, basis, scores, levels)
            if which.any():
                filtered = smoothing.smooth(scores[..., which], self.axes, *noise)
                result[..., which] = filtered * gains[which]
        if self.by_lag is not None:  # Signal and noise are both smooth, so the filter is less sure.
            result += _HEDGE * (shrunk(self.noise, basis, scores, levels) - result)
        result = with_rare_scores(self.noise, basis, scores, levels, result, _SLACK)
        return self._with_totals_of(scores, result) if self.noise.quantum else result

    def _with_totals_of(self, noisy: Array, clean: Array) -> Array:
        """The filter favours quiet windows, in counts the dark ones. That is made good."""
        total = np.dot(self.basis.synthesis, self.basis.unit).astype(clean.dtype)
        lost = np.nan_to_num(np.dot(noisy - clean, total))
        side = smoothing.window(len(self.axes)) + 1
        lost = scipy.ndimage.uniform_filter(lost, side, axes=self.axes)
        return clean + lost[..., None] * total / max(np.dot(total, total), 1e-30)


def _filter_for(basis: Basis, noise: NoiseModel, axes: tuple[int, ...], ndim: int) -> _Filter:
    everything = np.ones(len(basis.variance), bool)
    if len(noise.coherence) != ndim:  # The fit did not see samples in this shape.
        return _Filter(basis, noise, axes, None, everything, by_slice=False)
    pairs = [
        noise.sample_correlation[axis] if noise.sample_correlation else (0, 0) for axis in axes
    ]
    leads = [
        np.array(noise.coherence[axis]) - one for axis, (one, _) in zip(axes, pairs, strict=True)
    ]
    room = np.array([1 - one for one, _ in pairs])[:, None]
    coherent = (leads / room).max(axis=0) > _COHERENT
    if (room == 1).all():
        return _Filter(basis, noise, axes, None, coherent)
    # The fit picks the smoothest part of shared noise as weak components. A filter would keep it.
    by_lag = tuple(correlations_by_lag(*pair) for pair in pairs)
    return _Filter(basis, noise, axes, by_lag, coherent & (basis.gains > _SURE_GAIN))


def smoothed(
    scores: Mapped, levels: Mapped | None, basis: Basis, noise: NoiseModel, axes: tuple[int, ...]
) -> da.Array:
    """(samples…, component) filtered along `axes`, and shrunk. `levels` are the samples' own."""
    size, halo = smoothing.window(len(axes)), smoothing.reach(len(axes))
    side, lazy = _HALOS_PER_SIDE[len(axes)] * halo, da.asarray(scores)
    chunks = dict(enumerate(lazy.chunks[:-1])) | {lazy.ndim - 1: -1}
    depth = {}
    for axis in axes:
        # Blocks start on whole windows, so that every block slides its windows in the same phase.
        length = max(side, lazy.chunksize[axis] // size * size) if len(axes) == 1 else side
        whole, rest = divmod(lazy.shape[axis], length)
        chunks[axis] = (length,) * (whole - 1) + (length + rest,) if whole else (rest,)
        depth[axis] = halo if whole > 1 else 0
    arrays = [lazy] if levels is None else [lazy, da.asarray(levels)[..., None]]
    return da.map_overlap(
        _filter_for(basis, noise, axes, lazy.ndim - 1),
        *(array.rechunk(chunks, method="tasks") for array in arrays),
        depth=depth,
        boundary="none",
        align_arrays=False,
        meta=np.empty((0,) * lazy.ndim, lazy.dtype),
    )
