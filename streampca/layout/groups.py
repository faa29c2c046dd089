"""Groups of samples that each have their own mean, such as the months of a year."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.layout.space import Space, coordinate


def group_labels(name: str, dataset: xr.Dataset, space: Space) -> xr.DataArray:
    """Each sample's group, along those sample dimensions on which it depends."""
    labels = coordinate(dataset, name, "center").reset_coords(drop=True).compute()
    if not set(labels.dims) <= set(space.sample_dims):
        raise OptionError(
            f"center={name!r} must vary along the samples alone, not along {labels.dims}."
        )
    if labels.isnull().any():
        raise DataError(f"center={name!r}: some samples have no {labels.name}. Drop or label them.")
    return labels


@dataclass(frozen=True)
class Grouping:
    name: str
    """As the user wrote it, such as "time.month"."""
    labels: Array

    @property
    def lead(self) -> dict[Hashable, Array]:
        """The dimension and labels of an array that has a row for each group."""
        return {self.name.rpartition(".")[2]: self.labels}

    def numbers(self, dataset: xr.Dataset, space: Space) -> Array:
        """Each sample's place among these groups, shaped like the samples."""
        labels = group_labels(self.name, dataset, space)
        flat = labels.values.ravel()
        numbers = pd.Index(self.labels).get_indexer(flat)
        if (numbers < 0).any():
            raise DataError(
                f"The model has no mean for {self.name}={flat[numbers.argmin()]}. "
                "Fit on data that has every group."
            )
        variable = xr.Variable(labels.dims, numbers.reshape(labels.shape))
        return variable.set_dims(space.sample_sizes(dataset)).data
