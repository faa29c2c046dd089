"""Groups of samples that each have their own mean, such as the months of a year."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.kernels.design import timed
from streampca.layout.space import Space, coordinate
from streampca.layout.timeline import Timeline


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

    def numbers(self, dataset: xr.Dataset, space: Space) -> xr.Variable:
        """Each sample's place among these groups, along the dimensions on which it depends."""
        labels = group_labels(self.name, dataset, space)
        flat = labels.values.ravel()
        numbers = pd.Index(self.labels).get_indexer(flat)
        if (numbers < 0).any():
            raise DataError(
                f"The model has no mean for {self.name}={flat[numbers.argmin()]}. "
                "Fit on data that has every group."
            )
        return xr.Variable(labels.dims, numbers.reshape(labels.shape))


def groups_of(
    grouping: Grouping | None, timeline: Timeline | None, dataset: xr.Dataset, space: Space
) -> Array | None:
    """What each sample's mean depends on, as `kernels.design` has it, shaped like the samples."""
    if grouping is None and timeline is None:
        return None
    found = grouping.numbers(dataset, space) if grouping else xr.Variable((), np.intp(0))
    if timeline:
        times = timeline.times(dataset, space)
        sizes = {**found.sizes, **times.sizes}
        found = xr.Variable(tuple(sizes), timed(*(x.set_dims(sizes).data for x in (found, times))))
    return found.set_dims(space.sample_sizes(dataset)).data
