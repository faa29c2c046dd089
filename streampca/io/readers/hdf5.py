"""HDF5 files: data sets, links, dimension scales, and the other files that they draw on."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import h5py
import numpy as np

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.cf.labels import decoded
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.origins import FileOrigin, changed, watched
from streampca.io.readers.hdf5_regions import opened, read_region, remote_source
from streampca.io.readers.remote_netcdf import read_any_netcdf
from streampca.kernels.buffers import Array
from streampca.layout.data import plain_dims
from streampca.layout.geography import Attributes
from streampca.options import OpenOptions

_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST")
"""Attributes by which HDF5 ties scales to data sets."""
_MOST_DEPTH = 8
"""Of virtual data sets that draw on others, which may be a circle."""


def _read(path: str, name: str, region: Box) -> Array:
    with reading(path):
        return read_region(path, name, region)


def by_path(node: h5py.Dataset) -> Source:
    """It opens the file that holds the data set for each read, wherever a link to it stood."""
    path, filtered = os.path.abspath(node.file.filename), node.id.get_create_plist().get_nfilters()
    chunks = node.chunks if filtered else (1,) * node.ndim
    return Source(node.shape, node.dtype, chunks, partial(_read, path, node.name), (path,))


@dataclass(frozen=True, eq=False)
class _Held:
    """A data set of a file that the user holds open, perhaps in a way that its path cannot."""

    path: str
    name: str
    shape: tuple[int, ...]
    node: h5py.Dataset | None

    def __reduce__(self) -> tuple[object, ...]:
        return _Held, (self.path, self.name, self.shape, None)

    def read(self, region: Box) -> Array:
        if not self.node:  # It was closed, or this is another process.
            return _read(self.path, self.name, region)
        if np.less(self.node.shape, self.shape).any():
            raise changed(self.path, "has become shorter")
        if os.path.isfile(self.path) and self.node.file.mode == "r":
            with suppress(OSError):  # The library refuses a second opening with other settings.
                return read_region(self.path, self.name, region)
        with reading(self.path):
            return self.node[region]


def _origins(paths: list[str]) -> list[FileOrigin]:
    return [FileOrigin.of(Location(path)) for path in paths]


def source_for(node: h5py.Dataset) -> Source:
    """For a data set that the user opened. They may go on writing to a file that is open for it."""
    stored = by_path(node)
    (path,) = stored.paths
    paths = (path,) if os.path.isfile(path) else ()
    held = stored.derived(_Held(path, node.name, node.shape, node).read, paths=paths)
    return watched(held, *_origins([*(paths if node.file.mode == "r" else ()), *_drawn_on(node)]))


def _find(name: str, holder: str, variable: str) -> str:
    """A file that `holder` names, looked for where the library looks."""
    folder = os.path.dirname(os.path.abspath(holder))
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", folder).split(os.pathsep)
    short = os.path.basename(name) if os.path.isabs(name) else name
    places = [os.path.join(top, short) for top in (*filter(None, prefixes), folder, "")]
    places += [os.path.join(os.path.dirname(os.path.realpath(holder)), short)]
    for path in [name] * os.path.isabs(name) + places:
        if os.path.isfile(path):
            return os.path.abspath(path)
    raise FileError(f"{holder} takes values from {name}, which is not there. Put it back.")


def _drawn_on(node: h5py.Dataset, depth: int = 0) -> list[str]:
    """The other files that hold its values. The library reads fill values for an absent one."""
    holder, files = node.file.filename, []
    remaining = node.nbytes
    for name, offset, size in node.external or ():
        files.append(path := _find(name, holder, "HDF5_EXTFILE_PREFIX"))
        if os.path.getsize(path) < offset + min(size, remaining):
            raise FileError(f"{path}, which holds values of {holder}, is cut short. Copy it again.")
        remaining = max(remaining - size, 0)
    if not node.is_virtual or depth > _MOST_DEPTH:
        return files
    settings = node.id.get_create_plist()
    sources = (
        (settings.get_virtual_filename(number), settings.get_virtual_dsetname(number))
        for number in range(settings.get_virtual_count())
    )
    for name, inner in dict.fromkeys(sources):
        if "%b" in name + inner:  # A numbered series, which ends where its files do.
            continue
        path = holder if name == "." else _find(name.replace("%%", "%"), holder, "HDF5_VDS_PREFIX")
        if name == ".":
            files += _drawn_on(_source_in(node.file, inner, holder), depth + 1)
            continue
        with reading(path), h5py.File(path, "r") as file:
            files += [path, *_drawn_on(_source_in(file, inner, holder), depth + 1)]
    return list(dict.fromkeys(files))


def _source_in(file: h5py.File, name: str, holder: str) -> h5py.Dataset:
    if not isinstance(source := file.get(name), h5py.Dataset):
        raise FileError(
            f"{holder} takes values from {name!r}, which {file.filename} does not have."
        )
    return source


def _data_sets(
    group: h5py.Group, above: str, seen: set[Hashable]
) -> Iterator[tuple[str, h5py.Dataset | None]]:
    """Each data set once, under its first name, and None for a link that leads nowhere."""
    links = {name: group.get(name, getlink=True) for name in group}
    for name in sorted(links, key=lambda name: not isinstance(links[name], h5py.HardLink)):
        if isinstance(links[name], h5py.SoftLink):  # What it leads to has a name of its own.
            continue
        if (node := group.get(name)) is None:
            yield above + name, None
        elif node.id not in seen:
            seen.add(node.id)
            if isinstance(node, h5py.Group):
                yield from _data_sets(node, f"{above}{name}/", seen)
            elif isinstance(node, h5py.Dataset):
                yield above + name, node


def _attributes(node: h5py.HLObject) -> Attributes:
    found = {}
    for name in node.attrs:
        with suppress(OSError, TypeError):  # Some types have no match in numpy.
            value = None if name in _BOOKKEEPING else node.attrs[name]
            if isinstance(value, np.ndarray) and value.shape == (1,) and value.dtype.kind in "SO":
                value = value[0]
            if not isinstance(value, h5py.Empty | h5py.Reference | None):
                found[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def _fields(location: Location, nodes: dict[str, h5py.Dataset]) -> dict[str, Field]:
    """The data sets, and their scales as coordinates."""
    fields, scales = {}, {}
    for name, node in nodes.items():
        attached = [axis[0] if len(axis) else None for axis in node.dims]
        names = [scale.name[1:] if scale else "" for scale in attached]
        dims = tuple(axis.label or own for axis, own in zip(node.dims, names, strict=True))
        dims = (name,) if node.is_scale and node.ndim == 1 else dims
        dims = dims if all(dims) else plain_dims(node.ndim)
        source = remote_source(location, node, node.shape) if location.fs else _watched(node)
        fields[name] = Field(dims, source, _attributes(node))
        for dim, own, scale, length in zip(dims, names, attached, node.shape, strict=True):
            if scale and scale.shape == (length,):
                text = h5py.check_string_dtype(scale.dtype)
                values = scale.asstr(errors="replace")[:] if text else scale[:]
                key = own if dim in plain_dims(node.ndim) else dim
                scales[key] = own, Field((dim,), values, _attributes(scale))
    used = {own for own, _ in scales.values()}
    return {n: f for n, f in fields.items() if n not in used} | {
        key: scale for key, (_, scale) in scales.items()
    }


def _watched(node: h5py.Dataset) -> Source:
    stored = by_path(node)
    return watched(stored, *_origins([*stored.paths, *_drawn_on(node)]))


def _wanted(file: h5py.File, options: OpenOptions) -> dict[str, h5py.Dataset]:
    """What was asked for, by any of its names, and the vectors that may label it; or everything."""
    found = dict(_data_sets(file, "", {file.id}))
    asked = {name: file.get(name) for name in (str(x).strip("/") for x in options.variable or ())}
    for name, node in (asked or found).items():
        if node is None and (link := file.get(name, getlink=True)) is not None:
            target = getattr(link, "filename", link.path)
            raise FileError(
                f"In {file.filename}, {name!r} is a link to {target}, which is not there. "
                "Put it back, or name another `variable`."
            )
    if asked and all(isinstance(node, h5py.Dataset) for node in asked.values()):
        vectors = {n: x for n, x in found.items() if x and x.ndim == 1 and x not in asked.values()}
        found = vectors | asked
    return {n: x for n, x in found.items() if x and x.ndim and x.dtype.kind in "biufc"}


def read_hdf5(location: Location, options: OpenOptions) -> Contents:
    with opened(location) as file:
        if "_NCProperties" not in file.attrs:
            fields, attrs = _fields(location, _wanted(file, options)), _attributes(file)
            return decoded(str(location), fields, attrs)
    return read_any_netcdf(location, options)


def other_files(location: Location, options: OpenOptions) -> list[Location]:
    """Those that hold the values of links and of virtual data sets."""
    with reading(location), h5py.File(location.path, "r") as file:
        nodes = _wanted(file, options).values()
        paths = (path for node in nodes for path in (node.file.filename, *_drawn_on(node)))
        others = dict.fromkeys(map(os.path.abspath, paths))
    return [Location(path) for path in others if path != location.path]
