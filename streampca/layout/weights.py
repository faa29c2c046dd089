"""Weights and groups, from however the user gave them to flat numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.source import is_dask
from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array, gaps_as_nan
from streampca.layout.alignment import Arranged, positions
from streampca.layout.geography import in_radians, latitude_evidence
from streampca.layout.space import Part, as_array
from streampca.options import suggest


def _latitude(part: Part, arranged: Arranged) -> xr.Variable:
    """The variable's own: the surest one along its features, and among equals the one it names."""
    variable = arranged.dataset.variables.get(part.name)
    own = str(variable.encoding.get("coordinates", "")).split() if variable is not None else []
    ranks = {}
    for name, each in arranged.space.coords.items():
        along = each.dims and set(each.dims) <= set(part.feature_dims) and each.dtype.kind in "iuf"
        if along and (evidence := latitude_evidence(name, each.attrs)) and _is_angle(each):
            ranks[name] = name in own or each.dims == (name,), evidence
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if not best:
        of = f" of {part.name!r}" if arranged.space.several else ""
        raise OptionError(
            f'weights="coslat" needs a coordinate of the features{of} with the units '
            '"degrees_north". Set those units, or give the weights as an array.'
        )
    latitude = arranged.space.coords[best[0]]
    if not all(latitude.broadcast_equals(arranged.space.coords[name]) for name in best[1:]):
        raise OptionError(
            f'weights="coslat": both {best[0]!r} and {best[1]!r} may be the latitude of '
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


def _coslat(part: Part, arranged: Arranged) -> xr.DataArray:
    """NaN where there is no latitude, as over the land of an ocean model."""
    latitude = _latitude(part, arranged)
    angle = latitude.values.astype(np.float64)
    angle = angle if in_radians(latitude.attrs) else np.deg2rad(angle)
    cosine = np.cos(np.where(np.abs(angle) <= np.pi / 2 + 1e-6, angle, np.nan))
    return xr.DataArray(np.sqrt(np.maximum(cosine, 0)), dims=latitude.dims)


def _labelled(given: xr.DataArray, sizes: Mapping[Any, int], coords: Any, option: str) -> Any:
    """`given`, matched by label and spread over `sizes`."""
    if not set(given.dims) <= set(sizes):
        raise OptionError(
            f"{option} has the dimensions {given.dims}; it may have only {tuple(sizes)}."
        )
    for dim in given.dims:
        if dim in given.coords and dim in coords:
            found = positions(coords[dim].values, given[dim].values, f"{dim!r} of {option}")
            given = given if found is None else given.isel({dim: found})
        elif given.sizes[dim] != sizes[dim]:
            raise OptionError(
                f"{option} has {given.sizes[dim]} values along {dim!r}, not {sizes[dim]}."
            )
    return given.variable.set_dims(dict(sizes)).data


def spread(
    given: Any, sizes: Mapping[Any, int], coords: Any, option: str, trailing: bool = False
) -> Any:
    """Numbers for each cell of `sizes` and, if `trailing`, maybe along one more axis."""
    if isinstance(given, pd.Series | pd.DataFrame) and len(sizes) == 1:
        dim = next(iter(sizes))
        if dim in coords and not isinstance(given.index, pd.RangeIndex):
            given = xr.DataArray(
                given.to_numpy(), {dim: given.index.to_numpy()}, [dim, "target"][: given.ndim]
            )
    if isinstance(given, xr.DataArray):
        more = {d: n for d, n in given.sizes.items() if d not in sizes} if trailing else {}
        values = _labelled(given, {**sizes, **more}, coords, option)
    else:
        values, shape = given, tuple(sizes.values())
        if not is_dask(given):
            values = gaps_as_nan(as_array(given, f"Give {option} as an array."))
        if hasattr(values, "to_dask_array"):
            values = values.to_dask_array(lengths=True)
        elif np.isnan(values.shape).any():
            values = given.copy().compute_chunk_sizes()
        if values.ndim and values.shape[0] == np.prod(shape) and values.ndim <= 1 + trailing:
            values = values.reshape(*shape, *values.shape[1:])
        elif values.shape[: len(shape)] != shape or values.ndim > len(shape) + trailing:
            try:
                values = np.broadcast_to(values, shape)
            except ValueError:
                raise OptionError(
                    f"{option} has the shape {values.shape}; it needs {shape}."
                ) from None
    if values.dtype.kind not in "biuf":
        raise OptionError(f"{option} must be numbers, not {values.dtype}.")
    return values if values.dtype == np.float64 else values.astype(np.float64)


def coordinate(arranged: Arranged, name: str, option: str) -> xr.DataArray:
    """A coordinate, a part of one such as "time.month", or a variable that is no feature."""
    try:
        return arranged.dataset[name]
    except (KeyError, AttributeError):
        stem = name.partition(".")[0]
        if stem != name and stem in arranged.dataset.coords:
            cause = (
                f"{stem!r} holds no dates, or dates have no such part. Convert it to dates first."
            )
        else:
            cause = suggest(name, arranged.dataset.coords)
        raise OptionError(f"{option}: the data has no coordinate {name!r}. {cause}") from None


def _part_weights(given: Any, part: Part, arranged: Arranged) -> Array:
    space = arranged.space
    if isinstance(given, Mapping | xr.Dataset) and space.several:
        given = given.get(part.name, 1.0)
    elif isinstance(given, Mapping):
        labels = list(np.asarray(space.coords.get(part.feature_dims[0], [])))
        if unknown := [name for name in given if name not in labels]:
            raise OptionError(
                f"weights: there is no feature {unknown[0]!r}. {suggest(unknown[0], labels)}"
            )
        given = xr.DataArray(
            [given.get(label, 1.0) for label in labels], dims=part.feature_dims[:1]
        )
    if isinstance(given, str):
        given = (
            _coslat(part, arranged)
            if given.lower() == "coslat"
            else coordinate(arranged, given, "weights")
        )
    sizes = dict(zip(part.feature_dims, part.shape, strict=True))
    return np.asarray(spread(given, sizes, space.coords, "weights")).ravel()


def feature_weights(given: Any, arranged: Arranged) -> Array | None:
    """One per feature. NaN is allowed for those that turn out to be left out."""
    if given is None:
        return None
    names = [part.name for part in arranged.space.parts]
    if (
        isinstance(given, Mapping)
        and arranged.space.several
        and (unknown := set(given) - set(names))
    ):
        raise OptionError(
            f"weights: there is no variable {min(unknown)!r}. {suggest(min(unknown), names)}"
        )
    if isinstance(given, list | np.ndarray) and np.shape(given) == (arranged.space.size,):
        weights = np.asarray(spread(given, {"feature": arranged.space.size}, {}, "weights"))
    else:
        weights = np.concatenate(
            [_part_weights(given, part, arranged) for part in arranged.space.parts]
        )
    if np.isinf(weights).any() or (weights < 0).any():
        raise OptionError("weights must be finite and not negative.")
    return weights


def per_sample(given: Any, arranged: Arranged, option: str, trailing: bool = False) -> Any:
    """Numbers shaped like the samples, from an array or the name of a coordinate."""
    if given is None:
        return None
    given = coordinate(arranged, given, option) if isinstance(given, str) else given
    return spread(given, arranged.sample_sizes, arranged.sample_coords, option, trailing)


def group_labels(grouping: str, arranged: Arranged) -> xr.DataArray:
    labels = coordinate(arranged, grouping, "center").reset_coords(drop=True).compute()
    if not set(labels.dims) <= set(arranged.space.sample_dims):
        raise OptionError(
            f"center={grouping!r} must vary along the samples alone, not along {labels.dims}."
        )
    if labels.isnull().any():
        raise DataError(
            f"center={grouping!r}: some samples have no {labels.name}. Drop or label them."
        )
    return labels


def group_numbers(grouping: str, arranged: Arranged, known: Array) -> Array:
    """Each sample's place among the `known` groups."""
    labels = group_labels(grouping, arranged)
    numbers = pd.Index(known).get_indexer(labels.values.ravel())
    if (numbers < 0).any():
        raise DataError(
            f"The model has no mean for {grouping}={labels.values.ravel()[numbers.argmin()]}. "
            "Fit on data that has every group."
        )
    return (
        xr.Variable(labels.dims, numbers.reshape(labels.shape)).set_dims(arranged.sample_sizes).data
    )
