"""`detrend` and `area` against least squares in float64, for every solver."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca as spca
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.design import timed
from streampca.kernels.summary import merge
from tests.support import SOLVERS, Opens, assert_exact, close, field, low_rank, refused

SPLIT = {"sample_dims": "time"}


def warming(steps=60):
    """With a trend of its own in each cell, and months missing."""
    data = field(steps + 12).isel(time=np.r_[:20, 32 : steps + 12])
    years = (data.time - data.time[0]) / np.timedelta64(1, "D") / 365.2425
    slopes = xr.DataArray(np.random.default_rng(1).normal(4, 3, (7, 9)), dims=("lat", "lon"))
    area = (1e9 * (2 + np.cos(np.deg2rad(data.lat.astype(float)))) + 0 * data[0]).reset_coords(
        drop=True
    )
    return data.copy(data=data + years * slopes).assign_coords(cell_area=area), years.values


def residuals(values, times, groups=None, weights=None):
    design = np.column_stack(
        [pd.get_dummies(np.zeros(len(times)) if groups is None else groups), times]
    )
    roots = np.sqrt(np.ones(len(times)) if weights is None else weights)[:, None]
    fitted = np.linalg.lstsq(design * roots, values * roots, rcond=None)[0]
    return values - design @ fitted, fitted[-1]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [None, (7, 3, 9)])
@pytest.mark.parametrize(
    "options",
    [{}, {"center": "time.month", "scale": "std"}, {"sample_weights": np.arange(60) % 3}],
)
def test_detrended_and_weighted_by_area(solver, chunks, options):
    data, years = warming()
    data[5] = np.nan
    kept, sea = np.arange(60) != 5, data[0].notnull().values.ravel()
    counts = options.get("sample_weights", np.ones(60, int))[kept]
    months = data.time.dt.month.values[kept] if "center" in options else None
    left, slopes = residuals(data.values.reshape(60, -1)[kept][:, sea], years[kept], months, counts)
    size = np.repeat(left, counts, axis=0).std(axis=0, ddof=1) if "scale" in options else 1
    z = left / size * np.sqrt(data.cell_area.values.ravel()[sea])

    given = data if chunks is None else data.copy(data=da.from_array(data.values, chunks))
    model = spca.fit(given, 3, detrend="time", area="cell_area", solver=solver, **SPLIT, **options)
    vectors = model.components.values.reshape(3, -1)[:, sea]
    exact = np.linalg.svd(np.repeat(z, counts, axis=0), compute_uv=False) ** 2 / (counts.sum() - 1)
    close(model.explained_variance, exact[:3], 1e-7)
    close(model.trend.values.ravel()[sea], slopes)
    close(model.to_dataset().spectrum[:4] / exact[:4], np.ones(4), 0.05)
    close(model.transform(given).values[kept], z @ vectors.T)
    assert model.trend.units == "K/year"


def test_the_trend_comes_back_and_is_saved(here):
    data, _ = warming()
    spca.fit(data[:40], detrend=True, center="time.season", **SPLIT).save("m.zarr")
    model = spca.load("m.zarr")
    close(model.inverse_transform(model.transform(data[:40])), data[:40])
    close(model.denoise(data[:40]), data[:40])
    spca.compress(data[:40], "c.zarr", model=model)
    close(spca.open("c.zarr"), data[:40])
    close(model.transform(data.isel(time=50)), model.transform(data)[50])


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_a_trend_is_per_year_in_any_calendar(calendar):
    time = xr.date_range("2400-01-01", periods=50, freq="YS", calendar=calendar, use_cftime=True)
    values = np.outer(np.arange(50), [1, 2, 3]) + low_rank(50, 3) / 1e4
    model = spca.fit(xr.DataArray(values, {"time": time}, ("time", "x")), 1, detrend="time")
    close(model.trend, [1, 2, 3], 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_data_and_long_whole_times(solver):
    values = scipy.sparse.random_array((80, 30), density=0.1, random_state=0, format="csr")
    model = spca.fit(values, 3, detrend="sample", solver=solver)
    assert_exact(model, left := residuals(values.toarray(), np.arange(80.0))[0])
    close(model.transform(values), left @ model.components.values.T)
    frame = pd.DataFrame(values.toarray()).assign(tick=2**60 + np.arange(80))
    assert_exact(spca.fit(frame, 3, detrend="tick", solver=solver), left)


def test_merging_in_any_pieces_gives_the_same_trend():
    rng = np.random.default_rng(0)
    times, numbers = np.sort(rng.random(200)), rng.integers(0, 40, 200)
    values, groups = low_rank(200, 4) + 1e6 * times[:, None], timed(numbers, times)
    total = summarise(values[:1], Recipe(groups=40), None, groups[:1])
    for rows in np.split(np.arange(1, 200), [1, 3, 50]):
        total = merge(total, summarise(values[rows], Recipe(groups=40), None, groups[rows]))
    left, slopes = residuals(values, times, numbers)
    close(total.sums.scatter, left.T @ left, 1e-8)
    close(total.sums.slope, slopes)


def test_a_feature_that_is_all_trend_is_not_scaled_up():
    values = np.column_stack([low_rank(100, 3), 0.1 * np.arange(100) + 7])
    model = spca.fit(values, 3, detrend=True, scale="std")
    close(model.total_variance, 3)


def test_gaps_are_filled_under_a_trend():
    data, _ = warming()
    gappy = data.where(np.random.default_rng(0).random(data.shape) > 0.1)
    whole, filled = (spca.fit(x, 3, detrend="time", missing="fill", **SPLIT) for x in (data, gappy))
    close(filled.explained_variance, whole.explained_variance, 0.05)
    assert float(abs(filled.fill(gappy) - data).mean()) < 0.1


def test_a_trend_takes_no_pass_and_areas_come_from_the_file(here):
    data, _ = warming()
    dataset = data.reset_coords("cell_area")
    dataset.to_zarr("x.zarr", encoding={"sst": {"chunks": (6, 7, 9)}}, consolidated=False)
    with Opens(here / "x.zarr/sst/c") as reads:
        model = spca.fit("x.zarr", 2, detrend="time", area="cell_area", **SPLIT)
    assert set(reads.values()) == {1}
    close(model.patterns, spca.fit(data, 2, detrend="time", area="cell_area", **SPLIT).patterns)
    by_area, by_weights = (spca.fit(data, 2, **SPLIT, **{x: "coslat"}) for x in ("area", "weights"))
    close(by_area.explained_variance, by_weights.explained_variance)


def test_what_cannot_be_detrended_or_weighted():
    data, _ = warming()
    for match, options in {
        "center=False": {"detrend": "time", "center": False},
        "along the samples": {"detrend": "lat"},
        "2 different times": {"detrend": "time.year", "center": "time.year"},
        "area or weights has NaN": {"area": data.cell_area.where(data.lat > 0)},
        "one of the two": {"area": "cell_area", "weights": "coslat"},
    }.items():
        with refused(match):
            spca.fit(data, 2, **SPLIT, **options)
    with refused("no trend"):
        spca.moments(data, detrend="time", **SPLIT)
    with refused("in dates"):
        spca.fit(data, 2, detrend="time", **SPLIT).transform(data.assign_coords(time=range(60)))


def test_rows_count_as_time_only_where_nothing_else_may_be_meant():
    frame = pd.DataFrame(low_rank(400, 10) + 0.1 * np.arange(400)[:, None])
    model = spca.fit(frame[:60], 3, detrend=True)
    assert model.outliers(frame[60:]).alarm.mean() < 0.05  # Far beyond the fit, too.
    close(model.inverse_transform(model.transform(frame[60:])), model.denoise(frame[60:]))
    with refused("name the coordinate"):
        spca.fit(frame.set_axis(pd.Index(np.arange(400.0) ** 2, name="year")), 2, detrend=True)
