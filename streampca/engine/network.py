"""Keeping a network busy: a task reads ahead of its work, and writes behind it.

One task takes a run of blocks, and lends threads to wait for them. So this needs nothing of the
scheduler, and is the same on a cluster's workers.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from streampca.engine import allocator

Item = TypeVar("Item")
Fetched = TypeVar("Fetched")
IN_FLIGHT = 32
"""Blocks or small requests that a process waits for at once, if memory allows."""
_FILLINGS = 8
"""A run idles while its first block arrives. So it is long enough to fill its queue this often."""
_behind: ContextVar[Callable[[Callable[[], None]], None] | None] = ContextVar(
    "behind", default=None
)


def run_length(blocks: int, threads: int, ahead: int) -> int:
    """How many blocks one task takes, so that every thread gets as many runs as the others."""
    turns = math.ceil(blocks / (threads * _FILLINGS * ahead))
    return math.ceil(blocks / (threads * max(turns, 1)))


@contextmanager
def _waiters(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that have all stopped on leaving, so that none writes after a failure."""
    pool = ThreadPoolExecutor(count, "streampca-network")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def read_ahead(
    fetch: Callable[[Item], Fetched], items: Iterable[Item], ahead: int
) -> Iterator[Iterator[Fetched]]:
    """`map(fetch, items)`, with the next `ahead` results on their way while one is used."""
    if not ahead:
        yield map(fetch, items)
        return

    def in_order(coming: Iterator[Future[Fetched]]) -> Iterator[Fetched]:
        asked = deque(islice(coming, ahead))
        while asked:
            asked[0].exception()  # Waits. The next is asked for only once this one has arrived.
            asked.extend(islice(coming, 1))
            yield asked.popleft().result()

    with _waiters(ahead) as pool:
        yield in_order(pool.submit(fetch, item) for item in items)


def at_once(request: Callable[[Item], Fetched], items: Iterable[Item]) -> list[Fetched]:
    """The answers to small requests that do not depend on each other."""
    with _waiters(IN_FLIGHT) as pool:
        return list(pool.map(request, items))


@contextmanager
def writing_behind(most: int) -> Iterator[None]:
    """Let `send` return at once, with at most so many writes open. On leaving, all are done."""
    open_writes = deque[Future[None]]()
    with allocator.keeping_no_blocks(), _waiters(most) as pool:

        def start(write: Callable[[], None]) -> None:
            if len(open_writes) >= most:
                open_writes.popleft().result()
            open_writes.append(pool.submit(write))

        token = _behind.set(start)
        try:
            yield
        finally:
            _behind.reset(token)
        for each in open_writes:
            each.result()


def send(write: Callable[[], None]) -> None:
    """Do a write that nothing reads back: now, or behind the work if the task allows that."""
    if (start := _behind.get()) is None:
        write()
    else:
        start(write)
