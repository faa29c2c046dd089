import json
import os
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import streampca as spca
from streampca.cli import app
from tests.support import ROOT, close, command, cube

pytestmark = pytest.mark.usefixtures("here")


def said(line):
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def test_the_shorthands_equal_the_python_calls():
    spca.write(data := cube(), "in.zarr")
    model = spca.fit(data, 3, feature_dims="band")
    assert "3 components" in said("fit in.zarr model.zarr -k 3 --feature-dims band")
    said("transform in.zarr scores.npy --model model.zarr --whiten")
    close(np.load("scores.npy"), model.transform(data, whiten=True), 1e-5)
    said("transform in.zarr two.npy --model model.zarr -k 2")
    close(np.load("two.npy"), model.transform(data)[..., :2], 1e-5)
    with pytest.raises(spca.StreamPCAError, match="fitted already, so scale"):
        said("transform in.zarr no.npy --model model.zarr --scale std")
    said("denoise in.zarr clean.nc --feature-dims band")
    close(spca.open("clean.nc"), spca.denoise(data, feature_dims="band"), 1e-6)
    said("denoise in.zarr known.nc --feature-dims band --noise 0.2")
    close(spca.open("known.nc"), spca.denoise(data, feature_dims="band", noise=0.2), 1e-6)
    spca.write(gappy := data.where(data < data.quantile(0.99).item()), "gappy.nc")
    said("fill gappy.nc filled.nc --feature-dims band")
    close(spca.open("filled.nc"), spca.fill(gappy, feature_dims="band"), 1e-6)
    said("compress in.zarr few.zarr -k 3 --feature-dims band")
    close(spca.open("few.zarr"), model.denoise(data), 1e-6)
    summary = json.loads(
        said("compress in.zarr small.zarr --max-error 0.1 --feature-dims band --json")
    )
    said("decompress small.zarr back.npy")
    error = np.abs(np.load("back.npy") - data.values).max()
    assert summary["outputs"][0]["max_error"] == pytest.approx(error)
    facts = json.loads(said("info small.zarr --json"))
    assert (facts["variables"]["radiance"]["bound"], facts["max_error"]) == pytest.approx(
        (0.1, error)
    )
    assert all(word in said("info small.zarr") for word in ("y 24", "ratio", "bound", "max error"))
    assert "cumulative" in said("info model.zarr")


def test_the_schema_accepts_the_examples_and_refuses_a_misspelling():
    schema = json.loads(said("schema"))
    for path in (ROOT / "configs").iterdir():
        jsonschema.validate(job := YAML(typ="safe", pure=True).load(path), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**job, "fit": {"n_componets": 3}}, schema)


def test_an_error_is_one_message_and_a_status():
    Path("job.yaml").write_text("input: absent.npy\noutputs: {model: out/model.zarr}")
    result = command("run", "job.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: There is no file") and result.stderr.count("\n") == 1
    assert os.listdir() == ["job.yaml"]


def test_the_demo_finds_its_materials():
    text = said("demo")
    assert "Model: 5 components" in text  # Six shares that add up to one.
    before, after = text.split("error from ")[1].split()[:3:2]
    assert float(after) < float(before) / 4
    assert Path("streampca-demo/out/report.html").exists()
