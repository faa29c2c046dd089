"""Putting a staged result in its place on an object store, which cannot rename."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from streampca.errors import FileError
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.locks import Check

RECEIPT = "_streampca.json"
"""Marks a folder of Parquet parts as ours and as finished."""
ONE_OBJECT = [""]
"""How `Location.files` lists what is no folder."""


def _turn(name: str) -> int:
    """When a file is copied: values, then the metadata of arrays, then that of the whole."""
    if os.path.basename(name) not in ("zarr.json", RECEIPT):
        return 0
    return 1 if "/" in name else 2


def _path(location: Location, name: str) -> str:
    return f"{location.path}/{name}".rstrip("/")


@dataclass(frozen=True)
class Swap:
    """Recorded before the target is touched, so that a later run can finish it."""

    staged: str
    """The path of the result."""
    old: list[str]
    """The files that the target had."""
    new: list[str]
    """The files of the result."""
    record: Json | None
    """What made it, for a receipt."""

    def accounts_for(self, names: Iterable[str]) -> bool:
        """Whether these files at the target are all the old result's or the new one's."""
        return set(names) <= {*self.old, *self.new}

    def is_whole(self, result: Location) -> bool:
        return set(self.new) <= set(result.files())

    def carry_out(self, result: Location, target: Location, check: Check) -> None:
        """Safe to repeat. What makes anything open is removed first, and put in place last."""
        present = list(target.files())
        if not self.accounts_for(present):
            raise FileError(
                f"{target} holds files that appeared after a write to it failed. Move them away."
            )
        check()
        if not present == self.new == ONE_OBJECT:  # One object replaces another at a stroke.
            for turn in sorted(set(map(_turn, present)), reverse=True):
                paths = [_path(target, name) for name in present if _turn(name) == turn]
                target.for_each(target.fs.rm_file, paths)
        for number, turn in enumerate(sorted(set(map(_turn, self.new)))):
            if number or present:
                check()
            names = [name for name in self.new if _turn(name) == turn]
            sources, copies = ([_path(each, name) for name in names] for each in (result, target))
            target.fs.copy(sources, copies, on_error="raise")
