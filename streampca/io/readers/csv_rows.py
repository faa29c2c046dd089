"""The bytes of a text table: its encoding, and where its rows are."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import charset_normalizer
import fsspec
import numpy as np
import pyarrow as pa

from streampca.errors import DataError
from streampca.io.formats import COMPRESSED
from streampca.io.location import Location
from streampca.io.readers.csv_dialect import Dialect
from streampca.kernels.buffers import Array

_PIECE_BYTES = 2**23
_HEAD_LINES = 300
_SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average):?\W*[,;\t|]", re.IGNORECASE)


def open_text(location: Location, encoding: str = "utf_8") -> IO[bytes]:
    """The file as a stream of UTF-8."""
    file, method = location.open(), COMPRESSED.get(location.suffix)
    if method == "zstd":
        file = pa.input_stream(file, compression=method)
    elif method:
        file = fsspec.compression.compr[method](file, mode="rb")
    if encoding == "utf_8":
        return file
    return pa.transcoding_input_stream(pa.input_stream(file), encoding, "utf_8")


def head_of(location: Location) -> tuple[str, str]:
    """The first whole lines, and the encoding."""
    with open_text(location) as file:
        head = file.read(2**16)
        while (
            (more := file.read(len(head)))
            and max(head.count(b"\n"), head.count(b"\r")) < _HEAD_LINES
            and len(head) < 2**23
        ):
            head += more
    head += more
    sample = head if not more else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) // 2 * 2]
    found = charset_normalizer.from_bytes(
        sample, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if found is None:
        raise DataError(
            f"{location} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
        )
    lines = str(found).lstrip("\ufeff").splitlines(keepends=True)
    return "".join((lines[:-1] if more else lines)[:_HEAD_LINES]), found.encoding


def row_ends(content: bytes, newline: int, dialect: Dialect) -> tuple[Array, list[int]]:
    """Where each row ends, and which rows hold nothing."""
    data = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(data == newline)
    if b'"' in content:
        quotes = np.flatnonzero(data == ord('"'))
        if dialect.escape:
            quotes = quotes[data[quotes - 1] != ord(dialect.escape)]
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
    starts = np.concatenate([[0], ends + 1])[:-1]
    filler = f' \t\r\n"{dialect.delimiter}'.encode()
    is_filler = np.isin(np.arange(256), list(filler))
    # Only rows that begin with two such bytes are looked at whole.
    first, second = data[starts], data[np.minimum(starts + 1, ends)]
    suspects = np.flatnonzero(is_filler[first] & is_filler[second]).tolist()
    return ends + 1, [row for row in suspects if not content[starts[row] : ends[row]].strip(filler)]


@dataclass(frozen=True)
class RowRun:
    """Whole rows between two byte offsets."""

    start: int
    stop: int
    rows: int
    """Those that hold anything."""
    blanks: bool
    """Whether it also has rows that hold nothing."""
    first_line: int


def scan(file: IO[bytes], newline: int, dialect: Dialect, name: str) -> Iterator[RowRun]:
    """Runs of whole rows. A row of totals at the end would dwarf the samples, and is refused."""
    position, line, skip = 0, dialect.skip + 1, dialect.skip
    rest, last = b"", [b"", b""]  # What is left of a row, and the last two that were whole.
    while (fresh := file.read(_PIECE_BYTES)) or rest:
        content = rest + (fresh or bytes([newline]))
        if not position and content.startswith(codecs.BOM_UTF8):
            position, content = 3, content[3:]
        while skip and (end := content.find(newline) + 1):
            position, content, skip = position + end, content[end:], skip - 1
        ends, blank = row_ends(content, newline, dialect)
        if not len(ends) and content and (not fresh or len(content) > 16 * _PIECE_BYTES):
            raise DataError(
                f"{name} has a quote after line {line - 1} that never closes. Close or remove it."
            )
        length = int(ends[-1]) if len(ends) else 0
        if len(ends) > len(blank):
            for row in np.setdiff1d(np.arange(len(ends))[-len(blank) - 2 :], blank)[-2:]:
                last = [last[1], content[ends[row - 1] if row else 0 : ends[row]]]
            stop = position + length - (not fresh)  # Less the newline that was added at the end.
            yield RowRun(position, stop, len(ends) - len(blank), bool(blank), line)
        position, line, rest = position + length, line + len(ends), content[length:]
    before, final = (_SUMMARY.match(row.decode(errors="replace")) for row in last)
    if final and not (before and before[1] == final[1]):
        raise DataError(
            f"The last row of {name} is labelled {final[1]!r}, like a summary of the others. "
            "Remove it or, if it is a sample, rename it."
        )
