"""A value that cannot be used, and its place in the matrix."""

from __future__ import annotations

from typing import Literal

import numpy as np

from streampca.kernels.buffers import Array

Fault = Literal["gap", "new gap", "infinity", "weight"]
"""A "new gap" is one in data that a model is applied to. "weight" is a feature's weight of NaN."""


class BadValue(Exception):
    """It knows only positions. `layout.places` turns it into an error with the user's labels."""

    def __init__(self, kind: Fault, sample: int, feature: int, features: int = 1) -> None:
        super().__init__(kind, sample, feature, features)
        self.kind: Fault = kind
        self.sample, self.feature = sample, feature
        self.features = features
        """How many features are known to have such a value."""

    def at(self, sample: int, feature: int | None = None) -> BadValue:
        """The same value, by its position in a larger matrix."""
        feature = self.feature if feature is None else feature
        return BadValue(self.kind, int(sample), int(feature), self.features)


def refuse_infinity(values: Array) -> None:
    infinite = np.isinf(values)
    if infinite.any():
        sample, feature = np.argwhere(infinite)[0]
        raise BadValue("infinity", int(sample), int(feature), int(infinite.any(axis=0).sum()))
