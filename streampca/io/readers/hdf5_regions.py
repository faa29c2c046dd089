"""Parts of HDF5 data sets. The library serves one thread at a time, so we inflate outside it."""

from __future__ import annotations

import gc
import math
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import IO

import h5py
import numpy as np

from streampca.engine.grid import Box, extent
from streampca.engine.private_names import hdf5_lock
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.chunks import paste, touched
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.stored_arrays import uncompressed
from streampca.kernels.buffers import Array

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_SMALL_CHUNK, _SMALL_READ = 2**14, 2**20
"""Bytes, below which the library is quicker by itself."""
_one_stream = threading.RLock()
Finish = Callable[[], Array]
"""The part of a read that needs neither the library nor its lock."""


class MissingFilter(FileError):
    """The values are compressed in a way that no installed plug-in undoes."""


def _require_filters(path: str, dataset: h5py.Dataset) -> None:
    """Load the plug-ins that a data set needs, or say which package has them."""
    settings = dataset.id.get_create_plist()
    for number in range(settings.get_nfilters()):
        code, _, _, name = settings.get_filter(number)
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401  Importing it registers its filters.
        if not h5py.h5z.filter_avail(code):
            raise MissingFilter(
                f"{path} is compressed with the HDF5 filter {code} "
                f"({name.decode(errors='replace').partition(';')[0] or 'unnamed'}), which is not "
                "installed. Most are in the package hdf5plugin: pip install hdf5plugin."
            )


def _inflating(dataset: h5py.Dataset, region: Box) -> Finish | None:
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


def _is_plain(dataset: h5py.Dataset, file: h5py.h5f.FileID) -> bool:
    """Whether its bytes are numbers as numpy has them, and lie in this file."""
    alike = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return alike and dataset.dtype.kind in "iuf" and dataset.id.fileno == file.fileno


@contextmanager
def stream_for_h5py(location: Location) -> Iterator[IO[bytes]]:
    """A file behind a URL, with the garbage collector paused.

    h5py holds its lock while it waits for fsspec's thread. Were that thread to collect an object
    of h5py's, it would wait for the lock in turn, and both would wait for ever.
    """
    with _one_stream:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            with location.open(by_ranges=True) as stream:
                yield stream
        finally:
            if was_enabled:
                gc.enable()
                gc.collect(1)  # The next read may pause it again at once.


@contextmanager
def opened(location: Location) -> Iterator[h5py.File]:
    if location.fs is None:
        with h5py.File(location.path, "r") as file:
            yield file
    else:
        with stream_for_h5py(location) as stream, h5py.File(stream) as file:
            yield file


def _read_remote(location: Location, name: str, region: Box) -> Array:
    with reading(location), opened(location) as file:
        _require_filters(str(location), dataset := file[name])
        values = np.full(extent(region), dataset.fillvalue, dataset.dtype)
        stored = dataset[region]  # A variable of netCDF may be shorter than its dimensions.
        values[tuple(map(slice, stored.shape))] = stored
    return values


def remote_source(location: Location, dataset: h5py.Dataset, shape: tuple[int, ...]) -> Source:
    """A data set in a file behind a URL, by ranges."""
    if dataset.is_virtual or dataset.external:
        raise FileError(f"{location} takes values from other files. Download them all first.")
    offset = None if dataset.chunks else dataset.id.get_offset()
    if offset is not None and shape == dataset.shape and _is_plain(dataset, dataset.file.id):
        return uncompressed(location, offset, shape, dataset.dtype)
    read = partial(_read_remote, location, dataset.name)
    return Source(shape, dataset.dtype, dataset.chunks or (1,) * len(shape), read, (str(location),))


def read_region(path: str, name: str, region: Box) -> Array:
    # `h5py.File` would take twice as long, which counts where there are thousands of files.
    with (
        hdf5_lock,
        closing(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY)) as file,
        closing(h5py.h5d.open(file, name.encode())) as handle,
    ):
        dataset, finish = h5py.Dataset(handle, readonly=True), None
        if any(span.stop > length for span, length in zip(region, dataset.shape, strict=True)):
            raise EOFError(f"{name} has become shorter since the file was opened")
        large = math.prod(extent(region)) * dataset.dtype.itemsize >= _SMALL_READ
        if large and dataset.chunks and _is_plain(dataset, file):
            finish = _inflating(dataset, region)
        if finish is None:
            with suppress(OSError):
                return dataset[region]
            _require_filters(path, dataset)
            return dataset[region]
    return finish()
