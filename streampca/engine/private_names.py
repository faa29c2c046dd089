"""All that streampca knows of dask and xarray beyond their documented names.

A release of either may break what is here, and nothing else. `tests/engine/test_private_names.py`
checks each of these against the installed versions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import dask.config
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.local import get_async
from dask.task_spec import DataNode
from xarray.backends.locks import HDF5_LOCK
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

if TYPE_CHECKING:
    import dask.dataframe as dd
    from distributed import Client

hdf5_lock: AbstractContextManager[object] = HDF5_LOCK
netcdf_lock: AbstractContextManager[object] = NETCDF4_PYTHON_LOCK
"""Those libraries serve one thread at a time, and the user's xarray may be calling them too."""

run_on_pool = get_async
"""dask's local scheduler, on threads of our own."""


def chosen_scheduler() -> Callable[..., Any] | None:
    """What dask is set to compute with, if anything. Just asking would import `distributed`."""
    if "distributed" in sys.modules or dask.config.get("scheduler", None):
        return get_scheduler()
    return None


def active_client() -> Client | None:
    client = getattr(chosen_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def constants_in(collection: object) -> list[object]:
    """The whole objects that the graph of a dask or xarray object carries.

    `dask.array.from_array` keeps the array that it slices so: alone in a layer, under its name.
    """
    graph = getattr(collection, "__dask_graph__", lambda: None)()
    if isinstance(graph, HighLevelGraph):
        layers = graph.layers.items()
        found = [x[name] for name, x in layers if isinstance(x, MaterializedLayer) and name in x]
    else:
        found = [value for key, value in (graph or {}).items() if isinstance(key, str)]
    return [each.value if isinstance(each, DataNode) else each for each in found]


def is_in_memory(variable: xr.Variable) -> bool:
    """Whether a variable without dask chunks holds its values, or reads them when asked."""
    return variable._in_memory


def wrapped_arrays(array: object, depth: int = 8) -> Iterator[object]:
    """One of xarray's lazy arrays, and those that it wraps, down to the one that reads the file."""
    yield array
    if depth and not isinstance(array, np.ndarray | zarr.Array):
        for inner in ("array", "_array", "_data"):
            if hasattr(type(array), inner) or inner in getattr(array, "__dict__", ()):
                yield from wrapped_arrays(getattr(array, inner, None), depth - 1)


def empty_like(lazy: Any) -> pd.DataFrame | pd.Index:
    """For a dask frame or index: the pandas object with its columns and no rows."""
    return lazy._meta


def parquet_path(frame: dd.DataFrame) -> str | None:
    """What was given to `dask.dataframe.read_parquet`, if the frame comes from there."""
    readers = (step for step in frame.expr.walk() if "Parquet" in type(step).__name__)
    paths = (getattr(step, "path", None) for step in readers)
    return next((path for path in paths if isinstance(path, str)), None)
