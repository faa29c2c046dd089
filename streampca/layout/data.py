"""`Data`: whatever the user gave, as one xarray Dataset, and the way back to its own kind."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import DataError
from streampca.kernels.buffers import Array
from streampca.layout.geography import BOUNDS, Attributes

UNNAMED = "data"
"""The name of an array that has none."""
NODATA = "input_nodata"
"""The key of `encoding` for the whole number that marked gaps in the input."""
ROWS = "row_numbers"
"""The key of a dataset's `encoding` for a frame's index, where that only counts."""
Kind = Literal["array", "dask", "table", "frame", "dask frame", "DataArray", "Dataset"]
Variables: TypeAlias = Mapping[Hashable, xr.Variable]
Labelled: TypeAlias = xr.DataArray | xr.Dataset


class LazyFrame(Protocol):
    """A dask frame. Naming its class would cost every program the import of `dask.dataframe`."""

    def to_dask_array(self) -> da.Array: ...

    def compute(self) -> pd.DataFrame: ...


class ArrowTable(Protocol):
    """A table of Arrow's, of polars', or of another library that speaks Arrow."""

    def __arrow_c_stream__(self) -> object: ...


Result: TypeAlias = (
    Array | da.Array | pd.DataFrame | LazyFrame | ArrowTable | xr.DataArray | xr.Dataset
)
"""What comes back for some data: an object of its own kind."""


def plain_dims(ndim: int) -> tuple[str, ...]:
    """Names for the axes of an unlabelled array."""
    leading = ("sample",) if ndim == 2 else tuple(f"dim_{axis}" for axis in range(ndim - 1))
    return (*leading, "feature")[:ndim]


def only_array(dataset: xr.Dataset) -> xr.DataArray:
    (array,) = dataset.data_vars.values()
    # A DataArray cannot hold bounds, which have a dimension of their own.
    for name, coordinate in array.coords.items():
        if set(BOUNDS) & set(coordinate.attrs):
            kept = {k: v for k, v in coordinate.attrs.items() if k not in BOUNDS}
            array = array.assign_coords({name: coordinate.variable.copy(deep=False)})
            array[name].attrs = kept
    return array.rename(None) if array.name == UNNAMED else array


@dataclass(frozen=True)
class Data:
    dataset: xr.Dataset
    kind: Kind
    frame: pd.DataFrame = None
    """The user's own, pandas' or dask's, if the data is one. Results get its index and text."""
    like_table: Callable[[Mapping[tuple[str, ...], Array], bool], Result] | None = None
    """For a table of Arrow's or polars': `io.arrow_columns.LikeTable`."""

    @classmethod
    def from_files(cls, dataset: xr.Dataset) -> Data:
        return cls(dataset, "Dataset" if len(dataset.data_vars) > 1 else "DataArray")

    @property
    def several(self) -> bool:
        """Whether results have several variables."""
        return self.kind == "Dataset"

    @property
    def is_frame(self) -> bool:
        return self.kind in ("frame", "dask frame")

    @property
    def at_once(self) -> bool:
        """Whether results are computed, rather than lazy."""
        return self.kind in ("array", "table", "frame")

    @property
    def plain(self) -> bool:
        """Whether the dimensions have only the names that we gave them."""
        first = next(iter(self.dataset.data_vars), None)
        dims = () if first is None else self.dataset.variables[first].dims
        return not self.several and dims == plain_dims(len(dims))

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """Of the variable that has most."""
        return max((each.dims for each in self.dataset.data_vars.values()), key=len, default=())

    def as_xarray(self) -> Data:
        """The same data, with results that are lazy and labelled."""
        return Data(self.dataset, "Dataset" if self.several else "DataArray")

    def with_lengths(self) -> Data:
        """The same data with its unknown lengths computed, which takes a pass."""
        variable = self.dataset.variables.get(UNNAMED)
        if variable is None or not np.isnan(variable.shape).any():
            return self
        values = variable.data.copy().compute_chunk_sizes()
        dataset = xr.Dataset({UNNAMED: (variable.dims, values)}, self.dataset.coords)
        dataset.encoding = self.dataset.encoding
        return replace(self, dataset=dataset)

    def in_own_order(self, given: object, option: str) -> object:
        """Values for each sample. pandas objects are matched by label, unless only one has any."""
        if self.kind != "frame" or not isinstance(given, pd.Series | pd.DataFrame):
            return given
        values: pd.Series = given
        ours, theirs = self.frame.index, values.index
        if not ours.equals(theirs):
            if theirs.is_unique and ours.isin(theirs).all():
                values = values.reindex(ours)
            elif not any(isinstance(index, pd.RangeIndex) for index in (ours, theirs)):
                raise DataError(
                    f"The index of {option} differs from the data's. Give it the same rows."
                )
        return values.reset_index(drop=True)

    def without(self, *names: object) -> Data:
        """The same data with these variables, or columns of a table, as labels."""
        dataset, named = self.dataset, [name for name in names if isinstance(name, str)]
        if not named:
            return self
        if self.several:
            return replace(self, dataset=dataset.set_coords(set(named) & set(dataset.data_vars)))
        for name in named:
            if name in dataset.indexes.get("feature", ()):
                dataset = replace(self, dataset=dataset).with_lengths().dataset
                (column,) = dataset.sel(feature=name).data_vars.values()
                dataset = dataset.drop_sel(feature=name).assign_coords({name: column.variable})
        return replace(self, dataset=dataset)

    def give(
        self, variables: Variables, coords: Mapping, attrs: Attributes, several: bool
    ) -> Result:
        """A result as the kind of object that came in, or as a Dataset if it has `several`."""
        first = next(iter(variables.values()))
        if not several and self.kind in ("array", "dask"):
            return first.data
        if not several and self.like_table and first.ndim == 2:
            dim = first.dims[1]
            prefix = "component_" if dim == "component" else ""
            labels = np.asarray(coords[dim]) if dim in coords else range(first.shape[1])
            return self.like_table(
                {tuple(f"{prefix}{x}" for x in labels): first.data}, dim == "feature"
            )
        if not several and self.is_frame and first.ndim == 2:
            return self._as_frame(first, coords)
        dataset = xr.Dataset(variables, coords, attrs)
        dataset.encoding["source"] = self.dataset.encoding.get("source")
        if several:
            return dataset
        array = only_array(dataset)
        array.attrs = dict(first.attrs)
        array.encoding["source"] = dataset.encoding["source"]
        return array

    def _as_frame(self, result: xr.Variable, coords: Mapping) -> pd.DataFrame:
        dim, original = result.dims[1], self.frame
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
