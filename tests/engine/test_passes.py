"""How often data is read, and what a pass leaves behind."""

import io
import logging
import pickle
import sys

import dask.array as da
import numpy as np
import pytest
import zarr
from dask.sizeof import sizeof
from threadpoolctl import threadpool_info, threadpool_limits

import streampca as spca
from streampca.engine import progress
from tests.support import Opens, low_rank


@pytest.fixture
def reads(here):
    zarr.create_array("in.zarr", data=low_rank(40_000, 24).astype("f4"), chunks=(1000, 24))
    with Opens(here / "in.zarr/c") as counts:
        yield counts


def every_chunk(reads, times):
    return list(reads.values()) == [times] * 40


@pytest.mark.parametrize(
    "options", [{}, {"scale": "std"}, {"n_components": "auto", "scale": "noise"}]
)
def test_a_fit_reads_once(reads, options):
    spca.fit("in.zarr", **options)
    assert every_chunk(reads, 1)


def test_lazy_calls_read_nothing(reads):
    model, data = spca.fit("in.zarr", 3), spca.open("in.zarr")
    reads.clear()
    spca.plan(data, 3)
    model.inverse_transform(model.transform(data))
    model.denoise(data, smooth="sample"), model.outliers(data), model.contributions(data)
    assert not reads
    spca.write(model.denoise(data), "out.zarr")
    assert every_chunk(reads, 1)


@pytest.mark.parametrize("bound", [None, 0.1, "1%"])
def test_a_whole_job_reads_twice(reads, bound):
    outputs = {name: f"{name}.zarr" for name in ("model", "scores", "denoised", "outliers", "data")}
    outputs |= {"compressed": {"path": "small.zarr", "max_error": bound}, "report": "report.html"}
    job = {"input": "in.zarr", "fit": {"n_components": 3}, "outputs": outputs}
    assert spca.run(job, dry_run=True).passes == 2
    assert not reads
    spca.run(job)
    assert every_chunk(reads, 2)


@pytest.mark.parametrize("shape", [(4000, 24), (100, 40_000)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "outputs",
    [
        {"model": "model.zarr"},
        {"data": "data.zarr"},
        {"scores": "{stem}-scores.zarr", "denoised": "clean.zarr"},
        {"outliers": "outliers.zarr", "contributions": "shares.zarr"},
        {"compressed": {"path": "small.zarr", "max_error": "1%"}},
        {"compressed": {"path": "small.zarr", "max_error": "1%"}, "model": "model.zarr"},
        {"compressed": "few.zarr"},
    ],
    ids=lambda outputs: "+".join(outputs),
)
def test_a_dry_run_counts_the_passes_that_the_job_makes(here, shape, outputs):
    values = low_rank(*shape).astype("f4")
    zarr.create_array("in.zarr", data=values, chunks=(min(shape[0], 500), min(shape[1], 1000)))
    job = {"input": "in.zarr", "fit": {"n_components": 3}, "outputs": outputs}
    with Opens(here / "in.zarr/c") as reads:
        spca.run(job)
    assert set(reads.values()) == {spca.run(job, dry_run=True).passes}


def test_blas_has_one_thread_in_a_pass_and_is_left_as_found():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    model, seen = spca.fit(low_rank(50, 4)), []

    class Watched(type(model.basis)):
        def project(self, *arguments):
            seen.append(threads())
            return super().project(*arguments)

    object.__setattr__(model.basis, "__class__", Watched)
    with threadpool_limits(2):
        before = threads()
        model.transform(da.from_array(low_rank(50, 4), (10, 4))).compute()
        assert seen == [{1}] * 5
        assert threads() == before


def test_a_memory_map_travels_as_its_path(here):
    np.save("in.npy", low_rank(50_000, 10))
    mapped = np.load("in.npy", mmap_mode="r")
    assert len(pickle.dumps(spca.fit(mapped, 2).transform(mapped))) < 50_000


def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(reads, monkeypatch, caplog):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "streampca"):
        spca.fit("in.zarr", 2)
    assert "fitting: 100%" in caplog.text and "s left" in caplog.text

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    spca.fit("in.zarr", 2)
    assert "fitting" in terminal.getvalue() and "━" in terminal.getvalue()


def test_dask_knows_the_size_of_partial_results():
    assert sizeof(spca.moments(low_rank(10, 500)).summary) > 8 * 500**2
