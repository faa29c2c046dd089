"""Telling a file's format by its suffix and, once that has failed, by its first bytes."""

from __future__ import annotations

from streampca.errors import FileError
from streampca.io.formats import FORMATS, HDF5_SIGNATURE, Format, files_by_suffix, in_words
from streampca.io.location import Location
from streampca.io.readers.raster import ENVI, header_of

_HEAD_BYTES = 2**12 + len(HDF5_SIGNATURE)
"""HDF5 may begin behind a block of the user's, of 512 bytes or a power of two above that."""
_STRANGERS = {
    b"\x0e\x03\x13\x01": "HDF4, which is not read. Convert it to netCDF or HDF5",
    b"GRIB": "GRIB, which is not read. Convert it to netCDF",
    b"version https://git-lfs": "a pointer of Git LFS. Fetch the file with git lfs pull",
    b"<": "a web page or XML, such as a failed download leaves. Download it again",
    b"\x1f\x8b": "compressed by gzip. Unpack it",
}


def format_of(location: Location) -> Format:
    named, local = files_by_suffix().get(location.suffix), location.fs is None
    if named and not local and not named.remote:
        remote = in_words([each.title for each in FORMATS.values() if each.remote], "and")
        raise FileError(f"{location}: only {remote} are read from a URL. Download it first.")
    if named and named is not ENVI:
        return named
    if local and header_of(location):  # An ENVI image may have any suffix, or none.
        return ENVI
    if named:
        raise FileError(
            f"The format of {location} is not known: an ENVI image has a .hdr file beside it. Put "
            "that there, or load the values with numpy."
        )
    known = ", ".join(files_by_suffix())
    raise FileError(f"The format of {location} is not known. These are: zarr, {known}.")


def _fits(kind: Format, head: bytes) -> bool:
    behind_a_block = HDF5_SIGNATURE in kind.signatures and HDF5_SIGNATURE in head
    return head.startswith(kind.signatures) or behind_a_block


def refuse_other_format(location: Location, expected: Format) -> None:
    """After a file failed to open: say so if it is not what its suffix says."""
    with location.open() as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise FileError(f"{location} is empty. Write or copy it again.")
    if not expected.signatures or _fits(expected, head):
        return
    found = next((text for start, text in _STRANGERS.items() if head.startswith(start)), None)
    if others := [each for each in FORMATS.values() if _fits(each, head)]:
        surest = min(others, key=lambda each: len(each.signatures))  # HDF5 rather than netCDF.
        found = f"{surest.title}. Give it the suffix {surest.suffixes[0]}"
    raise FileError(
        f"Cannot read {location} as {expected.title}: "
        + (f"it is {found}." if found else "its format is not known. Check what wrote it.")
    )
