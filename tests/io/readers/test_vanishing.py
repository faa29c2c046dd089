"""An input that vanishes or changes is an error, never zeros."""

import json
import os
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import xarray as xr
import zarr

import streampca as spca
from streampca.engine import checkpoints, summaries
from tests.support import assert_exact, close, field, low_rank, refused

pytestmark = pytest.mark.usefixtures("here")
VALUES = low_rank(60, 4)


def _hdf5(name, values):
    with h5py.File(name, "w") as file:
        file["x"] = values


def _table(values):
    return pd.DataFrame(values, columns=list("abcd"))


SAVE = {
    "in.zarr": lambda n, x: zarr.create_array(n, data=x, chunks=(9, 4), overwrite=True),
    "2.zarr": lambda n, x: zarr.create_array(n, data=x, zarr_format=2, overwrite=True),
    "shards.zarr": lambda n, x: zarr.create_array(
        n, data=x, chunks=(5, 4), shards=(10, 4), overwrite=True
    ),
    "ours.zarr": lambda n, x: spca.write(x, n, overwrite=True),
    "small.zarr": lambda n, x: spca.compress(x, n, max_error=0.1, overwrite=True),
    "few.zarr": lambda n, x: spca.compress(x, n, n_components=2, overwrite=True),
    "in.npy": np.save,
    "in.npz": np.savez,
    "in.nc": lambda n, x: xr.DataArray(x).to_netcdf(n),
    "in.h5": _hdf5,
    "in.csv": lambda n, x: _table(x).to_csv(n, index=False),
    "in.parquet": lambda n, x: _table(x).to_parquet(n),
    "in.tif": lambda n, x: xr.DataArray(x, dims=("y", "x")).rio.to_raster(n),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize("change", ["is gone", "was replaced"])
def test_a_change_after_opening_is_an_error(name, change):
    SAVE[name](name, VALUES)
    data = spca.open(name)
    os.rename(name, "away") if change == "is gone" else SAVE[name](name, VALUES + 1)
    last = {"feature_dims": data.dims[-1]}
    for use in (
        data.compute,
        lambda: spca.fit(data, 1, **last),
        lambda: spca.compress(data, "out.zarr", max_error=1, **last),
    ):
        with refused(f"{name} {change}"):
            use()
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    "opener",
    [xr.open_zarr, xr.open_dataset, lambda p: zarr.open(p)["v"], lambda p: da.from_zarr(p, "v")],
)
def test_a_store_that_the_user_opened_is_watched_too(opener):
    spca.write(xr.DataArray(VALUES, dims=("a", "b"), name="v"), "in.zarr")
    data = opener("in.zarr")
    os.rename("in.zarr", "away")
    for use in lambda: spca.fit(data, 1), lambda: spca.write(data, "out.nc"):
        with refused("in.zarr is gone"):
            use()


def test_chunks_that_were_never_written_are_counted_and_removed_ones_refused(caplog):
    for name, shards in ("in.zarr", None), ("shards.zarr", (10, 4)):
        array = zarr.create_array(name, shape=(100, 4), chunks=(10, 4), shards=shards, dtype="f8")
        array[:60] = VALUES
        caplog.clear()
        assert_exact(spca.fit(name), array[:])
        assert caplog.text.count("4 of 10 chunks") == 1
        data = spca.open(name)
        os.remove(f"{name}/c/2/0")
        with refused("lost a chunk"):
            spca.fit(data)


def test_an_array_that_the_user_opened_may_grow_but_not_change_its_meaning():
    array = zarr.create_array("in.zarr", shape=(70, 4), chunks=(10, 4), dtype="f8", zarr_format=2)
    array[:60] = VALUES
    scores = (model := spca.fit(VALUES, 2)).transform(array)
    zarr.open_array("in.zarr").append(VALUES)
    zarr.open_array("in.zarr").attrs["note"] = "longer"
    close(scores[:60], model.transform(VALUES))
    zarr.open_array("in.zarr").attrs["scale_factor"] = 0.1
    with refused("was replaced or changed"):
        scores.compute()


def test_a_change_during_the_last_block_is_noticed(monkeypatch):
    np.save("in.npy", VALUES)
    summarise = summaries.summarise

    def meddling(*arguments):
        with open("in.npy", "r+b") as file:  # The block is a map of the file.
            file.seek(-64, os.SEEK_END), file.write(bytes(64))
        return summarise(*arguments)

    monkeypatch.setattr(summaries, "summarise", meddling)
    with refused("in.npy was replaced or changed"):
        spca.fit("in.npy")


def test_no_checkpoint_outlives_a_mount_that_dropped(monkeypatch):
    values = low_rank(40_000, 32)
    zarr.create_array("in.zarr", data=values, chunks=(2000, 32))
    job, save = {"input": "in.zarr", "outputs": {"model": "m.zarr"}}, checkpoints.Throttle.__call__

    def dropping(self, checkpoint):
        save(self, checkpoint)
        if os.path.exists("in.zarr"):
            os.rename("in.zarr", "away")

    with monkeypatch.context() as patch, refused("is gone"):
        patch.setattr(checkpoints.Throttle, "__call__", dropping)
        spca.run(job)
    assert os.listdir() == ["away"]
    os.rename("away", "in.zarr")
    assert_exact(spca.run(job).model, values)


def test_the_sources_of_a_virtual_data_set():
    layout = h5py.VirtualLayout(VALUES.shape, "f8")
    for number, rows in enumerate((slice(0, 30), slice(30, 60))):
        _hdf5(f"part{number}.h5", VALUES[rows])
        layout[rows] = h5py.VirtualSource(f"part{number}.h5", "x", (30, 4))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    job = {"input": "all.h5", "outputs": {"model": "m.zarr"}}
    assert_exact(spca.run(job).model, VALUES)
    data = spca.open("all.h5")
    with refused("the input"):
        spca.write(data, "part1.h5/x.zarr")
    _hdf5("part1.h5", 2 * VALUES[30:])
    with refused("part1.h5 was replaced"):
        spca.fit(data)
    with refused("have changed"):
        spca.run(job)
    os.remove("part1.h5")
    with refused("part1.h5, which is not there"):
        spca.open("all.h5")
    with h5py.File("all.h5") as file, refused("part1.h5, which is not there"):
        spca.fit(file["x"])


def test_a_persisted_array_means_its_own_values():
    np.save("in.npy", VALUES)
    opened = spca.open("in.npy")
    held = opened.persist()
    np.save("in.npy", 100 * VALUES)
    assert_exact(spca.fit(held), VALUES)
    with refused("was replaced"):
        spca.fit(opened)


def test_a_memory_map_means_the_file_that_it_mapped():
    np.save("in.npy", VALUES), np.save("new.npy", 100 * VALUES)
    mapped = np.load("in.npy", mmap_mode="r")
    os.replace("new.npy", "in.npy")
    assert_exact(spca.fit(mapped), VALUES)


def test_a_tilde_means_to_us_what_it_meant_to_zarr(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here / "home"))
    assert_exact(spca.fit(zarr.create_array("~/a.zarr", data=VALUES)), VALUES)


def test_no_flipped_bit_in_a_written_stores_metadata_changes_what_is_read():
    spca.write(field().to_dataset().assign_attrs(title="Sea"), "out.zarr")
    whole, rng = spca.open("out.zarr", ["sst"]).compute(), np.random.default_rng(0)
    for file in sorted(Path("out.zarr").rglob("zarr.json")):
        original = file.read_bytes()
        for place in rng.choice(np.flatnonzero([chr(x).isalnum() for x in original]), 25):
            content = bytearray(original)
            content[place] ^= 1
            file.write_bytes(content)
            try:
                found = spca.open("out.zarr", ["sst"]).compute()
            except spca.StreamPCAError as error:
                assert "out.zarr" in str(error)
            else:
                xr.testing.assert_identical(found, whole)
        file.write_bytes(original)


def test_a_written_store_may_get_more_attributes_and_more_dates():
    spca.write(field()[:20], "out.zarr")
    zarr.open_group("out.zarr").attrs["history"] = "checked"
    assert spca.open("out.zarr", ["sst"]).history == "checked"
    field()[20:].to_zarr("out.zarr", append_dim="time")
    close(spca.open("out.zarr"), field())
    assert "streampca" not in json.dumps(spca.open("out.zarr", ["sst"]).attrs)
