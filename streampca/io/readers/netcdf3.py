"""Where a netCDF-3 file has its values. Its library reads zeros past the end of a short one."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import IO, NamedTuple

from streampca.errors import FileError

_ITEM_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)
"""By the number of the type."""


def _padded(size: int) -> int:
    return size + -size % 4


@dataclass(frozen=True)
class _Header:
    """Reads the fields in turn. Version 5 has longer counts, and 2 and 5 longer offsets."""

    file: IO[bytes]
    version: int

    def number(self, size: int) -> int:
        if len(content := self.file.read(size)) < size:
            raise EOFError("its header ends early")
        return int.from_bytes(content, "big")

    def count(self) -> int:
        return self.number(8 if self.version == 5 else 4)

    def skip_values(self, item: int = 1) -> None:
        self.file.seek(_padded(self.count() * item), os.SEEK_CUR)

    def entries(self) -> range:
        """A list begins with a tag and its length."""
        self.number(4)
        return range(self.count())

    def skip_attributes(self) -> None:
        for _ in self.entries():
            self.skip_values()
            self.skip_values(_ITEM_BYTES[self.number(4)])


class Place(NamedTuple):
    """Of one variable, in bytes."""

    start: int
    end: int
    step: int = 0
    """From one record to the next, if it has records."""


def places_in(file: IO[bytes]) -> list[Place]:
    """Of each variable in turn. It leaves the file at the end of the header."""
    header = _Header(file, file.read(4)[3])
    records, lengths = header.count(), []
    for _ in header.entries():
        header.skip_values()
        lengths.append(header.count())
    header.skip_attributes()
    found = []
    for _ in header.entries():
        header.skip_values()
        shape = [lengths[header.count()] for _ in range(header.count())]
        header.skip_attributes()
        size = _ITEM_BYTES[header.number(4)] * math.prod(filter(None, shape))
        header.count()  # The size again, but it overflows for large variables.
        start = header.number(4 if header.version == 1 else 8)
        found.append((start, size, shape[:1] == [0]))  # The record dimension has the length 0 here.
    sizes = [size for _, size, recorded in found if recorded]
    step = sum(map(_padded, sizes)) if len(sizes) > 1 else sum(sizes)
    return [
        Place(start, (start + size + (records - 1) * step) * bool(records), step)
        if recorded
        else Place(start, start + size)
        for start, size, recorded in found
    ]


def check_length(path: str) -> None:
    with open(path, "rb") as file:
        needed = max((place.end for place in places_in(file)), default=0)
    if (size := os.path.getsize(path)) < needed:
        raise FileError(f"{path} is cut short: it has {size:,} of {needed:,} bytes. Copy it again.")
