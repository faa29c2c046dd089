"""numba, for the few loops that numpy cannot run fast. Imported only when one of them is needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., object])
_njit = partial(numba.njit, nogil=True, error_model="numpy")


def _compiled(function: Loop, freedoms: set[str]) -> Loop:
    try:
        return cast(Loop, _njit(function, fastmath=freedoms, cache=True))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return cast(Loop, _njit(function, fastmath=freedoms))


def compiled(function: Loop) -> Loop:
    """Compiled at the first call, and kept on disk for later processes where that can be done."""
    return _compiled(function, {"contract"})


def compiled_sums(function: Loop) -> Loop:
    """Likewise, but free to add and compare in any order. It must meet no NaN."""
    return _compiled(function, {"contract", "reassoc", "nnan", "nsz"})


def compiled_exactly(function: Loop) -> Loop:
    """Likewise, but each operation rounds as it is written, and so alike on every machine."""
    return _compiled(function, set())
