"""The CF conventions: which variables are labels, and how times, packing and masks are stored."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.views import Mapped
from streampca.kernels.buffers import Array
from streampca.storage.contents import Contents, Field

PACKING = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
)
"""Attributes that describe stored numbers, and would misdescribe computed ones."""
_EAGER_VALUES = 2**20
_CLOCKS = {
    np.dtype(f"{kind}8[{unit}]"): attrs
    for unit, word in (("ns", "nanoseconds"), ("us", "microseconds"))
    for kind, attrs in (
        ("M", {"units": f"{word} since 1970-01-01", "calendar": "proleptic_gregorian"}),
        ("m", {"units": word, "dtype": f"timedelta64[{unit}]"}),
    )
}
"""How lazy dates and durations are stored: as numpy's own integers."""


@dataclass(frozen=True)
class Unpack:
    """From stored numbers to values, with NaN where they are missing or invalid."""

    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    fills: tuple[Any, ...]
    low: Any
    high: Any
    scale: Any
    offset: Any

    def __call__(self, raw: Array) -> Array:
        raw = raw.astype(self.stored, copy=False)
        tests = [raw == fill for fill in self.fills]
        tests += [] if self.low is None else [raw < self.low]
        tests += [] if self.high is None else [raw > self.high]
        values = raw.astype(self.dtype, copy=False)
        if self.scale != 1 or self.offset != 0:
            values = values * self.dtype.type(self.scale) + self.dtype.type(self.offset)
        for absent in tests:
            values = np.where(absent, np.nan, values) if absent.any() else values
        return values


def unpacked(field: Field, nodata: float | None = None) -> Field:
    """The field with its packing undone. `nodata` is missing besides what the file declares."""
    attrs, raw = field.attrs, field.values.dtype
    if raw.kind not in "iuf":
        return field
    unsigned = raw.kind == "i" and str(attrs.get("_Unsigned", "")).lower() == "true"
    stored = np.dtype(f"u{raw.itemsize}") if unsigned else raw.newbyteorder("=")

    def numbers(*names: str) -> list[Any]:
        found = (x for name in names if name in attrs for x in np.ravel(attrs[name]))
        found = (x for x in found if np.asarray(x).dtype.kind in "iuf" and not np.isnan(x))
        with np.errstate(over="ignore"):
            return [
                np.asarray(x).astype(stored)[()] if unsigned or raw.kind == "f" else x
                for x in found
            ]

    fills = {*numbers("_FillValue", "missing_value"), *([] if nodata is None else [nodata])}
    span = numbers("valid_range")
    low = next(iter(numbers("valid_min") + span[:1]), None)
    high = next(iter(numbers("valid_max") + span[1:]), None)
    factors = [np.ravel(attrs[name])[0] for name in ("scale_factor", "add_offset") if name in attrs]
    scale, offset = (np.ravel(attrs.get(*x))[0] for x in (("scale_factor", 1), ("add_offset", 0)))
    if raw.kind != "f" and factors and scale != 0:
        # Limits in the type of the scale are in unpacked units, as some producers write them.
        low, high = ((x - offset) / scale if isinstance(x, np.floating) else x for x in (low, high))
    kept = {name: value for name, value in attrs.items() if name not in PACKING}
    if not fills and low is None and high is None and scale == 1 and offset == 0:
        return replace(field, attrs=kept)
    dtype = np.result_type(stored, np.float32, *factors)
    return _converted(
        field, Unpack(stored, dtype, tuple(fills), low, high, scale, offset), dtype, kept
    )


def _converted(field: Field, convert: Any, dtype: Any, attrs: dict[str, Any]) -> Field:
    values = (
        convert(field.values) if field.loaded else Mapped(field.values, convert, np.dtype(dtype))
    )
    return Field(field.dims, np.asarray(values) if field.loaded else values, attrs)


def _as_times(attrs: dict[Any, Any], raw: Array) -> Array:
    for dtype, clock in _CLOCKS.items():
        if attrs == clock and raw.dtype == np.int64:
            return raw.view(dtype)
    variable = xr.Variable([f"dim_{axis}" for axis in range(raw.ndim)], raw, attrs)
    with warnings.catch_warnings(action="ignore"):
        spans = "dtype" in attrs
        coder = xr.coders.CFTimedeltaCoder() if spans else xr.coders.CFDatetimeCoder()
        return coder.decode(variable).values


def _with_times(field: Field, inherited: Mapping[str, Any]) -> Field:
    """Times that do not decode, such as hours since the year 0, stay numbers."""
    attrs = {**inherited, **field.attrs}
    timing = {name: attrs[name] for name in ("units", "calendar", "dtype") if name in attrs}
    if "since" not in str(timing.get("units")) and "timedelta" not in str(timing.get("dtype")):
        return field
    convert = partial(_as_times, timing)
    kept = {name: value for name, value in field.attrs.items() if name not in timing}
    try:
        dtype = None if field.loaded else convert(np.zeros(1, field.values.dtype)).dtype
        return _converted(field, convert, dtype, kept)
    except (ValueError, OverflowError):
        return field


def helpers(attrs: Mapping[Any, Mapping[Any, Any]]) -> set[Any]:
    """Given each variable's attributes: the names of bounds, projections and coordinates."""
    keys = ("bounds", "climatology", "grid_mapping", "coordinates", "edges")
    named = {
        word for each in attrs.values() for key in keys for word in str(each.get(key, "")).split()
    }
    return {name for name in attrs if name in named or str(name).endswith(("_bnds", "_bounds"))}


def decoded(
    name: str, fields: dict[str, Field], attrs: dict[str, Any], labels: set[str] | None = None
) -> Contents:
    """Sort raw variables into data and labels, and read the labels unless they are long."""
    if labels is None:
        labels = helpers({None: attrs, **{key: field.attrs for key, field in fields.items()}})
    parents = {
        str(f.attrs.get(key)): f.attrs for f in fields.values() for key in ("bounds", "climatology")
    }
    variables, coords = {}, {}
    for key, field in fields.items():
        field = replace(field, attrs={k: v for k, v in field.attrs.items() if k != "coordinates"})
        timed = "since" in str(field.attrs.get("units"))
        measured = field.dims and field.values.dtype.kind in "biufc" and not timed
        if measured and key not in labels and field.dims != (key,):
            variables[key] = field
            continue
        if field.dims == (key,) or math.prod(field.values.shape) <= _EAGER_VALUES:
            field = replace(field, values=field.load())
        if field.loaded and not np.isin(field.values, field.attrs.get("_FillValue", [])).any():
            field = replace(
                field, attrs={k: v for k, v in field.attrs.items() if k != "_FillValue"}
            )
        coords[key] = _with_times(unpacked(field), parents.get(key, {}))
    return Contents(name, variables, coords, {k: v for k, v in attrs.items() if k != "coordinates"})


def _as_text(values: Array) -> Array:
    return np.frompyfunc(str, 1, 1)(
        np.where(pd.isna(values), "", values.astype(str) if values.dtype.kind == "S" else values),
        out=np.empty(values.shape, object),
    )


def encoded(variable: xr.Variable) -> xr.Variable:
    """The variable as numbers or text, with nothing inherited from the file that it came from."""
    attrs = {name: value for name, value in variable.attrs.items() if name not in PACKING}
    data = variable.data
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        data = pd.DatetimeIndex(variable.values).tz_convert(None).to_numpy()
    elif variable.chunks is None:
        data = np.asarray(variable.values)
    variable, kind = xr.Variable(variable.dims, data, attrs), data.dtype.kind
    if variable.chunks is not None:
        if kind in "Mm":
            dtype = data.dtype if data.dtype in _CLOCKS else np.dtype(f"{kind}8[us]")
            data, attrs = data.astype(dtype).view(np.int64), attrs | _CLOCKS[dtype]
        elif kind not in "biufc":
            data = data.map_blocks(_as_text, meta=np.empty((0,) * data.ndim, object))
        return xr.Variable(variable.dims, data, attrs)
    if kind == "O" and data.size and isinstance(data.flat[0], tuple):
        return xr.Variable(variable.dims, _as_text(data), attrs)
    variable = xr.coders.CFTimedeltaCoder().encode(xr.coders.CFDatetimeCoder().encode(variable))
    data = variable.values
    if data.dtype.kind == "O":
        data = np.asarray(pd.Series(data.ravel()).infer_objects()).reshape(data.shape)
    return xr.Variable(
        variable.dims, data if data.dtype.kind in "biufc" else _as_text(data), variable.attrs
    )


def encoded_dataset(dataset: xr.Dataset) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    """Every variable encoded, and attributes that tell readers which are coordinates."""
    stacked = [
        dim
        for dim, index in dataset.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in dataset.dims
    ]
    dataset = dataset.reset_index(stacked) if stacked else dataset
    variables = {str(name): encoded(variable) for name, variable in dataset.variables.items()}
    loose = {str(name) for name in dataset.coords if name not in dataset.dims}
    unclaimed = set(loose)
    for name in map(str, dataset.data_vars):
        mine = sorted(
            c for c in loose if set(variables[c].dims) <= set(variables[name].dims) and " " not in c
        )
        variables[name].attrs.pop("coordinates", None)
        variables[name].attrs |= {"coordinates": " ".join(mine)} if mine else {}
        unclaimed -= set(mine)
    spelled = " ".join(sorted(name for name in unclaimed if " " not in name))
    return variables, {**dataset.attrs, **({"coordinates": spelled} if spelled else {})}


def jsonable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): jsonable(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
