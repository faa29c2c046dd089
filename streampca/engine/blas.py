"""One BLAS thread per task while tasks run side by side, and the caller's setting otherwise."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from typing import TypeVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

Returned = TypeVar("Returned")
_lock = threading.Lock()
_thread = threading.local()
_running = 0
_found: list[int] = []


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: Iterable[int]) -> None:
    """threadpoolctl lets only one thread at a time set OpenBLAS's limit, and ignores the rest."""
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


def stay_alone() -> None:
    """Mark this thread as the only one that runs tasks, so that BLAS may use every core."""
    _thread.alone = True


@contextmanager
def alone() -> Iterator[None]:
    """The same, for a while."""
    before = getattr(_thread, "alone", False)
    stay_alone()
    try:
        yield
    finally:
        _thread.alone = before


def single_threaded(function: Callable[..., Returned], *args: object) -> Returned:
    """Call `function`. OpenBLAS's limit is process-wide, so the last task out lifts it."""
    global _running
    if getattr(_thread, "alone", False):
        return function(*args)
    with _lock:
        if not _running:
            _found[:] = (library.get_num_threads() for library in _libraries())
            _set(repeat(1))
        _running += 1
    try:
        return function(*args)
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _set(_found)
