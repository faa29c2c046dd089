"""A local path or an fsspec URL, with the few operations that streampca needs."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

import fsspec
import zarr.abc.store
import zarr.storage
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

from streampca.engine.network import IN_FLIGHT, at_once
from streampca.errors import FileError, without_secrets
from streampca.io import web
from streampca.io.failures import reading, writing
from streampca.io.retries import retried
from streampca.signatures import StorageOptions

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Version = tuple[int, str]
"""A file's size, and its time or whatever else its storage changes along with it."""
_RANGE_BYTES = 2**16
_URL = re.compile(r"([a-z][\w+.-]+)(://|::)", re.IGNORECASE)


def is_url(text: str) -> bool:
    """Whether `text` is for fsspec, as "s3://a/b" and "simplecache::s3://a/b" are."""
    found = _URL.match(text)
    return bool(found and ("://" in text or found[1] in fsspec.available_protocols()))


def _version(info: dict[str, int | str | None]) -> Version:
    names = ("ETag", "etag", "mtime", "Last-Modified", "last_modified", "created")
    return int(info["size"] or 0), str(next(filter(None, map(info.get, names)), None))


def _for_many_requests(options: dict[str, Any]) -> dict[str, Any]:
    """s3fs keeps only 10 connections, and asks for each object's size to fetch it in parts."""
    client = {"max_pool_connections": 2 * IN_FLIGHT, **(options.get("config_kwargs") or {})}
    return {"max_concurrency": 1, **options, "config_kwargs": client}


def flush(path: str) -> None:
    """Wait until a local file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot flush folders.
            raise
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Location:
    """Local paths never go through fsspec or zarr as text, where `#`, `?` and `*` are syntax."""

    path: str
    fs: fsspec.AbstractFileSystem = field(default=None, repr=False, compare=False)
    """None for a local path."""
    protocol: str = ""
    chain: str = field(default="", repr=False)
    """The whole URL, if it leads through a cache or an archive, as "simplecache::s3://…" does."""
    query: str = field(default="", repr=False)
    """Of a web address. It may be a signature, so `path` is without it."""

    @classmethod
    def of(cls, path: object, storage_options: StorageOptions = None) -> Location:
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) or not (text := os.fspath(path)):
            raise FileError(f"{path!r} is not a path or a URL.")
        if not is_url(text := text.removeprefix("file://")):
            return cls(os.path.abspath(os.path.expanduser(text)))
        protocol, separator = _URL.findall(text)[0]
        text, protocol = protocol.lower() + text[len(protocol) :], protocol.lower()
        options, query = dict(storage_options or {}), ""
        chained = separator == "::" or bool(re.search(r"::\w+://", text))
        if protocol in ("http", "https"):
            text, _, query = text.partition("?")
            options |= {"params": parse_qsl(query, keep_blank_values=True)} if query else {}
        if protocol in ("s3", "s3a") and not chained:
            options = _for_many_requests({**fsspec.config.conf.get("s3", {}), **options})
        with reading(text):
            fs, inner = fsspec.url_to_fs(text, **options)
        return cls(inner.rstrip("/"), fs, protocol, text if chained else "", query)

    def __str__(self) -> str:
        if self.fs is None:
            return self.path
        return without_secrets(
            self.path if "://" in self.path else f"{self.protocol}://{self.path}"
        )

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @cached_property
    def suffix(self) -> str:
        zipped_image = self.path.lower().endswith(".nii.gz")
        return ".nii.gz" if zipped_image else os.path.splitext(self.path)[1].lower()

    @property
    def parent(self) -> Location:
        return replace(self, path=os.path.dirname(self.path))

    @property
    def _fresh(self) -> fsspec.AbstractFileSystem:
        self.fs.invalidate_cache()
        return self.fs

    @property
    def on_web(self) -> bool:
        return self.fs is not None and self.path.startswith(("http://", "https://"))

    def exists(self) -> bool:
        with reading(self):
            if self.on_web:
                return self._is_web_folder or self.version() is not None
            return os.path.lexists(self.path) if self.fs is None else self._fresh.exists(self.path)

    @cached_property
    def _is_web_folder(self) -> bool:
        return web.is_folder(self.fs, self.path, bool(self.suffix))

    def is_folder(self) -> bool:
        with reading(self):
            if self.on_web:
                return self._is_web_folder
            return os.path.isdir(self.path) if self.fs is None else self._fresh.isdir(self.path)

    @cached_property
    def is_remote_store(self) -> bool:
        """Whether one request shows it to be a zarr store, where the full look takes five."""
        named = self.fs is not None and not self.on_web and self.suffix == ".zarr"
        return named and (self / "zarr.json").exists()

    def names(self) -> list[str]:
        """Of what is directly in this folder."""
        found = (
            os.listdir(self.path) if self.fs is None else self._fresh.ls(self.path, detail=False)
        )
        return [os.path.basename(name.rstrip("/")) for name in found]

    def version(self) -> Version | None:
        """Of this file, or None if there is no such file."""
        try:
            if self.fs is None:
                return (found := os.stat(self.path)).st_size, str(found.st_mtime_ns)
            info = web.details(self.fs, self.path) if self.on_web else self._fresh.info(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _version(info) if info and info["type"] != "directory" else None

    def files(self) -> dict[str, Version]:
        """The version of this file (named "") or of every file in this folder."""
        with reading(self):
            if self.fs is not None and not self.on_web:
                found = self._fresh.find(self.path, detail=True).items()
                return {n.removeprefix(self.path).lstrip("/"): _version(x) for n, x in found}
            files = (
                {name: self / name for name in self._listing()} if self.is_folder() else {"": self}
            )
            return {name: version for name, x in files.items() if (version := x.version())}

    def _listing(self) -> list[str]:
        """The files below a local folder or one on the web, where a store shows only its root."""
        if self.on_web:
            markers = [name for name in web.ZARR_MARKERS if self.fs.exists((self / name).path)]
            return markers or self.names()
        names, entered = [], set[str]()
        for top, folders, files in os.walk(self.path, followlinks=True):
            if os.path.islink(top):  # A link may lead back to a folder above it.
                if (real := os.path.realpath(top)) in entered:
                    folders.clear()
                    continue
                entered.add(real)
            names += [f"{top}/{name}"[len(self.path) + 1 :] for name in files]
        return names

    def open(self, by_ranges: bool = False) -> IO[bytes]:
        """`by_ranges` is for reading here and there, and fetches little ahead."""
        settings = {"block_size": _RANGE_BYTES, "cache_type": "readahead"} if by_ranges else {}
        if self.on_web:
            return web.open_seekable(self.fs, self.path, **settings)
        if self.fs is None:
            return open(self.path, "rb")
        return self._fresh.open(self.path, "rb", **settings)

    def read_range(self, start: int, length: int) -> bytes:
        if self.fs is not None and not self.on_web:
            return retried(lambda: self.fs.cat_file(self.path, start=start, end=start + length))
        with self.open(by_ranges=True) as file:  # A web server may serve no ranges.
            file.seek(start)
            return file.read(length)

    def read(self) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            if self.fs is not None:
                return retried(lambda: self.fs.cat_file(self.path))
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, *pieces: bytes | memoryview) -> None:
        """Write the file, through to the disk.

        A task that runs twice writes the same bytes, so the file is not emptied first.
        """
        with writing(self):
            if self.fs is not None:
                return retried(partial(self.fs.pipe_file, self.path, b"".join(pieces)))
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.writelines(pieces)
                file.truncate()
                os.fsync(file.fileno())

    def replace_with(self, content: bytes) -> None:
        """Write the file so that readers see the old bytes or the new, never a mix."""
        if self.fs is not None:
            return self.write(content)
        Location(f"{self.path}.new").write(content)
        with writing(self):
            os.replace(f"{self.path}.new", self.path)
            flush(self.parent.path)

    def flush(self) -> None:
        """Wait until this file, or all of this folder, is on the disk. Objects are at once."""
        if self.fs is not None:
            return
        with writing(self):
            for top, _, names in os.walk(self.path):
                for path in (*(f"{top}/{name}" for name in names), top):
                    flush(path)
            if os.path.isfile(self.path):
                flush(self.path)

    def remove(self) -> None:
        with writing(self):
            if self.fs is not None:
                at_once(self.fs.rm_file, self._fresh.find(self.path))
            elif os.path.isdir(self.path) and not os.path.islink(self.path):
                shutil.rmtree(self.path)
            elif os.path.lexists(self.path):
                os.unlink(self.path)

    def remove_file(self) -> None:
        """As `remove`, for what is known to be no folder. That spares an object store a search."""
        if self.fs is None:
            return self.remove()
        with writing(self), suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def for_each(self, request: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Small requests to this storage that do not depend on each other."""
        return list(map(request, items)) if self.fs is None else at_once(request, items)

    def store(self, read_only: bool = False) -> zarr.abc.store.Store:
        if self.fs is None:
            return zarr.storage.LocalStore(Path(self.path), read_only=read_only)
        if self.chain:
            wrapped = AsyncFileSystemWrapper(self.fs, asynchronous=True)
            return zarr.storage.FsspecStore(wrapped, read_only=read_only, path=self.path)
        return zarr.storage.FsspecStore.from_url(
            f"{self.protocol}://{self.path.rpartition('://')[2]}",
            storage_options={**self.fs.storage_options, "use_listings_cache": False},
            read_only=read_only,
        )


PathLike: TypeAlias = str | os.PathLike[str] | Location


def overlap(a: str, b: str) -> bool:
    """Whether two paths are the same or one lies in the other, through links too."""
    a, b = (path if "://" in path else os.path.realpath(path) for path in (a, b))
    return f"{a}/".startswith(f"{b.rstrip('/')}/") or f"{b}/".startswith(f"{a.rstrip('/')}/")
