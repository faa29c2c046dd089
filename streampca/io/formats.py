"""The formats that are read from files: their suffixes, first bytes and readers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from streampca.errors import FileError
from streampca.io.contents import Contents
from streampca.io.location import Location
from streampca.io.readers.raster import header_of
from streampca.options import OpenOptions

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 2**12 + len(_HDF5)
"""HDF5 may begin behind a block of the user's, of 512 bytes or a power of two above that."""


@dataclass(frozen=True)
class Format:
    """Its module is named, not imported, so that a program pays only for the formats it meets."""

    title: str
    module: str
    function: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    """How its files begin, if they all do so in one of a few ways."""
    remote: bool = False
    """Whether it is read from URLs."""
    spread: bool = False
    """Whether its module has `other_files`, because a file may draw on others."""

    def _function(self, name: str) -> Callable[[Location, OpenOptions], Any]:
        return getattr(import_module(f"streampca.io.readers.{self.module}"), name)

    def read(self, location: Location, options: OpenOptions) -> Contents:
        return self._function(self.function)(location, options)

    def other_files(self, location: Location, options: OpenOptions) -> list[Location]:
        return self._function("other_files")(location, options) if self.spread else []

    def fits(self, head: bytes) -> bool:
        return head.startswith(self.signatures) or (_HDF5 in self.signatures and _HDF5 in head)


_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".gz", ".bz2", ".xz", ".zip", ".zst")
_ENVI = (".hdr", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip")
ENVI = Format("ENVI", "raster", "read_raster", _ENVI, spread=True)
FORMATS = [
    Format(".npy", "npy", "read_npy", (".npy",), (b"\x93NUMPY",)),
    Format(".npz", "npy", "read_npz", (".npz",), (b"PK",)),
    Format(
        "HDF5", "hdf5", "read_hdf5", (".h5", ".hdf5", ".he5", ".hdf", ".nxs"), (_HDF5,), spread=True
    ),
    Format("netCDF", "netcdf", "read_netcdf", (".nc", ".nc4", ".cdf", ".netcdf"), (b"CDF", _HDF5)),
    Format("Parquet", "parquet", "read_parquet", (".parquet", ".parq", ".pq"), (b"PAR1",), True),
    Format("text", "csv", "read_text", _TEXT, remote=True),
    Format("TIFF", "raster", "read_raster", (".tif", ".tiff"), _TIFF, spread=True),
    ENVI,
]
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
_STRANGERS = {
    b"\x0e\x03\x13\x01": "HDF4, which is not read. Convert it to netCDF or HDF5",
    b"GRIB": "GRIB, which is not read. Convert it to netCDF",
    b"version https://git-lfs": "a pointer of Git LFS. Fetch the file with git lfs pull",
    b"<": "a web page or XML, such as a failed download leaves. Download it again",
    b"\x1f\x8b": "compressed by gzip. Unpack it",
}


def format_of(location: Location) -> Format:
    found = BY_SUFFIX.get(location.suffix)
    if found in (None, ENVI):
        found = ENVI if location.fs is None and header_of(location) else None
    if found is None and location.suffix in ENVI.suffixes and location.fs is None:
        raise FileError(
            f"The format of {location} is not known: an ENVI image has a .hdr file beside it. Put "
            "that there, or load the values with numpy."
        )
    if location.fs is not None and location.suffix in BY_SUFFIX and not (found and found.remote):
        raise FileError(
            f"{location}: only zarr, Parquet and CSV are read from a URL. Download it first."
        )
    if found is None:
        raise FileError(
            f"The format of {location} is not known. These are: zarr, {', '.join(BY_SUFFIX)}."
        )
    return found


def refuse_other_format(location: Location, expected: Format) -> None:
    """After a file failed to open: say so if it is not what its suffix says."""
    with location.open() as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise FileError(f"{location} is empty. Write or copy it again.")
    if not expected.signatures or expected.fits(head):
        return
    found = next((text for start, text in _STRANGERS.items() if head.startswith(start)), None)
    if other := next((each for each in FORMATS if each.fits(head)), None):
        found = f"{other.title}. Give it the suffix {other.suffixes[0]}"
    raise FileError(
        f"Cannot read {location} as {expected.title}: "
        + (f"it is {found}." if found else "its format is not known. Check what wrote it.")
    )
