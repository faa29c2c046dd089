"""HDF5 data sets. The library serves one thread at a time, so it only finds their bytes."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import h5py
import numpy as np
from xarray.backends.locks import HDF5_LOCK

from streampca.engine.grid import Box, Cuts, extent
from streampca.engine.source import fresh_identity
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
Finish = Callable[[], Array]
"""The part of a read that needs neither the library nor its lock."""


def _mapping(path: str, dataset: Any, region: Box) -> Finish | None:
    """For a data set without chunks that was written."""
    if not dataset.id.get_storage_size() or (offset := dataset.id.get_offset()) is None:
        return None
    return partial(RawArray(path, offset, dataset.shape, dataset.dtype).read, region)


def _inflating(dataset: Any, region: Box) -> Finish | None:
    """For chunks that were all written, and only deflated or else shuffled first."""
    settings, cell, dtype = dataset.id.get_create_plist(), dataset.chunks, dataset.dtype
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    size = math.prod(cell) * dtype.itemsize
    if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) or size < _SMALL_CHUNK:
        return None
    if not dataset.id.chunk_iter(lambda _first: True):  # A direct read would give stray memory.
        return None
    corners = (tuple(np.multiply(index, cell)) for index in touched(region, cell))
    try:
        skipped, contents = zip(*map(dataset.id.read_direct_chunk, corners), strict=True)
    except (RuntimeError, OSError):
        return None

    def inflated(content: bytes) -> Array:
        raw = np.frombuffer(zlib.decompress(content, bufsize=size), np.uint8)
        if _SHUFFLE in filters:
            raw = np.stack(list(raw.reshape(dtype.itemsize, -1)), axis=1)
        return raw.view(dtype).reshape(cell)

    chunks = map(inflated, contents)
    return None if any(skipped) else partial(paste, region, cell, dtype, lambda _: chunks)


def _is_plain(dataset: Any, file: Any) -> bool:
    """Whether its bytes are numbers as numpy has them, and lie in this file."""
    alike = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return alike and dataset.dtype.kind in "iuf" and dataset.id.fileno == file.fileno


def read_region(path: str, name: str, region: Box) -> Array:
    # `h5py.File` would take twice as long, which counts where there are thousands of files.
    with (
        HDF5_LOCK,
        closing(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY)) as file,
        closing(h5py.h5d.open(file, name.encode())) as handle,
    ):
        dataset, finish = h5py.Dataset(handle, readonly=True), None
        if any(span.stop > length for span, length in zip(region, dataset.shape, strict=True)):
            raise EOFError(f"{name} has become shorter since the file was opened")
        large = math.prod(extent(region)) * dataset.dtype.itemsize >= _SMALL_READ
        if large and _is_plain(dataset, file):
            finish = (
                _inflating(dataset, region) if dataset.chunks else _mapping(path, dataset, region)
            )
        if finish is None:
            return dataset[region]
    return finish()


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
            return read_region(self.path, self.name, region)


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
