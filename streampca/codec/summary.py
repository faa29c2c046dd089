"""What a compressed store cost and lost, as measured while it was written."""

from __future__ import annotations

import math
from dataclasses import dataclass

from streampca.io.location import Location
from streampca.io.publish.output import Figures


@dataclass(frozen=True)
class Compression:
    """The result of `compress`."""

    ratio: float
    """The bytes of the values over the bytes of the store, its `zarr.json` files aside."""
    max_error: float
    rmse: float
    n_components: int
    """Under an error bound, the most that any tile uses."""
    lost: int = 0
    """Values that come back as NaN, since the model drops their sample or feature."""


def measured(
    location: Location, raw_bytes: int, figures: list[Figures], k: int | None = None
) -> Compression:
    def values(name: str) -> list[float]:
        return [each.get(name, 0.0) for each in figures]

    stored = sum(
        size for name, (size, _) in location.files().items() if not name.endswith("zarr.json")
    )
    return Compression(
        raw_bytes / max(stored, 1),
        max(values("max_error"), default=0.0),
        math.sqrt(sum(values("squares")) / max(sum(values("values")), 1)),
        int(max(values("max_components"), default=0)) if k is None else k,
        int(sum(values("lost"))),
    )
