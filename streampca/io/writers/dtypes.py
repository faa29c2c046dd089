"""Making a dataset's numbers lazy, and casting them to the type that is to be stored."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.source import in_memory, lazy
from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array


def number_type(dtype: DTypeLike | None) -> np.dtype | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        if np.dtype(dtype).kind in "iuf":
            return np.dtype(dtype)
    raise OptionError(f"dtype: {dtype!r} is not a type of number such as float32 or uint16.")


def _cast(block: Array, dtype: np.dtype) -> Array:
    """Integers are rounded and clipped, as an estimate just outside their range deserves."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            result = block.astype(dtype)
        if dtype.itemsize < block.dtype.itemsize and (np.isinf(result) & np.isfinite(block)).any():
            raise DataError(f"Some values are too large for {dtype}. Choose a wider dtype.")
        return result
    limits = np.iinfo(dtype)
    if block.dtype.kind != "f":
        held = None if block.dtype == bool else np.iinfo(block.dtype)
        low, high = (held.min, held.max) if held else (0, 1)
        return np.clip(block, max(limits.min, low), min(limits.max, high)).astype(dtype)
    if np.isnan(block).any():
        raise DataError(
            f"{dtype} cannot hold the missing values. Use a float dtype, or fill them first."
        )
    largest = block.dtype.type(limits.max)  # As a float it may have been rounded up.
    largest = largest if float(largest) <= limits.max else np.nextafter(largest, 0)
    return np.clip(np.rint(block), limits.min, largest).astype(dtype)


def streamable(dataset: xr.Dataset, dtype: np.dtype | None = None) -> xr.Dataset:
    """The dataset with every array of numbers lazy, of known shape and of `dtype`."""
    changed = {}
    for name, array in dataset.data_vars.items():
        if array.ndim and array.dtype.kind in "biuf":
            data = array.data if array.chunks is not None else lazy(in_memory(array.values))
            if dtype is not None and dtype != data.dtype:
                data = data.map_blocks(_cast, dtype, meta=np.empty((0,) * data.ndim, dtype))
            changed[name] = xr.Variable(array.dims, data, array.attrs, array.encoding)
    return dataset.assign(changed)
