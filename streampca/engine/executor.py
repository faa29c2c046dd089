"""The one executor. It runs `Work` inline, on threads or on a cluster, and delivers in order.

The fixed order makes sums repeatable to the bit, and makes "the first i steps" a checkpoint.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import dask.threaded
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from streampca.engine import allocator, blas
from streampca.engine.private_names import active_client, chosen_scheduler, run_on_pool
from streampca.engine.progress import tracking
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import ClusterError

Graph = dict[Key, Any]
"""dask's tasks, by their keys. Those of a user's array may still be tuples."""
Consume = Callable[[Any], None]
_BACKLOG = 2
"""Results that may wait while another is delivered."""


@dataclass(frozen=True)
class Work:
    """The tasks of one pass, and the keys whose results the caller wants, in order."""

    graph: Graph
    keys: list[Key]
    label: str
    size: float
    """Bytes that the whole work reads."""
    threads: int
    paths: tuple[str, ...] = ()
    """Files that workers must see."""
    local: bool = False
    """Whether the tasks use this process's memory, and so must run in it."""


def constants(values: Mapping[Key, object]) -> Graph:
    """Values that many tasks refer to, each in the graph once."""
    return {key: DataNode(key, value) for key, value in values.items()}


def tasks_of(arrays: Sequence[da.Array], apart: Sequence[da.Array] = ()) -> Graph:
    """The tasks behind dask arrays, optimised together so that shared work stays shared.

    The blocks of the arrays `apart`, which those are made from, stay tasks of their own.
    """
    graphs = [array.__dask_graph__() for array in (*arrays, *apart)]
    if not graphs or not all(isinstance(each, HighLevelGraph) for each in graphs):
        return {key: task for each in graphs for key, task in each.items()}
    keys, more = ([array.__dask_keys__() for array in some] for some in (arrays, apart))
    graph = dict(da.optimize(HighLevelGraph.merge(*graphs), keys + more))
    return cull(graph, keys)[0] if apart else graph


def execute(work: Work, consume: Consume, done: int = 0) -> None:
    """Compute the keys after the first `done`, and give each result to `consume`, in order."""
    if work.local and len(work.keys) == 1 and (call := _direct_call(work)):
        with blas.alone():  # Starting threads would take longer than a small array does.
            return consume(call(work.keys[0]))
    if not (keys := work.keys[done:]):
        return
    rest = replace(work, keys=keys, graph=cull(work.graph, keys)[0]) if done else work
    with tracking(work.label, len(work.keys), work.size, done) as advance:

        def deliver(result: object) -> None:
            consume(result)
            advance()

        scheduler = None if work.local else chosen_scheduler()
        if scheduler is None or scheduler is dask.threaded.get:
            short_tasks = work.size / len(work.keys) <= 4 * BLOCK_BYTES
            return _on_threads(rest, deliver, short_tasks)
        for result in _elsewhere(rest, scheduler):
            deliver(result)


def _direct_call(work: Work) -> Callable[[Key], object] | None:
    """If the tasks need only constants, and so no scheduler: a function that computes a key."""
    values = {key: node.value for key, node in work.graph.items() if isinstance(node, DataNode)}
    if len(values) + len(work.keys) != len(work.graph):
        return None
    # Its inner steps ask for one BLAS thread too. Asking here spares a change between them.
    return lambda key: blas.single_threaded(work.graph[key], values)


class _InOrder:
    """Whichever thread finishes the next result delivers it, and those that waited for it.

    The others go back to work meanwhile, unless results come faster than they can be delivered.
    """

    def __init__(self, deliver: Consume) -> None:
        self._deliver, self._changed = deliver, threading.Condition()
        self._waiting: dict[int, object] = {}
        self._due, self._delivering = 0, False

    def hand_over(self, number: int, result: object) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._delivering or len(self._waiting) < _BACKLOG)
            self._waiting[number] = result
            if self._delivering:
                return
            self._delivering = True
            try:
                while self._due in self._waiting:
                    self._deliver_unlocked(self._waiting.pop(self._due))
                    self._due += 1
            finally:
                self._delivering = False
                self._changed.notify_all()

    def _deliver_unlocked(self, result: object) -> None:
        self._changed.notify_all()
        self._changed.release()
        try:
            self._deliver(result)
        finally:
            self._changed.acquire()


def _on_threads(work: Work, deliver: Consume, short_tasks: bool) -> None:
    hand_over, steps = _InOrder(deliver).hand_over, range(len(work.keys))
    with _pool(work.threads) as pool:
        if call := _direct_call(work):
            list(pool.map(lambda step: hand_over(step, call(work.keys[step])), steps))
            return
        graph = dict(work.graph)
        for step, key in enumerate(work.keys):
            graph[key] = Task(key, hand_over, step, graph[key])  # So dask does not hold the result.
            # A chain of empty tasks makes dask begin the keys in order.
            needs = [key, ("after", step - 1)] if step else [key]
            graph["after", step] = Task(("after", step), lambda *_: None, *map(TaskRef, needs))
        # With short tasks, threads would idle while dask hands out the next, so some queue.
        queued = 2 if short_tasks and work.threads > 1 else 0
        run_on_pool(pool.submit, work.threads + queued, graph, ("after", steps[-1]), chunksize=1)


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that have all stopped on leaving, so that none writes after a failure."""
    allocator.reuse_freed_memory()
    pool = ThreadPoolExecutor(threads, "streampca", blas.stay_alone if threads == 1 else None)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        if arrow := sys.modules.get("pyarrow"):  # It keeps what the threads freed while reading.
            arrow.default_memory_pool().release_unused()


def _elsewhere(work: Work, scheduler: Callable[..., Iterable[object]]) -> Iterable[object]:
    if (client := active_client()) is None:
        return scheduler(work.graph, work.keys)
    from streampca.engine.cluster import check_workers, results_in_order

    if client.status != "running":
        raise ClusterError("The active dask client has lost its scheduler. Connect a new one.")
    check_workers(client, work.paths)
    return results_in_order(client, work.graph, work.keys)
