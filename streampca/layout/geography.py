"""What coordinates say about time and place: latitudes, longitudes, map axes and projections."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.source import Source
from streampca.kernels.buffers import Array

Attributes = Mapping[Any, Any]
BOUNDS = ("bounds", "climatology")
"""The attributes by which a coordinate names the edges of its cells."""
_DEGREES = re.compile(r"(deg(ree)?s?|°)[ _]?(?P<towards>n|north|e|east)?", re.IGNORECASE)
ROUNDING = 1e-4
"""Degrees by which float32 may miss a longitude, after a change of convention."""
_MAP_AXES = {
    "Y": ("y", "lat", "latitude", "projection_y_coordinate", "grid_latitude"),
    "X": ("x", "lon", "longitude", "projection_x_coordinate", "grid_longitude"),
}


def _towards(attrs: Attributes) -> str | None:
    """For degrees: "n", "e", or "" if they do not say. None for other units, or none."""
    found = _DEGREES.fullmatch(str(attrs.get("units", "")).strip())
    return (found["towards"] or "")[:1].lower() if found else None


def _in_degrees(attrs: Attributes) -> bool:
    return not attrs.get("units") or _towards(attrs) is not None


def latitude_evidence(name: Hashable, attrs: Attributes) -> int:
    """How surely a coordinate is a latitude, from 0 (it is none) to 3."""
    if _towards(attrs) == "n":
        return 3
    if not (_in_degrees(attrs) or in_radians(attrs)):
        return 0
    if attrs.get("standard_name") == "latitude":
        return 2
    return int(str(name).lower() in ("lat", "latitude"))


def in_radians(attrs: Attributes) -> bool:
    return str(attrs.get("units")).lower() in ("rad", "radian", "radians")


def is_longitude(name: Hashable, attrs: Attributes) -> bool:
    """Whether a coordinate runs round a circle of 360."""
    named = str(name).lower() in ("lon", "long", "longitude")
    named |= attrs.get("standard_name") in ("longitude", "grid_longitude")
    return _towards(attrs) == "e" or (named and _in_degrees(attrs))


def holds_dates(values: Array | Source) -> bool:
    """For numpy's dates or cftime's."""
    if values.dtype.kind != "O" or not isinstance(values, np.ndarray):
        return bool(values.dtype.kind == "M")
    return bool(values.size) and hasattr(values.flat[0], "calendar")


def is_time(coordinate: xr.Variable) -> bool:
    """Dates, or numbers that count from a date."""
    counted = " since " in str(coordinate.attrs.get("units"))
    if coordinate.dtype.kind == "O" and coordinate.chunks is None:
        return holds_dates(coordinate.values)
    return counted or coordinate.dtype.kind == "M" or coordinate.attrs.get("axis") == "T"


def map_axis(name: Hashable, attrs: Attributes) -> str | None:
    """The axis, "X" or "Y", that a coordinate runs along, if it is one of a map's."""
    words = {str(name).lower(), attrs.get("standard_name")}
    for axis, towards in ("Y", "n"), ("X", "e"):
        if attrs.get("axis") == axis or _towards(attrs) == towards or words & set(_MAP_AXES[axis]):
            return axis
    return None


def map_dims(array: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """The dimensions of the rows and the columns, for an array that lies on a map."""
    axes = {map_axis(d, array[d].attrs): d for d in array.dims if d in array.coords}
    if "Y" in axes and "X" in axes:
        return axes["Y"], axes["X"]
    if {"y", "x"} <= set(array.dims) and any(is_projection(x.attrs) for x in array.coords.values()):
        return "y", "x"  # A rotated image, whose projection also holds its place.
    for name, coordinate in array.coords.items():  # A curved grid.
        if coordinate.ndim == 2 and latitude_evidence(name, coordinate.attrs):
            rows, columns = coordinate.dims
            return rows, columns
    return None


def is_projection(attrs: Attributes) -> bool:
    """Not where it is only that of control points, since x and y then count pixels."""
    return ("grid_mapping_name" in attrs or "crs_wkt" in attrs) and "gcps" not in attrs


def same_projection(a: Attributes, b: Attributes) -> bool:
    """By CF's parameters where both have them, since one projection has many spellings in WKT."""
    if "grid_mapping_name" not in a or "grid_mapping_name" not in b:
        return "crs_wkt" not in a or "crs_wkt" not in b or a["crs_wkt"] == b["crs_wkt"]
    numeric = (n for n in a if n in b and np.asarray([a[n]]).dtype.kind in "iuf")
    return a["grid_mapping_name"] == b["grid_mapping_name"] and all(
        np.size(a[n]) == np.size(b[n]) and np.allclose(a[n], np.asarray(b[n], float), rtol=1e-6)
        for n in numeric
    )


def is_level(name: Hashable, attrs: Attributes) -> bool:
    """Whether a coordinate tells heights or bands apart, which are features and not members."""
    words = "band|wavelength|channel|frequency|height|depth|altitude|level|p?lev|pressure|isobaric"
    words += "|sigma|lvl|z$"
    vertical = attrs.get("axis") == "Z" or "positive" in attrs
    vertical |= str(attrs.get("units")).lower() in ("hpa", "pa", "mbar", "millibars", "nm", "um")
    return vertical or bool(re.match(words, str(name), re.IGNORECASE))
