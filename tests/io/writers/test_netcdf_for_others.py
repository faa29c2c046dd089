"""CDO, NCO and GDAL read the right values, in the right place, from the netCDF that we write."""

import json

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr

import streampca as spca
from streampca.io.writers import netcdf as netcdf_writing
from tests.support import close, cube, field, refused

pytestmark = pytest.mark.usefixtures("here")


def numbers(text):
    return np.array(text.split(), float)


def with_bounds(calendar):
    edges = xr.date_range("2000", periods=37, freq="MS", calendar=calendar).values
    middles = ("time", edges[:-1] + (edges[1:] - edges[:-1]) / 2, {"bounds": "time_bnds"})
    bounds = (("time", "ends"), np.stack([edges[:-1], edges[1:]], axis=1))
    return field().to_dataset().assign_coords(time=middles, time_bnds=bounds)


@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lon", "time", "lat")])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_cdo_and_nco_skip_the_land_and_join_along_time(program, monkeypatch, order, calendar):
    monkeypatch.setattr(netcdf_writing, "_CHUNK_VALUES", 40)
    data = with_bounds(calendar).transpose(*order, "ends")
    spca.write(data.isel(time=slice(20)).chunk(time=7, lon=4), "a.nc")
    spca.write(data.isel(time=slice(20, None)), "b.nc")
    xr.testing.assert_identical(spca.open("a.nc", ["sst"]).compute(), data.isel(time=slice(20)))

    program("cdo", "-s", "mergetime", "a.nc", "b.nc", "both.nc")
    sums = numbers(program("cdo", "-s", "outputf,%.10g", "-fldsum", "both.nc"))
    close(sums, data.sst.sum(["lat", "lon"]), 1e-8)
    point = program("cdo", "-s", "outputf,%.10g", "-remapnn,lon=280_lat=30", "both.nc")
    close(numbers(point), data.sst.sel(lon=280, lat=30), 1e-8)
    program("ncrcat", "a.nc", "b.nc", "joined.nc")
    for name in "both.nc", "joined.nc":
        joined = xr.load_dataset(name)
        assert np.array_equal(joined.time_bnds, data.time_bnds)
        assert np.array_equal(joined.time, data.time)
    program("ncwa", "-a", "lat,lon", "joined.nc", "mean.nc")
    close(xr.load_dataset("mean.nc").sst, data.sst.mean(["lat", "lon"]))


def test_time_and_its_bounds_keep_one_unit_through_a_compressed_store():
    spca.compress(with_bounds("standard"), "small.zarr", max_error=0.1, sample_dims="time")
    spca.run({"input": "small.zarr", "outputs": {"data": "out.nc"}})
    with netCDF4.Dataset("out.nc") as file:
        assert file["time"].units == file["time_bnds"].units
        assert file.dimensions["time"].isunlimited()


@pytest.mark.parametrize(("crs", "step"), [(32616, 20.0), (4326, 0.25)])
@pytest.mark.parametrize("opener", [spca.open, rioxarray.open_rasterio])
def test_gdal_finds_scores_on_the_map(program, crs, step, opener):
    coords = {"y": 40 - step * np.arange(24), "x": 10 + step * np.arange(24)}
    image = cube().drop_vars("band").assign_coords(coords).where(lambda x: x.x > 10)
    image.transpose("band", ...).rio.write_crs(crs).rio.to_raster("scene.tif")
    data = opener("scene.tif").isel(x=slice(20), y=slice(3, None))
    model = spca.fit(data, 3, feature_dims="band")
    for result, count in (model.transform(data), 3), (model.denoise(data), 20):
        spca.write(result, "out.nc", overwrite=True)
        about = json.loads(program("gdalinfo", "-json", "out.nc"))
        assert (about["size"], len(about["bands"])) == ([20, 21], count)
        assert f'"EPSG",{crs}]]' in about["coordinateSystem"]["wkt"]

        def at(x, y):
            return numbers(program("gdallocationinfo", "-valonly", "-geoloc", "out.nc", x, y))

        x, y = coords["x"][5], coords["y"][7]
        close(at(x, y), result.sel(x=x, y=y), 1e-6)
        close(at(10, y), [about["bands"][0]["noDataValue"]] * count, 1e-5)


def test_hdf5_converts_with_its_odd_names_and_its_scales():
    with h5py.File("in.h5", "w") as file:
        file["Grid/x"], file["Grid/time"], file["Grid/lat"] = (
            field()[:, 0, :3],
            range(36),
            [1.0, 2, 3],
        )
        file["Grid/time"].attrs["units"], file["Grid/lat"].attrs["units"] = (
            "days since 2000-01-01",
            "degrees_north",
        )
        for axis, name in enumerate(("Grid/time", "Grid/lat")):
            file[name].make_scale()
            file["Grid/x"].dims[axis].attach_scale(file[name])
        odd = {
            "CLASS": np.bytes_("ARRAY"),
            "a/b ": np.float16(1),
            "flag": True,
            "empty": h5py.Empty("f4"),
            "big": np.array([1, 2], ">i4"),
            "table": np.eye(2),
            "words": np.array([b"a", b"\xff"]),
            "pair": np.array((1, 2.0), "i4,f8"),
            "link": file["Grid/lat"].ref,
        }
        file.attrs.update(odd), file["Grid/x"].attrs.update(odd)
    for target, opener in ("out.nc", xr.load_dataset), ("out.zarr", xr.open_zarr):
        spca.write("in.h5", target)
        close((found := opener(target)).Grid_x, field()[:, 0, :3])
        assert np.array_equal(found.Grid_time, pd.date_range("2000", periods=36))
        assert found.Grid_lat.units == "degrees_north"
        assert list(found.Grid_x.big) == [1, 2]


def test_lazy_text_is_written_and_complex_numbers_are_refused():
    data = field().assign_coords(name=("time", np.array(list("aéc" * 12), object)))
    spca.write(data.chunk(time=5), "out.nc")
    xr.testing.assert_equal(xr.load_dataarray("out.nc"), data)
    with refused("complex.*zarr"):
        spca.write(data * 1j, "complex.nc")


def test_a_region_across_the_seam_is_one_piece_and_still_fits_its_model(program):
    spca.write(field(), "globe.nc")
    region = spca.open("globe.nc", select={"lon": slice(-80, 80)})
    spca.write(region, "region.nc")
    assert spca.open("region.nc").lon.values.tolist() == [-80, -40, 0, 40, 80]
    mean = ("cdo", "-s", "outputf,%.10g", "-fldmean")
    cut = program(*mean, "-sellonlatbox,-80,80,-90,90", "globe.nc")
    close(numbers(program(*mean, "region.nc")), numbers(cut), 1e-8)
    model = spca.fit(region, 2, sample_dims="time")
    close(model.transform("region.nc"), model.transform(region))


def test_nco_averages_times_and_cdo_reads_patterns_with_heights(program):
    spca.write(field()[:2], "two.nc")
    program("ncra", "two.nc", "mean.nc")
    assert xr.load_dataset("mean.nc").time[0] == pd.Timestamp("2000-01-16T12")
    levels = xr.concat([field(seed=1), field(seed=2)], pd.Index([500.0, 850], name="plev"))
    for data in field().assign_coords(height=((), 2.0, {"axis": "Z", "units": "m"})), levels:
        patterns = spca.fit(data, 3, sample_dims="time").patterns
        spca.write(patterns, "patterns.nc", overwrite=True)
        sums = numbers(program("cdo", "-s", "outputf,%.10g", "-fldsum", "patterns.nc"))
        close(sums, patterns.sum(["lat", "lon"]).values.ravel(), 1e-8)
        xr.testing.assert_equal(spca.open("patterns.nc"), patterns)


def test_a_rotated_scene_and_one_that_gdal_made_from_netcdf(program):
    turned = rasterio.Affine(20, 5, 5e5, 5, -20, 4e6)
    with rasterio.open("in.tif", "w", "GTiff", 14, 12, 20, "EPSG:32616", turned, "float32") as file:
        file.write(cube()[:12, :14].transpose("band", ...))
    spca.write(scores := spca.fit("in.tif", 2, feature_dims="band").transform("in.tif"), "out.nc")
    place = turned * (3.5, 2.5)
    found = program("gdallocationinfo", "-valonly", "-geoloc", "out.nc", *place)
    close(numbers(found), scores[2, 3], 1e-6)
    spca.write(field(), "field.nc")
    program("gdal_translate", "field.nc", "field.tif")
    close(spca.open("field.tif"), field()[:, ::-1])


@pytest.mark.parametrize("step", ["1001ms", "1s", "1h", "9D"])
def test_times_come_back_to_the_nanosecond(step):
    times = pd.DatetimeIndex(["1800"]).append(pd.date_range("2020", periods=35, freq=step))
    spca.write(field().assign_coords(time=times), "out.nc")
    assert np.array_equal(xr.load_dataset("out.nc").time, times)


def test_labels_of_records_and_of_ragged_lists_become_text():
    spca.write(field(), "in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        file.createVariable("pair", file.createCompoundType(np.dtype("f4,i4"), "two"), "lat")
        file.createVariable("some", file.createVLType("i4", "any"), "lat")[0] = np.int32([1, 2])
    spca.write("in.nc", "out.nc")
    assert xr.load_dataset("out.nc").some[0] == "[1 2]"
