"""numpy's .npy and .npz files, and scipy's sparse .npz."""

from __future__ import annotations

import math
import zipfile
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import scipy.sparse

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.errors import DataError
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.readers.forward_stream import Stream
from streampca.io.stored_arrays import by_rows, column_major, density_of, held_whole, uncompressed
from streampca.kernels.buffers import Array, Sparse
from streampca.layout.data import UNNAMED, plain_dims
from streampca.options import OpenOptions


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype


def _header(file: IO[bytes], name: object) -> _Header:
    first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise DataError(f"{name} holds Python objects, not numbers. Save it with a numeric dtype.")
    return _Header(shape, fortran, dtype)


def read_npy(location: Location, _options: OpenOptions) -> Contents:
    with location.open(by_ranges=True) as file:
        shape, fortran, dtype = _header(file, location)
        offset = file.tell()
    source = uncompressed(location, offset, shape[::-1] if fortran else shape, dtype)
    source = column_major(source) if fortran else source
    return Contents(str(location), {UNNAMED: Field(plain_dims(len(shape)), source)})


def _open_member(path: str, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(name)


@dataclass(frozen=True, eq=False)
class Member:
    """An array in a zip archive. Reading it to its end verifies the archive's checksum."""

    path: str
    stream: Stream
    offset: int
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @classmethod
    def of(cls, path: str, name: str) -> Member:
        with _open_member(path, name) as file:
            header = _header(file, path)
            return cls(path, Stream(partial(_open_member, path, name)), file.tell(), *header)

    def as_source(self) -> Source:
        cuts = [max(n, 1) for n in self.shape]
        if cuts:
            cuts[-1 if self.fortran else 0] = 1
        return Source(self.shape, self.dtype, tuple(cuts), self.read, (self.path,), seekable=False)

    def read(self, region: Box) -> Array:
        shape, region = (self.shape[::-1], region[::-1]) if self.fortran else (self.shape, region)
        row, span = math.prod(shape[1:]) * self.dtype.itemsize, region[0] if region else slice(0, 1)
        with reading(self.path):
            content = self.stream.read(
                self.offset + span.start * row, self.offset + span.stop * row
            )
            values = np.frombuffer(content, self.dtype).reshape(span.stop - span.start, *shape[1:])
        values = values[:, *region[1:]] if region else values[0, ...]
        return values.T if self.fortran else values


def _load_sparse(path: str) -> Sparse:
    return scipy.sparse.csr_array(scipy.sparse.load_npz(path))


def _sparse(path: str, members: dict[str, Member]) -> Source:
    """CSR is read a run of rows at a time; other layouts are held in memory."""
    layout, lengths = (Field((), members[x].as_source()).load() for x in ("format", "shape"))
    shape, data = tuple(lengths.tolist()), members["data"]
    if layout.item() in (b"csr", "csr"):
        return by_rows(
            path, shape, *(members[x].as_source() for x in ("data", "indices", "indptr"))
        )
    density = density_of(math.prod(data.shape), shape)
    return held_whole(path, partial(_load_sparse, path), shape, data.dtype, density)


def read_npz(location: Location, options: OpenOptions) -> Contents:
    with zipfile.ZipFile(location.path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    members = {}
    for name in names:
        try:
            members[name.removesuffix(".npy")] = Member.of(location.path, name)
        except DataError:  # Pickled objects, such as names, are in the way only if they are meant.
            if len(names) == 1 or name.removesuffix(".npy") in (options.variable or ()):
                raise
    if {"format", "shape", "data"} <= set(members):
        matrix = Field(plain_dims(2), _sparse(location.path, members))
        return Contents(str(location), {UNNAMED: matrix})
    arrays = {name: x.as_source() for name, x in members.items() if x.shape}
    return Contents(
        str(location), {n: Field(plain_dims(len(x.shape)), x) for n, x in arrays.items()}
    )
