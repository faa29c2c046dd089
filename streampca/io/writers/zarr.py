"""Datasets as zarr v3 groups: every chunk written, by one task, with a checksum."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import dask.array as da
import google_crc32c
import numcodecs
import numpy as np
import pcodec
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.codecs.numcodecs import PCodec

from streampca.engine.grid import Box, Grid
from streampca.engine.network import send
from streampca.engine.source import BLOCK_BYTES
from streampca.io.cf.labels import jsonable
from streampca.io.cf.plain_values import encoded_dataset
from streampca.io.failures import writing
from streampca.io.location import Location
from streampca.io.marks import (
    MARK,
    Json,
    metadata_checksum,
    metadata_of,
    root_metadata,
)
from streampca.io.publish.output import Figures, Output, Sink
from streampca.kernels.buffers import Array
from streampca.layout.geography import Attributes


def _as_json(value: Json) -> bytes:
    """Without white space, which would be a good part of a small store."""
    return json.dumps(value, separators=(",", ":")).encode()


def write_json(file: Location, value: Json) -> None:
    file.write(_as_json(value))


@dataclass(frozen=True)
class ChunkedArray:
    """An array of ours. Numbers are encoded in the calling thread, text by zarr."""

    location: Location
    shape: tuple[int, ...]
    cell: tuple[int, ...]
    dtype: np.dtype
    codec: Literal["blosc", "pcodec"] = "blosc"
    """pcodec is the smallest and slowest, and is followed by zstd."""
    separator: Literal["/", "."] = "/"
    """In the names of its chunks."""

    def _codecs(self) -> Json:
        compressor: BloscCodec | ZstdCodec = ZstdCodec(level=3)
        if self.codec == "blosc" and self.dtype.kind != "O":
            size = self.dtype.itemsize
            compressor = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=size)
        serializer = PCodec() if self.codec == "pcodec" else "auto"
        return {"serializer": serializer, "compressors": [compressor, Crc32cCodec()]}

    def _file(self, box: Box) -> Location:
        index = (str(span.start // n) for span, n in zip(box, self.cell, strict=True))
        return self.location / self.separator.join(["c", *index])

    @writing()
    def create(self, dims: Iterable[Hashable], attrs: Attributes) -> None:
        zarr.create_array(
            made := dict[str, Buffer](),
            shape=self.shape,
            chunks=self.cell,
            dtype=str if self.dtype.kind == "O" else self.dtype,
            fill_value=math.nan if self.dtype.kind == "f" else None,
            dimension_names=[str(dim) for dim in dims],
            attributes=jsonable(attrs),
            chunk_key_encoding={"name": "default", "separator": self.separator},
            **self._codecs(),
        )
        write_json(self.location / "zarr.json", json.loads(made["zarr.json"].to_bytes()))

    def store(self, _number: int, box: Box, block: Array) -> Figures | None:
        if 0 in self.shape:
            return None
        file = self._file(box)
        if self.dtype.kind == "O":
            array = zarr.open_array(self.location.store(), mode="r+")
            array.with_config({"write_empty_chunks": True})[box] = block
            file.flush()
            return None
        if block.shape != self.cell:
            lacking = np.subtract(self.cell, block.shape)
            block = np.pad(block, [(0, count) for count in lacking])
        values = np.ascontiguousarray(block, self.dtype).ravel()
        if self.codec == "pcodec":
            packed = pcodec.standalone.simple_compress(values, pcodec.ChunkConfig())
            content = numcodecs.Zstd(3).encode(packed)
        else:
            content = numcodecs.Blosc("lz4", 5).encode(values)
        send(partial(file.write, content, google_crc32c.value(content).to_bytes(4, "little")))
        return None


def regular(array: da.Array) -> da.Array:
    """The dask array with blocks that can be zarr chunks: all alike, and not above 256 MB."""
    grid = Grid(array.shape, tuple(max(int(n), 1) for n in array.chunksize))
    return array.rechunk(
        grid.shrunk(16 * BLOCK_BYTES // array.dtype.itemsize).chunks, method="tasks"
    )


def stored_name(name: str, taken: Iterable[str]) -> str:
    """A name that is safe as a folder. Names from users' files must not become paths."""
    safe = re.sub(r"^(\.|__|zarr\.json$)|[/\\\x00-\x1f]", "_", name)[:120] or "_"
    while safe.lower() in {other.lower() for other in taken}:
        safe += "_"
    return safe


def laid_out(
    variable: xr.Variable, location: Location, small: bool
) -> tuple[ChunkedArray, xr.Variable]:
    """The array to store, and the variable in its chunks or else in memory."""
    dtype = variable.dtype if variable.dtype.kind == "O" else variable.dtype.newbyteorder("=")
    if variable.chunks is not None and variable.ndim:
        variable = xr.Variable(variable.dims, regular(variable.data), variable.attrs)
        cell = variable.data.chunksize
    else:
        variable = variable.compute()
        cell = Grid(variable.shape, (1,) * variable.ndim).grown(BLOCK_BYTES // dtype.itemsize).cell
    cell = tuple(max(n, 1) for n in cell)
    suits_pcodec = dtype.kind in "iuf" and dtype.itemsize >= 4 and variable.ndim
    array = ChunkedArray(location, variable.shape, cell, dtype)
    return replace(array, codec="pcodec") if small and suits_pcodec else array, variable


def create_whole(array: ChunkedArray, variable: xr.Variable) -> None:
    array.create(variable.dims, variable.attrs)
    if variable.chunks is None:
        grid = Grid(array.shape, array.cell)
        for box in map(grid.box, range(len(grid))):
            array.store(0, box, np.asarray(variable.values[box], array.dtype))


@dataclass(frozen=True)
class Group:
    """A dataset laid out as arrays in a zarr group."""

    location: Location
    arrays: dict[str, tuple[ChunkedArray, xr.Variable]]
    attrs: Attributes
    listing: Json
    """What `read_group` needs to find every array again."""

    @classmethod
    def of(cls, dataset: xr.Dataset, location: Location, small: bool = False) -> Group:
        """`small` spends time on the labels, which weigh much in a model or a compressed store."""
        variables, attrs = encoded_dataset(dataset)
        arrays, names = {}, dict[str, str]()
        for name, variable in variables.items():
            folder = stored_name(name, names)
            names[folder] = name
            arrays[name] = laid_out(variable, location / folder, small)
        coords = [name for name in variables if name not in dataset.data_vars]
        return cls(location, arrays, attrs, {"arrays": names, "coords": coords})

    @writing()
    def create(self) -> None:
        """Write the arrays' metadata and the values that are in memory."""
        self.location.for_each(lambda pair: create_whole(*pair), self.arrays.values())

    @property
    def sinks(self) -> list[Sink]:
        pairs = self.arrays.values()
        return [Sink([v.data], array.store) for array, v in pairs if v.chunks is not None]

    @writing()
    def seal(self, mark: Json | None = None, guarded: Sequence[str] | None = None) -> None:
        """Write the group's own metadata, without which nothing opens it.

        With `guarded`, a checksum covers that metadata, the arrays' and that of the nodes named.
        """
        attrs = jsonable({**self.attrs, MARK: {**mark, **self.listing}} if mark else self.attrs)
        if guarded is not None:
            attrs[MARK]["guarded"] = [*self.listing["arrays"], *guarded]
            attrs[MARK]["checksum"] = metadata_checksum(self.location, attrs)
        zarr.create_group(made := dict[str, Buffer](), attributes=attrs)
        (self.location / "zarr.json").replace_with(made["zarr.json"].to_bytes())

    @writing()
    def seal_plain(self, mark: Json) -> None:
        """Likewise, for a store whose arrays are the data itself."""
        folders = list(self.listing["arrays"])
        found = self.location.for_each(metadata_of, [self.location / each for each in folders])
        arrays, mark = dict(zip(folders, found, strict=True)), jsonable({**mark, **self.listing})
        root = root_metadata(jsonable(self.attrs), arrays, mark)
        (self.location / "zarr.json").replace_with(_as_json(root))


def zarr_output(dataset: xr.Dataset, location: Location) -> Output:
    group = Group.of(dataset, location)
    return Output(
        group.create, group.sinks, lambda _, made: group.seal_plain({**made, "kind": "data"})
    )
