"""The table of file formats. Nothing else knows a suffix, or which module reads or writes what.

Readers and writers are named here and not imported, so that a program pays only for the formats
that it meets, and so that the command line's help stays quick.
"""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from streampca.errors import OptionError

if TYPE_CHECKING:
    import xarray as xr

    from streampca.io.contents import Contents
    from streampca.io.location import Location
    from streampca.io.publish.output import Output
    from streampca.options import OpenOptions


@dataclass(frozen=True)
class Format:
    title: str
    suffixes: tuple[str, ...]
    """The usual one comes first."""
    reader: str
    """As "module:function" in `io.readers`: `(location, options) -> Contents`."""
    writer: str | None = None
    """As "module:function" in `io.writers`: `(dataset, location) -> Output`."""
    signatures: tuple[bytes, ...] = ()
    """How its files begin, if they all do so in one of a few ways."""
    holds: Literal["variables", "one array", "a table"] = "variables"
    from_urls: bool = False
    to_urls: bool = False
    written: tuple[str, ...] = ()
    """The suffixes that its writer takes, if not all."""
    declares_nodata: bool = False
    """Whether a file can say which number marks its gaps."""
    companions: str | None = None
    """Where a file may draw on others: a function like `reader` that gives their locations."""

    def read(self, location: Location, options: OpenOptions) -> Contents:
        return resolve_name(f"streampca.io.readers.{self.reader}")(location, options)

    def other_files(self, location: Location, options: OpenOptions) -> list[Location]:
        if self.companions is None:
            return []
        return resolve_name(f"streampca.io.readers.{self.companions}")(location, options)

    def output(self, dataset: xr.Dataset, location: Location) -> Output:
        return resolve_name(f"streampca.io.writers.{self.writer}")(dataset, location)


HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip", ".zst": "zstd"}
"""The suffixes of compressed text, with fsspec's names for their methods."""

FORMATS = {
    each.title: each
    for each in (
        Format(
            "zarr",
            (".zarr",),
            "zarr_stores:read_store",
            "zarr:zarr_output",
            from_urls=True,
            to_urls=True,
            declares_nodata=True,
        ),
        Format(
            "netCDF",
            (".nc", ".nc4", ".cdf", ".netcdf"),
            "remote_netcdf:read_any_netcdf",
            "netcdf:netcdf_output",
            signatures=(b"CDF", HDF5_SIGNATURE),
            from_urls=True,
            declares_nodata=True,
        ),
        Format(
            ".npy",
            (".npy",),
            "npy:read_npy",
            "npy:npy_output",
            signatures=(b"\x93NUMPY",),
            from_urls=True,
            holds="one array",
        ),
        Format(".npz", (".npz",), "npy:read_npz", signatures=(b"PK",)),
        Format(
            "HDF5",
            (".h5", ".hdf5", ".he5", ".hdf", ".nxs", ".hspy"),
            "hdf5:read_hdf5",
            signatures=(HDF5_SIGNATURE,),
            from_urls=True,
            companions="hdf5:other_files",
        ),
        Format(
            "Parquet",
            (".parquet", ".parq", ".pq"),
            "parquet:read_parquet",
            "parquet:parquet_output",
            signatures=(b"PAR1",),
            holds="a table",
            from_urls=True,
            to_urls=True,
        ),
        Format(
            "CSV",
            (".csv", ".tsv", ".txt", ".tab", *COMPRESSED),
            "csv:read_text",
            "csv:csv_output",
            holds="a table",
            from_urls=True,
            written=(".csv", ".tsv"),
        ),
        Format(
            "TIFF",
            (".tif", ".tiff"),
            "tiff:read_tiff",
            "tiff:tiff_output",
            from_urls=True,
            declares_nodata=True,
            signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
            holds="one array",
            companions="raster:other_files",
        ),
        Format(
            "ENVI",
            (".hdr", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip"),
            "raster:read_raster",
            "raster:envi_output",
            holds="one array",
            written=(".hdr", ".img"),
            declares_nodata=True,
            companions="raster:other_files",
        ),
        Format(
            "NIfTI",
            (".nii", ".nii.gz"),
            "nifti:read_nifti",
            "nifti:nifti_output",
            holds="one array",
        ),
        Format("AnnData", (".h5ad",), "cells:read_h5ad", signatures=(HDF5_SIGNATURE,)),
        Format("MATLAB", (".mat",), "matlab:read_matlab"),
        Format(
            "GRIB",
            (".grib", ".grib2", ".grb", ".grb2"),
            "backends:read_grib",
            signatures=(b"GRIB",),
        ),
    )
}
ZARR = FORMATS["zarr"]
"""The one format that is a folder, and that models and compressed stores have."""
BY_BACKEND = Format("a format of xarray's", (), "backends:read_by_backend")
"""For a file that none of the others reads."""


def files_by_suffix() -> dict[str, Format]:
    return {x: each for each in FORMATS.values() if each is not ZARR for x in each.suffixes}


def in_words(names: list[str], last: str = "or") -> str:
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]


def writable_suffixes(remote: bool = False) -> str:
    """In words, for messages and help."""
    formats = (x for x in FORMATS.values() if x.writer and (x.to_urls or not remote))
    return in_words([each.suffixes[0] for each in formats])


def names_a_file(text: object) -> bool:
    """Whether an option's value is the path of an array, and not the name of a column."""
    return isinstance(text, str) and text.endswith(
        (*(x.suffixes[0] for x in FORMATS.values()), ".nii.gz")
    )


def format_to_write(target: Location) -> Format:
    found = ZARR if target.suffix in ("", *ZARR.suffixes) else files_by_suffix().get(target.suffix)
    if (
        found is None
        or found.writer is None
        or target.suffix not in (found.written or [target.suffix])
    ):
        raise OptionError(f"Cannot write {target}: end the name in {writable_suffixes()}.")
    if target.fs is not None and not found.to_urls:
        raise OptionError(
            f"{target.suffix} files are written locally. For a URL use "
            f"{writable_suffixes(remote=True)}."
        )
    return found


def check_store(target: Location) -> None:
    """Refuse a name for a zarr store that promises a file of the kind that results have."""
    named = files_by_suffix().get(target.suffix)
    if named and target.suffix == named.suffixes[0] and (named.writer or named.holds == "a table"):
        raise OptionError(f"Models and compressed stores are zarr folders. End {target} in .zarr.")
