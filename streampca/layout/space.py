"""The feature space of some data: which labelled values make up the columns of the matrix."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number

import numpy as np
import xarray as xr

from streampca.engine.matrix import Axes
from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.layout.data import Data, Labelled, Variables
from streampca.layout.geography import Attributes
from streampca.options import SplitOptions, suggest

Dims = tuple[Hashable, ...]


@dataclass(frozen=True)
class Part:
    """One variable's share of the features."""

    name: Hashable
    dims: Dims
    """All of its dimensions, in the data's order."""
    feature_dims: Dims
    shape: tuple[int, ...]
    """Along `feature_dims`."""
    attrs: Attributes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axes(self, sample_dims: Dims) -> Axes:
        return Axes.of(self.dims, sample_dims, self.feature_dims)


@dataclass(frozen=True)
class Space:
    """Variables side by side, each flattened in C order."""

    parts: tuple[Part, ...]
    sample_dims: Dims
    coords: Variables = field(default_factory=dict)
    """Every coordinate that does not vary with the samples."""
    attrs: Attributes = field(default_factory=dict)
    several: bool = False
    """Whether results are Datasets."""
    label_columns: tuple[str, ...] = ()
    """Of a table: the columns that label its samples, and so are no features in other tables."""

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def feature_dims(self) -> Dims:
        return tuple(dict.fromkeys(dim for part in self.parts for dim in part.feature_dims))

    def sample_sizes(self, dataset: xr.Dataset) -> dict[Hashable, int]:
        return {dim: dataset.sizes[dim] for dim in self.sample_dims}

    def sample_coords(self, dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
        """Every coordinate that does not vary with the features."""
        labels = {name: dataset.variables[name] for name in dataset.coords}
        return {name: x for name, x in labels.items() if not set(self.feature_dims) & set(x.dims)}

    def pieces(self, flat: Array) -> list[Array]:
        """(…, m) as one array (…, *shape) per variable."""
        pieces = np.split(flat, np.cumsum([part.size for part in self.parts])[:-1], axis=-1)
        return [
            x.reshape(*flat.shape[:-1], *p.shape) for x, p in zip(pieces, self.parts, strict=True)
        ]

    def label(
        self, flat: Array, lead: Mapping[Hashable, Array] | None = None, units: bool = True
    ) -> Labelled:
        """(…, m) as a read-only xarray object. `lead` labels the leading axes."""
        lead, variables = lead or {}, {}
        for part, values in zip(self.parts, self.pieces(flat), strict=True):
            values = values.view()
            values.flags.writeable = False
            attrs = part.attrs if units else {}
            variables[part.name] = ((*lead, *part.feature_dims), values, attrs)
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


def spell(dims: Dims, index: Sequence[int | np.integer], coords: Mapping) -> str:
    """A place in words, such as "y=7, x=31"."""

    def label(dim: Hashable, at: int | np.integer) -> object:
        value = coords[dim].values[at] if dim in coords else at
        if isinstance(value, np.floating):
            return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.10g}"
        return np.datetime_as_string(value, "auto") if isinstance(value, np.datetime64) else value

    return ", ".join(f"{dim}={label(dim, at)!s}" for dim, at in zip(dims, index, strict=True))


def named_dims(
    given: Sequence[Hashable], dims: Dims, option: str, coords: Mapping | None = None
) -> Dims:
    """Dimensions from names, axis numbers, or names of 1-D coordinates."""
    found = []
    for name in given:
        if name in dims:
            found.append(name)
        elif isinstance(name, int) and -len(dims) <= name < len(dims):
            found.append(dims[name])
        elif (
            coords and name in coords and len(along := coords[name].dims) == 1 and along[0] in dims
        ):
            found.append(along[0])
        else:
            raise OptionError(
                f"{option}: there is no dimension {name!r} here. {suggest(name, dims)}"
            )
    return tuple(found)


def coordinate(dataset: xr.Dataset, name: str, option: str) -> xr.DataArray:
    """A coordinate, a part of one such as "time.month", or a variable that is no feature."""
    try:
        return dataset[name]
    except (KeyError, AttributeError):
        stem = name.partition(".")[0]
        cause = suggest(name, dataset.coords)
        if stem != name and stem in dataset.coords:
            cause = (
                f"{stem!r} holds no dates, or dates have no such part. Convert it to dates first."
            )
        raise OptionError(f"{option}: the data has no coordinate {name!r}. {cause}") from None


def _advice(dims: Dims) -> str:
    """An example is given only where the names make it likely to be the right one."""
    for option, words in (
        ("feature_dims", ("band", "wavelength", "channel", "energy")),
        ("sample_dims", ("time", "date", "frame")),
    ):
        if dim := next((dim for dim in dims if str(dim).lower().startswith(words)), None):
            return f"Say which are which, for example with {option}={dim!r}."
    return "Name those that count samples as sample_dims, or the others as feature_dims."


def _usual_feature_dims(dims: Dims, variables: int, plain: bool) -> Dims:
    """Where the user names none, and the data leaves no doubt."""
    if "feature" in dims and len(dims) > 1:
        return ("feature",)
    if len(dims) == 2 or (plain and len(dims) > 2):
        return dims[-1:]
    if len(dims) == 1 and variables > 1:
        return ()  # Each variable is one feature.
    if len(dims) < 2:
        raise DataError(
            "The data has one dimension; PCA needs samples and features. Reshape it to 2-D."
        )
    raise OptionError(f"The data has the dimensions {dims}. {_advice(dims)}")


def _sample_dims(variables: Variables, options: SplitOptions, plain: bool) -> Dims:
    widest = max(variables.values(), key=lambda variable: variable.ndim).dims
    dims = tuple(dict.fromkeys((*widest, *(d for v in variables.values() for d in v.dims))))
    samples = features = None
    if options.sample_dims is not None:
        samples = named_dims(options.sample_dims, dims, "sample_dims")
    if options.feature_dims is not None:
        features = named_dims(options.feature_dims, dims, "feature_dims")
    if samples is None:
        if features is None:
            features = _usual_feature_dims(dims, len(variables), plain)
        samples = tuple(dim for dim in widest if dim not in features)
    elif features is not None and sorted(map(str, samples + features)) != sorted(map(str, dims)):
        raise OptionError(
            f"sample_dims and feature_dims must name each of {dims} once. Give only one of them."
        )
    if not samples:
        raise OptionError(f"None of the dimensions {dims} is left for the samples.")
    return tuple(dim for dim in dims if dim in samples)


def as_array(given: object, remedy: str) -> Array:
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


def check_numbers(name: Hashable, dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise DataError(
            f"{name} is complex. Give its real and imaginary parts as separate features."
        )
    if dtype.kind not in "biuf":
        raise DataError(
            f"{name} holds text or other {dtype} values, not numbers. Convert or drop them."
        )


def find_space(data: Data, options: SplitOptions) -> Space:
    """Split the data into samples and features."""
    dataset, several = data.dataset, data.several
    variables = {name: dataset.variables[name] for name in dataset.data_vars}
    if several:
        variables = {n: v for n, v in variables.items() if v.ndim and v.dtype.kind in "biufc"}
    if not variables:
        raise DataError("The data has no variable of numbers.")
    samples = _sample_dims(variables, options, data.plain)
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
    is_table = not several and "feature" in coords
    names = (str(name) for name in dataset.coords if is_table and name not in coords)
    labels = tuple(name for name in names if name not in dataset.indexes.get("feature", ()))
    return Space(tuple(parts), samples, coords, dict(dataset.attrs), several, labels)


def same_units(a: object, b: object) -> bool:
    """Whether two declared units agree. An undeclared one agrees with any."""
    return not a or not b or "".join(str(a).lower().split()) == "".join(str(b).lower().split())
