"""Noticing that an input has vanished or changed since it was opened."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
import zarr

from streampca.engine.grid import Box
from streampca.engine.private_names import constants_in, wrapped_arrays
from streampca.engine.source import Origin, Sliceable, Source
from streampca.errors import ChangedError, StreamPCAError, without_secrets
from streampca.io.cf.labels import jsonable
from streampca.io.cf.packed_values import PACKING
from streampca.io.contents import Field
from streampca.io.failures import reading
from streampca.io.location import Location, Version
from streampca.io.retries import retried
from streampca.kernels.buffers import Block

_TICK = 0.01
"""Seconds. Linux's clock for file times may stand still this long."""


def gone(path: str) -> ChangedError:
    return ChangedError(
        f"{path} is gone since it was opened: it was moved or deleted, or its mount dropped. "
        "Put it back and start again."
    )


def changed(path: str, how: str = "was replaced or changed") -> ChangedError:
    return ChangedError(
        f"{path} {how} after it was opened. Wait until nothing writes to it, and open it again."
    )


@dataclass(frozen=True)
class FileOrigin:
    """A file with the size and time that it had."""

    file: Location
    version: Version | None
    path: str
    """What users know it as: for an array's metadata, the store."""

    @classmethod
    def of(cls, file: Location, known_as: Location | None = None) -> FileOrigin:
        with reading(file):
            version = file.version()
        if version and file.fs is None and 0 <= time.time() - int(version[1]) / 1e9 < _TICK:
            time.sleep(_TICK)  # So that the next write gets another time.
        return cls(file, version, str(known_as or file))

    def verify(self) -> None:
        with reading(self.file):
            now = self.file.version()
        if now != self.version:
            raise changed(self.path) if now else gone(self.path)


def store_of(array: zarr.Array) -> str:
    """The path or URL of the store behind a zarr array."""
    if hasattr(store := array.store, "fs"):
        return store.fs.unstrip_protocol(store.path).removeprefix("file://")  # type: ignore[attr-defined]
    return str(getattr(store, "root", None) or getattr(store, "path", store))


@dataclass(frozen=True, eq=False)
class ArrayOrigin:
    """A zarr array that the user opened. It may grow, but must still hold what it held."""

    array: zarr.Array

    @property
    def path(self) -> str:
        return without_secrets(store_of(self.array))

    def _stored(self) -> zarr.Array:
        """The array as it is now, by its own metadata or, failing that, the consolidated."""
        array, version = self.array, self.array.metadata.zarr_format
        with suppress(FileNotFoundError):
            return zarr.open_array(array.store_path, zarr_format=version, mode="r")
        with suppress(FileNotFoundError, KeyError, ValueError):
            root = zarr.storage.StorePath(array.store)
            group = zarr.open_group(root, mode="r", zarr_format=version, use_consolidated=True)
            if isinstance(found := group[array.path], zarr.Array):
                return found
        raise gone(self.path)

    def verify(self) -> None:
        with reading(self.path):
            now = self._stored()
        if _meaning(now) != _meaning(self.array) or np.less(now.shape, self.array.shape).any():
            raise changed(self.path)


def _meaning(array: zarr.Array) -> str:
    """All of an array's metadata that says where its values are, and what they stand for."""
    metadata = {**array.metadata.to_dict(), "shape": None}
    metadata["attributes"] = {name: array.attrs.get(name) for name in PACKING}
    return json.dumps(jsonable(metadata), sort_keys=True)


def verify(watched: Iterable[Origin]) -> None:
    for origin in dict.fromkeys(watched):
        origin.verify()


@contextmanager
def unchanged(watched: Iterable[Origin]) -> Iterator[None]:
    """Refuse what was done if an input changed meanwhile. That also explains other errors."""
    try:
        yield
    except StreamPCAError:
        verify(watched)
        raise
    verify(watched)


def _read_watched(source: Source, origins: tuple[Origin, ...], region: Box) -> Block:
    with unchanged(origins):
        return retried(lambda: source.read(region)) if source.remote else source.read(region)


def watched(source: Source, *origins: Origin) -> Source:
    """The source, which now makes sure after each read that it read what was opened."""
    paths = tuple(dict.fromkeys([*source.paths, *(each.path for each in origins)]))
    return source.derived(partial(_read_watched, source, origins), paths=paths, origins=origins)


def watched_field(field: Field, *origins: Origin) -> Field:
    return field if field.loaded else replace(field, values=watched(field.source, *origins))


def origins_behind(array: object) -> tuple[Origin, ...]:
    """What must stay as it is while one of our sources, or another library's array, is read."""
    if isinstance(array, Sliceable):
        return array.source.origins
    return tuple(ArrayOrigin(x) for x in wrapped_arrays(array) if isinstance(x, zarr.Array))


def origins_of(*collections: object) -> list[Origin]:
    """Of dask arrays and xarray objects. What is not lazy has none."""
    arrays = {id(array): array for each in collections for array in constants_in(each)}
    return [origin for array in arrays.values() for origin in origins_behind(array)]


def _files_behind(array: object) -> Iterator[str]:
    if isinstance(array, Sliceable):
        yield from array.source.paths
        return
    for each in wrapped_arrays(array):
        if isinstance(each, zarr.Array):
            yield store_of(each)
        elif isinstance(name := getattr(each, "filename", None), str | os.PathLike):
            yield os.fspath(name)


def inputs_of(dataset: xr.Dataset) -> list[str]:
    """The files that lazy data comes from, as far as can be told."""
    encodings = [dataset.encoding, *(x.encoding for x in dataset.variables.values())]
    paths = [str(encoding["source"]) for encoding in encodings if encoding.get("source")]
    paths += [path for array in constants_in(dataset) for path in _files_behind(array) if path]
    return list(dict.fromkeys(without_secrets(x) if "://" in x else x for x in paths))
