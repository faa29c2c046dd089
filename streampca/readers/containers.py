"""Whatever the user hands over as one xarray Dataset, and results back in the same kind."""

from __future__ import annotations

import mmap
import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from streampca.engine.grid import Box, Cuts
from streampca.engine.source import InMemory, fresh_identity, is_dask, lazy, source_of
from streampca.errors import DataError
from streampca.kernels.buffers import Array, is_sparse
from streampca.options import OpenOptions
from streampca.readers.frames import from_frame, from_row, in_order_of
from streampca.readers.opening import as_dataset, find_files, only_array, read_files
from streampca.storage.contents import UNNAMED, Field, plain_dims
from streampca.storage.conventions import helpers, unpacked
from streampca.storage.location import Location
from streampca.storage.raw import RawArray
from streampca.storage.zarr_reading import ZarrArray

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
    """Anything else that reads when it is sliced: an h5py data set, xarray's lazy variables."""

    array: Any
    chunks: tuple[Cuts, ...]
    paths: tuple[str, ...]
    identity: str = field(default_factory=fresh_identity)

    shape = property(lambda self: tuple(self.array.shape))
    dtype = property(lambda self: np.dtype(self.array.dtype))

    def read(self, region: Box) -> Array:
        return np.asarray(self.array[region])


def _mapped(array: Any) -> Any:
    """A memory map as its file and offset, which dask need not copy."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if (
        isinstance(root.base, mmap.mmap)
        and array.flags.forc
        and root.mode != "c"
        and root.filename
        and os.path.exists(root.filename)
    ):
        offset = root.offset + array.ctypes.data - root.ctypes.data
        return RawArray(
            os.fspath(root.filename), offset, array.shape, array.dtype, not array.flags.c_contiguous
        )
    return InMemory(np.asarray(array))


def _from_array(data: Any) -> tuple[Any, Kind]:
    if is_dask(data):
        return data, "dask"
    if isinstance(data, np.memmap) and data.filename:
        return lazy(_mapped(data)), "dask"
    if isinstance(data, zarr.Array):
        root = getattr(data.store, "root", None)
        return lazy(ZarrArray(data, root and Location.of(os.path.join(root, data.path)))), "dask"
    if hasattr(data, "file") and hasattr(data, "chunks"):
        from streampca.readers.hdf5 import DataSet

        return lazy(DataSet.of(os.path.abspath(data.file.filename), data)), "dask"
    if is_sparse(data):
        return lazy(InMemory(scipy.sparse.csr_array(data.tocsr()))), "array"
    try:
        return (data if np.ma.isMaskedArray(data) else np.asarray(data)), "array"
    except ValueError:
        raise DataError("The rows of the data differ in length. Pad them with NaN.") from None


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
        undecoded = bool(
            {"_FillValue", "missing_value", "scale_factor", "add_offset"} & set(variable.attrs)
        )
        origin = variable.encoding.get("source", origin)
        if not variable.ndim or variable.dtype.kind not in "biuf":
            continue
        if variable.chunks is None and not variable._in_memory:
            stored = variable.encoding.get("preferred_chunks", {})
            chunks = tuple(stored.get(dim, 1) for dim in variable.dims)
            variable = xr.Variable(
                variable.dims, lazy(Sliced(variable, chunks, (str(origin),))), variable.attrs
            )
        if undecoded:
            variable = _unpacked(variable)
        changed[name] = variable
    if any(variable is not dataset.variables[name] for name, variable in changed.items()):
        dataset = dataset.assign(changed)
    dataset = dataset.copy()
    dataset.encoding = {"source": origin}
    return Data(dataset, "Dataset" if several else "DataArray")


def _unpacked(variable: xr.Variable) -> xr.Variable:
    """Attributes that still declare a fill or a scale mean that nobody has applied them."""
    source = source_of(variable.data)
    found = unpacked(Field(variable.dims, source, variable.attrs))  # type: ignore[arg-type]
    if found.values is source:
        return xr.Variable(variable.dims, variable.data, found.attrs)
    if is_dask(source):
        return xr.Variable(
            variable.dims,
            da.map_blocks(found.values.convert, source, dtype=found.values.dtype),
            found.attrs,
        )
    return xr.Variable(variable.dims, lazy(found.values), found.attrs)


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
    values, kind = _from_array(data)
    if not values.ndim:
        raise DataError(
            f"A {type(data).__name__} is not data. Give an array, a frame, an xarray object or "
            "a path."
        )
    return Data(xr.Dataset({UNNAMED: (plain_dims(values.ndim), values)}), kind)
