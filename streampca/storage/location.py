"""A local path or an fsspec URL, with the few operations that streampca needs."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import fsspec
import zarr.storage

from streampca.errors import FileError, StreamPCAError


def without_secrets(text: str) -> str:
    """`text` without the passwords and signatures that URLs may carry."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a format's library raises into an error that names the file."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        cause = without_secrets(str(error).strip().split("\n")[0] or type(error).__name__)
        remedy = (
            "Check the path and the access rights."
            if isinstance(error, PermissionError | FileNotFoundError) or "://" in str(name)
            else "It may be damaged, cut short or of another format: restore it from a copy."
        )
        raise FileError(f"Cannot read {name}: {cause}. {remedy}") from None


@dataclass(frozen=True)
class Location:
    """Local paths never go through fsspec or zarr as text, where `#`, `?` and `*` are syntax."""

    path: str
    fs: Any = field(default=None, repr=False, compare=False)
    protocol: str = ""

    @classmethod
    def of(cls, path: Any, storage_options: dict[str, Any] | None = None) -> Location:
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) or not (text := os.fspath(path)):
            raise FileError(f"{path!r} is not a path or a URL.")
        text = text.removeprefix("file://")
        if not re.match(r"[a-z][\w+]*://", text):
            return cls(os.path.abspath(os.path.expanduser(text)))
        with reading(without_secrets(text)):
            fs, inner = fsspec.url_to_fs(text, **storage_options or {})
        return cls(inner.rstrip("/"), fs, text.partition("://")[0])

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

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def parent(self) -> Location:
        return replace(self, path=os.path.dirname(self.path))

    @property
    def _fresh(self) -> Any:
        self.fs.invalidate_cache()
        return self.fs

    def exists(self) -> bool:
        with reading(self):
            return os.path.lexists(self.path) if self.fs is None else self._fresh.exists(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self.fs is None else self._fresh.isdir(self.path)

    def names(self) -> list[str]:
        """Of what is directly in this folder."""
        found = (
            os.listdir(self.path) if self.fs is None else self._fresh.ls(self.path, detail=False)
        )
        return [os.path.basename(name.rstrip("/")) for name in found]

    def files(self) -> dict[str, tuple[int, str]]:
        """Size and version of this file (named "") or of every file in this folder."""
        if self.fs is not None:
            return {
                name.removeprefix(self.path).lstrip("/"): (
                    info["size"],
                    str(info.get("ETag") or info.get("mtime") or info.get("created")),
                )
                for name, info in self._fresh.find(self.path, detail=True).items()
            }
        paths = [
            f"{top}/{name}"
            for top, _, names in os.walk(self.path, followlinks=True)
            for name in names
        ]
        stats = {path: os.stat(path) for path in (paths if self.is_folder() else [self.path])}
        return {p[len(self.path) + 1 :]: (s.st_size, str(s.st_mtime_ns)) for p, s in stats.items()}

    def open(self) -> Any:
        return open(self.path, "rb") if self.fs is None else self._fresh.open(self.path, "rb")

    def read(self) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            if self.fs is not None:
                return self.fs.cat_file(self.path)
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, *pieces: Any) -> None:
        """Write the file. A task that runs twice writes the same bytes, so none is cut first."""
        if self.fs is not None:
            return self.fs.pipe_file(self.path, b"".join(pieces))
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.writelines(pieces)
            file.truncate()

    def replace_with(self, content: bytes) -> None:
        """Write the file so that readers see the old bytes or the new, never a mix."""
        if self.fs is not None:
            return self.write(content)
        Location(f"{self.path}.new").write(content)
        os.replace(f"{self.path}.new", self.path)

    def remove(self) -> None:
        if self.fs is not None:
            for name in self._fresh.find(self.path):
                self.fs.rm_file(name)
        elif os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path)
        else:
            Path(self.path).unlink(missing_ok=True)

    def store(self, read_only: bool = False) -> Any:
        if self.fs is None:
            return zarr.storage.LocalStore(Path(self.path), read_only=read_only)
        return zarr.storage.FsspecStore.from_url(
            f"{self.protocol}://{self.path.rpartition('://')[2]}",
            storage_options={**self.fs.storage_options, "use_listings_cache": False},
            read_only=read_only,
        )


def overlap(a: str, b: str) -> bool:
    """Whether two paths are the same or one lies in the other, through links too."""
    a, b = (path if "://" in path else os.path.realpath(path) for path in (a, b))
    return f"{a}/".startswith(f"{b.rstrip('/')}/") or f"{b}/".startswith(f"{a.rstrip('/')}/")
