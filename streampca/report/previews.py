"""Lazy cuts of large results that are small enough to draw."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from streampca.layout.data import Result
from streampca.layout.geography import is_longitude
from streampca.layout.space import spell
from streampca.models.pca import Model

MAP_SIDE = 400
CURVE_POINTS = 2000
SHOWN = 4
"""Components in a picture of scores."""


def first_array(data: Result, name: Hashable | None = None) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        return data[name or next(iter(data.data_vars))]
    return data if isinstance(data, xr.DataArray) else xr.DataArray(data)


def thinned(array: xr.DataArray, keep: Hashable | None = None) -> xr.DataArray:
    """At most a map, or a curve, beside the dimension `keep`. Its attributes say how it was cut."""
    dims = [dim for dim in array.dims if dim != keep and array.sizes[dim] > 1]
    place = {d: array.sizes[d] // 2 for d in array.dims if d != keep and d not in dims[-2:]}
    where = spell(tuple(dims[:-2]), [place[dim] for dim in dims[:-2]], array.coords)
    located = any(is_longitude(name, each.attrs) for name, each in array.coords.items())
    most = MAP_SIDE if len(dims) > 1 else MAP_SIDE**2 if located else CURVE_POINTS
    steps = {dim: -(-array.sizes[dim] // most) for dim in dims[-2:]}
    array = array.isel(place, drop=True).isel({d: slice(None, None, n) for d, n in steps.items()})
    return array.assign_attrs({f"step_{dim}": n for dim, n in steps.items()}, where=where)


def scores_preview(scores: Result) -> xr.DataArray:
    array = first_array(scores)
    array = array if "component" in array.dims else array.rename({array.dims[-1]: "component"})
    return thinned(array.isel(component=slice(SHOWN)), "component")


def cut_preview(model: Model, data: Result) -> xr.DataArray:
    """One sample if features form a map; otherwise a feature that is typically well explained."""
    part, basis = model.space.parts[0], model.basis
    array = first_array(data, part.name)
    if not set(part.feature_dims) <= set(array.dims):
        array = array.rename(dict(zip(array.dims, part.dims, strict=True)))
    samples = [dim for dim in array.dims if dim not in part.feature_dims]
    if len(part.feature_dims) > 1 or (len(samples) == 1 and part.size > 100):
        return _cut(array, {dim: array.sizes[dim] // 2 for dim in samples})
    total = (model.deviation * basis.factor)[: part.size] ** 2
    usable = np.flatnonzero(total > 0) if total.any() else np.arange(part.size)
    in_components = np.dot(basis.variance, basis.vectors[:, usable] ** 2)
    explained = in_components / np.maximum(total[usable], 1e-300)
    typical = usable[np.argsort(explained)[len(usable) // 2]]
    return _cut(array, dict.fromkeys(part.feature_dims, int(typical)))


def _cut(array: xr.DataArray, place: dict[Hashable, int]) -> xr.DataArray:
    where = spell(tuple(place), list(place.values()), array.coords)
    return thinned(array.isel(place, drop=True)).assign_attrs(where=where)
