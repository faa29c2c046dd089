"""Matching data with a feature space by label. The model's columns move; the data never does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.matrix import Matrix, Variable
from streampca.engine.source import source_of
from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.kernels.sums import BadValue
from streampca.layout.geography import (
    in_convention_of,
    is_longitude,
    is_projection,
    map_axis,
    same_projection,
)
from streampca.layout.space import Dims, Part, Space, check_numbers, same_units, spell


@dataclass(frozen=True)
class Places:
    """Words for a place in the matrix. Small enough to travel with a graph."""

    space: Space
    sample_shape: tuple[Any, ...]
    sample_coords: dict[Any, xr.Variable]
    missing: str = "raise"

    def __call__(self, bad: BadValue) -> DataError | OptionError:
        dims, shape = self.space.sample_dims, self.sample_shape
        place = self.space.name(bad.feature)
        if bad.kind == "weight":
            return OptionError(
                f"weights has NaN, or no latitude is known, for features with values (first: "
                f"{place}). Replace it, with 0 to ignore a feature."
            )
        if dims and not np.isnan(shape).any():
            place += f" at {spell(dims, np.unravel_index(bad.sample, shape), self.sample_coords)}"
        some = f"At least {bad.features:,} of {self.space.size:,} features have"
        if bad.kind == "infinity":
            return DataError(f"{some} infinite values (first: {place}). Replace them with NaN.")
        verb, choices = "Pass", '"drop_samples" or "drop_features"'
        if bad.kind != "gap":  # In new data, whose features the model has already fixed.
            verb, choices = "Fit with", '"drop_samples"'
        return DataError(
            f"{some} gaps (first: {place} is NaN). {verb} "
            f'missing={choices} to leave them out, or missing="fill" to estimate them.'
        )


@dataclass(frozen=True)
class Arranged:
    """Data with its own feature space, and where each of its features is in a model's."""

    dataset: xr.Dataset
    space: Space
    order: Array | None = None
    """None if the two agree."""

    @cached_property
    def sample_sizes(self) -> dict[Any, int]:
        return {dim: self.dataset.sizes[dim] for dim in self.space.sample_dims}

    @property
    def sample_coords(self) -> dict[Any, xr.Variable]:
        features = set(self.space.feature_dims)
        variables = self.dataset.variables
        return {
            n: variables[n] for n in self.dataset.coords if not features & set(variables[n].dims)
        }

    @cached_property
    def matrix(self) -> Matrix:
        return Matrix(
            tuple(
                Variable(
                    source_of(self.dataset.variables[part.name].data),
                    tuple(part.dims.index(dim) for dim in self.space.sample_dims),
                    tuple(part.dims.index(dim) for dim in part.feature_dims),
                )
                for part in self.space.parts
            )
        )

    @property
    def places(self) -> Places:
        def short(coords: Any, dims: Dims) -> dict[Any, xr.Variable]:
            return {d: coords[d] for d in dims if d in coords and coords[d].size <= 10**5}

        space = replace(
            self.space, coords=short(self.space.coords, self.space.feature_dims), attrs={}
        )
        samples = short(self.dataset.variables, space.sample_dims)
        return Places(space, tuple(self.sample_sizes.values()), samples)


def positions(labels: Array, known: Array, what: str) -> Array | None:
    """Where each of `labels` is in `known`, or None if they are in the same order."""
    if labels.dtype.kind == known.dtype.kind == "f" and labels.dtype != known.dtype:
        labels, known = labels.astype(np.float32), known.astype(np.float32)
    ours, theirs = (pd.Index(each, tupleize_cols=False) for each in (known, labels))
    if (ours.inferred_type == "string") != (theirs.inferred_type == "string"):
        ours, theirs = (
            pd.Index([str(x) for x in each]) for each in (ours, theirs)
        )  # As in a file.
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
    raise DataError(
        f"The labels along {what} differ: {' and '.join(causes) or 'some are repeated'}. {remedy}"
    )


def _by_position(variable: xr.Variable, part: Part) -> dict[Any, Any]:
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


def _alike(given: xr.Variable, known: xr.Variable) -> bool:
    if set(given.dims) != set(known.dims):
        return True
    given = given.transpose(*known.dims)
    if given.dtype.kind == known.dtype.kind == "f":
        return np.allclose(given.values, known.values, rtol=1e-6, atol=0, equal_nan=True)
    return given.equals(known)


def _order(
    variable: xr.Variable, dataset: xr.Dataset, part: Part, space: Space, names: dict[Any, Any]
) -> Array | None:
    """The position in `part` of each of the variable's features. `names` maps its dimensions."""
    index, moved = np.arange(part.size).reshape(part.shape), {}
    for dim, known in names.items():
        axis = part.feature_dims.index(known)
        if dim in dataset.coords and known in space.coords:
            theirs, ours = dataset.variables[dim].values, space.coords[known].values
            if is_longitude(known, space.coords[known].attrs) and theirs.dtype.kind in "iuf":
                theirs = in_convention_of(ours, theirs)
            found = positions(theirs, ours, repr(dim))
            if found is not None:
                index, moved[known] = index.take(found, axis), found
        elif variable.sizes[dim] != part.shape[axis]:
            raise DataError(
                f"The data has {variable.sizes[dim]} features along {dim!r}, not "
                f"{part.shape[axis]}. Give the same features as in the fit."
            )
    for name, known in space.coords.items():  # Such as wavelengths, or a curved grid's latitudes.
        along = set(known.dims)
        if name in dataset.coords and name not in names and along and along <= set(names):
            known = known.isel({dim: moved[dim] for dim in along if dim in moved})
            if not _alike(dataset.variables[name], known):
                raise DataError(
                    f"The coordinate {name!r} differs. Select or interpolate the data to the same "
                    f"{name}, or drop that coordinate."
                )
    axes = [part.feature_dims.index(names[dim]) for dim in variable.dims if dim in names]
    return index.transpose(axes).ravel() if moved or axes != sorted(axes) else None


def _feature_names(
    variable: xr.Variable, dataset: xr.Dataset, part: Part, space: Space, plain: bool
) -> dict[Any, Any]:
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


def align(dataset: xr.Dataset, space: Space, several: bool, plain: bool) -> Arranged:
    """Match the data's features with `space`, or refuse. `plain` data has no dimension names."""
    names = [part.name for part in space.parts]
    if not several and len(names) == 1:
        names = list(dataset.data_vars)
    elif lacking := [name for name in names if name not in dataset.data_vars]:
        raise DataError(f"The data lacks the variable {lacking[0]!r}. Give a Dataset with {names}.")
    _refuse_other_projection(dataset, space)
    parts, orders, samples = list[Part](), [], tuple[Any, ...]()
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
    return Arranged(dataset, own, _joined(orders, parts))
