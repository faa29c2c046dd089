"""zarr groups as contents."""

from __future__ import annotations

import base64
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import zarr

from streampca.errors import FileError
from streampca.io.cf.labels import decoded
from streampca.io.contents import UNNAMED, Contents, Field, plain_dims
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import MARK
from streampca.io.origins import FileOrigin, watching
from streampca.io.readers.zarr_arrays import ZarrArray
from streampca.io.web import ZARR_MARKERS

Members = tuple[dict[str, Field], dict[str, Any]]
"""The raw arrays of a group, and its attributes."""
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


def _field(array: Any, root: Location, ours: bool) -> Field:
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    dims = tuple(dims) if dims and all(dims) else plain_dims(array.ndim)
    if isinstance(fill := attrs.get("_FillValue"), str) and re.fullmatch(r"[\w+/]{11}=", fill):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        # This is where xarray keeps it. But 0 is zarr's default too, so it is data unless packed.
        fill, packed = array.metadata.fill_value, {"scale_factor", "add_offset"} & set(attrs)
        if fill is not None and array.dtype.kind in "iuf" and (fill or packed):
            attrs["missing_value" if "_FillValue" in attrs else "_FillValue"] = fill
    zipped = isinstance(array.store, zarr.storage.ZipStore)
    location = None if zipped else root / array.path if array.path else root
    return Field(dims, ZarrArray(array, location, ours, root), attrs)


def _on_web(group: zarr.Group, asked: Iterable[str]) -> dict[str, Any]:
    """A web server may list nothing. Names then come from the consolidated metadata or the user."""
    root = zarr.open_group(group.store, mode="r", zarr_format=group.metadata.zarr_format)
    arrays: dict[str, Any] = {}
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


def open_members(
    location: Location, listed: Any = None, group: str = "", asked: Iterable[str] = ()
) -> Members:
    """Of a store, or of a `group` in it. `listed` names the arrays of a group of ours."""
    with reading(location):
        store, top = location.store(read_only=True), zipped_root(location)
        if top is not None:
            store, group = zarr.storage.ZipStore(location.path, mode="r"), f"{top}/{group}"
        try:
            node = zarr.open(store, path=group.strip("/"), mode="r", use_consolidated=False)
            if isinstance(node, zarr.Array):
                return {UNNAMED: _field(node, location, False)}, {}
            if listed is not None:
                arrays = {name: node.get(name) for name in listed}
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
        attrs = {name: value for name, value in node.attrs.items() if name != MARK}
        return {n: _field(a, location, listed is not None) for n, a in arrays.items()}, attrs


def watched_members(members: Members, asked: Iterable[str] = ()) -> Members:
    """An array stands for what was opened only while its metadata is the same file."""
    meant = {name.rpartition("/")[2] for name in asked}
    for name, field in members[0].items():
        if name in meant or not meant:
            field.values.note_chunks()

    def watched(field: Field) -> Field:
        source: ZarrArray = field.values
        assert source.root is not None
        name = "zarr.json" if source.array.metadata.zarr_format == 3 else ".zarray"
        file = source.root if source.location is None else source.location / name
        return watching(field, FileOrigin.of(file, source.root))

    return {name: watched(field) for name, field in members[0].items()}, members[1]


def read_group(location: Location, listing: dict[str, Any], watch: bool = True) -> Contents:
    """The contents of a group of ours. `listing` is that of its `Group`."""
    fields, attrs = open_members(location, listing["arrays"])
    fields = {name: fields[stored] for stored, name in listing["arrays"].items()}
    addable = listing.get("kind") == "data" and not location.on_web
    if addable and set(location.names()) - {"zarr.json", *listing["arrays"]}:
        added = open_members(location)[0].items()
        fields |= {name: field for name, field in added if name not in listing["arrays"]}
    members = watched_members((fields, attrs)) if watch else (fields, attrs)
    return decoded(str(location), *members, set(listing["coords"]))
