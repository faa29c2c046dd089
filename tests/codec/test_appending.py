"""Stores that grow, compressed or not. An append that fails or is refused changes nothing."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import xarray as xr

import streampca as spca
from streampca.io.location import Location
from tests.codec.test_bound import size, within
from tests.jobs import stopping
from tests.support import ROOT, command, field, refused, sensors, tree

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Consolidated")]


def begun(data=None, **options):
    data = field()[:12] if data is None else data
    spca.compress(data, "a.zarr", **{"max_error": 0.05, "sample_dims": "time", **options})


def holds(data, bound=0.05, path="a.zarr"):
    for back in spca.open(path), xr.open_zarr(path)[data.name]:
        within(back.values, data.values, bound)
        xr.testing.assert_equal(back.copy(data=data.values).compute(), data)


@pytest.mark.parametrize("bound", [0.02, 0.2])
def test_twenty_appends_keep_the_bound_and_take_little_more_room(bound):
    rng = np.random.default_rng(0)
    maps = scipy.ndimage.gaussian_filter(rng.normal(0, 8, (20, 40, 50)), (0, 2, 2))
    values = np.tensordot(rng.normal(size=(84, 20)), maps, 1) + rng.normal(0, 0.1, (84, 40, 50))
    data = xr.DataArray(values.astype("f4"), {"time": np.arange(84)}, ("time", "y", "x"), "sst")
    begun(data[:4], max_error=bound)
    for start in range(4, 84, 4):
        added = spca.compress(data[start : start + 4], "a.zarr", append_dim="time")
    assert bound / 2 < added.max_error <= bound and added.ratio > 4
    holds(data, bound)
    spca.compress(data, "once.zarr", max_error=bound, sample_dims="time")
    assert size("a.zarr") < 1.5 * size("once.zarr")


def test_a_share_stays_the_bound_that_the_store_began_with():
    data = field()
    data[12:] *= 50
    for part in data[:12], data[12:]:
        spca.compress(part, "a.zarr", max_error="1%", append_dim="time", sample_dims="time")
    holds(data, 0.01 * float(data[:12].max() - data[:12].min()))


def test_ours_and_xarrays_appends_take_turns():
    begun()
    field()[12:20].to_zarr("a.zarr", append_dim="time")
    holds(field()[:20])
    spca.compress(field()[20], "a.zarr", append_dim="time")
    spca.compress(field()[21:30].T.chunk(time=4), "a.zarr", append_dim="time", max_error=0.05)
    field()[30:].to_zarr("a.zarr", append_dim="time")
    holds(field())
    Path("a.zarr/sst/c/0/0/0").unlink()
    with refused("is gone"):
        spca.open("a.zarr").compute()


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_may_need_finer_units_and_have_bounds(calendar):
    times = xr.date_range("2000-01-01", periods=37, freq="D", calendar=calendar).values.copy()
    times[20:] += (times[1] - times[0]) / 4
    ends = ("time", "end"), np.stack([times[:-1], times[1:]], axis=1)
    data = (
        field().to_dataset().assign_coords(time=("time", times[:-1], {"bounds": "ends"}), ends=ends)
    )
    for part in slice(1), slice(1, 20), slice(20, None):
        spca.write(data.isel(time=part), "a.zarr", append_dim="time")
    xr.testing.assert_equal(spca.open("a.zarr", ["sst"]).compute(), data)
    xr.testing.assert_equal(xr.open_zarr("a.zarr", decode_coords="all").compute(), data)
    assert len(tree("a.zarr/time")) == 2


def test_a_table_keeps_each_columns_bound_and_its_labels():
    frame = sensors().drop(columns="batch").assign(site=[f"site {x}" for x in range(200)])
    frame["sensor_1"] *= 1e4
    for part in frame[:120], frame[120:].reset_index(drop=True):
        spca.compress(part, "a.zarr", max_error="1%", append_dim="sample")
    back, numbers = spca.open("a.zarr"), frame.select_dtypes("float")
    assert (np.abs(back.values - numbers).max() <= 0.01 * np.ptp(numbers[:120], axis=0)).all()
    assert back.site.values.tolist() == frame.site.tolist()
    assert pd.DatetimeIndex(back.time.values).equals(pd.DatetimeIndex(frame.time))


LATER = field()[12:]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (field()[11:], {}, "already has 1 of these 'time' labels"),
        (LATER[:, 1:], {}, "has the shape"),
        (LATER.assign_coords(lon=LATER.lon + 1), {}, "'lon' differs"),
        (LATER.assign_attrs(units="degC"), {}, "is in degC"),
        (LATER.rename("air"), {}, "has 'sst' along 'time'"),
        (LATER.drop_vars("time"), {}, "has 'time' along 'time'"),
        (LATER.convert_calendar("noleap"), {}, "another calendar"),
        (LATER.astype("f16"), {}, "cannot hold|dtype"),
        (LATER, {"max_error": 0.01}, "keeps 'sst' within 0.05"),
        (LATER, {"overwrite": True}, "only one"),
        (LATER, {"n_components": 3}, "own components"),
        (LATER, {"append_dim": "tme"}, "Did you mean 'time'"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_does_not_continue_the_store_is_refused(data, options, cause):
    begun()
    before = tree(".")
    with refused(cause):
        spca.compress(data, "a.zarr", **{"append_dim": "time", **options})
    assert tree(".") == before


def test_a_users_attribute_that_begins_like_ours_is_kept():
    begun(field()[:12].to_dataset().assign_attrs(streampca_notes="checked"))
    spca.compress(LATER, "a.zarr", append_dim="time")
    assert spca.open("a.zarr", ["sst"]).attrs == {"streampca_notes": "checked"}


def test_each_kind_of_store_has_its_own_call():
    begun()
    spca.write(field()[:12], "plain.zarr")
    shutil.copytree(ROOT / "tests/stores/format-1/bounded.zarr", "old.zarr")
    for call, path, cause in (
        (spca.write, "a.zarr", "with `compress`"),
        (spca.compress, "plain.zarr", "with `write`"),
        (spca.compress, "old.zarr", "cannot be appended to"),
        (spca.compress, "new.zarr", "Give max_error"),
        (spca.write, "new.nc", "only zarr"),
    ):
        with refused(cause):
            call(LATER, path, append_dim="time")


def test_a_failure_at_any_write_leaves_every_byte(monkeypatch, here):
    begun()
    before, write, failures = tree("a.zarr"), Location.write, 0
    for point in range(100):
        calls = iter(range(1000))

        def failing(self, *pieces, calls=calls, point=point):
            write(self, *pieces)
            if next(calls) == point:
                write(Location("/dev/full"), b"x")

        monkeypatch.setattr(Location, "write", failing)
        try:
            spca.compress(LATER, "a.zarr", append_dim="time")
            break
        except spca.StreamPCAError:
            failures += 1
            assert tree("a.zarr") == before
    assert failures > 10
    holds(field())


def test_a_killed_job_leaves_the_old_or_the_new_and_appends_once(here):
    begun()
    shutil.copytree("a.zarr", "old.zarr")
    LATER.to_netcdf("later.nc")
    output = {"path": "a.zarr", "append_dim": "time"}
    (job := here / "job.yaml").write_text(
        json.dumps({"input": "later.nc", "outputs": {"compressed": output}})
    )
    status, total = stopping.finish(job, here / "a.zarr")
    assert status == 0
    for point in range(total - 26, total - 1, 4):
        shutil.rmtree("a.zarr")
        shutil.copytree("old.zarr", "a.zarr")
        assert stopping.finish(job, here / "a.zarr", point)[0] == -signal.SIGKILL
        holds(field()[: len(spca.open("a.zarr"))])
        spca.run(job)
        assert not spca.run(job, overwrite=True).outputs[0]["written"]
        holds(field())


def test_the_command_line_begins_a_store_and_adds_to_it():
    for name, part in ("first.nc", field()[:12]), ("later.nc", LATER):
        part.to_netcdf(name)
        done = command(
            "compress",
            name,
            "a.zarr",
            "--max-error=0.05",
            "--append-dim=time",
            "--sample-dims=time",
        )
        assert "max error 0.04" in done.stdout, done.stderr
    holds(field())
    assert "0.05" in command("info", "a.zarr").stdout


def test_on_an_object_store(s3):
    url, options = f"{s3[0]}/a.zarr", {"storage_options": s3[1]}
    for part in field()[:12], LATER:
        spca.compress(part, url, max_error=0.05, append_dim="time", sample_dims="time", **options)
    within(spca.open(url, **options).values, field().values, 0.05)
