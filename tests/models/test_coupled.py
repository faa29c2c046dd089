"""`mca` and `cca` against xeofs and plain linear algebra, for every solver."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import xeofs

import streampca as spca
from tests.support import SOLVERS, Opens, centred, close, field, low_rank, refused

SPLIT = {"sample_dims": "time"}


def fields(steps=60):
    x, rng = field(steps), np.random.default_rng(3)
    x = x.copy(data=x.values + rng.normal(size=x.shape))
    mixed = x.values[:, 3:].reshape(steps, -1) @ rng.normal(size=(36, 20)) / 6
    values = (mixed + rng.normal(size=mixed.shape)).reshape(steps, 4, 5)
    coords = {"time": x.time, "lat": [-30.0, -10, 10, 30], "lon": np.arange(5.0)}
    return x, xr.DataArray(values, coords, x.dims, "wind", {"units": "m s-1"})


def alike(ours, theirs):
    """Up to a factor for each component."""
    a, b = (np.nan_to_num(each.values).reshape(len(each), -1) for each in (ours, theirs))
    close(abs(np.vecdot(a, b)) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), np.ones(len(a)), 1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_equal_to_xeofs(solver):
    x, y = fields()
    ours = (
        spca.mca(x, y, 3, solver=solver, **SPLIT),
        spca.cca(x, y, 3, n_leading=(6, 5), solver=solver, **SPLIT),
    )
    # xeofs truncates by a randomised SVD, which is exact on data of that rank.
    eofs = [xeofs.single.EOF(k, solver="full").fit(each, "time") for each, k in ((x, 6), (y, 5))]
    cut = [each.inverse_transform(each.scores()) for each in eofs]
    theirs = (
        xeofs.cross.MCA(3, use_pca=False, solver="full").fit(x, y, "time"),
        xeofs.cross.CCA(3, n_pca_modes=[6, 5], solver="full").fit(*cut, "time"),
    )
    close(ours[0].singular_values, theirs[0].data["singular_values"], 1e-6)
    for found, expected in zip(ours, theirs, strict=True):
        a, b = expected.scores()
        close(found.correlations, xr.corr(a, b, "time"), 1e-5)
        close(found.correlations, xr.corr(*found.transform(x, y), "time"))
        for own, other in zip(found.patterns, expected.components(), strict=True):
            alike(own, other.transpose("mode", ...))
    assert ours[1].n_leading == (6, 5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_options_and_samples_that_one_side_lacks(here, solver):
    x, y = fields()
    x[3], y[7] = np.nan, np.nan
    options = {"center": "time.season", "detrend": "time", "scale": "std", **SPLIT}
    counts = np.arange(60) % 2 + 1
    found = spca.mca(
        x.chunk(time=11, lat=4),
        y[:1:-1],
        2,
        area=(None, "coslat"),
        sample_weights=counts,
        solver=solver,
        **options,
    )
    found.save("pairs.zarr")
    kept = np.repeat(both := np.setdiff1d(np.arange(2, 60), [3, 7]), counts[both])
    sides = []
    for data, area in (x[kept], None), (y[kept], "coslat"):
        sides.append(spca.fit(data, area=area, **options).transform(data).values)
    exact = np.linalg.svd(sides[0].T @ sides[1] / (len(kept) - 1), compute_uv=False)
    close(found.singular_values, exact[:2], 1e-6)
    assert found.n_samples == len(kept)
    a, b = spca.load("pairs.zarr").transform(x[kept], y[kept])
    close(xr.cov(a, b, "time"), exact[:2], 1e-6)


def test_cca_takes_all_of_few_features_in_any_units_and_else_says_how_many(caplog):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4))
    y = x[:, :3] + rng.normal(size=(500, 3))
    bases = [np.linalg.qr(centred(each)).Q for each in (x, y)]
    found = spca.cca(x * [1e9, 1, 1e-9, 1], y)
    close(found.correlations, np.linalg.svd(bases[0].T @ bases[1], compute_uv=False))
    assert found.n_leading is None
    found = spca.cca(*rng.normal(size=(2, 61, 700)), 2)
    assert found.n_leading == (6, 6)
    assert "leading 6 and 6" in caplog.text
    assert found.correlations[0] < 0.8
    with refused("perfect correlations"):
        spca.cca(*rng.normal(size=(2, 61, 700)), n_leading=40)


def test_a_table_is_paired_with_a_field_of_another_calendar(here):
    x, y = fields()
    table = pd.DataFrame({"date": x.time.values, "a": y[:, 0, 0].values, "b": y[:, 1, 1].values})
    table[::-1].to_csv("index.csv", index=False)
    expected = spca.mca(x, table[["a", "b"]].values, 2, **SPLIT).singular_values
    close(spca.mca(x.convert_calendar("noleap"), "index.csv", 2, **SPLIT).singular_values, expected)
    assert spca.mca(x, table.set_index("date").a, **SPLIT).n_components == 1
    months = table.set_index(table.date.dt.to_period("M"))[["a", "b"]][::-1]
    mid_month = x.assign_coords(time=x.time + np.timedelta64(14, "D"))
    close(spca.mca(mid_month, months, 2, **SPLIT).singular_values, expected)
    assert spca.mca(x, months, 2, center="time.month", **SPLIT).transform(y=months).shape == (60, 2)
    rows = table[["a", "b"]]
    close(spca.cca(rows.sample(frac=1, random_state=0), rows.a).correlations, [1])
    with refused("0 labels along 'time' in common"):
        spca.mca(x, y.assign_coords(time=y.time + np.timedelta64(4000, "D")), **SPLIT)
    with refused("no labels in common"):
        spca.mca(x, y.values[1:], **SPLIT)


def test_gaps_are_placed_or_filled():
    x, y = fields()
    gappy = y.where(np.random.default_rng(0).random(y.shape) > 0.05)
    with refused("In y: .* gaps"):
        spca.mca(x, gappy, 2, **SPLIT)
    found = spca.mca(x, gappy, 2, missing="fill", **SPLIT)
    close(found.singular_values, spca.mca(x, y, 2, **SPLIT).singular_values, 0.02)
    close(xr.corr(*found.transform(x, gappy), "time"), found.correlations)


@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_equals_dense(solver):
    x = scipy.sparse.random_array((90, 40), density=0.1, random_state=0, format="csr")
    found = spca.mca(x, y := low_rank(90, 5), 2, solver=solver)
    cross = centred(x.toarray()).T @ centred(y) / 89
    close(found.singular_values, np.linalg.svd(cross, compute_uv=False)[:2], 1e-6)


@pytest.mark.parametrize(("shape", "passes"), [((3000, 20), 1), ((40, 3000), 2)])
def test_passes(here, shape, passes):
    for name in "xy":
        spca.write(low_rank(*shape), f"{name}.zarr")
    with Opens(here / "y.zarr/data/c") as reads:
        spca.mca("x.zarr", "y.zarr", 2)
    assert set(reads.values()) == {passes}
