"""zarr arrays as sources."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numcodecs
import numpy as np
import zarr
from numcodecs.abc import Codec

from streampca.engine.grid import Box, Cuts, Grid, extent
from streampca.engine.progress import log
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.chunks import Index, paste, touched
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

    array: zarr.Array
    location: Location | None
    ours: bool = False
    """We write every chunk, so an absent one is damage rather than the fill value."""
    root: Location | None = None
    """The group that it is part of."""

    def as_source(self) -> Source:
        return Source(
            self.shape, self.dtype, self.chunks, self.read, (self.path,), costly=bool(self._bounded)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def path(self) -> str:
        return str(self.root or self.location or store_of(self.array))

    @cached_property
    def _regular(self) -> bool:
        grid = self.array.metadata.to_dict().get("chunk_grid")
        return not isinstance(grid, dict) or grid["name"] == "regular"

    @cached_property
    def chunks(self) -> tuple[Cuts, ...]:
        return tuple(self.array.chunks if self._regular else self.array.read_chunk_sizes)

    @cached_property
    def dtype(self) -> np.dtype:
        dtype = np.dtype(self.array.dtype)
        return np.dtype(object) if dtype.kind == "T" else dtype

    @cached_property
    def _bounded(self) -> Callable[..., Array] | None:
        """The decoder of streampca's own codec, if that is the array's only one."""
        codecs = list(getattr(self.array.metadata, "codecs", ()))
        return getattr(codecs[0], "decode_chunk", None) if len(codecs) == 1 else None

    @cached_property
    def _decoders(self) -> list[Codec] | None:
        """In the order to apply them, or None if the chunks need zarr's own pipeline."""
        meta = self.array.metadata
        numbers = self.dtype.kind in "biuf"
        if self.location is None or not (numbers and self.shape and self._regular):
            return None
        if meta.zarr_format == 2:
            return None if meta.filters or meta.order != "C" else list(self.array.compressors)
        if self._bounded:
            return []
        codecs: list[dict] = [codec.to_dict() for codec in meta.codecs]
        if codecs[0]["name"] == "bytes" and self.dtype.isnative:
            little = codecs[0].get("configuration", {}).get("endian", "little") == "little"
            codecs = codecs[1:] if little else codecs
        if any(codec["name"] not in _DECODERS for codec in codecs):
            return None
        return [_DECODERS[codec["name"]]() for codec in reversed(codecs)]

    def _file(self, index: Index) -> Location:
        assert self.location is not None
        return self.location / self.array.metadata.encode_chunk_key(index)

    def _stored(self, indexes: list[Index]) -> Iterator[bytes | None]:
        assert self.location is not None
        files = list(map(self._file, indexes))
        contents: Iterable[bytes | None] = map(Location.read, files)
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
        if count and len(self.shape) > 1 and 0 not in self.shape:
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
        if self.ours or self._bounded:  # That codec never leaves a chunk out.
            raise FileError(f"The chunk {absent} is gone. Restore the store from a copy.")
        if absent.path in self._written:
            raise changed(self.path, "lost a chunk")

    def _decoded(self, index: Index, content: bytes | None) -> Array:
        cell = self.array.chunks
        if content is None:
            return np.broadcast_to(np.array(self.array.fill_value or 0, self.dtype), cell)
        if self._bounded:
            inside = extent(Grid(self.shape, cell).box_at(index))
            return self._bounded(content, cell, self.dtype, self.array.fill_value, inside)
        for decoder in self._decoders or []:
            content = decoder.decode(content)
        return np.frombuffer(content, self.dtype).reshape(cell)

    def chunks_at(self, indexes: list[Index]) -> Iterator[Array]:
        return map(self._decoded, indexes, self._stored(indexes))

    def read(self, region: Box) -> Array:
        with reading(self.path):
            if self._decoders is not None:
                return paste(region, self.array.chunks, self.dtype, self.chunks_at)
            values = np.asarray(self.array[region]).astype(self.dtype, copy=False)
            if self.location is not None and self._regular:  # zarr says nothing of absent chunks.
                cell = self.array.shards or self.array.chunks
                for file in map(self._file, touched(region, cell)):
                    if file.version() is None:
                        self._account_for(file)
            return values
