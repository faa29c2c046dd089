"""Building a result beside its target, under a lock, and moving it into place when it is whole."""

from __future__ import annotations

import io
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import filelock
import numpy as np

from streampca.engine.progress import log
from streampca.engine.source import fresh_identity
from streampca.errors import DataError, FileError, OptionError
from streampca.kernels.buffers import Array
from streampca.storage.location import Location, overlap
from streampca.storage.zarr_reading import mark_of

RECEIPT = "_streampca.json"
"""Marks a folder of Parquet parts as ours and as finished."""
LEASE_SECONDS = 30


def work_folder(target: Location) -> Location:
    return target.parent / f".{target.name}.partial"


def _receipt(target: Location) -> Location:
    return target.parent / f".{target.name}{RECEIPT}"


def recorded(target: Location) -> dict[str, Any] | None:
    """What streampca recorded when it wrote `target`, if it did and the file has not changed."""
    if target.is_folder():
        return mark_of(target) or json.loads((target / RECEIPT).read() or "null")
    receipt = json.loads(_receipt(target).read() or "null")
    return (
        receipt
        if receipt and target.exists() and receipt["file"] == list(target.files()[""])
        else None
    )


def refuse_overlap(target: Location, inputs: Iterable[str]) -> None:
    for path in inputs:
        if overlap(str(target), path):
            raise FileError(
                f"The target {target} would overwrite, or lie in, the input {path}. "
                "Choose another target."
            )


def refuse_existing(target: Location, overwrite: bool, why: str = "") -> None:
    if not target.exists():
        return
    if not overwrite:
        raise FileError(
            f"{target} already exists{why and f', and {why}'}. Choose another target, or replace "
            "it with overwrite=True (--overwrite on the command line)."
        )
    if target.is_folder() and target.files() and not recorded(target):
        raise FileError(
            f"{target} is a folder that streampca did not write, so it is never replaced. "
            "Remove it yourself, or choose another target."
        )


@dataclass(frozen=True)
class Stage:
    """The work folder of one target. It is also the `Journal` of the job that fills it."""

    target: Location

    @property
    def folder(self) -> Location:
        return work_folder(self.target) / "work"

    @property
    def result(self) -> Location:
        return self.folder / f"result{self.target.suffix}"

    def load(self, name: str) -> dict[str, Array] | None:
        content = (self.folder / f"{name}.npz").read()
        return dict(np.load(io.BytesIO(content))) if content else None

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        np.savez(buffer := io.BytesIO(), **arrays)
        (self.folder / f"{name}.npz").replace_with(buffer.getvalue())

    def note(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read() or "null")

    def keep_note(self, name: str, value: Any) -> None:
        (self.folder / f"{name}.json").replace_with(json.dumps(value).encode())

    def publish(self, record: dict[str, Any] | None = None) -> None:
        """Move the result into place. A `record` lets a job recognise a plain file later."""
        result, target = self.result, self.target
        plain = not result.is_folder()
        if target.fs is None:
            if record and plain:  # A rename keeps size and time, so the receipt can go first.
                self._sign(record, result)
            if target.is_folder() or (target.exists() and not plain):
                os.rename(target.path, (self.folder / f"old-{fresh_identity()}").path)
            os.replace(result.path, target.path)
            return
        # Object stores cannot rename. The file that marks a store as whole goes first and last.
        self.keep_note("publishing", True)
        for marker in ("zarr.json", RECEIPT):
            (target / marker).remove()
        target.remove()
        names = sorted(result.files(), key=lambda name: name in ("zarr.json", RECEIPT))
        for batch in filter(None, (names[:-1], names[-1:])):
            sources, copies = (
                [f"{x.path}/{name}".rstrip("/") for name in batch] for x in (result, target)
            )
            target.fs.copy(sources, copies)
        if record and plain:
            self._sign(record, target)

    def _sign(self, record: dict[str, Any], file: Location) -> None:
        _receipt(self.target).replace_with(
            json.dumps({**record, "file": file.files()[""]}).encode()
        )


@contextmanager
def staged(target: Location, token: str | None = None) -> Iterator[Stage]:
    """Hold the target's work folder. Work under the same `token` survives failure and is reused."""
    if target.fs is None:
        target = Location(os.path.realpath(target.path))
    stage = Stage(target)
    try:
        with (_lease if target.fs else _lock)(work_folder(target), target):
            if token is None or stage.note("token") != token:
                _clear(stage)
                stage.keep_note("token", token)
            try:
                yield stage
            except BaseException as error:
                # Bad data or options must be changed, which voids the work anyway.
                if token is None or isinstance(error, DataError | OptionError):
                    _clear(stage)
                raise
            _clear(stage)
    except OSError as error:
        if error.errno is None and not isinstance(error, PermissionError | FileNotFoundError):
            raise
        again = "run the job again to carry on" if token else "try again"
        cause = error.strerror or type(error).__name__
        raise FileError(f"Cannot write {target}: {cause}. Mend that and {again}.") from error


def _clear(stage: Stage) -> None:
    """The token goes first, so that half-cleared work is never taken up again."""
    (stage.folder / "token.json").remove()
    stage.folder.remove()


def _busy(target: Location) -> FileError:
    return FileError(f"Another run is writing {target}. Let it finish, or stop it.")


@contextmanager
def _lock(folder: Location, target: Location) -> Iterator[None]:
    """The system releases this lock when its process dies."""
    os.makedirs(folder.path, exist_ok=True)
    lock = filelock.FileLock((folder / "lock").path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _busy(target) from None
    try:
        yield
    finally:
        if not (folder / "work").exists():
            with suppress(OSError):
                folder.remove()
        lock.release()


@contextmanager
def _lease(folder: Location, target: Location) -> Iterator[None]:
    """Object stores have no locks: hold a file, and renew it while this process lives."""
    file, owner, stop = folder / "lease", fresh_identity(), threading.Event()

    def holder() -> dict[str, Any]:
        return json.loads(file.read() or "{}")

    def claim() -> None:
        file.write(json.dumps({"owner": owner, "until": time.time() + LEASE_SECONDS}).encode())

    def renew() -> None:
        while not stop.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                claim()

    if (seen := holder()).get("until", 0) > time.time():  # A live run soon renews its lease.
        log.warning(
            "Waiting up to %d s to see whether another run writes %s.", LEASE_SECONDS, target
        )
        deadline = min(seen["until"], time.time() + LEASE_SECONDS)
        while time.time() < deadline and (now := holder()):
            if now != seen:
                raise _busy(target)
            time.sleep(0.5)
    claim()
    if holder().get("owner") != owner:
        raise _busy(target)
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        file.remove()
