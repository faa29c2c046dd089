"""Jobs on a cluster, the cost of checkpoints, and plans for data that no disk here holds."""

import logging

from tests.benchmarks import inputs
from tests.benchmarks.harness import GB, peak_memory, row, streampca


def start(workers, threads=1):
    from distributed import Client

    client = Client(
        n_workers=workers,
        threads_per_worker=threads,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    client.run(lambda: streampca() and None)
    return client


def job(path, scratch, workers, names=("model", "scores", "denoised")):
    spca, client = streampca(), start(workers) if workers else None
    outputs = {name: str(scratch / f"{name}.zarr") for name in names}

    def health(dask_worker):
        import os

        return (
            os.getpid(),
            dask_worker.data.spilled_total.memory,
            dask_worker.digests_total.get("disk-write-target-duration", 0),
            peak_memory(),
        )

    before = client and client.run(health)

    def timed():
        spca.run({"input": str(path), "fit": {"n_components": 16}, "outputs": outputs})
        return client and (list(before.values()), list(client.run(health).values()))

    timed.close = client.shutdown if client else lambda: None
    return timed


def without_checkpoints(path, scratch):
    from streampca.engine.checkpoints import Throttle

    Throttle.__call__ = lambda self, action: None
    return job(path, scratch, 0)


def scaling(bench):
    path = inputs.standard(bench.folder, "zarr")
    threads, one, two = (
        bench.time(job, path, bench.scratch, workers, repeat=3 - bool(workers))
        for workers in (0, 1, 2)
    )
    bare = bench.time(without_checkpoints, path, bench.scratch, repeat=3)
    row(
        "2 GB job",
        *(
            f"{name} {x.seconds:.2f} s"
            for name, x in (
                ("two threads", threads),
                ("without checkpoints", bare),
                ("one worker", one),
                ("two workers", two),
            )
        ),
    )
    bench.target("checkpoints: share of the time", threads.seconds / bare.seconds - 1, "≤", 0.05)
    bench.target("two workers: speed-up over one", one.seconds / two.seconds, "≥", 1.7)
    bench.target("two workers: speed over two threads'", threads.seconds / two.seconds, "≥", 0.8)


def within_limit(bench, path):
    found = bench.time(job, path, bench.scratch, 2, ("model", "scores", "outliers"))
    before, after = found.value
    row(
        "20 GB .npy",
        "job on two workers of 1 GB",
        f"{found.seconds:.1f} s, {max(x[3] for x in after) / GB:.2f} GB a worker",
    )
    bench.target("workers restarted", len({x[0] for x in before} - {x[0] for x in after}), "≤", 0)
    bench.target("workers that spilled", sum(bool(x[1] or x[2]) for x in after), "≤", 0)


def planning(path):
    spca = streampca()
    return lambda: str(spca.plan(path, 16))


def building(path):
    streampca()
    from tests.support import fit_graph

    return lambda: len(fit_graph(path, 16))


def huge(bench):
    import zarr

    path = bench.folder / "huge.zarr"
    zarr.create_array(path, shape=(10**11, 256), chunks=(16_384, 256), dtype="f4", overwrite=True)
    planned, built = bench.time(planning, path), bench.time(building, path)
    row("100 TB", f"plan {planned.seconds:.2f} s", f"graph of {built.value:,} tasks {built}")
    bench.target("100 TB: seconds to plan", planned.seconds, "≤", 1)
    bench.target("100 TB: tasks", built.value, "≤", 200_000)
    bench.target("100 TB: seconds to build the graph", built.seconds, "≤", 10)
