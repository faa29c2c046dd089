"""`Projector`: the part of a model that is applied to data, and its scores and denoising."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.progress import log
from streampca.engine.projection import Projection, filled, scores_of
from streampca.errors import OptionError
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.layout.data import Data, Result
from streampca.layout.groups import Grouping
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import Space, named_dims
from streampca.noise.cleaning import Cleaner
from streampca.noise.denoising import denoised
from streampca.noise.model import NoiseModel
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


def _axes_to_smooth(labelled: LabelledMatrix, smooth: tuple[Name, ...]) -> tuple[int, ...]:
    dims = labelled.space.sample_dims
    chosen = named_dims(smooth, labelled.space.parts[0].dims, "smooth", labelled.dataset.coords)
    if not set(chosen) <= set(dims) or len(chosen) > 3:
        raise OptionError(
            f"smooth takes up to three of the sample dimensions {dims}, not {chosen}."
        )
    return tuple(sorted(dims.index(dim) for dim in chosen))


def _say_what_stays(noise: NoiseModel, space: Space) -> None:
    if count := int(noise.unchanged.sum()):
        log.warning(
            "Noise cannot be told from signal in %s of %s features (first: %s), so their values "
            "are unchanged. Give `noise=` if you know it, or `n_components` to project anyway.",
            *(f"{count:,}", f"{space.size:,}", space.name(int(noise.unchanged.argmax()))),
        )


def denoise(
    projector: Projector, noise: NoiseModel | None, data: Data, smooth: tuple[Name, ...] | None
) -> Result:
    if noise is None:  # A plain projection; but on no components, it would leave only the mean.
        noise = NoiseModel.blank(projector.space.size)
        if not len(projector.basis.variance):
            noise = replace(noise, unchanged=projector.basis.present)
    _say_what_stays(noise, projector.space)
    basis = (noise.directions or projector.basis).with_a_component()
    data = data.with_lengths() if smooth else data
    labelled, projection = replace(projector, basis=basis).applied_to(data)
    noise = noise if labelled.order is None else noise.columns(labelled.order)
    noise = noise.for_dims(tuple(map(str, labelled.space.sample_dims)))
    axes = _axes_to_smooth(labelled, smooth) if smooth else ()
    return labelled.per_value(denoised(labelled.tiles, Cleaner(projection, noise), axes))


def fill(projector: Projector, limits: Array | None, data: Data) -> Result:
    labelled, projection = replace(projector, basis=projector.basis.with_a_component()).applied_to(
        data
    )
    if limits is not None and labelled.order is not None:
        limits = limits[:, labelled.order]
    return labelled.per_value(filled(labelled.tiles, projection, limits))
