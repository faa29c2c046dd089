"""Inputs whose numbers or chunks break PCA tools, with their right answers."""

import dask.array as da
import numpy as np
import pytest

import streampca as spca
from tests.support import B_COMPONENTS, B_SCORES, SOLVERS, B, close, is_b

STANDARDISED = [1.5843, 0.4157]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e6), ("f8", 1e12), ("f8", 0)])
def test_offsets_lose_no_digits(dtype, offset, solver):
    values = (B + offset).astype(dtype)
    model = spca.fit(values, solver=solver)
    is_b(model)
    close(model.components, B_COMPONENTS)
    close(model.transform(values), B_SCORES, 1e-6)


def test_the_mean_of_many_float32_rows_is_exact():
    model = spca.fit(np.tile((B + np.array([180, 220])).astype("f4"), (2**20, 1)))
    assert model.mean.values.tolist() == [180, 220]
    close(model.explained_variance_ratio, [0.8, 0.2])


@pytest.mark.parametrize(
    ("dtype", "unit", "result"),
    [
        *(("i1", 1, "f4"), ("i2", 1000, "f4"), ("f2", 1, "f4"), (">f8", 1, "f8"), (">i2", 1, "f4")),
        *(("i4", 1, "f8"), ("f4", 1e25, "f4"), ("f4", 1e-25, "f4")),
    ],
)
def test_any_dtype_order_and_scale(dtype, unit, result):
    values = np.asfortranarray((B * unit).astype(dtype))
    values.flags.writeable = False
    model = spca.fit(values)
    is_b(model, unit, 1e-6)
    assert model.transform(values).dtype == model.denoise(values).dtype == result
    close(model.transform(values) / unit, B_SCORES, 1e-6)


def test_small_is_not_constant():
    close(spca.fit(B * 1e-12, scale="std").explained_variance, STANDARDISED, 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constant_feature_comes_back(solver):
    values = np.column_stack([np.tile(B, (25, 1)), np.full(100, 14.62)])
    model = spca.fit(values, scale="std", solver=solver)
    close(model.explained_variance, [*STANDARDISED, 0], 1e-4)
    close(model.denoise(values), values)


def test_whitening_leaves_an_empty_component_at_zero():
    values = np.column_stack([B, B.sum(axis=1)])
    model = spca.fit(values)
    scores = model.transform(values, whiten=True)
    close(scores.std(axis=0, ddof=1), [1, 1, 0])
    close(model.inverse_transform(scores, whiten=True), values)


@pytest.mark.parametrize("chunks", [(2, 1), (4, 1), (3, 2), (1, 2), ((2, 0, 2), (2,))])
def test_any_chunks_give_the_same_model_and_signs(chunks):
    values = da.from_array(B, chunks)
    is_b(model := spca.fit(values))
    close(model.transform(values), B_SCORES)
    close(spca.fit(values, scale="std").components, np.sqrt(0.5) * np.array([[1, 1], [1, -1]]))


def test_unknown_lengths():
    values = da.from_array(np.vstack([B, [[99, 99]]]), (2, 1))
    values = values[values[:, 0] < 50]
    is_b(model := spca.fit(values))
    close(model.transform(values), B_SCORES)
    close(model.inverse_transform(model.transform(values)), B)
    close(model.denoise(values), B)
    is_b(spca.fit(values, solver="gram"))


@pytest.mark.parametrize(("share", "count"), [(0.75, 1), (0.8, 1), (0.9, 2), (1.0, 2)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_share_takes_the_fewest_components(share, count, solver):
    assert spca.fit(B, share, solver=solver).n_components == count
    assert spca.fit(B).truncate(share).n_components == count


def test_through_one_component_and_back():
    expected = [[108, 106], [92, 94], [100, 100], [100, 100]]
    model = spca.fit(B + 100, 1)
    close(model.inverse_transform(model.transform(B + 100)), expected)
    close(spca.denoise(B + 100, 1), expected)


def test_moments_merge_in_any_order(here):
    a, b = spca.moments(B[::2]), spca.moments(B[1::2])
    a.save("a.zarr")
    for both in a + b, b + a, sum([spca.moments(B[:0]), spca.load("a.zarr"), b]):
        is_b(spca.fit(both))
        close(both.covariance, np.cov(B.T))
        close(both.std, B.std(axis=0, ddof=1))
        assert both.count == 4
    close(spca.fit(a + b + spca.moments([[0, 0]])).explained_variance, [50, 12.5])


@pytest.mark.parametrize("solver", SOLVERS)
def test_without_centring_it_is_a_truncated_svd(solver):
    model = spca.fit(B + 3, center=False, solver=solver)
    close(model.singular_values, np.linalg.svd(B + 3, compute_uv=False))
    close(model.transform(B + 3), (B + 3) @ model.components.values.T)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (B[:1], {}, "at least 2 samples"),
        (B[:0], {}, "at least 2 samples"),
        (np.ones((4, 2)), {}, "constant"),
        (B * np.nan, {}, "at least 2 samples"),
        (np.vstack([B, [[1, -np.inf]]]), {}, "infinite.*feature=1 at sample=4"),
        (B * 1e200, {}, "too large"),
        (B + 1j, {}, "complex"),
        (B.astype(str), {}, "text"),
        (B[0], {}, "one dimension"),
        (B, {"n_components": 3}, "2 or fewer"),
        (B, {"n_components": 0}, "whole number"),
        (B, {"n_components": 1.5}, "share"),
        (B, {"scael": "std"}, "Did you mean 'scale'"),
        (B, {"scale": "unit"}, "'std' or 'noise'"),
        (B, {"memory": "lots"}, "2GB"),
        (B, {"sample_weights": [1, 1, -1, 1]}, "not negative"),
        (B, {"weights": [1, 2, 3]}, "shape"),
    ],
)
def test_bad_input_names_its_cause(values, options, cause):
    with pytest.raises(spca.StreamPCAError, match=cause):
        spca.fit(values, **options)


def test_the_model_is_frozen_and_prints_its_spectrum():
    model = spca.fit(B)
    for array in model.mean, model.components, model.explained_variance:
        with pytest.raises(ValueError, match="read-only"):
            array.values[...] = 0
    assert repr(model).splitlines()[-1].split() == ["2", "16.6667", "20.00%", "100.00%"]
    close(model.reduce_samples(), np.sqrt([[200], [50]]) * B_COMPONENTS)
