"""pandas and dask frames: their rows and columns are matched by label."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import streampca as spca
from tests.support import assert_exact, close, low_rank

pytestmark = pytest.mark.usefixtures("here")
FRAME = pd.DataFrame(low_rank(48, 4), columns=list("abcd"))
TIMES = pd.date_range("2020", periods=48, freq="h", name="t")


def test_a_row_is_matched_by_label_and_other_columns_are_named():
    model = spca.fit(FRAME, 2)
    close(model.transform(FRAME.iloc[5][::-1]), model.transform(FRAME).iloc[5])
    with pytest.raises(spca.StreamPCAError, match=r"unknown \(first: e\).*`labels`"):
        model.transform(FRAME.assign(e=1.5))


@pytest.mark.parametrize("index", [FRAME.index, TIMES, TIMES.tz_localize("Europe/Oslo")])
def test_targets_and_weights_follow_the_index(index):
    frame = FRAME.set_axis(index)
    y, weights = frame.a - frame.b, pd.Series(np.arange(1.0, 49), index)
    for rows, given in (frame[::-1], y), (frame, y[::-1]), (frame, y[::-1].to_frame()):
        assert spca.regress(rows, given).cv_rmse[-1] < 1e-5
    expected = spca.fit(frame.to_numpy(), sample_weights=weights.to_numpy())
    close(spca.fit(frame, sample_weights=weights[::-1]).mean, expected.mean)


def test_a_named_target_is_no_feature():
    frame = FRAME.assign(y=np.random.default_rng(1).normal(size=48))
    frame.to_csv("in.csv", index=False)
    expected = spca.regress(FRAME, frame.y)
    for data in frame, frame.to_xarray(), "in.csv":
        close((found := spca.regress(data, "y")).cv_rmse, expected.cv_rmse)
        close(found.predict(data), expected.predict(FRAME))


def test_weights_that_are_shares_are_refused():
    with pytest.raises(spca.StreamPCAError, match="count samples"):
        spca.fit(FRAME, sample_weights=np.full(48, 1 / 47.9))


def test_a_dask_frame_keeps_its_index_through_outliers_and_write():
    frame = FRAME.set_axis(TIMES)
    model = spca.fit(frame, 2)
    found = model.outliers(dd.from_pandas(frame, npartitions=3))
    pd.testing.assert_frame_equal(found.compute(), model.outliers(frame), check_freq=False)
    spca.write(found, "out.parquet")
    assert pd.read_parquet("out.parquet").t.tolist() == TIMES.tolist()
    with pytest.raises(spca.StreamPCAError, match="the input"):
        spca.write(dd.read_parquet("out.parquet"), "out.parquet", overwrite=True)


def test_a_dead_sensor_raises_the_alarm():
    model, rows = spca.fit(FRAME, 2, missing="drop_samples"), FRAME[:3].copy()
    rows.iloc[1, 0], rows.iloc[2] = np.nan, np.nan
    assert model.outliers(rows).alarm.tolist() == [False, True, False]


def test_times_with_a_zone_stay_times():
    frame = FRAME.set_axis(TIMES.tz_localize("UTC"))
    assert spca.fit(frame, 2, center="t.hour").mean.sizes["hour"] == 24
    spca.write(frame, "out.zarr")
    assert np.array_equal(spca.open("out.zarr").t, TIMES)


@pytest.mark.parametrize("columns", [range(4), pd.MultiIndex.from_product([["x", "y"], [1, 2]])])
def test_labels_that_are_not_text_survive_saving(columns):
    frame = FRAME.set_axis(columns, axis=1)
    spca.fit(frame, 2).save("model.zarr")
    close(
        spca.load("model.zarr").transform(frame.iloc[:, ::-1]), spca.fit(FRAME, 2).transform(FRAME)
    )


def test_a_list_of_frames_makes_one_model():
    assert_exact(spca.fit([FRAME[:20], FRAME[20:].iloc[:, ::-1]]), FRAME)


def test_long_whole_numbers_are_never_rounded_unasked():
    frame = FRAME.assign(id=2**60 + np.arange(48) * 7 % 11)
    frame.to_parquet("in.parquet")
    for data in frame, "in.parquet":
        with pytest.raises(spca.StreamPCAError, match="'id'.*too long"):
            spca.compress(data, "small.zarr", max_error=0)


@pytest.mark.parametrize("target", ["out.zarr", "out.nc", "out.parquet"])
def test_far_dates_and_durations_come_back(target):
    days = np.array(["1600-01-01", "9999-12-31"] * 24, "M8[us]")
    FRAME.assign(day=days, wait=TIMES - TIMES[0]).to_parquet("in.parquet")
    spca.write(spca.open("in.parquet"), target)
    assert np.array_equal((back := spca.open(target)).day, days)
    assert np.array_equal(back.wait, TIMES - TIMES[0])
