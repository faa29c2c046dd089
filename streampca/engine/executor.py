"""Running a graph on threads or on the active cluster, with results handed over in order.

The fixed order makes sums repeatable to the bit, and makes "the first i steps" a checkpoint.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import dask.config
import dask.threaded
import numpy as np
import psutil
from dask.base import get_scheduler
from dask.local import get_async
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from streampca.engine import blas
from streampca.engine.planner import DEFAULT_MEMORY, Budget
from streampca.engine.progress import tracking
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import ClusterError


@dataclass(frozen=True)
class Work:
    """A graph, and the keys whose results the caller wants, in order."""

    graph: dict[Any, Any]
    keys: list[Any]
    label: str
    size: float
    """Bytes that the whole work reads."""
    threads: int
    paths: tuple[str, ...] = ()
    """Files that workers must see."""


def _scheduler() -> Any:
    """What dask is set to compute with, or None. Asking dask would import `distributed`."""
    if "distributed" in sys.modules or dask.config.get("scheduler", None):
        return get_scheduler()
    return None


def active_client() -> Any:
    client = getattr(_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


@cache
def _machine() -> tuple[int, int]:
    return psutil.virtual_memory().total, CPU_COUNT


_recorded: ContextVar[Budget | None] = ContextVar("recorded", default=None)


@contextmanager
def keeping(recorded: Budget) -> Iterator[None]:
    """Plan with this budget whatever the machine, so that a resumed job cuts the same blocks."""
    token = _recorded.set(recorded)
    try:
        yield
    finally:
        _recorded.reset(token)


def budget(memory: int | None, local: bool = False) -> Budget:
    """The memory and threads of this process or, unless `local`, of the smallest worker."""
    if (recorded := _recorded.get()) is not None:
        return recorded
    total, cores = _machine()
    if not local and (client := active_client()) is not None:
        from streampca.engine.cluster import worker_resources

        limit, threads = worker_resources(client)
        memory = memory or limit or DEFAULT_MEMORY
        return Budget(memory, memory if limit else max(memory, total // 2), threads, shared=True)
    threads = dask.config.get("num_workers", None) or cores
    return Budget(memory or DEFAULT_MEMORY, memory or max(total // 2, DEFAULT_MEMORY), threads)


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that have all stopped on leaving, so that none writes after a failure."""
    # Having freed this much at once, glibc keeps freed blocks rather than fetch them anew.
    np.empty(2**25 - 2**13, np.uint8)
    pool = ThreadPoolExecutor(threads, "streampca", blas.run_alone if threads == 1 else None)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        if arrow := sys.modules.get("pyarrow"):  # It keeps what the threads freed while reading.
            arrow.default_memory_pool().release_unused()


def each(
    function: Callable[[Any], Any],
    items: list[Any],
    consume: Callable[[Any], None],
    label: str,
    size: float,
    threads: int,
) -> None:
    """Like `execute`, for data in this process's memory, where a graph would only cost time."""
    if len(items) == 1:
        return consume(function(items[0]))
    with _pool(threads) as pool, tracking(label, len(items), size) as advance:
        for result in pool.map(lambda item: blas.single_threaded(function, item), items):
            consume(result)
            advance()


def execute(work: Work, consume: Callable[[Any], None], done: int = 0) -> None:
    """Compute the keys after the first `done`, and give each result to `consume`, in order."""
    if not (keys := work.keys[done:]):
        return
    graph = cull(work.graph, keys)[0] if done else dict(work.graph)
    with tracking(work.label, len(work.keys), work.size, done) as advance:

        def deliver(result: Any) -> None:
            consume(result)
            advance()

        if (get := _scheduler()) in (None, dask.threaded.get):
            # With short tasks, threads would idle while dask hands out the next, so some queue.
            short = work.threads > 1 and work.size / len(work.keys) <= 4 * BLOCK_BYTES
            return _on_threads(graph, keys, deliver, work.threads, queued=2 if short else 0)
        for result in _elsewhere(get, graph, keys, work.paths):
            deliver(result)


def _on_threads(
    graph: dict[Any, Any],
    keys: list[Any],
    deliver: Callable[[Any], None],
    threads: int,
    queued: int,
) -> None:
    """Whichever thread finishes the next result delivers it, and those that waited for it."""
    waiting, due, lock = dict[int, Any](), 0, threading.Lock()

    def hand_over(number: int, result: Any) -> None:
        nonlocal due
        with lock:
            waiting[number] = result
            while due in waiting:
                deliver(waiting.pop(due))
                due += 1

    for number, key in enumerate(keys):
        graph[key] = Task(key, hand_over, number, graph[key])  # So dask does not hold the result.
        # A chain of empty tasks makes dask begin the keys in order.
        needs = [key, ("after", number - 1)] if number else [key]
        graph["after", number] = Task(("after", number), lambda *_: None, *map(TaskRef, needs))
    with _pool(threads) as pool:
        get_async(pool.submit, threads + queued, graph, ("after", len(keys) - 1), chunksize=1)


def _elsewhere(
    get: Any, graph: dict[Any, Any], keys: list[Any], paths: tuple[str, ...]
) -> Iterable[Any]:
    if (client := active_client()) is None:
        return get(graph, keys)  # type: ignore[no-any-return]
    from streampca.engine.cluster import check_workers, results_in_order

    if client.status != "running":
        raise ClusterError("The active dask client has lost its scheduler. Connect a new one.")
    check_workers(client, paths)
    return results_in_order(client, graph, keys)
