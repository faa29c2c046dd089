"""Whether new data continues a store: the same variables, places and units, and new labels."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.io.cf.plain_values import encoded
from streampca.layout.data import UNNAMED
from streampca.options import suggest


def _named_alike(old: xr.Dataset, new: xr.Dataset, dim: str) -> xr.Dataset:
    if dim not in old.dims:
        raise OptionError(
            f"append_dim: the store has no dimension {dim!r}. {suggest(dim, old.dims)}"
        )
    if list(new.data_vars) == [UNNAMED] and len(old.data_vars) == 1:
        new = new.rename({UNNAMED: next(iter(old.data_vars))})
    if dim not in new.dims and dim in new.coords and not new[dim].ndim:  # A single slice.
        along = [name for name, x in old.variables.items() if dim in x.dims and name != dim]
        new = new.assign_coords({dim: new[dim].values[None]})
        for name in set(along) & set(new.variables):
            new[name] = new[name].variable.set_dims([dim, *new[name].dims])
    if not new.sizes.get(dim):
        raise DataError(f"The new data has nothing along {dim!r}. Give it that dimension.")
    return new


def _kind_of_time(variable: xr.Variable) -> object:
    if variable.dtype.kind == "O" and variable.size:
        return getattr(variable[(0,) * variable.ndim].values.item(), "calendar", None)
    return variable.dtype.kind if variable.dtype.kind in "Mm" else None


def _refuse_unlike(name: object, old: xr.Variable, new: xr.Variable, dim: str) -> None:
    sizes = [{d: n for d, n in each.sizes.items() if d != dim} for each in (old, new)]
    if set(old.dims) != set(new.dims) or sizes[0] != sizes[1]:
        raise DataError(
            f"{name!r} has the shape {dict(new.sizes)}, and the store's {dict(old.sizes)}. Only "
            f"{dim!r} may differ."
        )
    units = old.attrs.get("units"), new.attrs.get("units")
    if None not in units and units[0] != units[1]:
        raise DataError(
            f"{name!r} is in {units[1]}, and the store's in {units[0]}. Convert it first."
        )
    if _kind_of_time(old) != _kind_of_time(new):
        raise DataError(
            f"{name!r} has another calendar or kind of value than the store's. Convert it first."
        )
    if dim not in old.dims and not encoded(old.compute()).equals(
        encoded(new.compute().transpose(*old.dims))
    ):
        raise DataError(
            f"{name!r} differs from the store's, and does not lie along {dim!r}. Give the new data "
            "the store's values for it, or drop it."
        )


def _counts_rows(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def _with_new_labels(old: xr.Dataset, new: xr.Dataset, dim: str) -> xr.Dataset:
    if dim not in old.indexes or not old.indexes[dim].is_unique:
        return new
    before, after = old.indexes[dim], new.indexes[dim]
    if _counts_rows(before) and _counts_rows(after) and dim == "sample":
        return new.assign_coords({dim: np.arange(len(after)) + len(before)})
    if len(repeated := after[after.isin(before)]):
        raise DataError(
            f"The store already has {len(repeated):,} of these {dim!r} labels (first: "
            f"{repeated[0]}). Select only what is new."
        )
    return new


def continuing(old: xr.Dataset, new: xr.Dataset, dim: str) -> xr.Dataset:
    """`new`, with its dimensions in the order of `old`."""
    new = _named_alike(old, new, dim)
    for name, variable in old.variables.items():
        if name in new.variables:
            _refuse_unlike(name, variable, new.variables[name], dim)
        elif dim in variable.dims:
            raise DataError(
                f"The store has {name!r} along {dim!r}, and the new data does not. Add it."
            )
    if lacking := [
        x
        for x in new.variables
        if x not in old.variables and (dim in new[x].dims or x in new.data_vars)
    ]:
        raise DataError(f"The store has no {lacking[0]!r}. Drop it from the new data.")
    new = _with_new_labels(old, new, dim)
    shared = {
        x: new.variables[x].transpose(*old[x].dims) for x in new.variables if x in old.variables
    }
    return xr.Dataset(shared).set_coords([name for name in shared if name in new.coords])
