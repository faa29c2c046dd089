"""Wording a bad value's place with the user's own labels."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.bad_values import BadValue
from streampca.layout.data import Variables
from streampca.layout.space import Dims, Space, spell

_MOST_LABELS = 10**5
"""Longer coordinates are left behind, and their positions are given as numbers."""


@dataclass(frozen=True)
class Places:
    """Turns a `BadValue` into the user's error. It is small enough to travel with a graph."""

    space: Space
    sample_shape: tuple[int, ...] | None = None
    """None if a sample's place cannot be told."""
    sample_coords: Variables = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: xr.Dataset, space: Space) -> Places:
        def short(coords: Variables, dims: Dims) -> dict[Hashable, xr.Variable]:
            return {d: coords[d] for d in dims if d in coords and coords[d].size <= _MOST_LABELS}

        shape = tuple(space.sample_sizes(dataset).values())
        return cls(
            replace(space, coords=short(space.coords, space.feature_dims), attrs={}),
            shape if shape and not np.isnan(shape).any() else None,
            short(dataset.variables, space.sample_dims),
        )

    def __call__(self, bad: BadValue) -> DataError | OptionError:
        place = self.space.name(bad.feature)
        if bad.kind == "weight":
            return OptionError(
                f"The area or weights has NaN, or no latitude is known, for features with values "
                f"(first: {place}). Replace it, with 0 to ignore a feature."
            )
        if self.sample_shape is not None:
            index = np.unravel_index(bad.sample, self.sample_shape)
            place += f" at {spell(self.space.sample_dims, index, self.sample_coords)}"
        some = f"At least {bad.features:,} of {self.space.size:,} features have"
        if bad.kind == "infinity":
            return DataError(f"{some} infinite values (first: {place}). Replace them with NaN.")
        choices, where = '"drop_samples" or "drop_features"', ""
        if bad.kind == "new gap":  # The model has already fixed the features.
            choices, where = '"drop_samples"', ", to transform or to the fit"
        return DataError(
            f"{some} gaps (first: {place} is NaN). Pass missing={choices} to leave them out, or "
            f'missing="fill" to estimate them{where}.'
        )
