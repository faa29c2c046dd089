"""Ranges of bytes from a stream that can only be read forwards, such as a compressed file."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any


def _close(idle: list[tuple[int, Any]]) -> None:
    for _, file in idle:
        file.close()


class Stream:
    """Keeps its open cursors, so that a pass in order costs each thread one read of the stream."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self._idle: list[tuple[int, Any]] = []
        weakref.finalize(self, _close, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self._opener,)

    def read(self, start: int, stop: int) -> bytes:
        with self._lock:
            cursor = max((c for c in self._idle if c[0] <= start), key=lambda c: c[0], default=None)
            if cursor is not None:
                self._idle.remove(cursor)
            elif len(self._idle) >= 8:
                self._idle.pop(0)[1].close()
        position, file = cursor or (0, self._opener())
        if file.seekable():
            position = file.seek(start)
        while position < start and (skipped := len(file.read(min(start - position, 2**24)))):
            position += skipped
        content: bytes = file.read(stop - start)
        if len(content) < stop - start:
            file.close()
            raise EOFError("it ends early")
        with self._lock:
            self._idle.append((stop, file))
        return content
