"""Keeping what a pass has finished, so that a job can carry on after a crash."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from streampca.kernels.buffers import Array

_TIME_SHARE = 0.02
"""How much of a pass may go into saving."""
LEAST_SAVES = 32
"""Where saves are small, a pass makes at least so many, so that even a short job loses little."""


class Journal(Protocol):
    """Where a job keeps what it has finished."""

    def load(self, name: str) -> dict[str, Array] | None: ...

    def save(self, name: str, arrays: Mapping[str, Array]) -> None: ...


@dataclass(frozen=True)
class Checkpoint:
    """One entry of a journal."""

    journal: Journal
    name: str

    def load(self) -> dict[str, Array] | None:
        return self.journal.load(self.name)

    def save(self, arrays: Mapping[str, Array]) -> None:
        self.journal.save(self.name, arrays)

    def another(self, suffix: str) -> Checkpoint:
        return Checkpoint(self.journal, f"{self.name}-{suffix}")


@dataclass
class Throttle:
    """Called after each step, it saves as often as its share of the time allows."""

    at_least_every: float
    """Steps."""
    skipped: int = 0
    due: float = 0.0

    def __call__(self, save: Callable[[], None]) -> None:
        self.skipped += 1
        began = time.monotonic()
        if began >= self.due or self.skipped >= self.at_least_every:
            save()
            self.skipped, self.due = 0, began + (time.monotonic() - began) / _TIME_SHARE
