"""A .tif: a GeoTIFF for what lies on a map or has bands, and otherwise a stack of pages."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.contents import WRITTEN_NODATA
from streampca.io.extras import require_extra
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.io.readers.tiff import AXES, CALIBRATION, NODATA_TAG
from streampca.io.writers.raster import geotiff_output, is_raster
from streampca.io.writers.raw_files import array_to_write, in_usual_type, raw_output

_LETTERS = {name: letter for letter, name in AXES.items()} | {"component": "C"}
_IMAGEJ_AXES, _IMAGEJ_TYPES = "TZCYXS", ("uint8", "uint16", "float32")
_CLASSIC_BYTES = 2**32 - 2**28


def _axes(array: xr.DataArray) -> str:
    letters = [_LETTERS.get(str(dim), "Q") for dim in array.dims]
    return "".join(
        letters if "Y" in letters and "X" in letters else [*"Q" * (array.ndim - 2), *"YX"]
    )


def _in_page_order(array: xr.DataArray) -> xr.DataArray:
    if not {"y", "x"} <= set(array.dims):
        return (
            array.transpose("component", ...)
            if "component" in array.dims and array.ndim > 2
            else array
        )
    known = [
        dim for letter in _IMAGEJ_AXES for dim in array.dims if _LETTERS.get(str(dim)) == letter
    ]
    return array.transpose(..., *known)


def _laying_out(array: xr.DataArray, dtype: np.dtype) -> Callable[[str], int]:
    """What writes the file without its values, and gives their offset."""
    import tifffile

    axes, attrs = _axes(array), array.attrs
    large = array.size * dtype.itemsize > _CLASSIC_BYTES
    coloured = axes.endswith("S") and array.shape[-1] in (3, 4)
    known = set(axes) <= set(_IMAGEJ_AXES) and len(set(axes)) == len(axes)
    imagej = known and dtype.name in _IMAGEJ_TYPES and not large and "S" not in axes
    nodata = array.encoding.get(WRITTEN_NODATA)
    settings: dict = {
        "shape": array.shape,
        "dtype": dtype,
        "imagej": imagej,
        "bigtiff": large,
        "photometric": "rgb" if coloured else "minisblack",
        "metadata": {"axes": axes, **{name: attrs[name] for name in CALIBRATION if name in attrs}},
        "resolution": tuple(1 / size for size in attrs.get("pixel_size", (1, 1))),
        "extratags": [] if nodata is None else [(NODATA_TAG, "s", 0, str(nodata), True)],
    }

    def lay_out(path: str) -> int:
        with warnings.catch_warnings(action="ignore"):
            place = tifffile.imwrite(path, returnoffset=True, **settings)
        assert place is not None
        return place[0]

    return lay_out


def tiff_output(dataset: xr.Dataset, location: Location) -> Output:
    if is_raster(dataset):
        return geotiff_output(dataset, location)
    require_extra("tiff", "A stack in a .tif")
    array = _in_page_order(array_to_write(dataset, location))
    if array.ndim < 2:
        raise OptionError("A TIFF file holds images, of two dimensions or more. Use .npy or .zarr.")
    values = in_usual_type(array)
    lay_out = _laying_out(array, values.dtype)
    with tempfile.TemporaryDirectory() as folder:  # The trial has a hole where the values go.
        offset = lay_out(f"{folder}/trial.tif")
    return raw_output(values, location.path, offset, lambda: lay_out(location.path))
