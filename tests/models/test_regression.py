"""Regressions that are saved, that have wide features, or that have a field as their target."""

import numpy as np
import pytest
import xarray as xr

import streampca as spca
from tests.support import SOLVERS, close, field, low_rank, refused, sensors


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("shape", [(53, 90), (103, 12)])
def test_the_wide_way_equals_that_of_the_moments(solver, shape):
    x, n = low_rank(*shape), shape[0]
    y = x[:, :2] + np.random.default_rng(1).normal(size=(n, 2))
    y[4, 0], x[9] = np.nan, np.nan
    options = {"n_components": 6, "sample_weights": np.arange(n) % 3}
    found, expected = (
        spca.regress(x, y, solver=each, **options) for each in (solver, "covariance")
    )
    close(found.cv_rmse, expected.cv_rmse, 1e-8)
    close(found.predict(x), expected.predict(x), 1e-5)


def test_a_masked_field_on_a_field(here):
    x, y = field(), field(seed=1) + field().mean("lon")
    y.name, y.attrs = "rain", {"units": "mm"}
    y[::-1].to_netcdf("y.nc")
    spca.regress(x, "y.nc", sample_dims="time", n_components=4).save("r.zarr")
    found, sea = spca.load("r.zarr"), y[0].notnull().values
    expected = spca.regress(x, y.values[:, sea], sample_dims="time", n_components=4)
    predicted = found.predict(x)
    close(found.cv_rmse, expected.cv_rmse)
    close(predicted.values[:, sea], expected.predict(x))
    assert (predicted.dims, predicted.units) == (y.dims, "mm")
    assert predicted.isnull().equals(y.isnull())
    assert found.coefficients.dims == ("target_lat", "target_lon", "lat", "lon")
    close(found.coefficients.values[sea], expected.coefficients)
    flat = spca.regress(x, y.values.reshape(36, -1), sample_dims="time", n_components=4)
    close(flat.predict(x), predicted.values.reshape(36, -1))


def test_a_variable_of_the_data_as_the_target():
    data = xr.Dataset({"sst": field(), "rain": 2 * field()})
    found = spca.regress(data, "rain", sample_dims="time", n_components=20)
    close(found.predict(data[["sst"]]), data.rain, 1e-3)


@pytest.mark.parametrize("y", ["purity", ["purity", "sensor_5"]])
def test_a_saved_regression_predicts_next_weeks_file(here, y):
    sensors().to_csv("old.csv", index=False)
    fitted = spca.regress(spca.open("old.csv", labels="batch"), y, scale="std")
    fitted.save("r.zarr")
    found = spca.load("r.zarr")
    sensors().drop(columns="purity").to_csv("new.csv", index=False)
    close(found.predict("new.csv"), fitted.predict("old.csv"))
    xr.testing.assert_identical(found.coefficients, fitted.coefficients)
    close(
        found.predict(sensors().drop(columns="sensor_3"), missing="fill"),
        found.predict(sensors()),
        0.1,
    )


def test_scattered_gaps_in_a_field_of_targets():
    y = field().where(np.random.default_rng(0).random((36, 7, 9)) > 0.2)
    with refused("scattered gaps"):
        spca.regress(low_rank(36, 3), y)


def test_targets_are_matched_by_their_dates_wherever_they_come_from(here):
    table = sensors().set_index("time").drop(columns="batch")
    x, y = table.drop(columns="purity"), table.purity[:5:-1]
    x.to_csv("x.csv")
    y.to_csv("y.csv")
    for data, target in ("x.csv", "y.csv"), ("x.csv", y), (x, y.to_xarray().rename(time="t")):
        found = spca.regress(data, target)
        assert found.model.n_samples == len(y) and found.cv_rmse[-1] < 1e-6
    outputs = {"regression": {"path": "p.npy", "y": "y.csv"}}
    spca.run({"input": "x.csv", "outputs": outputs})
    close(np.load("p.npy"), table.purity)
