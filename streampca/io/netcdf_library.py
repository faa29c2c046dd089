"""Opening a file with the netCDF library, which serves one thread at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import netCDF4

from streampca.engine.private_names import netcdf_lock
from streampca.errors import FileError


@contextmanager
def netcdf_file(path: str, mode: Literal["r", "w", "a"] = "r") -> Iterator[netCDF4.Dataset]:
    """Under xarray's lock."""
    if any("\ud800" <= character <= "\udfff" for character in path):
        raise FileError(f"netCDF needs a path in UTF-8, and {path!a} is not. Rename it.")
    with netcdf_lock, netCDF4.Dataset(path, mode) as file:
        yield file
