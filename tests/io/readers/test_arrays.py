"""zarr, .npy, netCDF, HDF5 and rasters, alone and in collections."""

import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import rioxarray  # noqa: F401
import scipy.sparse
import xarray as xr
import zarr

import streampca as spca
from tests.support import B, assert_exact, close, cube, cut_short, field, is_b, low_rank, refused

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2},
        {"zarr_format": 2, "order": "F"},
        {"shards": (14, 6)},
        {"compressors": zarr.codecs.BloscCodec()},
        {"compressors": zarr.codecs.GzipCodec()},
        {"compressors": None},
        {"serializer": zarr.codecs.BytesCodec(endian="big")},
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
    ],
)
def test_any_zarr_layout_reads_as_zarr_reads_it(layout):
    array = zarr.create_array(
        "in.zarr", shape=(30, 8), chunks=(7, 3), dtype="f4", fill_value=0, **layout
    )
    array[:20] = low_rank(20, 8)  # The chunks never written are zeros, and zeros are data.
    assert np.array_equal(spca.open("in.zarr"), array[:])
    assert np.array_equal(spca.open("in.zarr")[25:3:-4, 5], array[:][25:3:-4, 5])
    assert_exact(spca.fit("in.zarr"), array[:])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_stores_are_read_by_their_own_metadata(version):
    field().to_zarr("in.zarr", zarr_format=version)
    xr.testing.assert_identical(spca.open("in.zarr").compute(), field())
    for name in "sst", "time":
        array = zarr.open_array(f"in.zarr/{name}", mode="r+")
        array.resize((10, *array.shape[1:]))
    assert spca.open("in.zarr").sizes["time"] == 10


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_netcdf_and_its_truncation(kind, unlimited):
    field().to_netcdf("in.nc", format=kind, unlimited_dims=unlimited)
    xr.testing.assert_identical(spca.open("in.nc").compute(), field())
    cut_short("in.nc")
    with refused("in.nc"):
        spca.fit("in.nc", sample_dims="time")


def test_default_fills_valid_ranges_and_the_year_zero():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time", 6), file.createDimension("x", 2)
        time = file.createVariable("time", "f8", ("time",))
        time.units, time[:] = "hours since 0000-01-01 00:00:00", np.arange(6)
        values = file.createVariable("v", "f4", ("time", "x"))
        values.valid_range = np.array([-10, 10], "f4")
        values[:5] = np.vstack([B, [[99, 99]]])
    data = spca.open("in.nc")
    assert data.time.values.tolist() == list(range(6))
    assert np.isnan(data[4:]).all()
    is_b(spca.fit(data), tolerance=1e-6)


def test_a_collection_joins_in_natural_order():
    data = field()
    for number in range(12):
        data[3 * number : 3 * number + 3].to_netcdf(f"part-{number}.nc")
    for path in "part-*.nc", ".", [f"part-{number}.nc" for number in range(12)]:
        xr.testing.assert_identical(spca.open(path).compute(), data)
    chosen = spca.open("part-*.nc", select={"time": slice("2001", "2001"), "lat": [0, 30]})
    xr.testing.assert_identical(chosen.compute(), data.sel(time="2001", lat=[0, 30]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.assign_coords(lon=x.lon + 3), "lon"),
        (lambda x: x.assign_attrs(units="degC"), "degC"),
        (lambda x: x.rename("other"), "variable"),
        (lambda x: x.isel(lon=slice(5)), "lon"),
    ],
)
def test_the_file_that_differs_is_named(change, cause):
    field()[:9].to_netcdf("1.nc"), field()[9:18].to_netcdf("2.nc")
    change(field()[18:]).to_netcdf("3.nc")
    with refused(f"3.nc.*{cause}"):
        spca.open("*.nc")
    with refused(f"3.nc.*{cause}"):
        spca.fit("*.nc", sample_dims="time")


def test_files_packed_to_different_ranges_survive_denoising():
    data = xr.DataArray(np.vstack([B, 1000 * B]), {"time": range(8)}, ("time", "x"), "v")
    for name, part, scale in ("a.nc", data[:4], 1e-3), ("b.nc", data[4:], 1):
        packing = {"dtype": "i2", "scale_factor": scale, "_FillValue": -32768}
        part.to_netcdf(name, encoding={"v": packing})
    spca.write(spca.denoise("*.nc", 2), "out.zarr")
    close(spca.open("out.zarr"), data, 1e-7)


def test_members_stack_along_a_new_dimension():
    field(seed=1).to_netcdf("a.nc"), field(seed=2).to_netcdf("b.nc")
    with refused("concat_dim"):
        spca.open("*.nc")
    both = spca.open("*.nc", concat_dim="member")
    close(both.sel(member="b"), field(seed=2))


def test_scenes_of_different_sizes_make_one_model():
    scenes = [cube(10), cube(13, seed=1).isel(band=slice(None, None, -1))]
    for number, scene in enumerate(scenes):
        scene.to_netcdf(f"{number}.nc")
    rows = np.vstack([scene.sortby("band").values.reshape(-1, 20) for scene in scenes])
    assert_exact(spca.fit("*.nc", 5, feature_dims="band"), rows)


def test_npy_files_and_archives():
    values = low_rank(30, 5)
    np.save("a1.npy", values[:10]), np.save("a2.npy", np.asfortranarray(values[10:], ">f8"))
    close(spca.open("a*.npy"), values)
    np.savez_compressed("both.npz", first=values, second=B)
    close(spca.open("both.npz", "second"), B)
    with refused("Name one as `variable`"):
        spca.open("both.npz")
    for layout in "csr", "csc", "coo":
        scipy.sparse.save_npz("sparse.npz", scipy.sparse.coo_array(values).asformat(layout))
        assert_exact(spca.fit("sparse.npz"), values)
    cut_short("a1.npy"), cut_short("both.npz")
    for name in "a1.npy", "both.npz":
        with refused(name):
            spca.fit(name)


def test_hdf5():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("scan/counts", data=B, chunks=(2, 2), compression="gzip")
        file["scan/other"] = np.zeros((3, 3))
    is_b(spca.fit(spca.open("in.h5", "scan/counts")))
    with h5py.File("in.h5") as file:
        is_b(spca.fit(file["scan/counts"]))


def bordered():
    return np.pad(B.T.reshape(2, 2, 2), ((0, 0), (1, 0), (1, 2)), constant_values=-9999).astype(
        "i2"
    )


def test_a_geotiff_keeps_its_place_and_loses_its_border():
    coords = {"y": [50.0, 40, 30], "x": [10.0, 20, 30, 40, 50]}
    image = xr.DataArray(bordered(), coords, ("band", "y", "x")).rio.write_crs(32616)
    image.rio.to_raster("bare.tif"), image.rio.write_nodata(-9999).rio.to_raster("declared.tif")
    for data in spca.open("declared.tif"), spca.open("bare.tif", nodata=-9999):
        is_b(model := spca.fit(data, feature_dims="band"))
    spca.write(model.transform(data), "scores.zarr")
    for result in model.denoise(data), spca.open("scores.zarr"):
        assert result.rio.crs == "EPSG:32616"
        assert result.x.values.tolist() == coords["x"]


def test_envi_keeps_its_wavelengths():
    bordered().transpose(1, 0, 2).tofile("scene.img")
    Path("scene.hdr").write_text(
        "ENVI\nsamples = 5\nlines = 3\nbands = 2\nheader offset = 0\ndata type = 2\n"
        "interleave = bil\nbyte order = 0\ndata ignore value = -9999\n"
        "wavelength units = nm\nwavelength = {450.5, 550.5}\n"
    )
    is_b(model := spca.fit("scene.hdr", feature_dims="band"))
    assert model.components.wavelength.values.tolist() == [450.5, 550.5]
    Path("scene.img").write_bytes(bytes(40))
    with refused("scene.img is cut short"):
        spca.open("scene.hdr")


def test_what_is_not_there_is_named():
    field().to_netcdf("ocean.nc")
    Path("junk.nc").write_text("not a netCDF file")
    for arguments, cause in [
        (["ocaen.nc"], "Did you mean 'ocean.nc'"),
        (["none-*.nc"], r"No file matches .*none-\*.nc"),
        (["ocean.nc", "SST"], "Did you mean 'sst'"),
        (["junk.nc"], "Cannot read .*junk.nc"),
    ]:
        with refused(cause):
            spca.open(*arguments)
    with refused("runs from 2000-01-01"):
        spca.open("ocean.nc", select={"time": "1990"})


def test_longitudes_are_selected_across_the_seam():
    field().to_netcdf("in.nc")
    chosen = spca.open("in.nc", select={"lon": slice(280, 40), "lat": slice(30, -30)})
    xr.testing.assert_identical(
        chosen.compute(), field().sel(lon=[280, 320, 0, 40], lat=[-30, 0, 30])
    )


def test_a_file_replaced_after_opening_is_not_misread():
    np.save("in.npy", B)
    data = spca.open("in.npy")
    np.save("in.npy", np.ones((9, 2), "f4"))
    with refused("was replaced"):
        data.compute()


def test_labels_too_long_to_load_and_late_units_are_compared(monkeypatch):
    monkeypatch.setattr("streampca.io.cf.labels._LOADED_VALUES", 1)
    for number, units in enumerate(["", "K", "degC"]):
        part = field()[number : number + 1].assign_attrs(units=units)
        part.assign_coords(height=(("lat", "lon"), np.full((7, 9), number))).to_netcdf(
            f"{number}.nc"
        )
    with refused("1.nc.*'height'"):
        spca.open(["0.nc", "1.nc"])
    with refused("2.nc.*degC"):
        spca.open("*.nc")


@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"chunks": (300, 40)},
        {"chunks": (300, 40), "compression": "gzip"},
        {"chunks": (300, 40), "compression": "gzip", "shuffle": True},
        {"chunks": (300, 40), "compression": "gzip", "fletcher32": True},
        {"chunks": (300, 40), "compression": "lzf", "shuffle": True},
    ],
)
@pytest.mark.parametrize("rows", [8000, 500, 0])
def test_hdf5_reads_equal_the_librarys(layout, dtype, rows):
    with h5py.File("in.h5", "w", userblock_size=512) as file:
        stored = file.create_dataset("x", (8000, 70), dtype, fillvalue=7, **layout)
        stored[:rows] = np.random.default_rng(0).integers(0, 999, (rows, 70))
        expected = stored[:]
    assert np.array_equal(spca.open("in.h5"), expected)
    assert np.array_equal(spca.open("in.h5")[290:310, 30:50], expected[290:310, 30:50])


def test_a_netcdf_variable_that_is_shorter_than_its_unlimited_dimension():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time"), file.createDimension("x", 3)
        file.createVariable("time", "f8", "time")[:] = range(5)
        file.createVariable("v", "f4", ("time", "x"), zlib=True)[:3] = 1
    assert np.array_equal(spca.open("in.nc")[:, 0], [1, 1, 1, np.nan, np.nan], equal_nan=True)


def test_labels_outlive_their_file():
    values, height = (
        np.random.default_rng(0).random((4, 400, 400)),
        (("y", "x"), np.ones((400, 400))),
    )
    xr.DataArray(values, {"height": height}, ("time", "y", "x")).to_netcdf("in.nc")
    model = spca.fit("in.nc", 2, sample_dims="time")
    with open("in.nc", "r+b") as file:
        file.write(bytes(os.path.getsize("in.nc")))
    assert (model.mean.height == 1).all()


@pytest.mark.parametrize("name", ["in.nc", "in.npy"])
def test_persisted_values_outlive_their_file(name):
    spca.write(values := low_rank(6000, 50), name)
    held = spca.open(name).persist()
    with open(name, "r+b") as file:
        file.write(bytes(os.path.getsize(name)))
    assert np.array_equal(held, values)


def test_files_that_are_still_being_written():
    xr.DataArray(values := low_rank(6000, 50), dims=("time", "x")).to_netcdf("in.nc")
    with netCDF4.Dataset("in.nc", "a"):
        assert np.array_equal(spca.open("in.nc"), values)
    with h5py.File("in.h5", "w") as file:
        stored = file.create_dataset("x", data=values, maxshape=(None, 50))
        scores = (model := spca.fit(values, 2)).transform(stored)
        stored.resize(7000, 0)
        close(scores, model.transform(values))
        stored.resize(5000, 0)
        with pytest.raises(spca.StreamPCAError, match="shorter"):
            scores.compute()
