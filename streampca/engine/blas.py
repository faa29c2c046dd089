"""One BLAS thread per task while tasks run side by side, and the caller's setting otherwise."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_thread = threading.local()
_running = 0
_limit: Any = None


@cache
def _controller() -> Any:
    return ThreadpoolController()


def run_alone() -> None:
    """Mark this thread as the only one that runs tasks, so that BLAS may use every core."""
    _thread.alone = True


def single_threaded(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`. OpenBLAS's limit is process-wide, so the last task out lifts it."""
    global _running, _limit
    if getattr(_thread, "alone", False):
        return function(*args)
    with _lock:
        if not _running:
            _limit = _controller().limit(limits=1, user_api="blas")
        _running += 1
    try:
        return function(*args)
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _limit.restore_original_limits()
