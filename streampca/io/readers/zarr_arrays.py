"""zarr arrays as sources."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np

from streampca.engine.grid import Box, Grid, extent
from streampca.engine.progress import log
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.origins import changed, store_of
from streampca.kernels.buffers import Array

# For the whole process, since `catch_warnings` is not safe among threads.
warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3")
_MOST_LISTED = 2000
"""Listing more chunks than this would slow the opening of a store."""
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
    paths = property(lambda self: (str(self.root or self.location or store_of(self.array)),))

    @cached_property
    def _regular(self) -> bool:
        grid = self.array.metadata.to_dict().get("chunk_grid")
        return grid is None or grid["name"] == "regular"

    @cached_property
    def chunks(self) -> tuple[Any, ...]:
        return tuple(self.array.chunks if self._regular else self.array.read_chunk_sizes)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        dtype = np.dtype(self.array.dtype)
        return np.dtype(object) if dtype.kind == "T" else dtype

    @cached_property
    def _decoders(self) -> list[Any] | None:
        """In the order to apply them, or None if the chunks need zarr's own pipeline."""
        meta = self.array.metadata
        numbers = self.dtype.kind in "biuf"
        if self.location is None or not (numbers and self.shape and self._regular):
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

    def _file(self, index: tuple[int, ...]) -> Location:
        assert self.location is not None
        return self.location / self.array.metadata.encode_chunk_key(index)

    def _stored(self, indexes: list[tuple[int, ...]]) -> Any:
        assert self.location is not None
        files = list(map(self._file, indexes))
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
            if content is None:
                self._account_for(file)
            yield content

    @property
    def _files(self) -> Grid:
        """The part of the array that each file holds: a chunk, or a shard of them."""
        cuts = self.array.shards or self.chunks if self._regular else self.array.write_chunk_sizes
        return Grid(self.shape, cuts)

    @cached_property
    def _written(self) -> set[str]:
        """The chunks that another program wrote. The log says how many it did not."""
        assert self.location is not None
        if self.location.on_web:
            names, count = set[str](), "Some"
        else:
            names = {f"{self.location.path}/{name}" for name in self.location.files()}
            absent = len(self._files) - sum(name[-1].isdigit() for name in names)
            count = f"{absent:,} of {len(self._files):,}" if names and absent > 0 else ""
        if count and len(self.shape) > 1 and math.prod(self.shape):
            message = "%s chunks of %s were never written, and read as its fill value, %s."
            log.warning(message, count, self.location, self.array.fill_value or 0)
        return names

    def note_chunks(self) -> None:
        """List the chunks now, so that the loss of one is noticed later.

        An array with too many is listed only when a read meets an absent chunk.
        """
        listable = self.location is not None and not self.location.on_web and not self.ours
        if listable and len(self.shape) > 1 and len(self._files) <= _MOST_LISTED:
            _ = self._written

    def _account_for(self, absent: Location) -> None:
        if self.ours:
            raise FileError(f"The chunk {absent} is gone. Restore the store from a copy.")
        if absent.path in self._written:
            raise changed(self.paths[0], "lost a chunk")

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
            values = np.asarray(self.array[region]).astype(self.dtype, copy=False)
            if self.location is not None and self._regular:  # zarr says nothing of absent chunks.
                cell = tuple(self.array.shards or self.chunks)
                for file in map(self._file, touched(region, cell)):
                    if file.version() is None:
                        self._account_for(file)
            return values


def touched(region: Box, cell: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The indexes of the chunks that `region` reaches into."""
    spans = (range(r.start // n, -(-r.stop // n)) for r, n in zip(region, cell, strict=True))
    return list(itertools.product(*spans))


def overlaps(region: Box, cell: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Box, Box]]:
    """Each chunk that `region` touches: its index, and the shared part in it and in the region."""
    for index in touched(region, cell):
        in_chunk, in_region = [], []
        for i, n, span in zip(index, cell, region, strict=True):
            start, stop = max(span.start, i * n), min(span.stop, (i + 1) * n)
            in_chunk.append(slice(start - i * n, stop - i * n))
            in_region.append(slice(start - span.start, stop - span.start))
        yield index, tuple(in_chunk), tuple(in_region)


def paste(
    region: Box, cell: tuple[int, ...], dtype: Any, chunks_at: Callable[[Any], Iterator[Array]]
) -> Array:
    """A region of an array, from the chunks that `chunks_at` gives for their indexes."""
    parts, values = list(overlaps(region, cell)), np.empty(extent(region), dtype)
    chunks = chunks_at([index for index, _, _ in parts])
    for (_, in_chunk, in_region), chunk in zip(parts, chunks, strict=True):
        if len(parts) == 1:
            return chunk[in_chunk]
        values[in_region] = chunk[in_chunk]
    return values
