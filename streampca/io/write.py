"""`write`: any result, computed into a file."""

from __future__ import annotations

from typing import Any

import pandas as pd
import xarray as xr

from streampca.engine.executor import budget, keeping
from streampca.engine.maps import allowed_memory
from streampca.io.containers import wrap
from streampca.io.contents import UNNAMED
from streampca.io.location import Location
from streampca.io.origins import inputs_of
from streampca.io.publish.output import produce_one, record
from streampca.io.readers.frames import sample_labels
from streampca.io.readers.tables import rises
from streampca.io.writers.dtypes import number_type, streamable, writer_for
from streampca.options import WriteOptions, parse


def dataset_of(given: Any) -> xr.Dataset:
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
        text = [name for name in given.columns if name not in dataset.indexes["feature"]]
        lengths = dataset[UNNAMED].variable.chunksizes["sample"]
        dataset = dataset.assign_coords(sample_labels(given, text, lengths))
    if data.kind == "frame" and given.columns.name == "component":
        dataset = dataset.rename({"feature": "component", UNNAMED: "scores"})
    return dataset


def write(
    data: Any,
    target: Any,
    *,
    dtype: Any = None,
    overwrite: bool = False,
    memory: int | str | None = None,
    storage_options: Any = None,
) -> None:
    """Compute `data` into `target`, block by block.

    The result is built beside the target and moved into place when it is whole.

    Parameters
    ----------
    target
        A path or URL. Its suffix picks the format: .zarr, .nc, .npy or .parquet.
    dtype
        The type to store. For an integer type, values are rounded and clipped to its range.
    overwrite
        Replace an existing file, or a folder that streampca wrote. An input is never replaced.
    memory
        Per process, such as "2GB". By default that of the model which made `data`, or 1 GB.
    """
    location = Location.of(target, storage_options)
    writer, dataset, stored = writer_for(location), dataset_of(data), number_type(dtype)
    inputs = inputs_of(dataset)
    made = record(inputs, {} if stored is None else {"dtype": str(stored)})
    allowed = parse(WriteOptions, {"memory": memory}).memory
    with keeping(budget(allowed or allowed_memory(dataset.__dask_graph__()), local=True)):
        produce_one(
            location, overwrite, made, inputs, lambda at: writer(streamable(dataset, stored), at)
        )
