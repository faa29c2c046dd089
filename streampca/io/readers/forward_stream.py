"""Ranges of bytes from a stream that can only be read forwards, such as a compressed file."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import IO, NamedTuple

_MOST_CURSORS = 8
_SKIPPED_BYTES = 2**24
"""At a time, on the way to a later place."""


class _Cursor(NamedTuple):
    position: int
    file: IO[bytes]


def _close(idle: list[_Cursor]) -> None:
    for _, file in idle:
        file.close()


class Stream:
    """Keeps its open cursors, so that a pass in order costs each thread one read of the stream."""

    def __init__(self, opener: Callable[[], IO[bytes]]) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self._idle: list[_Cursor] = []
        weakref.finalize(self, _close, self._idle)

    def __reduce__(self) -> tuple[object, ...]:
        return Stream, (self._opener,)

    def read(self, start: int, stop: int) -> bytes:
        with self._lock:
            behind = (each for each in self._idle if each.position <= start)
            cursor = max(behind, key=lambda each: each.position, default=None)
            if cursor is not None:
                self._idle.remove(cursor)
            elif len(self._idle) >= _MOST_CURSORS:
                self._idle.pop(0).file.close()
        position, file = cursor or (0, self._opener())
        if file.seekable():
            position = file.seek(start)
        while position < start and (
            skipped := len(file.read(min(start - position, _SKIPPED_BYTES)))
        ):
            position += skipped
        content: bytes = file.read(stop - start)
        if len(content) < stop - start:
            file.close()
            raise EOFError("it ends early")
        with self._lock:
            self._idle.append(_Cursor(stop, file))
        return content
