"""zarr groups as contents."""

from __future__ import annotations

import base64
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import zarr

from streampca.errors import FileError
from streampca.io.cf.labels import decoded
from streampca.io.contents import Contents, Field
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import APPENDING, OWN_ATTRIBUTES, Json, is_plain
from streampca.io.origins import FileOrigin, watched_field
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.io.web import ZARR_MARKERS
from streampca.layout.data import UNNAMED, plain_dims
from streampca.layout.geography import Attributes

_CODEC_PACKAGES = {
    "imagecodecs": "imagecodecs",
    "zfpy": "zfpy",
    "blosc2": "ocf-blosc2",
    "grib": "gribberish",
}


def is_zarr(location: Location) -> bool:
    if location.on_web:  # Without the right to list, an absent file is "forbidden".
        return any(location.fs.exists((location / name).path) for name in ZARR_MARKERS)
    return any((location / name).exists() for name in ZARR_MARKERS)


def zipped_root(location: Location) -> str | None:
    """Where in a local zip archive a zarr store begins, if it holds one."""
    if (
        location.fs is not None
        or location.suffix != ".zip"
        or not zipfile.is_zipfile(location.path)
    ):
        return None
    with zipfile.ZipFile(location.path) as archive:
        paths = [name.rpartition("/") for name in archive.namelist()]
    return min((top for top, _, name in paths if name in ZARR_MARKERS), key=len, default=None)


def _field(stored: ZarrArray) -> Field:
    array = stored.array
    attrs: Json = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    dims = tuple(dims) if dims and all(dims) else plain_dims(array.ndim)
    if isinstance(fill := attrs.get("_FillValue"), str) and re.fullmatch(r"[\w+/]{11}=", fill):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        # This is where xarray keeps it. But 0 is zarr's default too, so it is data unless packed.
        fill, packed = array.metadata.fill_value, {"scale_factor", "add_offset"} & set(attrs)
        if fill is not None and array.dtype.kind in "iuf" and (fill or packed):
            attrs["missing_value" if "_FillValue" in attrs else "_FillValue"] = fill
    return Field(dims, stored.as_source(), attrs)


def _stored(array: zarr.Array, root: Location, ours: bool) -> ZarrArray:
    if isinstance(array.store, zarr.storage.ZipStore):
        return ZarrArray(array, None, ours, root)
    return ZarrArray(array, root / array.path if array.path else root, ours, root)


def _on_web(group: zarr.Group, asked: Iterable[str]) -> dict[str, zarr.Array]:
    """A web server may list nothing. Names then come from the consolidated metadata or the user."""
    root = zarr.open_group(group.store, mode="r", zarr_format=group.metadata.zarr_format)
    arrays: dict[str, zarr.Array] = {}
    with suppress(FileNotFoundError):
        arrays = dict((root[group.path] if group.path else root).arrays())  # type: ignore[union-attr]
    names = list(arrays) or [name.rpartition("/")[2] for name in asked]
    if not names:
        raise FileError(
            f"{group.store.path} has no consolidated metadata, and its server lists no "  # type: ignore[attr-defined]
            "folders. Name the arrays as `variable`."
        )
    for name in names:
        if isinstance(array := group.get(name, arrays.get(name)), zarr.Array):
            arrays[name] = array
            dims = getattr(array.metadata, "dimension_names", None)
            labels = [*(dims or array.attrs.get("_ARRAY_DIMENSIONS", ()))]  # type: ignore[misc]
            labels += str(array.attrs.get("coordinates", "")).split()
            names += [label for label in labels if label and label not in names]
    return dict(sorted(arrays.items()))


def _explain_codec(location: Location, error: Exception) -> None:
    """zarr names a codec that it lacks in one of several ways."""
    if type(error).__name__ == "UnknownCodecError" or "codec not available" in str(error):
        codec = re.split(r"\n|\. ", str(error))[0]
        package = next((p for word, p in _CODEC_PACKAGES.items() if word in codec), None)
        remedy = f"Install {package}" if package else "Install the package that provides it"
        raise FileError(f"{location} needs a codec that is not installed: {codec}. {remedy}.")


def open_arrays(
    location: Location,
    listed: Iterable[str] | None = None,
    group: str = "",
    asked: Iterable[str] = (),
) -> tuple[dict[str, ZarrArray], Attributes]:
    """The arrays and attributes of a store, or of a `group` in it.

    `listed` names the arrays of a group of ours.
    """
    with reading(location):
        store, top = location.store(read_only=True), zipped_root(location)
        if top is not None:
            store, group = zarr.storage.ZipStore(location.path, mode="r"), f"{top}/{group}"
        try:
            node = zarr.open(store, path=group.strip("/"), mode="r", use_consolidated=False)
            if isinstance(node, zarr.Array):
                return {UNNAMED: _stored(node, location, False)}, {}
            if APPENDING in node.attrs:
                node = zarr.open_group(store, path=node.path, mode="r", use_consolidated=True)
            if listed is not None:
                arrays: dict = {name: node.get(name) for name in listed}
            else:
                arrays = _on_web(node, asked) if location.on_web else dict(sorted(node.arrays()))
        except (ValueError, KeyError) as error:
            if isinstance(error, FileNotFoundError) and group:
                return {}, {}
            _explain_codec(location, error)
            raise
        if lost := [name for name, array in arrays.items() if array is None]:
            raise FileError(
                f"The array {location / lost[0]} is gone. Restore the store from a copy."
            )
        attrs = {name: value for name, value in node.attrs.items() if name not in OWN_ATTRIBUTES}
        return {n: _stored(a, location, listed is not None) for n, a in arrays.items()}, attrs


def _origin(stored: ZarrArray) -> FileOrigin:
    """An array stands for what was opened only while its metadata is the same file."""
    assert stored.root is not None
    name = "zarr.json" if stored.array.metadata.zarr_format == 3 else ".zarray"
    return FileOrigin.of(stored.location / name if stored.location else stored.root, stored.root)


def fields_of(
    arrays: dict[str, ZarrArray], watch: bool = True, asked: Iterable[str] = ()
) -> dict[str, Field]:
    if not watch:
        return {name: _field(stored) for name, stored in arrays.items()}
    meant = {name.rpartition("/")[2] for name in asked}
    for name, stored in arrays.items():
        if name in meant or not meant:
            stored.note_chunks()
    return {name: watched_field(_field(x), _origin(x)) for name, x in arrays.items()}


def read_group(location: Location, listing: Json, watch: bool = True) -> Contents:
    """The contents of a group of ours. `listing` is that of its `Group`."""
    names = listing["arrays"]
    stored, attrs = open_arrays(location, names)
    arrays = {name: stored[folder] for folder, name in names.items()}
    addable = is_plain(listing) and not location.on_web
    if addable and set(location.names()) - {"zarr.json", *names}:
        everything, _ = open_arrays(location)
        arrays |= {name: array for name, array in everything.items() if name not in names}
    return decoded(str(location), fields_of(arrays, watch), attrs, set(listing["coords"]))
