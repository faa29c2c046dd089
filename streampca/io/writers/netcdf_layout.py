"""A dataset as netCDF can hold it, and as CDO, NCO and GDAL expect to find it."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from streampca.errors import DataError
from streampca.io.cf.labels import jsonable
from streampca.io.cf.plain_values import encoded_dataset
from streampca.layout.geography import (
    BOUNDS,
    Attributes,
    is_level,
    is_longitude,
    is_projection,
    is_time,
    map_dims,
)

FILL = 9.969209968386869e36
"""The format's own mark for missing floats. NCO does not recognise NaN as one."""
_RESERVED = re.compile(
    r"CLASS|NAME|(DIMENSION|REFERENCE)_LIST|DIMENSION_LABELS|_(Netcdf4|nc3|NC|IsNetcdf4|ARRAY_DIM)"
    r"\w*|_(Format|SuperblockVersion|Codecs|nczarr\w*)"
)
"""Names of attributes that the library keeps for itself."""
_LINKS = (*BOUNDS, "coordinates", "grid_mapping")
_LONGEST_NAME = 200
_COARSE_TIME = re.compile("(day|hour|minute|second)s since ")
_EXACT_TIMES = 2**32
"""Up to so many of those units, a float decodes to the same nanosecond."""


@dataclass(frozen=True)
class NetcdfLayout:
    variables: dict[str, xr.Variable]
    attrs: dict[str, object]
    unlimited: str | None
    """The dimension of time, along which other programs join files."""
    moved: dict[str, dict[str, list[str]]]
    """For variables whose dimensions changed places: their `given` and their `stored` order."""


def _legal_names(names: Iterable[Hashable]) -> dict[str, str]:
    """Each name as netCDF allows it. Those that it allows stay as they are."""
    given = list(dict.fromkeys(map(str, names)))
    legal, taken = dict[str, str](), set(given)
    for name in given:
        new = re.sub(r"^[^\w]|[/\x00-\x1f\x7f]|\s$", "_", name)[:_LONGEST_NAME] or "_"
        while new != name and new in taken:
            new += "_"
        taken.add(legal.setdefault(name, new))
    return legal


def _attribute(value: object) -> object:
    """Text or a vector of numbers as it is, and anything else as JSON."""
    if isinstance(value, str | bytes):
        return jsonable(value).encode(errors="replace").decode()
    if np.asarray(value, object).ndim <= 1:
        try:
            flat = np.asarray(value)
        except ValueError:  # Lists of several lengths.
            flat = np.asarray(None)
        if flat.dtype.kind in "iuf":
            half = flat.dtype.kind == "f" and flat.itemsize not in (4, 8)
            return flat.astype(float if half else flat.dtype.newbyteorder("="))
        if flat.dtype.kind in "US" and flat.size:
            return jsonable(flat)
    return json.dumps(jsonable(value))


def _attributes(attrs: Attributes, names: dict[str, str]) -> dict[str, object]:
    keys = _legal_names(attrs)
    found = {}
    for key, value in attrs.items():
        if key in _LINKS and isinstance(value, str):
            value = " ".join(names.get(word, word) for word in value.split())
        key = keys[str(key)]
        found[f"original_{key}" if _RESERVED.fullmatch(key) else key] = _attribute(value)
    return found


def _storable(name: str, variable: xr.Variable) -> xr.Variable:
    if variable.dtype.kind == "c":
        raise DataError(f"{name} is complex, which netCDF does not hold. Use .zarr.")
    if _COARSE_TIME.match(str(variable.attrs.get("units"))) and variable.chunks is None:
        # NCO keeps a time's type when it averages or changes units, and would round whole days.
        times = variable.values
        known = times != np.iinfo(np.int64).min
        if times.dtype == np.int64 and (np.abs(times[known]) < _EXACT_TIMES).all():
            return xr.Variable(variable.dims, np.where(known, times, np.nan), variable.attrs)
    if variable.dtype == bool:
        return xr.Variable(
            variable.dims, variable.data.astype("i1"), variable.attrs | {"dtype": "bool"}
        )
    return variable.astype(np.float32) if variable.dtype == np.float16 else variable


def _describe_map(dataset: xr.Dataset, variables: dict[str, xr.Variable]) -> None:
    """Say which coordinates are the projection's axes, where only their names do."""
    for name, projection in variables.items():
        if not is_projection(projection.attrs):
            continue
        degrees = projection.attrs.get("grid_mapping_name") == "latitude_longitude"
        for array in dataset.data_vars.values():
            dims = map_dims(array) or ()
            if not dims or not all(dim in variables for dim in dims):
                continue
            if min(array.sizes[dim] for dim in dims) > 1:  # A selection leaves this behind.
                variables[name].attrs.pop("GeoTransform", None)
            for dim, axis, word, towards in zip(
                dims, "YX", ("latitude", "longitude"), ("north", "east"), strict=True
            ):
                attrs = variables[str(dim)].attrs
                if "standard_name" not in attrs:
                    projected = {"standard_name": f"projection_{axis.lower()}_coordinate"}
                    geographic = {"standard_name": word, "units": f"degrees_{towards}"}
                    attrs.update({"axis": axis, **(geographic if degrees else projected), **attrs})


def _unwrap_longitudes(variables: dict[str, xr.Variable]) -> None:
    """A region across the seam runs 350, 355, 0, 5. CF and CDO need −10, −5, 0, 5."""
    for name, lon in list(variables.items()):
        if lon.dims != (name,) or lon.dtype.kind not in "if" or not is_longitude(name, lon.attrs):
            continue
        steps = np.diff(lon.values)
        if np.count_nonzero(steps <= 0) == 1 and steps.min() < -180 and lon[-1] < lon[0]:
            before = np.arange(lon.size) <= steps.argmin()
            turns = xr.Variable(name, -360 * before if lon[0] >= 180 else 360 * ~before)
            for key in {name, str(lon.attrs.get("bounds"))} & set(variables):
                each = variables[key]
                variables[key] = each.copy(data=(each + turns).data.astype(each.dtype))


def _one_vertical(
    dataset: xr.Dataset, variables: dict[str, xr.Variable], attrs: dict, time: Hashable
) -> None:
    """CDO allows one vertical axis. Beside components or bands, a height labels the whole file."""
    heights = {str(n) for n, x in dataset.coords.items() if not x.ndim and is_level(n, x.attrs)}
    for name, array in dataset.data_vars.items():
        own = variables[str(name)].attrs
        listed = own.get("coordinates", "").split()
        if set(array.dims) - {time, *(map_dims(array) or array.dims)} and heights & set(listed):
            own["coordinates"] = " ".join(word for word in listed if word not in heights)
            shared = {*attrs.get("coordinates", "").split(), *heights}
            attrs["coordinates"] = " ".join(sorted(shared))


def _expected_order(array: xr.DataArray, time: Hashable) -> list[Hashable]:
    """Time comes first, and a map's rows and columns last."""
    last = [dim for dim in map_dims(array) or () if dim != time]
    between = [dim for dim in array.dims if dim != time and dim not in last]
    return [*[time] * (time in array.dims), *between, *last]


def layout_of(dataset: xr.Dataset) -> NetcdfLayout:
    variables, attrs = encoded_dataset(dataset)
    _describe_map(dataset, variables)
    _unwrap_longitudes(variables)
    names = _legal_names([*dataset.dims, *variables])
    used = (dim for array in dataset.data_vars.values() for dim in array.dims)
    time = next((d for d in used if d in dataset.coords and is_time(dataset.variables[d])), None)
    if time is None:  # Maps by component and level: CDO reads those only as steps and levels.
        stacks = (x for x in dataset.data_vars.values() if x.ndim == 4 and map_dims(x))
        time = next((_expected_order(x, None)[0] for x in stacks), None)
    attrs = dict(attrs)
    _one_vertical(dataset, variables, attrs, time)
    orders = {str(name): _expected_order(x, time) for name, x in dataset.data_vars.items()}
    stored, moved = dict[str, xr.Variable](), {}
    for name, variable in variables.items():
        given = [names[str(dim)] for dim in variable.dims]
        if name in orders and orders[name] != list(variable.dims):
            variable = variable.transpose(*orders[name])
        dims = [names[str(dim)] for dim in variable.dims]
        if dims != given:
            moved[names[name]] = {"given": given, "stored": dims}
        variable = _storable(name, variable)
        stored[names[name]] = xr.Variable(dims, variable.data, _attributes(variable.attrs, names))
    return NetcdfLayout(
        stored, _attributes(attrs, names), None if time is None else names[str(time)], moved
    )
