"""Trying again when a network or a server fails in a way that passes."""

from __future__ import annotations

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Returned = TypeVar("Returned")
WAITS = (0.1, 0.3, 1.0, 3.0)
"""Seconds before each further try, at most."""
_GAVE_UP = "This was tried several times."
_STATUSES = (408, 429, 500, 502, 503, 504)
_NUMBERS = (errno.EBUSY, errno.ECONNRESET, errno.EPIPE, errno.ETIMEDOUT)
_NAMES = ("ClientPayloadError", "ServerDisconnectedError", "TimeoutError")
"""Of aiohttp's errors, which is not imported for their sake."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_transient(error: BaseException) -> bool:
    return (
        getattr(error, "status", None) in _STATUSES
        or getattr(error, "errno", None) in _NUMBERS
        or type(error).__name__ in _NAMES
    )


def retried(request: Callable[[], Returned]) -> Returned:
    """The result of a `request` that is safe to repeat. Tries within tries do not multiply."""
    for wait in WAITS:
        try:
            return request()
        except Exception as error:
            causes = list(_causes(error))
            given_up = any(_GAVE_UP in getattr(each, "__notes__", ()) for each in causes)
            if given_up or not any(map(is_transient, causes)):
                raise
        time.sleep(wait * random.uniform(0.5, 1))  # So that many requests do not return at once.
    try:
        return request()
    except Exception as error:
        error.add_note(_GAVE_UP)
        raise
