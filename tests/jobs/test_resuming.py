import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
import zarr

import streampca as spca
from streampca.io.location import Location
from streampca.io.publish import stage as staging
from streampca.io.writers.zarr import ChunkedArray
from tests.jobs import stopping
from tests.support import Opens, low_rank, tree

OUTPUTS = {
    "model": "out/model.zarr",
    "scores": "out/scores.npy",
    "denoised": "out/clean.zarr",
    "compressed": {"path": "out/small.zarr", "max_error": "1%"},
}


def make_job(here, chunks=8, outputs=OUTPUTS):
    """Each chunk is a block."""
    values = low_rank(4096 * chunks, 64).astype("f4")
    zarr.create_array("in.zarr", data=values, chunks=(4096, 64), compressors=None, overwrite=True)
    job = {"input": "in.zarr", "fit": {"n_components": 3}, "outputs": outputs}
    (here / "job.yaml").write_text(json.dumps(job))
    return here / "job.yaml"


def results():
    return {name: x for name, x in tree("out").items() if not name.startswith(".scores.npy_")}


def test_killed_anywhere_it_ends_with_the_same_bits(here):
    job = make_job(here, 4)
    status, total = stopping.finish(job, here)
    assert status == 0
    whole = results()
    for point in np.random.default_rng(0).choice(np.arange(1, total - 5), 20, replace=False):
        shutil.rmtree("out")
        assert stopping.finish(job, here, point)[0] == -signal.SIGKILL
        for output in Path("out").glob("[!.]*"):  # Whatever is in place is whole.
            name = output.name
            assert all(tree("out").get(x) == whole[x] for x in whole if x.startswith(name))
        spca.run(job)
        assert results() == whole


@pytest.mark.parametrize("finished", [52, 64 + 38])
def test_little_is_done_twice(here, finished):
    job = make_job(here, 64, {"scores": "out/scores.zarr"})
    assert stopping.finish(job, here / "in.zarr/c", finished)[0] == -signal.SIGKILL
    with pytest.raises(spca.StreamPCAError, match="unfinished"):
        spca.open("out/scores.zarr")
    with Opens(here / "in.zarr/c") as reads:
        spca.run(job)
    assert finished - 1 + sum(reads.values()) - 128 <= 0.1 * finished


@pytest.mark.parametrize(
    ("shape", "chunks", "solver"),
    [
        ((100, 160_000), (100, 5000), "gram"),
        ((32_000, 100), (1000, 100), "krylov"),
        ((16_000, 2000), (250, 2000), "auto"),
    ],
    ids=["gram", "krylov", "from a pilot"],
)
def test_every_solver_carries_on_after_a_kill(here, shape, chunks, solver):
    values = low_rank(*shape).astype("f4")
    zarr.create_array("in.zarr", data=values, chunks=chunks, compressors=None)
    fit = {"n_components": 3, "solver": solver}
    job = {"input": "in.zarr", "fit": fit, "outputs": {"model": "out/model.zarr"}}
    (path := here / "job.yaml").write_text(json.dumps(job))
    status, total = stopping.finish(path, here / "in.zarr/c")
    whole = results()
    shutil.rmtree("out")
    assert (status, stopping.finish(path, here / "in.zarr/c", total - 4)[0]) == (0, -signal.SIGKILL)
    status, again = stopping.finish(path, here / "in.zarr/c")
    assert status == 0 and again < 0.55 * total and results() == whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_polite_stop_keeps_the_work(here, number):
    job = make_job(here, 32, {"denoised": "out/clean.zarr"})
    assert stopping.finish(job, here / "in.zarr/c", 40, number)[0] == 128 + number
    with Opens(here / "in.zarr/c") as reads:
        spca.run(job)
    assert sum(reads.values()) < 32


def test_a_full_disk_keeps_the_work_and_a_changed_input_voids_it(here, monkeypatch):
    job = make_job(here, outputs={"denoised": "out/clean.zarr"})
    for change in 0, 1:
        stopped_at(monkeypatch, job, 6, overwrite=True)
        if change:
            zarr.open_array("in.zarr", mode="r+")[:100] = 0
        with Opens(here / "in.zarr/c") as reads:
            spca.run(job, overwrite=True)
        assert sum(reads.values()) == 16 if change else 0 < sum(reads.values()) < 8
        xr.testing.assert_equal(spca.open("out/clean.zarr"), spca.denoise("in.zarr", 3))


def test_an_upgrade_voids_unfinished_work_and_keeps_finished_outputs(here, monkeypatch):
    job = make_job(here, outputs={"denoised": "out/clean.zarr"})
    stopped_at(monkeypatch, job, 6)
    for version, expected in ("98", 16), ("99", 0):
        monkeypatch.setattr("streampca.jobs.run.__version__", version)
        with Opens(here / "in.zarr/c") as reads:
            spca.run(job)
        assert sum(reads.values()) == expected


def test_a_second_run_is_refused_and_a_dead_one_is_not_in_the_way(here):
    job = make_job(here, 4)
    first = stopping.start(job, here / "in.zarr/c", 2, signal.SIGSTOP)
    try:
        while psutil.Process(first.pid).status() != psutil.STATUS_STOPPED:
            first.join(0.02)
        with pytest.raises(spca.StreamPCAError, match="Another run"):
            spca.run(job)
        with pytest.raises(spca.StreamPCAError, match="Another run"):
            spca.write(np.eye(2), "out/clean.zarr")
    finally:
        os.kill(first.pid, signal.SIGKILL)
        first.join()
    assert all(output["written"] for output in spca.run(job).outputs)


def test_on_an_object_store_the_lock_is_a_lease(s3, monkeypatch):
    monkeypatch.setattr(staging, "LEASE_SECONDS", 3)
    url, options = f"{s3[0]}/out.zarr", s3[1]
    lease = staging.work_folder(target := Location.of(url, options)) / "lease"
    with staging.staged(target):
        with pytest.raises(spca.StreamPCAError, match="Another run"):
            spca.write(np.eye(2), url, storage_options=options)
        left = lease.read()
    lease.write(left)  # As a run that died would leave it.
    spca.write(np.eye(2), url, storage_options=options)
    assert np.array_equal(spca.open(url, storage_options=options), np.eye(2))


def stopped_at(monkeypatch, job, block, **options):
    store = ChunkedArray.store

    def filling(self, number, box, values):
        if number == block:
            raise OSError(28, "No space left on device")
        store(self, number, box, values)

    with (
        monkeypatch.context() as patch,
        pytest.raises(spca.StreamPCAError, match="No space.*carry on"),
    ):
        patch.setattr(ChunkedArray, "store", filling)
        spca.run(job, **options)


def test_work_that_another_job_began_again_is_not_taken_as_done(here, monkeypatch):
    job = make_job(here, outputs={"scores": "out/scores.zarr", "denoised": "out/clean.zarr"})
    stopped_at(monkeypatch, job, 6)
    stopped_at(monkeypatch, job, 1, set=["outputs.scores=null"])
    spca.run(job)
    xr.testing.assert_equal(spca.open("out/clean.zarr"), spca.denoise("in.zarr", 3))


def test_a_folder_that_appears_during_a_job_is_left_alone(here, monkeypatch):
    def intrude(*_):
        Path("out/scores").mkdir(exist_ok=True)
        Path("out/scores/thesis.txt").write_text("years of work")

    monkeypatch.setattr(ChunkedArray, "store", intrude)
    with pytest.raises(spca.StreamPCAError, match="already exists"):
        spca.run(make_job(here, 2, {"scores": "out/scores"}))
    assert os.listdir("out/scores") == ["thesis.txt"]
