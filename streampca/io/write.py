"""`write`: any result, computed into a file."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.budget import budget, keeping
from streampca.engine.maps import allowed_memory
from streampca.errors import OptionError
from streampca.io.containers import DataLike, wrap
from streampca.io.formats import FORMATS, ZARR, format_to_write
from streampca.io.location import Location, PathLike
from streampca.io.origins import inputs_of
from streampca.io.publish.output import Output, produce_one, record
from streampca.io.readers.frames import sample_labels
from streampca.io.readers.tables import rises
from streampca.io.writers.dtypes import number_type, streamable
from streampca.io.writers.zarr_append import Store, append_output
from streampca.layout.data import UNNAMED
from streampca.options import StoreOptions, WriteOptions, parse, suggest
from streampca.signatures import Memory, StorageOptions


def dataset_of(given: object) -> xr.Dataset:
    """Any kind of data as a Dataset to store. In a frame every column is kept."""
    ids = {}
    if isinstance(given, pd.DataFrame):
        # Ids label the samples: as features they would be floats, and long ones would be rounded.
        whole = {name: given[name].to_numpy() for name in given.select_dtypes("integer")}
        ids = {n: x for n, x in whole.items() if rises(x) or given[n].abs().max() > 2**53}
        given = given.drop(columns=list(ids))
    data = wrap(given).with_lengths()
    dataset = data.dataset.assign_coords({name: ("sample", x) for name, x in ids.items()})
    if data.kind == "dask frame":
        text = [name for name in data.frame.columns if name not in dataset.indexes["feature"]]
        lengths = dataset[UNNAMED].variable.chunksizes["sample"]
        dataset = dataset.assign_coords(sample_labels(data.frame, text, lengths))
    names = [str(name) for name in dataset.indexes["feature"]] if data.like_table else []
    if data.like_table and names == [f"component_{n + 1}" for n in range(len(names))]:
        dataset = dataset.assign_coords(feature=np.arange(1, len(names) + 1))
        dataset = dataset.rename({"feature": "component", UNNAMED: "scores"})
    if data.kind == "frame" and data.frame.columns.name == "component":
        dataset = dataset.rename({"feature": "component", UNNAMED: "scores"})
    return dataset


def _as_one_list(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """The Parquet writer makes a list of the features name[0], name[1], …"""
    dim = next((each for each in ("component", "feature", "target") if each in dataset.dims), None)
    if dim is None or len(dataset.data_vars) != 1:
        raise OptionError("list_column is for one array of scores or features.")
    labels = [f"{name}[{number}]" for number in range(dataset.sizes[dim])]
    return dataset.assign_coords({dim: labels}).rename({dim: "feature"})


def as_stored(
    dataset: xr.Dataset, target: Location, dtype: np.dtype | None, options: StoreOptions
) -> xr.Dataset:
    """With its numbers lazy, and as they are to be in the `target`."""
    kind = format_to_write(target)
    if options.list_column is not None:
        if kind is not FORMATS["Parquet"]:
            raise OptionError(f"list_column is for .parquet, and not for {target.suffix} files.")
        dataset = _as_one_list(dataset, options.list_column)
    return streamable(dataset, dtype, options.nodata, kind.declares_nodata)


def check_appendable(target: Location) -> None:
    if format_to_write(target) is not ZARR:
        raise OptionError(f"append_dim: only zarr stores grow, and not {target.suffix} files.")


def output_for(
    dataset: xr.Dataset, target: Location, append_dim: str | None, draft: Location
) -> Output:
    """What builds, in `draft`, a new `target` or an addition to it."""
    if append_dim is not None and target.exists():
        return append_output(dataset, Store.at(target), append_dim, draft)
    refuse_unknown_dim(append_dim, dataset)
    return format_to_write(target).output(dataset, draft)


def refuse_unknown_dim(append_dim: str | None, dataset: xr.Dataset) -> None:
    if append_dim is not None and append_dim not in dataset.dims:
        known = suggest(append_dim, dataset.dims)
        raise OptionError(f"append_dim: the data has no dimension {append_dim!r}. {known}")


def write(
    data: DataLike,
    target: PathLike,
    *,
    dtype: DTypeLike | None = None,
    nodata: float | None = None,
    list_column: str | None = None,
    append_dim: str | None = None,
    overwrite: bool = False,
    memory: Memory = None,
    storage_options: StorageOptions = None,
) -> None:
    """Compute `data` into a file, block by block, in one pass.

    The result is built beside the target, and moved into place when it is whole.

    Parameters
    ----------
    data : array, frame, xarray object or path
        Of any shape, lazy or not.
    target : str or path
        A path or URL. Its suffix picks the format: .zarr, .nc, .npy, .parquet, .csv, .tif,
        .img, .hdr, .nii or .nii.gz.
    dtype : dtype, optional
        The type to store. For an integer type, values are rounded and clipped to its range.
    nodata : float, optional
        The number that marks gaps, which no value then takes. For an integer type it is by default
        the input's, in formats that can declare it.
    list_column : str, optional
        For Parquet: put each sample's scores into one list column of this name.
    append_dim : str, optional
        Add to a zarr store along this dimension, or begin one. A failure leaves it as it was.
    overwrite : bool
        Replace an existing file, or a folder that streampca wrote. An input is never replaced.
    memory : int or str, optional
        Per process, such as "2GB". By default that of the model which made `data`, or as for `fit`.
    storage_options : dict, optional
        Settings for fsspec.

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.write([[1.4, 300.0]], f"{folder}/bytes.zarr", dtype="uint8")
    ...     spca.open(f"{folder}/bytes.zarr").values
    array([[  1, 255]], dtype=uint8)
    """
    location = Location.of(target, storage_options)
    (format_to_write if append_dim is None else check_appendable)(location)
    dataset, stored = dataset_of(data), number_type(dtype)
    inputs = inputs_of(dataset)
    made = record(inputs, {} if stored is None else {"dtype": str(stored)})
    options = parse(WriteOptions, {"memory": memory, "nodata": nodata, "list_column": list_column})
    allowed = options.memory or allowed_memory(dataset)
    with keeping(budget(allowed, local=True)):
        output_at = partial(
            output_for, as_stored(dataset, location, stored, options), location, append_dim
        )
        produce_one(location, overwrite, made, inputs, output_at, append=append_dim is not None)
