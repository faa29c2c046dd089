"""A file means what its format says, also where libraries disagree."""

import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import dask.array as da
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray as xr
import zarr

import streampca as spca
from tests.support import assert_exact, close, low_rank, refused, same

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore")]
VALUES, f4, NAN = low_rank(40, 3), np.float32, np.nan


def netcdf(raw, **attrs):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("t", 1), file.createDimension("x", len(raw))
        stored = file.createVariable("v", raw.dtype, ("t", "x"))
        stored[:] = raw
        stored.setncatts(attrs)
    return "in.nc"


RANGES = {
    "packed, as doubles": (
        np.uint16([7499, 7500, 15000]),
        {"scale_factor": f4(0.02), "valid_range": [7500.0, 65535]},
        [NAN, 150, 300],
    ),
    "packed bytes, as doubles": (
        np.uint8([0, 250, 251]),
        {"scale_factor": f4(0.004), "add_offset": f4(-0.08), "valid_range": [0, 250.0]},
        [-0.08, 0.92, NAN],
    ),
    "unpacked, with values on the limits": (
        np.int16([-30266, -30265, -20265, -20264]),
        {"scale_factor": 0.01, "add_offset": 302.65, "valid_range": [0, 100.0]},
        [NAN, 0, 100, NAN],
    ),
    "unpacked, with a negative scale": (
        np.int16([-13000, -700, 700, 14000]),
        {"scale_factor": f4(-0.01), "add_offset": f4(280), "valid_range": f4([150, 400])},
        [NAN, 287, 273, NAN],
    ),
    "one end, with a negative scale": (
        np.int16([-700, 14000]),
        {"scale_factor": f4(-0.01), "add_offset": f4(280), "valid_min": f4(150)},
        [287, NAN],
    ),
    "unpacked, and wider than the packing": (
        np.int16([-30000, 30000]),
        {"scale_factor": 0.001, "add_offset": 280.0, "valid_range": [150.0, 400]},
        [250, 310],
    ),
    "either, so that nothing is erased": (
        np.uint8([1, 254]),
        {"scale_factor": 0.15, "add_offset": -3.0, "valid_range": [0, 255.0]},
        [-2.85, 35.1],
    ),
    "unsigned, packed": (
        np.uint8([1, 200, 251]).view("i1"),
        {"_Unsigned": "true", "valid_range": np.uint8([0, 250]).view("i1")},
        [1, 200, NAN],
    ),
    "unsigned, unpacked": (
        np.uint8([0, 200, 254]).view("i1"),
        {"_Unsigned": "true", "scale_factor": f4(0.004), "valid_range": f4([0, 0.9])},
        [0, 0.8, NAN],
    ),
    "unsigned by its range": (
        np.uint8([200, 254]).view("i1"),
        {"valid_range": np.int16([0, 250])},
        [200, NAN],
    ),
    "unsigned alone": (np.int8([1, -1]), {"_Unsigned": "true"}, [1, 255]),
    "a double on float32": (f4([0.1, 0.2]), {"valid_max": 0.1}, [0.1, NAN]),
    "left behind by unpacking": (
        f4([280, 300]),
        {"valid_range": np.uint16([7500, 65535])},
        [280, 300],
    ),
    "as text": (np.int16([-1, 5]), {"valid_range": "0, 10000"}, [NAN, 5]),
    "bytes have no default fill": (np.uint8([0, 255]), {}, [0, 255]),
    "a scale for each position": (np.int16([1, 1]), {"scale_factor": [2.0, 3]}, [2, 3]),
}


@pytest.mark.parametrize("case", RANGES)
def test_valid_ranges_as_producers_write_them(case):
    raw, attrs, expected = RANGES[case]
    same(spca.open(netcdf(raw, **attrs)), [expected], 1e-5)


def test_a_valid_range_is_not_applied_twice_nor_to_lossy_output():
    netcdf(np.uint16([14000, 15000]), scale_factor=0.02, valid_range=np.uint16([7500, 65535]))
    spca.write(xr.load_dataset("in.nc"), "again.nc")
    same(spca.open("again.nc"), [[280, 300]])
    data = xr.DataArray(VALUES.clip(50), dims=("t", "x"), attrs={"valid_range": [50.0, 99]})
    spca.compress(data, "small.zarr", max_error=0.5)
    spca.denoise(data, 1).to_netcdf("clean.nc")
    for name in "small.zarr", "clean.nc":
        assert spca.open(name).notnull().all()


def test_long_whole_numbers_in_netcdf_are_never_rounded():
    ids = 2**60 + np.arange(40)
    xr.DataArray(VALUES, {"id": ("t", ids)}, ("t", "x"), "v").to_netcdf("ids.nc")
    assert spca.open("ids.nc").id.values.tolist() == ids.tolist()
    with refused("too long for float64"):
        spca.open(netcdf(ids)).compute()
    spca.write(values := np.uint16([[0, 65535]]), "ours.nc")
    assert np.array_equal(spca.open("ours.nc"), values)


def test_masks_of_objects_in_memory():
    masked = np.ma.masked_array(VALUES, np.arange(120).reshape(40, 3) < 3)
    xr.DataArray(masked, name="v").to_netcdf("in.nc", encoding={"v": {"_FillValue": -9999.0}})
    with netCDF4.Dataset("in.nc") as file:
        for data in file["v"], list(masked), da.from_array(masked, 20):
            assert_exact(spca.fit(data), VALUES[1:])
            spca.write(data, "out.npy", overwrite=True)
            same(np.load("out.npy"), masked)


def scene(name, values, **options):
    count, height, width = values.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, dtype=values.dtype, **options
    ) as file:
        file.write(values)
        return file.count


def test_a_fourth_band_that_is_a_measurement_is_kept():
    scene("in.tif", values := np.random.default_rng(0).integers(1, 200, (4, 9, 9)).astype("u1"))
    same(spca.open("in.tif"), values)


def test_one_bands_valid_range_is_not_anothers():
    scene("in.tif", values := np.uint16([[[5, 9]], [[500, 900]]]))
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(1, valid_range="0, 100"), file.update_tags(2, valid_range="0, 1000")
    same(spca.open("in.tif"), values)


def test_nodata_is_a_stored_number_under_scales_by_band():
    scene("in.tif", np.uint8([[[0, 2]], [[0, 2]]]))
    with rasterio.open("in.tif", "r+") as file:
        file.scales, file.offsets = (1, 2), (-2, 0)
    same(spca.open("in.tif", nodata=0), [[[NAN, 0]], [[NAN, 4]]])


@pytest.mark.parametrize("header", ["scene.hdr", "scene.img.hdr"])
def test_envis_bad_bands_are_left_out(header):
    VALUES.astype("<f4").tofile("scene.img")
    Path(header).write_text(
        "ENVI\nsamples = 5\nlines = 8\nbands = 3\nheader offset = 0\ndata type = 4\n"
        "interleave = bip\nbyte order = 0\nbbl = {\n 1.000000e+00, 0.000000e+00,\n 1}\n"
    )
    for name in header, "scene.img":
        model = spca.fit(name, feature_dims="band")
        same(model.mean, VALUES.mean(axis=0) * [1, NAN, 1])


@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_a_path_into_groups_gives_that_variable_or_an_error(name):
    def save(group, coords, **values):
        dataset = xr.Dataset(
            {n: (("a", "b"), np.full((2, 3), x)) for n, x in values.items()}, coords
        )
        (dataset.to_netcdf if name == "in.nc" else dataset.to_zarr)(name, group=group, mode=mode)

    mode = "w"
    save(None, {"b": [10, 20, 30]}, t=0.0)
    mode = "a"
    (
        save("obs", {}, t=1.0, u=2.0),
        save("model/run", {}, t=3.0),
        save("other", {"b": [1, 2, 3]}, t=4.0),
    )
    found = spca.open(name, ["t", "obs/t", "/model/run/t", "obs/u"])
    assert {key: float(x.mean()) for key, x in found.items()} == {
        "t": 0, "obs/t": 1, "model/run/t": 3, "u": 2
    }  # fmt: skip
    assert spca.open(name, "model/run/t").b.values.tolist() == [10, 20, 30]
    for asked, cause in (
        ("osb/t", "no group"),
        ("model/run/u", "no variable"),
        (["t", "other/t"], "own 'b'"),
    ):
        with refused(cause):
            spca.open(name, asked)


def test_hdf5_links_and_open_data_sets():
    with h5py.File("in.h5", "w") as file:
        file["x"], file["broken"] = VALUES, h5py.ExternalLink("gone.h5", "x")
    for asked in None, "broken":
        with refused("link to gone.h5"):
            spca.open("in.h5", asked)
    with refused("no variable 'entry/x'"):
        spca.open("in.h5", "entry/x")
    with open("in.h5", "rb") as handle:
        for arguments in {"name": "in.h5", "locking": False}, {"name": handle}:
            with h5py.File(**arguments) as file:
                assert_exact(spca.fit(file["x"]), VALUES)


def test_a_plug_in_filter_is_loaded_or_its_package_is_named():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=VALUES, **hdf5plugin.Bitshuffle())
    fit = "import streampca; streampca.fit('in.h5')"
    for code, fails in (fit, False), (f"import sys; sys.modules['hdf5plugin'] = None; {fit}", True):
        said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        assert ("pip install hdf5plugin" in said, "Traceback" in said) == (fails, fails)
        assert "damaged" not in said


def test_text_and_far_dates_in_netcdf():
    for year, encoding in (2250, "utf-8"), (2270, "latin-1"):
        time = ("time", np.arange(40.0), {"units": f"days since {year}-01-01"})
        data = xr.DataArray(VALUES + year, {"time": time}, ("time", "station"), "v")
        data.to_netcdf(f"{year}.nc", format="NETCDF3_CLASSIC", engine="netcdf4")
        with netCDF4.Dataset(f"{year}.nc", "a") as file:
            file.createDimension("n", 8)
            names = file.createVariable("town", "S1", ("station", "n"))
            names[:] = np.array(["Zürich".encode(encoding)] * 3, "S8").view("S1").reshape(3, 8)
            names._Encoding = encoding
    both = spca.open("*.nc")
    assert both.town.values.tolist() == ["Zürich"] * 3
    assert both.time.dt.year.values.tolist() == [2250] * 40 + [2270] * 40


def test_zarr_in_a_zip_and_with_a_fill_in_words():
    data = xr.DataArray(VALUES, dims=("a", "b"), name="v")
    data.to_zarr("in.zarr", zarr_format=2, consolidated=False)
    zarr.open_array("in.zarr/v").attrs["_FillValue"] = "NaN"
    subprocess.run([sys.executable, "-m", "zipfile", "-c", "in.zarr.zip", "in.zarr"], check=True)
    for name in "in.zarr", "in.zarr.zip":
        assert_exact(spca.fit(name), VALUES)


@pytest.mark.skipif(not hasattr(zarr.Array, "read_chunk_sizes"), reason="needs zarr 3.2")
def test_rectilinear_chunks():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array("in.zarr", shape=(40, 3), dtype="f8", chunks=[[10, 23, 7], [3]])[:] = (
            VALUES
        )
        assert_exact(spca.fit("in.zarr"), VALUES)


FRAME = pd.DataFrame(VALUES, columns=list("abc"))


def test_parquets_extension_types_and_categories():
    ids = [uuid.UUID(int=2**127 + number) for number in range(40)]
    months = pd.period_range("2000-01", periods=40, freq="M", name="month")
    table = pa.table(FRAME.set_axis(months).assign(kind=pd.Categorical([1, 2] * 20)))
    table = table.append_column("uid", pa.array([each.bytes for each in ids], pa.uuid()))
    pq.write_table(table, "in.parquet")
    same(data := spca.open("in.parquet"), VALUES)
    assert data.uid.values.tolist() == list(map(str, ids))
    assert np.array_equal(data.month, months.to_timestamp())
    assert list(map(int, data.kind.values)) == [1, 2] * 20


def test_hive_folders_are_labels_and_an_empty_part_is_none():
    frame = FRAME.assign(site=["x/1", "y"] * 20, year=[2020] * 20 + [2021] * 20)
    frame.to_parquet("data", partition_cols=["site", "year"])
    FRAME[:0].to_parquet("data/site=y/year=2020/0.parquet")
    expected = frame.sort_values(["site", "year"], kind="stable")
    for path in "data", "data/*/*/*.parquet":
        same(data := spca.open(path), expected[list("abc")])
        for name in "site", "year":
            assert data[name].values.tolist() == expected[name].tolist()
    same(spca.open("data", columns=["year", "a"]), expected[["year", "a"]])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("target", ["out.zarr", "out.nc", "out.parquet"])
def test_ids_stay_exact_when_only_one_part_has_gaps(suffix, target):
    ids = pd.array([*(2**60 + np.arange(39)), None], "Int64")
    for name, rows in ("1", slice(20)), ("2", slice(20, 40)):
        getattr(FRAME.assign(id=ids)[rows], f"to_{suffix[1:]}")(name + suffix, index=False)
    spca.write(spca.open(f"*{suffix}", labels="id"), target)
    assert list(map(int, spca.open(target).id.values[:39])) == list(ids[:39])


def test_a_label_that_stops_being_whole_is_not_cut(monkeypatch):
    Path("in.csv").write_text("a,b,y\n" + "0.5,1.5,3\n" * 400 + "0.5,1.5,2.75\n")
    assert spca.open("in.csv", labels="y").y[-1] == 2.75
    monkeypatch.setattr("streampca.io.readers.csv_rows._PIECE_BYTES", 500)
    with refused("row 401.*'2.75' is not a whole number"):
        spca.open("in.csv", labels="y").y.compute()


def test_long_decimals_are_no_features():
    ids = pa.array([Decimal(2**60 + n % 7) for n in range(40)], pa.decimal128(20, 0))
    pq.write_table(pa.table(FRAME).append_column("serial", ids), "in.parquet")
    with refused("'serial'.*too long"):
        spca.fit("in.parquet")


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_polars_and_arrow_are_matched_by_name(kind):
    def table(names):
        return kind({**{name: FRAME[name].to_numpy() for name in names}, "site": ["x"] * 40})

    model = spca.fit(table("abc"), 2)
    close(model.transform(table("cba")), spca.fit(FRAME, 2).transform(FRAME))
    with refused("absent .first: c"):
        model.transform(table("ab"))
    assert_exact(spca.fit(kind({"vector": VALUES.tolist()})), VALUES)


def test_lists_in_a_pandas_frame_are_not_silently_left_out():
    with refused("'vector' holds lists"):
        spca.fit(FRAME.assign(vector=list(VALUES)))
