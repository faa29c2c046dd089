"""zarr arrays as sources, and zarr groups as contents."""

from __future__ import annotations

import base64
import itertools
import json
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np
import zarr

from streampca.engine.grid import Box, extent
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.kernels.buffers import Array
from streampca.storage.contents import UNNAMED, Contents, Field, plain_dims
from streampca.storage.conventions import decoded
from streampca.storage.location import Location, reading

MARK = "streampca"
"""The root attribute, written last, that says what a store of ours is."""
FORMAT = 1
# For the whole process, since `catch_warnings` is not safe among threads.
warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3")
_DECODERS = {
    "zstd": numcodecs.Zstd,
    "blosc": numcodecs.Blosc,
    "gzip": numcodecs.GZip,
    "crc32c": lambda: numcodecs.CRC32C(location="end"),
    "numcodecs.pcodec": lambda: numcodecs.get_codec({"id": "pcodec"}),
}


@dataclass(frozen=True, eq=False)
class ZarrArray:
    """Decodes chunks in the calling thread where it can, which zarr's event loop would not."""

    array: Any
    location: Location | None
    ours: bool = False
    """We write every chunk, so an absent one is damage rather than the fill value."""
    root: Location | None = None
    """The group that it is part of."""
    identity: str = field(default_factory=fresh_identity)

    shape = property(lambda self: tuple(self.array.shape))
    chunks = property(lambda self: tuple(self.array.chunks))
    paths = property(lambda self: (str(self.root or self.location or store_of(self.array)),))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        dtype = np.dtype(self.array.dtype)
        return np.dtype(object) if dtype.kind == "T" else dtype

    @cached_property
    def _decoders(self) -> list[Any] | None:
        """In the order to apply them, or None if the chunks need zarr's own pipeline."""
        meta = self.array.metadata
        if self.location is None or self.dtype.kind not in "biuf" or not self.shape:
            return None
        if meta.zarr_format == 2:
            return None if meta.filters or meta.order != "C" else list(self.array.compressors)
        codecs = [codec.to_dict() for codec in meta.codecs]
        if codecs[0]["name"] == "bytes" and self.dtype.isnative:
            little = codecs[0].get("configuration", {}).get("endian", "little") == "little"
            codecs = codecs[1:] if little else codecs
        if any(codec["name"] not in _DECODERS for codec in codecs):
            return None
        return [_DECODERS[codec["name"]]() for codec in reversed(codecs)]

    def _stored(self, indexes: list[tuple[int, ...]]) -> Any:
        assert self.location is not None
        files = [self.location / self.array.metadata.encode_chunk_key(index) for index in indexes]
        contents: Any = map(Location.read, files)
        if self.location.fs is not None and len(files) > 1:
            found = self.location.fs.cat_ranges(
                [f.path for f in files], None, None, on_error="return"
            )
            contents = (
                f.read() if isinstance(x, Exception) else x
                for f, x in zip(files, found, strict=True)
            )
        for file, content in zip(files, contents, strict=True):
            if content is None and self.ours:
                raise FileError(f"The chunk {file} is gone. Restore the store from a copy.")
            yield content

    def _decoded(self, content: Any) -> Array:
        if content is None:
            return np.broadcast_to(np.array(self.array.fill_value or 0, self.dtype), self.chunks)
        for number, decoder in enumerate(decoders := self._decoders or [], 1):
            # numpy asks for huge pages, which cuts the cost of fresh memory.
            into = number == len(decoders) and decoder.codec_id in ("zstd", "blosc", "pcodec")
            content = decoder.decode(content, np.empty(self.chunks, self.dtype) if into else None)
        return np.frombuffer(content, self.dtype).reshape(self.chunks)

    def chunks_at(self, indexes: list[tuple[int, ...]]) -> Iterator[Array]:
        return map(self._decoded, self._stored(indexes))

    def read(self, region: Box) -> Array:
        with reading(self.paths[0]):
            if self._decoders is not None:
                return paste(region, self.chunks, self.dtype, self.chunks_at)
            for _ in self._stored(touched(region, self.chunks)) if self.ours else ():
                pass
            return np.asarray(self.array[region]).astype(self.dtype, copy=False)


def store_of(array: Any) -> str:
    """The path or URL of the store behind a zarr array."""
    if hasattr(store := array.store, "fs"):
        return store.fs.unstrip_protocol(store.path).removeprefix("file://")
    return str(getattr(store, "root", None) or getattr(store, "path", store))


def touched(region: Box, cell: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The indexes of the chunks that `region` reaches into."""
    spans = (range(r.start // n, -(-r.stop // n)) for r, n in zip(region, cell, strict=True))
    return list(itertools.product(*spans))


def paste(
    region: Box, cell: tuple[int, ...], dtype: Any, chunks_at: Callable[[Any], Iterator[Array]]
) -> Array:
    """A region of an array, from the chunks that `chunks_at` gives for their indexes."""
    indexes, values = touched(region, cell), np.empty(extent(region), dtype)
    for index, chunk in zip(indexes, chunks_at(indexes), strict=True):
        inside, outside = [], []
        for i, n, span in zip(index, cell, region, strict=True):
            start, stop = max(span.start, i * n), min(span.stop, (i + 1) * n)
            inside.append(slice(start - i * n, stop - i * n))
            outside.append(slice(start - span.start, stop - span.start))
        if len(indexes) == 1:
            return chunk[tuple(inside)]
        values[tuple(outside)] = chunk[tuple(inside)]
    return values


def is_zarr(location: Location) -> bool:
    return any((location / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def _metadata(location: Location) -> dict[str, Any]:
    with reading(location):
        return json.loads((location / "zarr.json").read() or "{}")


def contents_checksum(metadata: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(metadata.get("consolidated_metadata"), sort_keys=True).encode())


def _attributes(location: Location) -> dict[str, Any]:
    """xarray copies our mark into stores of its own. Their list of contents gives them away."""
    attrs = (metadata := _metadata(location)).get("attributes", {})
    mark = attrs.get(MARK)
    if isinstance(mark, dict) and (mark.get("kind"), mark.get("format")) == ("data", FORMAT):
        return attrs if mark.get("checksum") == contents_checksum(metadata) else {}
    return attrs


def mark_of(location: Location) -> dict[str, Any] | None:
    """What streampca recorded in a store that it wrote, or None for any other folder."""
    mark = _attributes(location).get(MARK)
    return mark if isinstance(mark, dict) and "kind" in mark else None


def metadata_checksum(location: Location, attrs: dict[str, Any]) -> int:
    """Of a group's attributes and of the metadata of the nodes that its mark calls guarded."""
    mark = {key: value for key, value in attrs[MARK].items() if key != "checksum"}
    nodes = [_metadata(location / name) for name in mark.get("guarded", [])]
    return zlib.crc32(json.dumps([{**attrs, MARK: mark}, *nodes], sort_keys=True).encode())


def checked_mark(location: Location) -> dict[str, Any] | None:
    attrs = _attributes(location)
    # A mark whose own name was damaged is still known by its keys.
    marks = [
        x for key, x in attrs.items() if isinstance(x, dict) and (key == MARK or "guarded" in x)
    ]
    if not marks:
        return None
    mark = marks[0]
    if mark.get("format") != FORMAT:
        raise FileError(
            f"{location} has format version {mark.get('format')}; this streampca reads "
            f"version {FORMAT}. Upgrade streampca."
        )
    if mark.get("kind") != "data" and (
        MARK not in attrs or mark.get("checksum") != metadata_checksum(location, attrs)
    ):
        raise FileError(
            f"The metadata of {location} is damaged or was edited. Restore it from a copy."
        )
    return mark


def _field(array: Any, root: Location, ours: bool) -> Field:
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    dims = tuple(dims) if dims and all(dims) else plain_dims(array.ndim)
    if isinstance(fill := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    elif (
        array.metadata.zarr_format == 2 and array.fill_value and "_ARRAY_DIMENSIONS" in array.attrs
    ):
        attrs["_FillValue"] = array.fill_value  # Where xarray keeps it. A fill of 0 is data.
    location = root / array.path if array.path else root
    return Field(dims, ZarrArray(array, location, ours, root), attrs)


def open_fields(location: Location, listed: Any = None) -> tuple[dict[str, Field], dict[str, Any]]:
    """The raw arrays of a store and its attributes. `listed` names those of a group of ours."""
    with reading(location):
        node = zarr.open(location.store(read_only=True), mode="r", use_consolidated=False)
        if isinstance(node, zarr.Array):
            return {UNNAMED: _field(node, location, False)}, {}
        attrs = dict(node.attrs)
        attrs.pop(MARK, None)
        arrays = dict(sorted(node.arrays())) if listed is None else {n: node.get(n) for n in listed}
        if lost := [name for name, array in arrays.items() if array is None]:
            raise FileError(
                f"The array {location / lost[0]} is gone. Restore the store from a copy."
            )
        return {n: _field(a, location, listed is not None) for n, a in arrays.items()}, attrs


def read_group(location: Location, listing: dict[str, Any] | None = None) -> Contents:
    """A store's contents. `listing` is that of its `Group`, if we wrote it."""
    if listing is None:
        return decoded(str(location), *open_fields(location))
    fields, attrs = open_fields(location, listing["arrays"])
    fields = {name: fields[stored] for stored, name in listing["arrays"].items()}
    if listing.get("kind") == "data" and set(location.names()) - {"zarr.json", *listing["arrays"]}:
        added = open_fields(location)[0].items()
        fields |= {name: field for name, field in added if name not in listing["arrays"]}
    return decoded(str(location), fields, attrs, set(listing["coords"]))
