"""How long a netCDF-3 file must be. Its library reads zeros past the end of one that is shorter."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import BinaryIO

from streampca.errors import FileError

_ITEM_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)
"""By the number of the type."""


def _padded(size: int) -> int:
    return size + -size % 4


@dataclass(frozen=True)
class _Header:
    """Reads the fields in turn. Version 5 has longer counts, and 2 and 5 longer offsets."""

    file: BinaryIO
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


def _needed_bytes(header: _Header) -> int:
    records, lengths = header.count(), []
    for _ in header.entries():
        header.skip_values()
        lengths.append(header.count())
    header.skip_attributes()
    ends, record_ends, record_sizes = [0], [], []
    for _ in header.entries():
        header.skip_values()
        shape = [lengths[header.count()] for _ in range(header.count())]
        header.skip_attributes()
        size = _ITEM_BYTES[header.number(4)] * math.prod(filter(None, shape))
        header.count()  # The size again, but it overflows for large variables.
        end = header.number(4 if header.version == 1 else 8) + size
        if shape[:1] == [0]:  # The record dimension has the length 0 here.
            record_ends.append(end)
            record_sizes.append(size)
        else:
            ends.append(end)
    step = sum(map(_padded, record_sizes)) if len(record_sizes) > 1 else sum(record_sizes)
    return max(ends + [end + (records - 1) * step for end in record_ends if records])


def check_length(path: str) -> None:
    with open(path, "rb") as file:
        needed = _needed_bytes(_Header(file, file.read(4)[3]))
    if (size := os.path.getsize(path)) < needed:
        raise FileError(f"{path} is cut short: it has {size:,} of {needed:,} bytes. Copy it again.")
