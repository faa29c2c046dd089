"""Files on plain web servers, which may list no folders and serve no ranges."""

from __future__ import annotations

import shutil
import tempfile
from functools import lru_cache
from typing import IO

from fsspec import AbstractFileSystem

from streampca.io.retries import retried

ZARR_MARKERS = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")
"""The files by which a folder is known to be a zarr store."""


def details(fs: AbstractFileSystem, url: str) -> dict[str, int | str | None] | None:
    """What the server says about `url`, or None if it says that there is no such file."""
    try:
        return dict(retried(lambda: fs.info(url)))
    except FileNotFoundError as error:  # fsspec raises this whatever went wrong.
        if error.__cause__ is None or getattr(error.__cause__, "status", 0) in (404, 410):
            return None
        raise error.__cause__ from None


def is_folder(fs: AbstractFileSystem, url: str, named_like_a_file: bool) -> bool:
    """A folder is a zarr store, or a page of links that is not named like a file."""
    found = details(fs, url) if fs.exists(url) else None
    page = found is not None and found.get("mimetype") == "text/html"
    if found is not None and found["size"] != 0 and not page:
        return False
    is_store = any(fs.exists(f"{url}/{name}") for name in ZARR_MARKERS)
    return is_store or (page and not named_like_a_file)


def open_seekable(fs: AbstractFileSystem, url: str, **settings: object) -> IO[bytes]:
    """The file by ranges or, from a server that has none, a copy that this process keeps."""
    found = details(fs, url) or {}
    version = tuple(found.get(name) for name in ("size", "ETag", "Last-Modified"))
    if (size := found.get("size")) and _serves_ranges(fs, url, size):
        return fs.open(url, "rb", size=size, **settings)
    return open(_copy(fs, url, version).name, "rb")


@lru_cache(1024)
def _serves_ranges(fs: AbstractFileSystem, url: str, size: int) -> bool:
    with fs.open(url, "rb", size=size, cache_type="none") as file:
        file.seek(size - 1)
        try:
            return len(file.read(1)) == 1
        except ValueError:
            return False


@lru_cache(16)
def _copy(fs: AbstractFileSystem, url: str, _version: object) -> IO[bytes]:
    copy = tempfile.NamedTemporaryFile(prefix="streampca-")  # noqa: SIM115  The cache holds it.
    with fs.open(url, "rb", block_size=0) as file:
        shutil.copyfileobj(file, copy, 2**20)
    copy.flush()
    return copy
