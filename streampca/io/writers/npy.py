"""One array as .npy."""

from __future__ import annotations

import io

import dask.array as da
import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.io.writers.raw_files import raw_output


def npy_output(dataset: xr.Dataset, location: Location) -> Output:
    if len(dataset.data_vars) != 1:
        raise OptionError(
            f"A .npy file holds one array, not {len(dataset.data_vars)}. Use .zarr or .nc."
        )
    (array,) = dataset.data_vars.values()
    values, header = da.asarray(array.data), io.BytesIO()
    described = np.lib.format.dtype_to_descr(values.dtype)
    fields = {"descr": described, "fortran_order": False, "shape": tuple(map(int, values.shape))}
    np.lib.format.write_array_header_1_0(header, fields)
    return raw_output(
        values, location.path, header.tell(), lambda: location.write(header.getvalue())
    )
