"""What many tests share: small inputs with known answers, the oracle, and ways to count reads."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca as spca
from streampca.engine.summaries import SummaryFold, summary_work
from streampca.io.scenes import scenes_of
from streampca.models.solve import plan_fit
from streampca.models.training import training_matrix
from streampca.options import FitOptions
from streampca.solvers.planner import solvers

ROOT = Path(__file__).parents[1]
B = np.array([[8.0, 6], [-8, -6], [-3, 4], [3, -4]])
B_VARIANCE = [200 / 3, 50 / 3]
B_COMPONENTS = [[0.8, 0.6], [-0.6, 0.8]]
B_SCORES = np.array([[10.0, 0], [-10, 0], [0, 5], [0, -5]])
SOLVERS = list(solvers())


def close(actual, expected, tolerance=1e-9):
    expected = np.asarray(expected, float)
    size = np.nanmax(np.abs(expected), initial=0) or 1
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance * size)


def is_b(model, unit=1, tolerance=1e-9):
    close(model.explained_variance[:2] / unit**2, B_VARIANCE, tolerance)
    close(model.explained_variance_ratio[:2], [0.8, 0.2], tolerance)


def centred(values):
    values = np.asarray(values, np.float64)
    values = values - values[0]
    return values - values.mean(axis=0)


def assert_exact(model, values, scale=None):
    """The promise: eigenvalues, orthonormality and residuals against a float64 SVD."""
    z = centred(values)
    if scale:
        z = z / np.where(z.any(axis=0), z.std(axis=0, ddof=1), 1)
    exact = np.linalg.svd(z, compute_uv=False) ** 2 / (len(z) - 1)
    found = np.asarray(model.explained_variance)
    vectors = np.asarray(model.components).reshape(len(found), -1)
    assert (
        np.abs(found - exact[: len(found)]) <= 1e-5 * exact[: len(found)] + 1e-13 * exact[0]
    ).all()
    close(vectors @ vectors.T, np.eye(len(found)), 1e-10)
    residuals = (z @ vectors.T).T @ z / (len(z) - 1) - found[:, None] * vectors
    assert np.linalg.norm(residuals, axis=1).max() <= 1e-5 * exact[0]


def low_rank(n, m, rank=3, noise=0.1, seed=0, offset=50):
    rng = np.random.default_rng(seed)
    signal = (
        rng.standard_normal((n, rank))
        * (3 * 0.7 ** np.arange(rank))
        @ rng.standard_normal((rank, m))
    )
    return offset + signal + noise * rng.standard_normal((n, m))


def field(steps=36, seed=0):
    """A monthly field with units, a seasonal cycle and a land mask."""
    values = low_rank(steps, 7 * 9, seed=seed, offset=280).reshape(steps, 7, 9)
    values += 5 * np.sin(np.arange(steps) * np.pi / 6)[:, None, None]
    values[:, 1:3, 2:5] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=steps, freq="MS", unit="ns"),
        "lat": ("lat", np.linspace(-90, 90, 7, dtype="f4"), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(9) * 40.0, {"units": "degrees_east"}),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def cube(side=24, bands=20, seed=0):
    values = low_rank(side * side, bands, seed=seed).reshape(side, side, bands).astype("f4")
    coords = {"band": ("band", np.linspace(400, 900, bands), {"units": "nm"})}
    return xr.DataArray(values, coords, ("y", "x", "band"), "radiance", {"units": "W"})


def fit_graph(path, k):
    """The tasks of a fit's only pass."""
    options = FitOptions(n_components=k)
    training = training_matrix(scenes_of(path, options), options)
    setting, plan = plan_fit(training, options)
    return summary_work(training.matrix, plan.steps[0], SummaryFold(setting.problem.recipe())).graph


class Opens:
    """Counts how often each file under a folder is opened, by any library in this process."""

    watching = None

    def __init__(self, folder):
        self.folder, self.counts = str(folder), Counter()

    def __enter__(self):
        Opens.watching = self
        return self.counts

    def __exit__(self, *_):
        Opens.watching = None


def _audit(event, arguments):
    if event == "open" and (opens := Opens.watching) and str(arguments[0]).startswith(opens.folder):
        opens.counts[str(arguments[0])] += 1


sys.addaudithook(_audit)


def command(*arguments, **options):
    line = [sys.executable, "-m", "streampca", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


def tree(folder):
    """Every file under a folder, with its bytes."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def sensors(rows=200):
    frame = pd.DataFrame(low_rank(rows, 6), columns=[f"sensor_{number}" for number in range(6)])
    times = pd.date_range("2024-01-01", periods=rows, freq="min")
    return frame.assign(time=times, batch=np.arange(rows), purity=frame.sensor_0 - frame.sensor_1)


def example_files():
    """The inputs that the example jobs and the docs name, in the current folder."""
    spca.write(cube(), "scene.zarr")
    for year, part in field().groupby("time.year"):
        part.to_netcdf(f"sst-{year}.nc")
    sensors().to_csv("sensors.csv", index=False)


def refused(match):
    return pytest.raises(spca.StreamPCAError, match=match)


def same(actual, expected, rtol=1e-6):
    """Equal values and equal gaps. `expected` may be masked."""
    expected = np.ma.filled(np.ma.asarray(expected).astype(float), np.nan)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=rtol, atol=rtol)


def cut_short(path, count=200):
    Path(path).write_bytes(Path(path).read_bytes()[:-count])
