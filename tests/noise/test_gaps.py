"""`fill`, and the scores of samples that have gaps."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.ndimage import gaussian_filter

import streampca as spca
from tests.benchmarks import noises
from tests.benchmarks.noise import dineof
from tests.noise.scenes import mse
from tests.support import SOLVERS, close, low_rank


def with_gaps(values, share, seed=1):
    return np.where(np.random.default_rng(seed).random(values.shape) < share, np.nan, values)


def weather(times=50):
    """A few large patterns, over much that is small."""
    rng = np.random.default_rng(0)
    patterns = 20 * gaussian_filter(rng.normal(size=(4, 20, 30)), (0, 6, 6))
    small = 2 * gaussian_filter(rng.normal(size=(times, 20, 30)), (0, 2, 2))
    return 280 + np.tensordot(rng.normal(size=(times, 4)), patterns, 1) + small


@pytest.mark.parametrize("shape", [(600, 20), (40, 500)], ids=["tall", "wide"])
def test_fill_finds_the_count_and_keeps_what_was_observed(shape):
    truth = low_rank(*shape, noise=0.1)
    gappy = with_gaps(truth, 0.3)
    gappy[5], gappy[:, 7] = np.nan, np.nan
    filled, seen = spca.fill(gappy), ~np.isnan(gappy)
    assert np.array_equal(filled[seen], truth[seen])
    assert np.isnan(filled).sum() == sum(shape) - 1
    assert mse(filled[~seen], truth[~seen]) < 0.13**2
    assert spca.fit(gappy, "auto", missing="fill").n_components == 3


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 20), (30, 200)], ids=["tall", "wide"])
def test_any_solver_and_chunking_fill_alike(shape, solver):
    gappy = with_gaps(low_rank(*shape, noise=0.3), 0.2)
    close(spca.fill(da.from_array(gappy, (17, 9)), 3, solver=solver), spca.fill(gappy, 3), 1e-5)


def test_clouds_are_filled_better_than_by_dineof():
    field = weather()
    gappy = np.where(noises.clouds(field.shape, 0.5), np.nan, field).reshape(50, -1)
    gaps, truth = np.isnan(gappy), field.reshape(50, -1)
    assert np.sqrt(mse(spca.fill(gappy)[gaps], truth[gaps])) < dineof(gappy, truth)


def test_a_model_of_whole_samples_fills_clouds_better_than_least_squares():
    field = weather(150).reshape(150, -1)
    model, new = spca.fit(field[:100], 12), field[100:]
    gaps = noises.clouds((50, 20, 30), 0.6).reshape(50, -1)
    axes, mean = model.components.values.T, model.mean.values
    plain = [
        axes @ np.linalg.lstsq(axes[~x], (row - mean)[~x])[0] + mean for row, x in zip(new, gaps)
    ]
    ours = model.fill(np.where(gaps, np.nan, new))
    assert mse(ours[gaps], new[gaps]) < 0.5 * mse(np.array(plain)[gaps], new[gaps])


def test_scattered_gaps_do_not_shrink_the_scores():
    values = low_rank(200, 3000, noise=3)
    model = spca.fit(values[:150], 3, missing="fill")
    whole, gappy = model.transform(values[150:]), model.transform(with_gaps(values[150:], 0.8))
    assert abs((whole * gappy).sum() / (whole**2).sum() - 1) < 0.02


def test_estimates_stay_in_the_range_of_the_data(here):
    gappy = np.maximum(with_gaps(low_rank(500, 12, offset=0), 0.4), 0)
    spca.fit(gappy, "auto", missing="fill").save("model.zarr")
    assert spca.load("model.zarr").fill(gappy).min() == 0
    warmer = low_rank(500, 12, offset=0)
    model = spca.fit(with_gaps(warmer, 0.2), 3, missing="fill")
    assert mse(model.fill(with_gaps(30 * warmer, 0.2)), 30 * warmer) < 3**2


def test_a_frame_in_mixed_units_and_groups():
    truth = low_rank(600, 10, noise=0.1) * np.geomspace(1, 1e6, 10)
    frame = pd.DataFrame(with_gaps(truth, 0.1), columns=list("abcdefghij"))
    error = (spca.fill(frame, scale="std") - truth) / truth.std(axis=0)
    assert list(error.columns) == list(frame.columns) and np.sqrt(mse(error, 0)) < 0.05
    seasons = np.arange(600) % 4
    shifted = low_rank(600, 10) + 30 * np.random.default_rng(0).normal(size=(4, 10))[seasons]
    data = xr.DataArray(with_gaps(shifted, 0.1), {"season": ("time", seasons)}, ("time", "site"))
    assert mse(spca.fill(data, center="season"), shifted) < 0.01


@pytest.mark.parametrize("k", [3, 12])
def test_a_fit_with_gaps_raises_few_false_alarms(k):
    values = low_rank(5000, 30, noise=0.5)
    model = spca.fit(with_gaps(values[:1000], 0.25), k, missing="fill")
    assert model.outliers(values[1000:]).alarm.mean() < 0.02


def test_samples_of_no_weight_may_hold_anything():
    gappy, weights = with_gaps(low_rank(300, 10), 0.1), np.arange(300) > 1
    gappy[0], gappy[1] = np.inf, -9999
    model = spca.fit(gappy, 3, missing="fill", sample_weights=weights)
    close(model.components, spca.fit(gappy[2:], 3, missing="fill").components, 1e-3)
    assert model.limits.min() > 0


def test_data_with_next_to_nothing_in_it():
    with pytest.raises(spca.StreamPCAError, match="constant"):
        spca.fill(with_gaps(np.ones((50, 4)), 0.1))
    masked = np.full((400_000, 3), np.nan)
    masked[:30] = with_gaps(low_rank(30, 3, rank=1, noise=0.01), 0.05)
    assert mse(spca.fill(masked)[:30], low_rank(30, 3, rank=1, noise=0.01)) < 0.01


def test_a_pilot_serves_data_that_is_larger():
    truth = low_rank(60_000, 16, noise=0.1).astype("f4")
    for values in truth, np.ascontiguousarray(truth.T):
        gappy = with_gaps(values, 0.2)
        gaps = np.isnan(gappy)
        assert mse(spca.fill(gappy)[gaps], values[gaps]) < 0.14**2


def test_a_job_fills_wide_data_in_panels(here):
    gappy = with_gaps(low_rank(40, 20_000), 0.2)
    zarr.create_array("in.zarr", data=gappy, chunks=(40, 1000))
    spca.run({"input": "in.zarr", "outputs": {"filled": "out.zarr", "model": "model.zarr"}})
    close(spca.open("out.zarr"), spca.fill(gappy), 1e-6)
    in_panels = replace(spca.load("model.zarr"), memory=10**6).fill("in.zarr")
    assert in_panels.data.numblocks[1] > 1
    close(in_panels, spca.open("out.zarr"), 1e-6)
