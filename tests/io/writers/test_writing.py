import os
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import streampca as spca
from streampca.io.writers import tables
from tests.support import B, close, cube, field, low_rank, tree

pytestmark = pytest.mark.usefixtures("here")
SUFFIXES = [".zarr", ".nc", ".npy", ".parquet"]


def failing():
    def read(block, block_id):
        if block_id[0] == 1:
            raise RuntimeError("the input broke")
        return block

    return da.ones((4, 2), chunks=(2, 2)).map_blocks(read, meta=np.empty((0, 0)))


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
@pytest.mark.parametrize("chunks", [None, {"time": (5, 20, 11), "lon": 4}])
def test_labels_come_back_for_us_and_for_plain_xarray(suffix, chunks):
    data = field().assign_coords(season=("time", list("abc" * 12)), height=2.0)
    spca.write(data.chunk(chunks) if chunks else data, f"out{suffix}")
    xr.testing.assert_identical(spca.open(f"out{suffix}").compute(), data)
    with xr.open_dataset(f"out{suffix}") as plain:
        xr.testing.assert_equal(plain.sst, data)


def test_npy_and_parquet():
    values = low_rank(30, 4)
    spca.write(da.from_array(values, (7, 3)), "out.npy")
    assert np.array_equal(np.load("out.npy"), values)
    frame = pd.DataFrame(values, columns=list("abcd")).assign(id=2**60 + np.arange(30), name="x")
    spca.write(frame, "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[frame.columns], frame)


def test_large_parquet_is_a_folder_of_parts_in_order(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 100)
    values = low_rank(120, 4)
    spca.write(da.from_array(values, (10, 4)), "out.parquet")
    parts = sorted(Path("out.parquet").glob("part-*"))
    assert len(parts) == 12
    assert np.array_equal(pd.read_parquet("out.parquet"), values)
    assert np.array_equal(spca.open("out.parquet"), values)
    parts[3].unlink()
    with pytest.raises(spca.StreamPCAError, match="lacks some of its parts"):
        spca.open("out.parquet")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_old_result_stays_until_the_new_one_is_whole(here, suffix):
    spca.write(B, target := f"out{suffix}")
    before = tree(here)
    with pytest.raises(spca.StreamPCAError, match="already exists"):
        spca.write(2 * B, target)
    with pytest.raises(RuntimeError, match="the input broke"):
        spca.write(failing(), target, overwrite=True)
    assert tree(here) == before
    spca.write(2 * B, target, overwrite=True)
    close(spca.open(target), 2 * B)
    assert os.listdir() == [target]


def test_a_folder_of_the_users_is_never_replaced(here):
    zarr.create_array("theirs.zarr", data=B)
    Path("notes").mkdir()
    Path("notes/thesis.txt").write_text("years of work")
    before = tree(here)
    for target in "theirs.zarr", "notes":
        with pytest.raises(spca.StreamPCAError, match="did not write"):
            spca.write(B, target, overwrite=True)
    assert tree(here) == before


@pytest.mark.parametrize("name", ["run#1.zarr", "run?a.zarr", "run;b.zarr", "run[1] *.zarr"])
def test_odd_names_are_names(name):
    spca.write(B, "run")
    before = tree("run")
    spca.write(2 * B, name)
    close(spca.open(name), 2 * B)
    assert tree("run") == before


@pytest.mark.parametrize("target", ["data/in.zarr", "data", "data/in.zarr/x.zarr", "link/in.zarr"])
@pytest.mark.parametrize(
    "opener",
    [spca.open, xr.open_zarr, xr.open_dataset, lambda path: da.from_zarr(path, "data")],
)
def test_an_input_is_never_written_over(here, target, opener):
    spca.write(B, "data/in.zarr")
    os.symlink("data", "link")
    before, data = tree(here), opener("data/in.zarr")
    with pytest.raises(spca.StreamPCAError, match="the input"):
        spca.write(spca.fit(data, 1).denoise(data), target, overwrite=True)
    with pytest.raises(spca.StreamPCAError, match="the input"):
        spca.compress(data, target, max_error=1, overwrite=True)
    assert tree(here) == before


def test_damage_is_noticed():
    spca.write(da.zeros((4, 2), chunks=2), "out.zarr")
    chunk = Path("out.zarr/data/c/1/0")
    chunk.write_bytes(bytes([(content := chunk.read_bytes())[0] ^ 1]) + content[1:])
    with pytest.raises(spca.StreamPCAError, match="out.zarr"):
        spca.open("out.zarr").compute()
    chunk.unlink()
    with pytest.raises(spca.StreamPCAError, match="is gone"):
        spca.open("out.zarr").compute()


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_packing_is_not_inherited(suffix):
    packing = {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -32768}
    data = xr.DataArray(B / 10, dims=("a", "b"), name="x", attrs={"actual_range": [-1, 1]})
    data.to_netcdf("in.nc", encoding={"x": packing})
    with xr.open_dataarray("in.nc") as packed:
        spca.write(packed.copy(data=B * 100), f"out{suffix}")
    close(result := spca.open(f"out{suffix}"), B * 100)
    assert not result.attrs


def test_integers_are_rounded_and_clipped_and_cannot_hold_gaps():
    spca.write(np.array([[-3.0, 1.6], [254.4, 300]]), "out.npy", dtype="uint8")
    assert np.load("out.npy").tolist() == [[0, 2], [254, 255]]
    with pytest.raises(spca.StreamPCAError, match="missing values"):
        spca.write(field(), "gaps.zarr", dtype="int16")
    assert os.listdir() == ["out.npy"]


def test_names_from_files_do_not_become_paths(here):
    data = xr.Dataset({"../up": (("a", "b"), B), "zarr.json": (("a", "b"), 2 * B)})
    spca.write(data, "inner/out.zarr")
    assert os.listdir("inner") == ["out.zarr"]
    xr.testing.assert_equal(spca.open("inner/out.zarr").compute(), data)


def test_a_full_disk_is_a_clear_error(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("streampca.io.writers.zarr.ChunkedArray.store", full)
    with pytest.raises(spca.StreamPCAError, match="out.zarr: No space left"):
        spca.write(cube(), "out.zarr")
    assert not os.listdir()


def test_s3(s3):
    url, options = s3
    data, model = cube(), spca.fit(cube(), 3, feature_dims="band")
    spca.write(data.chunk(y=5), f"{url}/cube.zarr", storage_options=options)
    remote = spca.open(f"{url}/cube.zarr", storage_options=options)
    xr.testing.assert_identical(remote.compute(), data)
    with pytest.raises(spca.StreamPCAError, match="already exists"):
        spca.write(data, f"{url}/cube.zarr", storage_options=options)
    spca.write(model.transform(remote), f"{url}/scores.parquet", storage_options=options)
    scores = spca.open(f"{url}/*.parquet", storage_options=options)
    close(scores, model.transform(data).values.reshape(-1, 3), 1e-5)
    model.save(f"{url}/model.zarr", storage_options=options)
    close(spca.load(f"{url}/model.zarr", options).components, model.components)
    spca.compress(
        remote, f"{url}/small.zarr", max_error=0.1, feature_dims="band", storage_options=options
    )
    assert abs(spca.open(f"{url}/small.zarr", storage_options=options) - data).max() <= 0.1
    with pytest.raises(spca.StreamPCAError, match="no file") as refusal:
        spca.open(f"{url}/absent.zarr", storage_options=options)
    assert options["secret"] not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarrays_copy_of_our_store_is_the_users():
    spca.write(field(), "ours.zarr")
    copy = xr.open_zarr("ours.zarr")
    copy.assign(twice=2 * copy.sst).to_zarr("theirs.zarr")
    assert list(spca.open("theirs.zarr")) == ["sst", "twice"]
    with pytest.raises(spca.StreamPCAError, match="did not write"):
        spca.write(B, "theirs.zarr", overwrite=True)


def test_a_password_in_an_inputs_address_is_not_recorded():
    data = field()
    data.encoding["source"] = "https://me:sesame@example.org/in.nc?token=sesame"
    spca.write(data, "out.zarr")
    text = Path("out.zarr/zarr.json").read_text()
    assert "https://example.org/in.nc" in text
    assert "sesame" not in text


def test_a_model_is_not_replaced_by_the_store_that_uses_it():
    spca.fit(B).save("model.zarr")
    with pytest.raises(spca.StreamPCAError, match="the input"):
        spca.compress(B, "model.zarr", model="model.zarr", overwrite=True)
