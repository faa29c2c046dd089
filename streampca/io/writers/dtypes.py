"""Making a dataset's numbers lazy, and casting them to the type that is to be stored."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.source import in_memory, lazy
from streampca.errors import DataError, OptionError
from streampca.io.contents import WRITTEN_NODATA
from streampca.kernels.buffers import Array
from streampca.layout.data import NODATA


def number_type(dtype: DTypeLike | None) -> np.dtype | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        if np.dtype(dtype).kind in "iuf":
            return np.dtype(dtype)
    raise OptionError(f"dtype: {dtype!r} is not a type of number such as float32 or uint16.")


def _marked(block: Array, dtype: np.dtype, nodata: float) -> Array:
    """With `nodata` in the gaps. A value that would land on it takes the nearest other number."""
    gaps = np.isnan(block)
    result, marker = (
        _cast(np.where(gaps, 0, block) if gaps.any() else block, dtype),
        dtype.type(nodata),
    )
    if (hit := (result == marker) & ~gaps).any():
        if dtype.kind == "f":
            result[hit] = np.nextafter(marker, dtype.type(0 if marker else 1))
        else:
            limits = np.iinfo(dtype)
            up = (block[hit] >= nodata) & (nodata < limits.max) | (nodata == limits.min)
            ends = max(int(nodata) - 1, limits.min), min(int(nodata) + 1, limits.max)
            result[hit] = np.array(ends, dtype)[up.astype(int)]
    np.copyto(result, marker, where=gaps)
    return result


def _holds(dtype: np.dtype, nodata: float) -> bool:
    if dtype.kind == "f":
        return abs(nodata) <= float(np.finfo(dtype).max)
    return (
        dtype.kind in "iu"
        and nodata == int(nodata)
        and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
    )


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
            f"{dtype} cannot hold the missing values. Give `nodata`, or use a float dtype."
        )
    largest = block.dtype.type(limits.max)  # As a float it may have been rounded up.
    largest = largest if float(largest) <= limits.max else np.nextafter(largest, 0)
    return np.clip(np.rint(block), limits.min, largest).astype(dtype)


def streamable(
    dataset: xr.Dataset,
    dtype: np.dtype | None = None,
    nodata: float | None = None,
    declared: bool = False,
) -> xr.Dataset:
    """The dataset with every array of numbers lazy, of known shape and of `dtype`.

    `nodata` marks the gaps. In whole numbers the input's does by default, if it can be `declared`.
    """
    changed = {}
    for name, array in dataset.data_vars.items():
        if not array.ndim or array.dtype.kind not in "biuf":
            continue
        data = array.data if array.chunks is not None else lazy(in_memory(array.values))
        stored, marker = (
            data.dtype if dtype is None else dtype,
            nodata if data.dtype != bool else None,
        )
        if marker is not None and not _holds(stored, marker):
            raise OptionError(f"nodata={marker:g} is no value of {stored}. Choose one that is.")
        if marker is None and declared and data.dtype.kind == "f" != stored.kind:
            own = array.encoding.get(NODATA)
            marker = own if own is not None and _holds(stored, own) else None
        meta, encoding = np.empty((0,) * data.ndim, stored), dict(array.encoding)
        if marker is not None:
            data = data.map_blocks(_marked, stored, marker, meta=meta)
            encoding[WRITTEN_NODATA] = stored.type(marker)
        elif stored != data.dtype:
            data = data.map_blocks(_cast, stored, meta=meta)
        changed[name] = xr.Variable(array.dims, data, array.attrs, encoding)
    return dataset.assign(changed)
