"""The feature space of some data: which labelled values make up the columns of the matrix."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.options import SplitOptions, suggest

Dims = tuple[Any, ...]


@dataclass(frozen=True)
class Part:
    """One variable's share of the features."""

    name: Any
    dims: Dims
    """All of its dimensions, in the data's order."""
    feature_dims: Dims
    shape: tuple[int, ...]
    """Along `feature_dims`."""
    attrs: dict[Any, Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Space:
    """Variables side by side, each flattened in C order."""

    parts: tuple[Part, ...]
    sample_dims: Dims
    coords: dict[Any, xr.Variable] = field(default_factory=dict)
    """Every coordinate that does not vary with the samples."""
    attrs: dict[Any, Any] = field(default_factory=dict)
    several: bool = False
    """Whether results are Datasets."""

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def feature_dims(self) -> Dims:
        return tuple(dict.fromkeys(dim for part in self.parts for dim in part.feature_dims))

    def pieces(self, flat: Array) -> list[Array]:
        """(…, m) as one array (…, *shape) per variable."""
        pieces = np.split(flat, np.cumsum([part.size for part in self.parts])[:-1], axis=-1)
        return [
            x.reshape(*flat.shape[:-1], *p.shape) for x, p in zip(pieces, self.parts, strict=True)
        ]

    def label(self, flat: Array, lead: dict[Any, Any] | None = None, units: bool = True) -> Any:
        """(…, m) as a read-only xarray object. `lead` labels the leading axes."""
        lead, variables = lead or {}, {}
        for part, values in zip(self.parts, self.pieces(flat), strict=True):
            values = values.view()
            values.flags.writeable = False
            variables[part.name] = (
                (*lead, *part.feature_dims),
                values,
                part.attrs if units else {},
            )
        dataset = xr.Dataset(variables, {**self.coords, **lead})
        return dataset if self.several else dataset[self.parts[0].name]

    def name(self, column: int) -> str:
        """A feature in words, such as "band=104"."""
        for part in self.parts:
            if column < part.size:
                break
            column -= part.size
        place = spell(part.feature_dims, np.unravel_index(column, part.shape), self.coords)
        return f"{part.name} {place}".strip() if self.several else place


def spell(dims: Dims, index: Sequence[Any], coords: Any) -> str:
    def label(dim: Hashable, at: int) -> Any:
        value = coords[dim].values[at] if dim in coords else at
        return np.datetime_as_string(value, "auto") if isinstance(value, np.datetime64) else value

    return ", ".join(f"{dim}={label(dim, at)!s}" for dim, at in zip(dims, index, strict=True))


def named_dims(given: Sequence[Any], dims: Dims, option: str, coords: Any = ()) -> Dims:
    """Dimensions from names, axis numbers, or names of 1-D coordinates."""
    found = []
    for name in given:
        if name in dims:
            found.append(name)
        elif isinstance(name, int) and -len(dims) <= name < len(dims):
            found.append(dims[name])
        elif name in coords and len(along := coords[name].dims) == 1 and along[0] in dims:
            found.append(along[0])
        else:
            raise OptionError(
                f"{option}: there is no dimension {name!r} here. {suggest(name, dims)}"
            )
    return tuple(found)


def _advice(dims: Dims) -> str:
    """An example is given only where the names make it likely to be the right one."""
    for option, words in (
        ("feature_dims", ("band", "wavelength", "channel", "energy")),
        ("sample_dims", ("time", "date", "frame")),
    ):
        if dim := next((dim for dim in dims if str(dim).lower().startswith(words)), None):
            return f"Say which are which, for example with {option}={dim!r}."
    return "Name those that count samples as sample_dims, or the others as feature_dims."


def _sample_dims(variables: dict[Any, xr.Variable], options: SplitOptions, plain: bool) -> Dims:
    widest = max(variables.values(), key=lambda variable: variable.ndim).dims
    dims = tuple(dict.fromkeys((*widest, *(d for v in variables.values() for d in v.dims))))
    samples, features = (
        None if given is None else named_dims(given, dims, option)
        for option, given in (
            ("sample_dims", options.sample_dims),
            ("feature_dims", options.feature_dims),
        )
    )
    if (
        samples is not None
        and features is not None
        and sorted(map(str, samples + features)) != sorted(map(str, dims))
    ):
        raise OptionError(
            f"sample_dims and feature_dims must name each of {dims} once. Give only one of them."
        )
    if samples is None and features is None:
        if "feature" in dims and len(dims) > 1:
            features = ("feature",)
        elif len(dims) == 2 or (plain and len(dims) > 2):
            features = dims[-1:]
        elif len(dims) == 1 and len(variables) > 1:
            features = ()
        elif len(dims) < 2:
            raise DataError(
                "The data has one dimension; PCA needs samples and features. Reshape it to 2-D."
            )
        else:
            raise OptionError(f"The data has the dimensions {dims}. {_advice(dims)}")
    chosen = tuple(d for d in widest if d not in features) if samples is None else samples  # type: ignore[operator]
    if not chosen:
        raise OptionError(f"None of the dimensions {dims} is left for the samples.")
    return tuple(dim for dim in dims if dim in chosen)


def as_array(given: Any, remedy: str) -> Array:
    """Numbers in memory, with their mask. numpy would index any other object without end."""
    item, masked = given, False
    while isinstance(item, list | tuple) and item:
        item = item[0]
        masked |= np.ma.isMaskedArray(item)
    protocols = ("__array__", "__array_interface__", "__array_struct__")
    known = isinstance(item, Sequence | Number | None) or any(hasattr(item, x) for x in protocols)
    if not known:
        raise DataError(f"A {type(item).__name__} is not data. {remedy}")
    try:
        values = np.ma.asarray(given) if masked else np.asanyarray(given)
    except ValueError:
        raise DataError("The rows of the data differ in length. Pad them with NaN.") from None
    return values if np.ma.is_masked(values) else np.asarray(values)


def check_numbers(name: Any, dtype: Any) -> None:
    if dtype.kind == "c":
        raise DataError(
            f"{name} is complex. Give its real and imaginary parts as separate features."
        )
    if dtype.kind not in "biuf":
        raise DataError(
            f"{name} holds text or other {dtype} values, not numbers. Convert or drop them."
        )


def find_space(
    dataset: xr.Dataset, options: SplitOptions, several: bool, plain: bool = False
) -> Space:
    """Split the data into samples and features."""
    variables = {name: dataset.variables[name] for name in dataset.data_vars}
    if several:
        variables = {n: v for n, v in variables.items() if v.ndim and v.dtype.kind in "biufc"}
    if not variables:
        raise DataError("The data has no variable of numbers.")
    samples = _sample_dims(variables, options, plain)
    parts = []
    for name, variable in variables.items():
        dims = tuple(dim for dim in variable.dims if dim not in samples)
        if set(samples) <= set(variable.dims) and (dims or not options.feature_dims):
            check_numbers(name if several else "The data", variable.dtype)
            shape = tuple(variable.sizes[dim] for dim in dims)
            parts.append(Part(name, variable.dims, dims, shape, dict(variable.attrs)))
    if not parts:
        raise OptionError(f"No variable has all of the sample dimensions {samples}.")
    if not sum(part.size for part in parts):
        raise DataError("The data has no features.")
    coords = {
        name: variable.compute() if variable.chunks else variable
        for name in dataset.coords
        if not set((variable := dataset.variables[name]).dims) & set(samples)
    }
    return Space(tuple(parts), samples, coords, dict(dataset.attrs), several)


def same_units(a: Any, b: Any) -> bool:
    """Whether two declared units agree. An undeclared one agrees with any."""
    return not a or not b or "".join(str(a).lower().split()) == "".join(str(b).lower().split())
