"""Whatever the user hands over as one xarray Dataset, and results back in the same kind."""

from __future__ import annotations

import mmap
import os
from dataclasses import dataclass, field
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
from streampca.readers.opening import as_dataset, find_files, only_array, read_files
from streampca.readers.tables import Column, rises, sort_columns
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
        return Data(dataset, self.kind, self.original)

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
        from streampca.readers.netcdf import Stored

        path, chunks = os.path.abspath(data.file.filename), data.chunks or (1,) * data.ndim
        return lazy(Stored(path, data.name, data.shape, data.dtype, chunks, plain=True)), "dask"
    if is_sparse(data):
        return lazy(InMemory(scipy.sparse.csr_array(data.tocsr()))), "array"
    try:
        return (data if np.ma.isMaskedArray(data) else np.asarray(data)), "array"
    except ValueError:
        raise DataError("The rows of the data differ in length. Pad them with NaN.") from None


def _from_frame(frame: Any) -> Data:
    lazily = is_dask(frame)

    def column(name: Any, dtype: Any) -> Column:
        if pd.api.types.is_numeric_dtype(dtype):
            exact = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
            return Column(
                name, exact if isinstance(dtype, np.dtype) else np.result_type(exact, np.float32)
            )
        if not lazily and dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
            _refuse_stray_words(frame[name])
        return Column(name, np.dtype(object))

    def is_counter(column: Column) -> bool:
        if column.dtype.kind not in "iu":
            return False
        cells = frame[column.name]
        return rises((cells.get_partition(0).compute() if lazily else cells).to_numpy())

    columns = [column(name, dtype) for name, dtype in frame.dtypes.items()]
    remedy = (
        "Move it to the index if it labels the samples, or convert it to float if it is a feature."
    )
    features, labels = sort_columns("the frame", columns, OpenOptions(), is_counter, remedy)
    names, dtype = [c.name for c in features], np.result_type(*{c.dtype for c in features})
    numbers = frame[names] if labels else frame
    coords: dict[Any, Any] = {"feature": pd.Index(names, tupleize_cols=False)}
    if lazily:
        values = numbers.astype(dtype).to_dask_array()
    else:
        values = numbers.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
        coords |= {
            c.name: ("sample", frame[c.name].to_numpy())
            for c in labels
            if c.name not in (UNNAMED, "feature")
        }
        if not isinstance(frame.index, pd.RangeIndex | pd.MultiIndex):
            coords["sample"] = ("sample", frame.index.to_numpy())
            coords.setdefault(frame.index.name or "sample", coords["sample"])
    dataset = xr.Dataset({UNNAMED: (("sample", "feature"), values)}, coords)
    return Data(dataset, "dask frame" if lazily else "frame", frame)


def _refuse_stray_words(cells: Any) -> None:
    """A column that one word turned into text must not quietly become a label."""
    head = cells.head(1000).dropna()
    if isinstance(head, pd.Series) and len(head) and isinstance(head.iloc[0], str | float | int):
        words = head[pd.to_numeric(head, errors="coerce").isna()]
        if len(head) - len(words) >= max(words.nunique(), 1) and (
            len(words) or not isinstance(head.iloc[0], str)
        ):
            cause = (
                f"row {words.index[0]!r} holds {words.iloc[0]!r}"
                if len(words)
                else "its dtype is object"
            )
            raise DataError(
                f"Column {cells.name!r} looks like numbers, but {cause}. Convert it with "
                "pandas.to_numeric, or move it to the index if it labels the samples."
            )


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
    return isinstance(data, str | os.PathLike)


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
        return _from_frame(data)
    values, kind = _from_array(data)
    if not values.ndim:
        raise DataError(
            f"A {type(data).__name__} is not data. Give an array, a frame, an xarray object or "
            "a path."
        )
    return Data(xr.Dataset({UNNAMED: (plain_dims(values.ndim), values)}), kind)
