import tempfile

import dask.array as da
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from tests.support import B, close, cube, field, low_rank, tree

pytestmark = pytest.mark.usefixtures("here")


def size(path):
    return sum(len(x) for name, x in tree(path).items() if not name.endswith("zarr.json"))


def within(back, values, bound):
    assert back.dtype == values.dtype and back.shape == values.shape
    finite = np.isfinite(values)
    assert np.array_equal(back[~finite], values[~finite], equal_nan=True)
    pairs = zip(back[finite].tolist(), values[finite].tolist())
    error = max((abs(a - b) for a, b in pairs), default=0)
    assert error <= bound
    if finite.any():
        assert (
            values[finite].min() <= back[finite].min() <= back[finite].max() <= values[finite].max()
        )
    return error


@settings(max_examples=200)
@given(
    st.sampled_from(["f2", "f4", "f8", "u1", "i2", "u2", "i4", "i8", "u8"]),
    st.lists(st.integers(1, 24), min_size=2, max_size=3),
    st.sampled_from(["smooth", "noise", "constant", "spikes", "gaps", "dry", "sparse"]),
    st.sampled_from([0, 1e3, 1e7, 1e15]),
    st.sampled_from([0, 1e-30, 1e-6, 0.01, 0.5, 1, 7.3, 1e9]),
    st.integers(0, 1000),
)
def test_every_value_is_within_the_bound(dtype, shape, kind, offset, bound, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 20, shape) * (kind != "constant")
    values = offset + (values if kind == "noise" else values.cumsum(0).cumsum(-1) / 10)
    if kind == "dry":
        values = values.clip(*np.quantile(values, [0.3, 0.9]))
    odd = {
        "sparse": [0, 0, 0],
        "spikes": [1e30, -1e12, 5e3],
        "gaps": [np.nan, np.inf, -np.inf],
    }.get(kind, [])
    for value in odd:
        values[rng.random(shape) < 0.03] = value
    if np.dtype(dtype).kind != "f":
        values = np.clip(np.nan_to_num(values), np.iinfo(dtype).min, np.iinfo(dtype).max * 0.999)
    with np.errstate(over="ignore"):
        values = values.astype(dtype)
    data = da.from_array(values, tuple(rng.integers(4, 25, len(shape)))) if seed % 2 else values
    with tempfile.TemporaryDirectory() as folder:
        found = spca.compress(data, f"{folder}/small.zarr", max_error=bound)
        error = within(back := spca.open(f"{folder}/small.zarr").values, values, bound)
    if kind == "dry" or (kind == "sparse" and np.mean(values == 0) > 0.05 and values.size > 100):
        exact = np.isin(values, [values.min(), values.max()]) if kind == "dry" else values == 0
        assert np.array_equal(back[exact], values[exact])
    assert found.max_error == pytest.approx(error)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zero_is_lossless_to_the_bit(dtype):
    for name, values in ("reals", low_rank(300, 8)), ("counts", np.rint(low_rank(300, 8))):
        values[0, :3] = -0.0, np.nan, np.inf
        spca.compress(values := values.astype(dtype), name, max_error=0)
        assert spca.open(name).values.tobytes() == values.tobytes()


@pytest.mark.parametrize("bound", [0.001, 0.1, 1, 3])
@pytest.mark.parametrize("shape", [(4100, 64), (64, 4100), (90_000, 3)])
def test_noise_costs_no_more_than_plain_quantisation(bound, shape):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    spca.compress(values, "small.zarr", max_error=bound)
    steps = np.rint(values / (2 * bound)).astype("i2" if bound < 0.1 else "i1")
    assert size("small.zarr") <= 1.05 * len(numcodecs.Zstd(9).encode(steps))


@pytest.mark.parametrize("bound", [0.02, 1])
def test_a_large_piece_chooses_from_a_trial(bound):
    values = low_rank(200 * 150, 40, noise=0.5).astype("f4").reshape(200, 150, 40)
    values[::97, 3, 5] += 40
    values[90:120, 60:70] = np.nan
    assert 3 <= spca.compress(values, "small.zarr", max_error=bound).n_components <= 6
    within(spca.open("small.zarr").values, values, bound)


def test_components_and_neighbours_make_it_smaller():
    rng, wave = np.random.default_rng(0), np.sin(np.arange(64) / 5)
    maps = np.stack([np.outer(wave, np.roll(wave, shift)) for shift in (0, 7, 19)], axis=-1)
    smooth = np.rint(maps @ rng.normal(0, 900, (3, 40))).astype("i2")
    shuffled = rng.permutation(smooth.reshape(-1, 40)).reshape(smooth.shape)
    scrambled = rng.permuted(shuffled, axis=0)
    for bound in 0, 5:
        a, b, c = (
            spca.compress(x, "small.zarr", max_error=bound, overwrite=True).ratio
            for x in (smooth, shuffled, scrambled)
        )
        assert a > 1.2 * b > 3 * c


def test_a_share_is_of_each_columns_own_range():
    frame = pd.DataFrame(low_rank(500, 3) * [1e6, 1, 1e-6], columns=list("abc")).assign(site="x")
    spca.compress(frame, "small.zarr", max_error="1%")
    back, values = spca.open("small.zarr"), frame[list("abc")].to_numpy()
    assert (np.abs(back.values - values).max(axis=0) <= 0.01 * np.ptp(values, axis=0)).all()
    assert back.site.values.tolist() == ["x"] * 500


def test_each_variable_has_its_bound_and_labels_come_back():
    data = xr.Dataset(
        {"a": field(), "b": field(seed=1).assign_attrs(units="m")}, attrs={"by": "us"}
    )
    spca.compress(data, "small.zarr", max_error={"a": 0, "b": 0.5}, sample_dims="time")
    back = spca.open("small.zarr").compute()
    assert within(back.b.values, data.b.values, 0.5) > 0.1
    xr.testing.assert_identical(back.assign(b=back.b.copy(data=data.b.values)), data)
    with pytest.raises(spca.StreamPCAError, match="no bound for 'b'"):
        spca.compress(data, "other.zarr", max_error={"a": 1}, sample_dims="time")


@pytest.mark.parametrize(("data", "split"), [(cube(), "band"), (field(), ("lat", "lon"))])
def test_a_bound_combines_with_a_count_or_a_model(data, split):
    model = spca.fit(data, 2, feature_dims=split, scale="std")
    for options in {"n_components": 2, "feature_dims": split}, {"model": model}:
        found = spca.compress(data, "small.zarr", max_error=0.05, overwrite=True, **options)
        assert found.n_components == 2
        within(spca.open("small.zarr").values, data.values, 0.05)


def test_without_a_bound_it_is_the_projection_and_says_what_it_lost():
    found = spca.compress(B + 100, "b.zarr", n_components=1)
    close(spca.open("b.zarr"), [[108, 106], [92, 94], [100, 100], [100, 100]])
    assert (found.max_error, found.rmse) == pytest.approx((4, 2.5))
    model = spca.fit(field(), 2, sample_dims="time", center="time.month", weights="coslat")
    found = spca.compress(field(), "field.zarr", model=model)
    xr.testing.assert_allclose(spca.open("field.zarr").compute(), model.denoise(field()).compute())
    assert found.ratio == field().nbytes / size("field.zarr")
    with pytest.raises(spca.StreamPCAError, match="Say what may be lost"):
        spca.compress(B, "none.zarr")
