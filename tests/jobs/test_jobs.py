import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca as spca
from tests.support import close, cube, field, low_rank, tree

pytestmark = pytest.mark.usefixtures("here")
JOB = """\
input: {path: cube.zarr, feature_dims: [band]}
fit:
  n_components: 3
  scale: std
outputs:
  model: out/model.zarr
  scores: {path: out/scores.nc, whiten: true}
"""


@pytest.fixture
def job():
    spca.write(cube(), "work/cube.zarr")
    Path("work/job.yaml").write_text(JOB)
    return Path("work/job.yaml")


def test_every_output_equals_its_python_call():
    data = cube().assign_coords(depth=(("y", "x"), cube().values[..., 0]))
    spca.write(data, "cube.zarr")
    outputs = {name: f"{name}.zarr" for name in ("model", "moments", "scores", "contributions")}
    outputs |= {
        "denoised": {"path": "denoised.zarr", "smooth": ["y", "x"]},
        "outliers": {"path": "outliers.zarr", "confidence": 0.9},
        "augmented": {"path": "augmented.zarr", "per": "y", "seed": 1, "value_range": [0, 100]},
        "regression": {"path": "regression.zarr", "y": "depth", "folds": 3},
        "compressed": {"path": "small.zarr", "max_error": "1%"},
        "data": {"path": "data.npy", "dtype": "float64"},
    }
    fit = {"n_components": 3, "feature_dims": "band"}
    spca.run({"input": "cube.zarr", "fit": fit, "outputs": outputs})
    model = spca.fit(data, **fit)
    close(spca.load("model.zarr").components, model.components)
    close(spca.load("moments.zarr").mean, model.mean)
    close(spca.open("scores.zarr"), model.transform(data), 1e-5)
    close(spca.open("denoised.zarr"), model.denoise(data, ("y", "x")), 1e-5)
    close(spca.open("contributions.zarr"), model.contributions(data), 1e-3)
    close(spca.open("outliers.zarr").t2_limit, model.outliers(data, 0.9).t2_limit)
    close(
        spca.open("augmented.zarr"),
        model.augment(data, per="y", seed=1, value_range=(0, 100)),
        1e-6,
    )
    close(
        spca.open("regression.zarr"),
        spca.regress(data, "depth", folds=3, **fit).predict(data),
        1e-5,
    )
    assert abs(spca.open("small.zarr") - data).max() <= 0.01 * np.ptp(data.values)
    assert np.array_equal(np.load("data.npy"), data)
    spca.run({"input": "scores.zarr", "model": "model.zarr", "outputs": {"restored": "back.zarr"}})
    close(spca.open("back.zarr"), model.denoise(data), 1e-5)
    spca.run({"input": "cube.zarr", "model": "moments.zarr", "fit": fit, "outputs": {"model": "m"}})
    close(spca.load("m").components, model.components)


def test_paths_follow_the_file_and_a_finished_job_does_nothing(here, job):
    assert spca.run(job).model.n_components == 3
    assert not list(Path("work").rglob("*.partial"))
    before = tree(here)
    assert "Nothing to do" in str(spca.run(job))
    assert tree(here) == before
    Path("work/out/scores.nc").unlink()
    assert [each["written"] for each in spca.run(job).outputs] == [False, True]


def test_a_changed_setting_or_input_is_noticed(job):
    spca.run(job)
    with pytest.raises(spca.StreamPCAError, match="have changed"):
        spca.run(job, set=["fit.n_components=2"])
    spca.write(cube(seed=1), "work/cube.zarr", overwrite=True)
    with pytest.raises(spca.StreamPCAError, match="have changed"):
        spca.run(job)
    spca.run(job, overwrite=True)
    close(spca.load("work/out/model.zarr").mean, cube(seed=1).mean(("y", "x")), 1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_components", "n_componets", r"job.yaml, line 3: fit.n_componets.*'n_components'"),
        ("outputs", "output", r"line 5: output:.*'outputs'"),
        ("scale: std", "scale: sd", r"line 4: fit.scale: .*'std'"),
        ("n_components: 3", "n_components: -1", "line 3: fit.n_components: -1 is not"),
        ("n_components: 3", "n_components: 99", "Ask for 20 or fewer"),
        ("whiten", "witen", "line 7: outputs.scores.witen.*'whiten'"),
        ("  scale: std", "  scale: std\n  scale: noise", "line 5.*duplicate"),
        ("  scale", "\tscale", "line 4.*tabs"),
        ("cube.zarr", "cub.zarr", "no file .*cub.zarr"),
        ("[band]", "[bands]", "Did you mean 'band'"),
        ("[band]", "[band], variable: radiant", "Did you mean 'radiance'"),
        ("scores.nc", "scores.xlsx", "end the name in"),
        ("out/scores.nc", "out/model.zarr", "would both write"),
        ("out/model.zarr", "cube.zarr", "the input"),
    ],
)
def test_a_wrong_job_names_its_fault_and_touches_nothing(here, job, old, new, message):
    job.write_text(JOB.replace(old, new))
    before = sorted(here.rglob("*"))
    with pytest.raises(spca.StreamPCAError, match=message):
        spca.run(job)
    assert sorted(here.rglob("*")) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_as_people_save_it(job, encoding):
    text = JOB.replace("std", "STD").replace(": 3", ': "3"') + "memory: 1.5 gb\n\n\n"
    job.write_bytes(f"---\n# mine\n{text}".replace("\n", "\r\n").encode(encoding))
    assert spca.run(job).model.made["settings"]["scale"] == "std"


def test_a_training_period_and_one_result_per_file():
    data = field()
    for year, part in data.groupby("time.year"):
        part.to_netcdf(f"sst-{year}.nc")
    Path("job.yaml").write_text(
        "input: {path: sst-*.nc, sample_dims: time}\n"
        "fit: {n_components: 2, weights: coslat, select: {time: {start: 2000, stop: 2001-12-31}}}\n"
        "outputs: {scores: 'out/{stem}.zarr'}\n"
    )
    spca.run("job.yaml")
    model = spca.fit(data[:24], 2, sample_dims="time", weights="coslat")
    assert sorted(os.listdir("out")) == [f"sst-{year}.zarr" for year in (2000, 2001, 2002)]
    xr.testing.assert_allclose(spca.open("out/sst-2002.zarr"), model.transform(data[24:]))


def test_a_target_column_is_no_feature():
    frame = pd.DataFrame(low_rank(60, 4), columns=list("abcd"))
    frame.assign(price=frame.a * 2 - frame.c).to_csv("in.csv", index=False)
    outputs = {"model": "m.zarr", "regression": {"path": "fit.parquet", "y": "price"}}
    assert spca.run({"input": "in.csv", "outputs": outputs}).model.mean.size == 4
    found = pd.read_parquet("fit.parquet")
    close(found.prediction, found.price, 1e-7)


def test_a_dry_run_tells_and_writes_nothing(job):
    told = spca.run(job, dry_run=True)
    assert all(word in str(told) for word in ("covariance", "passes", "peak memory", "scores.nc"))
    assert told.to_dict()["outputs"][1]["bytes"] == 24 * 24 * 3 * 4
    assert not Path("work/out").exists()


def test_outputs_record_what_made_them(job):
    spca.run(job)
    with xr.open_dataset("work/out/scores.nc") as scores:
        made = json.loads(scores.attrs["streampca"])
    assert made["version"] == spca.__version__
    assert made["input"][0].endswith("cube.zarr")
    assert made["settings"]["fit"]["scale"] == "std"


def test_under_a_saved_model_a_new_file_adds_only_its_own_results():
    spca.fit(field(), 2, sample_dims="time").save("model.zarr")
    outputs = {"compressed": {"path": "out/{stem}.zarr", "max_error": 0.1}}
    for number in range(2):
        field(seed=number).to_netcdf(f"{number}.nc")
        done = spca.run({"input": "*.nc", "model": "model.zarr", "outputs": outputs}).outputs
        assert [each["written"] for each in done] == [False] * number + [True]
        assert done[-1]["n_components"] == 2


def test_a_file_of_targets_follows_the_training_period():
    np.save("x.npy", values := low_rank(100, 3))
    np.save("y.npy", values[:, 0] + np.where(np.arange(100) < 50, 0, 1000))
    fit, outputs = (
        {"select": {"sample": {"stop": 50}}},
        {"regression": {"path": "p.npy", "y": "y.npy"}},
    )
    spca.run({"input": "x.npy", "fit": fit, "outputs": outputs})
    close(np.load("p.npy"), values[:, 0], 1e-6)


def test_the_image_behind_an_envi_header_is_watched():
    Path("a.hdr").write_text(
        "ENVI\nsamples = 4\nlines = 2\nbands = 2\ndata type = 1\ninterleave = bsq\n"
    )
    Path("a.img").write_bytes(bytes(16))
    spca.run(job := {"input": "a.hdr", "outputs": {"data": "out.zarr"}})
    Path("a.img").write_bytes(bytes(range(16)))
    with pytest.raises(spca.StreamPCAError, match="have changed"):
        spca.run(job)
