"""Telling a file's format by its suffix and, once that has failed, by its first bytes."""

from __future__ import annotations

from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.formats import (
    BY_BACKEND,
    FORMATS,
    HDF5_SIGNATURE,
    Format,
    files_by_suffix,
    in_words,
)
from streampca.io.location import Location
from streampca.io.readers.backends import engine_for
from streampca.io.readers.raster import ENVI, header_of

_HEAD_BYTES = 2**12 + len(HDF5_SIGNATURE)
"""HDF5 may begin behind a block of the user's, of 512 bytes or a power of two above that."""
_STRANGERS = {
    b"\x0e\x03\x13\x01": "HDF4, which is not read. Convert it to netCDF or HDF5",
    b"version https://git-lfs": "a pointer of Git LFS. Fetch the file with git lfs pull",
    b"<": "a web page or XML, such as a failed download leaves. Download it again",
    b"\x1f\x8b": "compressed by gzip. Unpack it",
}


def _head(location: Location) -> bytes:
    with reading(location), location.open(by_ranges=True) as file:
        return file.read(_HEAD_BYTES)


def _by_signature(head: bytes) -> Format | None:
    fitting = (each for each in FORMATS.values() if each.signatures and _fits(each, head))
    return min(fitting, key=lambda each: len(each.signatures), default=None)  # HDF5, not netCDF.


def _unnamed(location: Location) -> Format | None:
    """For a suffix that says nothing."""
    local = location.fs is None
    if local and header_of(location):  # An ENVI image may have any suffix, or none.
        return ENVI
    found = _by_signature(_head(location))
    if found and found.title in ("HDF5", "netCDF", "GRIB"):
        return found
    return BY_BACKEND if local and engine_for(location) else None


def format_of(location: Location) -> Format:
    named = files_by_suffix().get(location.suffix)
    found = named if named and named is not ENVI else _unnamed(location)
    if (meant := found or named) and location.fs is not None and not meant.from_urls:
        remote = in_words([each.title for each in FORMATS.values() if each.from_urls], "and")
        raise FileError(f"{location}: only {remote} are read from a URL. Download it first.")
    if found:
        return found
    if named:
        raise FileError(
            f"The format of {location} is not known: an ENVI image has a .hdr file beside it. Put "
            "that there, or load the values with numpy."
        )
    raise FileError(
        f"The format of {location} is not known. These are: zarr, {', '.join(files_by_suffix())}, "
        "and what an installed backend of xarray opens."
    )


def _fits(kind: Format, head: bytes) -> bool:
    behind_a_block = HDF5_SIGNATURE in kind.signatures and HDF5_SIGNATURE in head
    return head.startswith(kind.signatures) or behind_a_block


def refuse_other_format(location: Location, expected: Format) -> None:
    """After a file failed to open: say so if it is not what its suffix says."""
    head = _head(location)
    if not head:
        raise FileError(f"{location} is empty. Write or copy it again.")
    if not expected.signatures or _fits(expected, head):
        return
    found = next((text for start, text in _STRANGERS.items() if head.startswith(start)), None)
    if surest := _by_signature(head):
        found = f"{surest.title}. Give it the suffix {surest.suffixes[0]}"
    raise FileError(
        f"Cannot read {location} as {expected.title}: "
        + (f"it is {found}." if found else "its format is not known. Check what wrote it.")
    )
