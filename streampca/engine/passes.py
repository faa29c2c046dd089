"""`Pass`: one read of a matrix, described before it runs. Plans are lists of these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.engine.budget import LIBRARIES, Budget
from streampca.engine.network import run_length
from streampca.engine.source import BLOCK_BYTES, MOST_TASKS
from streampca.engine.tiling import Geometry, Home, Tiling

_LEAST_SEGMENTS, _LONGEST_SEGMENT = 40, 64
"""Long segments merge seldom; short ones lose little in a crash, and keep all threads busy."""
_TURNS = 4
"""Segments for each thread, at least, so that few threads idle while the last ones finish."""


@dataclass(frozen=True)
class Pass:
    purpose: str
    """What progress and dry runs call it, such as "finding means"."""
    tiling: Tiling
    task_bytes: int = 0
    """What each running task holds."""
    held_bytes: int = 0
    """What the process holds once, whatever the threads."""
    component_bytes: int = 0
    """How much those two grow with each further component."""
    rounds: int = 1
    """How often it runs."""
    until: str = ""
    """If `rounds` is only an estimate: what ends them."""
    whole_panels: bool = False
    """Whether one task gets all the samples of a panel, and joins them."""
    threads: int = 1
    """How many tasks run at once. `scheduled` sets this and what follows."""
    processes: int = 1
    """How many run so many each."""
    ahead: int = 0
    """How many tiles each task asks a network for before it needs them."""

    @property
    def reads(self) -> float:
        """How often all its rounds decode each chunk."""
        return self.rounds * self.tiling.reads

    @property
    def block_shape(self) -> tuple[int, int]:
        rows = self.tiling.rows
        return math.prod(rows.shape) if self.whole_panels else rows.size, self.tiling.width

    def scheduled(self, budget: Budget, more_task_bytes: int = 0) -> Pass:
        """With as many threads as the budget holds."""
        task_bytes = self.task_bytes + more_task_bytes
        threads, ahead = budget.threads_for(task_bytes, self.held_bytes), 0
        if self.tiling.remote:
            tile_bytes = self.tiling.block_bytes // (
                len(self.tiling.rows) if self.whole_panels else 1
            )
            on_its_way = 2 * tile_bytes  # As it is stored, and decoded.
            threads, ahead = budget.waiting_for(task_bytes, self.held_bytes, on_its_way)
            task_bytes += ahead * on_its_way
        return replace(
            self, task_bytes=task_bytes, threads=threads, processes=budget.processes, ahead=ahead
        )

    def segment(self, home: Home) -> int:
        """How many blocks one task reads and folds."""
        blocks = len(self.tiling.rows)
        if self.whole_panels:
            return blocks
        all_threads = self.threads * self.processes
        usual = min(blocks // max(_LEAST_SEGMENTS, _TURNS * all_threads), _LONGEST_SEGMENT)
        if home is Home.DASK:  # dask hands a task all of its blocks at once.
            return max(min(usual, 2 * BLOCK_BYTES // max(self.tiling.block_bytes, 1)), 1)
        if self.ahead:
            usual = max(usual, run_length(blocks, all_threads, self.ahead))
        return max(usual, math.ceil(blocks / MOST_TASKS), 1)


def reading_bytes(geometry: Geometry, tiling: Tiling) -> int:
    """What reading a tile takes: the tile and a quarter, and a chunk packed and unpacked."""
    if geometry.home is Home.MEMORY:
        return 0
    return tiling.block_bytes * 5 // 4 + 2 * geometry.chunk_bytes


def count_reads(passes: Sequence[Pass]) -> int:
    """How often these passes read the data. A few chunks that are read twice do not count."""
    return math.ceil(sum(each.reads for each in passes) - 0.01)


def peak_memory(passes: Sequence[Pass]) -> int:
    return LIBRARIES + max(each.held_bytes + each.threads * each.task_bytes for each in passes)


def listed(passes: Sequence[Pass]) -> list[str]:
    """A line for each pass, with how often it reads the data."""
    return [
        f"{each.reads:.3g} × {each.purpose}" + (f", or until {each.until}" if each.until else "")
        for each in passes
    ]
