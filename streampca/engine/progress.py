"""Progress of a pass: a bar on a terminal or in a notebook, log lines anywhere else."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("streampca")
QUIET_SECONDS = 0.5
"""Work that ends sooner shows nothing."""
LOG_SECONDS = 10.0


def spelled(size: float) -> str:
    """A number of bytes, for people."""
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    number = f"{size / 1000**power:.4g}"[:4].rstrip(".")
    return f"{number} {' kMGTP'[power].strip()}B"


@contextmanager
def tracking(label: str, steps: int, size: float, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `steps` steps, which read `size` bytes in all."""
    began = logged = time.monotonic()
    first, bar = done, None
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def advance() -> None:
        nonlocal done, logged, bar
        done += 1
        now = time.monotonic()
        if watched and now - began >= QUIET_SECONDS:
            bar = bar or stack.enter_context(_bar(label, size, size * (done - 1) / steps))
            bar.update(bar.task_ids[0], completed=size * done / steps)
        elif not watched and now - logged >= LOG_SECONDS:
            logged, pace = now, (done - first) / (now - began)
            rate, left = spelled(pace * size / steps), (steps - done) / pace
            log.info("%s: %d%%, %s/s, %.0f s left", label, 100 * done // steps, rate, left)

    with ExitStack() as stack:
        yield advance


def _bar(label: str, size: float, completed: float) -> Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(label, total=size, completed=int(completed))
    return bar
