"""Many requests at a time, each chunk once, and another try after a failure that passes."""

import uuid
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import s3fs
import zarr
from distributed import Client

import streampca as spca
from streampca.io import retries
from tests import slow_store
from tests.support import assert_exact, close, low_rank

VALUES = low_rank(48 * 4096, 64).astype("f4")


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "in.zarr"
    zarr.create_array(path, data=VALUES, chunks=(4096, 64), compressors=None)
    with slow_store.running() as running:
        s3fs.S3FileSystem(**running.options).put(str(path), "data/in.zarr", recursive=True)
        yield running


@pytest.fixture
def server(running_server):
    running_server.set(latency=0, failing=None)
    return running_server


def denoise_remotely(options):
    target = f"s3://results/{uuid.uuid4().hex}.zarr"
    data = spca.open("s3://data/in.zarr", storage_options=options)
    spca.write(spca.denoise(data, 3), target, storage_options=options)
    return spca.open(target, storage_options=options)


@pytest.mark.parametrize("on_workers", [False, True])
def test_reads_and_writes_overlap(server, request, on_workers):
    with Client(request.getfixturevalue("cluster").address) if on_workers else nullcontext():
        server.set(latency=0.05)
        result = denoise_remotely(server.options)
    log = server.set(latency=0)
    reads = [entry for entry in log if entry[0] == "GET" and "in.zarr/c/" in entry[1]]
    writes = [entry for entry in log if entry[0] == "PUT" and "/result.zarr/" in entry[1]]
    assert Counter(Counter(entry[1] for entry in reads).values()) == {2: 48}
    for some in reads[:48], reads[48:], writes:
        assert max(entry[2] for entry in some) > 4  # There are two threads or two workers.
    close(result, spca.denoise(VALUES, 3), 1e-5)


def test_a_server_that_turns_requests_away_changes_nothing(server):
    server.set(failing=r"/c/.*7/|in\.zarr/zarr\.json|swap\.json")
    close(denoise_remotely(server.options), spca.denoise(VALUES, 3), 1e-5)


def test_chunks_are_tried_again_where_the_client_does_not(server):
    options = {**server.options, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
    server.set(failing=r"in\.zarr/c/")
    assert_exact(spca.fit(spca.open("s3://data/in.zarr", storage_options=options), 3), VALUES)


@pytest.mark.parametrize(
    ("error", "tries"), [(TimeoutError(), 5), (PermissionError(13, "Denied"), 1)]
)
def test_only_what_passes_is_tried_again_and_not_for_ever(monkeypatch, error, tries):
    monkeypatch.setattr(retries, "WAITS", np.zeros(4))
    calls = []

    def request():
        calls.append(1)
        raise error

    with pytest.raises(type(error)):
        retries.retried(lambda: retries.retried(request))
    assert len(calls) == tries
