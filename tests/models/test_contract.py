"""Every container, dtype, chunking and solver against one float64 SVD."""

import logging

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from tests.support import SOLVERS, Opens, assert_exact, centred, close, low_rank


def saved(values):
    np.save("x.npy", values)
    return "x.npy"


def in_hdf5(values):
    with h5py.File("x.h5", "w") as file:
        file["x"] = values
    return h5py.File("x.h5")["x"]


def in_netcdf(values):
    xr.DataArray(values.astype("f8"), dims=("time", "sensor")).to_netcdf("x.nc")
    return xr.open_dataarray("x.nc")


CONTAINERS = {
    "numpy": (np.asarray, np.ndarray),
    "sparse": (scipy.sparse.csc_matrix, np.ndarray),
    "frame": (pd.DataFrame, pd.DataFrame),
    "dask": (lambda x: da.from_array(x, (17, 5)), da.Array),
    "dask sparse": (
        lambda x: da.from_array(x, (17, -1)).map_blocks(scipy.sparse.csr_matrix),
        da.Array,
    ),
    "dask frame": (lambda x: dd.from_pandas(pd.DataFrame(x).add_prefix("c"), 3), dd.DataFrame),
    "memmap": (lambda x: np.load(saved(np.vstack([x[:3], x])), mmap_mode="r")[3:], da.Array),
    "zarr": (lambda x: zarr.create_array("x.zarr", data=x, chunks=(16, 5)), da.Array),
    "h5py": (in_hdf5, da.Array),
    "xarray": (lambda x: xr.DataArray(x, dims=("time", "sensor")), xr.DataArray),
    "xarray on a file": (in_netcdf, xr.DataArray),
    "path": (lambda x: saved(np.asfortranarray(x)), xr.DataArray),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_answer_in_its_own_kind(here, container, dtype, solver):
    values, (make, kind) = (10 * low_rank(60, 12)).astype(dtype), CONTAINERS[container]
    model = spca.fit(data := make(values), 4, solver=solver)
    assert_exact(model, values)
    scores, clean = model.transform(data), model.denoise(data)
    assert isinstance(scores, kind)
    assert isinstance(clean, kind)
    assert dask.is_dask_collection(scores) == (kind not in (np.ndarray, pd.DataFrame))
    expected = centred(values) @ model.components.values.T
    close(dask.compute(scores)[0], expected, 1e-5)
    restored = expected @ model.components.values + values.mean(axis=0, dtype=float)
    close(dask.compute(clean)[0], restored, 1e-6)
    close(dask.compute(model.inverse_transform(scores))[0], restored, 1e-6)


@settings(max_examples=120)
@given(
    st.integers(2, 120),
    st.integers(1, 70),
    st.sampled_from([("f8", 1e9), ("f8", 0), ("f4", 1e4), ("f4", 0), ("i4", 1e6), ("f2", 10)]),
    st.sampled_from(SOLVERS),
    st.sampled_from([None, "std"]),
    st.sampled_from([0.05, 0.5, 0.95]),
    st.integers(0, 2**32),
)
def test_the_promise_of_exactness(n, m, kind, solver, scale, decay, seed):
    rng = np.random.default_rng(seed)
    values = (rng.standard_normal((n, m)) * decay ** np.arange(m)) @ rng.standard_normal((m, m))
    values = (30 * values + kind[1]).astype(kind[0])
    values[0, 0] += 16
    k, chunks = (
        rng.integers(1, min(n - 1, m) + 1),
        rng.integers([n // 5 + 1, m // 3 + 1], [n + 1, m + 1]),
    )
    data = da.from_array(values, tuple(chunks)) if seed % 2 else values
    assert_exact(spca.fit(data, k, solver=solver, scale=scale), values, scale)


@pytest.mark.parametrize(
    ("rank", "noise", "k", "single"), [(8, 1.0, 8, True), (8, 1e-3, 20, False)]
)
def test_float32_products_are_used_only_where_they_are_exact(
    tmp_path, monkeypatch, rank, noise, k, single
):
    from streampca.kernels.accumulators import Rounding
    from streampca.solvers import covariance

    values = low_rank(2**18, 64, rank, noise).astype("f4")
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(2**13, 64), compressors=None)
    seen, solve = [], covariance.decompose
    monkeypatch.setattr(
        covariance, "decompose", lambda sums, p: seen.append(sums) or solve(sums, p)
    )
    with Opens(tmp_path / "x.zarr/c") as reads:
        model = spca.fit(tmp_path / "x.zarr", k)
    assert_exact(model, values)
    assert [sums.find(Rounding) is not None for sums in seen] == [single]
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("gain", [4, 200])
def test_whole_numbers_whose_rounding_leans_one_way_are_read_once(tmp_path, gain):
    values = (gain * low_rank(2**18, 64, 8, 0.3)).astype("u2")
    zarr.create_array(tmp_path / "x.zarr", data=values, chunks=(2**14, 64), compressors=None)
    with Opens(tmp_path / "x.zarr/c") as reads:
        assert_exact(spca.fit(tmp_path / "x.zarr", 8), values)
    assert set(reads.values()) == {1}


def test_a_misleading_pilot_is_caught_after_the_pass(monkeypatch, caplog):
    monkeypatch.setattr("streampca.engine.summaries.allowed_rounding", lambda *_: 1.0)
    values = low_rank(2**18, 64, 8, 1e-3).astype("f4")
    with caplog.at_level(logging.INFO, "streampca"):
        assert_exact(spca.fit(values, 20), values)
    assert "again in float64" in caplog.text


@pytest.mark.parametrize("noise", [1.0, 1e-4])
def test_a_large_gram_matrix_in_float32_is_exact(noise):
    values = low_rank(400, 30_000, 10, noise).astype("f4")
    assert spca.plan(values, 12).solver == "gram"
    assert_exact(spca.fit(values, 12), values)


def test_krylov_finds_a_decaying_spectrum_and_says_when_it_cannot(monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((700, 600)) * 0.97 ** np.arange(600)
    assert_exact(spca.fit(values, 15, solver="krylov"), values)
    assert spca.fit(values, 0.9, solver="krylov").n_components == spca.fit(values, 0.9).n_components
    monkeypatch.setattr("streampca.solvers.krylov.MOST_ROUNDS", 2)
    with pytest.raises(spca.StreamPCAError, match="did not converge"):
        spca.fit(values, 15, solver="krylov")


def test_the_same_plan_gives_the_same_bits_under_any_scheduler(here):
    path = saved(low_rank(200_000, 8))
    with dask.config.set(scheduler="synchronous"):
        first = spca.fit(path)
    assert np.array_equal(first.components, spca.fit(path).components)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options", [{}, {"center": False}, {"scale": "std", "sample_weights": np.arange(300) % 3}]
)
def test_sparse_equals_dense(here, solver, options):
    values = scipy.sparse.random_array(
        (300, 80), density=0.04, random_state=np.random.default_rng(0), format="csr"
    )
    scipy.sparse.save_npz("x.npz", values)
    dense, model = (spca.fit(x, 5, solver=solver, **options) for x in (values.toarray(), "x.npz"))
    close(model.explained_variance, dense.explained_variance, 1e-6)
    close(model.transform("x.npz"), model.transform(values.toarray()))


def test_sparse_data_is_never_dense_whole():
    values = scipy.sparse.random_array(
        (200_000, 100_000), density=1e-5, random_state=np.random.default_rng(0), format="csr"
    )
    values.data[:3] = 300, 200, 100
    model = spca.fit(values, 2)
    close(model.singular_values, [300, 200], 0.2)
    assert model.transform(values).shape == (200_000, 2)


@pytest.mark.parametrize("options", [{}, {"n_components": "auto", "scale": "noise"}])
def test_the_quick_path_for_small_arrays_equals_the_full_one(options):
    values = low_rank(300, 8)
    quick, full = spca.fit(values, **options), spca.fit(values, solver="covariance", **options)
    assert quick.space == full.space
    assert np.array_equal(quick.components, full.components)
    close(quick.transform(values), full.transform(da.from_array(values, 100)))


@pytest.mark.parametrize("row", [10, 30_000])
@pytest.mark.parametrize("columns", [slice(None), slice(1, 3)])
def test_one_wild_sample_does_not_swamp_float32(row, columns):
    values = low_rank(2**18, 64, 8, 0.3).astype("f4")
    values[row, columns] = -99_999
    assert_exact(spca.fit(da.from_array(values, (2**16, 64)), 4), values)


@pytest.mark.parametrize("solver", SOLVERS)
def test_tiny_units(solver):
    assert_exact(spca.fit(values := 1e-90 * low_rank(200, 150, 8), 4, solver=solver), values)
