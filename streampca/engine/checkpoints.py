"""Keeping what a pass has finished, so that a job can carry on after a crash."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

import numpy as np
from dask.tokenize import tokenize

from streampca.engine.executor import Work, execute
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


def about(checkpoint: Checkpoint | None, *operands: object) -> Checkpoint | None:
    """The entry for a pass with these operands.

    A solver that is run again meets the same operands, and so finds its passes done. Should another
    machine's rounding lead it elsewhere, it finds nothing.
    """
    return checkpoint and checkpoint.another(tokenize(*operands))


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


@dataclass(frozen=True)
class Kept:
    """How to save what a pass has added up so far, and how to put it back."""

    checkpoint: Checkpoint | None
    to_arrays: Callable[[], Mapping[str, Array]]
    restore: Callable[[Mapping[str, Array]], None]
    small: bool = False
    """Whether it is quick to save."""

    @classmethod
    def in_array(cls, checkpoint: Checkpoint | None, total: Array) -> Kept:
        return cls(checkpoint, lambda: {"total": total}, lambda x: np.copyto(total, x["total"]))


def resumed(work: Work, consume: Callable[[int, Any], None], kept: Kept | None) -> None:
    """Run `work` from where it last stopped. `consume` gets each step's number and result."""
    if kept is None or (checkpoint := kept.checkpoint) is None:
        numbers = count()
        return execute(work, lambda part: consume(next(numbers), part))
    done, steps = 0, len(work.keys)
    if saved := checkpoint.load():
        done = int(saved.pop("done"))
        kept.restore(saved)
    throttle = Throttle(steps // LEAST_SAVES if kept.small else steps)

    def save() -> None:
        checkpoint.save({**kept.to_arrays(), "done": np.asarray(done)})

    def add(part: object) -> None:
        nonlocal done
        consume(done, part)
        done += 1
        if done == steps:
            save()
        else:
            throttle(save)

    execute(work, add, done)
