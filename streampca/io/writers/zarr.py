"""Datasets as zarr v3 groups: every chunk written, by one task, with a checksum."""

from __future__ import annotations

import json
import math
import re
import warnings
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
import zarr.buffer.cpu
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
    attributes_checksum,
    contents_checksum,
    metadata_checksum,
)
from streampca.io.publish.output import Figures, Output, Sink
from streampca.kernels.buffers import Array
from streampca.layout.geography import Attributes


@dataclass(frozen=True)
class ChunkedArray:
    """An array of ours. Numbers are encoded in the calling thread, text by zarr."""

    location: Location
    shape: tuple[int, ...]
    cell: tuple[int, ...]
    dtype: np.dtype
    codec: Literal["blosc", "zstd", "pcodec"] = "blosc"
    """pcodec is the smallest and slowest, and is followed by zstd."""
    pages: tuple[int, ...] = ()
    """For numbers that have no pattern left to find: the page lengths that pcodec tries."""

    @writing()
    def create(self, dims: Iterable[Hashable], attrs: Attributes) -> None:
        compressor: BloscCodec | ZstdCodec = ZstdCodec(level=1 if self.codec == "zstd" else 3)
        if self.codec == "blosc" and self.dtype.kind != "O":
            size = self.dtype.itemsize
            compressor = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=size)
        zarr.create_array(
            made := dict[str, Buffer](),
            shape=self.shape,
            chunks=self.cell,
            dtype=str if self.dtype.kind == "O" else self.dtype,
            fill_value=math.nan if self.dtype.kind == "f" else None,
            dimension_names=[str(dim) for dim in dims],
            attributes=jsonable(attrs),
            serializer=PCodec() if self.codec == "pcodec" else "auto",
            compressors=[compressor, Crc32cCodec()],
        )
        (self.location / "zarr.json").write(made["zarr.json"].to_bytes())

    def _settings(self) -> list[pcodec.ChunkConfig]:
        plain = {"mode_spec": pcodec.ModeSpec.classic(), "delta_spec": pcodec.DeltaSpec.no_op()}
        pagings = map(pcodec.PagingSpec.equal_pages_up_to, self.pages)
        tried = [pcodec.ChunkConfig(**plain, paging_spec=each) for each in pagings]
        return tried or [pcodec.ChunkConfig()]

    def store(self, _number: int, box: Box, block: Array) -> None:
        if 0 in self.shape:
            return
        index = (str(span.start // n) for span, n in zip(box, self.cell, strict=True))
        file = self.location / "/".join(["c", *index])
        if self.dtype.kind == "O":
            array = zarr.open_array(self.location.store(), mode="r+")
            array.with_config({"write_empty_chunks": True})[box] = block
            return file.flush()
        if block.shape != self.cell:
            lacking = np.subtract(self.cell, block.shape)
            block = np.pad(block, [(0, count) for count in lacking])
        values = np.ascontiguousarray(block, self.dtype).ravel()
        if self.codec == "pcodec":
            tried = (pcodec.standalone.simple_compress(values, x) for x in self._settings())
            content = min(map(numcodecs.Zstd(3).encode, tried), key=len)
        else:
            codec = numcodecs.Blosc("lz4", 5) if self.codec == "blosc" else numcodecs.Zstd(1)
            content = codec.encode(values)
        send(partial(file.write, content, google_crc32c.value(content).to_bytes(4, "little")))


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


def _laid_out(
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


def _create(array: ChunkedArray, variable: xr.Variable) -> None:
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
            arrays[name] = _laid_out(variable, location / folder, small)
        coords = [name for name in variables if name not in dataset.data_vars]
        return cls(location, arrays, attrs, {"arrays": names, "coords": coords})

    @writing()
    def create(self) -> None:
        """Write the arrays' metadata and the values that are in memory."""
        self.location.for_each(lambda pair: _create(*pair), self.arrays.values())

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


def _finish(group: Group, _figures: list[Figures], made: Json) -> None:
    names = [f"{folder}/zarr.json" for folder in group.listing["arrays"]]
    contents = group.location.for_each(Location.read, [group.location / name for name in names])
    buffer = zarr.buffer.cpu.Buffer.from_bytes
    copy = {name: buffer(content or b"") for name, content in zip(names, contents, strict=True)}
    zarr.create_group(copy, attributes=jsonable(group.attrs))
    with warnings.catch_warnings(action="ignore"):  # This spares plain xarray a warning.
        zarr.consolidate_metadata(copy)
    metadata = json.loads(copy["zarr.json"].to_bytes())
    mark = {**made, "kind": "data", **group.listing, "checksum": contents_checksum(metadata)}
    attrs = metadata["attributes"]
    attrs[MARK] = {**mark, "attributes": [name for name in attrs if name != MARK]}
    attrs[MARK]["attributes_checksum"] = attributes_checksum(attrs)
    (group.location / "zarr.json").replace_with(json.dumps(metadata, indent=2).encode())


def zarr_output(dataset: xr.Dataset, location: Location) -> Output:
    group = Group.of(dataset, location)
    return Output(group.create, group.sinks, partial(_finish, group))
