"""Choosing a writer by the target's suffix, and casting values for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.source import InMemory, lazy
from streampca.errors import DataError, OptionError
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.io.writers.npy import npy_output
from streampca.io.writers.zarr import zarr_output
from streampca.kernels.buffers import Array


def _parquet_output(dataset: xr.Dataset, location: Location) -> Output:
    from streampca.io.writers.parquet import parquet_output

    return parquet_output(dataset, location)


def _netcdf_output(dataset: xr.Dataset, location: Location) -> Output:
    from streampca.io.writers.netcdf import netcdf_output

    return netcdf_output(dataset, location)


_WRITERS = {
    "": zarr_output,
    ".zarr": zarr_output,
    ".nc": _netcdf_output,
    ".npy": npy_output,
    ".parquet": _parquet_output,
}


def writer_for(target: Location) -> Callable[[xr.Dataset, Location], Output]:
    if target.suffix not in _WRITERS:
        raise OptionError(f"Cannot write {target}: end the name in .zarr, .nc, .npy or .parquet.")
    return _WRITERS[target.suffix]


def check_store(target: Location) -> None:
    if target.suffix in (".nc", ".npy", ".parquet", ".csv"):
        raise OptionError(f"Models and compressed stores are zarr folders. End {target} in .zarr.")


def number_type(dtype: Any) -> np.dtype[Any] | None:
    try:
        if dtype is None or np.dtype(dtype).kind in "iuf":
            return None if dtype is None else np.dtype(dtype)
    except TypeError:
        pass
    raise OptionError(f"dtype: {dtype!r} is not a type of number such as float32 or uint16.")


def _cast(block: Array, dtype: np.dtype[Any]) -> Array:
    """Integers are rounded and clipped, as an estimate just outside their range deserves."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            result = block.astype(dtype)
        if dtype.itemsize < block.dtype.itemsize and (np.isinf(result) & np.isfinite(block)).any():
            raise DataError(f"Some values are too large for {dtype}. Choose a wider dtype.")
        return result
    limits = np.iinfo(dtype)
    if block.dtype.kind != "f":
        low, high = (
            (np.iinfo(block.dtype).min, np.iinfo(block.dtype).max)
            if block.dtype != bool
            else (0, 1)
        )
        return np.clip(block, max(limits.min, low), min(limits.max, high)).astype(dtype)
    if np.isnan(block).any():
        raise DataError(
            f"{dtype} cannot hold the missing values. Use a float dtype, or fill them first."
        )
    high = block.dtype.type(limits.max)
    high = high if float(high) <= limits.max else np.nextafter(high, 0)
    return np.clip(np.rint(block), limits.min, high).astype(dtype)


def streamable(dataset: xr.Dataset, dtype: np.dtype[Any] | None = None) -> xr.Dataset:
    """The dataset with every array of numbers lazy, of known shape and of `dtype`."""
    changed = {}
    for name, array in dataset.data_vars.items():
        if array.ndim and array.dtype.kind in "biuf":
            data = array.data if array.chunks is not None else lazy(InMemory(array.values))
            if dtype is not None and dtype != data.dtype:
                data = data.map_blocks(_cast, dtype, meta=np.empty((0,) * data.ndim, dtype))
            changed[name] = xr.Variable(array.dims, data, array.attrs, array.encoding)
    return dataset.assign(changed)
