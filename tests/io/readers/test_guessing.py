"""Where the meaning of an input is open, the message names the cause and what settles it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rioxarray  # noqa: F401
import xarray as xr

import streampca as spca
from tests.support import assert_exact, close, field, low_rank, refused

pytestmark = pytest.mark.usefixtures("here")
VALUES = low_rank(40, 3)
FRAME = pd.DataFrame(VALUES, columns=list("abc"))


@pytest.mark.parametrize("fmt", ["%.18e", "%g", "%.3f"])
@pytest.mark.parametrize("first", [[0, 1], [0, 1, 2], [50, 60, 70], list(range(400, 520, 10))])
def test_no_sample_is_taken_for_a_header(first, fmt):
    values = np.vstack([first, np.random.default_rng(0).normal(size=(99, len(first)))])
    np.savetxt("in.csv", values, fmt, ",")
    try:
        data = spca.open("in.csv")
    except spca.StreamPCAError as error:
        assert "header=True or header=False" in str(error)
        data = spca.open("in.csv", header=False)
    close(data, values, 1e-3)


@pytest.mark.parametrize(
    ("first", "cause"), [("1.5,oops,2.5", "holds 'oops'"), ("1.5,2.5", "not as wide")]
)
def test_a_faulty_first_sample_is_no_header_and_no_title(first, cause):
    Path("in.csv").write_text(f"{first}\n" + (FRAME - 49).to_csv(header=False, index=False))
    with refused(cause):
        spca.open("in.csv")


@pytest.mark.parametrize("first", ["depth,400,410", "a,b,2020"])
def test_numbers_beside_words_are_a_header(first):
    Path("in.csv").write_text(f"{first}\n" + FRAME.to_csv(header=False, index=False))
    assert spca.open("in.csv").feature.values.tolist() == first.split(",")


def save(frame, name):
    getattr(frame, f"to_{name.rpartition('.')[2]}")(name, index=False)
    return name


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize(
    "column",
    [
        "id",
        "userId",
        "Sample ID",
        "Unnamed: 0",
        "DATE",
        "time (s)",
        "year",
        "created_at",
        "patientid",
        "SK_ID_CURR",
    ],
)
def test_whole_numbers_named_like_labels_are_asked_about(name, column):
    whole = np.random.default_rng(0).permutation(40)
    for numbers in whole, whole.astype(float):
        with refused("`labels`.*`columns`"):
            spca.open(save(FRAME.assign(**{column: numbers}), name))
    close(spca.open(name, labels=column), VALUES)
    assert spca.open(save(FRAME.assign(**{column: whole + 0.5}), name)).shape == (40, 4)


@pytest.mark.parametrize("column", ["acid", "humid", "count", "days_per_week", "band_1"])
def test_other_whole_numbers_are_features(column):
    assert spca.open(save(FRAME.assign(**{column: [1, 2] * 20}), "in.csv")).shape == (40, 4)


def test_a_shuffled_index_and_whole_numbers_beside_lists_are_asked_about():
    FRAME.sample(frac=1, random_state=0).to_csv("in.csv")
    table = pa.table({"class": [1, 2] * 20, "vector": VALUES.tolist()})
    pq.write_table(table, "in.parquet")
    for name, cause in ("in.csv", "'column0'"), ("in.parquet", "'class' stand beside lists"):
        with refused(cause):
            spca.open(name)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_is_read_once_whatever_its_names(link):
    np.save("2020.npy", VALUES[:20]), np.save("2021.npy", VALUES[20:])
    link("2021.npy", "latest.npy")
    for path in "*.npy", ".", ["2020.npy", "2021.npy", "./2020.npy"]:
        close(spca.open(path), VALUES)


@pytest.mark.parametrize("second", [slice(12, 36), slice(23, 36), slice(5, 9), slice(0, 24)])
def test_overlapping_files_are_refused(second):
    packing = {
        "sst": {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 280, "_FillValue": -32768}
    }
    field()[:24].to_netcdf("a.nc"), field()[second].to_netcdf("b.nc", encoding=packing)
    for data in "*.nc", [spca.open("b.nc"), spca.open("a.nc")]:
        with refused("the same values.*count twice"):
            spca.fit(data, sample_dims="time")


def test_overlapping_tables_and_single_dates_are_refused():
    frame = FRAME.assign(day=pd.date_range("2020", periods=40))
    frame[:25].to_csv("a.csv", index=False), frame[20:].to_csv("b.csv", index=False)
    for number, step in enumerate([0, 1, 1]):
        field()[step].to_netcdf(f"{number}.nc")
    for pattern in "*.csv", "*.nc":
        with refused("count twice"):
            spca.open(pattern)
    (frame[20:].assign(a=0.5)).to_csv("b.csv", index=False)  # Another station.
    assert len(spca.open("*.csv")) == 45


@pytest.mark.parametrize("second", [slice(0, 36), slice(0, 20), slice(12, 36)])
def test_members_that_share_their_dates_and_their_start_pool(second):
    a, b = field(seed=1), field(seed=2)
    b[0] = a[0]
    a.assign_coords(member=1).to_netcdf("a.nc"), b[second].assign_coords(member=2).to_netcdf("b.nc")
    expected = spca.fit(np.vstack([a, b[second]]), 3, sample_dims=0).explained_variance
    close(spca.fit("*.nc", 3, sample_dims="time").explained_variance, expected)


def test_other_variables_and_other_levels_do_not_pool():
    u, v = field(seed=1).rename("u"), field(seed=2).rename("v")
    u.to_netcdf("u.nc"), v.to_netcdf("v.nc")
    for data in [u, v], [u, v[:9]], "?.nc":
        with refused("xarray.merge"):
            spca.fit(data, sample_dims="time")
    for level, data in (500, u), (850, v):
        data.rename("u").assign_coords(level=level).to_netcdf(f"{level}.nc")
    with refused("concat_dim='level'"):
        spca.fit("???.nc", sample_dims="time")
    assert spca.fit(spca.open("???.nc", concat_dim="level"), sample_dims="time").mean.ndim == 3


def test_static_variables_must_agree():
    for number in range(3):
        height = field()[0].drop_vars("time") + (number == 2)
        field()[3 * number : 3 * number + 3].to_dataset().assign(h=height).to_netcdf(f"{number}.nc")
    assert spca.open("[01].nc").sizes["time"] == 6
    with refused("2.nc.*'h' does not run along 'time'"):
        spca.open("*.nc")
    assert len(spca.open("*.nc", "sst")) == 9


def raster(name, values, crs=32632):
    coords = {"y": np.arange(8.0)[::-1], "x": np.arange(5.0)}
    image = xr.DataArray(values.T.reshape(-1, 8, 5), coords, ("band", "y", "x"))
    image.rio.write_crs(crs).rio.to_raster(name)
    return name


def test_one_file_per_band():
    first, second = ([raster(f"{day}_B{n}.tif", VALUES[:, n]) for n in range(3)] for day in "ab")
    assert_exact(spca.fit(first, feature_dims="band"), VALUES)
    data = spca.open(first, concat_dim="band")
    assert data.band.values.tolist() == ["B0", "B1", "B2"]
    assert_exact(model := spca.fit(data, feature_dims="band"), VALUES)
    close(model.transform(spca.open(second[::-1], concat_dim="band")), model.transform(data))


def test_other_projections_share_their_bands_but_not_their_places():
    names = [raster("a.tif", VALUES), raster("b.tif", VALUES[::-1] * 2, 32633)]
    for use in (
        lambda: spca.open(names, concat_dim="time"),
        lambda: spca.fit(names, sample_dims="band"),
        lambda: spca.fit("a.tif", sample_dims="band").transform("b.tif"),
    ):
        with refused("another projection"):
            use()
    assert_exact(spca.fit(names, feature_dims="band"), np.vstack([VALUES, VALUES[::-1] * 2]))
    shutil.copy("a.tif", "b.tif")
    with refused("count twice"):
        spca.fit(names, feature_dims="band")


@pytest.mark.parametrize("first", ["0,1,0.5", "0,0,0", "-9999,-9999,-9999"])
def test_a_first_sample_that_was_typed_by_hand_is_kept(first):
    Path("in.csv").write_text(
        f"{first}\n" + FRAME.to_csv(header=False, index=False, float_format="%.3f")
    )
    try:
        assert len(spca.open("in.csv")) == 41
    except spca.StreamPCAError as error:
        assert "header=True or header=False" in str(error)


@pytest.mark.parametrize("first", ["country,2018,2019,2020", "sample,443,482,561"])
def test_a_header_of_numbers_is_no_sample(first):
    frame = (FRAME * np.geomspace(1, 1e3, 40)[:, None]).cumsum(axis=1).rename(index="s{}".format)
    Path("in.csv").write_text(f"{first}\n" + frame.to_csv(header=False))
    with refused("header=True or header=False"):
        spca.open("in.csv")


@pytest.mark.parametrize(
    "change",
    [lambda x: x.sortby("lat", False), lambda x: x.T, lambda x: x + (x.time == x.time[11])],
)
def test_an_overlap_is_seen_on_a_turned_grid_and_with_a_revised_end(change):
    field()[:24].to_netcdf("a.nc"), change(field()[12:]).rename("sst").to_netcdf("b.nc")
    with refused("count twice"):
        spca.fit("*.nc", sample_dims="time")


def test_one_name_for_two_quantities():
    for number, name in enumerate(["air_temperature", "dew_point_temperature"]):
        field(seed=number).assign_attrs(standard_name=name).to_netcdf(f"{number}.nc")
    with refused("holds air_temperature.*holds dew_point"):
        spca.fit("*.nc", sample_dims="time")


def test_removed_rows_of_a_delta_table_and_sparks_vectors():
    os.makedirs("table/_delta_log")
    FRAME.to_parquet("table/0.parquet")
    Path("table/_delta_log/0.json").write_text('{"add": {"path": "0.parquet"}}')
    close(spca.open("table"), VALUES)
    Path("table/_delta_log/1.json").write_text('{"remove": {"path": "0.parquet"}}')
    FRAME.assign(v=[{"type": 1, "values": [0.5, 1.5]}] * 40).to_parquet("spark.parquet")
    for path, cause in ("table", "Delta Lake"), ("spark.parquet", "vector_to_array"):
        with refused(cause):
            spca.open(path)
