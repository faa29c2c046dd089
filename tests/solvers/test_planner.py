import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import streampca as spca
from streampca.engine.budget import Budget
from streampca.engine.grid import Grid
from streampca.engine.tiling import Geometry
from streampca.errors import BudgetError
from streampca.models.plan import plan_for
from streampca.solvers.problem import Problem
from tests.support import fit_graph

GB = Budget(10**9, 10**9, 2)


@st.composite
def grids(draw):
    cuts = st.integers(1, 9) | st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple)
    chosen = draw(st.lists(cuts, min_size=1, max_size=3))
    shape = [draw(st.integers(1, 12)) if isinstance(c, int) else sum(c) for c in chosen]
    return Grid(tuple(shape), tuple(chosen))


def owners(grid):
    """The number of the box that holds each cell, after checking that there is just one."""
    numbers, hits = np.zeros(grid.shape, int), np.zeros(grid.shape, int)
    for number in range(len(grid)):
        numbers[grid.box(number)] = number
        hits[grid.box(number)] += 1
    assert (hits == 1).all()
    return numbers


@given(grids(), st.integers(1, 500))
def test_grown_boxes_hold_whole_chunks(grid, size):
    grown = grid.grown(size)
    assert grown.size <= max(size, grid.size)
    assert all(len(np.unique(owners(grown)[grid.box(n)])) == 1 for n in range(len(grid)))


@given(grids(), st.integers(1, 500))
def test_shrunk_boxes_cover_the_shape_and_come_near_the_size(grid, size):
    shrunk = grid.shrunk(size)
    assert owners(shrunk).max() == len(shrunk) - 1
    assert shrunk.size <= size


def plan(geometry, k, solver, groups, budget):
    return plan_for(geometry, Problem(k, groups=groups), solver, budget)


def geometry(n, m, rows=1, columns=1):
    return Geometry(Grid((n,), (rows,)), (Grid((m,), (columns,)),), 4)


@pytest.mark.parametrize(
    ("n", "m", "solver", "passes"),
    [(10**9, 256, "covariance", 1), (1460, 259_200, "gram", 2), (30_000, 30_000, "krylov", 12)],
)
def test_each_shape_takes_its_route(n, m, solver, passes):
    found = plan(geometry(n, m), 20, "auto", 1, GB)
    assert (found.solver, found.passes) == (solver, passes)
    assert solver in str(found)


@given(st.integers(2, 10**9), st.integers(1, 10**7), st.integers(1, 200), st.integers(1, 64))
def test_a_plan_fits_its_memory_or_is_refused(n, m, k, threads):
    try:
        found = plan(geometry(n, m), k, "auto", 1, Budget(10**9, 10**9, threads))
    except BudgetError as error:
        assert "`memory`" in str(error)
    else:
        assert found.peak_memory <= 10**9


def test_the_peak_does_not_follow_the_rows():
    peaks = {
        plan(geometry(n, 256, 4096, 256), 16, "auto", 1, GB).peak_memory for n in (10**7, 10**11)
    }
    assert len(peaks) == 1


def test_too_many_components_are_refused_with_a_count_that_fits():
    with pytest.raises(BudgetError, match=r"n_components=\d+ or fewer") as refusal:
        plan(geometry(2000, 200_000), None, "auto", 1, GB)
    count = int(str(refusal.value).split("n_components=")[1].split()[0])
    assert plan(geometry(2000, 200_000), count, "auto", 1, GB).peak_memory <= 10**9


def test_lapack_is_never_given_more_than_it_can_address():
    with pytest.raises(BudgetError, match="LAPACK"):
        plan(geometry(10**6, 40_000), 5, "covariance", 1, Budget(10**12, 10**12, 2))


def test_a_hundred_terabytes_take_few_tasks(here):
    zarr.create_array("huge.zarr", shape=(10**11, 256), chunks=(16_384, 256), dtype="f4")
    assert spca.plan("huge.zarr", 16).passes == 1
    assert spca.plan("huge.zarr", 16).n_samples == 10**11
    assert len(fit_graph("huge.zarr", 16)) < 200_000


def test_regress_does_not_hold_the_moments_of_more_folds_than_fit(monkeypatch):
    monkeypatch.delattr("streampca.models.regress.joint_summaries")
    x = np.random.default_rng(0).normal(size=(60, 2000))
    assert len(spca.regress(x, x[:, 0], folds=50, n_components=4, memory="1GB").cv_rmse) == 4


@pytest.mark.parametrize("chunks", [(10, 259_200), (365, 16_200)])
def test_a_wide_refusal_names_a_count_that_fits(here, chunks):
    zarr.create_array("wide.zarr", shape=(1460, 259_200), chunks=chunks, dtype="f4")
    with pytest.raises(spca.StreamPCAError, match="or fewer") as refusal:
        spca.plan("wide.zarr", memory="1GB")
    count = int(str(refusal.value).split("n_components=")[1].split()[0])
    assert count > 50 and spca.plan("wide.zarr", count, memory="1GB").peak_memory <= 10**9
