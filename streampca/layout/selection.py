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
from streampca.kernels.buffers import Array
from streampca.layout.geography import ROUNDING, is_longitude
from streampca.options import suggest


def _on_circle(values: Array, wanted: Any) -> Array:
    """The positions of longitudes, whichever way they and the grid count from Greenwich."""
    values = values.astype(np.float64)

    def east_of(start: float) -> Array:
        return (values - start + ROUNDING) % 360 - ROUNDING

    if pd.api.types.is_list_like(wanted):
        return np.array([_on_circle(values, each) for each in wanted], int)
    if not isinstance(wanted, slice):
        if not len(found := np.flatnonzero(np.abs(east_of(float(wanted))) <= ROUNDING)):
            raise KeyError(wanted)
        return found[np.abs(values[found] - float(wanted)).argmin()]
    west, east = (None if end is None else float(end) for end in (wanted.start, wanted.stop))
    if west is None or east is None:  # The range ends where the grid does.
        least = min(-180 if values.min() < 0 else 0, values.min())
        west, east = (
            x if x is None or least <= x <= least + 360 else (x - least) % 360 + least
            for x in (west, east)
        )
        inside = values >= (-np.inf if west is None else west - ROUNDING)
        return np.flatnonzero(inside & (values <= (np.inf if east is None else east + ROUNDING)))
    if abs(east - west) >= 360:
        return np.arange(len(values))
    distance = east_of(west)
    found = np.flatnonzero(distance <= (east - west) % 360 + ROUNDING)
    steps = np.diff(values)
    is_grid = (steps > 0).all() or (steps < 0).all()  # The longitudes of stations are none.
    if not is_grid or (np.abs(np.diff(distance[found]) - np.diff(values[found])) < 1).all():
        return found
    # Across the seam, the pieces are put in order. A grid may hold the seam twice, as 0 and 360.
    return found[np.unique(distance[found].round(4), return_index=True)[1]]


def _runs_round(name: str, labels: xr.DataArray) -> bool:
    numbers = labels.dtype.kind in "iuf" and labels.size
    return bool(numbers and is_longitude(name, labels.attrs) and abs(labels).max() <= 720)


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
        elif name in dataset.coords and _runs_round(name, labels):
            found = _on_circle(values, wanted)
            found = found[:: wanted.step] if isinstance(wanted, slice) else found
        elif isinstance(wanted, slice):
            # A range holds the same labels whichever way the coordinate or the range runs.
            ends, ordered = [label(wanted.start), label(wanted.stop)], numbers.sortby("label")
            found = (
                ordered.sel(label=slice(*ends)).values
                if values.dtype.kind in "iufM" or dated
                else numbers.sel(label=slice(*ends)).values
            )
            backwards = not len(found) and None not in ends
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
