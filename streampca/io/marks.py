"""The attribute that says what a store of ours is, and the checksums of its metadata."""

from __future__ import annotations

import json
import zlib
from typing import Any

from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location

Json = dict[str, Any]
"""An object of JSON. `docs/format.md` says which keys each has."""
MARK = "streampca"
"""The root attribute, written last, that says what a store of ours is."""
APPENDING, APPENDED = f"{MARK}_appending", f"{MARK}_appended"
"""Two more: that an append is under way or was cut off, and which jobs have appended."""
OWN_ATTRIBUTES = MARK, APPENDING, APPENDED
FORMAT = 2
"""The version that is written. All earlier ones are read."""


def checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def _damaged(location: Location, remedy: str = "") -> FileError:
    return FileError(
        f"The metadata of {location} is damaged or was edited. Restore it from a copy{remedy}."
    )


def metadata_of(location: Location) -> Json:
    with reading(location):
        content = (location / "zarr.json").read()
    try:
        return json.loads(b"{}" if content is None else content)
    except ValueError:
        raise _damaged(location) from None


def is_plain(mark: Json) -> bool:
    """Whether the store's arrays are the data itself, which any reader of zarr can see."""
    return mark.get("kind") in ("data", "bounded") and "guarded" not in mark


def arrays_metadata(location: Location) -> dict[str, Json]:
    """Of each node in a group. During an append, only the root's copy counts."""
    root = metadata_of(location)
    if APPENDING in root.get("attributes", {}):
        return dict(root["consolidated_metadata"]["metadata"])
    names = sorted(set(location.names()) - {"zarr.json"})
    found = location.for_each(metadata_of, [location / name for name in names])
    return {name: each for name, each in zip(names, found, strict=True) if each}


def bounds_of(arrays: dict[str, Json]) -> dict[str, list[float]]:
    """For each of these arrays that is under streampca's codec: one bound, or one per feature."""
    found = {}
    for name, metadata in arrays.items():
        for outer in metadata.get("codecs", ()):
            for codec in outer.get("configuration", {}).get("codecs", [outer]):  # Within shards.
                if codec["name"] == MARK:
                    bound = codec["configuration"]["max_error"]
                    found[name] = bound if isinstance(bound, list) else [bound]
    return found


def root_metadata(attrs: Json, arrays: dict[str, Json], mark: Json | None) -> Json:
    """Of a plain store. The copy of its arrays' metadata also spares xarray a warning."""
    copy = {"kind": "inline", "must_understand": False, "metadata": arrays}
    root = {"zarr_format": 3, "node_type": "group", "consolidated_metadata": copy}
    if mark is not None:
        listed = [name for name in attrs if name not in OWN_ATTRIBUTES]
        attrs = {**attrs, MARK: {**mark, "checksum": contents_checksum(root), "attributes": listed}}
        attrs[MARK]["attributes_checksum"] = attributes_checksum(attrs)
    return {"attributes": attrs, **root}


def contents_checksum(metadata: Json) -> int:
    return checksum(metadata.get("consolidated_metadata"))


def attributes_checksum(attrs: Json) -> int:
    """Of a `data` store's mark and the attributes that it lists. Users may add others."""
    mark = {key: value for key, value in attrs[MARK].items() if key != "attributes_checksum"}
    return checksum([mark, [attrs.get(name) for name in mark.get("attributes", [])]])


def metadata_checksum(location: Location, attrs: Json) -> int:
    """Of a group's attributes and of the metadata of the nodes that its mark calls guarded."""
    mark = {key: value for key, value in attrs[MARK].items() if key != "checksum"}
    nodes = location.for_each(metadata_of, [location / name for name in mark.get("guarded", [])])
    return checksum([{**attrs, MARK: mark}, *nodes])


def _attributes(metadata: Json) -> Json:
    """xarray copies our mark into stores of its own. Their list of contents gives them away."""
    attrs = metadata.get("attributes", {})
    mark = attrs.get(MARK)
    if isinstance(mark, dict) and is_plain(mark):
        return attrs if mark.get("checksum") == contents_checksum(metadata) else {}
    return attrs


def mark_of(location: Location) -> Json | None:
    """What streampca recorded in a store that it wrote, or None for any other folder."""
    mark = _attributes(metadata_of(location)).get(MARK)
    return mark if isinstance(mark, dict) and "kind" in mark else None


def checked_mark(location: Location) -> Json | None:
    """The mark, once all the metadata that will be read is known to be as it was written."""
    attrs = _attributes(metadata := metadata_of(location))
    # A mark whose own name was damaged is still known by its keys.
    marks = [
        each
        for key, each in attrs.items()
        if isinstance(each, dict)
        and (key == MARK or {"guarded", "attributes_checksum"} & set(each))
    ]
    if not marks:
        return None
    mark = marks[0]
    if isinstance(version := mark.get("format"), int) and version > FORMAT:
        raise FileError(
            f"{location} has format version {version}; this streampca reads versions up to "
            f"{FORMAT}. Upgrade streampca."
        )
    if MARK not in attrs:
        raise _damaged(location)
    if is_plain(mark):
        _check_data(location, metadata)
    elif mark.get("checksum") != metadata_checksum(location, attrs):
        raise _damaged(location)
    return mark


def _check_data(location: Location, metadata: Json) -> None:
    """Each array's own metadata is what is read. It must equal the copy under the checksum."""
    attrs, remedy = metadata["attributes"], f" or, to keep an edit, remove its attribute {MARK!r}"
    mark = attrs[MARK]
    if mark.get("format") != 1 and mark.get("attributes_checksum") != attributes_checksum(attrs):
        raise _damaged(location, remedy)
    if APPENDING in attrs:
        return
    copies = metadata["consolidated_metadata"]["metadata"]
    owns = location.for_each(metadata_of, [location / name for name in copies])
    for (name, copy), own in zip(copies.items(), owns, strict=True):
        if not own:
            raise FileError(f"The array {location / name} is gone. Restore the store from a copy.")
        if checksum(own) != checksum(copy):
            raise _damaged(location / name, remedy.replace("its", "the store's"))
