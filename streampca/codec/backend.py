"""xarray's `engine="streampca"`. xarray imports this at start-up, so it imports little."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


class _Lazy(BackendArray):
    def __init__(self, reader: Any) -> None:
        self.reader, self.shape, self.dtype = reader, reader.shape, reader.dtype

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self.reader.__getitem__)


class Backend(BackendEntrypoint):
    """Opens the stores that `streampca.compress` writes."""

    description = "Open stores compressed by streampca"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "storage_options")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        try:
            metadata = json.loads(Path(filename_or_obj, "zarr.json").read_bytes())
            return metadata["attributes"]["streampca"]["kind"] in ("bounded", "scores")
        except (OSError, TypeError, KeyError, ValueError):
            return False

    @staticmethod
    def contents(location: Any) -> Any:
        """The store's variables as sources. `streampca.open` comes in here."""
        from streampca.codec import bounded, truncated
        from streampca.errors import FileError
        from streampca.io.cf.packed_values import without_packing
        from streampca.io.failures import reading
        from streampca.io.marks import checked_mark
        from streampca.io.origins import FileOrigin, watching

        opened, mark = FileOrigin.of(location / "zarr.json", location), checked_mark(location)
        if mark is None or mark["kind"] not in ("bounded", "scores"):
            raise FileError(
                f"{location} is not a whole compressed store. Other data opens with streampca.open."
            )
        with reading(location):
            found = (bounded if mark["kind"] == "bounded" else truncated).contents(location, mark)
        # Format 1 kept the input's valid range, which a value may leave by its error.
        variables = {
            name: watching(replace(field, attrs=without_packing(field.attrs)), opened)
            for name, field in found.variables.items()
        }
        return replace(found, variables=variables)

    def open_dataset(  # type: ignore[override]
        self, filename_or_obj: Any, *, drop_variables: Any = None, storage_options: Any = None
    ) -> xr.Dataset:
        from streampca.engine.grid import Grid
        from streampca.engine.source import Reader
        from streampca.io.location import Location

        def wrap(source: Any) -> Any:
            return indexing.LazilyIndexedArray(
                _Lazy(Reader(source, Grid(source.shape, source.chunks), False))
            )

        contents = self.contents(Location.of(os.fspath(filename_or_obj), storage_options))
        dataset: xr.Dataset = contents.to_dataset(wrap)
        for name, field in contents.variables.items():
            dataset[name].encoding["preferred_chunks"] = dict(
                zip(field.dims, field.values.chunks, strict=True)
            )
        return dataset.drop_vars(drop_variables or [], errors="ignore")
