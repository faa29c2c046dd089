"""One array as NIfTI, with the affine that it came with."""

from __future__ import annotations

import gzip
import io
import shutil

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.extras import require_extra
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.io.raw import RawArray
from streampca.io.readers.nifti import AFFINE, SPACE
from streampca.io.writers.raw_files import array_to_write, in_usual_type, raw_output
from streampca.kernels.buffers import Array

_LONGEST_AXIS = 2**15 - 1
"""Of NIfTI-1."""


def _affine(array: xr.DataArray) -> Array:
    """That of the input, moved to where a crop or a stride begins."""
    if AFFINE not in array.coords:
        return np.eye(4)
    to_input = np.eye(4)
    for axis, dim in enumerate(SPACE):
        voxels = np.atleast_1d(array[dim].values) if dim in array.coords else np.zeros(1)
        if len(steps := np.unique(np.diff(voxels))) > 1:
            raise OptionError(f"The voxels along {dim!r} are not evenly spaced. Use .zarr or .nc.")
        to_input[axis, axis], to_input[axis, 3] = steps[0] if len(steps) else 1, voxels[0]
    return np.reshape(array[AFFINE].attrs[AFFINE], (4, 4)) @ to_input


def _header(array: xr.DataArray, dtype: np.dtype) -> bytes:
    import nibabel

    header = (nibabel.Nifti2Header if max(array.shape) > _LONGEST_AXIS else nibabel.Nifti1Header)()
    place, affine = array[AFFINE].attrs if AFFINE in array.coords else {}, _affine(array)
    header.set_data_shape(array.shape)
    header.set_data_dtype(dtype)
    header.set_qform(affine, int(place.get("qform_code", 0)))
    header.set_sform(affine, int(place.get("sform_code", 0)) or "aligned")
    header["xyzt_units"] = place.get("xyzt_units", 0)
    header["pixdim"][4] = 1 if "component" in array.dims else place.get("step", 1)
    header.write_to(buffer := io.BytesIO())
    return buffer.getvalue().ljust(header.get_data_offset(), b"\0")


def nifti_output(dataset: xr.Dataset, location: Location) -> Output:
    require_extra("nifti", location.suffix)
    array = array_to_write(dataset, location)
    if AFFINE in array.coords:  # A single slice keeps its place.
        array = array.expand_dims([d for d in SPACE if d in array.coords and d not in array.dims])
        array = array.transpose(*(dim for dim in SPACE if dim in array.dims), ...)
    if not 1 <= array.ndim <= 7:
        raise OptionError(f"NIfTI holds 1 to 7 dimensions, not {array.ndim}. Use .zarr.")
    values, zipped = in_usual_type(array).T, location.suffix.endswith(".gz")
    header, plain = (
        _header(array, values.dtype),
        location.parent / "plain.nii" if zipped else location,
    )

    def zip_up(stored: RawArray) -> None:
        if zipped:
            with (
                open(stored.path, "rb") as source,
                gzip.GzipFile(location.path, "wb", 1, mtime=0) as file,
            ):
                shutil.copyfileobj(source, file, 2**22)

    return raw_output(values, plain.path, len(header), lambda: plain.write(header), zip_up)
