"""Building a result beside its target, under a lock, and moving it into place when it is whole."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from streampca.engine.source import fresh_identity
from streampca.errors import ChangedError, DataError, FileError, OptionError
from streampca.io.failures import WriteFailure, reading, writing
from streampca.io.location import Location, flush, overlap
from streampca.io.marks import Json, mark_of
from streampca.io.publish.locks import Check, lease, lock
from streampca.io.publish.merge import Merge
from streampca.io.publish.swap import ONE_OBJECT, RECEIPT, Swap
from streampca.io.sidecars import sidecar_of, stale_notes
from streampca.kernels.buffers import Array

LEASE_SECONDS = 30


def work_folder(target: Location) -> Location:
    return target.parent / f".{target.name}.partial"


def _receipt(target: Location) -> Location:
    return target.parent / f".{target.name}{RECEIPT}"


def read_note(file: Location) -> Any:
    """A small JSON file of ours. One that is absent or does not parse says nothing."""
    with reading(file):
        content = file.read()
    try:
        return json.loads(content or "null")
    except ValueError:
        return None


def recorded(target: Location) -> Json | None:
    """What streampca recorded when it wrote `target`, if it did and the file has not changed."""
    if target.is_folder():
        return mark_of(target) or read_note(target / RECEIPT)
    receipt = None if target.on_web else read_note(_receipt(target))
    if not isinstance(receipt, dict) or not (version := target.files().get("")):
        return None
    return receipt if receipt.get("file") == list(version) else None


def refuse_overlap(target: Location, inputs: Iterable[str]) -> None:
    for path in inputs:
        if any(each and overlap(str(each), path) for each in (target, sidecar_of(target))):
            raise FileError(
                f"The target {target} would overwrite, or lie in, the input {path}. "
                "Choose another target."
            )


def refuse_existing(target: Location, overwrite: bool, changed_job: str = "") -> None:
    """`changed_job` is what to say if a job had written what is there."""
    if target.on_web or target.chain:
        raise FileError(
            f"Cannot write {target}: web addresses and chained URLs are only read. Give a path, "
            "or the URL of the object store itself, such as s3://bucket/name."
        )
    other = sidecar_of(target)
    if (
        other
        and other.exists()
        and not (overwrite or target.exists() or Stage(target).holds_last_copy)
    ):
        raise FileError(
            f"{target} comes with {other}, which already exists. Choose another target, or replace "
            "it with overwrite=True (--overwrite on the command line)."
        )
    if not target.exists():
        return
    swap = Stage(target).swap
    if swap and (overwrite or not swap.old) and swap.accounts_for(target.files()):
        return  # What is there is half of this result.
    if not overwrite:
        why = changed_job and "job" in (recorded(target) or {}) and f", and {changed_job}"
        raise FileError(
            f"{target} already exists{why or ''}. Choose another target, or replace "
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
    check: Check = lambda: None
    run: str = ""
    """On an object store, the result's own folder. A run that lost its lease may still write."""
    recovered: bool = False
    """Whether the target is new, and was put in place just now for a run that had failed."""
    fresh_files: dict[str, bytes | None] | None = field(default=None, compare=False)
    """If this run emptied the folder: the files that it has put there, and what its notes say.

    That spares an object store many requests.
    """

    @property
    def folder(self) -> Location:
        return work_folder(self.target) / "work"

    @property
    def result(self) -> Location:
        return (self.folder / self.run if self.run else self.folder) / f"result{self.target.suffix}"

    @property
    def _old(self) -> Location:
        return self.folder / "old"

    def load(self, name: str) -> dict[str, Array] | None:
        if self.fresh_files is not None and f"{name}.npz" not in self.fresh_files:
            return None
        with reading(file := self.folder / f"{name}.npz"):
            content = file.read()
        try:
            return dict(np.load(io.BytesIO(content))) if content else None
        except (ValueError, EOFError, zipfile.BadZipFile):  # Its work is done again.
            return None

    def save(self, name: str, arrays: Mapping[str, Array]) -> None:
        np.savez(buffer := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        (self.folder / f"{name}.npz").replace_with(buffer.getvalue())
        self._remember(f"{name}.npz", None)

    def note(self, name: str) -> Any:
        known = None if self.fresh_files is None else self.fresh_files.get(f"{name}.json", b"null")
        if known is not None:
            return json.loads(known)
        return read_note(self.folder / f"{name}.json")

    def keep_note(self, name: str, value: object) -> None:
        content = json.dumps(value).encode()
        self._remember(f"{name}.json", None)  # Should the write fail, only the folder can tell.
        (self.folder / f"{name}.json").replace_with(content)
        self._remember(f"{name}.json", content)

    def drop_note(self, name: str) -> None:
        self._remember(f"{name}.json", None)
        (self.folder / f"{name}.json").remove_file()
        self._remember(f"{name}.json", b"null")

    def _remember(self, file: str, content: bytes | None) -> None:
        if self.fresh_files is not None:
            self.fresh_files[file] = content

    @property
    def swap(self) -> Swap | None:
        """The swap on an object store that has begun and not ended, if any."""
        found = self.target.fs and self.note("swap")
        return Swap(**found) if found else None

    @property
    def holds_last_copy(self) -> bool:
        """Whether the old result has made way, and the new one is not yet in its place."""
        if self.target.fs is None:
            return self._old.exists() and self.result.exists() and not self.target.exists()
        return self.swap is not None

    @property
    def had_no_target(self) -> bool:
        """Whether the publishing that has begun replaces nothing."""
        return not swap.old if (swap := self.swap) else (self._old.version() or (1,))[0] == 0

    def publish(self, record: Json | None = None) -> None:
        """Move the result into place. A `record` lets a job recognise a plain file later."""
        result, target = self.result, self.target
        plain = not result.is_folder()
        self.check()
        with writing(target):
            if target.fs is None:
                result.flush()
                if record and plain:  # A rename keeps size and time, so the receipt can go first.
                    self._sign(record, result)
                if other := sidecar_of(result):
                    other.flush()
                    if not target.exists():  # It says that both files are whole.
                        self._old.write(b"")
                if target.is_folder() or (target.exists() and (other or not plain)):
                    self._old.remove()
                    os.rename(target.path, self._old.path)
            elif self.swap is None:
                # If copying is not allowed, find that out while the old result is whole.
                target.fs.cp_file((self.folder / "token.json").path, (self.folder / "trial").path)
                swap = Swap(result.path, list(target.files()), list(result.files()), record)
                self.keep_note("swap", asdict(swap))
        self.put_in_place()

    def merge(self) -> bool:
        """If the result is an append, add it to the target."""
        if (merge := Merge.of(self.result)) is not None:
            with writing(self.target):
                merge.carry_out(self.result, self.target, self.folder / "undo", self.check)
        return merge is not None

    def put_in_place(self) -> None:
        """The part of publishing that can be repeated until it succeeds."""
        with writing(self.target):
            if swap := self.swap:
                return self._copy(swap)
            # Without the target nothing opens, so its sidecar goes first.
            ours, theirs = sidecar_of(self.result), sidecar_of(self.target)
            if ours and theirs and ours.exists():
                os.replace(ours.path, theirs.path)
            for note in stale_notes(self.target):
                note.remove_file()
            os.replace(self.result.path, self.target.path)
            for folder in Path(self.target.path).parents:  # Any of them may be new.
                with suppress(PermissionError):
                    flush(str(folder))

    def _copy(self, swap: Swap) -> None:
        result = replace(self.target, path=swap.staged)
        if whole := swap.is_whole(result):
            swap.carry_out(result, self.target, self.check)
            if swap.record and swap.new == ONE_OBJECT:
                self._sign(swap.record, self.target)
        for name in "token", "swap":  # Nothing here is of use any more.
            self.drop_note(name)
        if not whole:
            raise FileError(
                f"A write to {self.target} failed midway, and files of its staged result have "
                "been deleted since. Remove what is left at the target, and write it again."
            )

    def _sign(self, record: Json, file: Location) -> None:
        _receipt(self.target).replace_with(
            json.dumps({**record, "file": file.files()[""]}).encode()
        )


@contextmanager
def staged(target: Location, token: str | None = None) -> Iterator[Stage]:
    """Hold the target's work folder. Work under the same `token` survives failure and is reused."""
    if target.fs is None:
        target = Location(os.path.realpath(target.path))
    folder = work_folder(target)
    run = (token or fresh_identity()) if target.fs else ""
    try:
        with lease(folder, target, LEASE_SECONDS) if target.fs else lock(folder, target) as check:
            stage = _taken_up(Stage(target, check, run), token)
            try:
                yield stage
            except BaseException as error:
                # Bad data or options must be changed, which voids the work anyway.
                if token is None or isinstance(error, DataError | OptionError | ChangedError):
                    with suppress(FileError):  # The first error is the one that tells the cause.
                        _clear(stage)
                raise
            _clear(stage)
    except WriteFailure as failure:
        again = "run the job again to carry on" if token else "try again"
        raise FileError(f"Cannot write {target}: {failure}. Mend that and {again}.") from None


def _taken_up(stage: Stage, token: str | None) -> Stage:
    """Finish what a failed run had begun to publish, and drop work that is not this run's."""
    if stage.folder.exists():
        if token is not None and stage.note("token") == token:
            return stage  # The same job publishes by itself what it had begun to.
        if stage.holds_last_copy:
            stage = replace(stage, recovered=stage.had_no_target)
            stage.put_in_place()
        _clear(stage)
    stage = replace(stage, fresh_files={})
    stage.keep_note("token", token)
    return stage


def _clear(stage: Stage) -> None:
    """The token goes first, so that half-cleared work is never taken up again."""
    stage.check()
    if not stage.holds_last_copy:
        stage.drop_note("token")
        stage.folder.remove()
