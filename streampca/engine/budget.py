"""How much memory, and how many threads, one process may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import dask.config
import psutil
from dask.system import CPU_COUNT

from streampca.engine.private_names import active_client

DEFAULT_MEMORY = 10**9
LIBRARIES = 300 * 10**6
"""What the interpreter and its libraries hold before any data is read."""
SCRATCH = 32 * 10**6
"""What a thread holds besides its blocks: kernels' buffers, BLAS's, and what it has just freed."""


@dataclass(frozen=True)
class Budget:
    """The memory and threads of one process."""

    memory: int
    ceiling: int
    """How far `memory` may grow if the work cannot be done in less."""
    threads: int
    shared: bool = False
    """Whether all threads run tasks whatever the plan says, as on a cluster's workers."""

    @property
    def working(self) -> int:
        """Bytes for data. Workers spill from 60% of their limit."""
        memory = self.memory * 6 // 10 if self.shared else self.memory
        return max(memory - LIBRARIES, memory // 2)

    @property
    def most(self) -> int:
        """Bytes for data, once `memory` has grown."""
        return max(self.working, self.ceiling - LIBRARIES)

    def threads_for(self, task_bytes: int, held_bytes: int = 0) -> int:
        if self.shared:
            return self.threads
        # A quarter of a task's estimate is for its buffers, which small tasks outgrow.
        each = max(task_bytes, task_bytes * 3 // 4 + SCRATCH)
        fitting = (self.memory - LIBRARIES - held_bytes) // each
        return max(min(self.threads, fitting), 1)


@cache
def _machine() -> tuple[int, int]:
    return psutil.virtual_memory().total, CPU_COUNT


_kept: ContextVar[Budget | None] = ContextVar("kept", default=None)


@contextmanager
def keeping(kept: Budget) -> Iterator[None]:
    """Plan with this budget whatever the machine, so that a resumed job cuts the same blocks."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


def budget(memory: int | None, local: bool = False) -> Budget:
    """The memory and threads of this process or, unless `local`, of the smallest worker."""
    if (kept := _kept.get()) is not None:
        return kept
    total, cores = _machine()
    if not local and (client := active_client()) is not None:
        from streampca.engine.cluster import worker_resources

        limit, threads = worker_resources(client)
        memory = memory or limit or DEFAULT_MEMORY
        return Budget(memory, memory if limit else max(memory, total // 2), threads, shared=True)
    threads = dask.config.get("num_workers", None) or cores
    return Budget(memory or DEFAULT_MEMORY, memory or max(total // 2, DEFAULT_MEMORY), threads)
