"""From any Python object that holds data, or a path, to `Data`."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeGuard, cast

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr
from numpy.typing import ArrayLike

from streampca.engine.grid import Box
from streampca.engine.private_names import is_in_memory
from streampca.engine.source import Source, in_memory, is_dask, lazy, source_of
from streampca.errors import DataError, FileError
from streampca.io.cf.labels import helpers
from streampca.io.cf.packed_values import (
    PACKING,
    Packing,
    gap_marker,
    packing_of,
    unpacked_source,
    without_packing,
)
from streampca.io.files import Paths, find_files
from streampca.io.location import Location
from streampca.io.open import as_dataset, read_files
from streampca.io.open import open as open_data
from streampca.io.origins import ArrayOrigin, FileOrigin, origins_behind, store_of, watched
from streampca.io.raw import RawArray
from streampca.io.readers.frames import from_frame, from_row
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.kernels.buffers import Array, gaps_as_nan, is_sparse
from streampca.layout.data import (
    NODATA,
    UNNAMED,
    ArrowTable,
    Data,
    Kind,
    Labelled,
    LazyFrame,
    plain_dims,
)
from streampca.layout.space import as_array
from streampca.options import OpenOptions, labelled_by

DataLike: TypeAlias = (
    ArrayLike
    | scipy.sparse.sparray
    | scipy.sparse.spmatrix
    | pd.DataFrame
    | LazyFrame
    | ArrowTable
    | Labelled
    | Sequence[Labelled]
    | Paths
    | Data
)
"""What calls take as data. `ArrayLike` covers the arrays of dask, zarr and h5py too."""
_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}


def _memory_map(array: np.memmap) -> Source:
    """As its file and offset, which dask need not copy."""
    root = array
    while isinstance(root.base, np.memmap):
        root = root.base
    shares_the_file = isinstance(root.base, mmap.mmap) and root.mode != "c"
    if shares_the_file and root.filename and array.flags.forc and array.size and array.ndim:
        path, offset = os.fspath(root.filename), root.offset + array.ctypes.data - root.ctypes.data
        raw = RawArray(path, offset, array.shape, array.dtype, not array.flags.c_contiguous)
        # The path may lead to another file by now, while the map keeps the one that it had.
        first_corner = tuple(slice(0, min(n, 4)) for n in array.shape)
        last_corner = tuple(slice(max(n - 4, 0), n) for n in array.shape)
        with suppress(FileError):
            if all(
                raw.read(x).tobytes() == array[x].tobytes() for x in (first_corner, last_corner)
            ):
                # The user may go on writing through a map that allows it.
                origins = [FileOrigin.of(Location(path))] if root.mode == "r" else []
                return watched(raw.as_source(), *origins)
    return in_memory(np.asarray(array))


def _zarr_array(array: zarr.Array) -> Source:
    location = None
    if isinstance(array.store, zarr.storage.LocalStore):  # To zarr, ~ is a name like any other.
        location = Location(os.path.abspath(os.path.join(store_of(array), array.path)))
    stored = ZarrArray(array, location)
    stored.note_chunks()
    return watched(stored.as_source(), ArrayOrigin(array))


def _from_array(data: object) -> tuple[Array | da.Array, Kind]:
    if isinstance(data, da.Array):
        masked = np.ma.isMaskedArray(da.utils.meta_from_array(data))
        return data.map_blocks(gaps_as_nan) if masked else data, "dask"
    if isinstance(data, np.memmap) and data.filename:
        return lazy(_memory_map(data)), "dask"
    if isinstance(data, zarr.Array):
        return lazy(_zarr_array(data)), "dask"
    if "h5py" in sys.modules and isinstance(data, sys.modules["h5py"].Dataset):
        from streampca.io.readers.hdf5 import source_for

        return lazy(source_for(data)), "dask"
    if is_sparse(data):
        return lazy(in_memory(scipy.sparse.csr_array(data.tocsr()))), "array"
    return as_array(data, "Give an array, a frame, an xarray object or a path."), "array"


def _read_slice(variable: xr.Variable, region: Box) -> Array:
    return np.asarray(variable[region])


def _as_dask(variable: xr.Variable, file: object) -> xr.Variable:
    """One of xarray's lazy variables, which read when they are sliced."""
    stored = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(stored.get(dim, 1) for dim in variable.dims)
    read = partial(_read_slice, variable)
    source = Source(variable.shape, np.dtype(variable.dtype), chunks, read, (str(file),))
    values = lazy(watched(source, *origins_behind(variable)))
    return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)


def _unpacked(variable: xr.Variable) -> xr.Variable:
    """Attributes that still declare a fill or a scale mean that nobody has applied them.

    A valid range alone is what xarray leaves behind. It may be in other units by now.
    """
    attrs, data = dict(variable.attrs), variable.data
    if {"scale_factor", "add_offset"} & set(variable.encoding):
        attrs = {name: value for name, value in attrs.items() if not name.startswith("valid_")}
    if _UNDECODED & set(attrs) and (packing := packing_of(attrs, variable.dtype, variable.shape)):
        if isinstance(source := source_of(data), Source):
            data = lazy(unpacked_source(source, packing))
        else:
            data = data.map_blocks(_unpacked_block, packing, dtype=packing.dtype)
    return xr.Variable(variable.dims, data, without_packing(attrs), variable.encoding)


def _unpacked_block(block: Array, packing: Packing, block_info: dict) -> Array:
    region = tuple(slice(*span) for span in block_info[0]["array-location"])
    return packing.within(region)(block)


def _from_xarray(data: Labelled) -> Data:
    if isinstance(data, xr.Dataset):
        described = {name: {**x.encoding, **x.attrs} for name, x in data.variables.items()}
        dataset = data.set_coords(helpers(described))
    else:
        unnamed = data.name is None or data.name in data.coords
        dataset = data.to_dataset(name=UNNAMED if unnamed else data.name)
    changed: dict[Hashable, xr.Variable] = {}
    file = data.encoding.get("source")
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        file = variable.encoding.get("source", file)
        if variable.ndim and variable.dtype.kind in "biuf":
            if (marker := gap_marker({**variable.encoding, **variable.attrs})) is not None:
                changed[name] = variable = variable.copy(deep=False)
                variable.encoding = {NODATA: marker, **variable.encoding}
            if variable.chunks is None and not is_in_memory(variable):
                changed[name] = variable = _as_dask(variable, file)
            if set(PACKING) & set(variable.attrs):
                changed[name] = _unpacked(variable)
    dataset = dataset.assign(changed) if changed else dataset.copy()
    dataset.encoding = {"source": file}
    return Data(dataset, "Dataset" if isinstance(data, xr.Dataset) else "DataArray")


def is_path(data: object) -> TypeGuard[Paths]:
    if isinstance(data, list | tuple):
        return bool(data) and all(map(is_path, data))
    return isinstance(data, str | os.PathLike | Location)


def as_column(data: object) -> object:
    """Where a vector is one feature of many samples, and not one sample."""
    if isinstance(data, pd.Series):
        return data.to_frame()
    return data[:, None] if isinstance(data, np.ndarray | da.Array) and data.ndim == 1 else data


def wrap(data: object, labels: Sequence[str] = ()) -> Data:
    """No values are read, but those of a table in memory are copied into one array.

    Any columns or variables that have the names of `labels` become labels.
    """
    return _wrapped(data, labels).without(*labels)


def _wrapped(data: object, labels: Sequence[str]) -> Data:
    if isinstance(data, Data):
        return data
    if isinstance(data, xr.DataArray | xr.Dataset):
        return _from_xarray(data)
    if is_path(data):
        parts = [x.with_labels(labels) for x in read_files(find_files(data), labelled_by(labels))]
        return Data.from_files(as_dataset(parts, OpenOptions()))
    if hasattr(data, "index") and hasattr(data, "columns") and hasattr(data, "dtypes"):
        kind: Kind = "dask frame" if is_dask(data) else "frame"
        return Data(from_frame(data, labelled_by([] if is_dask(data) else labels)), kind, data)
    if isinstance(data, pd.Series):
        return Data(from_row(data), "array")
    if hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "schema"):
        from streampca.io.arrow_columns import LikeTable
        from streampca.io.readers.arrow import from_table

        like = LikeTable(cast(ArrowTable, data))
        return Data(from_table(data, labels).to_dataset(), "table", like_table=like)
    if type(data).__name__ == "AnnData":
        return _from_xarray(open_data(cast(Paths, data)))
    values, kind = _from_array(data)
    if not values.ndim:
        raise DataError(
            f"A {type(data).__name__} is not data. Give an array, a frame, an xarray object or "
            "a path."
        )
    return Data(xr.Dataset({UNNAMED: (plain_dims(values.ndim), values)}), kind)
