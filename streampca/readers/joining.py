"""Many files as one: joined exactly, or refused with the name of the file that differs."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.engine.source import InMemory
from streampca.engine.views import Joined, Selected
from streampca.errors import DataError
from streampca.layout.alignment import positions
from streampca.layout.space import same_units
from streampca.storage.contents import Contents, Field


class MismatchError(DataError):
    """Files cannot be joined into one array, though they may still share their features."""


def _equal(a: Field | None, b: Field | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    try:
        if a.dims != b.dims or a.values.shape != b.values.shape:
            return False
        return np.array_equal(a.load(), b.load(), equal_nan=a.values.dtype.kind in "fM")
    except TypeError:  # Dates of two calendars.
        return False


def _guess_dim(first: Contents, second: Contents) -> str:
    sizes, others = first.sizes, second.sizes
    leading = next(iter(sizes))
    if leading in ("sample", "dim_0"):
        return leading
    differing = [
        d
        for d in sizes
        if sizes[d] != others.get(d) or not _equal(first.coords.get(d), second.coords.get(d))
    ]
    differing = differing or [
        n for n, c in first.coords.items() if not c.dims and not _equal(c, second.coords.get(n))
    ]
    timelike = [
        d for d in differing or set(sizes) - set(first.coords) if d.lower() in ("time", "t", "date")
    ]
    # Grids that differ along a later axis are more likely a mistake than pieces of one.
    if timelike or (len(differing) == 1 and (differing[0] == leading or differing[0] not in sizes)):
        return (timelike or differing)[0]
    how = f"differ along {differing}" if differing else "have the same coordinates"
    raise MismatchError(
        f"{first.name} and {second.name} {how}, so it is not clear how to join them. "
        "Name a present or a new dimension as `concat_dim`."
    )


def _differs(first: Contents, other: Contents, what: str) -> str:
    return f"{other.name} differs from {first.name}: {what}"


def _in_column_order(first: Contents, other: Contents) -> Contents:
    """`other`, with named columns in the order of `first`."""
    if "feature" not in first.coords or "feature" not in other.coords:
        return other
    ours, theirs = (each.coords["feature"].values for each in (first, other))
    try:
        order = positions(ours, theirs, "'feature'")
    except DataError:
        odd = min(map(str, set(ours) ^ set(theirs)))
        cause = f"only one has the column {odd!r}. Name the common `columns`."
        raise DataError(_differs(first, other, cause)) from None
    if order is None:
        return other

    def moved(field: Field) -> Field:
        axes = zip(field.dims, field.values.shape, strict=True)
        picks = tuple(order if dim == "feature" else range(n) for dim, n in axes)
        return replace(field, values=Selected(field.values, picks))

    variables = {name: moved(field) for name, field in other.variables.items()}
    coords = {**other.coords, "feature": first.coords["feature"]}
    return replace(other, variables=variables, coords=coords)


def _matched(first: Contents, other: Contents, dim: str) -> Contents:
    """`other`, once it is known to continue `first` along `dim`."""

    def differs(what: str) -> DataError:
        return MismatchError(_differs(first, other, what))

    if odd := set(first.variables) ^ set(other.variables):
        cause = f"only one has the variable {min(odd)!r}. Name the common ones as `variable`."
        raise DataError(_differs(first, other, cause))
    for name, field in first.variables.items():
        if field.dims != (dims := other.variables[name].dims):
            raise differs(f"{name!r} has the dimensions {dims}, not {field.dims}.")
    other = _in_column_order(first, other)
    for name, size in first.sizes.items():
        if name != dim and size != other.sizes[name]:
            raise differs(
                f"it has {other.sizes[name]} values along {name!r}, not {size}. Cut or regrid it."
            )
    for name, field in first.coords.items():
        if field.dims and dim not in field.dims and not _equal(field, other.coords.get(name)):
            raise differs(
                f"the coordinate {name!r} is not the same. Give the files the same {name}."
            )
    return other


def _join(fields: list[Field], dim: str) -> Field:
    first = fields[0]
    axis = first.dims.index(dim) if dim in first.dims else None
    dims = first.dims if axis is not None else (dim, *first.dims)
    if all(field.loaded for field in fields):
        arrays = [field.values for field in fields]
        return Field(
            dims, np.stack(arrays) if axis is None else np.concatenate(arrays, axis), first.attrs
        )
    sources: Any = tuple(InMemory(f.values) if f.loaded else f.values for f in fields)
    return Field(dims, Joined(sources, axis), first.attrs)


def _clock(field: Field) -> Any:
    """What must agree for labels to be joined: their kind, and the units of undecoded times."""
    kind = field.values.dtype.kind
    calendar = (
        getattr(field.values.flat[0], "calendar", "") if field.loaded and field.values.size else ""
    )
    return (
        "number" if kind in "biuf" else kind.replace("U", "O"),
        calendar,
        field.attrs.get("units"),
    )


def _check_units(parts: list[Contents]) -> None:
    declared: dict[str, tuple[Any, str]] = {}
    for part in parts:
        for name, field in part.variables.items():
            if units := field.attrs.get("units"):
                known, source = declared.setdefault(name, (units, part.name))
                if not same_units(units, known):
                    cause = f"{name!r} is in {units}, not {known}"
                    raise DataError(f"{part.name} differs from {source}: {cause}. Convert one.")


def join(parts: list[Contents], dim: str | None) -> Contents:
    first = parts[0]
    if len(parts) == 1 and (dim is None or dim in first.sizes):
        return first
    _check_units(parts)
    dim = dim or _guess_dim(first, parts[1])
    grid = {n: replace(f, values=f.load()) for n, f in first.coords.items() if dim not in f.dims}
    known = replace(first, coords=first.coords | grid)  # Read once for all the comparisons.
    parts = [first, *(_matched(known, other, dim) for other in parts[1:])]
    new, coords = dim not in first.sizes, {}
    for name, field in first.coords.items():
        fields = [part.coords.get(name) for part in parts]
        fixed = dim not in field.dims and name != dim
        if fixed and (field.dims or all(_equal(field, other) for other in fields)):
            coords[name] = field
        elif dim in field.dims or (new and not field.dims):
            for part, other in zip(parts, fields, strict=True):
                if other is None or _clock(other) != _clock(field):
                    cause = f"{name!r} is absent, or has another type, calendar or units"
                    raise MismatchError(_differs(first, part, f"{cause}. Convert it."))
            coords[name] = _join(fields, dim)  # type: ignore[arg-type]
    if new and dim not in coords:
        coords[dim] = Field((dim,), np.array([stem(part.name) for part in parts], object))
    variables = {
        name: _join([part.variables[name] for part in parts], dim)
        if new or dim in field.dims
        else field
        for name, field in first.variables.items()
    }
    return Contents(first.name, variables, coords, first.attrs)


def stem(path: str) -> str:
    name, suffix = os.path.splitext(os.path.basename(path))
    return stem(name) if suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".zst") else name
