"""Datasets as plain numbers and text under the CF conventions, for other programs to read."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from streampca.io.cf.labels import CLOCKS
from streampca.io.cf.packed_values import EXACT_WHOLES, without_packing
from streampca.io.contents import WRITTEN_NODATA
from streampca.kernels.buffers import Array
from streampca.layout.geography import BOUNDS, Attributes, is_projection, map_dims


def _as_text(values: Array) -> Array:
    values = values.astype(object) if values.dtype.kind == "V" else values  # Records.
    known = np.where(
        pd.isna(values), "", values.astype(str) if values.dtype.kind == "S" else values
    )
    return np.frompyfunc(str, 1, 1)(known, out=np.empty(values.shape, object))


def encoded(variable: xr.Variable) -> xr.Variable:
    """The variable as numbers or text, with nothing inherited from the file that it came from."""
    attrs = without_packing(variable.attrs)
    if WRITTEN_NODATA in variable.encoding:
        attrs["_FillValue"] = variable.encoding[WRITTEN_NODATA]
    data = variable.data
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        data = pd.DatetimeIndex(variable.values).tz_convert(None).to_numpy()
    elif variable.chunks is None:
        data = np.asarray(variable.values)
    variable, kind = xr.Variable(variable.dims, data, attrs), data.dtype.kind
    if variable.chunks is not None:
        if kind in "Mm":
            dtype = data.dtype if data.dtype in CLOCKS else np.dtype(f"{kind}8[us]")
            data, attrs = data.astype(dtype).view(np.int64), attrs | CLOCKS[dtype]
        elif kind not in "biufc":
            data = data.map_blocks(_as_text, meta=np.empty((0,) * data.ndim, object))
        return xr.Variable(variable.dims, data, attrs)
    if kind == "O" and data.size and isinstance(data.flat[0], tuple | list | np.ndarray):
        return xr.Variable(variable.dims, _as_text(data), attrs)
    variable = xr.coders.CFTimedeltaCoder().encode(xr.coders.CFDatetimeCoder().encode(variable))
    data = variable.values
    if data.dtype.kind == "O":
        inferred = np.asarray(pd.Series(data.ravel()).infer_objects()).reshape(data.shape)
        rounded = inferred.dtype.kind == "f" and (np.abs(inferred) > EXACT_WHOLES).any()
        data = data if rounded else inferred
    return xr.Variable(
        variable.dims, data if data.dtype.kind in "biufc" else _as_text(data), variable.attrs
    )


def _with_bounds(times: xr.Variable, bounds: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
    """Times and their bounds, encoded together because CF wants them in the same units."""
    both = encoded(
        xr.Variable("all", np.concatenate([times.values.ravel(), bounds.values.ravel()]))
    )
    first, second = (
        xr.Variable(each.dims, part.reshape(each.shape), without_packing(each.attrs) | both.attrs)
        for each, part in zip((times, bounds), np.split(both.values, [times.size]), strict=True)
    )
    return first, second


def _encoded_variables(dataset: xr.Dataset) -> dict[str, xr.Variable]:
    """Each names its bounds if they are there, whether or not xarray had moved that attribute."""
    given = {str(name): variable for name, variable in dataset.variables.items()}
    done: dict[str, xr.Variable] = {}
    links: dict[tuple[str, str], str] = {}
    for name, variable in given.items():
        for key in BOUNDS:
            if (other := str(variable.attrs.get(key, variable.encoding.get(key)))) in given:
                links[name, key] = other
                if variable.dtype.kind == given[other].dtype.kind and variable.dtype.kind in "MO":
                    done[name], done[other] = _with_bounds(variable, given[other])
    variables = {name: done[name] if name in done else encoded(x) for name, x in given.items()}
    for (name, key), other in links.items():
        variables[name].attrs[key] = other
    return variables


def _name_projection(dataset: xr.Dataset, variables: dict[str, xr.Variable]) -> None:
    """Have each variable on the map point to the projection, as GDAL and CDO need."""
    projections = [name for name, each in variables.items() if is_projection(each.attrs)]
    for name, array in dataset.data_vars.items():
        attrs = variables[str(name)].attrs
        named = attrs.get("grid_mapping", array.encoding.get("grid_mapping"))
        if named in projections:
            attrs["grid_mapping"] = named
        elif named in variables and "gcps" in variables[named].attrs:
            attrs.pop("grid_mapping", None)
        elif named is None and len(projections) == 1 and map_dims(array):
            attrs["grid_mapping"] = projections[0]


def encoded_dataset(dataset: xr.Dataset) -> tuple[dict[str, xr.Variable], Attributes]:
    """Every variable encoded, and attributes that tell readers which are coordinates."""
    stacked = [
        dim
        for dim, index in dataset.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in dataset.dims
    ]
    dataset = dataset.reset_index(stacked) if stacked else dataset
    variables = _encoded_variables(dataset)
    _name_projection(dataset, variables)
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
