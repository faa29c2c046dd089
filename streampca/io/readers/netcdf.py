"""netCDF 3 and 4. Files are opened by path in each task."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from types import EllipsisType

import netCDF4
import numpy as np

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.engine.views import transposed
from streampca.io.contents import Contents, Field, Members
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import MARK
from streampca.io.netcdf_library import netcdf_file
from streampca.io.readers.groups import in_groups
from streampca.io.readers.hdf5_regions import MissingFilter, read_region
from streampca.io.readers.netcdf3 import check_length
from streampca.kernels.buffers import Array
from streampca.layout.geography import Attributes
from streampca.options import OpenOptions

_SMALL = 2**16
"""Variables of fewer dimensions than the largest and up to this size are read on opening."""
_SHARED_FILTERS = {"zlib", "complevel", "shuffle", "fletcher32"}
"""Those that h5py has too."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A variable in a netCDF file."""

    path: str
    name: str
    in_hdf5: bool
    """Whether it is also a plain HDF5 data set, which is quicker to read."""

    def read(self, region: Box) -> Array:
        with reading(self.path):
            if self.in_hdf5:
                # Only netCDF reads a file that it is still writing, or pads a short variable.
                with suppress(OSError, EOFError, MissingFilter):
                    return read_region(self.path, self.name, region)
            try:
                with netcdf_file(self.path) as file:
                    return _raw(file[self.name], region)
            except RuntimeError as error:
                if "filter" not in str(error).lower():
                    raise
            return read_region(self.path, self.name, region)  # It has plug-ins, or names them.


def _raw(variable: netCDF4.Variable, region: Box | EllipsisType = ...) -> Array:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return np.asarray(variable[region])


def as_text(characters: Array, encoding: str) -> Array:
    """An array of characters as strings, which run along its last dimension."""
    characters = np.ascontiguousarray(characters)
    if not characters.size:
        return np.full(characters.shape[:-1], "")
    strings = characters.view(f"S{characters.shape[-1]}")[..., 0]
    return np.asarray(np.strings.decode(strings, encoding, "backslashreplace"))


def with_default_fill(attrs: Attributes, dtype: np.dtype, ours: bool) -> dict:
    """Where no fill is declared, the format's default marks what was never written.

    Bytes have too few values to spare one, and our files have none that was not written.
    """
    if dtype.kind not in "iuf" or dtype.itemsize == 1 or ours:
        return dict(attrs)
    return {"_FillValue": dtype.type(netCDF4.default_fillvals[dtype.str[1:]]), **attrs}


def _field(path: str, variable: netCDF4.Variable, label: bool, ours: bool) -> Field:
    attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
    plain = isinstance(variable.datatype, np.dtype | netCDF4.EnumType)
    dims, dtype = variable.dimensions, np.dtype(variable.dtype if plain else object)
    if dtype == "S1" and dims:
        return Field(dims[:-1], as_text(_raw(variable), attrs.pop("_Encoding", "utf-8")), attrs)
    attrs = with_default_fill(attrs, dtype, ours)
    if (label and plain) or dims in ((), (variable.name,)):
        return Field(dims, _raw(variable), attrs)
    filters = {name for name, used in (variable.filters() or {}).items() if used}
    chunks = tuple(map(int, variable.chunking())) if filters else (1,) * len(dims)
    group = variable.group()
    in_hdf5 = (
        group.data_model.startswith("NETCDF4")
        and filters <= _SHARED_FILTERS
        and isinstance(variable.datatype, np.dtype)
        and variable.name not in group.dimensions
    )
    name = f"{group.path}/{variable.name}".lstrip("/")
    read = Stored(path, name, in_hdf5).read
    return Field(dims, Source(variable.shape, dtype, chunks, read, (path,)), attrs)


def as_given(field: Field, moved: dict[str, list[str]] | None) -> Field:
    """Undo the order of dimensions that `write` chose for other programs' sake."""
    if not moved or list(field.dims) != moved["stored"]:
        return field
    axes = tuple(field.dims.index(dim) for dim in moved["given"])
    return replace(field, dims=tuple(moved["given"]), values=transposed(field.source, axes))


def _members(path: str, file: netCDF4.Dataset, group: str) -> Members:
    node = file
    for step in filter(None, group.split("/")):
        if step not in node.groups:
            return {}, {}
        node = node.groups[step]
    mark = {}
    with suppress(AttributeError, TypeError, ValueError):
        mark = dict(json.loads(file.getncattr(MARK)))
    most = max((variable.ndim for variable in node.variables.values()), default=0)
    fields = {}
    for name, variable in node.variables.items():
        label = variable.ndim < min(most, 2) and variable.size <= _SMALL
        fields[name] = as_given(
            _field(path, variable, label, bool(mark)), mark.get("moved", {}).get(name)
        )
    return fields, {key: node.getncattr(key) for key in node.ncattrs() if key != MARK}


def read_netcdf(location: Location, options: OpenOptions) -> Contents:
    """A variable in a group is named by its path, as in "group/variable"."""
    path, groups = location.path, {""}
    for asked in options.variable or ():
        steps = str(asked).strip("/").split("/")
        groups |= {"/".join(steps[:depth]) for depth in range(len(steps))}
    with netcdf_file(path) as file:
        members = {group: _members(path, file, group) for group in groups}
        classic = file.data_model.startswith("NETCDF3")
    if classic:
        check_length(path)
    return in_groups(path, options.variable, members.__getitem__)
