"""`open`: reading what files hold, picking the variables, and joining them."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Unpack

import xarray as xr

from streampca.errors import FileError, OptionError
from streampca.io.cf.labels import as_label
from streampca.io.cf.packed_values import gap_marker, unpacked
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.files import Paths, find_files
from streampca.io.formats import ZARR
from streampca.io.identify import format_of, refuse_other_format
from streampca.io.join import join
from streampca.io.location import Location
from streampca.io.origins import FileOrigin, watched_field
from streampca.io.readers.tables import NoRows
from streampca.io.readers.zarr import is_zarr, zipped_root
from streampca.layout.data import NODATA, Labelled, only_array
from streampca.layout.geography import BOUNDS
from streampca.layout.selection import select
from streampca.options import OpenOptions, parse, suggest
from streampca.signatures import Names, OpenKeywords, spelled_out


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

    # A reader that knows which files each variable comes from has said so already.
    known = all(field.source.origins for field in contents.variables.values())
    files = [
        opened,
        *map(FileOrigin.of, () if known or location.fs else kind.other_files(location, options)),
    ]

    def watched(fields: dict[str, Field]) -> dict[str, Field]:
        return {
            name: field if field.loaded or field.source.origins else watched_field(field, *files)
            for name, field in fields.items()
        }

    return replace(contents, variables=watched(contents.variables), coords=watched(contents.coords))


def _read(location: Location, options: OpenOptions) -> Contents:
    if location.is_remote_store:
        return ZARR.read(location, options)
    if not location.is_folder():
        return (_read_file if zipped_root(location) is None else ZARR.read)(location, options)
    if not is_zarr(location):
        raise FileError(f"{location} is not a whole zarr store. Write it again, or leave it out.")
    return ZARR.read(location, options)


def _meant(contents: Contents, options: OpenOptions) -> dict[str, Field]:
    """The variables that were asked for or, by default, all but the vectors among matrices."""
    variables = contents.variables
    if options.variable is None:
        return {
            name: field for name, field in variables.items() if len(field.dims) > 1
        } or variables
    known, found = {**contents.coords, **variables}, {}
    for asked in map(str, options.variable):
        spellings = (contents.aliases.get(asked, asked), asked.strip("/"))
        if (name := next((each for each in spellings if each in known), None)) is None:
            raise OptionError(
                f"{contents.name} has no variable {asked!r}. {suggest(asked, variables)}"
            )
        found[name] = known[name]
    return found


def _common_sizes(name: str, variables: dict[str, Field]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for field in variables.values():
        for dim, size in zip(field.dims, field.values.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise OptionError(
                    f"{name} holds arrays of different shapes. Name one as `variable`. "
                    + suggest("", variables)
                )
    return sizes


def _unpacked(field: Field, nodata: float | None) -> Field:
    """It keeps the number that marked its gaps, for results that are stored as whole numbers."""
    found, marker = unpacked(field, nodata), gap_marker(field.attrs, nodata)
    return found if marker is None else replace(found, attrs={**found.attrs, NODATA: marker})


def _chosen(contents: Contents, options: OpenOptions) -> Contents:
    """The variables meant, unpacked, with the labels that belong to them."""
    variables = _meant(contents, options)
    if not variables:
        raise FileError(
            f"{contents.name} holds no array of numbers. If it has groups, name one in `variable`."
        )
    sizes = _common_sizes(contents.name, variables)
    vectors = {name: as_label(x) for name, x in contents.variables.items() if len(x.dims) == 1}
    # Such as cell areas, which an option or the variable itself names.
    measures = " ".join(str(x.attrs.get("cell_measures", "")) for x in variables.values())
    named = {*measures.split(), *(options.labels or ())}
    named_labels = {name: as_label(x) for name, x in contents.variables.items() if name in named}
    coords = contents.coords | vectors | named_labels
    bounds = {field.attrs.get(key) for field in coords.values() for key in BOUNDS}

    def belongs(name: str, label: Field) -> bool:
        fits = [sizes.get(d) == n for d, n in zip(label.dims, label.values.shape, strict=True)]
        return name not in variables and (all(fits) or (name in bounds and all(fits[:-1])))

    return replace(
        contents,
        variables={name: _unpacked(field, options.nodata) for name, field in variables.items()},
        coords={name: field for name, field in coords.items() if belongs(name, field)},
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


@spelled_out(OpenKeywords, OpenOptions)
def open(path: Paths, variable: Names = None, **options: Unpack[OpenKeywords]) -> Labelled:
    """Open files as a lazy xarray object. No values are read, but a CSV is scanned for its length.

    Parameters
    ----------
    path : str, path or a list of them
        A file, folder, pattern or URL: zarr, .npy, .npz, netCDF, HDF5, Parquet, CSV, TIFF, ENVI,
        NIfTI, .h5ad, .mat, GRIB or a store made by `compress`. Also an `AnnData`, to pick a layer.
    variable : name or list of names, optional
        By default, all of them.
    select : dict, optional
        Per dimension, a label, a list of labels or a range: ``{"time": slice("1990", "1999")}``.
    nodata : float, optional
        A value that means "missing", besides those that the file declares.
    columns, labels : name or list of names, optional
        For a table: the columns that are features, and those that label the samples.
    header : bool, optional
        Whether a CSV file has one, where a first row of numbers leaves that open.
    concat_dim : str, optional
        The dimension along which files are joined. A new name stacks them.
    storage_options : dict, optional
        Settings for fsspec.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        A Dataset where several variables are meant. A table has the dimensions (sample, feature).

    Examples
    --------
    >>> import pathlib, tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     table = pathlib.Path(folder, "table.csv")
    ...     _ = table.write_text("site,flow,level\\nnorth,1.5,2.0\\nsouth,2.5,1.0\\n")
    ...     spca.open(table).sel(feature="flow").values
    array([1.5, 2.5])
    """
    checked = parse(OpenOptions, {"variable": variable, **options})
    if type(path).__name__ == "AnnData":
        from streampca.io.readers.cells import from_anndata

        return only_array(select(from_anndata(path, checked), checked.select))
    dataset = as_dataset(read_files(find_files(path, checked.storage_options), checked), checked)
    several = len(dataset.data_vars) > 1 or isinstance(variable, list | tuple)
    return dataset if several else only_array(dataset)
