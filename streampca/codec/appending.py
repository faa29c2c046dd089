"""Adding to a store with an error bound, under the bound that it began with."""

from __future__ import annotations

import numpy as np
import xarray as xr

from streampca.codec.summary import Compression, measured
from streampca.errors import OptionError
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output
from streampca.io.writers.dtypes import streamable
from streampca.io.writers.zarr_append import Store, append_output
from streampca.kernels.buffers import Array
from streampca.layout.data import Data
from streampca.options import ErrorBounds, suggest


def _errors(block: Array, decoded: Array) -> Figures:
    finite = np.isfinite(block)
    error = np.abs(np.subtract(block[finite], decoded[finite], dtype=np.float64))
    squares = float(np.dot(error, error))
    return {"max_error": float(error.max(initial=0)), "squares": squares, "values": error.size}


def _store_bounds(store: Store, dataset: xr.Dataset) -> dict[str, float]:
    """By variable and, for a table, by column."""
    names, found = store.mark["arrays"] if store.mark else {}, {}
    for folder, bounds in store.bounds.items():
        found[names.get(folder, folder)] = max(bounds)
        if "feature" in dataset.indexes and len(bounds) in (1, dataset.sizes["feature"]):
            columns = list(map(str, dataset.indexes["feature"]))
            for column, bound in zip(columns, np.broadcast_to(bounds, len(columns)), strict=True):
                found[column] = bound
                stem = column.partition("[")[0]  # A list column, whose features share a bound.
                found[stem] = max(bound, found.get(stem, 0))
    return found


def _refuse_tighter(max_error: ErrorBounds | None, store: Store, dataset: xr.Dataset) -> None:
    """A share is of the range that the store began with, so it always agrees."""
    kept = _store_bounds(store, dataset)
    asked = max_error if isinstance(max_error, dict) else dict.fromkeys(kept, max_error)
    for name, bound in asked.items():
        if kept and name not in kept:
            raise OptionError(f"max_error: there is no variable {name!r}. {suggest(name, kept)}")
        if isinstance(bound, int | float) and bound < kept.get(name, 0):
            raise OptionError(
                f"{store.location} keeps {name!r} within {kept[name]:g}, which is more than "
                f"max_error={bound:g}. Leave max_error out, or begin a new store."
            )


def output(
    data: Data, max_error: ErrorBounds | None, store: Store, dim: str, location: Location
) -> Output[Compression]:
    dataset = streamable(data.dataset, None)
    _refuse_tighter(max_error, store, dataset)
    added = append_output(dataset, store, dim, location, _errors)

    def finish(figures: list[Figures], made: Json) -> Compression:
        added.finish(figures, made)
        return measured(location, sum(each.nbytes for each in dataset.values()), figures)

    return Output(added.create, added.sinks, finish)
