"""Trends, rotation, coupled patterns and saved regressions through jobs and commands."""

import matplotlib.image
import numpy as np
import pandas as pd
import xarray as xr
from typer.testing import CliRunner

import streampca as spca
from streampca.cli import app
from tests.support import close, example_files, field, refused, sensors

FIT = {"n_components": 3, "sample_dims": "time", "detrend": "time", "area": "coslat"}


def typed(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_job_from_files_to_rotated_maps_and_another_run(here):
    example_files()
    outputs = {"model": "m.zarr", "patterns": "p.nc", "figure": "f.png", "scores": "s.nc"}
    job = {"input": "sst-*.nc", "fit": {**FIT, "rotate": "promax", "power": 3}, "outputs": outputs}
    assert spca.run(job, dry_run=True).passes == 2
    spca.run(job)
    expected = spca.fit(field(), **FIT).rotate("promax", 3)
    close(xr.load_dataset("p.nc").patterns, expected.patterns, 1e-6)
    close(spca.open("s.nc"), expected.transform(field()), 1e-6)
    assert matplotlib.image.imread("f.png").std() > 0
    assert "Nothing to do" in str(spca.run(job))

    (other := (field(seed=1) + 5).isel(lon=slice(1, None))).to_netcdf("run.nc")
    typed("transform run.nc t.nc --model m.zarr --recenter --missing fill --dry-run")
    typed("transform run.nc t.nc --model m.zarr --recenter --missing fill")
    close(spca.open("t.nc"), expected.recenter(other).transform(other, missing="fill"), 1e-6)
    spca.run({"input": "sst-*.nc", "model": "m.zarr", "outputs": {"explained": "e.nc"}})
    close(xr.load_dataarray("e.nc"), expected.explained_variance_ratio, 1e-6)


def test_regress_and_predict(here):
    example_files()
    typed("regress sensors.csv r.zarr --y purity --labels batch --dry-run")
    assert "cv_rmse" in typed("regress sensors.csv r.zarr --y purity --labels batch")
    sensors().drop(columns="purity").to_csv("new.csv", index=False)
    typed("predict new.csv p.parquet --model r.zarr")
    found = pd.read_parquet("p.parquet")
    close(found.prediction, sensors().purity)
    assert found.batch.equals(sensors().batch)
    assert "Regression" in typed("info r.zarr")
    typed("fit sensors.csv m.zarr --labels batch")
    with refused("no regression"):
        typed("predict sensors.csv q.parquet --model m.zarr")


def test_a_field_as_the_target_of_a_job(here):
    field().to_netcdf("x.nc")
    (2 * field()).to_netcdf("y.nc")
    typed("regress x.nc r.zarr --y y.nc --sample-dims time -k 20")
    typed("predict x.nc p.nc --model r.zarr")
    close(spca.open("p.nc"), 2 * field(), 1e-3)


def test_coupled_patterns(here):
    x, y = field(), field(seed=1)[2:, 3:, :4]
    x.to_netcdf("x.nc")
    y.to_netcdf("y.nc")
    line = "cca x.nc y.nc c.nc -k 2 --n-leading 3 --sample-dims time --save c.zarr"
    typed(f"{line} --dry-run")
    typed(line)
    expected, found = spca.cca(x, y, 2, n_leading=3, sample_dims="time"), xr.load_dataset("c.nc")
    close(found.y_patterns, expected.patterns[1])
    close(found.x_scores, expected.transform(x))
    assert found.y_scores.dims == ("y_time", "component")
    typed("cca x.nc y.nc again.nc --model c.zarr")
    close(xr.load_dataset("again.nc").y_scores, found.y_scores)
    (y + np.arange(4)).to_netcdf("y.nc")
    with refused("changed"):
        typed(line)
