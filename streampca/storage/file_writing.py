"""Datasets as .npy and netCDF. Each task writes its own bytes of the file, without a lock."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.grid import Box
from streampca.errors import OptionError
from streampca.kernels.buffers import Array
from streampca.storage.conventions import encoded_dataset, jsonable
from streampca.storage.location import Location
from streampca.storage.producing import Figures, Output, Sink
from streampca.storage.raw import RawArray
from streampca.storage.zarr_reading import MARK


@dataclass(frozen=True)
class _Region:
    """Where an array lies in its file, which is known only once the file is laid out."""

    find: Callable[[], RawArray]

    @cached_property
    def raw(self) -> RawArray:
        return self.find()

    def store(self, _number: int, box: Box, block: Array) -> None:
        self.raw.write(box, block)


def _local(location: Location) -> str:
    if location.fs is not None:
        raise OptionError(
            f"{location.suffix} files are written locally. For a URL use .zarr or .parquet."
        )
    return location.path


def _in_npy(path: str) -> RawArray:
    mapped = np.load(path, mmap_mode="r")
    return RawArray(path, mapped.offset, mapped.shape, mapped.dtype)


def npy_output(dataset: xr.Dataset, location: Location) -> Output:
    path = _local(location)
    if len(dataset.data_vars) != 1:
        raise OptionError(
            f"A .npy file holds one array, not {len(dataset.data_vars)}. Use .zarr or .nc."
        )
    (variable,) = dataset.data_vars.values()

    def create() -> None:
        np.lib.format.open_memmap(path, "w+", variable.dtype, variable.shape)

    return Output(
        create, [Sink([variable.data], _Region(partial(_in_npy, path)).store)], lambda *_: None
    )


def _in_netcdf(path: str, name: str) -> RawArray:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        array = file[name]
        return RawArray(path, array.id.get_offset(), array.shape, array.dtype)


def _netcdf_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> bool:
        flat = np.asarray(value, object).ndim <= 1
        return isinstance(value, str) or (flat and np.asarray(value).dtype.kind in "iufU")

    return {str(k): v if plain(v) else json.dumps(jsonable(v)) for k, v in attrs.items()}


def netcdf_output(dataset: xr.Dataset, location: Location) -> Output:
    import netCDF4
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    path = _local(location)
    variables, attrs = encoded_dataset(dataset)
    variables = {name.replace("/", "_"): variable for name, variable in variables.items()}
    for name, variable in variables.items():
        if variable.dtype in (bool, np.float16):  # netCDF has neither.
            variables[name] = variable.astype(np.int8 if variable.dtype == bool else np.float32)
            variables[name].attrs |= {"dtype": "bool"} if variable.dtype == bool else {}
    streamed = [
        n
        for n, v in variables.items()
        if v.chunks is not None and v.dtype.kind != "O" and v.size > 1
    ]

    def create() -> None:
        values = {name: v.values for name, v in variables.items() if name not in streamed}
        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, "w") as file:
            file.set_fill_off()
            file.setncatts(_netcdf_attrs(attrs))
            for dim, size in dataset.sizes.items():
                file.createDimension(str(dim), size)
            for name, v in variables.items():
                dtype: Any = str if v.dtype.kind == "O" else v.dtype.newbyteorder("=")
                dims = [str(dim) for dim in v.dims]
                stored = file.createVariable(name, dtype, dims, contiguous=bool(v.size))
                stored.setncatts(_netcdf_attrs(v.attrs))
                if name in streamed:
                    stored[(-1,) * v.ndim] = 0  # Makes the library set its bytes aside.
                else:
                    stored[...] = values[name]

    def finish(_figures: list[Figures], made: dict[str, Any]) -> None:
        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, "a") as file:
            file.setncattr(MARK, json.dumps(made))

    sinks = [
        Sink([variables[n].data], _Region(partial(_in_netcdf, path, n)).store) for n in streamed
    ]
    return Output(create, sinks, finish)
