"""Longitudes are a circle, and `coslat` takes each variable's own latitude."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import streampca as spca
from streampca.layout.selection import select
from tests.support import close, refused

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
VALUES = np.random.default_rng(0).normal(size=(30, 4, 5))
DIMS = ("time", "y", "x")


def chosen(grid, wanted, name="lon", attrs=EAST):
    return select(xr.Dataset(coords={name: (name, grid, attrs)}), {name: wanted})[name].values


@given(
    st.sampled_from([0, -180, 21, -280]), st.integers(-360, 359), st.integers(4, 355), st.booleans()
)
def test_a_range_runs_east_in_any_convention(first, west, width, wrapped):
    east = (west + width + 180) % 360 - 180 if wrapped else west + width
    grid = np.arange(first, first + 361, 3).astype("f4")  # The seam is there twice.
    expected = [x % 360 for x in range(west, west + width + 1) if (x - first) % 3 == 0]
    if abs(east - west) < 360:
        assert (chosen(grid, slice(west, east)) % 360).tolist() == expected
        assert sorted(chosen(grid[::-1], slice(west, east)) % 360) == sorted(expected)


def test_labels_whole_circles_and_open_ranges():
    grid = np.arange(0, 360, 0.1).astype("f4")
    close(chosen(grid, [-169.9, 10]), [190.1, 10], 1e-6)
    assert chosen(grid, -170) == 190
    assert np.array_equal(chosen(grid, slice(-180, 180)), grid)
    assert np.array_equal(chosen(grid, slice(-20, None)), grid[3400:])
    with refused("not among the labels"):
        chosen(np.arange(100.0, 120), slice(-10, 10))


def test_metres_are_no_circle():
    grid = np.arange(0.0, 700, 100)
    for name, units in ("lon", "m"), ("x", "metres east"):
        assert chosen(grid, slice(500, 200), name, {"units": units}).tolist() == [
            200,
            300,
            400,
            500,
        ]


def first_variance(data, weights="coslat"):
    return spca.fit(data, 1, sample_dims="time", weights=weights).explained_variance


def by_hand(*pairs):
    rows = [(x * np.cos(np.deg2rad(lat)) ** 0.5).reshape(30, -1) for x, lat in pairs]
    return spca.fit(np.hstack(rows), 1).explained_variance


LATITUDE = np.linspace(-80, 50, 20).reshape(4, 5)


@pytest.mark.parametrize(
    "coords",
    [
        {"lat": (DIMS[1:], LATITUDE)},
        {"lat": ("y", np.arange(4)), "latitude": (DIMS[1:], LATITUDE)},
        {"lat": (DIMS[1:], np.deg2rad(LATITUDE), {"units": "radians"})},
        {"nav": (DIMS[1:], LATITUDE, NORTH), "lat": ("y", [1e6, 2e6, 3e6, 4e6], {"units": "m"})},
    ],
)
def test_the_latitude_is_found(coords):
    close(first_variance(xr.DataArray(VALUES, coords, DIMS)), by_hand((VALUES, LATITUDE)))


@pytest.mark.parametrize(
    "latitude", [([10.0, 20, 30, 40], {"units": "m"}), ([1e6, 2e6, 3e6, 4e6],), (np.arange(4),)]
)
def test_what_is_no_latitude_is_refused(latitude):
    with refused("degrees_north"):
        first_variance(xr.DataArray(VALUES, {"lat": ("y", *latitude)}, DIMS))


def test_each_variable_has_its_own_latitude(here):
    coords = {"tlat": (DIMS[1:], LATITUDE, NORTH), "ulat": (DIMS[1:], LATITUDE + 30, NORTH)}
    data = xr.Dataset({"t": (DIMS, VALUES), "u": (DIMS, VALUES[::-1])}, coords)
    with refused("both 'tlat' and 'ulat'"):
        first_variance(data)
    data.t.encoding["coordinates"], data.u.encoding["coordinates"] = "tlat", "ulat"
    data.to_netcdf("in.nc")
    for each in "in.nc", xr.load_dataset("in.nc"):
        close(first_variance(each), by_hand((VALUES, LATITUDE), (VALUES[::-1], LATITUDE + 30)))


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("unknown", [np.nan, -999.0])
def test_cells_that_are_left_out_need_no_latitude(solver, unknown):
    sea = np.arange(20).reshape(4, 5) > 2
    data = xr.DataArray(VALUES, {"lat": (DIMS[1:], np.where(sea, LATITUDE, unknown), NORTH)}, DIMS)
    options = {"sample_dims": "time", "weights": "coslat", "solver": solver}
    found = spca.fit(data.where(sea), 1, **options).explained_variance
    close(found, by_hand((VALUES[:, sea], LATITUDE[sea])), 1e-6)
    with refused("no latitude is known.*y=0, x=0"):
        spca.fit(data, 1, **options)
