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
FORMAT = 2
"""The version that is written. All earlier ones are read."""


def _checksum(value: object) -> int:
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


def contents_checksum(metadata: Json) -> int:
    return _checksum(metadata.get("consolidated_metadata"))


def attributes_checksum(attrs: Json) -> int:
    """Of a `data` store's mark and the attributes that it lists. Users may add others."""
    mark = {key: value for key, value in attrs[MARK].items() if key != "attributes_checksum"}
    return _checksum([mark, [attrs.get(name) for name in mark.get("attributes", [])]])


def metadata_checksum(location: Location, attrs: Json) -> int:
    """Of a group's attributes and of the metadata of the nodes that its mark calls guarded."""
    mark = {key: value for key, value in attrs[MARK].items() if key != "checksum"}
    nodes = location.for_each(metadata_of, [location / name for name in mark.get("guarded", [])])
    return _checksum([{**attrs, MARK: mark}, *nodes])


def _attributes(metadata: Json) -> Json:
    """xarray copies our mark into stores of its own. Their list of contents gives them away."""
    attrs = metadata.get("attributes", {})
    mark = attrs.get(MARK)
    if isinstance(mark, dict) and mark.get("kind") == "data":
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
    if mark.get("kind") == "data":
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
    copies = metadata["consolidated_metadata"]["metadata"]
    owns = location.for_each(metadata_of, [location / name for name in copies])
    for (name, copy), own in zip(copies.items(), owns, strict=True):
        if not own:
            raise FileError(f"The array {location / name} is gone. Restore the store from a copy.")
        if _checksum(own) != _checksum(copy):
            raise _damaged(location / name, remedy.replace("its", "the store's"))
