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
EXACT_TYPE = "arrow_type"
"""The attribute in which a label of Python's numbers keeps the type that its column had."""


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
    aliases: dict[str, str] = field(default_factory=dict)
    """For variables that were asked for by a path: their names here."""

    @property
    def sizes(self) -> dict[str, int]:
        fields = self.variables.values()
        return {d: n for f in fields for d, n in zip(f.dims, f.values.shape, strict=True)}

    def to_dataset(self, wrap: Any = lazy) -> xr.Dataset:
        def variable(f: Field) -> xr.Variable:
            attrs = dict(f.attrs)  # Which coordinates are its own is kept where xarray keeps it.
            own = [
                name for name in str(attrs.pop("coordinates", "")).split() if name in self.coords
            ]
            encoding = {"coordinates": " ".join(own)} if own else None
            return xr.Variable(f.dims, f.values if f.loaded else wrap(f.values), attrs, encoding)

        variables, coords = (
            {k: variable(f) for k, f in x.items()} for x in (self.variables, self.coords)
        )
        return xr.Dataset(variables, coords, self.attrs)


def same_values(a: Field | None, b: Field | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    try:
        if a.dims != b.dims or a.values.shape != b.values.shape:
            return False
        return np.array_equal(a.load(), b.load(), equal_nan=a.values.dtype.kind in "fM")
    except TypeError:  # Dates of two calendars.
        return False


def plain_dims(ndim: int) -> tuple[str, ...]:
    """Names for the axes of an unlabelled array."""
    leading = ("sample",) if ndim == 2 else tuple(f"dim_{axis}" for axis in range(ndim - 1))
    return (*leading, "feature")[:ndim]
