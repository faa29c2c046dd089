"""Each kind of noise is found where it is, and only there, and is removed."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import streampca as spca
from tests.benchmarks import noises
from tests.benchmarks.noise import keenan_kotula
from tests.benchmarks.uses import best_truncation
from tests.noise.scenes import mixed_cube, mse
from tests.support import Opens, close, low_rank

pytestmark = pytest.mark.usefixtures("here")
CLEAN = mixed_cube()
NOISY = dict(noises.kinds(CLEAN))
WHITE = CLEAN + 0.05 * noises.gaussian(np.random.default_rng(0), CLEAN.shape)
WORDS = {
    "features": "shared by neighbouring features",
    "samples": "shared by neighbours along",
    "levels": "varies between samples",
    "stripes": "stripes",
    "spikes": "spikes",
}
KINDS = {
    "a narrow blur along the bands": {"features"},
    "a wide blur along the bands": {"features"},
    "a blur over the image": {"samples"},
    "rising across the image": {"levels"},
    "stripes": {"stripes"},
    "spikes": {"spikes"},
    "salt and pepper": {"spikes", "levels"},
    "all at once": set(WORDS),
}


def fitted(data, **options):
    return spca.fit(data, "auto", scale="noise", **options)


def kinds_in(model):
    return {kind for kind, words in WORDS.items() if words in repr(model)}


def test_independent_noise_switches_nothing_on():
    model = fitted(WHITE)
    assert kinds_in(model) == set()
    close(model.noise, np.full(48, 0.05), 0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_is_found_removed_and_saved(kind):
    noisy, model = NOISY[kind], fitted(NOISY[kind])
    assert kinds_in(model) == KINDS[kind]
    default, smooth = (model.denoise(noisy, axes) for axes in (None, (0, 1)))
    truncated = best_truncation(noisy.reshape(-1, 48), CLEAN.reshape(-1, 48))
    assert mse(smooth, CLEAN) <= mse(default, CLEAN) < 1.02 * truncated
    close(model.components.values @ model.components.values.T, np.eye(model.n_components))
    model.save("model.zarr")
    loaded = spca.load("model.zarr")
    assert repr(loaded) == repr(model)
    assert np.array_equal(loaded.denoise(noisy, (0, 1)), smooth)


@pytest.mark.parametrize("container", ["zarr", "dask"])
@pytest.mark.parametrize("smooth", [None, (0, 1)])
def test_any_chunking_gives_the_same(container, smooth):
    noisy = NOISY["all at once"]
    zarr.create_array("in.zarr", data=noisy, chunks=(13, 20, 17))
    data = "in.zarr" if container == "zarr" else da.from_array(noisy, (30, 7, 48))
    close(
        spca.denoise(data, smooth=smooth, memory="320MB"), spca.denoise(noisy, smooth=smooth), 1e-6
    )


def test_a_large_pilot_is_the_same_under_any_chunking():
    noisy = dict(noises.kinds(mixed_cube((190, 200, 48))))["all at once"].astype("f4")
    whole, cut = fitted(noisy), fitted(da.from_array(noisy, (50, 33, 48)))
    assert kinds_in(whole) == set(WORDS)
    close(cut.noise, whole.noise, 1e-3)


def test_spikes_are_found_in_wide_data():
    clean = low_rank(300, 1100, noise=0)
    rng = np.random.default_rng(0)
    noisy = clean + rng.normal(size=clean.shape) + 50 * (rng.random(clean.shape) < 2e-4)
    model = fitted(noisy)
    assert model.n_components == 3 and mse(model.denoise(noisy), clean) < 0.02


@pytest.mark.parametrize(
    ("kind", "fit", "denoise"),
    [("a blur over the image", 1, 1), ("spikes", 2, 1), ("stripes", 2, 2)],
)
def test_passes_are_taken_only_where_the_noise_needs_them(here, kind, fit, denoise):
    zarr.create_array("in.zarr", data=NOISY[kind], chunks=(16, 72, 48))
    assert "one more if there are spikes" in str(spca.plan("in.zarr", "auto", scale="noise"))
    with Opens(here / "in.zarr/c") as reads:
        result = fitted("in.zarr").denoise("in.zarr")
        assert set(reads.values()) == {fit}
        spca.write(result, "out.zarr")
        assert set(reads.values()) == {fit + denoise}


def test_a_model_cleans_another_scene_with_other_stripes_and_another_order():
    dims, rng = ("y", "x", "band"), np.random.default_rng(5)
    bands = {"band": np.arange(48)}
    model = fitted(xr.DataArray(NOISY["stripes"], bands, dims), feature_dims="band")
    other = WHITE + noises.stripes(rng, CLEAN.shape, 1, 0.08, 0.3)
    turned = xr.DataArray(other, bands, dims).transpose("band", "x", "y")[::-1, 10:]
    found = model.denoise(turned).transpose(*dims)[..., ::-1]
    assert mse(found, CLEAN[:, 10:]) < 1.25 * mse(spca.denoise(WHITE), CLEAN)


def test_a_plain_fit_outliers_and_bounded_compression_keep_spikes():
    noisy = NOISY["spikes"]
    spiked = (noisy - CLEAN).max(axis=-1) > 0.9
    close(spca.fit(noisy).total_variance, noisy.var(axis=(0, 1), ddof=1).sum())
    model = fitted(noisy)
    assert model.outliers(noisy).alarm.values[spiked].all()
    spca.compress(noisy, "small.zarr", max_error=0.01, model=model)
    assert np.abs(spca.open("small.zarr") - noisy).max() <= 0.01


@pytest.mark.parametrize("mean", [0.1, 1, 100])
def test_counts(mean):
    brightness = np.exp(noises.gaussian(np.random.default_rng(1), (64, 72, 1), image_blur=5))
    clean = CLEAN**3 * brightness
    clean *= mean / clean.mean()
    noisy = np.random.default_rng(0).poisson(clean)
    model = fitted(noisy)
    assert model.noise_model.quantum == 1
    for smooth in None, (0, 1):
        found = model.denoise(noisy, smooth)
        assert found.min() >= 0 and abs(found.sum() / noisy.sum() - 1) < 0.01
        assert mse(found, clean) < keenan_kotula(noisy.reshape(-1, 48), clean.reshape(-1, 48))


def test_very_sparse_counts_are_no_background():
    counts = np.random.default_rng(0).poisson(0.002, (4000, 30))
    close(spca.fit(counts, "auto", noise="poisson").mean, counts.mean(axis=0))


def test_stripes_go_from_a_scene_that_lacks_a_band():
    model, scene = fitted(NOISY["stripes"], missing="fill"), NOISY["stripes"].copy()
    scene[..., 5] = np.nan
    assert mse(model.denoise(scene), CLEAN) < 1.1 * mse(model.denoise(NOISY["stripes"]), CLEAN)


@pytest.mark.parametrize("shape", [(60, 1500), (600, 30)])
@pytest.mark.parametrize("count", [3, "auto"])
def test_plans_count_the_passes_of_a_wide_solver(here, shape, count):
    zarr.create_array("in.zarr", data=low_rank(*shape), chunks=shape)
    with Opens(here / "in.zarr/c") as reads:
        spca.fit("in.zarr", count, scale="noise", solver="gram")
    assert set(reads.values()) == {spca.plan("in.zarr", count, scale="noise", solver="gram").passes}


@pytest.mark.parametrize("value", [0, 255])
def test_a_background_changes_nothing_and_stays(value):
    framed = np.pad(WHITE, [(20, 20), (30, 0), (0, 0)], constant_values=value)
    model = fitted(framed)
    close(model.noise, fitted(WHITE).noise, 0.01)
    for smooth in None, (0, 1):
        found = model.denoise(framed, smooth)
        assert (found[:20] == value).all()
        assert mse(found[20:-20, 30:], CLEAN) < 1.1 * mse(spca.denoise(WHITE, smooth=smooth), CLEAN)


def test_interpolated_bands_and_a_total_do_not_hide_the_noise():
    noisy = WHITE.copy()
    noisy[..., [10, 30]] = (noisy[..., [9, 29]] + noisy[..., [11, 31]]) / 2
    noisy = np.concatenate([noisy, noisy.sum(axis=-1, keepdims=True)], axis=-1)
    model = fitted(noisy)
    assert model.noise_model.combinations == 3
    close(model.noise[[9, 11, 29, 31]], [0.05] * 4, 0.1)
    assert mse(model.denoise(noisy)[..., :48], CLEAN) < 1.2 * mse(spca.denoise(WHITE), CLEAN)


def test_a_job_on_a_cluster_and_its_report(cluster):
    zarr.create_array("in.zarr", data=NOISY["all at once"], chunks=(16, 72, 48))
    outputs = {"denoised": {"path": "clean.zarr", "smooth": [0, 1]}, "report": "report.html"}
    spca.run({"input": "in.zarr", "outputs": outputs, "cluster": {"address": cluster.address}})
    close(spca.open("clean.zarr"), spca.denoise(NOISY["all at once"], smooth=(0, 1)), 1e-6)
    with open("report.html") as page:
        assert "spikes or dead values" in page.read()
