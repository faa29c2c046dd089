"""Adding to a zarr store along one dimension. The result holds only the files that change."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
import xarray as xr
import zarr
import zarr.buffer.cpu

from streampca.engine.grid import Box, lengths_of
from streampca.errors import DataError, FileError, OptionError
from streampca.io.cf.plain_values import encoded_dataset
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import (
    APPENDED,
    APPENDING,
    MARK,
    Json,
    arrays_metadata,
    bounds_of,
    checked_mark,
    checksum,
    is_plain,
    metadata_of,
    root_metadata,
)
from streampca.io.publish.merge import NOTE, ROOT, Merge
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.readers.zarr_stores import read_store
from streampca.io.writers.continuations import continuing
from streampca.io.writers.zarr import create_whole, laid_out, write_json
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions

Measure = Callable[[Array, Array], Figures]
"""Gets a block, and what the store will give back for it."""
_PLAIN_WEIGHT, _LOSSY_WEIGHT = 3, 10
"""The memory that storing a block takes, in blocks."""
_TIMING = ("units", "calendar", "dtype")


@dataclass(frozen=True)
class Store:
    """What is appended to."""

    location: Location
    mark: Json | None
    arrays: dict[str, Json]
    """The metadata of each, by its folder."""

    @classmethod
    def at(cls, location: Location) -> Store:
        is_group = location.is_folder() and metadata_of(location).get("node_type") == "group"
        mark = checked_mark(location) if is_group else None
        arrays = arrays_metadata(location) if is_group else {}
        flat = arrays and all(each.get("node_type") == "array" for each in arrays.values())
        if not flat or (mark and not is_plain(mark)):
            raise FileError(
                f"{location} cannot be appended to. That takes a store of `write`, or one that "
                "`compress` made with max_error in 0.3 or later. Write its data to a new one first."
            )
        return cls(location, mark, arrays)

    def folder_of(self, name: str) -> str:
        folders = {x: folder for folder, x in self.mark["arrays"].items()} if self.mark else {}
        return folders.get(name, name)

    def opened(self, folder: str) -> zarr.Array:
        return _in_memory(self.arrays[folder])[0]

    @property
    def bounds(self) -> dict[str, list[float]]:
        return bounds_of(self.arrays)


def _in_memory(metadata: Json) -> tuple[zarr.Array, dict]:
    """An array without chunks, and the files that it reads and writes."""
    files = {ROOT: zarr.buffer.cpu.Buffer.from_bytes(json.dumps(metadata).encode())}
    return zarr.open_array(files, mode="r+").with_config({"write_empty_chunks": True}), files


@dataclass(frozen=True)
class _Growth:
    """Of one array. Its own codecs make each new file, from the old one if there is any."""

    old: Location
    new: Location
    metadata: Json
    """With the new shape."""
    axis: int
    start: int
    complete: bool
    """Whether every chunk of the old array must be there."""
    measure: Measure | None

    def store(self, _number: int, box: Box, block: Array) -> Figures:
        (array, files), span = _in_memory(self.metadata), box[self.axis]
        moved = slice(span.start + self.start, span.stop + self.start)
        box, cell = (*box[: self.axis], moved, *box[self.axis + 1 :]), array.shards or array.chunks
        key = array.metadata.encode_chunk_key(
            tuple(x.start // n for x, n in zip(box, cell, strict=True))
        )
        before = None
        with reading(self.old / key):
            if moved.start % cell[self.axis] and (before := (self.old / key).read()) is not None:
                files[key] = zarr.buffer.cpu.Buffer.from_bytes(before)
            elif moved.start % cell[self.axis] and self.complete:
                raise FileError(
                    f"The chunk {self.old / key} is gone. Restore the store from a copy."
                )
            array[box] = block
        (self.new / key).write(content := files[key].to_bytes())
        figures = self.measure(np.asarray(block), np.asarray(array[box])) if self.measure else {}
        return {**figures, "grown": len(content) - len(before or b"")}


def _refuse_other_numbers(name: str, variable: xr.Variable, stored: zarr.Array) -> None:
    texts = variable.dtype.kind == "O", stored.dtype.kind in "OT"
    if not (all(texts) or (not any(texts) and np.can_cast(variable.dtype, stored.dtype))):
        raise DataError(
            f"{name!r} is {variable.dtype}, which the store's {stored.dtype} cannot hold exactly. "
            "Convert it first."
        )
    fill, marker = stored.attrs.get("_FillValue"), variable.attrs.get("_FillValue")
    if marker is not None and fill != marker:
        raise DataError(
            f"The store's {name!r} has nodata={fill}, not {marker}. Give that of the store."
        )
    packed = {"scale_factor", "add_offset"} & set(stored.attrs)
    if packed or (fill is not None and marker is None and stored.dtype.kind != "f"):
        raise DataError(
            f"The store's {name!r} is packed. Give its `nodata`, or append to it with xarray."
        )


def _is_timed(variable: xr.Variable) -> bool:
    return "since" in str(variable.attrs.get("units")) or "dtype" in variable.attrs


@dataclass(frozen=True)
class _Append:
    store: Store
    result: Location
    dim: str
    old: xr.Dataset
    new: xr.Dataset

    def growth(
        self, name: str, variable: xr.Variable, measure: Measure | None
    ) -> tuple[_Growth, Sink]:
        folder, axis = self.store.folder_of(name), variable.dims.index(self.dim)
        start = self.old.sizes[self.dim]
        stored, lossy = self.store.opened(folder), folder in self.store.bounds
        _refuse_other_numbers(name, variable, stored)
        shape = [n + start * (dim == self.dim) for dim, n in variable.sizes.items()]
        growth = _Growth(
            self.store.location / folder,
            self.result / folder,
            {**self.store.arrays[folder], "shape": shape},
            axis,
            start,
            complete=lossy or self.store.mark is not None,
            measure=measure if lossy else None,
        )
        cuts = list(map(lengths_of, stored.shards or stored.chunks, shape))
        ends = np.cumsum(cuts[axis]) - start
        cuts[axis] = tuple(np.diff(ends[ends > 0], prepend=0).tolist())
        blocks = variable.chunk(-1).data if variable.chunks is None else variable.data
        blocks = blocks.rechunk(tuple(cuts), method="tasks")
        return growth, Sink([blocks], growth.store, _LOSSY_WEIGHT if lossy else _PLAIN_WEIGHT)

    def rewrite_times(self, names: list[str]) -> dict[str, Json]:
        """New dates may need finer units. Their chunks get other names than the old ones."""
        both = {
            x: xr.Variable.concat([self.old[x].variable, self.new[x].variable], self.dim).load()
            for x in names
        }
        for name, variable in both.items():
            variable.attrs = self.old[name].attrs
        variables, written = encoded_dataset(xr.Dataset(coords=both))[0], {}
        for name in names:
            folder = self.store.folder_of(name)
            array, variable = laid_out(variables[name], self.result / folder, small=False)
            before = self.store.opened(folder).metadata.encode_chunk_key((0,))
            create_whole(replace(array, separator="." if "/" in before else "/"), variable)
            written[folder] = metadata_of(self.result / folder)
        return written


def append_output(
    dataset: xr.Dataset, store: Store, dim: str, result: Location, measure: Measure | None = None
) -> Output[None]:
    """Only `compress`, which has a `measure` for what is lost, may add to a compressed store."""
    if bool(measure) != bool(store.bounds):
        kind, call = ("not compressed", "write") if measure else ("compressed", "compress")
        raise OptionError(f"{store.location} is {kind} within a bound. Append to it with `{call}`.")
    old = read_store(store.location, OpenOptions()).to_dataset()
    append = _Append(store, result, dim, old, continuing(old, dataset, dim))
    variables = {n: x for n, x in encoded_dataset(append.new)[0].items() if dim in x.dims}

    def keeps_units(name: str) -> bool:
        stored = store.opened(store.folder_of(name)).attrs
        same = all(stored.get(key) == variables[name].attrs.get(key) for key in _TIMING)
        return same and variables[name].chunks is not None

    times = [
        name
        for name, x in variables.items()
        if _is_timed(x) and old[name].dtype.kind in "MmO" and not keeps_units(name)
    ]
    grown = [append.growth(name, x, measure) for name, x in variables.items() if name not in times]
    attrs = metadata_of(store.location).get("attributes", {})
    attrs = {name: value for name, value in attrs.items() if name not in (MARK, APPENDING)}

    def create() -> None:
        folders = map(store.folder_of, times)
        obsolete = [
            f"{x}/{name}" for x in folders for name in (store.location / x).files() if name != ROOT
        ]
        meanwhile = root_metadata({**attrs, APPENDING: True}, store.arrays, store.mark)
        write_json(result / NOTE, asdict(Merge(checksum(store.arrays), meanwhile, obsolete)))

    def finish(_figures: list[Figures], made: Json) -> None:
        arrays = store.arrays | append.rewrite_times(times)
        for growth, _ in grown:
            arrays[growth.new.name] = growth.metadata
            write_json(growth.new / ROOT, growth.metadata)
        jobs = {APPENDED: [*attrs.get(APPENDED, []), made["job"]]} if "job" in made else {}
        mark = store.mark and {key: x for key, x in store.mark.items() if key != "measured"}
        write_json(result / ROOT, root_metadata(attrs | jobs, arrays, mark))

    return Output(create, [sink for _, sink in grown], finish)
