"""What the encoder of a piece is asked for, and what it answers. Neither needs compiled code."""

from __future__ import annotations

from dataclasses import dataclass

from streampca.kernels.buffers import Array
from streampca.options import Count


@dataclass(frozen=True)
class Request:
    bound: Array
    """With the piece's axes: one number, or one for each feature along a single axis."""
    feature_axes: tuple[int, ...] | None = None
    count: Count = None
    vectors: Array | None = None
    """(k, features) in the data's units: the directions to use."""
    hurried: bool = False
    """Whether it is one of many pieces, which makes the last few percent not worth their time."""


@dataclass(frozen=True)
class Encoded:
    """A piece's bytes, and the errors that were measured on decoding them."""

    content: bytes
    components: int = 0
    max_error: float = 0.0
    squared_error: float = 0.0
