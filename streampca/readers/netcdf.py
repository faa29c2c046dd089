"""netCDF 3 and 4. Files are opened by path in each task."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import netCDF4
import numpy as np
import scipy.io
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from streampca.engine.grid import Box, Cuts
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions
from streampca.readers.hdf5 import read_region
from streampca.storage.contents import Contents, Field
from streampca.storage.conventions import decoded
from streampca.storage.location import Location, reading
from streampca.storage.zarr_reading import MARK

_SMALL = 2**16
"""Variables of fewer dimensions than the largest and up to this size are read on opening."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A variable in a netCDF file."""

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[Cuts, ...]
    in_hdf5: bool
    """Whether it is also a plain HDF5 data set, which is quicker to read."""
    identity: str = field(default_factory=fresh_identity)

    paths = property(lambda self: (self.path,))

    def read(self, region: Box) -> Array:
        with reading(self.path):
            if self.in_hdf5:
                # Only netCDF reads a file that it is still writing, or pads a short variable.
                with suppress(OSError, EOFError):
                    return read_region(self.path, self.name, region)
            with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(self.path) as file:
                return _raw(file[self.name], region)


def _raw(variable: Any, region: Any = ...) -> Array:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return np.asarray(variable[region])


def _field(path: str, name: str, variable: Any, label: bool) -> Field:
    attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
    dims, dtype = variable.dimensions, np.dtype(object if variable.dtype is str else variable.dtype)
    if dtype == "S1" and dims:
        return Field(dims[:-1], np.asarray(netCDF4.chartostring(_raw(variable))), attrs)
    if label:
        return Field(dims, _raw(variable), attrs)
    # Where no fill is declared, the format's default marks what was never written.
    fillable = dtype.kind == "f" or (dtype.kind in "iu" and 1 < dtype.itemsize < 8)
    if fillable and (fill := variable.get_fill_value()) is not None:
        attrs.setdefault("_FillValue", fill)
    filters = {name for name, used in (variable.filters() or {}).items() if used}
    chunks = tuple(variable.chunking()) if filters else (1,) * len(dims)
    in_hdf5 = (
        variable.group().data_model.startswith("NETCDF4")
        and filters <= {"zlib", "complevel", "shuffle", "fletcher32"}
        and isinstance(variable.datatype, np.dtype)
        and variable.name not in variable.group().dimensions
    )
    return Field(dims, Stored(path, name, variable.shape, dtype, chunks, in_hdf5), attrs)


def _check_length(path: str, model: str, fields: dict[str, Field]) -> None:
    """The netCDF-3 library reads zeros past the end of a file that was cut short."""
    whole = os.path.getsize(path) > sum(
        math.prod(f.values.shape) * f.values.dtype.itemsize for f in fields.values() if not f.loaded
    )
    if whole and model != "NETCDF3_64BIT_DATA":
        with open(path, "rb") as handle:
            try:
                scipy.io.netcdf_file(handle, mmap=True).close()
            except (ValueError, IndexError, TypeError):
                whole = False
    if not whole:
        raise FileError(
            f"{path} is cut short: it lacks values that its header lists. Copy it again."
        )


def read_netcdf(location: Location, options: OpenOptions) -> Contents:
    """A variable in a group is named by its path, as in "group/variable"."""
    path, group = location.path, str((options.variable or [""])[0]).rpartition("/")[0].strip("/")
    with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path) as file:
        node, variables = file, dict(file.variables)
        for step in filter(None, group.split("/")):
            node = node.groups.get(step, node)
            variables = {
                n: v for n, v in variables.items() if v.dimensions == (n,)
            } | node.variables
        most = max((variable.ndim for variable in variables.values()), default=0)
        fields = {
            name: _field(
                path, f"{v.group().path}/{name}".lstrip("/"), v,
                v.dimensions in ((), (name,)) or (v.ndim < min(most, 2) and v.size <= _SMALL),
            )
            for name, v in variables.items()
        }  # fmt: skip
        attrs = {key: file.getncattr(key) for key in file.ncattrs() if key != MARK}
        model = file.data_model
    if model.startswith("NETCDF3"):
        _check_length(path, model, fields)
    return decoded(path, fields, attrs)
