"""`write`: any result, computed into a file."""

from __future__ import annotations

from functools import partial

import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from streampca.engine.budget import budget, keeping
from streampca.engine.maps import allowed_memory
from streampca.errors import OptionError
from streampca.io.containers import DataLike, wrap
from streampca.io.formats import ZARR, format_to_write
from streampca.io.location import Location, PathLike
from streampca.io.origins import inputs_of
from streampca.io.publish.output import Output, produce_one, record
from streampca.io.readers.frames import sample_labels
from streampca.io.readers.tables import rises
from streampca.io.writers.dtypes import number_type, streamable
from streampca.io.writers.zarr_append import Store, append_output
from streampca.layout.data import UNNAMED
from streampca.options import WriteOptions, parse, suggest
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
    if data.kind == "frame" and data.frame.columns.name == "component":
        dataset = dataset.rename({"feature": "component", UNNAMED: "scores"})
    return dataset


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
        A path or URL. Its suffix picks the format: .zarr, .nc, .npy or .parquet.
    dtype : dtype, optional
        The type to store. For an integer type, values are rounded and clipped to its range.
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
    allowed = parse(WriteOptions, {"memory": memory}).memory or allowed_memory(dataset)
    with keeping(budget(allowed, local=True)):
        output_at = partial(output_for, streamable(dataset, stored), location, append_dim)
        produce_one(location, overwrite, made, inputs, output_at, append=append_dim is not None)
