"""Denoising, for quality and for speed, and regression."""

import logging

import numpy as np

from tests.benchmarks import inputs, peers
from tests.benchmarks.harness import GB, row, streampca


def noisy_versions(clean):
    rng = np.random.default_rng(0)
    by_band = np.exp(rng.uniform(np.log(0.01), np.log(0.2), clean.shape[-1]))
    return {
        "white": clean + rng.normal(0, 0.05, clean.shape),
        "per band": clean + rng.normal(0, by_band, clean.shape),
        "Poisson": rng.poisson(100 * clean) / 100,
    }


def best_truncation(noisy, clean):
    """The least mean squared error of plain truncation, which takes the clean data to find."""
    mean = noisy.mean(axis=0)
    vectors = np.linalg.svd(noisy - mean, full_matrices=False)[2]
    scores, ideal = (noisy - mean) @ vectors.T, (clean - mean) @ vectors.T
    changes = ((scores - ideal) ** 2 - ideal**2).sum(axis=0)
    return (((clean - mean) ** 2).sum() + changes.cumsum().min()) / clean.size


def best_mnf(noisy, clean):
    import spectral

    logging.getLogger("spectral").setLevel(logging.ERROR)
    found = spectral.mnf(spectral.calc_stats(noisy), spectral.noise_from_diffs(noisy))
    return min(np.mean((found.denoise(noisy, num=k).real - clean) ** 2) for k in range(1, 31))


def quality(bench):
    spca, clean = streampca(), inputs.indian_pines().astype(float)
    clean /= clean.max()
    found = []
    for name, noisy in noisy_versions(clean).items():
        base = best_truncation(noisy.reshape(-1, 200), clean.reshape(-1, 200))
        found.append(
            [np.mean((spca.denoise(noisy, smooth=s) - clean) ** 2) / base for s in (None, (0, 1))]
        )
        mnf = best_mnf(noisy, clean) / base
        row(
            f"indian_pines, {name}",
            f"default {found[-1][0]:.2f}",
            f"smooth {found[-1][1]:.2f}",
            f"MNF {mnf:.2f}",
        )
        bench.target(
            f"{name} noise: error over the better of truncation and MNF",
            max(found[-1]) / min(mnf, 1),
            "≤",
            1,
        )
    for name, mean, goal in zip(
        ("default", "smooth"), np.exp(np.log(found).mean(axis=0)), (0.65, 0.5)
    ):
        bench.target(f"denoising, {name}: relative error, geometric mean", mean, "≤", goal)
    clean = inputs.north_america().astype(float).reshape(240, -1)
    for deviation in 0.3, 1, 3:
        noisy = clean + np.random.default_rng(0).normal(0, deviation, clean.shape)
        relative = np.mean((spca.denoise(noisy) - clean) ** 2) / best_truncation(noisy, clean)
        row(f"A1B_north_america, white {deviation} K", f"default {relative:.2f}")
        bench.target(
            f"A1B_north_america with {deviation} K of noise: relative error", relative, "≤", 1
        )
    pines = inputs.indian_pines().astype(float)
    hidden = np.random.default_rng(0).random(pines.shape) < 0.1
    gappy = np.where(hidden, np.nan, pines)
    filled, plain = spca.denoise(gappy, 30, missing="fill"), np.nanmean(gappy, axis=(0, 1))
    errors = [np.sqrt(np.mean((estimate - pines)[hidden] ** 2)) for estimate in (filled, plain)]
    bench.target(
        "filling 10% of indian_pines: RMS error over that of means", errors[0] / errors[1], "≤", 0.2
    )


def denoise(path, scratch, k):
    spca = streampca()
    return lambda: spca.write(spca.denoise(path, k), scratch / "clean.zarr")


def dask_ml_denoise(path, scratch, k):
    import zarr  # noqa: F401
    from dask_ml.decomposition import PCA

    def timed():
        values = peers.in_blocks(path)
        model = PCA(k, svd_solver="randomized", random_state=0).fit(values)
        model.power_iteration_normalizer = "auto"  # Which scikit-learn expects and dask-ml lacks.
        model.inverse_transform(model.transform(values)).to_zarr(scratch / "clean.zarr")

    return timed


def denoising(bench):
    path = inputs.standard(bench.folder, "zarr")
    fixed, auto = (bench.time(denoise, path, bench.scratch, k, repeat=2) for k in (16, "auto"))
    peer = bench.time(dask_ml_denoise, path, bench.scratch, 16, peer=True)
    row("2 GB, zarr to zarr", f"16 components {fixed}", f"automatic {auto}", f"dask-ml {peer}")
    bench.target(
        "automatic denoising: time over a fixed k's", auto.seconds / fixed.seconds, "≤", 1.5
    )
    bench.target("automatic denoising: peak GB", auto.peak / GB, "≤", 1)
    bench.target("fit and denoise: speed-up over dask-ml", peer.seconds / fixed.seconds, "≥", 3)


def _problem():
    values = inputs.rows(0, 100_000, 64).astype(float)
    return values, values[:, :8].sum(axis=1) + np.random.default_rng(0).normal(0, 1, len(values))


def regress():
    spca, (values, y) = streampca(), _problem()
    return lambda: spca.regress(values, y, n_components=32).cv_rmse.values


def grid_search():
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline

    values, y = _problem()
    search = GridSearchCV(
        make_pipeline(PCA(), LinearRegression()),
        {"pca__n_components": range(1, 33)},
        scoring="neg_mean_squared_error",
        cv=KFold(5),
    )
    return lambda: np.sqrt(-search.fit(values, y).cv_results_["mean_test_score"])


def regression(bench):
    ours, peer = bench.time(regress, repeat=2), bench.time(grid_search, peer=True)
    row("100,000×64, 32 values of k", f"streampca {ours}", f"GridSearchCV {peer}")
    bench.target("regress: speed-up over a grid search", peer.seconds / ours.seconds, "≥", 20)
    if peer.value is not None:
        bench.target(
            "regress: difference from it", np.abs(ours.value / peer.value - 1).max(), "≤", 1e-6
        )
