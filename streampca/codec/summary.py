"""What a compressed store cost and lost, as measured while it was written."""

from __future__ import annotations

import math
from dataclasses import dataclass

from streampca.io.location import Location
from streampca.io.publish.output import Figures


@dataclass(frozen=True)
class Compression:
    """What a compressed store cost and lost. Made by `compress`.

    Attributes
    ----------
    ratio : float
        The bytes of the values over the bytes of the store, its `zarr.json` files aside.
        After an append, all these figures are of what was added.
    max_error, rmse : float
        The largest error of any value, and the root of the mean squared error.
    n_components : int
        Under an error bound, the most that any chunk uses. An append does not count them.
    lost : int
        Values that come back as NaN, since the model drops their sample or feature.

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.compress([[8, 6], [-8, -6], [-3, 4]], f"{folder}/exact.zarr", max_error=0).rmse
    0.0
    """

    ratio: float
    max_error: float
    rmse: float
    n_components: int
    lost: int = 0


def measured(
    location: Location, raw_bytes: int, figures: list[Figures], k: int | None = None
) -> Compression:
    """`location` holds the store, unless the figures say by how much an append has grown it."""

    def values(name: str) -> list[float]:
        return [each.get(name, 0.0) for each in figures]

    files = location.files().items()
    stored = sum(size for name, (size, _) in files if not name.endswith("zarr.json"))
    stored = int(sum(values("grown"))) or stored
    return Compression(
        raw_bytes / max(stored, 1),
        max(values("max_error"), default=0.0),
        math.sqrt(sum(values("squares")) / max(sum(values("values")), 1)),
        int(max(values("max_components"), default=0)) if k is None else k,
        int(sum(values("lost"))),
    )
