"""Accuracy where float32 is weakest, one model from every solver, and memory on many threads."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import streampca as spca
from tests.support import SOLVERS, close, low_rank


def assert_eigenvalues(values, k):
    centred = values - values.mean(axis=0, dtype="f8")
    small = centred @ centred.T if len(values) < values.shape[1] else centred.T @ centred
    exact = np.linalg.eigvalsh(small)[::-1][:k] / (len(values) - 1)
    np.testing.assert_allclose(spca.fit(values, k).explained_variance, exact, rtol=1e-5)


@pytest.mark.parametrize(("n", "m", "first"), [(1000, 5000, 170), (70_000, 256, 40)])
def test_one_strong_pattern_over_a_flat_rest(n, m, first):
    rng, rank = np.random.default_rng(0), min(n - 1, m)
    left = rng.standard_normal((n, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((m, rank)))[0]
    sizes = np.r_[first, 1 + 1e-4 * rng.random(rank - 1)]
    assert_eigenvalues((left * sizes @ right.T).astype("f4"), 5)


@pytest.mark.parametrize(("share", "jitter"), [(0.3, 0), (0.3, 1e-6), (0.02, 0)])
def test_two_valued_columns(share, jitter):
    rng, n = np.random.default_rng(1), 300_000
    values, on = rng.standard_normal((n, 64), "f4") * 0.01, rng.random(n) < share
    for column in 1, 2, 3:
        values[:, column] = 0.7 * (on ^ (rng.random(n) < 0.004)) + jitter * rng.standard_normal(n)
    assert_eigenvalues(values, 3)


@pytest.mark.parametrize(("n", "m", "first"), [(2000, 60, 1), (400, 700, 1), (600, 200, 1e4)])
def test_every_solver_gives_the_same_limits(n, m, first):
    values = low_rank(n, m, 8, noise=1)
    values[:, 0] *= first
    whole = spca.fit(values).truncate(3)
    expected = whole.outliers(values[:1])
    for solver in SOLVERS:
        found = spca.fit(values, 3, solver=solver).outliers(values[:1])
        close(found.t2_limit, expected.t2_limit)
        close(found.q_limit, expected.q_limit, 0.005 if solver == "krylov" else 1e-6)


@pytest.mark.parametrize(
    ("n", "m", "masked"), [(500, 30, 0), (60, 200, 0), (90, 1100, 0), (150, 1100, 1040)]
)
def test_every_solver_gives_the_same_noise(n, m, masked):
    noise = np.random.default_rng(1).standard_normal((n, m)) * np.geomspace(0.1, 2, m)
    values = low_rank(n, m, noise=0) + noise
    values[:, :masked] = np.nan
    first, *others = (spca.fit(values, "auto", scale="noise", solver=each) for each in SOLVERS)
    for model in others:
        close(model.noise / first.noise, first.noise / first.noise, 1e-3)
        close(model.explained_variance, first.explained_variance, 1e-3)


DENOISE = "spca.denoise('in.zarr', 5, memory='500MB', **{})"


@pytest.mark.parametrize(
    "code",
    [
        f"spca.write({DENOISE.format({})}, 'out.parquet')",
        f"spca.write({DENOISE.format({'missing': 'fill'})}, 'out.nc')",
        "spca.run('job.yaml')",
    ],
    ids=["parquet", "fill", "job"],
)
def test_memory_holds_on_64_threads(here, code):
    values = np.tile(low_rank(30_000, 100, 5).astype("f4"), (8, 1))
    values[::97, 3] = np.nan if "fill" in code else values[::97, 3]
    zarr.create_array("in.zarr", data=values, chunks=(30_000, 100), compressors=None)
    outputs = {name: f"{name}.zarr" for name in ("scores", "outliers", "compressed")}
    job = {"input": "in.zarr", "fit": {"n_components": 5}, "outputs": outputs, "memory": "500MB"}
    Path("job.yaml").write_text(json.dumps(job))
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    line = [sys.executable, "-c", f"import streampca as spca; {code}; {peak}"]
    said = subprocess.check_output(line, env={**os.environ, "DASK_NUM_WORKERS": "64"})
    assert int(said) * 1024 <= 500e6
