"""Noise, automatic rank, smoothing, outliers and augmentation."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import streampca as spca
from tests.support import SOLVERS, B, close, cube, low_rank


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def spiked(seed, rank):
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.standard_normal((50, 3)))[0].T[:rank]
    return rng.standard_normal((2000, 50)) + 5 * rng.standard_normal((2000, rank)) @ directions


@pytest.mark.parametrize("scale", [None, "noise"])
@pytest.mark.parametrize("rank", [0, 3])
def test_auto_finds_the_rank(rank, scale):
    found = [spca.fit(spiked(seed, rank), "auto", scale=scale).n_components for seed in range(100)]
    assert found.count(rank) >= 97


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [None, "noise"])
@pytest.mark.parametrize("shape", [(300, 40), (60, 400)])
def test_auto_works_for_every_solver_and_shape(solver, scale, shape):
    model = spca.fit(low_rank(*shape, noise=0.5), "auto", scale=scale, solver=solver)
    assert model.n_components == 3
    close(np.median(model.noise), 0.5, 0.05)


def test_pure_noise_comes_back_unchanged_with_a_word_why(caplog):
    assert np.array_equal(spca.denoise(spiked(0, 0)), spiked(0, 0))
    assert "noise=" in caplog.text and "n_components" in caplog.text


@pytest.mark.parametrize("shape", [(500, 20), (30, 600), (500, 5)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("rank", [1, 3])
def test_noise_free_data_is_left_alone(shape, dtype, rank):
    values = low_rank(*shape, rank, noise=0).astype(dtype)
    assert spca.fit(values, "auto").n_components == rank
    assert spca.fit(values, "auto", scale="noise").n_components == rank
    close(spca.denoise(values), values, 1e-5)


def test_each_features_noise_is_found_beside_constants_and_copies(here):
    rng, clean = np.random.default_rng(1), low_rank(5000, 30, noise=0)
    deviations = np.geomspace(0.1, 2, 30)
    noisy = clean + deviations * rng.standard_normal(clean.shape)
    odd = np.column_stack([noisy, noisy[:, 20], np.full(5000, 7.0)])
    model = spca.fit(odd, "auto", scale="noise")
    assert model.n_components == 3
    np.testing.assert_allclose(model.noise, [*deviations, deviations[20], 0], rtol=0.15)
    model.save("m.zarr")
    assert np.array_equal(spca.load("m.zarr").denoise(odd), model.denoise(odd))
    best = min(rms(spca.denoise(noisy, k) - clean) for k in range(1, 8))
    assert rms(model.denoise(odd)[:, :30] - clean) < 0.5 * best


def test_a_sensor_that_drifts_on_its_own_survives():
    drift = np.sin(np.linspace(0, 7, 3000))
    values = np.column_stack(
        [low_rank(3000, 12, noise=0.3), drift + np.random.default_rng(5).normal(0, 0.02, 3000)]
    )
    for data in values, da.from_array(values, (70, 13)):
        assert rms(np.asarray(spca.denoise(data))[:, -1] - drift) < 0.03


def patches(side):
    y, x = np.ogrid[:side, :side]
    maps = np.stack([(y // 23 + x // 31) % 2, np.sin(y / 15) * np.cos(x / 11)], axis=-1)
    clean = maps @ np.random.default_rng(0).standard_normal((2, 8))
    return clean, clean + np.random.default_rng(1).normal(0, 0.7, clean.shape)


def test_smoothing_helps_keeps_edges_and_has_no_seams():
    clean, noisy = patches(780)
    noisy[300:330, 370:405] = np.nan
    data = xr.DataArray(noisy, dims=("y", "x", "band")).chunk(y=77, x=101)
    model = spca.fit(data, "auto", scale="noise", feature_dims="band")
    smoothed = model.denoise(data, smooth=("y", "x")).values
    assert np.array_equal(np.isnan(smoothed), np.isnan(noisy))
    plain = model.denoise(noisy) - clean
    assert rms(smoothed - clean) < 0.4 * rms(plain)
    assert rms((smoothed - clean)[22::23]) < 0.6 * rms(plain)
    # A crop that is filtered in one block agrees, away from its own border, across the seams.
    close(
        model.denoise(noisy[288:500, 288:500], smooth=(0, 1))[32:-32, 32:-32],
        smoothed[320:468, 320:468],
        1e-6,
    )


def test_smoothing_along_time():
    clean = np.outer(np.sin(np.arange(20_000) / 60), np.arange(1, 7))
    data = xr.DataArray(
        clean + np.random.default_rng(0).normal(0, 1, clean.shape), dims=("time", "sensor")
    )
    assert rms(spca.denoise(data.chunk(time=999), smooth="time") - clean) < 0.5 * rms(
        spca.denoise(data) - clean
    )
    with pytest.raises(spca.StreamPCAError, match="sample dimensions"):
        spca.denoise(data, smooth="sensor")


def test_reduced_samples_keep_the_scatter():
    reduced = spca.fit(B + 7).reduce_samples().values
    close(reduced.T @ reduced, B.T @ B)
    close(spca.fit(B, 1).reduce_samples(), [[0.8 * 200**0.5, 0.6 * 200**0.5]])


def test_t2_and_q():
    model = spca.fit(B, 1)
    found = model.outliers(da.from_array(B, 2))
    assert found.q.chunks
    close(found.t2, [1.5, 1.5, 0, 0])
    close(found.q, [0, 0, 25, 25])
    close(model.contributions(B), [[0, 0], [0, 0], [9, 16], [9, 16]])


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_limits_hold_their_confidence_and_contributions_name_the_cause(solver):
    values = low_rank(21_000, 15, noise=0.5)
    model, later = spca.fit(values[:1000], 3, scale="std", solver=solver), values[1000:]
    found = model.outliers(later, 0.95)
    assert 0.015 < (found.t2 > found.t2_limit).mean() < 0.035
    assert 0.015 < (found.q > found.q_limit).mean() < 0.035
    assert 0.04 < found.alarm.mean() < 0.06
    later[7, 4] += 15
    assert model.outliers(later).alarm[7]
    assert model.contributions(later)[7].argmax() == 4


def test_augment_follows_the_formula_under_any_chunks():
    images = np.random.default_rng(0).integers(60, 200, (40, 6, 5, 3), np.uint8)
    model = spca.fit(images)
    result = model.augment(images, 2, per=0, seed=3)
    draws = np.random.default_rng(3).normal(0, 2, (40, 3))
    shifts = 255 * (draws * model.explained_variance.values / 255**2) @ model.components.values
    assert result.dtype == np.uint8
    assert np.abs(result - np.clip(images + shifts[:, None, None], 0, 255)).max() <= 0.501
    np.testing.assert_array_equal(
        model.augment(da.from_array(images, (7, 4, 2, 1)), 2, per=0, seed=3), result
    )
    unit = spca.fit(images / 255).augment(images / 255, 2, per=None, seed=3)
    close(255 * unit, images + shifts[0])
    assert set(np.unique(model.augment(images, 1e6, per=0, seed=0))) == {0, 255}


def test_augment_needs_the_range_of_other_floats():
    model = spca.fit(data := cube(), feature_dims="band")
    with pytest.raises(spca.StreamPCAError, match="value_range"):
        model.augment(data, per="y")
    shift = model.augment(data, per="y", value_range=(0, 100), seed=1) - data
    assert shift.std("x").max() < 1e-4 < shift.std("y").min()


@pytest.mark.parametrize("unit", [1e25, 1e-25])
def test_squares_of_float32_do_not_overflow(unit):
    values = (B * unit).astype("f4")
    found = spca.fit(values, 1).outliers(values)
    close(found.t2, [1.5, 1.5, 0, 0], 1e-6)
    close(found.q / unit**2, [0, 0, 25, 25], 1e-6)
