"""One array as .npy. Each task writes its own bytes of the file, without a lock."""

from __future__ import annotations

from functools import partial

import numpy as np
import xarray as xr

from streampca.engine.grid import Box
from streampca.errors import OptionError
from streampca.io.failures import writing
from streampca.io.location import Location, flush
from streampca.io.publish.output import Output, Sink
from streampca.io.raw import RawArray
from streampca.kernels.buffers import Array


def _store(path: str, _number: int, box: Box, block: Array) -> None:
    mapped = np.load(path, mmap_mode="r")
    RawArray(path, mapped.offset, mapped.shape, mapped.dtype).write(box, block)
    flush(path)


def npy_output(dataset: xr.Dataset, location: Location) -> Output:
    path = location.path
    if len(dataset.data_vars) != 1:
        raise OptionError(
            f"A .npy file holds one array, not {len(dataset.data_vars)}. Use .zarr or .nc."
        )
    (variable,) = dataset.data_vars.values()

    @writing()
    def create() -> None:
        np.lib.format.open_memmap(path, "w+", variable.dtype, variable.shape)

    return Output(create, [Sink([variable.data], partial(_store, path))], lambda *_: None)
