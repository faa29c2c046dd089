"""Opening a file with the netCDF library, which serves one thread at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import netCDF4
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


@contextmanager
def netcdf_file(path: str, mode: Literal["r", "w", "a"] = "r") -> Iterator[netCDF4.Dataset]:
    """Under xarray's lock. Latin-1 hands over the name's own bytes, whatever they spell."""
    name = os.fsencode(path).decode("latin-1")
    with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(name, mode, encoding="latin-1") as file:
        yield file
