"""`open`: finding the files, choosing their readers and picking the variables."""

from __future__ import annotations

import glob
import json
import os
from dataclasses import replace
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import xarray as xr
from natsort import natsorted

from streampca.errors import FileError, OptionError
from streampca.layout.selection import select
from streampca.options import OpenOptions, parse, suggest
from streampca.readers.joining import join
from streampca.storage.contents import UNNAMED, Contents
from streampca.storage.conventions import unpacked
from streampca.storage.location import Location, reading
from streampca.storage.staging import RECEIPT, work_folder
from streampca.storage.zarr_reading import checked_mark, is_zarr, read_group

# Readers are named, not imported, so that a program pays only for the formats it meets.
_SUFFIXES = {
    "arrays.read_npy": ".npy",
    "arrays.read_npz": ".npz",
    "netcdf.read_netcdf": ".nc .nc4 .cdf .netcdf",
    "hdf5.read_hdf5": ".h5 .hdf5 .he5 .hdf",
    "parquet.read_parquet": ".parquet .parq .pq",
    "text.read_text": ".csv .tsv .txt .tab .gz .bz2 .xz .zip .zst",
    "raster.read_raster": ".tif .tiff .hdr .img .dat .raw .bin .bsq .bil .bip",
}
_READERS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_REMOTE = ("parquet.read_parquet", "text.read_text")


def _in_folder(folder: Location) -> list[Location]:
    names = [n for n in folder.files() if not any(p[:1] in "._" for p in n.split("/"))]
    stores = {name.partition(".zarr/")[0] + ".zarr" for name in names if ".zarr/" in name}
    found = [
        folder / n
        for n in natsorted(stores or (n for n in names if (folder / n).suffix in _READERS))
    ]
    found = [file for file in found if file.suffix == ".hdr"] or found
    if not found and (names or work_folder(folder).exists()):
        raise FileError(
            f"{folder} is not a whole zarr store, and holds no file of a known format. If a job "
            "was writing it, run the job again."
        )
    if len(suffixes := {_READERS.get(file.suffix): file.suffix for file in found}) != 1:
        held = f"files of several formats, {sorted(suffixes.values())}" if found else "no files"
        raise FileError(f"{folder} holds {held}. Give a file, or a pattern such as {folder}/*.nc.")
    receipt = json.loads((folder / RECEIPT).read() or "null")
    if (receipt and receipt["parts"] != len(found)) or (
        not receipt and work_folder(folder).exists()
    ):
        raise FileError(
            f"{folder} lacks some of its parts. Write it again, or restore it from a copy."
        )
    return found


def find_files(path: Any, storage_options: dict[str, Any] | None = None) -> list[Location]:
    """The files or stores that a path, folder, pattern or list stands for, in natural order."""
    if isinstance(path, list | tuple):
        if not path:
            raise FileError("The list of files is empty.")
        return [file for each in path for file in find_files(each, storage_options)]
    location = Location.of(path, storage_options)
    if location.exists():
        return (
            _in_folder(location) if location.is_folder() and not is_zarr(location) else [location]
        )
    if not glob.has_magic(location.path):
        if work_folder(location).exists():
            raise FileError(f"{location} is unfinished. Run the job that writes it again.")
        local = location.fs is None and location.parent.is_folder()
        near = suggest(location.name, os.listdir(location.parent.path)) if local else ""
        raise FileError(
            f"There is no file {location}. {near if near.startswith('Did') else 'Check the path.'}"
        )
    matches = (
        glob.glob(location.path, recursive=True)
        if location.fs is None
        else location.fs.glob(location.path)
    )
    if not (matches := [m for m in matches if not os.path.basename(m).startswith(".")]):
        raise FileError(f"No file matches {location}. Check the folder and the pattern.")
    return [replace(location, path=match.rstrip("/")) for match in natsorted(matches)]


def with_companions(file: Location) -> list[Location]:
    """The file and, for an ENVI image or its header, the other of the two."""
    stem = os.path.splitext(file.path)[0]
    if file.fs is not None or not os.path.exists(f"{stem}.hdr"):
        return [file]
    paths = (stem + suffix for suffix in ("", *_SUFFIXES["raster.read_raster"].split()))
    return [file, *(Location(path) for path in paths if os.path.isfile(path))]


def _read(location: Location, options: OpenOptions) -> Contents:
    if location.is_folder():
        if not is_zarr(location):
            raise FileError(
                f"{location} is not a whole zarr store. Write it again, or leave it out."
            )
        mark = checked_mark(location)
        if mark is None or mark["kind"] == "data":
            return read_group(location, mark)
        if mark["kind"] in ("model", "moments"):
            raise FileError(
                f"{location} holds {mark['kind']}, not data. Use streampca.load, or `model:`."
            )
        return entry_points(group="xarray.backends")["streampca"].load().contents(location)
    envi = location.fs is None and os.path.exists(f"{os.path.splitext(location.path)[0]}.hdr")
    if not (
        reader := _READERS.get(
            ".hdr" if envi and location.suffix not in _READERS else location.suffix
        )
    ):
        raise FileError(
            f"The format of {location} is not known. These are: zarr, {', '.join(_READERS)}."
        )
    if location.fs is not None and reader not in _REMOTE:
        raise FileError(
            f"{location}: only zarr, Parquet and CSV are read from a URL. Download it first."
        )
    module, function = reader.split(".")
    return getattr(import_module(f"streampca.readers.{module}"), function)(location, options)


def _chosen(contents: Contents, options: OpenOptions) -> Contents:
    """The variables meant, unpacked, with the labels that belong to them."""
    variables, coords = contents.variables, dict(contents.coords)
    if options.variable is not None:
        known, names = {**coords, **variables}, []
        for asked in map(str, options.variable):
            spellings = (asked, asked.lstrip("/"), asked.rpartition("/")[2])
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
    coords |= {name: unpacked(f) for name, f in contents.variables.items() if len(f.dims) == 1}
    bounds = {
        field.attrs.get(key) for field in coords.values() for key in ("bounds", "climatology")
    }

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
    parts = []
    for location in files:
        with reading(location):
            parts.append(_chosen(_read(location, options), options))
    return parts


def as_dataset(parts: list[Contents], options: OpenOptions) -> xr.Dataset:
    return select(join(parts, options.concat_dim).to_dataset(), options.select)


def only_array(dataset: xr.Dataset) -> xr.DataArray:
    (array,) = dataset.data_vars.values()
    # A DataArray cannot hold bounds, which have a dimension of their own.
    for name, coordinate in array.coords.items():
        if {"bounds", "climatology"} & set(coordinate.attrs):
            kept = {k: v for k, v in coordinate.attrs.items() if k not in ("bounds", "climatology")}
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
