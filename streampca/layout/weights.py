"""Weights of features and of samples, from however the user gave them to flat numbers."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.matrix import PerSample
from streampca.errors import OptionError
from streampca.kernels.buffers import Array, gaps_as_nan
from streampca.layout.alignment import alike, positions
from streampca.layout.data import Variables
from streampca.layout.geography import in_radians, is_longitude, latitude_evidence
from streampca.layout.nearness import are_numbers, nearest
from streampca.layout.space import Part, Space, as_array, coordinate
from streampca.options import ModelOptions, suggest

Sizes = Mapping[Hashable, int]
_COSINE_POWER = {"area": 1.0, "weights": 0.5}
"""What "coslat" stands for. Weights multiply values, and so count squared in the variance."""


def _latitude(part: Part, dataset: xr.Dataset, space: Space) -> xr.Variable:
    """The variable's own: the surest one along its features, and among equals the one it names."""
    variable = dataset.variables.get(part.name)
    own = str(variable.encoding.get("coordinates", "")).split() if variable is not None else []
    ranks = {}
    for name, each in space.coords.items():
        along = each.dims and set(each.dims) <= set(part.feature_dims) and each.dtype.kind in "iuf"
        if along and (evidence := latitude_evidence(name, each.attrs)) and _is_angle(each):
            ranks[name] = name in own or each.dims == (name,), evidence
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if not best:
        of = f" of {part.name!r}" if space.several else ""
        raise OptionError(
            f'"coslat" needs a coordinate of the features{of} with the units '
            '"degrees_north". Set those units, or give the weights as an array.'
        )
    latitude = space.coords[best[0]]
    if not all(latitude.broadcast_equals(space.coords[name]) for name in best[1:]):
        raise OptionError(
            f'"coslat": both {best[0]!r} and {best[1]!r} may be the latitude of '
            f"{part.name!r}. Drop one, or give the weights as an array."
        )
    return latitude


def _is_angle(latitude: xr.Variable) -> bool:
    """Without units, the values must tell that they are not row numbers, metres or radians."""
    if latitude.attrs.get("units"):
        return True
    values = latitude.values.ravel()
    size = np.abs(values[np.abs(values) <= 90])
    rows = values.dtype.kind in "iu" and values[0] in (0, 1) and (np.diff(values) == 1).all()
    radians = values.dtype.kind == "f" and 1 < size.max(initial=0) <= np.pi / 2 + 1e-6
    return not (
        rows or radians or not len(size) or (latitude.ndim == 1 and len(size) < len(values) / 2)
    )


def _coslat(part: Part, dataset: xr.Dataset, space: Space) -> xr.DataArray:
    """NaN where there is no latitude, as over the land of an ocean model."""
    latitude = _latitude(part, dataset, space)
    angle = latitude.values.astype(np.float64)
    angle = angle if in_radians(latitude.attrs) else np.deg2rad(angle)
    cosine = np.cos(np.where(np.abs(angle) <= np.pi / 2 + 1e-6, angle, np.nan))
    return xr.DataArray(np.maximum(cosine, 0), dims=latitude.dims)


def _labelled(given: xr.DataArray, sizes: Sizes, coords: Variables, option: str) -> PerSample:
    """`given`, matched by label and spread over `sizes`."""
    if not set(given.dims) <= set(sizes):
        raise OptionError(
            f"{option} has the dimensions {given.dims}; it may have only {tuple(sizes)}."
        )
    for dim in given.dims:
        if dim in given.coords and dim in coords:
            wanted, labels = coords[dim].values, given[dim].values
            found = None
            if are_numbers(wanted, labels) and not np.array_equal(wanted, labels):
                found = nearest(wanted, labels, is_longitude(dim, coords[dim].attrs))
            if found is None or (found < 0).any():  # Numbers may cover a larger domain.
                found = positions(wanted, labels, f"{dim!r} of {option}")
            given = given if found is None else given.isel({dim: found})
        elif given.sizes[dim] != sizes[dim]:
            raise OptionError(
                f"{option} has {given.sizes[dim]} values along {dim!r}, not {sizes[dim]}."
            )
    for name, own in given.coords.items():  # Such as a curved grid's latitudes.
        placed = own.dims and name not in given.dims and name in coords and own.dtype.kind == "f"
        located = is_longitude(name, own.attrs) or latitude_evidence(name, own.attrs)
        if placed and located and not alike(name, own.variable, coords[name]):
            raise OptionError(f"The {name!r} of {option} is not the data's. Give it the same grid.")
    return given.variable.set_dims(dict(sizes)).data


def _unlabelled(given: object, shape: tuple[int, ...], option: str, trailing: bool) -> PerSample:
    """`given` in the `shape`: as it is, flattened, or to be broadcast."""
    if hasattr(given, "to_dask_array"):
        values = given.to_dask_array(lengths=True)
    elif isinstance(given, da.Array):
        values = given.copy().compute_chunk_sizes() if np.isnan(given.shape).any() else given
    else:
        values = gaps_as_nan(as_array(given, f"Give {option} as an array."))
    if values.ndim and values.shape[0] == np.prod(shape) and values.ndim <= 1 + trailing:
        return values.reshape(*shape, *values.shape[1:])
    if values.shape[: len(shape)] == shape and values.ndim <= len(shape) + trailing:
        return values
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise OptionError(f"{option} has the shape {values.shape}; it needs {shape}.") from None


def spread(
    given: object, sizes: Sizes, coords: Variables, option: str, trailing: bool = False
) -> PerSample:
    """Numbers for each cell of `sizes` and, if `trailing`, maybe along one more axis."""
    if isinstance(given, pd.Series | pd.DataFrame) and len(sizes) == 1:
        (dim,) = sizes
        if dim in coords and not isinstance(given.index, pd.RangeIndex):
            dims = [dim, "target"][: given.ndim]
            given = xr.DataArray(given.to_numpy(), {dim: given.index.to_numpy()}, dims)
    if isinstance(given, xr.DataArray):
        more = {d: n for d, n in given.sizes.items() if d not in sizes} if trailing else {}
        values = _labelled(given, {**sizes, **more}, coords, option)
    else:
        values = _unlabelled(given, tuple(sizes.values()), option, trailing)
    if values.dtype.kind not in "biuf":
        raise OptionError(f"{option} must be numbers, not {values.dtype}.")
    return values if values.dtype == np.float64 else values.astype(np.float64)


def _by_label(
    given: Mapping, part: Part, space: Space, option: str, default: float
) -> xr.DataArray:
    """Numbers for some features, by their labels. The others get the `default`."""
    labels = list(np.asarray(space.coords.get(part.feature_dims[0], [])))
    if unknown := [name for name in given if name not in labels]:
        raise OptionError(
            f"{option}: there is no feature {unknown[0]!r}. {suggest(unknown[0], labels)}"
        )
    return xr.DataArray([given.get(label, default) for label in labels], dims=part.feature_dims[:1])


def per_feature(
    given: object, dataset: xr.Dataset, space: Space, option: str, default: float
) -> Array:
    """(m,) from an array, a coordinate's name, or a mapping whose absent keys have `default`."""

    def of_part(part: Part, given: object) -> Array:
        if isinstance(given, Mapping) and space.several:
            given = given.get(part.name, default)
        elif isinstance(given, Mapping):
            given = _by_label(given, part, space, option, default)
        if isinstance(given, str) and given.lower() == "coslat" and option in _COSINE_POWER:
            given = _coslat(part, dataset, space) ** _COSINE_POWER[option]
        elif isinstance(given, str):
            given = coordinate(dataset, given, option)
        sizes = dict(zip(part.feature_dims, part.shape, strict=True))
        return np.asarray(spread(given, sizes, space.coords, option)).ravel()

    names = [part.name for part in space.parts]
    if isinstance(given, Mapping) and space.several and (unknown := set(given) - set(names)):
        raise OptionError(
            f"{option}: there is no variable {min(unknown)!r}. {suggest(min(unknown), names)}"
        )
    if isinstance(given, list | np.ndarray) and np.shape(given) == (space.size,):
        return np.asarray(spread(given, {"feature": space.size}, {}, option))
    return np.concatenate([of_part(part, given) for part in space.parts])


def feature_weights(options: ModelOptions, dataset: xr.Dataset, space: Space) -> Array | None:
    """One per feature, from `weights` and `area`. NaN is allowed for those that are left out."""

    def checked(option: str) -> Array:
        values = per_feature(getattr(options, option), dataset, space, option, 1.0)
        if np.isinf(values).any() or (values < 0).any():
            raise OptionError(f"{option} must be finite and not negative.")
        return values

    weights = None if options.weights is None else checked("weights")
    if options.area is None:
        return weights
    if isinstance(options.weights, str) and options.weights.lower() == "coslat":
        raise OptionError(
            'weights="coslat" counts cells by their area already. Give one of the two.'
        )
    return np.sqrt(checked("area")) * (1.0 if weights is None else weights)


def per_sample(
    given: object, dataset: xr.Dataset, space: Space, option: str, trailing: bool = False
) -> PerSample:
    """Numbers shaped like the samples, from an array or the name of a coordinate."""
    given = coordinate(dataset, given, option) if isinstance(given, str) else given
    sizes, coords = space.sample_sizes(dataset), space.sample_coords(dataset)
    return spread(given, sizes, coords, option, trailing)
