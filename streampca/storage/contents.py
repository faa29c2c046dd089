"""What a file holds, in a form that is cheap to build for thousands of files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.source import lazy
from streampca.kernels.buffers import Array

UNNAMED = "data"
"""The name of an array that has none."""


@dataclass(frozen=True)
class Field:
    """One variable. Its values are a numpy array or a `Source`."""

    dims: tuple[str, ...]
    values: Any
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def loaded(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def load(self) -> Array:
        if self.loaded:
            return self.values
        if 0 in self.values.shape:
            return np.empty(self.values.shape, self.values.dtype)
        whole = self.values.read(tuple(slice(0, n) for n in self.values.shape))
        return np.require(whole, requirements="W")  # A copy, of what is only a map of the file.


@dataclass(frozen=True)
class Contents:
    """The variables of a file, and those that only label them."""

    name: str
    variables: dict[str, Field]
    coords: dict[str, Field] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        fields = self.variables.values()
        return {d: n for f in fields for d, n in zip(f.dims, f.values.shape, strict=True)}

    def to_dataset(self, wrap: Any = lazy) -> xr.Dataset:
        def variable(f: Field) -> xr.Variable:
            return xr.Variable(f.dims, f.values if f.loaded else wrap(f.values), f.attrs)

        variables, coords = (
            {k: variable(f) for k, f in x.items()} for x in (self.variables, self.coords)
        )
        return xr.Dataset(variables, coords, self.attrs)


def plain_dims(ndim: int) -> tuple[str, ...]:
    """Names for the axes of an unlabelled array."""
    leading = ("sample",) if ndim == 2 else tuple(f"dim_{axis}" for axis in range(ndim - 1))
    return (*leading, "feature")[:ndim]
