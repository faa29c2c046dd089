"""Jobs and Python calls on a real scheduler and workers."""

import os
import threading
from contextlib import suppress

import dask.array as da
import psutil
import pytest
import s3fs
import xarray as xr
import zarr
from distributed import Client
from distributed.diagnostics.plugin import WorkerPlugin

import streampca as spca
from streampca.engine import cluster as talking
from streampca.jobs import clusters
from streampca.jobs.job_file import read_job
from tests.conftest import free_port
from tests.support import ROOT, Opens, assert_exact, close, cube, field, low_rank

VALUES = low_rank(16 * 4096, 64).astype("f4")


@pytest.fixture
def job(here):
    zarr.create_array("in.zarr", data=VALUES, chunks=(4096, 64))
    outputs = {"model": "out/model.zarr", "denoised": "out/clean.zarr", "scores": "out/scores.nc"}
    return {"input": "in.zarr", "fit": {"n_components": 3}, "outputs": outputs}


def is_right():
    assert_exact(model := spca.load("out/model.zarr"), VALUES)
    close(spca.open("out/clean.zarr"), model.denoise(VALUES), 1e-6)
    close(spca.open("out/scores.nc"), model.transform(VALUES), 1e-5)


def test_the_example_from_s3_to_s3_equals_a_local_run(here, cluster, s3):
    (url, options), data = s3, cube(64)
    spca.write(data.chunk(y=16), f"{url}/scene.zarr", storage_options=options)
    text = (ROOT / "configs/cluster.yaml").read_text().replace("s3://my-bucket", url)
    (here / "job.yaml").write_text(text)
    settings = [f"input.storage_options.{key}={value}" for key, value in options.items()]
    remote = spca.run("job.yaml", set=[*settings, f"cluster.address={cluster.address}"])
    local = spca.fit(data, "auto", scale="noise", feature_dims="band")
    close(remote.model.components, local.components, 1e-7)
    close(spca.open(f"{url}/out/clean.zarr", storage_options=options), local.denoise(data), 1e-6)
    assert abs(spca.open(f"{url}/out/small.zarr", storage_options=options) - data).max() < 0.1
    files = s3fs.S3FileSystem(**options, skip_instance_cache=True)
    stored = files.cat(files.find(url))
    assert not any(options["secret"].encode() in x or ".partial" in n for n, x in stored.items())
    assert "Nothing to do" in str(spca.run("job.yaml", set=settings))


def test_no_sample_passes_through_the_client(here, job, cluster):
    with Opens(here / "in.zarr/c") as reads:
        spca.run({**job, "cluster": {"scheduler_file": cluster.file}})
    assert not reads
    is_right()


def test_python_calls_use_the_active_client(here, cluster):
    spca.write(field().chunk(time=9), "field.zarr")
    options = {"sample_dims": "time", "center": "time.month"}
    local = spca.fit(field(), 2, **options)
    with Client(cluster.address), Opens(here / "field.zarr/sst/c") as reads:
        assert spca.plan("field.zarr", **options).memory == 2 * 10**9
        for solver in "covariance", "gram", "krylov":
            model = spca.fit("field.zarr", 2, solver=solver, **options)
            close(model.components, local.components, 1e-5)
        scores = model.transform("field.zarr").compute()
        assert not reads
        assert_exact(spca.fit(da.from_array(VALUES[:900], (100, 32)), 3), VALUES[:900])
        # A rewritten store must not be served from the cluster's memory.
        held = spca.open("field.zarr").persist()
        spca.write(2 * field(), "field.zarr", overwrite=True)
        xr.testing.assert_equal(spca.open("field.zarr").compute(), 2 * field())
        del held
    close(scores, local.transform(field()), 1e-5)


@pytest.mark.parametrize("stage", ["fold", "store"])
def test_a_killed_worker_changes_nothing(here, job, cluster, stage):
    """The first worker to finish three tasks dies: a short pass may give one worker nearly all."""
    token = str(here / "token")

    class Dying(WorkerPlugin):
        left = 3

        def transition(self, key, start, finish, **_):
            if finish == "memory" and str(key).count(stage):
                self.left -= 1
                if not self.left:
                    with suppress(FileExistsError):
                        os.mkdir(token)
                        os.kill(os.getpid(), 9)

    def infect(dask_worker):
        dask_worker.plugins["dying"] = Dying()

    with Client(cluster.address, set_as_default=False) as client:
        client.run(infect)
    spca.run({**job, "cluster": {"address": cluster.address}})
    assert sorted(worker.poll() or 0 for worker in cluster.workers) == [-9, 0]
    is_right()


def test_workers_must_match_and_see_the_files(job, cluster, monkeypatch):
    job["cluster"] = {"address": cluster.address}
    with (
        monkeypatch.context() as patch,
        pytest.raises(spca.StreamPCAError, match="Install streampca 9"),
    ):
        patch.setattr(talking, "__version__", "9")
        spca.run(job)
    assert not os.path.exists("out/model.zarr")
    # Each process has its own /proc/self/cwd, as machines have their own disks.
    with Client(cluster.address), pytest.raises(spca.StreamPCAError, match="cannot see"):
        spca.fit("/proc/self/cwd/in.zarr", 2)


def test_an_unreachable_scheduler_is_a_clear_error(job, monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE", 2)
    with pytest.raises(spca.StreamPCAError, match="Cannot reach the dask scheduler"):
        spca.run({**job, "cluster": {"address": f"tcp://127.0.0.1:{free_port()}"}})


def test_a_lost_scheduler_is_a_clear_error_and_the_job_carries_on_without(
    job, own_cluster, monkeypatch
):
    wait, calls = talking._wait, []

    def losing(client, future):
        calls.append(future)
        if len(calls) == 2:
            own_cluster.scheduler.kill()
        return wait(client, future)

    monkeypatch.setattr(talking, "_wait", losing)
    with pytest.raises(spca.StreamPCAError, match="scheduler"):
        spca.run({**job, "cluster": {"address": own_cluster.address}})
    spca.run(job)
    is_right()


def test_local_workers_listen_on_loopback_only(job):
    hosts, done = set(), threading.Event()
    others = set(psutil.Process().children(recursive=True))

    def watch():
        while not done.wait(0.2):
            for process in {psutil.Process(), *psutil.Process().children(recursive=True)} - others:
                try:
                    hosts.update(
                        c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"
                    )
                except psutil.Error:
                    continue

    (watcher := threading.Thread(target=watch)).start()
    try:
        spca.run({**job, "cluster": {"workers": 2}})
    finally:
        done.set()
        watcher.join()
    assert hosts == {"127.0.0.1"}
    is_right()


def test_a_cluster_class_gets_its_arguments(job):
    arguments = {
        "cores": 2,
        "memory": "4GB",
        "queue": "short",
        "scheduler_options": {"host": "127.0.0.1"},
    }
    asked = {"class": "dask_jobqueue.SLURMCluster", "arguments": arguments}
    with clusters._start(read_job({**job, "cluster": asked}).job.cluster, None) as started:
        assert "#SBATCH -p short" in started.job_script()
        assert "127.0.0.1" in started.dashboard_link
    with pytest.raises(spca.StreamPCAError, match="not a dask cluster"):
        spca.run({**job, "cluster": {"class": "collections.Counter"}})
