"""netCDF behind a URL, by ranges. Its own library reads only local files that way."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import h5py
import numpy as np

from streampca.engine.source import Source
from streampca.engine.views import selected
from streampca.io.contents import Contents, Field, Members
from streampca.io.location import Location
from streampca.io.marks import MARK
from streampca.io.netcdf_library import netcdf_file
from streampca.io.readers.groups import in_groups
from streampca.io.readers.hdf5_regions import remote_source, stream_for_h5py
from streampca.io.readers.netcdf import as_given, as_text, read_netcdf, with_default_fill
from streampca.io.readers.netcdf3 import places_in
from streampca.io.stored_arrays import uncompressed
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions

if TYPE_CHECKING:
    import h5netcdf


def _finished(fields: dict[str, Field], attrs: Mapping, mark: Mapping) -> Members:
    done = {}
    for name, field in fields.items():
        own = with_default_fill(field.attrs, field.values.dtype, bool(mark))
        if field.values.dtype == "S1" and field.dims:
            done[name] = Field(
                field.dims[:-1], as_text(field.load(), own.pop("_Encoding", "utf-8")), own
            )
        else:
            moved = mark.get("moved", {}).get(name)
            done[name] = as_given(Field(field.dims, field.values, own), moved)
    return done, {key: value for key, value in attrs.items() if key != MARK}


def _classic(location: Location) -> Members:
    """The library reads a copy of the header, and the values are found by their offsets."""
    with location.open(by_ranges=True) as file, tempfile.NamedTemporaryFile() as copy:
        places, length = places_in(file), file.tell()
        file.seek(0)
        copy.write(file.read(length))
        copy.flush()
        with netcdf_file(copy.name) as header:
            attrs, found = dict(vars(header)), header.variables.items()
            described = [(name, x.dimensions, x.shape, x.dtype, dict(vars(x))) for name, x in found]
    fields = {}
    for (name, dims, shape, dtype, own), place in zip(described, places, strict=True):
        source = uncompressed(
            location, place.start, shape or (1,), dtype.newbyteorder(">"), place.step
        )
        field = Field(dims, source if shape else selected(source, (0,)), own)
        fields[name] = field if len(dims) > 1 else Field(dims, field.load().astype(dtype), own)
    return _finished(fields, attrs, {})


def _decoded(attrs: Mapping) -> dict:
    return {k: x.decode(errors="replace") if isinstance(x, bytes) else x for k, x in attrs.items()}


def _members(location: Location, file: h5py.File, root: h5netcdf.File, group: str) -> Members:
    if group and not isinstance(file.get(group), h5py.Group):
        return {}, {}
    node, fields = root[group] if group else root, {}
    for name, variable in node.variables.items():
        stored = file[group or "/"].get(f"_nc4_non_coord_{name}") or file[f"{group}/{name}"]
        values: Source | Array
        if h5py.check_string_dtype(stored.dtype) and stored.dtype != "S1":
            values = np.asarray(stored.asstr()[()], object)
        elif variable.ndim < 2:
            values = np.asarray(variable[...])
        else:
            values = remote_source(location, stored, variable.shape)
        fields[name] = Field(variable.dimensions, values, _decoded(variable.attrs))
    return _finished(fields, _decoded(node.attrs), json.loads(root.attrs.get(MARK, "{}")))


def read_any_netcdf(location: Location, options: OpenOptions) -> Contents:
    if location.fs is None:
        return read_netcdf(location, options)
    import h5netcdf

    with stream_for_h5py(location) as stream:
        if stream.read(3) == b"CDF":
            members = _classic(location)
            return in_groups(str(location), options.variable, lambda x: ({}, {}) if x else members)
        with h5py.File(stream) as file, h5netcdf.File(stream, phony_dims="sort") as root:
            return in_groups(
                str(location), options.variable, partial(_members, location, file, root)
            )
