"""Settings of glibc's allocator, which decide how much freed memory a process keeps."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
"""The numbers of two settings of `mallopt`."""
_MOST_KEPT, _LEAST_KEPT, _BLOCK = 2**25, 2**17, 2**22
"""glibc keeps what is freed up to a size: its largest and its first, and one that is a block's."""


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Once glibc has freed a large block, it keeps such blocks and does not fetch them anew."""
    np.empty(_MOST_KEPT - 2**13, np.uint8)


def reuse_on_worker(reuse: bool) -> None:
    """Keep freed blocks for the next task, as glibc does by itself, or stop that.

    dask's nanny has glibc hand memory back at once, and getting it again costs a third of a pass.
    """
    if (trim := os.environ.get("MALLOC_TRIM_THRESHOLD_")) and (library := _glibc()):
        library.mallopt(_TRIM_THRESHOLD, 2**26 if reuse else int(trim))
        library.mallopt(_MMAP_THRESHOLD, _MOST_KEPT if reuse else _LEAST_KEPT)
        library.malloc_trim(0)


@contextmanager
def keeping_no_blocks() -> Iterator[None]:
    """For many threads that mostly wait: each would keep the largest blocks that it has freed."""
    if (library := _glibc()) is None:
        yield
        return
    library.malloc_trim(0)
    library.mallopt(_MMAP_THRESHOLD, _BLOCK)
    try:
        yield
    finally:
        library.mallopt(_MMAP_THRESHOLD, _MOST_KEPT)
