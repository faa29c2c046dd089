"""What we assume of dask and xarray beyond their documented names."""

import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.task_spec import Task

import streampca as spca
from streampca.engine import private_names
from streampca.engine.source import Source, source_of
from tests.support import ROOT, B


def test_a_graph_carries_the_array_that_it_slices(here):
    stored = zarr.create_array("b.zarr", data=B)
    lazy = xr.DataArray(da.from_array(stored, 2)[1:] + 1)
    assert [each for each in private_names.constants_in(lazy) if each is stored] == [stored]
    assert private_names.constants_in(B) == private_names.constants_in(xr.DataArray(B)) == []


def test_only_an_untouched_array_stands_for_its_source(here):
    np.save("b.npy", B)
    values = spca.open("b.npy").data
    assert isinstance(source_of(values), Source)
    for other in values + 1, values[1:], values.persist():
        assert source_of(other) is other


def test_xarrays_lazy_variables_lead_to_their_store(here):
    xr.Dataset({"b": (("x", "y"), B)}).to_zarr("b.zarr", consolidated=False)
    variable = xr.open_dataset("b.zarr", engine="zarr", consolidated=False)["b"].variable
    assert not private_names.is_in_memory(variable)
    assert any(isinstance(each, zarr.Array) for each in private_names.wrapped_arrays(variable))
    assert private_names.is_in_memory(variable.load())


def test_the_locks_are_those_that_xarray_takes(here):
    xr.Dataset({"b": (("x", "y"), B)}).to_netcdf("b.nc")
    store = xr.backends.NetCDF4DataStore.open("b.nc")
    for lock in private_names.hdf5_lock, private_names.netcdf_lock:
        with lock:
            assert any(each.locked() for each in store.lock.locks)
    store.close()


def test_a_dask_frame_tells_its_columns_and_its_files(here):
    pd.DataFrame(B, columns=["a", "b"]).to_parquet("b.parquet")
    frame = dd.read_parquet(str(here / "b.parquet"))
    assert list(private_names.empty_like(frame).columns) == ["a", "b"]
    assert private_names.parquet_path(frame + 1) == str(here / "b.parquet")


def test_the_scheduler_and_the_client_are_found(cluster):
    from distributed import Client

    assert private_names.active_client() is None
    with dask.config.set(scheduler="synchronous"):
        assert private_names.chosen_scheduler() is dask.get
    with Client(cluster.address) as client:
        assert private_names.active_client() is client


def test_the_local_scheduler_runs_on_our_pool():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        assert private_names.run_on_pool(pool.submit, 1, {"x": Task("x", abs, -2)}, "x") == 2


def test_no_other_module_uses_them():
    private = re.compile(r"\._meta\b|\._in_memory\b|dask\.(local|base)|backends\.(locks|netCDF4_)")
    users = [
        path.name for path in ROOT.glob("streampca/**/*.py") if private.search(path.read_text())
    ]
    assert users == ["private_names.py"]
