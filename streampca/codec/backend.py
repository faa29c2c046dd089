"""xarray's `engine="streampca"`. xarray imports this at start-up, so it imports little."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing  # xarray's guide for backends asks for this module.

if TYPE_CHECKING:
    from streampca.engine.source import Sliceable, Source
    from streampca.io.contents import Contents
    from streampca.io.location import Location
    from streampca.kernels.buffers import Array
    from streampca.signatures import StorageOptions

_KINDS = ("bounded", "scores")


class _Lazy(BackendArray):
    def __init__(self, reader: Sliceable) -> None:
        self.reader, self.shape, self.dtype = reader, reader.shape, reader.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self.reader.__getitem__)


class Backend(BackendEntrypoint):
    """Opens the stores that `streampca.compress` writes."""

    description = "Open stores compressed by streampca"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "storage_options")

    def guess_can_open(self, filename_or_obj: object) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        try:
            metadata = json.loads(Path(filename_or_obj, "zarr.json").read_bytes())
            return metadata["attributes"]["streampca"]["kind"] in _KINDS
        except (OSError, TypeError, KeyError, ValueError):
            return False

    @staticmethod
    def contents(location: Location) -> Contents:
        """The store's variables as sources. `streampca.open` comes in here."""
        from streampca.codec import format1, truncated
        from streampca.errors import FileError
        from streampca.io.cf.packed_values import without_packing
        from streampca.io.failures import reading
        from streampca.io.marks import arrays_metadata, bounds_of, checked_mark, is_plain
        from streampca.io.origins import FileOrigin, watched_field
        from streampca.io.readers.zarr_stores import read_store
        from streampca.options import OpenOptions

        opened, mark = FileOrigin.of(location / "zarr.json", location), checked_mark(location)
        if (mark is None or is_plain(mark)) and bounds_of(arrays_metadata(location)):
            return read_store(location, OpenOptions())
        if mark is None or mark["kind"] not in _KINDS:
            raise FileError(
                f"{location} is not a whole compressed store. Other data opens with streampca.open."
            )
        with reading(location):
            found = (format1 if mark["kind"] == "bounded" else truncated).contents(location, mark)
        # Format 1 kept the input's valid range, which a value may leave by its error.
        variables = {
            name: watched_field(replace(field, attrs=without_packing(field.attrs)), opened)
            for name, field in found.variables.items()
        }
        return replace(found, variables=variables)

    def open_dataset(  # type: ignore[override]
        self,
        filename_or_obj: str | os.PathLike[str],
        *,
        drop_variables: str | Iterable[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> xr.Dataset:
        from streampca.engine.grid import Grid
        from streampca.engine.source import Sliceable
        from streampca.io.location import Location

        def make_lazy(source: Source) -> indexing.LazilyIndexedArray:
            array = Sliceable(source, Grid(source.shape, source.chunks))
            return indexing.LazilyIndexedArray(_Lazy(array))

        contents = self.contents(Location.of(os.fspath(filename_or_obj), storage_options))
        dataset = contents.to_dataset(make_lazy)
        for name, field in contents.variables.items():
            dataset[name].encoding["preferred_chunks"] = dict(
                zip(field.dims, field.source.chunks, strict=True)
            )
        return dataset.drop_vars(drop_variables or [], errors="ignore")
