"""Whether files or scenes are more samples of one thing, and not the same samples again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.grid import Box, longest
from streampca.engine.source import Source, source_of
from streampca.errors import DataError
from streampca.io.contents import Contents, Field, same_values
from streampca.kernels.buffers import Array, dense
from streampca.layout.data import UNNAMED
from streampca.layout.geography import holds_dates, is_level
from streampca.layout.space import Space

_SKETCH = 1024
"""How many of a sample's values are compared."""
_ALIKE = 1e-4
"""Values are the same within this share of their range, since each file may pack them anew."""


def _computed(array: da.Array, region: Box) -> Array:
    return np.asarray(array[region])


def _contents_of(name: str, dataset: xr.Dataset) -> Contents:
    def field_of(variable: xr.Variable) -> Field:
        values = source_of(variable.data) if variable.chunks else np.asarray(variable.values)
        if isinstance(values, da.Array):
            values = Source(values.shape, values.dtype, values.chunks, partial(_computed, values))
        return Field(tuple(map(str, variable.dims)), values, dict(variable.attrs))

    variables, coords = (
        {str(key): field_of(dataset.variables[key]) for key in keys}
        for keys in (dataset.data_vars, dataset.coords)
    )
    return Contents(name, variables, coords)


def _read(stored: Field, dim: str, rows: slice) -> Array:
    """Some positions along `dim`, which may be a scalar coordinate and then stands for all."""
    axes = zip(stored.dims, stored.values.shape, strict=True)
    box = tuple(rows if name == dim else slice(0, length) for name, length in axes)
    return np.asarray(dense(stored.source.read(box)))


@dataclass
class _Run:
    """One file's samples along a dimension, read only as far as comparing them takes."""

    contents: Contents
    labels: Field
    dim: str
    sketches: dict[Hashable, Array] = field(default_factory=dict)

    @property
    def length(self) -> int:
        return self.labels.values.shape[0] if self.labels.dims else 1

    def _labels(self, start: int, stop: int) -> Array:
        return _read(self.labels, self.dim, slice(start, stop)).ravel()

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self._labels(0, self.length))

    @cached_property
    def ends(self) -> pd.Index:
        """The first and the last label. A table's are read without the rows between."""
        if self.labels.loaded or self.length <= longest(self.labels.source.chunks[0]):
            return self.index[[0, -1]]
        return pd.Index([*self._labels(0, 1), *self._labels(self.length - 1, self.length)])

    def sketch(self, label: Hashable) -> Array:
        """Values from all over the last sample with this label, of each variable."""
        if label not in self.sketches:
            last = label == self.ends[1]
            at = self.length - 1 if last else int(np.flatnonzero(self.index == label)[-1])
            fields = self.contents.variables.values()
            along = [f for f in fields if self.dim in f.dims] or fields
            parts = (_read(each, self.dim, slice(at, at + 1)).ravel() for each in along)
            numbers = (x for x in parts if x.dtype.kind in "biuf")
            # Sorted, the same dates are recognised on a grid that was flipped or turned.
            ordered = map(np.sort, numbers) if holds_dates(self.labels.values) else numbers
            self.sketches[label] = np.concatenate(
                [[], *(x[:: len(x) // _SKETCH | 1] for x in ordered)]
            )
        return self.sketches[label]


def _alike(a: Array, b: Array) -> bool:
    """Samples without any variation are no evidence: two dry days are not one."""
    known = a[np.isfinite(a)]
    if a.shape != b.shape or not len(known) or not (span := np.ptp(known)):
        return False
    # The columns of a table may differ in size by far more than rounding.
    slack = _ALIKE * (span if len(known) > 64 else np.minimum(np.abs(np.nan_to_num(a)), span))
    return bool(((np.abs(a - b) <= slack) | (np.isnan(a) & np.isnan(b))).all())


def _runs(parts: Sequence[Contents], dims: Sequence[str]) -> list[_Run]:
    """Along the dates of the samples or, without any, along the first dimension with labels."""
    coords = parts[0].coords
    along = [name for name, f in coords.items() if len(f.dims) == 1 and f.dims[0] in dims]
    scalars = [name for name, each in coords.items() if not each.dims]
    dated = [name for name in along + scalars if holds_dates(coords[name].values)]
    if (name := next(iter(dated + [dim for dim in dims if dim in along]), None)) is None:
        return []
    shared = [(part, part.coords[name]) for part in parts if name in part.coords]
    runs = [_Run(part, x, x.dims[0] if x.dims else name) for part, x in shared if len(x.dims) < 2]
    return [run for run in runs if run.length and run.ends.notna().all()]


def _holders(runs: list[_Run]) -> dict[Hashable, list[_Run]]:
    """The runs that hold each of some labels. Where two overlap, one holds an end of the other."""
    holders = defaultdict(list)
    try:
        ends = pd.Index(list({end for run in runs for end in run.ends})).sort_values()
        spans = [ends[ends.slice_indexer(run.ends.min(), run.ends.max())] for run in runs]
    except TypeError:  # Dates of different calendars are not the same dates.
        return {}
    for run, within in zip(runs, spans, strict=True):
        # A few tell: forecasts for overlapping days would otherwise all be read.
        for label in dict.fromkeys([*within[:2], *within[-2:]]):
            if label in run.ends or label in run.index:
                holders[label].append(run)
    return {label: found for label, found in holders.items() if len(found) > 1}


def refuse_repeats(parts: Sequence[Contents], sample_dims: Sequence[str]) -> None:
    """Members of an ensemble share their dates too, and may share their first values."""
    for label, runs in _holders(_runs(parts, sample_dims)).items():
        # In the order of their sums, runs with the same values are neighbours.
        sums = [np.nansum(run.sketch(label)) for run in runs]
        for a, b in pairwise(runs[place] for place in np.argsort(sums, kind="stable")):
            if not _alike(a.sketch(label), b.sketch(label)):
                continue
            shared = a.index[a.index.isin(b.index)]
            if _alike(a.sketch(middle := shared[len(shared) // 2]), b.sketch(middle)):
                span = f"{shared[0]} to {shared[-1]}" if len(shared) > 1 else middle
                raise DataError(
                    f"{a.contents.name} and {b.contents.name} hold the same values for {span}, "
                    "which would count twice. Leave one out, or open each with a `select` that "
                    "leaves no overlap and give those as a list."
                )


def refuse_other_meanings(first: Contents, other: Contents) -> None:
    """Variables in the same place may still say that they are other quantities or other bands."""
    for name, ours in first.variables.items():
        theirs = other.variables.get(name) or next(iter(other.variables.values()))
        a, b = (each.attrs.get("standard_name") for each in (ours, theirs))
        if a and b and a != b:
            raise DataError(
                f"{first.name} holds {a} and {other.name} holds {b}. To analyse them side by "
                "side, give them different names, and give xarray.merge of both."
            )
        a, b = (each.attrs.get("long_name") for each in (ours, theirs))
        if isinstance(a, tuple) and isinstance(b, tuple) and a != b and set(a) == set(b):
            raise DataError(
                f"{other.name} has the bands {b}, and {first.name} has them as {a}. Put them in "
                "one order."
            )


def refuse_other_levels(first: Contents, other: Contents) -> None:
    """Files that each hold one height or one band are features of the same samples."""
    for name, label in first.coords.items():
        theirs = other.coords.get(name)
        single = theirs is not None and not label.dims and not theirs.dims
        if single and is_level(name, label.attrs) and not same_values(label, theirs):
            raise DataError(
                f"{other.name} has another {name!r} than {first.name}, so it is not just more "
                f"samples. Stack the files with concat_dim={name!r}, or take one {name}."
            )


def _refuse_other_variables(first: Contents, other: Contents, sample_dims: Sequence[str]) -> None:
    """Arrays of other names are other quantities, unless they are undated and differ in size."""
    refuse_other_meanings(first, other)
    if len(first.variables) != 1 or len(other.variables) != 1:
        return  # Datasets are matched by name.
    ((ours, a),), ((theirs, b),) = first.variables.items(), other.variables.items()
    agreed = all("standard_name" in each.attrs for each in (a, b))
    if ours == theirs or UNNAMED in (ours, theirs) or agreed:
        return
    dated = any(holds_dates(each.values) for each in first.coords.values())
    if dated or all(first.sizes.get(dim) == other.sizes.get(dim) for dim in sample_dims):
        raise DataError(
            f"{first.name} holds the variable {ours!r} and {other.name} holds {theirs!r}. To "
            "analyse them side by side, give xarray.merge of both. If they are more samples of "
            "one quantity, open them and give them one name."
        )


def refuse_pooling(scenes: Mapping[str, xr.Dataset], space: Space) -> None:
    """Scenes that share their features may still be other things, or the same samples again."""
    parts = [_contents_of(name, dataset) for name, dataset in scenes.items()]
    sample_dims = list(map(str, space.sample_dims))
    if space.size == 1 and set(space.feature_dims) - {"feature"}:
        raise DataError(
            f"{parts[0].name} and the others each hold one feature. If they are bands of the same "
            f"samples, join them with concat_dim={space.feature_dims[0]!r}."
        )
    for other in parts[1:]:
        _refuse_other_variables(parts[0], other, sample_dims)
        refuse_other_levels(parts[0], other)
    refuse_repeats(parts, sample_dims)
