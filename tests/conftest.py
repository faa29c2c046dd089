import os
import shutil
import socket
import subprocess
import sys
import time
import uuid

import pytest
from hypothesis import HealthCheck, settings

os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(port):
    for _ in range(600):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


def spawn(module, *arguments, **options):
    line = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    server = spawn("moto.server", "-H", "127.0.0.1", "-p", port)
    wait_for(port)
    yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": "testing", "secret": "sesame-secret"}
    server.kill()
    server.wait()


@pytest.fixture
def s3(s3_server):
    """A new bucket's URL, and the options that reach it."""
    import s3fs

    s3fs.S3FileSystem(**s3_server).mkdir(bucket := uuid.uuid4().hex)
    return f"s3://{bucket}", s3_server


class Cluster:
    """A `dask scheduler` and `dask worker` processes."""

    def __init__(self, folder):
        self.folder, port = folder, free_port()
        self.address, self.file, self.workers = (
            f"tcp://127.0.0.1:{port}",
            folder / "scheduler.json",
            [],
        )
        self.scheduler = spawn(
            "dask", "scheduler", "--port", port, "--scheduler-file", self.file, *self._local
        )
        wait_for(port)

    _local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

    def fill(self, count=2):
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            limits = ("--nthreads", 1, "--no-nanny", "--memory-limit", "2GB")
            self.workers.append(
                spawn("dask", "worker", self.address, *limits, *self._local, cwd=self.folder)
            )
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=90)
        return self

    def close(self):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(running_cluster):
    return running_cluster.fill()


@pytest.fixture
def own_cluster(tmp_path):
    """One that the test may destroy."""
    cluster = Cluster(tmp_path)
    yield cluster.fill(1)
    cluster.close()


def installed(program):
    """Its path. CI has them all; elsewhere a test that lacks one is skipped."""
    if (path := shutil.which(program)) is None and not os.environ.get("CI"):
        pytest.skip(f"{program} is not installed")
    return path


@pytest.fixture
def program():
    """Runs a program of this machine's, and gives what it printed."""

    def run(name, *arguments):
        line = [installed(name), *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    return run


@pytest.fixture
def browser():
    path = installed("chromium")
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in off)]
    return [path, *flags, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
