"""Talking to a dask cluster: what its workers have, and results in order while it lives."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import GraphNode
from dask.typing import Key
from distributed import Client, Future, KilledWorker

from streampca.engine import allocator
from streampca.engine.progress import log
from streampca.errors import ClusterError
from streampca.version import __version__

PATIENCE = 15
"""Seconds that a scheduler may take to answer."""
_GATHERED = 8
"""Finished results are fetched so many at a time."""


@contextmanager
def _answering(client: Client) -> Iterator[None]:
    address = getattr(client.scheduler, "address", "its address")
    try:
        yield
    except (OSError, CancelledError, AttributeError) as error:
        if isinstance(error, AttributeError) and client.scheduler is not None:
            raise
        raise ClusterError(
            f"The dask scheduler at {address} does not answer. Start it again and repeat the "
            "call; a job carries on where it stopped."
        ) from error


def worker_resources(client: Client) -> tuple[int, int, int]:
    """The workers' smallest memory limit (0 for none), their most threads, and their number."""
    with _answering(client):
        if not client.nthreads(callback_timeout=PATIENCE):
            log.warning("Waiting for the cluster's first worker.")
            # An adaptive cluster starts workers only for tasks, and keeps one for their result.
            demand = client.submit(int, pure=False)
            _wait(client, demand)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    threads = max((worker["nthreads"] for worker in workers), default=1)
    return min(limits, default=0), threads, max(len(workers), 1)


def check_workers(client: Client, paths: tuple[str, ...]) -> None:
    """Refuse a cluster that has another streampca, or that does not see the local `paths`."""
    local = [path for path in dict.fromkeys(paths) if "://" not in path and os.path.exists(path)]

    def probe(paths: list[str]) -> tuple[str, list[str]]:  # Nested, so that it travels by value.
        import importlib
        import os

        try:
            version = importlib.import_module("streampca").__version__
        except ImportError:
            version = "none"
        return version, [path for path in paths if not os.path.exists(path)]

    with _answering(client):
        answers = {"The scheduler": client.run_on_scheduler(probe, [])}
        for address, answer in client.run(probe, local, on_error="ignore").items():
            answers[f"Worker {address}"] = answer
    for who, (version, unseen) in answers.items():
        if version != __version__:
            has = "no streampca" if version == "none" else f"streampca {version}"
            raise ClusterError(f"{who} has {has}. Install streampca {__version__} there.")
        if unseen:
            raise ClusterError(
                f"{who} cannot see {unseen[0]}. Keep inputs and outputs on storage that every "
                "worker has under the same path, or on S3."
            )


def _priorities(graph: Mapping[Key, object], keys: list[Key]) -> dict[Key, int]:
    """Each task is as urgent as the first key that needs it."""
    priorities: dict[Key, int] = {}
    for number, key in enumerate(keys):
        stack = [key]
        while stack:
            if (top := stack.pop()) not in priorities:
                priorities[top] = -number
                if isinstance(task := graph.get(top), GraphNode):
                    stack.extend(task.dependencies)
    return priorities


def results_in_order(
    client: Client, graph: Mapping[Key, object], keys: list[Key]
) -> Iterator[object]:
    urgency = defaultdict(int, _priorities(graph, keys))
    layer = MaterializedLayer(graph, annotations={"priority": urgency.__getitem__})
    with _answering(client):
        client.run(allocator.reuse_on_worker, True, on_error="ignore")
    futures = deque(client.get(HighLevelGraph({"work": layer}, {"work": set()}), keys, sync=False))
    try:
        while futures:
            with _answering(client):
                failure = _wait(client, futures[0])
            if isinstance(failure, KilledWorker):
                raise ClusterError(
                    "Workers keep dying on one task, most likely for lack of memory. Give them "
                    "more, or set a smaller `memory`."
                ) from failure
            if failure is not None:
                raise failure
            ready = [futures.popleft()]
            while futures and len(ready) < _GATHERED and futures[0].status == "finished":
                ready.append(futures.popleft())
            with _answering(client):
                results = client.gather(ready)
            yield from results
    finally:
        for future in futures:
            future.release()
        if client.status == "running":
            with suppress(OSError):
                client.run(allocator.reuse_on_worker, False, on_error="ignore", callback_timeout=2)


def _wait(client: Client, future: Future) -> BaseException | None:
    """Wait as long as the scheduler answers, and give the task's own error if it has one."""
    while True:
        try:
            failure: BaseException | None = future.exception(timeout=3)
        except TimeoutError:
            client.nthreads(callback_timeout=PATIENCE)
            continue
        if future.cancelled():
            raise CancelledError
        return failure
