"""Whatever else a backend of xarray's opens, such as GRIB through cfgrib."""

from __future__ import annotations

from functools import partial

import numpy as np
import xarray as xr

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.contents import Contents, Field
from streampca.io.extras import require_extra
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions

_OWN = ("streampca", "store", "zarr", "netcdf4", "h5netcdf", "scipy")
"""Backends for formats that have readers of their own."""


def engine_for(location: Location) -> str | None:
    engines = xr.backends.list_engines().items()
    able = (name for name, x in engines if name not in _OWN and x.guess_can_open(location.path))
    return next(able, None)


def _read(path: str, variable: xr.Variable, region: Box) -> Array:
    with reading(path):
        return np.asarray(variable[region])


def _contents(path: str, dataset: xr.Dataset, whole: tuple[str, ...] = ()) -> Contents:
    """Dimensions that are `whole` can only be decoded at once."""

    def field(variable: xr.Variable, lazily: bool) -> Field:
        dims, attrs = tuple(map(str, variable.dims)), dict(variable.attrs)
        if not lazily:
            return Field(dims, variable.values, attrs)
        stored = {dim: n for dim, n in variable.sizes.items() if dim in whole}
        stored |= variable.encoding.get("preferred_chunks", {})
        chunks, read = tuple(stored.get(dim, 1) for dim in dims), partial(_read, path, variable)
        return Field(dims, Source(variable.shape, variable.dtype, chunks, read, (path,)), attrs)

    variables = {str(n): field(x.variable, True) for n, x in dataset.data_vars.items() if x.ndim}
    coords = {str(name): field(each.variable, False) for name, each in dataset.coords.items()}
    return Contents(path, variables, coords, dataset.attrs)


def read_by_backend(location: Location, _options: OpenOptions) -> Contents:
    dataset = xr.open_dataset(location.path, engine=engine_for(location), cache=False)
    return _contents(location.path, dataset)


def read_grib(location: Location, options: OpenOptions) -> Contents:
    require_extra("grib", location)
    from cfgrib.dataset import DatasetBuildError

    # By default cfgrib writes an index beside the file, and skips what it cannot read.
    settings: dict = {"indexpath": "", "errors": "raise"}
    if options.variable:
        settings["filter_by_keys"] = {"cfVarName": [str(each) for each in options.variable]}
    try:
        dataset = xr.open_dataset(
            location.path, engine="cfgrib", cache=False, decode_timedelta=True, **settings
        )
    except DatasetBuildError:
        raise FileError(
            f"{location} holds fields on different levels or times. Name those that agree as "
            "`variable`, or open it with xarray and cfgrib's filter_by_keys."
        ) from None
    return _contents(location.path, dataset, ("latitude", "longitude", "y", "x", "values"))
