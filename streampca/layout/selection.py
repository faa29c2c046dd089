"""`select`: picking labels and ranges without losing the direct path to the file."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Iterable, Mapping

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.source import Source, lazy, source_of
from streampca.engine.views import Pick, selected
from streampca.errors import OptionError
from streampca.kernels.buffers import Array
from streampca.layout.geography import ROUNDING, is_longitude
from streampca.options import suggest


def _east_of(start: float, longitudes: Array) -> Array:
    return (longitudes - start + ROUNDING) % 360 - ROUNDING


def _at_longitude(longitudes: Array, wanted: float) -> Array:
    found = np.flatnonzero(np.abs(_east_of(wanted, longitudes)) <= ROUNDING)
    if not len(found):
        raise KeyError(wanted)
    return found[np.abs(longitudes[found] - wanted).argmin()]


def _to_the_edge(longitudes: Array, west: float | None, east: float | None) -> Array:
    """A range with an open end, which ends where the grid does."""
    least = min(-180 if longitudes.min() < 0 else 0, longitudes.min())

    def on_grid(end: float) -> float:
        return end if least <= end <= least + 360 else (end - least) % 360 + least

    low = -np.inf if west is None else on_grid(west) - ROUNDING
    high = np.inf if east is None else on_grid(east) + ROUNDING
    return np.flatnonzero((longitudes >= low) & (longitudes <= high))


def _eastwards(longitudes: Array, west: float, east: float) -> Array:
    if abs(east - west) >= 360:
        return np.arange(len(longitudes))
    distance = _east_of(west, longitudes)
    found = np.flatnonzero(distance <= (east - west) % 360 + ROUNDING)
    steps = np.diff(longitudes)
    is_grid = (steps > 0).all() or (steps < 0).all()  # The longitudes of stations are none.
    if not is_grid or (np.abs(np.diff(distance[found]) - np.diff(longitudes[found])) < 1).all():
        return found
    # Across the seam, the pieces are put in order. A grid may hold the seam twice, as 0 and 360.
    return found[np.unique(distance[found].round(4), return_index=True)[1]]


def _on_circle(labels: Array, wanted: object) -> Array:
    """The positions of longitudes, whichever way they and the grid count from Greenwich."""
    longitudes = labels.astype(np.float64)
    if not isinstance(wanted, slice):
        if pd.api.types.is_list_like(wanted):
            return np.array([_at_longitude(longitudes, float(x)) for x in _each(wanted)], int)
        return _at_longitude(longitudes, float(np.asarray(wanted)))
    west, east = (None if end is None else float(end) for end in (wanted.start, wanted.stop))
    if west is None or east is None:
        return _to_the_edge(longitudes, west, east)[:: wanted.step]
    return _eastwards(longitudes, west, east)[:: wanted.step]


def _each(wanted: object) -> list:
    return list(wanted) if isinstance(wanted, Iterable) else [wanted]


def _by_label(labels: Array, wanted: object, dated: bool) -> Array:
    numbers = xr.DataArray(np.arange(len(labels)), {"label": labels}, ["label"])

    def label(value: object) -> object:  # YAML reads 1990 as a number and 1990-01-01 as a date.
        return str(value) if dated and type(value) in (int, datetime.date) else value

    if not isinstance(wanted, slice):
        if pd.api.types.is_list_like(wanted):
            return np.concatenate([np.ravel(numbers.sel(label=label(x))) for x in _each(wanted)])
        return numbers.sel(label=label(wanted)).values
    # A range holds the same labels whichever way the coordinate or the range runs.
    start, stop, ordered = label(wanted.start), label(wanted.stop), numbers.sortby("label")
    has_order = labels.dtype.kind in "iufM" or dated
    found = (ordered if has_order else numbers).sel(label=slice(start, stop)).values
    if not len(found) and start is not None and stop is not None:
        found = ordered.sel(label=slice(stop, start)).values
    return np.sort(found)[:: wanted.step]


def _runs_round(name: str, labels: xr.DataArray) -> bool:
    numbers = labels.dtype.kind in "iuf" and labels.size
    return bool(numbers and is_longitude(name, labels.attrs) and abs(labels).max() <= 720)


def _positions(dataset: xr.Dataset, name: str, wanted: object) -> tuple[Hashable, Pick]:
    """The dimension, and a position or an array of positions along it."""
    if name not in dataset.dims and (name not in dataset.coords or dataset[name].ndim != 1):
        raise OptionError(f"select: there is no dimension {name!r}. {suggest(name, dataset.dims)}")
    labels = dataset[name]
    (dim,), values = labels.dims, labels.values
    if isinstance(wanted, Mapping):
        if not set(wanted) <= {"start", "stop", "step"}:
            raise OptionError(f"select.{name}: a range has the keys start, stop and step.")
        wanted = slice(wanted.get("start"), wanted.get("stop"), wanted.get("step"))
    dated = values.dtype.kind == "M" or isinstance(dataset.indexes.get(name), xr.CFTimeIndex)
    try:
        if isinstance(wanted, slice) and name not in dataset.coords:
            found = np.arange(len(values))[wanted]
        elif name in dataset.coords and _runs_round(name, labels):
            found = _on_circle(values, wanted)
        else:
            found = _by_label(values, wanted, dated)
    except (KeyError, TypeError, ValueError):
        found = np.zeros(0, int)
    if not found.size:
        span = f", which runs from {values[0]} to {values[-1]}" if len(values) else ""
        raise OptionError(f"select: {wanted!r} is not among the labels of {name!r}{span}.")
    return dim, found if found.ndim else int(found)


def select(dataset: xr.Dataset, wanted: Mapping[str, object] | None) -> xr.Dataset:
    """Labels include both ends of a range. A dimension without labels is sliced by position."""
    for name, each in (wanted or {}).items():
        dataset = picked(dataset, *_positions(dataset, name, each))
    return dataset


def picked(dataset: xr.Dataset, dim: Hashable, pick: Pick) -> xr.Dataset:
    """Some positions along one dimension."""
    if isinstance(pick, np.ndarray) and len(pick) and (np.diff(pick) == 1).all():
        pick = range(pick[0], pick[-1] + 1)
    cut = dataset.isel({dim: slice(pick.start, pick.stop) if isinstance(pick, range) else pick})
    for key, array in dataset.data_vars.items():
        if dim not in array.dims or not cut[key].ndim or not isinstance(array.data, da.Array):
            continue
        if isinstance(source := source_of(array.data), Source):
            picks = tuple(pick if d == dim else range(n) for d, n in array.sizes.items())
            old = cut.variables[key]
            cut[key] = xr.Variable(old.dims, lazy(selected(source, picks)), old.attrs, old.encoding)
    return cut
