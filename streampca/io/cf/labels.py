"""The CF conventions: which variables are labels, and how times are stored."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from streampca.engine.views import converted
from streampca.io.cf.packed_values import too_long, unpacked
from streampca.io.contents import Contents, Field
from streampca.kernels.buffers import Array
from streampca.layout.geography import BOUNDS, Attributes

Named = TypeVar("Named", bound=Hashable)
_LOADED_VALUES = 2**20
"""Labels up to this size are read on opening."""
CLOCKS = {
    np.dtype(f"{kind}8[{unit}]"): attrs
    for unit, word in (("ns", "nanoseconds"), ("us", "microseconds"))
    for kind, attrs in (
        ("M", {"units": f"{word} since 1970-01-01", "calendar": "proleptic_gregorian"}),
        ("m", {"units": word, "dtype": f"timedelta64[{unit}]"}),
    )
}
"""How lazy dates and durations are stored: as numpy's own integers."""


def _as_times(attrs: Attributes, raw: Array) -> Array:
    for dtype, clock in CLOCKS.items():
        if attrs == clock and raw.dtype == np.int64:
            return raw.view(dtype)
    variable = xr.Variable([f"dim_{axis}" for axis in range(raw.ndim)], raw, attrs)
    with warnings.catch_warnings(action="ignore"):
        spans = "dtype" in attrs
        coder = xr.coders.CFTimedeltaCoder() if spans else xr.coders.CFDatetimeCoder()
        return coder.decode(variable).values


def _with_times(field: Field, inherited: Attributes) -> Field:
    """Times that do not decode, such as hours since the year 0, stay numbers."""
    attrs = {**inherited, **field.attrs}
    timing = {name: attrs[name] for name in ("units", "calendar", "dtype") if name in attrs}
    if "since" not in str(timing.get("units")) and "timedelta" not in str(timing.get("dtype")):
        return field
    convert = partial(_as_times, timing)
    kept = {name: value for name, value in field.attrs.items() if name not in timing}
    try:
        if field.loaded:
            return Field(field.dims, np.asarray(convert(field.load())), kept)
        dtype = convert(np.zeros(1, field.values.dtype)).dtype
        return Field(field.dims, converted(field.source, convert, dtype), kept)
    except (ValueError, OverflowError):
        return field


def helpers(attrs: Mapping[Named, Attributes]) -> set[Named]:
    """Given each variable's attributes: the names of bounds, projections and coordinates."""
    keys = (*BOUNDS, "grid_mapping", "coordinates", "edges")
    texts = (str(each.get(key, "")) for each in attrs.values() for key in keys)
    named = {word.rstrip(":") for text in texts for word in text.split()}
    return {name for name in attrs if name in named or str(name).endswith(("_bnds", "_bounds"))}


def as_label(field: Field) -> Field:
    """Unpacked. Whole numbers stay whole unless they have gaps, and long ones stay exact."""
    raw, attrs = field.values, dict(field.attrs)
    if raw.dtype.kind not in "iu" or (not field.loaded and raw.dtype.itemsize < 8):
        return unpacked(field)
    declared = (attrs.pop(name, []) for name in ("_FillValue", "missing_value"))
    fills = [fill for each in declared for fill in np.ravel(each)]
    if not isinstance(raw, np.ndarray) or not (absent := np.isin(raw, fills)).any():
        return unpacked(replace(field, attrs=attrs))
    if not too_long(raw[~absent]):
        return unpacked(field)
    if "since" in str(attrs.get("units")):  # xarray reads the least integer as no time.
        return replace(field, values=np.where(absent, np.iinfo(np.int64).min, raw), attrs=attrs)
    return replace(field, values=np.where(absent, np.array(None), raw), attrs=attrs)


def decoded(
    name: str, fields: dict[str, Field], attrs: Attributes, labels: set[str] | None = None
) -> Contents:
    """Sort raw variables into data and labels, and read the labels unless they are long."""
    if labels is None:
        labels = helpers({"": attrs, **{key: field.attrs for key, field in fields.items()}})
    parents = {str(f.attrs.get(key)): f.attrs for f in fields.values() for key in BOUNDS}
    variables, coords = {}, {}
    for key, field in fields.items():
        timed = "since" in str(field.attrs.get("units"))
        measured = field.dims and field.values.dtype.kind in "biufc" and not timed
        if measured and key not in labels and field.dims != (key,):
            variables[key] = field
            continue
        if field.dims == (key,) or math.prod(field.values.shape) <= _LOADED_VALUES:
            field = replace(field, values=field.load())
        coords[key] = _with_times(as_label(field), parents.get(key, {}))
    return Contents(name, variables, coords, {k: v for k, v in attrs.items() if k != "coordinates"})


def jsonable(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(key): jsonable(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
