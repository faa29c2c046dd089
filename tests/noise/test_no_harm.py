"""Denoising never makes data worse, and `noise=` says what the data cannot."""

import numpy as np
import pandas as pd
import pytest

import streampca as spca
from tests.benchmarks import noises
from tests.noise.scenes import any_data, harm, mixed_cube, mse
from tests.support import close, low_rank

CLEAN = mixed_cube()


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_no_harm(first):
    for seed in range(first, first + 20):
        clean, noisy, about = any_data(seed)
        model = spca.fit(noisy, "auto", scale="noise")
        for smooth in None, tuple(range(noisy.ndim - 1)):
            assert harm(clean, noisy, model.denoise(noisy, smooth)) <= 1, f"{seed}: {about}"


def test_a_column_of_its_own_stays_but_a_band_of_pure_noise_goes(caplog):
    rng = np.random.default_rng(0)
    table = low_rank(3000, 30, noise=0.3)
    table[:, 12] = rng.normal(0, 5, 3000)
    found = spca.denoise(table)
    assert np.array_equal(found[:, 12], table[:, 12]) and "feature=12" in caplog.text
    assert np.std(found[:, 11] - table[:, 11]) > 0.2
    cube = CLEAN + rng.normal(0, 0.02, CLEAN.shape)
    cube[..., 12] = rng.normal(0, 0.2, CLEAN.shape[:2])
    assert spca.denoise(cube)[..., 12].std() < 0.02


@pytest.mark.parametrize("beside_spikes", [False, True])
@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("width", [0.4, 2, 10])
@pytest.mark.parametrize("height", [0.4, -0.4])
def test_ten_pixels_of_a_rare_material_keep_their_contrast(height, width, scattered, beside_spikes):
    rng, contrast = (
        np.random.default_rng(0),
        height * np.exp(-(((np.arange(48) - 20) / width) ** 2) / 2),
    )
    where = (
        (rng.integers(0, 64, 10), np.arange(10) * 7)
        if scattered
        else (np.arange(10) // 5, np.arange(10) % 5)
    )
    noisy = (
        CLEAN
        + rng.normal(0, 0.02, CLEAN.shape)
        + beside_spikes * noises.spikes(rng, CLEAN.shape, 3e-4)
    )
    noisy[where] += contrast
    for smooth in None, (0, 1):
        kept = (
            (spca.denoise(noisy, smooth=smooth) - CLEAN)[where] @ contrast / (contrast @ contrast)
        )
        assert 0.9 < kept.mean() < 1.1


def test_a_faint_rare_material_is_not_shrunk_with_its_component():
    clean, peak = low_rank(2500, 40, noise=0), 10 * np.exp(-((np.arange(40) - 20) ** 2) / 4.5)
    noisy = clean + np.random.default_rng(1).normal(size=clean.shape)
    noisy[:10] += peak
    assert ((spca.denoise(noisy) - clean)[:10] @ peak).mean() > 0.9 * peak @ peak


@pytest.mark.parametrize("rank", [1, 8])
def test_offsets_of_columns_that_features_share_are_signal(rank):
    rng = np.random.default_rng(0)
    clean = CLEAN + 0.1 * rng.normal(size=(72, rank)) @ rng.normal(size=(rank, 48))
    noisy = clean + rng.normal(0, 0.02, clean.shape)
    assert mse(spca.denoise(noisy), clean) < 0.4 * 0.02**2


def test_samples_with_a_fixed_sum_are_denoised():
    clean, noisy = (
        x - x.mean(axis=1, keepdims=True) for x in (low_rank(2500, 40, noise=0), low_rank(2500, 40))
    )
    assert mse(spca.denoise(noisy), clean) < 0.15 * mse(noisy, clean)


def test_counts_of_a_very_wide_range():
    clean = 0.3 * np.exp(0.25 * low_rank(2500, 40, noise=0, offset=0))
    counts = np.random.default_rng(0).poisson(clean)
    found = spca.denoise(counts)
    assert mse(found, clean) < mse(counts, clean) and abs(found.sum() / counts.sum() - 1) < 0.01


def test_known_noise_denoises_what_has_too_few_features():
    rng, deviations = np.random.default_rng(0), np.array([0.1, 0.2, 0.05, 0.1])
    clean = CLEAN[..., [0, 2, 20, 22]]
    noisy = clean + deviations * rng.normal(size=clean.shape)
    assert np.array_equal(spca.denoise(noisy), noisy)
    dark = spca.moments(7 + deviations * rng.normal(size=(5000, 4)))
    for noise in deviations, dark:
        model = spca.fit(noisy, "auto", noise=noise)
        close(model.noise, deviations, 0.03)
        assert model.noise_model.given and mse(model.denoise(noisy), clean) < 0.5 * mse(
            noisy, clean
        )
    counts = rng.poisson(20 * clean)
    assert mse(spca.denoise(counts, noise="Poisson"), 20 * clean) < 0.7 * mse(counts, 20 * clean)


def test_one_deviation_sets_the_count_and_leaves_the_units():
    values = low_rank(2000, 20, noise=0.5)
    model = spca.fit(values, "auto", noise=0.5)
    close(model.explained_variance, spca.fit(values, 3).explained_variance)
    assert spca.fit(values, "auto", noise=0.2).n_components == 20


def test_a_dark_scan_gives_what_neighbours_share():
    rng = np.random.default_rng(0)
    noisy = CLEAN + 0.05 * noises.gaussian(rng, CLEAN.shape, band_blur=2.5)
    dark = spca.moments(0.05 * noises.gaussian(rng, CLEAN.shape, band_blur=2.5))
    model = spca.fit(noisy, "auto", noise=dark)
    assert model.noise_model.feature_correlation > 0.9
    assert mse(model.denoise(noisy), CLEAN) < 0.7 * mse(noisy, CLEAN)


@pytest.mark.parametrize(
    ("noise", "cause"),
    [
        (-1, "not negative"),
        ([1, 2], "shape"),
        ({"a": 1}, "no value for 2"),
        ({"x": 1}, "no feature 'x'"),
        ("poisson", "mean of 0 or less"),
        ("gauss", "gauss"),
        (spca.moments(np.eye(4)), "other features"),
    ],
)
def test_noise_that_cannot_be_is_refused(noise, cause):
    table = pd.DataFrame(low_rank(50, 3, offset=-9), columns=list("abc"))
    with pytest.raises(spca.StreamPCAError, match=cause):
        spca.denoise(table, noise=noise)


def test_a_job_takes_noise_as_a_number_a_word_or_a_file(here):
    counts = np.random.default_rng(0).poisson(20 * CLEAN[..., :4])
    np.save("in.npy", counts), np.save("each.npy", each := np.array([3.0, 3.5, 3.0, 4.0]))
    (dark := spca.moments(np.random.default_rng(1).normal(0, 3, (500, 4)))).save("dark.zarr")
    for text, noise in {"3": 3, "poisson": "poisson", "each.npy": each, "dark.zarr": dark}.items():
        job = {"input": "in.npy", "outputs": {"denoised": "out.npy"}}
        spca.run(job, set=["fit.n_components=auto", f"fit.noise={text}"], overwrite=True)
        close(np.load("out.npy"), spca.fit(counts, "auto", noise=noise).denoise(counts))


@pytest.mark.parametrize(("n", "m"), [(200, 50), (300, 200), (5000, 100)])
@pytest.mark.parametrize("k", [1, 3, 20, 0.99])
def test_new_samples_raise_one_alarm_in_a_hundred(n, m, k):
    from tests.benchmarks.noise import alarm_rate

    assert 0.005 < alarm_rate(n, m, k, fits=5) < 0.02
