"""Any zarr store: another program's, a plain one of ours, or a compressed one."""

from __future__ import annotations

from importlib.metadata import entry_points

from streampca.errors import FileError
from streampca.io.contents import Contents, Members
from streampca.io.location import Location
from streampca.io.marks import checked_mark, is_plain
from streampca.io.readers.groups import in_groups
from streampca.io.readers.zarr import fields_of, open_arrays, read_group
from streampca.options import OpenOptions


def read_store(location: Location, options: OpenOptions) -> Contents:
    mark = checked_mark(location)
    if mark is None:
        asked = [str(name) for name in options.variable or ()]

        def members_of(group: str) -> Members:
            arrays, attrs = open_arrays(location, group=group, asked=asked)
            return fields_of(arrays, asked=asked), attrs

        return in_groups(str(location), asked, members_of)
    if is_plain(mark):
        return read_group(location, mark)
    if mark["kind"] in ("model", "moments"):
        raise FileError(
            f"{location} holds {mark['kind']}, not data. Use streampca.load, or `model:`."
        )
    # The codec is on a higher floor. It comes in the way that it comes into xarray.
    return entry_points(group="xarray.backends")["streampca"].load().contents(location)
