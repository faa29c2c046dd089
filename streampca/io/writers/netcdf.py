"""Datasets as netCDF-4. The library lays out the file, and each task writes its own bytes of it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import dask.array as da
import h5py
import netCDF4
import numpy as np
import xarray as xr

from streampca.engine.grid import Box, Grid
from streampca.engine.private_names import hdf5_lock
from streampca.io.chunks import overlaps
from streampca.io.failures import WriteFailure, writing
from streampca.io.location import Location, flush
from streampca.io.marks import MARK, Json
from streampca.io.netcdf_library import netcdf_file
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.raw import RawArray
from streampca.io.writers.netcdf_layout import FILL, layout_of
from streampca.kernels.buffers import Array

_CHUNK_VALUES = 2**20


def _filled(values: Array) -> Array:
    gappy = values.dtype.kind == "f" and (absent := np.isnan(values)).any()
    return np.where(absent, values.dtype.type(FILL), values) if gappy else values


@dataclass(frozen=True)
class _Stored:
    """A variable's bytes, whose place is known only once the file is laid out."""

    path: str
    name: str

    @cached_property
    def _chunks(self) -> dict[tuple[int, ...], RawArray]:
        """By their indexes. A variable without chunks is one."""
        with hdf5_lock, h5py.File(self.path, "r", locking=False) as file:
            # netCDF renames a variable that has a dimension's name and is not its coordinate.
            array = file.get(f"_nc4_non_coord_{self.name}") or file[self.name]
            cell, dtype = array.chunks or array.shape, array.dtype
            if array.chunks is None:
                return {(0,) * array.ndim: RawArray(self.path, array.id.get_offset(), cell, dtype)}
            found: list[h5py.h5d.StoreInfo] = []
            array.id.chunk_iter(found.append)
        indexes = (tuple(np.floor_divide(chunk.chunk_offset, cell).tolist()) for chunk in found)
        arrays = (RawArray(self.path, chunk.byte_offset, cell, dtype) for chunk in found)
        return dict(zip(indexes, arrays, strict=True))

    def store(self, _number: int, box: Box, block: Array) -> None:
        cell = next(iter(self._chunks.values())).shape
        for index, in_chunk, in_block in overlaps(box, cell):
            self._chunks[index].write(in_chunk, _filled(block[in_block]))
        flush(self.path)


@contextmanager
def _opened(path: str, mode: Literal["w", "a"]) -> Iterator[netCDF4.Dataset]:
    try:
        with writing(), netcdf_file(path, mode) as file:
            yield file
    except RuntimeError as error:  # The library says no more than "HDF error".
        raise WriteFailure(f"{error}, as when the disk is full or the file too large") from None


def _define(file: netCDF4.Dataset, name: str, variable: xr.Variable, unlimited: str | None) -> None:
    """Add a variable, with its values if they are in memory."""
    kind, lazy = variable.dtype.kind, variable.chunks is not None
    dtype = variable.dtype.newbyteorder("=")
    chunked = unlimited in variable.dims or not variable.size  # The format demands it of these.
    chunks = Grid.whole(variable.shape)
    if chunked:
        chunks = Grid(variable.shape, (1,) * variable.ndim).grown(_CHUNK_VALUES)
    cell = chunks.cell if chunked and variable.size else None
    stored = file.createVariable(
        name,
        str if kind == "O" else dtype,
        tuple(map(str, variable.dims)),
        contiguous=not chunked,
        chunksizes=cell,
    )
    gappy = kind == "f" and (lazy or np.isnan(variable.values).any())
    stored.setncatts(({"_FillValue": dtype.type(FILL)} if gappy else {}) | variable.attrs)
    stored.set_auto_maskandscale(False)
    if not lazy and variable.size:
        stored[tuple(slice(0, n) for n in variable.shape) or ...] = _filled(variable.values)
    elif lazy and kind != "O":
        # One value in each chunk makes the library set its bytes aside, and write no others.
        if chunked:
            stored.set_var_chunk_cache(size=1)
        for number in range(len(chunks)):
            stored[tuple(span.stop - 1 for span in chunks.box(number))] = 0


def _write_text(path: str, name: str, text: da.Array) -> None:
    """Only the library can place text, so it is written here, a block at a time."""
    grid = Grid(text.shape, text.chunks)
    for number in range(len(grid)):
        block = text.blocks[grid.index(number)].compute()
        with _opened(path, "a") as file:
            file[name][grid.box(number)] = block


def netcdf_output(dataset: xr.Dataset, location: Location) -> Output:
    path, layout = location.path, layout_of(dataset)
    variables = {n: x if x.size > 1 else x.compute() for n, x in layout.variables.items()}
    lazy = {name: each.data for name, each in variables.items() if each.chunks is not None}

    def create() -> None:
        with _opened(path, "w") as file:
            file.set_fill_off()
            file.setncatts(layout.attrs)
            sizes = {dim: n for each in variables.values() for dim, n in each.sizes.items()}
            for dim, size in sizes.items():
                file.createDimension(str(dim), None if dim == layout.unlimited else size)
            for name, variable in variables.items():
                _define(file, name, variable, layout.unlimited)
        for name, values in lazy.items():
            if values.dtype.kind == "O":
                _write_text(path, name, values)

    def finish(_figures: list[Figures], made: Json) -> None:
        with _opened(path, "a") as file:
            file.setncattr(
                MARK, json.dumps({**made, "moved": layout.moved} if layout.moved else made)
            )

    sinks = [
        Sink([x], _Stored(path, name).store) for name, x in lazy.items() if x.dtype.kind != "O"
    ]
    return Output(create, sinks, finish)
