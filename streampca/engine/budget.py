"""How much memory, and how many threads, one process may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import dask.config
import psutil
from dask.system import CPU_COUNT

from streampca.engine.network import IN_FLIGHT
from streampca.engine.private_names import active_client

DEFAULT_MEMORY = 10**9
_THREAD_MEMORY = 500 * 10**6
"""With more than two threads, the default is this for each. It holds a task at 2,048 features."""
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
    processes: int = 1
    """How many there are like it."""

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
        fitting = (self.memory - LIBRARIES - held_bytes) // _with_scratch(task_bytes)
        return max(min(self.threads, fitting), 1)

    def waiting_for(self, task_bytes: int, held_bytes: int, block_bytes: int) -> tuple[int, int]:
        """Across a network: the threads, and how many blocks each may have on their way."""
        threads = self.threads_for(task_bytes + block_bytes, held_bytes)
        spare = (self.working - held_bytes) // threads - _with_scratch(task_bytes)
        fitting = spare // 2 // max(block_bytes, 1)  # Each waiting thread also keeps what it frees.
        return threads, max(min(fitting, max(IN_FLIGHT // threads, 2)), 0)

    def waiting_in_tasks(self) -> Budget:
        """For tasks that mostly wait for a network, and so need no core each."""
        return replace(self, threads=max(self.threads, IN_FLIGHT))


def _with_scratch(task_bytes: int) -> int:
    """A quarter of a task's estimate is for its buffers, which small tasks outgrow."""
    return max(task_bytes, task_bytes * 3 // 4 + SCRATCH)


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control groups, and of those above them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in own, *own.parents:
                with suppress(OSError, ValueError):  # It is not mounted, or says "max".
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


@cache
def _machine() -> tuple[int, int]:
    return min([psutil.virtual_memory().total, *container_limits()]), CPU_COUNT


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

        limit, threads, workers = worker_resources(client)
        memory = memory or limit or _default(threads, total)
        ceiling = memory if limit else max(memory, total // 2)
        return Budget(memory, ceiling, threads, shared=True, processes=workers)
    threads = dask.config.get("num_workers", None) or cores
    default = _default(threads, total)
    return Budget(memory or default, memory or max(total // 2, default), threads)


def _default(threads: int, total: int) -> int:
    """It grows with the threads up to half of the memory, and shrinks in a small container."""
    grown = min(threads * _THREAD_MEMORY, total // 2)
    return max(grown, min(DEFAULT_MEMORY, total * 9 // 10))
