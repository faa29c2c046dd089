"""Fits and jobs on a server that answers as S3 does: 50 ms a request, 60 MB/s a connection."""

import math
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests import slow_store
from tests.benchmarks import inputs, peers
from tests.benchmarks.harness import GB, row, streampca

AT_ONCE = 32


def _files(options):
    """As an expert sets it: enough connections, and no request for each object's size."""
    import s3fs

    files = s3fs.S3FileSystem(
        **options, max_concurrency=1, config_kwargs={"max_pool_connections": AT_ONCE}
    )
    files.exists("data/none")  # Loading the client's code is start-up.
    return files


def fit(url, options):
    spca, _ = streampca(), _files(options)
    return lambda: spca.fit(spca.open(url, storage_options=options), 16).explained_variance.values


def dask_cov(url, options):
    import dask.array as da
    import zarr  # noqa: F401

    pooled = _files(options).storage_options

    def timed():
        covariance = da.cov(da.from_zarr(url, storage_options=pooled), rowvar=False)
        return np.linalg.eigvalsh(covariance.compute(num_workers=AT_ONCE))[::-1][:16]

    return timed


def copy(url, options):
    files = _files(options)

    def timed():
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(
                pool.map(lambda x: files.pipe_file(f"copy/{x}", files.cat_file(x)), files.find(url))
            )

    return timed


def job(source, target, options=None):
    spca, access = streampca(), {"storage_options": options} if options else {}
    if options:
        _files(options)
    outputs = {"denoised": {"path": f"{target}/{uuid.uuid4().hex}.zarr", **access}}
    asked = {"input": {"path": source, **access}, "fit": {"n_components": 16}, "outputs": outputs}
    return lambda: spca.run(asked).seconds


def object_store(bench):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    plain = inputs.npy(bench.folder, 500_000, 256)
    for megabytes in 1, 10:
        local, case = inputs.as_zarr(plain, (1024 * megabytes, 256)), f"chunks of {megabytes} MB"
        with slow_store.running() as server:
            url, options = "s3://data/in.zarr", server.options
            _files(options).put(str(local), url, recursive=True)
            server.set(latency=0.05, rate=60e6)
            ours = bench.time(fit, url, options, repeat=2)
            peer = bench.time(dask_cov, url, options, peer=True, repeat=2)
            copied = bench.time(copy, url, options, repeat=2)
            remote_job = bench.time(job, url, "s3://results", options, repeat=2)
        local_job = bench.time(job, str(local), str(bench.scratch), repeat=2)
        local_fit = bench.time(peers.ours, local, 16, repeat=2)
        row(case, f"fit {ours}", f"locally {local_fit}", f"dask cov on {AT_ONCE} threads {peer}")
        row(case, f"job {remote_job}", f"locally {local_job}", f"plain copy {copied}")
        wrong = math.nan if peer.value is None else np.abs(ours.value / peer.value - 1).max()
        bench.target(f"{case}: eigenvalues against dask's", wrong, "≤", 1e-5)
        bench.target(f"{case}: fit's speed-up over dask", peer.seconds / ours.seconds, "≥", 1.5)
        baseline = copied.seconds + local_job.seconds
        bench.target(f"{case}: job over copy plus local", remote_job.seconds / baseline, "≤", 1.5)
        bench.target(f"{case}: peak GB", max(ours.peak, remote_job.peak) / GB, "≤", 0.8)
        bench.done_with(local)
    bench.done_with(plain)
