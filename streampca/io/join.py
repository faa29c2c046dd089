"""Many files as one: joined exactly, or refused with the name of the file that differs."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from itertools import takewhile

import numpy as np
import xarray as xr

from streampca.engine.views import joined
from streampca.errors import DataError
from streampca.io.cf.packed_values import too_long
from streampca.io.contents import EXACT_TYPE, Contents, Field, same_values
from streampca.io.formats import COMPRESSED
from streampca.io.grids import on_one_grid, places_of, same_labels, taken
from streampca.io.repeats import refuse_other_levels, refuse_other_meanings, refuse_repeats
from streampca.kernels.buffers import Array
from streampca.layout.alignment import positions
from streampca.layout.geography import is_projection, same_projection
from streampca.layout.space import same_units


class MismatchError(DataError):
    """Files cannot be joined into one array, though they may still share their features."""


def _guess_dim(first: Contents, second: Contents) -> str:
    sizes, others = first.sizes, second.sizes
    leading = next(iter(sizes))
    if leading in ("sample", "dim_0"):
        return leading

    def same(name: str) -> bool:
        if same_values(first.coords.get(name), second.coords.get(name)):
            return True
        return name in sizes and places_of(name, first, second) is not None

    differing = [dim for dim in sizes if sizes[dim] != others.get(dim) or not same(dim)]
    scalars = [name for name, label in first.coords.items() if not label.dims]
    differing = differing or [name for name in scalars if not same(name)]
    if not differing and sizes.get("band") == 1:  # A scene with a file for each band.
        return "band"
    candidates = differing or set(sizes) - set(first.coords)
    timelike = [dim for dim in candidates if dim.lower() in ("time", "t", "date")]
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
    ours, theirs = (each.coords["feature"].load() for each in (first, other))
    try:
        order = positions(ours, theirs, "'feature'")
    except DataError:
        odd = min(map(str, set(ours) ^ set(theirs)))
        cause = f"only one has the column {odd!r}. Name the common `columns`."
        raise DataError(_differs(first, other, cause)) from None
    return other if order is None else taken(other, "feature", order, first.coords["feature"])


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
    refuse_other_meanings(first, other)
    other = _in_column_order(first, other)
    for name, size in first.sizes.items():
        if name != dim and size != other.sizes[name]:
            raise differs(
                f"it has {other.sizes[name]} values along {name!r}, not {size}. "
                "Regrid it, or list the smallest first."
            )
    for name, field in first.coords.items():
        theirs = other.coords.get(name)
        if field.dims and dim not in field.dims and not same_labels(name, field, theirs):
            raise differs(
                f"the coordinate {name!r} is not the same. Give the files the same {name}."
            )
        if is_projection(field.attrs) and theirs and not same_projection(field.attrs, theirs.attrs):
            raise differs("it has another projection. Reproject it.")
    for name, field in first.variables.items():
        static = dim in first.sizes and dim not in field.dims
        if static and not same_values(field, other.variables[name]):
            raise differs(
                f"{name!r} does not run along {dim!r}, and is not the same. Leave it out with "
                "`variable`."
            )
    return other


def _holding(fields: list[Field]) -> np.dtype:
    """A dtype in which every label stays what it is."""
    dtypes = {field.values.dtype for field in fields}
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) > 1 and kinds <= set("mM"):  # Nanoseconds reach only from 1677 to 2262.
        return np.dtype(f"{min(kinds)}8[us]")
    long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    if long and kinds <= set("iuf") and np.result_type(*dtypes).kind == "f":
        whole = [f for f in fields if f.values.dtype.kind != "f"]
        if any(too_long(f.load()) for f in whole):
            return np.dtype(object)
    return np.result_type(*dtypes)


def _join(fields: list[Field], dim: str, holding: np.dtype | None = None) -> Field:
    first = fields[0]
    axis = first.dims.index(dim) if dim in first.dims else None
    dims = first.dims if axis is not None else (dim, *first.dims)
    exact = next(({EXACT_TYPE: f.attrs[EXACT_TYPE]} for f in fields if EXACT_TYPE in f.attrs), {})
    if all(field.loaded for field in fields):
        arrays = [np.asarray(field.load(), holding) for field in fields]
        values = np.stack(arrays) if axis is None else np.concatenate(arrays, axis)
        return Field(dims, values, {**first.attrs, **exact})
    return Field(
        dims, joined([field.source for field in fields], axis, holding), {**first.attrs, **exact}
    )


def _calendar(field: Field) -> str:
    """Of cftime's dates, and empty for anything else."""
    if not isinstance(field.values, np.ndarray) or not field.values.size:
        return ""
    return getattr(field.values.flat[0], "calendar", "")


def _clock(field: Field) -> tuple[str, str, object]:
    """What must agree for labels to be joined: their kind, and the units of undecoded times."""
    kind = field.values.dtype.kind.replace("U", "O")
    # Ids may be numbers in one part of a table, and text or Python's numbers in another.
    plain = kind in "biuf" or (kind == "O" and field.dims == ("sample",))
    return "number" if plain else kind, _calendar(field), field.attrs.get("units")


def _in_one_calendar(fields: list[Field]) -> list[Field]:
    """Dates after 2262 or before 1678 come as cftime's. Then numpy's must become those too."""
    calendars = set(map(_calendar, fields)) - {""}
    calendar = calendars.pop() if len(calendars) == 1 else None
    if calendar not in ("standard", "proleptic_gregorian"):
        return fields

    def converted(dates: Array) -> Array:
        attrs = {"units": "microseconds since 1970-01-01", "calendar": calendar}
        numbers = xr.Variable("all", dates.astype("M8[us]").view(np.int64).ravel(), attrs)
        return (
            xr.coders.CFDatetimeCoder(use_cftime=True).decode(numbers).values.reshape(dates.shape)
        )

    return [
        replace(f, values=converted(f.load())) if f.loaded and f.values.dtype.kind == "M" else f
        for f in fields
    ]


def _joined_labels(parts: list[Contents], name: str, dim: str) -> Field:
    fields = _in_one_calendar([part.coords[name] for part in parts if name in part.coords])
    odd = next((each for each in parts if name not in each.coords), None)
    for part, field in zip(parts, fields, strict=False):
        if odd or _clock(field) != _clock(fields[0]):
            cause = f"{name!r} is absent, or has another type, calendar or units. Convert it."
            raise MismatchError(_differs(parts[0], odd or part, cause))
    return _join(fields, dim, _holding(fields))


def _in_common(lists: list[list[str]]) -> int:
    """How many words all of them begin with."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def _telling_parts(parts: list[Contents]) -> Array:
    """The words in which the files' names differ: B1 and B2 for scene_B1.tif and scene_B2.tif."""
    words = [re.split(r"(?<=[_.\s-])|(?=[_.\s-])", stem(part.name)) for part in parts]
    if len({tuple(each) for each in words}) < len(words):
        return np.array([part.name for part in parts], object)
    start = _in_common(words)
    end = _in_common([each[start:][::-1] for each in words])
    return np.array(["".join(each[start : len(each) - end]) for each in words], object)


def _check_units(parts: list[Contents]) -> None:
    declared: dict[str, tuple[object, str]] = {}
    for part in parts:
        for name, field in part.variables.items():
            if units := field.attrs.get("units"):
                known, source = declared.setdefault(name, (units, part.name))
                if not same_units(units, known):
                    cause = f"{name!r} is in {units}, not {known}"
                    raise DataError(f"{part.name} differs from {source}: {cause}. Convert one.")


def _read_once(first: Contents, dim: str) -> Contents:
    """With what does not run along `dim` in memory, since every other file is compared with it."""

    def loaded(fields: dict[str, Field]) -> dict[str, Field]:
        return {n: f if dim in f.dims else replace(f, values=f.load()) for n, f in fields.items()}

    variables = loaded(first.variables) if dim in first.sizes else first.variables
    return replace(first, variables=variables, coords=loaded(first.coords))


def _joined_coords(parts: list[Contents], dim: str) -> dict[str, Field]:
    first, coords = parts[0], {}
    new = dim not in first.sizes
    for name, field in first.coords.items():
        fixed = dim not in field.dims and name != dim
        if fixed and (field.dims or all(same_values(field, p.coords.get(name)) for p in parts)):
            coords[name] = field
        elif dim in field.dims or (new and not field.dims):
            coords[name] = _joined_labels(parts, name, dim)
    return coords


def join(parts: list[Contents], dim: str | None) -> Contents:
    """Along `dim`, which may be new. By default, along the one in which the files differ."""
    first = parts[0]
    if len(parts) == 1 and (dim is None or dim in first.sizes):
        return first
    _check_units(parts)
    dim = dim or _guess_dim(first, parts[1])
    parts = on_one_grid(parts, dim)
    new, known = dim not in first.sizes, _read_once(first, dim)
    parts = [first, *(_matched(known, other, dim) for other in parts[1:])]

    coords = _joined_coords(parts, dim)
    if dim == "band" and all(part.sizes.get(dim) == 1 for part in parts) and dim in coords:
        bands = coords[dim].load()
        if (bands == bands[0]).all():  # Each file calls its band 1.
            coords[dim] = Field((dim,), _telling_parts(parts))
    elif not new or dim in first.coords:
        refuse_repeats(parts, [dim])
    for other in () if new else parts[1:]:
        refuse_other_levels(first, other)
    if new and dim not in coords:
        coords[dim] = Field((dim,), np.array([stem(part.name) for part in parts], object))

    variables = dict(first.variables)
    for name, field in first.variables.items():
        if new or dim in field.dims:
            variables[name] = _join([part.variables[name] for part in parts], dim)
    return Contents(first.name, variables, coords, first.attrs)


def stem(path: str) -> str:
    name, suffix = os.path.splitext(os.path.basename(path))
    return stem(name) if suffix.lower() in COMPRESSED else name
