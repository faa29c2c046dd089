"""One writer at a time: a lock on a disk, and a lease on an object store."""

from __future__ import annotations

import errno
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import filelock

from streampca.engine.progress import log
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.io.failures import writing
from streampca.io.location import Location
from streampca.io.marks import Json

Check = Callable[[], None]
"""Raises unless this run still has the target to itself."""


def _busy(target: Location) -> FileError:
    return FileError(f"Another run is writing {target}. Let it finish, or stop it.")


@contextmanager
def lock(folder: Location, target: Location) -> Iterator[Check]:
    """The system releases this lock when its process dies."""
    held = filelock.FileLock((folder / "lock").path, blocking=False)
    with writing():
        os.makedirs(folder.path, exist_ok=True)
        try:
            held.acquire()
        except filelock.Timeout:
            raise _busy(target) from None
    try:
        yield lambda: None
    finally:
        if not (folder / "work").exists():
            with suppress(FileError):
                folder.remove()
        held.release()


@dataclass
class _Lease:
    """A file that names its owner. Each write is on condition that nobody else wrote between."""

    file: Location
    target: Location
    seconds: float
    owner: str = field(default_factory=fresh_identity)

    def _content(self) -> Json:
        """Empty if there is no lease. One that does not parse has no owner, and has run out."""
        content = self.file.read()
        try:
            return dict(json.loads(content or "{}"))
        except ValueError:
            return {"until": 0}

    def _seen(self) -> tuple[Json, str | None]:
        """The lease and its tag. The tag is read first, so that it is never the newer."""
        version = self.file.version()
        return self._content(), version and version[1]

    def _claim(self, tag: str | None) -> None:
        """Write the lease, unless it has changed since it had this tag, or was absent."""
        content = json.dumps({"owner": self.owner, "until": time.time() + self.seconds}).encode()
        condition = {"mode": "create"} if tag is None else {}
        if tag is not None and "s3" in self.file.fs.protocol:
            condition = {"IfMatch": tag}
        try:
            self.file.fs.pipe_file(self.file.path, content, **condition)
        except OSError as error:
            if error.errno == errno.ENOSYS:  # The server has no conditional writes.
                self.file.write(content)
            elif self._seen()[1] == tag:  # So it was not the condition that failed.
                raise
        if self._content().get("owner") != self.owner:
            raise _busy(self.target)

    def take(self) -> None:
        with writing(self.file):
            first, tag = self._seen() if self._content() else ({}, None)
            deadline = min(first.get("until", 0), time.time() + self.seconds)
            if deadline > time.time():  # A live run soon renews its lease.
                message = "Waiting up to %d s to see whether another run writes %s."
                log.warning(message, self.seconds, self.target)
            while tag and time.time() < deadline:
                time.sleep(0.5)
                now, tag = self._seen()
                if now and now != first:
                    raise _busy(self.target)
            if tag and not first:  # It was released between the two looks.
                tag = None
            self._claim(tag)

    def renew(self) -> None:
        with writing(self.file):
            now, tag = self._seen()
            if now.get("owner") == self.owner:
                self._claim(tag)

    def check(self) -> None:
        with writing(self.file):
            if self._content().get("owner") != self.owner:
                raise _busy(self.target)

    def release(self) -> None:
        with suppress(FileError):  # One that cannot be removed runs out.
            self.check()
            self.file.remove_file()


@contextmanager
def lease(folder: Location, target: Location, seconds: float) -> Iterator[Check]:
    """Object stores have no locks: hold a file, and renew it while this process lives."""
    held, stop = _Lease(folder / "lease", target, seconds), threading.Event()

    def keep() -> None:
        while not stop.wait(seconds / 6):
            with suppress(FileError):
                held.renew()

    held.take()
    thread = threading.Thread(target=keep, daemon=True)
    thread.start()
    try:
        yield held.check
    finally:
        stop.set()
        thread.join()
        held.release()
