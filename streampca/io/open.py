"""`open`: finding the files, choosing their readers and picking the variables."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import xarray as xr
from natsort import natsorted

from streampca.engine.progress import log
from streampca.engine.source import origins
from streampca.errors import FileError, OptionError
from streampca.io.cf.labels import BOUNDS, as_label
from streampca.io.cf.packed_values import unpacked
from streampca.io.contents import UNNAMED, Contents, Field
from streampca.io.failures import reading
from streampca.io.formats import BY_SUFFIX, format_of, refuse_other_format
from streampca.io.join import join
from streampca.io.location import Location
from streampca.io.marks import checked_mark
from streampca.io.origins import FileOrigin, watching
from streampca.io.publish.stage import read_note, work_folder
from streampca.io.publish.swap import RECEIPT
from streampca.io.readers.groups import in_groups
from streampca.io.readers.tables import NoRows
from streampca.io.readers.zarr import (
    Members,
    is_zarr,
    open_members,
    read_group,
    watched_members,
    zipped_root,
)
from streampca.layout.selection import select
from streampca.options import OpenOptions, parse, suggest


def _is_unfinished(location: Location) -> bool:
    return not location.on_web and work_folder(location).exists()


def _refuse_old_versions(folder: Location, names: Iterable[str]) -> None:
    """A Delta Lake table keeps the files that its log has removed."""
    for name in (name for name in names if name.startswith("_delta_log/")):
        if "checkpoint" in name or b'"remove"' in ((folder / name).read() or b""):
            raise FileError(
                f"{folder} is a Delta Lake table, whose folder may hold rows that it has removed. "
                "Give the list of its current files."
            )


def _in_folder(folder: Location) -> list[Location]:
    _refuse_old_versions(folder, files := folder.files())
    names = [n for n in files if not any(p[:1] in "._" for p in n.split("/"))]
    stores = {name.partition(".zarr/")[0] + ".zarr" for name in names if ".zarr/" in name}
    found = [
        folder / n
        for n in natsorted(stores or (n for n in names if (folder / n).suffix in BY_SUFFIX))
    ]
    found = [file for file in found if file.suffix == ".hdr"] or found
    if not found and (names or _is_unfinished(folder)):
        raise FileError(
            f"{folder} is not a whole zarr store, and holds no file of a known format. If a job "
            "was writing it, run the job again."
        )
    if len(suffixes := {BY_SUFFIX.get(file.suffix): file.suffix for file in found}) != 1:
        held = f"files of several formats, {sorted(suffixes.values())}" if found else "no files"
        raise FileError(f"{folder} holds {held}. Give a file, or a pattern such as {folder}/*.nc.")
    receipt = read_note(folder / RECEIPT)
    if receipt["parts"] != len(found) if receipt else _is_unfinished(folder):
        raise FileError(
            f"{folder} lacks some of its parts. Write it again, or restore it from a copy."
        )
    return found


def _identity(file: Location, resolve: Callable[[str], str]) -> Any:
    """What is the same for all the names of one file."""
    if file.fs is not None:
        return file
    try:
        found = os.stat(file.path)
    except OSError:
        raise FileError(
            f"{file} is a link to {os.path.realpath(file.path)}, which is not there. Mend or "
            "remove the link."
        ) from None
    if found.st_ino and found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
        return found.st_dev, found.st_ino
    # Some mounts number all files alike, so only hard links go by the number.
    if os.path.islink(file.path):
        return os.path.realpath(file.path)
    folder, name = os.path.split(file.path)
    return os.path.join(resolve(folder), name)


def _once_each(files: list[Location]) -> list[Location]:
    """Without the second names of files. A link gives way to the file that it leads to."""
    kept, resolve = dict[Any, Location](), cache(os.path.realpath)
    for file in files:
        if (first := kept.get(key := _identity(file, resolve))) is None:
            kept[key] = file
            continue
        log.warning("%s is the same file as %s, so it is read once.", file, first)
        if first.fs is None and os.path.islink(first.path):
            del kept[key]
            kept[key] = file
    return list(kept.values())


def find_files(path: Any, storage_options: dict[str, Any] | None = None) -> list[Location]:
    """The files or stores that a path, folder, pattern or list stands for, in natural order."""
    if isinstance(path, list | tuple) and not path:
        raise FileError("The list of files is empty.")
    paths = path if isinstance(path, list | tuple) else [path]
    return _once_each([file for x in paths for file in _found(Location.of(x, storage_options))])


def _found(location: Location) -> list[Location]:
    if location.exists():
        return (
            _in_folder(location) if location.is_folder() and not is_zarr(location) else [location]
        )
    if not glob.has_magic(location.path):
        if _is_unfinished(location):
            raise FileError(f"{location} is unfinished. Run the job that writes it again.")
        local = location.fs is None and location.parent.is_folder()
        near = suggest(location.name, os.listdir(location.parent.path)) if local else ""
        raise FileError(
            f"There is no file {location}. {near if near.startswith('Did') else 'Check the path.'}"
        )
    with reading(location):
        matches = (
            glob.glob(location.path, recursive=True)
            if location.fs is None
            else location.fs.glob(location.path)
        )
    if not (matches := [m for m in matches if not os.path.basename(m).startswith(".")]):
        raise FileError(f"No file matches {location}. Check the folder and the pattern.")
    return [replace(location, path=match.rstrip("/")) for match in natsorted(matches)]


def with_other_files(file: Location, options: OpenOptions) -> list[Location]:
    """The file, and those that its values or their meaning also come from."""
    if file.fs is not None or not os.path.isfile(file.path):
        return [file]
    return [file, *format_of(file).other_files(file, options)]


def _read_store(location: Location, options: OpenOptions) -> Contents:
    mark = checked_mark(location)
    if mark is None:
        asked = [str(name) for name in options.variable or ()]

        def members_of(group: str) -> Members:
            return watched_members(open_members(location, group=group, asked=asked), asked)

        return in_groups(str(location), asked, members_of)
    if mark["kind"] == "data":
        return read_group(location, mark)
    if mark["kind"] in ("model", "moments"):
        raise FileError(
            f"{location} holds {mark['kind']}, not data. Use streampca.load, or `model:`."
        )
    return entry_points(group="xarray.backends")["streampca"].load().contents(location)


def _read_file(location: Location, options: OpenOptions) -> Contents:
    if location.fs is None and not os.path.isfile(location.path):
        raise FileError(
            f"{location} is a pipe or a device, and cannot be read twice. Save it first."
        )
    kind, opened = format_of(location), FileOrigin.of(location)
    try:
        with reading(location):
            contents = kind.read(location, options)
    except FileError:
        refuse_other_format(location, kind)
        raise

    def watched(fields: dict[str, Field]) -> dict[str, Field]:
        """A reader that knows which files each variable comes from has said so already."""
        return {n: f if origins(f.values) else watching(f, *files) for n, f in fields.items()}

    known = all(origins(field.values) for field in contents.variables.values())
    files = [opened, *map(FileOrigin.of, () if known else kind.other_files(location, options))]
    return replace(contents, variables=watched(contents.variables), coords=watched(contents.coords))


def _read(location: Location, options: OpenOptions) -> Contents:
    if not location.is_folder():
        return (_read_file if zipped_root(location) is None else _read_store)(location, options)
    if not is_zarr(location):
        raise FileError(f"{location} is not a whole zarr store. Write it again, or leave it out.")
    return _read_store(location, options)


def _chosen(contents: Contents, options: OpenOptions) -> Contents:
    """The variables meant, unpacked, with the labels that belong to them."""
    variables, coords = contents.variables, dict(contents.coords)
    if options.variable is not None:
        known, names = {**coords, **variables}, []
        for asked in map(str, options.variable):
            spellings = (contents.aliases.get(asked, asked), asked.strip("/"))
            if (name := next((each for each in spellings if each in known), None)) is None:
                raise OptionError(
                    f"{contents.name} has no variable {asked!r}. {suggest(asked, variables)}"
                )
            names.append(name)
        variables = {name: known[name] for name in names}
    elif any(len(field.dims) > 1 for field in variables.values()):
        variables = {name: field for name, field in variables.items() if len(field.dims) > 1}
    if not variables:
        raise FileError(
            f"{contents.name} holds no array of numbers. If it has groups, name one in `variable`."
        )
    sizes: dict[str, int] = {}
    for field in variables.values():
        for dim, size in zip(field.dims, field.values.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise OptionError(
                    f"{contents.name} holds arrays of different shapes. Name one as `variable`. "
                    + suggest("", variables)
                )
    coords |= {name: as_label(f) for name, f in contents.variables.items() if len(f.dims) == 1}
    bounds = {field.attrs.get(key) for field in coords.values() for key in BOUNDS}

    def belongs(name: str, shape: Any, dims: Any) -> bool:
        fits = [sizes.get(dim) == size for dim, size in zip(dims, shape, strict=True)]
        return name not in variables and (all(fits) or (name in bounds and all(fits[:-1])))

    coords = {name: f for name, f in coords.items() if belongs(name, f.values.shape, f.dims)}
    return replace(
        contents,
        variables={n: unpacked(f, options.nodata) for n, f in variables.items()},
        coords=coords,
    )


def read_files(files: list[Location], options: OpenOptions) -> list[Contents]:
    parts, empty = [], []
    for location in files:
        try:
            with reading(location):
                parts.append(_chosen(_read(location, options), options))
        except NoRows as error:
            empty.append(error)
    if not parts:
        raise empty[0]
    return parts


def as_dataset(parts: list[Contents], options: OpenOptions) -> xr.Dataset:
    return select(join(parts, options.concat_dim).to_dataset(), options.select)


def only_array(dataset: xr.Dataset) -> xr.DataArray:
    (array,) = dataset.data_vars.values()
    # A DataArray cannot hold bounds, which have a dimension of their own.
    for name, coordinate in array.coords.items():
        if set(BOUNDS) & set(coordinate.attrs):
            kept = {k: v for k, v in coordinate.attrs.items() if k not in BOUNDS}
            array = array.assign_coords({name: coordinate.variable.copy(deep=False)})
            array[name].attrs = kept
    return array.rename(None) if array.name == UNNAMED else array


def open(path: Any, variable: Any = None, **options: Any) -> xr.DataArray | xr.Dataset:
    """Open files as a lazy xarray object. No values are read, but a CSV is scanned for its length.

    Parameters
    ----------
    path
        A file, folder, pattern, list or URL: zarr, .npy, .npz, netCDF, HDF5, Parquet, CSV, GeoTIFF,
        ENVI or a store made by `compress`.
    variable
        The name of one variable, or a list. By default, all of them.
    select
        Per dimension, a label, a list of labels or a range: ``{"time": slice("1990", "1999")}``.
    nodata
        A value that means "missing", besides those that the file declares.
    columns, labels
        For a table: the columns that are features, and those that label the samples.
    header
        Whether a CSV file has one, where a first row of numbers leaves that open.
    concat_dim
        The dimension along which files are joined. A new name stacks them.
    storage_options
        Settings for fsspec.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        A Dataset where several variables are meant. A table has the dimensions (sample, feature).
    """
    checked = parse(OpenOptions, {"variable": variable, **options})
    dataset = as_dataset(read_files(find_files(path, checked.storage_options), checked), checked)
    several = len(dataset.data_vars) > 1 or isinstance(variable, list | tuple)
    return dataset if several else only_array(dataset)
