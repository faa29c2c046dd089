"""HDF5 data sets. The library serves one thread at a time, so it only finds their bytes."""

from __future__ import annotations

import math
import os
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from xarray.backends.locks import HDF5_LOCK

from streampca.engine.grid import Box, Cuts, extent
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions
from streampca.storage.contents import Contents, Field, plain_dims
from streampca.storage.conventions import decoded, jsonable
from streampca.storage.location import Location, reading
from streampca.storage.raw import RawArray
from streampca.storage.zarr_reading import paste, touched

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_SMALL_CHUNK, _SMALL_READ = 2**14, 2**20
"""Bytes, below which the library is quicker by itself."""


def _deflated(dataset: Any, region: Box) -> list[bytes] | None:
    """The region's chunks as stored, if all were written and only deflated, or shuffled first."""
    settings, cell = dataset.id.get_create_plist(), dataset.chunks
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    if (
        filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
        and math.prod(cell) * dataset.dtype.itemsize >= _SMALL_CHUNK
        and dataset.id.chunk_iter(bool)  # Without any chunk, a direct read gives stray memory.
    ):
        with suppress(RuntimeError, OSError):
            corners = (tuple(np.multiply(index, cell)) for index in touched(region, cell))
            skipped, contents = zip(*map(dataset.id.read_direct_chunk, corners), strict=True)
            return None if any(skipped) else list(contents)
    return None


def _is_plain(dataset: Any, file: Any) -> bool:
    """Whether its bytes are numbers as numpy has them, and lie in this file."""
    alike = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return alike and dataset.dtype.kind in "iuf" and dataset.id.fileno == file.fileno


def _inflated(content: bytes, cell: tuple[int, ...], dtype: np.dtype[Any], shuffled: bool) -> Array:
    raw = np.frombuffer(zlib.decompress(content, bufsize=math.prod(cell) * dtype.itemsize), "u1")
    raw = np.stack(raw.reshape(dtype.itemsize, -1), axis=1) if shuffled else raw  # type: ignore[call-overload]
    return raw.view(dtype).reshape(cell)


def read_region(path: str, name: str, shape: tuple[int, ...], region: Box) -> Array | None:
    """The values, or None if the data set does not have this shape."""
    # `h5py.File` would take twice as long, which counts where there are thousands of files.
    with (
        HDF5_LOCK,
        closing(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY)) as file,
        closing(h5py.h5d.open(file, name.encode())) as handle,
    ):
        if (dataset := h5py.Dataset(handle, readonly=True)).shape != shape:
            return None
        dtype, offset, contents = dataset.dtype, None, None
        if math.prod(extent(region)) * dtype.itemsize >= _SMALL_READ and _is_plain(dataset, file):
            if cell := dataset.chunks:
                contents, shuffled = _deflated(dataset, region), dataset.shuffle
            elif handle.get_storage_size():
                offset = handle.get_offset()
        if offset is None and contents is None:
            return dataset[region]
    if offset is not None:
        return RawArray(path, offset, shape, dtype).read(region)
    chunks = (_inflated(content, cell, dtype, shuffled) for content in contents or ())
    return paste(region, cell, dtype, lambda _: chunks)


@dataclass(frozen=True, eq=False)
class DataSet:
    """Opened by path for each read."""

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[Cuts, ...]
    identity: str = field(default_factory=fresh_identity)

    paths = property(lambda self: (self.path,))

    @classmethod
    def of(cls, path: str, node: Any) -> DataSet:
        chunks = node.chunks if node.compression else (1,) * node.ndim
        return cls(path, node.name, node.shape, node.dtype, chunks)

    def read(self, region: Box) -> Array:
        with reading(self.path):
            if (values := read_region(self.path, self.name, self.shape, region)) is None:
                raise FileError(f"{self.path} changed after it was opened. Open it again.")
        return values


def read_hdf5(location: Location, options: OpenOptions) -> Contents:
    fields: dict[str, Field] = {}

    def attributes(node: Any) -> dict[str, Any]:
        given = ((k, node.attrs[k]) for k in node.attrs if not k.endswith("_LIST"))
        return {k: jsonable(v) if isinstance(v, bytes) else v for k, v in given}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim and node.dtype.kind in "biufc":
            dims = tuple(
                axis.label or (axis[0].name[1:] if len(axis) else "") for axis in node.dims
            )
            dims = (name,) if node.is_scale else dims if all(dims) else plain_dims(node.ndim)
            attrs = {} if node.is_scale else attributes(node)
            fields[name] = Field(dims, DataSet.of(location.path, node), attrs)

    with h5py.File(location.path, "r") as file:
        if "_NCProperties" not in file.attrs:
            file.visititems(visit)
            return decoded(location.path, fields, attributes(file))
    from streampca.readers.netcdf import read_netcdf

    return read_netcdf(location, options)
