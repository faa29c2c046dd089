"""Smoothing score maps block by block. Blocks overlap by the filter's reach, so have no seams."""

from __future__ import annotations

import dask.array as da
import numpy as np

from streampca.kernels import smoothing

_HALOS_PER_SIDE = {1: 256, 2: 12, 3: 6}
"""By the number of axes: blocks so large that their overlap costs little, and no larger."""


def smoothed(scores: da.Array, axes: tuple[int, ...], deviation: float) -> da.Array:
    """The dask array (samples…, component), filtered along `axes`."""
    size, halo = smoothing.window(len(axes)), smoothing.reach(len(axes))
    side = _HALOS_PER_SIDE[len(axes)] * halo
    chunks = {}
    for axis in axes:
        # Blocks start on whole windows, so that every block slides its windows in the same phase.
        length = max(side, scores.chunksize[axis] // size * size) if len(axes) == 1 else side
        whole, rest = divmod(scores.shape[axis], length)
        chunks[axis] = (length,) * (whole - 1) + (length + rest,) if whole else (rest,)
    return da.map_overlap(
        smoothing.smooth,
        scores.rechunk(chunks, method="tasks"),
        depth={axis: halo if len(chunks[axis]) > 1 else 0 for axis in axes},
        boundary="none",
        meta=np.empty((0,) * scores.ndim, scores.dtype),
        axes=axes,
        deviation=deviation,
    )
