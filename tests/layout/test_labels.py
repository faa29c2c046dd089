"""Labels, masks, gaps, weights and groups."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from eofs.standard import Eof

import streampca as spca
from tests.support import B_SCORES, SOLVERS, B, Opens, close, field, is_b, low_rank

pytestmark = pytest.mark.usefixtures("here")
NAN = np.nan
LABELLED = xr.DataArray(
    B, {"time": range(4), "sensor": ["a", "b"]}, ("time", "sensor"), "v", {"units": "K"}
)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [None, (1, 1), (2, 3)])
def test_what_is_missing_throughout_comes_back_as_nan(solver, chunks):
    values = np.insert(np.insert(B, 1, NAN, axis=1), 2, NAN, axis=0)
    data = da.from_array(values, chunks) if chunks else values
    is_b(model := spca.fit(data, solver=solver))
    close(model.transform(data), np.insert(B_SCORES, 2, NAN, axis=0))
    close(model.denoise(data), values)
    close(model.mean, [0, NAN, 0])


def test_masked_arrays_and_declared_fills():
    values = np.vstack([B, [[-9999, -9999]]])
    is_b(spca.fit(np.ma.masked_equal(values, -9999)))
    is_b(spca.fit(da.ma.masked_equal(da.from_array(values, 2), -9999)))
    is_b(spca.fit(xr.DataArray(values.astype("i2"), attrs={"_FillValue": -9999})))
    np.save("x.npy", values)
    is_b(spca.fit(spca.open("x.npy", nodata=-9999)))


def test_masked_pixels_stay_in_place():
    image = np.insert(B, [1, 3], NAN, axis=0).reshape(2, 3, 2)
    data = xr.DataArray(image, dims=("y", "x", "band")).transpose("band", "x", "y").chunk(x=2, y=1)
    is_b(model := spca.fit(data, feature_dims="band"))
    xr.testing.assert_allclose(model.denoise(data), data, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [(5, 2), (1, 2), (2, 1)])
def test_a_gap_raises_or_is_dropped(solver, chunks):
    data = da.from_array(np.vstack([B, [[NAN, 1]]]), chunks)
    with pytest.raises(
        spca.StreamPCAError, match=r"feature=0 at sample=4.*drop_samples.*drop_features.*fill"
    ):
        spca.fit(data, solver=solver)
    is_b(model := spca.fit(data, missing="drop_samples", solver=solver))
    assert model.dropped_samples == 1
    close(model.transform(data), np.vstack([B_SCORES, [[NAN, NAN]]]))
    model = spca.fit(data, missing="drop_features", solver=solver)
    assert model.dropped_features == 1
    close(model.explained_variance, [np.var([6, -6, 4, -4, 1], ddof=1)])
    with pytest.raises(spca.StreamPCAError, match="feature=0 at sample=4"):
        spca.fit(B).transform(data).compute()


@pytest.mark.parametrize("missing", ["drop_samples", "drop_features", "fill"])
@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_panels_of_features_agree_with_whole_samples(missing, solver):
    values = low_rank(24, 40 * 150).reshape(24, 40, 150)
    values[3], values[:, :7], values[5, 20:30], values[9, 33, 8] = NAN, NAN, NAN, NAN
    zarr.create_array("x.zarr", data=values, chunks=(12, 10, 150), fill_value=0)
    options = {"sample_dims": 0, "missing": missing}
    model, whole = spca.fit("x.zarr", 3, solver=solver, **options), spca.fit(values, 3, **options)
    close(model.explained_variance, whole.explained_variance, 1e-3)
    assert (model.dropped_samples, model.dropped_features) == (
        whole.dropped_samples,
        whole.dropped_features,
    )
    cut = replace(model, memory=10**6)
    assert cut.denoise("x.zarr").data.numblocks[1] > 1
    close(cut.denoise("x.zarr"), model.denoise(values))
    close(cut.contributions("x.zarr"), model.contributions(values), 1e-6)
    close(cut.outliers("x.zarr").q, model.outliers(values).q, 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fill_restores_gaps_and_is_remembered(solver):
    truth = low_rank(150, 20, noise=0.05)
    hidden = np.random.default_rng(1).random(truth.shape) < 0.15
    gappy = np.where(hidden, NAN, truth)
    spca.fit(gappy, 3, missing="fill", solver=solver).save("m.zarr")
    assert np.sqrt(np.mean((spca.load("m.zarr").denoise(gappy) - truth)[hidden] ** 2)) < 0.08


def test_new_data_is_aligned_by_label_or_refused():
    model, later = spca.fit(LABELLED), LABELLED.assign_coords(time=range(10, 14))
    for data in later, later.T, later.isel(sensor=[1, 0]):
        scores = model.transform(data)
        close(scores, B_SCORES)
        assert scores.time.values.tolist() == [10, 11, 12, 13]
        assert scores.component.values.tolist() == [1, 2]
        xr.testing.assert_allclose(model.denoise(data), data, atol=1e-9)
    close(model.transform(pd.DataFrame(B[:, ::-1], columns=["b", "a"])), B_SCORES)
    close(model.transform(later.isel(time=0)), B_SCORES[0])
    refused = {
        "absent .first: b": later.assign_coords(sensor=["a", "c"]),
        "without 'sensor'": later.rename(sensor="probe"),
        "in degC, not K": later.assign_attrs(units="degC"),
        "2 features": np.ones((4, 3)),
    }
    for cause, data in refused.items():
        with pytest.raises(spca.StreamPCAError, match=cause):
            model.transform(data)


def test_everything_comes_back_through_save_and_load():
    data = field().transpose("lat", "time", "lon")
    spca.fit(data, sample_dims="time", weights="coslat", center="time.month").save("m.zarr")
    model = spca.load("m.zarr")
    back = model.inverse_transform(model.transform(data.isel(lat=slice(None, None, -1)).T))
    xr.testing.assert_allclose(back, data, atol=1e-3)
    xr.testing.assert_identical(back.copy(data=data.values), data)
    assert model.mean.dims == ("month", "lat", "lon")
    one = model.transform(data).sel(component=[2])
    close(
        model.inverse_transform(one).isel(time=0) - model.mean[0],
        one[0, 0].values * model.patterns[1] / np.sqrt(model.explained_variance[1]),
        1e-6,
    )


def test_several_dimensions_need_naming():
    with pytest.raises(spca.StreamPCAError, match="sample_dims='time'"):
        spca.fit(field())
    with pytest.raises(spca.StreamPCAError, match="Did you mean 'time'"):
        spca.fit(field(), sample_dims="Time")


def test_variables_form_one_feature_space_and_bounds_are_no_feature():
    dims = ("time", "member")
    data = xr.Dataset(
        {
            "u": (dims, B[:, 0].reshape(2, 2)),
            "v": (dims[::-1], B[:, 1].reshape(2, 2).T),
            "edges": (("time", "nv"), [[0.0, 1], [1, 2]]),
        },
        {"time": ("time", [0.5, 1.5], {"bounds": "edges"})},
    )
    is_b(model := spca.fit(data, sample_dims=dims))
    xr.testing.assert_allclose(model.denoise(data), data.set_coords("edges"), atol=1e-9)
    data.u.attrs["units"], data.v.attrs["units"] = "K", "m"
    with pytest.raises(spca.StreamPCAError, match="different units"):
        spca.fit(data, sample_dims=dims)
    close(
        spca.fit(data, sample_dims=dims, weights={"u": 2, "v": 2}).explained_variance,
        [800 / 3, 200 / 3],
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_sample_weights_are_frequencies(solver):
    close(
        spca.fit(B, sample_weights=[1, 1, 3, 3], solver=solver).explained_variance,
        [200 / 7, 150 / 7],
    )
    is_b(spca.fit(np.vstack([B, [[NAN, 1]]]), sample_weights=[1, 1, 1, 1, 0], solver=solver))


@pytest.mark.parametrize("solver", SOLVERS)
def test_coslat_equals_eofs(solver):
    data = field()
    model = spca.fit(data, 3, sample_dims="time", weights="coslat", solver=solver)
    weights = np.sqrt(np.cos(np.deg2rad(data.lat.values.astype(float))))[:, None]
    peer = Eof(data.values, weights=weights)
    close(model.explained_variance, peer.eigenvalues(3))
    close(abs(model.components), abs(peer.eofs(neofs=3)), 1e-6)
    close(abs(model.patterns), abs(peer.eofsAsCovariance(3)), 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_group_means_are_removed_and_restored(solver):
    data = field().chunk(time=5)
    model = spca.fit(data, 3, sample_dims="time", center="time.month", solver=solver)
    months = data.groupby("time.month").mean()
    close(model.mean, months)
    close(
        model.explained_variance,
        spca.fit(data.groupby("time.month") - months, 3, sample_dims="time").explained_variance,
    )
    assert abs(model.denoise(data) - data).max() < 0.6
    with pytest.raises(spca.StreamPCAError, match="no mean for time.month=7"):
        spca.fit(
            data.sel(time=data.time.dt.month < 7), 2, sample_dims="time", center="time.month"
        ).transform(data)


def test_grouped_moments_merge_by_label():
    data, options = field(), {"sample_dims": "time", "center": "time.month"}
    both = spca.moments(data[:5], **options) + spca.moments(data[5:, ::-1], **options)
    close(spca.fit(both, 3).explained_variance, spca.fit(data, 3, **options).explained_variance)


def test_very_wide_data_takes_little_memory():
    values = np.pad(B, ((0, 0), (0, 199_998)))
    assert spca.plan(values).peak_memory < 6e8
    is_b(spca.fit(values))


def test_wide_data_is_read_twice(here):
    zarr.create_array("x.zarr", data=low_rank(40, 60_000), chunks=(20, 5000))
    with Opens(here / "x.zarr/c") as reads:
        spca.fit("x.zarr", 3)
    assert set(reads.values()) == {spca.plan("x.zarr", 3).passes} == {2}


def test_frames_keep_their_index_and_text():
    frame = pd.DataFrame({"name": list("wxyz"), "a": B[:, 0], "b": B[:, 1]}, index=[5, 3, 8, 1])
    is_b(model := spca.fit(frame))
    pd.testing.assert_frame_equal(model.denoise(frame), frame)
    assert model.transform(frame).index.equals(frame.index)
    with pytest.raises(spca.StreamPCAError, match="'epoch' rise"):
        spca.fit(pd.DataFrame(low_rank(30, 2)).assign(epoch=range(30)))
    with pytest.raises(spca.StreamPCAError, match="holds 'oops'"):
        spca.fit(frame.assign(b=[1, 2, "oops", 4]))


@pytest.mark.parametrize("missing", ["drop_samples", "fill"])
def test_a_panel_that_is_read_in_blocks_gives_the_same_model(here, monkeypatch, missing):
    data = field()
    data[5, 4, 4] = NAN
    spca.write(data.chunk(time=5), "in.zarr")
    options = {"sample_dims": "time", "missing": missing, "sample_weights": np.arange(36) % 3 + 1}
    expected = spca.fit(data, 3, **options)
    monkeypatch.setattr("streampca.engine.panels.BLOCK_BYTES", 2000)
    assert len(spca.plan("in.zarr", 3, solver="gram", **options).steps[0].tiling.rows) > 1
    close(spca.fit("in.zarr", 3, solver="gram", **options).components, expected.components, 1e-6)


def test_a_coordinate_of_text_must_agree_too():
    data = xr.DataArray(B, {"name": ("station", ["north", "south"])}, ("time", "station"))
    with pytest.raises(spca.StreamPCAError, match="'name' differs"):
        spca.fit(data).transform(data[:, ::-1])


def test_one_component_alone_is_restored():
    model = spca.fit(field(), 3, sample_dims="time")
    scores = model.transform(field())
    close(
        model.inverse_transform(scores.sel(component=2)),
        model.inverse_transform(scores * [0, 1, 0]),
    )
