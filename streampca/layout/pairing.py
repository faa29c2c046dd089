"""Two sets of data over the same samples, which are matched by label."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.progress import log
from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.layout.data import Data
from streampca.layout.geography import holds_dates, is_time
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.nearness import are_numbers, nearest
from streampca.layout.selection import picked
from streampca.layout.space import Dims, find_space, named_dims
from streampca.layout.weights import per_sample
from streampca.options import FitOptions, SplitOptions, parse

_WEIGHTS = "weights of the samples"
"""The coordinate under which weights are cut along with their samples."""


def _along(dataset: xr.Dataset, dim: Hashable) -> dict[Hashable, xr.Variable]:
    labels = {name: dataset.variables[name] for name in dataset.coords if name != _WEIGHTS}
    return {name: each for name, each in labels.items() if each.dims == (dim,)}


def sample_dims_like(x: xr.Dataset, x_dims: Dims, y: Data) -> Dims:
    """The dimensions of `y` that go with these of `x`."""
    dims = y.dims
    if y.plain and not y.dataset.coords.keys() - {"feature"}:
        return dims[: len(x_dims)]
    if set(x_dims) <= set(dims):
        return x_dims
    if len(x_dims) > 1:
        raise DataError(f"y has the dimensions {dims}, without the samples' {x_dims}. Rename them.")
    named = [dim for dim in dims if _along(y.dataset, dim).keys() & _along(x, x_dims[0]).keys()]
    dated = [dim for dim in dims if any(map(is_time, _along(y.dataset, dim).values()))]
    return (*named, *dated, *dims)[:1]


def _by_month(ours: Array, theirs: Array) -> tuple[pd.Index, pd.Index] | None:
    """Monthly values are stamped with any day of their month."""
    parts = [xr.DataArray(each).dt for each in (ours, theirs)]
    a, b = (pd.Index((12 * each.year + each.month).values) for each in parts)
    if not all(x.is_unique and (np.abs(np.diff(x)) == 1).sum() > len(x) / 2 for x in (a, b)):
        return None
    hours, places = [(24 * each.day + each.hour).values for each in parts], b.get_indexer(a)
    if (hours[0][places >= 0] != hours[1][places[places >= 0]]).any():
        log.warning("The two sides stamp their months differently, and are matched by month.")
    return a, b


def _comparable(ours: Array, theirs: Array) -> tuple[pd.Index, pd.Index]:
    """Dates of different calendars are compared as they are written."""

    def as_text(labels: Array) -> list[str]:
        if labels.dtype.kind == "M":
            return np.datetime_as_string(labels, "s").tolist()
        return [x.isoformat(timespec="seconds") if holds_dates(labels) else str(x) for x in labels]

    if holds_dates(ours) and holds_dates(theirs) and (months := _by_month(ours, theirs)):
        return months
    if ours.dtype.kind == theirs.dtype.kind == "M":
        return pd.Index(ours.astype("M8[us]")), pd.Index(theirs.astype("M8[us]"))
    if not are_numbers(ours, theirs):
        return pd.Index(as_text(ours)), pd.Index(as_text(theirs))
    if "f" in ours.dtype.kind + theirs.dtype.kind and not np.array_equal(ours, theirs):
        near, theirs = nearest(ours, theirs, circular=False), theirs.astype(np.float64)
        theirs[near[near >= 0]] = ours[near >= 0]
    return pd.Index(ours), pd.Index(theirs)


def _keys(
    x: xr.Dataset, x_dim: Hashable, y: xr.Dataset, y_dim: Hashable
) -> tuple[pd.Index, pd.Index] | None:
    """What names each sample on both sides: an index, dates, an id, or several columns at once."""
    ours, theirs = _along(x, x_dim), _along(y, y_dim)
    shared = [name for name in ours if name in theirs]
    shared.sort(key=lambda name: (name not in (x_dim, y_dim), not is_time(ours[name])))
    names = [(name, name) for name in shared]
    if not any(is_time(ours[name]) for name in shared):
        dated = [[name for name in each if is_time(each[name])] for each in (ours, theirs)]
        names += [(dated[0][0], dated[1][0])] if len(dated[0]) == len(dated[1]) == 1 else []
    if not names and x_dim in ours and y_dim in theirs:
        names = [(x_dim, y_dim)]
    tried = []
    for our_name, their_name in names:
        tried.append(keys := _comparable(ours[our_name].values, theirs[their_name].values))
        if keys[0].is_unique and keys[1].is_unique:
            return keys
    if len(tried) < 2:
        return tried[0] if tried else None
    return pd.MultiIndex.from_arrays([a for a, _ in tried]), pd.MultiIndex.from_arrays(
        [b for _, b in tried]
    )


def _first(dataset: xr.Dataset, dim: Hashable) -> str:
    return ", ".join(str(each.values[0]) for each in _along(dataset, dim).values())


def _in_common(
    x: xr.Dataset, x_dim: Hashable, y: xr.Dataset, y_dim: Hashable
) -> tuple[xr.Dataset, xr.Dataset]:
    keys, n = _keys(x, x_dim, y, y_dim), x.sizes[x_dim]
    if keys is None and n != y.sizes[y_dim]:
        raise DataError(
            f"The data has {n:,} samples along {x_dim!r} and y has {y.sizes[y_dim]:,}, with no "
            "labels in common to match them by. Give both the same samples, or label them."
        )
    if keys is None or keys[0].equals(keys[1]):
        return x, y
    if not (keys[0].is_unique and keys[1].is_unique):
        raise DataError(
            f"Labels along {x_dim!r} repeat, so the samples cannot be matched with those of y. "
            "Drop the repeats, or give both the same samples in the same order."
        )
    places = keys[1].get_indexer(keys[0])
    if (count := int((places >= 0).sum())) < 2:
        raise DataError(
            f"The data and y have {count} labels along {x_dim!r} in common: one begins with "
            f"{_first(x, x_dim)}, the other with {_first(y, y_dim)}. Give both the same labels."
        )
    if count < max(map(len, keys)):
        sizes = (f"{each:,}" for each in (count, *map(len, keys)))
        log.warning("Using the %s samples that both sides have, of %s and %s.", *sizes)
    return picked(x, x_dim, np.flatnonzero(places >= 0)), picked(y, y_dim, places[places >= 0])


def own_name(name: str, y: LabelledMatrix) -> str:
    """What `y` calls the coordinate of the other side's groups or trend, as in "time.month"."""
    stem, dot, part = name.partition(".")
    if stem in y.dataset.coords or len(y.space.sample_dims) > 1:
        return name
    dated = [key for key, x in _along(y.dataset, y.space.sample_dims[0]).items() if is_time(x)]
    return f"{dated[0]}{dot}{part}" if len(dated) == 1 else name


def paired(x: Data, y: Data, options: FitOptions) -> tuple[Data, FitOptions, LabelledMatrix]:
    """`x` and its options, and `y` as a matrix, with just the samples that both have."""
    if options.sample_dims:  # A table's samples may be named by a label, such as "time".
        own = named_dims(options.sample_dims, x.dims, "sample_dims", x.dataset.coords)
        options = options.model_copy(update={"sample_dims": own})
    space, ours, theirs = find_space(x, options), x.dataset, y.dataset
    if options.sample_weights is not None:
        given = x.in_own_order(options.sample_weights, "sample_weights")
        weights = per_sample(given, ours, space, "sample_weights")
        ours = ours.assign_coords({_WEIGHTS: (space.sample_dims, weights)})
        options = options.model_copy(update={"sample_weights": _WEIGHTS})
    y_dims = sample_dims_like(ours, space.sample_dims, y)
    if len(y_dims) < len(space.sample_dims):
        raise OptionError(f"y has fewer dimensions than the samples' {space.sample_dims}.")
    if x.kind == y.kind == "frame" and x.frame.index.dtype.kind == y.frame.index.dtype.kind == "i":
        rows = x.frame.index, y.frame.index  # Either may only count, and still name the same rows.
        if rows[1].is_unique and rows[0].isin(rows[1]).all():
            ours, theirs = (
                ours.assign_coords(sample=rows[0].values),
                theirs.assign_coords(sample=rows[1].values),
            )
    for x_dim, y_dim in zip(space.sample_dims, y_dims, strict=True):
        ours, theirs = _in_common(ours, x_dim, theirs, y_dim)
    x, y = replace(x, dataset=ours).as_xarray(), replace(y, dataset=theirs).as_xarray()
    y_space = replace(
        find_space(y, parse(SplitOptions, {"sample_dims": y_dims})), sample_dims=y_dims
    )
    return x, options, LabelledMatrix.over(y, y_space, options.memory)
