"""What a reader finds in one file. Unlike a Dataset, it is cheap to make by the thousand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from streampca.engine.source import Source, in_memory, lazy
from streampca.kernels.buffers import Array
from streampca.layout.data import NODATA
from streampca.layout.geography import Attributes

EXACT_TYPE = "arrow_type"
"""The attribute in which a label of Python's numbers keeps the type that its column had."""
WRITTEN_NODATA = "written_nodata"
"""The key of `encoding` for the number that has taken the place of gaps, on the way to a file."""


@dataclass(frozen=True)
class Field:
    """One variable."""

    dims: tuple[str, ...]
    values: Array | Source
    attrs: Attributes = field(default_factory=dict)

    @property
    def loaded(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def source(self) -> Source:
        return self.values if isinstance(self.values, Source) else in_memory(self.values)

    def load(self) -> Array:
        if isinstance(self.values, np.ndarray):
            return self.values
        if 0 in self.values.shape:
            return np.empty(self.values.shape, self.values.dtype)
        whole = self.values.read(tuple(slice(0, n) for n in self.values.shape))
        return np.require(whole, requirements="W")  # A copy, of what is only a map of the file.


Members = tuple[dict[str, Field], Attributes]
"""The raw arrays of one group in a file, and its attributes."""


@dataclass(frozen=True)
class Contents:
    """The variables of a file, and those that only label them."""

    name: str
    variables: dict[str, Field]
    coords: dict[str, Field] = field(default_factory=dict)
    attrs: Attributes = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """For variables that were asked for by a path: their names here."""

    @property
    def sizes(self) -> dict[str, int]:
        fields = self.variables.values()
        return {d: n for f in fields for d, n in zip(f.dims, f.values.shape, strict=True)}

    def with_labels(self, names: Iterable[str]) -> Contents:
        """With those of its variables that have these names as labels."""
        labels = {name: self.variables[name] for name in names if name in self.variables}
        variables = {name: each for name, each in self.variables.items() if name not in labels}
        return replace(self, variables=variables, coords=self.coords | labels)

    def to_dataset(self, make_lazy: Callable[[Source], object] = lazy) -> xr.Dataset:
        def variable(each: Field) -> xr.Variable:
            attrs = dict(each.attrs)  # Which coordinates are its own is kept where xarray keeps it.
            own = [
                name for name in str(attrs.pop("coordinates", "")).split() if name in self.coords
            ]
            encoding = {"coordinates": " ".join(own)} if own else {}
            encoding |= {NODATA: attrs.pop(NODATA)} if NODATA in attrs else {}
            values = make_lazy(each.values) if isinstance(each.values, Source) else each.values
            return xr.Variable(each.dims, values, attrs, encoding)

        def variables(fields: Mapping[str, Field]) -> dict[str, xr.Variable]:
            return {name: variable(each) for name, each in fields.items()}

        return xr.Dataset(variables(self.variables), variables(self.coords), self.attrs)


def same_values(a: Field | None, b: Field | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    try:
        if a.dims != b.dims or a.values.shape != b.values.shape:
            return False
        return np.array_equal(a.load(), b.load(), equal_nan=a.values.dtype.kind in "fM")
    except TypeError:  # Dates of two calendars.
        return False
