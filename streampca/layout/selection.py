"""`select`: picking labels and ranges without losing the direct path to the file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.source import is_dask, lazy, source_of
from streampca.engine.views import Selected
from streampca.errors import OptionError
from streampca.options import suggest


def _is_longitude(labels: xr.DataArray) -> bool:
    named = str(labels.name).lower() in ("lon", "longitude")
    return named or "east" in str(labels.attrs.get("units"))


def _positions(dataset: xr.Dataset, name: str, wanted: Any) -> tuple[Any, Any]:
    """The dimension, and a position, a range or an array of positions along it."""
    if name not in dataset.dims and (name not in dataset.coords or dataset[name].ndim != 1):
        raise OptionError(f"select: there is no dimension {name!r}. {suggest(name, dataset.dims)}")
    labels = dataset[name]
    (dim,), values = labels.dims, labels.values
    if isinstance(wanted, Mapping):
        if not set(wanted) <= {"start", "stop", "step"}:
            raise OptionError(f"select.{name}: a range has the keys start, stop and step.")
        wanted = slice(wanted.get("start"), wanted.get("stop"), wanted.get("step"))
    dated = values.dtype.kind == "M" or isinstance(dataset.indexes.get(name), xr.CFTimeIndex)

    def label(value: Any) -> Any:  # YAML reads 1990 as a number and 1990-01-01 as a date.
        return str(value) if dated and type(value).__name__ in ("int", "date") else value

    numbers = xr.DataArray(np.arange(len(values)), {"label": values}, ["label"])
    try:
        if isinstance(wanted, slice) and name not in dataset.coords:
            found = numbers[wanted].values
        elif isinstance(wanted, slice):
            # A range holds the same labels whichever way the coordinate or the range runs.
            ends, ordered = [label(wanted.start), label(wanted.stop)], numbers.sortby("label")
            found = (
                ordered.sel(label=slice(*ends)).values
                if values.dtype.kind in "iufM" or dated
                else numbers.sel(label=slice(*ends)).values
            )
            backwards = not len(found) and None not in ends
            if backwards and _is_longitude(labels):  # The range crosses the grid's seam.
                sides = slice(ends[0], None), slice(None, ends[1])
                found = np.concatenate([ordered.sel(label=side).values for side in sides])
            else:
                found = np.sort(ordered.sel(label=slice(*ends[::-1])) if backwards else found)
            found = found[:: wanted.step]
        elif pd.api.types.is_list_like(wanted):
            found = np.concatenate([np.ravel(numbers.sel(label=label(each))) for each in wanted])
        else:
            found = numbers.sel(label=label(wanted)).values
    except (KeyError, TypeError, ValueError):
        found = np.zeros(0, int)
    if not found.size:
        span = f", which runs from {values[0]} to {values[-1]}" if len(values) else ""
        raise OptionError(f"select: {wanted!r} is not among the labels of {name!r}{span}.")
    if not found.ndim:
        return dim, int(found)
    return dim, range(found[0], found[-1] + 1) if (np.diff(found) == 1).all() else found


def select(dataset: xr.Dataset, wanted: Mapping[str, Any] | None) -> xr.Dataset:
    """Labels include both ends of a range. A dimension without labels is sliced by position."""
    for name, each in (wanted or {}).items():
        dim, pick = _positions(dataset, name, each)
        cut = dataset.isel({dim: slice(pick.start, pick.stop) if isinstance(pick, range) else pick})
        for key, array in dataset.data_vars.items():
            if (
                dim in array.dims
                and cut[key].ndim
                and is_dask(array.data)
                and not is_dask(source := source_of(array.data))
            ):
                picks = tuple(pick if d == dim else range(n) for d, n in array.sizes.items())
                cut[key] = cut.variables[key].copy(deep=False, data=lazy(Selected(source, picks)))
        dataset = cut
    return dataset
