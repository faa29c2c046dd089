"""`Projector`: the part of a model that is applied to data, and its scores and denoising."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.maps import Mapped
from streampca.engine.progress import log
from streampca.engine.projection import Projection, filled, scores_of
from streampca.errors import OptionError
from streampca.io.containers import wrap
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.layout.data import Data, Labelled, Result
from streampca.layout.domains import conformed
from streampca.layout.groups import Grouping
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import Space, named_dims
from streampca.layout.timeline import Timeline
from streampca.noise.cleaning import Cleaner
from streampca.noise.denoising import denoised
from streampca.noise.model import NoiseModel
from streampca.options import GapOptions, Missing, Name, parse


@dataclass(frozen=True)
class Projector:
    """A basis, with what it takes to match new data with it."""

    basis: Basis
    space: Space
    grouping: Grouping | None
    missing: Missing
    memory: int | None
    timeline: Timeline | None = None

    def by_feature(
        self, values: Array, lead: dict[Hashable, Array] | None = None, units: bool = True
    ) -> Labelled:
        """(…, m) with labels, and NaN for the features that were left out."""
        if self.basis.absent is not None:
            values = np.where(self.basis.present, values, np.nan)
        return self.space.label(values, lead, units)

    def by_component(self, values: Array, units: bool = True) -> Labelled:
        return self.by_feature(values, {"component": component_numbers(self.basis)}, units)

    def treating(self, missing: Missing | None) -> Projector:
        """With the user's choice for the gaps in some data, if there is one."""
        if missing is None:
            return self
        checked = parse(GapOptions, {"missing": missing}).missing
        if checked == "drop_features":
            raise OptionError(
                'A model has fixed its features. Give missing="fill" to do without some.'
            )
        return replace(self, missing=checked or self.missing)

    def data_from(self, given: object) -> Data:
        """In a table, the columns that were labels in the fit are labels again."""
        data = wrap(given, self.space.label_columns)
        return data.with_lengths() if self.timeline else data

    def affine(self, mix: Array) -> tuple[Array, Array]:
        """W and b, for which x·W + b is the scores times `mix`."""
        if self.grouping or self.timeline:
            own = self.grouping or self.timeline
            assert own is not None
            raise OptionError(
                f"This model's mean depends on {own.name}, so no one offset serves all samples. "
                "Fit without `center` groups and `detrend`, or use `transform`."
            )
        if self.missing == "fill":
            raise OptionError(
                "This model estimates gaps, which takes a solve for each sample and is no matrix. "
                'For samples without gaps, pass missing="raise".'
            )
        matrix = np.dot((self.basis.vectors * self.basis.factor).T, mix)
        return matrix, -np.dot(self.basis.means[0], matrix)

    def projection(self, dtype: DTypeLike) -> Projection:
        """For values of `dtype` whose features are in the model's own order."""
        return Projection(self.basis, self.missing, result_dtype(dtype))

    def applied_to(
        self, data: Data, dtype: DTypeLike | None = None, pad: bool = False
    ) -> tuple[LabelledMatrix, Projection]:
        """The data as a matrix, and the projection with its features in the data's order.

        With `pad`, features that the data lacks count as gaps, if those are filled.
        """
        data = conformed(data, self.space, pad and self.missing == "fill")
        labelled = LabelledMatrix.matched(data, self.space, self.memory)
        labelled = labelled.in_groups(self.grouping, self.timeline)
        projection = self.projection(labelled.matrix.dtype if dtype is None else dtype)
        return labelled, projection if labelled.order is None else projection.columns(
            labelled.order
        )


def component_numbers(basis: Basis) -> Array:
    return np.arange(1, len(basis.variance) + 1)


def mixed_scores(
    projector: Projector, data: Data, factors: Array | None
) -> tuple[LabelledMatrix, Mapped]:
    """The scores times `factors`, which are one for each component or a matrix."""
    basis = projector.basis
    if factors is not None and factors.ndim == 2 and projector.missing != "fill":
        # That is itself a projection, often on fewer directions. Only gaps need the components.
        vectors, variance = np.dot(factors.T, basis.vectors), np.dot(basis.variance, factors**2)
        projector = replace(projector, basis=replace(basis, vectors=vectors, variance=variance))
        factors = None
    labelled, projection = projector.applied_to(data, pad=True)
    return labelled, scores_of(labelled.tiles, projection, factors)


def transform(
    projector: Projector, data: Data, factors: Array | None = None, whitened: bool = False
) -> Result:
    labelled, scores = mixed_scores(projector, data, factors)
    result = labelled.per_sample(scores, "scores", "component", np.arange(1, scores.shape[-1] + 1))
    if whitened and isinstance(result, xr.DataArray):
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
