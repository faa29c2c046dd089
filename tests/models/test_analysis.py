"""Errors, correlations and rotation against eofs and xeofs, and models applied to other data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import xeofs
from eofs.standard import Eof

import streampca as spca
from tests.support import SOLVERS, close, field, low_rank, refused, sensors

SPLIT = {"sample_dims": "time"}
DATA = field(48)
MODEL = spca.fit(DATA, 4, area="coslat", **SPLIT)


def test_errors_and_correlations_equal_those_of_eofs():
    data = DATA[:, 1:-1]
    model = spca.fit(data, 4, area="coslat", **SPLIT)
    theirs = Eof(data.values, np.sqrt(np.cos(np.deg2rad(data.lat.values.astype(float))))[:, None])
    close(model.variance_error(), theirs.northTest(4))
    close(abs(model.correlations), abs(theirs.eofsAsCorrelation(4)), 1e-8)
    close(model.variance_error(12), 2 * model.variance_error())


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_spectrum_goes_on_past_the_components(here, solver):
    values = low_rank(300, 200, rank=12, noise=0.01)
    spca.fit(values, 5, solver=solver).truncate(3).save("m.zarr")
    spectrum = spca.load("m.zarr").to_dataset().spectrum
    assert len(spectrum) >= 8
    close(spectrum / spca.fit(values).explained_variance.values[: len(spectrum)], 1, 0.05)


@pytest.mark.parametrize(("method", "power"), [("varimax", 1), ("promax", 4)])
def test_rotation_equals_that_of_xeofs(here, method, power):
    data = DATA.copy(data=DATA.values + np.random.default_rng(0).normal(size=DATA.shape))
    spca.fit(data, 4, **SPLIT).rotate(method).save("r.zarr")
    rotated = spca.load("r.zarr")
    theirs = xeofs.single.EOFRotator(4, power=power, rtol=1e-13, max_iter=10**4)
    theirs.fit(xeofs.single.EOF(4, solver="full").fit(data, "time"))
    scores = rotated.transform(data)
    close(rotated.explained_variance, theirs.explained_variance(), 1e-3)
    close(abs(rotated.components), abs(theirs.components()), 1e-3)
    close(abs(scores), abs(theirs.scores().T), 1e-3)
    close(scores.var("time", ddof=1), rotated.explained_variance)
    close(rotated.correlations, xr.corr(scores, data, "time"))
    close(rotated.inverse_transform(scores), rotated.model.denoise(data))
    close(rotated.transform(data.isel(lon=slice(1, None)), missing="fill"), scores, 0.1)


def test_the_dataset_is_written_with_honest_attributes(here):
    data = DATA.assign_attrs(valid_min=200.0, standard_name="sea_surface_temperature")
    model = spca.fit(
        xr.Dataset({"a": data, "b": data[:, 0]}).drop_vars("lat"), 2, detrend=True, **SPLIT
    )
    spca.write(model.to_dataset(), "p.nc")
    found = xr.load_dataset("p.nc")
    close(found.a_patterns, model.patterns.a)
    close(found.b_trend, model.trend.b)
    assert set(found.a_patterns.attrs) == {"long_name", "units"}
    assert "correlations" not in spca.fit(DATA, 2, center=False, **SPLIT).to_dataset()


def test_another_run_is_projected_about_its_own_means_and_trend():
    options = {"detrend": "time", "center": "time.month", "area": "coslat", **SPLIT}
    model, other = spca.fit(DATA, 3, **options), field(60, seed=1) + 7
    other["time"] = xr.date_range("1850-01-01", periods=60, freq="MS", calendar="360_day")
    other = (other + 0.3 * xr.DataArray(range(60), dims="time")).isel(lat=slice(None, None, -1))
    own, moved = spca.fit(other, **options), model.recenter(other.chunk(time=7))
    close(moved.mean, own.mean.sortby("lat"))
    close(moved.trend, own.trend.sortby("lat"))
    close(moved.components, model.components)
    shares = moved.transform(other).var("time", ddof=1) / own.total_variance
    close(model.explained(other), shares)
    close(model.explained(DATA), model.explained_variance_ratio)


def test_new_means_skip_gaps():
    gappy = DATA.where(np.random.default_rng(0).random(DATA.shape) > 0.2)
    close(MODEL.recenter(gappy).mean, gappy.mean("time"))
    with refused("center=False"):
        spca.fit(DATA, 2, center=False, **SPLIT).recenter(DATA)


def regridded(data):
    """Rounded, in the other convention and in another order."""
    moved = data.assign_coords(
        lon=(data.lon + 180.001) % 360 - 180, lat=data.lat.astype(float) + 1e-3
    )
    return moved.assign_coords(lon=moved.lon.assign_attrs(data.lon.attrs)).sortby("lon")


def test_labels_may_be_rounded_turned_and_cover_more(here):
    part = DATA.isel(lat=slice(1, 6), lon=[7, 8, 0, 1])
    model = spca.fit(part, 3, area=regridded(1 + DATA[0].drop_vars("time") * 0), **SPLIT)
    regridded(DATA).to_netcdf("all.nc")
    close(model.transform("all.nc"), model.transform(part))
    with refused("labels along 'l.*differ"):
        model.transform(DATA.assign_coords(lat=DATA.lat + 3))
    with refused("labels along 'l.*differ"):
        spca.compress("all.nc", "c.zarr", model=model)


def test_files_on_such_grids_are_joined(here, caplog):
    regridded(DATA[:24, 1:]).to_netcdf("a.nc")
    DATA[24:].to_netcdf("b.nc")
    joined = spca.open("*.nc")
    close(joined, regridded(DATA[:, 1:]))
    assert "are cut" in caplog.text
    assert spca.fit(["a.nc", "b.nc"], 2, **SPLIT).n_samples == 48


def test_absent_features_are_filled_only_on_request():
    frame = sensors().drop(columns=["batch", "purity"])
    model, fewer = spca.fit(frame, 3), frame.drop(columns="sensor_2")
    with refused('transform missing="fill"'):
        model.transform(fewer)
    with refused('missing="fill" to estimate them, to transform'):
        model.transform(gappy := frame.assign(sensor_2=np.nan))
    close(scores := model.transform(fewer, missing="fill"), model.transform(gappy, missing="fill"))
    close(scores, model.transform(frame), 0.1)
    with refused("1 unknown"):
        model.transform(frame.rename(columns={"sensor_2": "sensor_two"}), missing="fill")


def test_a_saved_model_remembers_its_label_columns(here):
    sensors().to_csv("x.csv", index=False)
    spca.fit(table := spca.open("x.csv", labels=["batch", "purity"]), 2).save("m.zarr")
    model = spca.load("m.zarr")
    for data in ("x.csv", sensors(), sensors().drop(columns="batch")):
        close(model.transform(data), model.transform(table))
    assert isinstance(model.denoise(sensors()), pd.DataFrame)
    assert model.denoise(sensors()).batch.equals(sensors().batch)


def test_a_model_as_one_matrix_and_one_offset():
    model = spca.fit(DATA, 3, scale="std", area="coslat", **SPLIT)
    matrix, offset = model.as_affine(whiten=True)
    flat = np.nan_to_num(DATA.values.reshape(48, -1))
    close(flat @ matrix + offset, model.transform(DATA, whiten=True))
    for reason, options in {
        "time.month": {"center": "time.month"},
        "gaps": {"missing": "fill"},
    }.items():
        with refused(reason):
            spca.fit(DATA, 2, **SPLIT, **options).as_affine()
