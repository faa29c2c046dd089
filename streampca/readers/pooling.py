"""Whether files or scenes are more samples of one thing, and not the same samples again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.grid import longest
from streampca.engine.source import InMemory, is_dask, source_of
from streampca.errors import DataError
from streampca.geography import holds_dates, is_level
from streampca.kernels.buffers import Array, dense
from streampca.storage.contents import UNNAMED, Contents, Field, same_values

_SKETCH = 1024
"""How many of a sample's values are compared."""
_ALIKE = 1e-4
"""Values are the same within this share of their range, since each file may pack them anew."""


def contents_of(name: str, dataset: xr.Dataset) -> Contents:
    def field_of(variable: xr.Variable) -> Field:
        values = source_of(variable.data) if variable.chunks else np.asarray(variable.values)
        return Field(tuple(map(str, variable.dims)), values, dict(variable.attrs))

    variables, coords = (
        {str(key): field_of(dataset.variables[key]) for key in keys}
        for keys in (dataset.data_vars, dataset.coords)
    )
    return Contents(name, variables, coords)


def _read(stored: Field, dim: str, rows: slice) -> Array:
    """Some positions along `dim`, which may be a scalar coordinate and then stands for all."""
    values: Any = InMemory(stored.values) if stored.loaded else stored.values
    box = tuple(
        rows if d == dim else slice(0, n) for d, n in zip(stored.dims, values.shape, strict=True)
    )
    return np.asarray(values[box] if is_dask(values) else dense(values.read(box)))


@dataclass
class _Run:
    """One file's samples along a dimension, read only as far as comparing them takes."""

    contents: Contents
    labels: Field
    dim: str
    sketches: dict[Any, Array] = field(default_factory=dict)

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
        if self.labels.loaded or self.length <= longest(self.labels.values.chunks[0]):
            return self.index[[0, -1]]
        return pd.Index([*self._labels(0, 1), *self._labels(self.length - 1, self.length)])

    def sketch(self, label: Any) -> Array:
        """Values from all over the last sample with this label, of each variable."""
        if label not in self.sketches:
            last = label == self.ends[1]
            at = self.length - 1 if last else int(np.flatnonzero(self.index == label)[-1])
            fields = self.contents.variables.values()
            along = [f for f in fields if self.dim in f.dims] or fields
            parts = (_read(each, self.dim, slice(at, at + 1)).ravel() for each in along)
            picked = [x[:: len(x) // _SKETCH | 1] for x in parts if x.dtype.kind in "biuf"]
            self.sketches[label] = np.concatenate([[], *picked])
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


def _meetings(runs: list[_Run]) -> Iterator[tuple[_Run, _Run, Any]]:
    """Pairs that share a label. Where two runs overlap, one holds the other's last label."""
    ending = defaultdict(list)
    for run in runs:
        ending[run.ends[1]].append(run)
    try:
        lasts = pd.Index(list(ending)).sort_values()
        spans = [lasts[lasts.slice_indexer(run.ends.min(), run.ends.max())] for run in runs]
    except TypeError:  # Dates of different calendars are not the same dates.
        return
    for run, within in zip(runs, spans, strict=True):
        # A few tell: forecasts for overlapping days would otherwise all be read.
        for label in dict.fromkeys([*within[:2], *within[-2:]]):
            others = [other for other in ending[label] if other is not run]
            if others and (label == run.ends[1] or label in run.index):
                yield from ((other, run, label) for other in others)


def refuse_repeats(parts: Sequence[Contents], sample_dims: Sequence[str]) -> None:
    """Members of an ensemble share their dates too, and may share their first values."""
    for a, b, label in _meetings(_runs(parts, sample_dims)):
        if _alike(a.sketch(label), b.sketch(label)):
            first = a.index[a.index.isin(b.index)][0]
            if _alike(a.sketch(first), b.sketch(first)):
                span = first if first == label else f"{first} to {label}"
                raise DataError(
                    f"{a.contents.name} and {b.contents.name} hold the same values for {span}, "
                    "which would count twice. Leave one out, or open each with a `select` that "
                    "leaves no overlap and give those as a list."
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


def refuse_other_variables(first: Contents, other: Contents, sample_dims: Sequence[str]) -> None:
    """Arrays of other names are other quantities, unless they are undated and differ in size."""
    if len(first.variables) != 1 or len(other.variables) != 1:
        return  # Datasets are matched by name.
    ((ours, a),), ((theirs, b),) = first.variables.items(), other.variables.items()
    standard = {each.attrs.get("standard_name") for each in (a, b)} - {None}
    agreed = len(standard) == 1 and all("standard_name" in each.attrs for each in (a, b))
    if len(standard) < 2 and (ours == theirs or UNNAMED in (ours, theirs) or agreed):
        return
    dated = any(holds_dates(each.values) for each in first.coords.values())
    alike = all(first.sizes.get(dim) == other.sizes.get(dim) for dim in sample_dims)
    if len(standard) > 1 or dated or alike:
        raise DataError(
            f"{first.name} holds the variable {ours!r} and {other.name} holds {theirs!r}. To "
            "analyse them side by side, give xarray.merge of both. If they are more samples of "
            "one quantity, open them and give them one name."
        )
