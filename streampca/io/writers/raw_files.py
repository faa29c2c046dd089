"""What the writers of single arrays share: each task writes its own bytes, without a lock."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import dask.array as da
import xarray as xr

from streampca.engine.grid import Box, Grid
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import OptionError
from streampca.io.failures import writing
from streampca.io.location import Location, flush
from streampca.io.publish.output import Output, Sink
from streampca.io.raw import RawArray
from streampca.kernels.buffers import Array

_SHORT_RUN = 1024
"""Bytes. Blocks that would be written in shorter pieces go through a file in their own order."""


def array_to_write(dataset: xr.Dataset, location: Location) -> xr.DataArray:
    if len(dataset.data_vars) != 1:
        raise OptionError(
            f"A {location.suffix} file holds one array, not {len(dataset.data_vars)}. Use .nc."
        )
    (array,) = dataset.data_vars.values()
    if array.dtype.kind not in "biuf" or not array.size:
        raise OptionError(f"A {location.suffix} file cannot hold these values. Use .zarr.")
    return array


def in_usual_type(array: xr.DataArray, has_int8: bool = True) -> da.Array:
    """In this machine's byte order, and without the types that image formats lack."""
    dtype = array.dtype.newbyteorder("=")
    wider = {"bool": "u1", "float16": "f4", **({} if has_int8 else {"int8": "i2"})}
    return da.asarray(array.data).astype(wider.get(dtype.name, dtype))


def _store(stored: RawArray, _number: int, box: Box, block: Array) -> None:
    stored.write(box, block)
    flush(stored.path)


def _set_aside(stored: RawArray) -> None:
    with open(stored.path, "ab") as file:
        file.truncate(max(stored.end, file.tell()))


def _run_bytes(values: da.Array) -> int:
    cut = [axis for axis, count in enumerate(values.numblocks) if count > 1]
    return math.prod(values.chunksize[cut[-1] if cut else 0 :]) * values.dtype.itemsize


def raw_output(
    values: da.Array,
    path: str,
    offset: int = 0,
    begin: Callable[[], object] = lambda: None,
    end: Callable[[RawArray], object] = lambda _: None,
) -> Output[None]:
    """`values` in C order, from `offset` on. `begin` writes any header, and `end` comes last."""
    stored = first = RawArray(path, offset, values.shape, values.dtype)
    if _run_bytes(values) < min(_SHORT_RUN, _run_bytes(values.T)):
        values = values.T
        first = RawArray(f"{path}.turned", 0, values.shape, values.dtype)

    @writing()
    def create() -> None:
        Location(path).remove()
        begin()
        for each in stored, first:
            _set_aside(each)

    def finish(*_: object) -> None:
        if first is not stored:
            # Slabs that are whole along the first and the last axes have long runs in both files.
            cell = [1] * len(stored.shape)
            cell[0], cell[-1] = stored.shape[0], stored.shape[-1]
            size = 4 * BLOCK_BYTES // stored.dtype.itemsize
            grid = Grid(stored.shape, tuple(cell)).grown(size).shrunk(size)
            for box in map(grid.box, range(len(grid))):
                stored.write(box, first.read(box[::-1]).T)
        end(stored)

    return Output(create, [Sink([values], partial(_store, first))], finish)
