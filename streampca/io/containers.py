"""Whatever the user hands over as one xarray Dataset, and results back in the same kind."""

from __future__ import annotations

import mmap
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from streampca.engine.grid import Box, Cuts
from streampca.engine.source import InMemory, Source, fresh_identity, is_dask, lazy, source_of
from streampca.errors import DataError, FileError
from streampca.io.cf.labels import helpers
from streampca.io.cf.packed_values import PACKING, Packing, Unpacked, packing_of, without_packing
from streampca.io.contents import UNNAMED, plain_dims
from streampca.io.location import Location
from streampca.io.open import as_dataset, find_files, only_array, read_files
from streampca.io.origins import ArrayOrigin, FileOrigin, Watched, origins_behind, store_of
from streampca.io.raw import RawArray
from streampca.io.readers.frames import from_frame, from_row, in_order_of
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.kernels.buffers import Array, gaps_as_nan, is_sparse
from streampca.layout.space import as_array
from streampca.options import OpenOptions

Kind = Literal["array", "dask", "frame", "dask frame", "DataArray", "Dataset"]


@dataclass(frozen=True)
class Data:
    dataset: xr.Dataset
    kind: Kind
    original: Any = None

    @property
    def several(self) -> bool:
        return self.kind == "Dataset"

    @property
    def eager(self) -> bool:
        """Whether results are computed at once."""
        return self.kind in ("array", "frame")

    @property
    def plain(self) -> bool:
        """Whether the dimensions have only the names that we gave them."""
        dims = (
            self.dataset.variables[next(iter(self.dataset.data_vars))].dims
            if self.dataset.data_vars
            else ()
        )
        return not self.several and dims == plain_dims(len(dims))

    def with_lengths(self) -> Data:
        """The same data with its unknown lengths computed, which takes a pass."""
        variable = self.dataset.variables.get(UNNAMED)
        if variable is None or not np.isnan(variable.shape).any():
            return self
        values = variable.data.copy().compute_chunk_sizes()
        dataset = xr.Dataset({UNNAMED: (variable.dims, values)}, self.dataset.coords)
        dataset.encoding = self.dataset.encoding
        return Data(dataset, self.kind, self.original)

    def matched(self, given: Any, option: str) -> Any:
        """Values for each sample, in the samples' order if both are pandas objects."""
        both = self.kind == "frame" and isinstance(given, pd.Series | pd.DataFrame)
        return in_order_of(self.original, given, option) if both else given

    def without(self, *names: Any) -> Data:
        """The same data with these variables, or columns of a table, as labels."""
        dataset, named = self.dataset, [name for name in names if isinstance(name, str)]
        if self.several:
            return replace(self, dataset=dataset.set_coords(set(named) & set(dataset.data_vars)))
        for name in named:
            if name in dataset.indexes.get("feature", ()):
                (column,) = dataset.sel(feature=name).data_vars.values()
                dataset = dataset.drop_sel(feature=name).assign_coords({name: column.variable})
        return replace(self, dataset=dataset)

    def give(
        self,
        variables: dict[Any, xr.Variable],
        coords: Any,
        attrs: Any = None,
        several: bool = False,
    ) -> Any:
        """A result as the kind of object that came in."""
        first = next(iter(variables.values()))
        if not several and self.kind in ("array", "dask"):
            return first.data
        if not several and self.kind in ("frame", "dask frame") and first.ndim == 2:
            return self._frame(first, coords)
        dataset = xr.Dataset(variables, coords, attrs)
        dataset.encoding["source"] = self.dataset.encoding.get("source")
        if several:
            return dataset
        array = only_array(dataset)
        array.attrs = dict(first.attrs)
        array.encoding["source"] = dataset.encoding["source"]
        return array

    def _frame(self, result: xr.Variable, coords: Any) -> Any:
        dim, original = result.dims[1], self.original
        names = np.asarray(coords[dim]) if dim in coords else range(result.shape[1])
        columns = pd.Index(names, name="component" if dim == "component" else None)
        if self.kind == "frame":
            frame = pd.DataFrame(result.data, original.index, columns, copy=False)
        else:
            import dask.dataframe as dd

            frame = dd.from_dask_array(result.data, list(columns), original.index)
        if dim != "feature" or not set(columns) < set(original.columns):
            return frame
        for name in original.columns.difference(columns):
            frame[name] = original[name]
        return frame[list(original.columns)]


@dataclass(frozen=True, eq=False)
class Sliced:
    """Anything else that reads when it is sliced: xarray's lazy variables."""

    array: Any
    chunks: tuple[Cuts, ...]
    paths: tuple[str, ...]
    identity: str = field(default_factory=fresh_identity)

    shape = property(lambda self: tuple(self.array.shape))
    dtype = property(lambda self: np.dtype(self.array.dtype))

    def read(self, region: Box) -> Array:
        return np.asarray(self.array[region])


def _mapped(array: Any) -> Source:
    """A memory map as its file and offset, which dask need not copy."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    shared = isinstance(root.base, mmap.mmap) and root.mode != "c" and root.filename
    if shared and array.flags.forc and array.size and array.ndim:
        path, offset = os.fspath(root.filename), root.offset + array.ctypes.data - root.ctypes.data
        raw = RawArray(path, offset, array.shape, array.dtype, not array.flags.c_contiguous)
        # The path may lead to another file by now, while the map keeps the one that it had.
        ends = (
            tuple(slice(0, min(n, 4)) for n in array.shape),
            tuple(slice(max(n - 4, 0), n) for n in array.shape),
        )
        with suppress(FileError):
            if all(raw.read(box).tobytes() == array[box].tobytes() for box in ends):
                # The user may go on writing through a map that allows it.
                return Watched(raw, (FileOrigin.of(Location(path)),) if root.mode == "r" else ())
    return InMemory(np.asarray(array))


def _from_array(data: Any) -> tuple[Any, Kind]:
    if is_dask(data):
        masked = np.ma.isMaskedArray(da.utils.meta_from_array(data))
        return data.map_blocks(gaps_as_nan) if masked else data, "dask"
    if isinstance(data, np.memmap) and data.filename:
        return lazy(_mapped(data)), "dask"
    if isinstance(data, zarr.Array):
        local = isinstance(data.store, zarr.storage.LocalStore)
        # To zarr, ~ is a name like any other.
        location = (
            Location(os.path.abspath(os.path.join(store_of(data), data.path))) if local else None
        )
        (source := ZarrArray(data, location)).note_chunks()
        return lazy(Watched(source, (ArrayOrigin(data),))), "dask"
    if "h5py" in sys.modules and isinstance(data, sys.modules["h5py"].Dataset):
        from streampca.io.readers.hdf5 import source_for

        return lazy(source_for(data)), "dask"
    if is_sparse(data):
        return lazy(InMemory(scipy.sparse.csr_array(data.tocsr()))), "array"
    return as_array(data, "Give an array, a frame, an xarray object or a path."), "array"


def _from_xarray(data: Any) -> Data:
    several = isinstance(data, xr.Dataset)
    dataset = (
        data
        if several
        else data.to_dataset(
            name=UNNAMED if data.name is None or data.name in data.coords else data.name
        )
    )
    if several:
        dataset = dataset.set_coords(
            helpers({n: {**v.encoding, **v.attrs} for n, v in dataset.variables.items()})
        )
    changed, origin = {}, data.encoding.get("source")
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        origin = variable.encoding.get("source", origin)
        if not variable.ndim or variable.dtype.kind not in "biuf":
            continue
        if variable.chunks is None and not variable._in_memory:
            stored = variable.encoding.get("preferred_chunks", {})
            chunks = tuple(stored.get(dim, 1) for dim in variable.dims)
            source = Watched(Sliced(variable, chunks, (str(origin),)), origins_behind(variable))
            variable = xr.Variable(variable.dims, lazy(source), variable.attrs, variable.encoding)
        if set(PACKING) & set(variable.attrs):
            variable = _unpacked(variable)
        changed[name] = variable
    if any(variable is not dataset.variables[name] for name, variable in changed.items()):
        dataset = dataset.assign(changed)
    dataset = dataset.copy()
    dataset.encoding = {"source": origin}
    return Data(dataset, "Dataset" if several else "DataArray")


def _unpacked(variable: xr.Variable) -> xr.Variable:
    """Attributes that still declare a fill or a scale mean that nobody has applied them.

    A valid range alone is what xarray leaves behind. It may be in other units by now.
    """
    attrs, data = dict(variable.attrs), variable.data
    if {"scale_factor", "add_offset"} & set(variable.encoding):
        attrs = {name: value for name, value in attrs.items() if not name.startswith("valid_")}
    undecoded = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"} & set(
        attrs
    )
    if undecoded and (packing := packing_of(attrs, variable.dtype, variable.shape)):
        if not is_dask(source := source_of(data)):
            data = lazy(Unpacked(source, packing))
        else:
            data = data.map_blocks(_unpacked_block, packing, dtype=packing.dtype)
    return xr.Variable(variable.dims, data, without_packing(attrs), variable.encoding)


def _unpacked_block(block: Array, packing: Packing, block_info: Any = None) -> Array:
    return packing.within(tuple(slice(*span) for span in block_info[0]["array-location"]))(block)


def is_path(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and all(map(is_path, data))
    return isinstance(data, str | os.PathLike | Location)


def from_files(dataset: xr.Dataset) -> Data:
    return Data(dataset, "Dataset" if len(dataset.data_vars) > 1 else "DataArray")


def wrap(data: Any) -> Data:
    if isinstance(data, Data):
        return data
    if isinstance(data, xr.DataArray | xr.Dataset):
        return _from_xarray(data)
    if is_path(data):
        return from_files(as_dataset(read_files(find_files(data), OpenOptions()), OpenOptions()))
    if hasattr(data, "columns") and hasattr(data, "dtypes") and hasattr(data, "index"):
        return Data(from_frame(data), "dask frame" if is_dask(data) else "frame", data)
    if isinstance(data, pd.Series):
        return Data(from_row(data), "array")
    if hasattr(type(data), "__arrow_c_stream__"):
        from streampca.io.readers.arrow import from_table, is_table

        if is_table(data):
            return Data(from_table(data).to_dataset(), "array")
    values, kind = _from_array(data)
    if not values.ndim:
        raise DataError(
            f"A {type(data).__name__} is not data. Give an array, a frame, an xarray object or "
            "a path."
        )
    return Data(xr.Dataset({UNNAMED: (plain_dims(values.ndim), values)}), kind)
