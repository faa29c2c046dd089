"""The pilot and one pass: the promise of accuracy holds however the data misleads the pilot."""

from collections import Counter

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from streampca.kernels.nystrom import Approximation, least_gain
from streampca.kernels.subspace import Subspace
from streampca.solvers import trial
from tests.support import Opens, assert_exact, close, refused

N, M = 12_800, 192
SPECTRA = {
    "falling": 0.6 ** np.arange(M) + 1e-5,
    "clustered": np.repeat(0.05 ** np.arange(M // 4), 4) * (1 + 1e-4 * np.arange(M)) + 1e-7,
    "flat": np.ones(M),
    "flat after a few": np.r_[1, 0.5, 0.2, np.full(M - 3, 1e-4)],
    "slow": 1 / np.arange(1, M + 1),
    "of low rank": np.r_[0.5 ** np.arange(5), np.zeros(M - 5)],
}


def drawn(spectrum, rng, n=N):
    directions = np.linalg.qr(rng.standard_normal((M, M))).Q
    return rng.standard_normal((n, M)) * np.sqrt(SPECTRA[spectrum]) @ directions


def mislead(values, how, size, rng):
    """The pilot takes nothing from the first and last rows."""
    direction = rng.standard_normal(M) / np.sqrt(M)
    if how == "sorted":
        return values[np.argsort(values @ direction)]
    if how == "a new regime":
        values[-150:] = 10 * size * drawn("falling", rng, 150)
    if how == "a jump in the mean":
        values[-150:] += 10 * size * direction
    if how == "a few rows":
        values[:3] += size * np.sqrt(N / 3) * np.outer([1, -1, 1], direction)
    if how == "a feature that wakes":
        values[:, 7] = 0
        values[:2, 7] = size * np.sqrt(N / 2)
    return values


@pytest.fixture
def rounds(monkeypatch):
    """Sends small data down this route. Counts its `passes`, and the fits that it `finished`."""
    counts, iterate, summary_of = Counter(), trial.iterate, trial.summary_of

    def counted_iterate(*arguments):
        found = iterate(*arguments)
        counts["finished"] += found is not None
        return found

    def counted_pass(*arguments):
        counts["passes"] += 1
        return summary_of(*arguments)

    monkeypatch.setattr(trial, "LEAST_SECONDS", 0)
    monkeypatch.setattr(trial._Prices, "__call__", lambda _, n, width: n * (100 + width) / 500)
    monkeypatch.setattr(trial, "iterate", counted_iterate)
    monkeypatch.setattr(trial, "summary_of", counted_pass)
    return counts


def stored(values, here):
    np.save(path := here / "in.npy", values)
    return path


WAYS = ["not", "sorted", "a new regime", "a jump in the mean", "a few rows", "a feature that wakes"]


def test_the_promise_holds(here, rounds):
    @settings(max_examples=30)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        values = drawn(rng.choice(list(SPECTRA)), rng)
        values = mislead(values, rng.choice(WAYS), 10 ** rng.uniform(-2.5, 0.5), rng)
        values = (values + rng.choice([0, 100])).astype(rng.choice(["f4", "f8"]))
        scale = rng.choice([None, None, "std"])
        model = spca.fit(stored(values, here), int(rng.integers(1, 9)), scale=scale)
        assert_exact(model, values, scale)

    check()
    assert 8 <= rounds["finished"] < rounds["passes"]


@pytest.mark.parametrize("how", WAYS[2:])
def test_a_direction_that_the_pilot_never_saw_takes_more_rounds(here, rounds, how):
    rng = np.random.default_rng(0)
    values = mislead(drawn("falling", rng), how, 0.7, rng).astype("f4")
    assert_exact(spca.fit(stored(values, here), 4), values)
    assert rounds["passes"] > 1


def test_the_bound_refuses_what_is_wrong_and_accepts_most_of_what_is_right():
    rng, m, k, verdicts = np.random.default_rng(0), 60, 3, Counter()
    for _ in range(600):
        exact = rng.uniform(0.2, 0.8) ** np.arange(m) + 10 ** rng.uniform(-8, -2)
        exact /= exact.sum()
        start = np.eye(m)[:, np.r_[0 : k - 1, k:13] if rng.random() < 0.3 else np.arange(12)]
        columns = np.linalg.qr(start + 10 ** rng.uniform(-6, -1) * rng.standard_normal((m, 12))).Q
        space, probes = Subspace(columns, exact[:, None] * columns), rng.standard_normal((m, 8))
        model = Approximation.of(space, probes, exact[:, None] * probes, 1e-15)
        vectors, values = model.vectors[:, :k], model.values[:k]
        residual = np.linalg.norm((exact[:, None] - values) * vectors, axis=0).max()
        error = max(np.abs(values / exact[:k] - 1).max(), residual / exact[0])
        verdicts["wrong" if error > 1e-5 else "right", model.holds(k, least_gain(8, 1))] += 1
    assert verdicts["wrong", True] == 0 and verdicts["wrong", False] > 50
    assert verdicts["right", True] > verdicts["right", False]


def labelled():
    rng = np.random.default_rng(0)
    values = drawn("falling", rng) + 3 * (np.arange(N) % 4)[:, None] * rng.standard_normal(M)
    coords = {"batch": ("row", np.arange(N) % 4), "size": ("row", rng.uniform(0.5, 2, N))}
    return xr.DataArray(values, coords, ("row", "band"), "value")


@pytest.mark.parametrize(
    ("options", "blank"),
    [
        ({"n_components": 0.99}, None),
        ({"center": False}, None),
        ({"center": "batch", "scale": "std"}, None),
        ({"sample_weights": "size", "weights": np.linspace(0, 2, M)}, None),
        ({}, np.s_[:, 5:20]),
        ({}, np.s_[::3]),
        ({"missing": "drop_samples"}, np.s_[::7, 3]),
        ({"missing": "drop_features"}, np.s_[0, 3]),
    ],
    ids=str,
)
def test_options_and_masks_give_what_the_covariance_gives(rounds, options, blank):
    data, options = labelled(), {"n_components": 5, **options}
    if blank:
        data.values[blank] = np.nan
    found, exact = spca.fit(data, **options), spca.fit(data, **options, solver="covariance")
    assert rounds["finished"] == 1
    np.testing.assert_allclose(found.explained_variance, exact.explained_variance, rtol=1e-5)
    close(found.explained_variance_ratio, exact.explained_variance_ratio, 1e-5)
    close(found.components, exact.components, 1e-3)
    close(found.outliers(data[1:3]).q_limit, exact.outliers(data[1:3]).q_limit, 0.01)


def test_a_gap_outside_the_pilot_is_named(here, rounds):
    values = drawn("falling", np.random.default_rng(0))
    values[2, 9] = np.nan
    with refused("1 of 192 features have gaps.*9.*2"):
        spca.fit(stored(values, here), 3)
    assert rounds["passes"] == 1


@pytest.mark.parametrize(("spectrum", "finished"), [("flat after a few", 1), ("flat", 0)])
def test_either_way_a_store_is_read_once_and_a_sixteenth(here, rounds, spectrum, finished):
    values = drawn(spectrum, np.random.default_rng(0)).astype("f4")
    zarr.create_array("in.zarr", data=values, chunks=(200, M))
    with Opens(here / "in.zarr/c") as reads:
        assert_exact(spca.fit("in.zarr", 3), values)
    assert rounds["passes"] == rounds["finished"] == finished
    assert Counter(reads.values()) == {1: 60, 2: 4}


def test_the_planner_takes_the_route_by_itself(here):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((8000, 12)) * 0.6 ** np.arange(12) @ rng.normal(size=(12, 4000))
    values = (values + 0.01 * rng.standard_normal(values.shape)).astype("f4")
    zarr.create_array("in.zarr", data=values, chunks=(125, 4000), compressors=None)
    assert spca.plan("in.zarr", 5).passes <= 3
    with Opens(here / "in.zarr/c") as reads:
        found = spca.fit("in.zarr", 5).explained_variance
    assert sum(reads.values()) <= 3 * 64
    scores = (values - values.mean(axis=0, dtype="f8")) @ np.linalg.qr(values[:200].T).Q
    np.testing.assert_allclose(found, np.linalg.eigvalsh(np.cov(scores.T))[::-1][:5], rtol=1e-4)


def test_sparse_blocks_of_dask_get_no_pilot():
    values = scipy.sparse.random_array((40_000, 600), density=0.01, random_state=0, format="csr")
    values = scipy.sparse.csr_matrix(values, dtype="f4")
    data = da.from_array(values, (2000, -1), asarray=False)
    assert spca.plan(data, 4).route.trial
    close(spca.fit(data, 4).explained_variance, spca.fit(values, 4).explained_variance, 1e-6)
