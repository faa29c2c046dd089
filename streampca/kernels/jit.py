"""numba, for the few loops that numpy cannot run fast. Imported only when one of them is needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

_SETTINGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled at the first call, and kept on disk for later processes where that can be done."""
    try:
        return numba.njit(function, cache=True, **_SETTINGS)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return numba.njit(function, **_SETTINGS)
