"""Matching data with a feature space by label. The model's columns move; the data never does."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import DataError
from streampca.kernels.buffers import Array
from streampca.layout.geography import (
    is_longitude,
    is_projection,
    map_axis,
    same_projection,
)
from streampca.layout.nearness import are_numbers, nearest, same_places
from streampca.layout.space import Part, Space, check_numbers, same_units

Renames = dict[Hashable, Hashable]
"""The data's feature dimensions, each with its name in the model."""
_FILL_THEM = ' To project without the absent features, give transform missing="fill".'


def positions(
    labels: Array, known: Array, what: str, circular: bool = False, hint: str = ""
) -> Array | None:
    """Where each of `labels` is in `known`, or None if they are in the same order.

    `hint` is a further remedy for data that lacks only a few.
    """
    if are_numbers(labels, known) and not np.array_equal(labels, known):
        near = nearest(known, labels, circular)  # Those that differ by rounding become the same.
        labels = labels.astype(np.result_type(labels.dtype, known.dtype))
        labels[near[near >= 0]] = known[near >= 0]
    ours, theirs = (pd.Index(each, tupleize_cols=False) for each in (known, labels))
    if (ours.inferred_type == "string") != (theirs.inferred_type == "string"):
        # As they would be in a file.
        ours, theirs = (pd.Index([str(x) for x in each]) for each in (ours, theirs))
    # Labels that are all the same, like those of files that each call their band 1, say nothing.
    if ours.equals(theirs) or (len(ours) == len(theirs) > 1 and ours.nunique() == 1):
        return None
    if ours.is_unique and theirs.is_unique and len(ours) == len(theirs):
        found = ours.get_indexer(theirs)
        if (found >= 0).all():
            return found
    extra, lacking = (list(a[~a.isin(b)]) for a, b in ((theirs, ours), (ours, theirs)))
    causes = [
        f"{len(x)} {how} (first: {x[0]!s})"
        for x, how in ((lacking, "absent"), (extra, "unknown"))
        if x
    ]
    remedy = "Select or interpolate the data to the same labels."
    if what == "'feature'":
        remedy = "Give the same columns as in the fit, and list any others under `labels`."
    if hint and 0 < len(lacking) <= len(ours) // 2:
        remedy += hint
    raise DataError(
        f"The labels along {what} differ: {' and '.join(causes) or 'some are repeated'}. {remedy}"
    )


def _by_position(variable: xr.Variable, part: Part) -> Renames:
    """New names for the dimensions of data that has none of its own."""
    count = len(part.feature_dims)
    axes = [part.dims.index(dim) for dim in part.feature_dims]
    if variable.ndim != len(part.dims) or tuple(variable.shape[a] for a in axes) != part.shape:
        axes = list(range(variable.ndim - count, variable.ndim))
    if variable.ndim < count or tuple(variable.shape[a] for a in axes) != part.shape:
        raise DataError(
            f"The data has the shape {variable.shape}, but the model has "
            f"{' × '.join(map(str, part.shape))} features. Give the same features as in the fit."
        )
    return {variable.dims[axis]: dim for axis, dim in zip(axes, part.feature_dims, strict=True)}


def alike(name: Hashable, given: xr.Variable, known: xr.Variable) -> bool:
    if set(given.dims) != set(known.dims):
        return True
    given = given.transpose(*known.dims)
    if "f" in given.dtype.kind + known.dtype.kind and are_numbers(given.values, known.values):
        return same_places(given.values, known.values, is_longitude(name, known.attrs))
    return given.equals(known) or bool((given.isnull() | (given == known)).all())


def _order(
    variable: xr.Variable, dataset: xr.Dataset, part: Part, space: Space, names: Renames
) -> Array | None:
    """The position in `part` of each of the variable's features. `names` maps its dimensions."""
    index, moved = np.arange(part.size).reshape(part.shape), {}
    for dim, known in names.items():
        axis = part.feature_dims.index(known)
        if dim in dataset.coords and known in space.coords:
            theirs, ours = dataset.variables[dim].values, space.coords[known].values
            circular = is_longitude(known, space.coords[known].attrs)
            found = positions(theirs, ours, repr(dim), circular, _FILL_THEM)
            if found is not None:
                index, moved[known] = index.take(found, axis), found
        elif variable.sizes[dim] != part.shape[axis]:
            raise DataError(
                f"The data has {variable.sizes[dim]} features along {dim!r}, not "
                f"{part.shape[axis]}. Give the same features as in the fit."
            )
    for name, label in space.coords.items():  # Such as wavelengths, or a curved grid's latitudes.
        along = set(label.dims)
        if name in dataset.coords and name not in names and along and along <= set(names):
            label = label.isel({dim: moved[dim] for dim in along if dim in moved})
            if not alike(name, dataset.variables[name], label):
                raise DataError(
                    f"The coordinate {name!r} differs. Select or interpolate the data to the same "
                    f"{name}, or drop that coordinate."
                )
    axes = [part.feature_dims.index(names[dim]) for dim in variable.dims if dim in names]
    return index.transpose(axes).ravel() if moved or axes != sorted(axes) else None


def _feature_names(
    variable: xr.Variable, dataset: xr.Dataset, part: Part, space: Space, plain: bool
) -> Renames:
    """The variable's feature dimensions, each with its name in `part`."""
    labelled = "feature" in dataset.coords and "feature" in space.coords
    table = labelled and part.feature_dims == ("feature",)
    absent = [dim for dim in part.feature_dims if dim not in variable.dims]
    if (plain and not table) or "feature" in absent:
        return _by_position(variable, part)
    if absent:
        raise DataError(
            f"The data has the dimensions {variable.dims}, without {absent[0]!r}. Rename one."
        )
    return {dim: dim for dim in part.feature_dims}


def _joined(orders: list[Array | None], parts: list[Part]) -> Array | None:
    """One order for all the features, from each variable's."""
    if all(order is None for order in orders):
        return None
    starts = np.cumsum([0, *(part.size for part in parts[:-1])])
    return np.concatenate([
        start + (np.arange(part.size) if order is None else order)
        for order, part, start in zip(orders, parts, starts, strict=True)
    ])  # fmt: skip


def _refuse_other_projection(dataset: xr.Dataset, space: Space) -> None:
    """Where places are features, the same x and y must be the same place."""
    coords = {dim: space.coords[dim] for dim in space.feature_dims if dim in space.coords}
    if not any(map_axis(dim, each.attrs) for dim, each in coords.items()):
        return
    for name, known in space.coords.items():
        comparable = is_projection(known.attrs) and name in dataset.variables
        if comparable and not same_projection(known.attrs, dataset.variables[name].attrs):
            raise DataError("The data has another projection. Reproject it to the same grid.")


def align(
    dataset: xr.Dataset, space: Space, several: bool, plain: bool
) -> tuple[Space, Array | None]:
    """Match the data's features with `space`, or refuse. `plain` data has no dimension names.

    It gives the data's own space, and where each of its features is in `space`, if they differ.
    """
    names = [part.name for part in space.parts]
    if not several and len(names) == 1:
        names = list(dataset.data_vars)
    elif lacking := [name for name in names if name not in dataset.data_vars]:
        raise DataError(f"The data lacks the variable {lacking[0]!r}. Give a Dataset with {names}.")
    _refuse_other_projection(dataset, space)
    parts, orders, samples = list[Part](), [], tuple[Hashable, ...]()
    for name, part in zip(names, space.parts, strict=True):
        variable = dataset.variables[name]
        check_numbers("The data", variable.dtype)
        dims = _feature_names(variable, dataset, part, space, plain)
        if not same_units(units := variable.attrs.get("units"), part.attrs.get("units")):
            raise DataError(f"The data is in {units}, not {part.attrs['units']}. Convert it first.")
        orders.append(_order(variable, dataset, part, space, dims))
        features = tuple(dim for dim in variable.dims if dim in dims)
        rest = tuple(dim for dim in variable.dims if dim not in dims)
        samples = samples if parts else rest
        if set(rest) != set(samples):
            raise DataError(
                f"{name!r} has the sample dimensions {rest}, but {names[0]!r} has {samples}."
            )
        shape = tuple(variable.sizes[dim] for dim in features)
        parts.append(Part(name, variable.dims, features, shape, dict(variable.attrs)))
    labels = {name: dataset.variables[name] for name in dataset.coords}
    coords = {name: x for name, x in labels.items() if not set(x.dims) & set(samples)}
    own = Space(tuple(parts), samples, coords, dict(dataset.attrs), several)
    return own, _joined(orders, parts)
