"""Putting an append into its store, so that the store opens as it was until the last step.

First the store's root says that only its own copy of the arrays' metadata counts. Then come the
chunks, whose old values stay as they were, then the arrays' metadata, and last the new root.
"""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from streampca.errors import ChangedError, StreamPCAError
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import Json, arrays_metadata, checksum
from streampca.io.publish.locks import Check

NOTE, ROOT = "_append.json", "zarr.json"
"""In a staged result, the first makes it an append: it holds a `Merge`."""


@dataclass(frozen=True)
class Merge:
    before: int
    """The checksum of the arrays' metadata that the append was made for."""
    root_meanwhile: Json
    obsolete: list[str]
    """Files that the new metadata has no use for."""

    @classmethod
    def of(cls, result: Location) -> Merge | None:
        with reading(result):
            content = (result / NOTE).read()
        return None if content is None else cls(**json.loads(content))

    def carry_out(self, result: Location, target: Location, undo: Location, check: Check) -> None:
        """`undo` is a folder for the files that are replaced, which a failure puts back."""
        if checksum(arrays_metadata(target)) != self.before:
            raise ChangedError(f"{target} changed while it was appended to. Append again.")
        names = [name for name in result.files() if name not in (NOTE, ROOT)]
        turns = [[name for name in names if name.endswith(ROOT) == last] for last in (False, True)]
        undo.remove()
        target.for_each(partial(_copy, target, undo), [ROOT, *names])
        try:
            (target / ROOT).replace_with(json.dumps(self.root_meanwhile).encode())
            for turn in (*turns, [ROOT]):
                check()
                target.for_each(partial(_copy, result, target), turn)
        except BaseException:
            with suppress(StreamPCAError):  # What cannot be put back does no harm.
                check()
                (target / ROOT).replace_with(json.dumps(self.root_meanwhile).encode())
            with suppress(StreamPCAError):
                check()
                for name in (*turns[1], *turns[0], ROOT):
                    _put_back(undo, target, name)
            raise
        with suppress(StreamPCAError):
            target.for_each(Location.remove_file, [target / name for name in self.obsolete])


def _copy(source: Location, target: Location, name: str) -> bool:
    """False if there is no such file."""
    with reading(source):
        content = (source / name).read()
    if content is not None:
        (target / name).replace_with(content)
    return content is not None


def _put_back(undo: Location, target: Location, name: str) -> None:
    if not _copy(undo, target, name):
        (target / name).remove_file()
    (target / f"{name}.new").remove_file()
