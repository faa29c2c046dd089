"""A chunk is a list of pieces: boxes that were each written at once.

A later write adds a piece, so decoded values are never encoded again and errors cannot add up.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import google_crc32c
import numpy as np

from streampca.codec import encoder, piece
from streampca.codec.fields import Damage, Fields, blob, numbers
from streampca.codec.history import MOST_DEPTH, Earlier
from streampca.codec.request import Encoded, Request
from streampca.engine.grid import Box, extent
from streampca.errors import FileError
from streampca.io.marks import FORMAT
from streampca.kernels.buffers import Array

_FIRST_VERSION = 2
_LEAST_SECTION = 256
"""Slices of fewer values have no patterns that are worth recalling."""


class Piece(NamedTuple):
    box: Box
    after: int | None
    """The axis along which it may be predicted from the values before it."""
    content: bytes | memoryview

    def lies_in(self, box: Box) -> bool:
        return all(
            b.start <= a.start and a.stop <= b.stop for a, b in zip(self.box, box, strict=True)
        )


def _earlier(values: Array, box: Box, axis: int | None) -> Earlier | None:
    if axis is None:
        return None
    before = slice(max(box[axis].start - MOST_DEPTH, 0), box[axis].start)
    return Earlier(axis, values[*box[:axis], before, *box[axis + 1 :]])


@dataclass(frozen=True)
class Chunk:
    shape: tuple[int, ...]
    dtype: np.dtype
    """In this machine's byte order."""
    fill: object
    """The value wherever no piece lies."""
    pieces: tuple[Piece, ...] = ()

    def read(self, content: bytes) -> Chunk:
        """With the pieces that `content` holds."""
        body, checksum = content[:-4], int.from_bytes(content[-4:], "little")
        if not body or google_crc32c.value(body) != checksum:
            raise Damage("its checksum is wrong")
        fields, pieces = Fields(body), []
        if (version := fields.number(127, _FIRST_VERSION)) > FORMAT:
            raise FileError(
                f"A chunk has format version {version}; this streampca reads versions up to "
                f"{FORMAT}. Upgrade streampca."
            )
        while not fields.ended:
            starts = [fields.number(n - 1) for n in self.shape]
            box = tuple(
                slice(x, fields.number(n, x + 1)) for x, n in zip(starts, self.shape, strict=True)
            )
            after = fields.number(len(box))
            pieces.append(Piece(box, after - 1 if after else None, fields.blob()))
        return replace(self, pieces=tuple(pieces))

    def written(self) -> bytes:
        parts = [numbers(FORMAT)]
        for box, after, content in self.pieces:
            corners = numbers(*(x.start for x in box), *(x.stop for x in box))
            parts += [corners, numbers(0 if after is None else after + 1), blob(bytes(content))]
        body = b"".join(parts)
        return body + google_crc32c.value(body).to_bytes(4, "little")

    def values(self, least: tuple[int, ...]) -> Array:
        """From the chunk's first corner, and at least so far."""
        reach = np.max([least, *([x.stop for x in each.box] for each in self.pieces)], axis=0)
        shape, pieces = tuple(reach.tolist()), self.pieces
        if len(pieces) == 1 and extent(pieces[0].box) == shape and pieces[0].after is None:
            return piece.decode(pieces[0].content, shape, self.dtype, None)
        values = np.full(shape, self.fill, self.dtype)
        for box, after, content in pieces:
            values[box] = piece.decode(
                content, extent(box), self.dtype, _earlier(values, box, after)
            )
        return values

    def _continued_along(self, box: Box) -> int | None:
        """The axis along which `box` begins where a piece with the same section ends."""
        for axis, length in enumerate(extent(box)):
            if length > MOST_DEPTH or np.prod(extent(box)) < length * _LEAST_SECTION:
                continue
            for other, _, _ in self.pieces:
                beside = (*other[:axis], box[axis], *other[axis + 1 :])
                if other[axis].stop == box[axis].start and beside == box:
                    return axis
        return None

    def with_values(self, box: Box, values: Array, request: Request) -> tuple[Chunk, Encoded]:
        """Pieces that the new one hides are dropped, unless a later one is predicted from them."""
        kept, needed = list[Piece](), False
        for each in reversed(self.pieces):
            if needed or not each.lies_in(box):
                kept.insert(0, each)
                needed = needed or each.after is not None
        rest = replace(self, pieces=tuple(kept))
        after, earlier = rest._continued_along(box), None
        if after is not None:
            earlier = _earlier(rest.values(tuple(x.stop for x in box)), box, after)
        encoded = encoder.encode(values.astype(self.dtype, copy=False), request, earlier)
        return replace(self, pieces=(*kept, Piece(box, after, encoded.content))), encoded
