"""`Projector`: the part of a model that is applied to data, and its scores and denoising."""

from __future__ import annotations

from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.maps import Mapped
from streampca.engine.projection import Projection, restored, scores_of
from streampca.errors import OptionError
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.layout.data import Data, Result
from streampca.layout.groups import Grouping
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import Space, named_dims
from streampca.noise.score_maps import smoothed
from streampca.options import Missing, Name


@dataclass(frozen=True)
class Projector:
    """A basis, with what it takes to match new data with it."""

    basis: Basis
    space: Space
    grouping: Grouping | None
    missing: Missing
    memory: int | None

    def projection(self, dtype: DTypeLike) -> Projection:
        """For values of `dtype` whose features are in the model's own order."""
        return Projection(self.basis, self.missing, result_dtype(dtype))

    def applied_to(
        self, data: Data, dtype: DTypeLike | None = None
    ) -> tuple[LabelledMatrix, Projection]:
        """The data as a matrix, and the projection with its features in the data's order."""
        labelled = LabelledMatrix.matched(data, self.space, self.memory).in_groups(self.grouping)
        projection = self.projection(labelled.matrix.dtype if dtype is None else dtype)
        return labelled, projection if labelled.order is None else projection.columns(
            labelled.order
        )


def component_numbers(basis: Basis) -> Array:
    return np.arange(1, len(basis.variance) + 1)


def transform(projector: Projector, data: Data, factors: Array | None) -> Result:
    """The scores. They are times `factors` if they are to be whitened."""
    labelled, projection = projector.applied_to(data)
    scores = scores_of(labelled.tiles, projection, factors)
    result = labelled.per_sample(scores, "scores", "component", component_numbers(projector.basis))
    if factors is not None and isinstance(result, xr.DataArray):
        return result.assign_attrs(whitened="yes")
    return result


def _smoothed_scores(
    labelled: LabelledMatrix, projection: Projection, smooth: tuple[Name, ...]
) -> Mapped:
    dims, basis, tiles = labelled.space.sample_dims, projection.basis, labelled.tiles
    chosen = named_dims(smooth, labelled.space.parts[0].dims, "smooth", labelled.dataset.coords)
    if not set(chosen) <= set(dims) or len(chosen) > 3:
        raise OptionError(
            f"smooth takes up to three of the sample dimensions {dims}, not {chosen}."
        )
    axes = tuple(sorted(dims.index(dim) for dim in chosen))
    deviation = float(np.sqrt(max(basis.level, 1e-12 * basis.variance[0])))
    return tiles.in_kind(smoothed(da.asarray(scores_of(tiles, projection)), axes, deviation))


def denoise(projector: Projector, data: Data, smooth: tuple[Name, ...] | None) -> Result:
    basis = projector.basis
    if not len(basis.variance):
        raise OptionError(
            "No component stands above the noise, so denoising would leave only the mean. "
            "Give n_components as a number to keep some all the same."
        )
    labelled, projection = projector.applied_to(data.with_lengths() if smooth else data)
    tiles, gains = labelled.tiles, basis.gains
    if smooth:
        tiles = tiles.adding(scores=_smoothed_scores(labelled, projection, smooth))
        # The filter has done the part of the shrinking that is due to noise in the scores.
        signal_share = 1 - basis.level / np.maximum(basis.variance, 1e-300)
        gains = np.minimum(gains / np.maximum(signal_share, 1e-3), 1)
    return labelled.per_value(restored(tiles, projection, None if (gains == 1).all() else gains))
