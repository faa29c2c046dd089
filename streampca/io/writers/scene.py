"""A dataset as the bands of one image, with its place on the map and the bands' descriptions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from rasterio import Affine

from streampca.errors import OptionError
from streampca.io.contents import WRITTEN_NODATA
from streampca.io.location import Location
from streampca.io.writers.raw_files import array_to_write
from streampca.kernels.buffers import Array
from streampca.layout.geography import is_longitude, is_projection, map_dims

_LENGTHS = ("nm", "um", "µm", "nanometers", "micrometers", "nanometres", "micrometres")


def _as_bands(dataset: xr.Dataset, location: Location) -> xr.DataArray:
    """(band, y, x). Several maps, such as those of `outliers`, become a band each."""
    maps = dataset.drop_vars([name for name, each in dataset.data_vars.items() if not each.ndim])
    if (
        len(maps.data_vars) > 1
        and len({x.dims for x in maps.data_vars.values()}) == 1 == len(maps.dims) - 1
    ):
        array = maps.to_dataarray("band")
        array.encoding = next(iter(maps.data_vars.values())).encoding
    else:
        array = array_to_write(dataset, location)
    named = tuple(dim for dim in ("y", "x") if dim in array.dims)
    plane = map_dims(array) or (named if len(named) == 2 else array.dims[:2])
    others = [dim for dim in array.dims if dim not in plane]
    if len(plane) < 2 or sum(array.sizes[dim] > 1 for dim in others) > 1:
        raise OptionError(
            f"An image has rows, columns and bands, not {array.dims}. Select some, or use .nc."
        )
    others.sort(key=lambda dim: array.sizes[dim])
    bands = array.squeeze(others[:-1]) if others else array.expand_dims("layer")
    bands = bands.transpose(..., *plane)
    bands.encoding = array.encoding
    return bands


def _step(labels: Array, dim: Hashable) -> float:
    step = float(labels[-1] - labels[0]) / (len(labels) - 1)
    if np.abs(labels - (labels[0] + step * np.arange(len(labels)))).max() > 0.02 * abs(step):
        raise OptionError(f"An image needs even steps along {dim!r}. Regrid it, or use .nc.")
    return step


def _transform(array: xr.DataArray, stored: Affine | None) -> Affine | None:
    """From the labels, which follow any crop. The `stored` one has more digits, if it agrees."""
    if not all(dim in array.coords for dim in array.dims[1:]):
        return stored
    y, x = (array[dim].values.astype(float) for dim in array.dims[1:])
    x = np.unwrap(x, period=360) if is_longitude(array.dims[2], array[array.dims[2]].attrs) else x
    known = stored or Affine.identity()
    down = _step(y, array.dims[1]) if len(y) > 1 else known.e
    right = _step(x, array.dims[2]) if len(x) > 1 else known.a
    found = Affine(right, 0, x[0] - right / 2, 0, down, y[0] - down / 2)
    return known if found.almost_equals(known, 1e-7 * abs(right)) else found


@dataclass(frozen=True)
class Scene:
    array: xr.DataArray
    """(band, y, x)"""
    place: dict[str, object]
    """rasterio's `crs`, and its `transform` or `gcps`."""

    @classmethod
    def of(cls, dataset: xr.Dataset, location: Location) -> Scene:
        import rioxarray  # noqa: F401  It gives arrays their `rio`.

        array, crs, stored = _as_bands(dataset, location), None, None
        _, rows, columns = array.dims
        for name, label in array.coords.items():
            if is_projection(label.attrs) or "gcps" in label.attrs:
                described = array.rio.write_grid_mapping(str(name)).rio
                if gcps := described.get_gcps():
                    return cls(array, {"crs": described.crs, "gcps": gcps})
                crs, text = described.crs, label.attrs.get("GeoTransform")
                stored = Affine.from_gdal(*map(float, text.split())) if text else None
        if crs is None and is_longitude(columns, array[columns].attrs):
            crs = "EPSG:4326"
        elif crs is None and any(
            x.ndim == 2 and is_longitude(n, x.attrs) for n, x in array.coords.items()
        ):
            raise OptionError("An image cannot hold a curved grid's places. Regrid it, or use .nc.")
        if crs and rows in array.coords and array[rows][0] < array[rows][-1]:
            array = array.isel({rows: slice(None, None, -1)})  # North is up.
        transform = _transform(array, stored) if crs or map_dims(array) else None
        placed = transform is not None and not transform.is_identity
        return cls(array, {"crs": crs, **({"transform": transform} if placed else {})})

    @property
    def nodata(self) -> float | None:
        return self.array.encoding.get(
            WRITTEN_NODATA, np.nan if self.array.dtype.kind == "f" else None
        )

    @property
    def names(self) -> list[str]:
        """Of the bands, if they have any."""
        dim, own = self.array.dims[0], self.array.attrs.get("long_name")
        if isinstance(own, tuple | list) and len(own) == len(self.array):
            return [str(each or "") for each in own]
        labels = self.array[dim].values
        if labels.dtype.kind == "M":
            return np.datetime_as_string(labels, "auto").tolist()
        if labels.dtype.kind in "OUT":
            return [str(each) for each in labels]
        if dim in self.array.coords and dim not in ("band", "feature"):
            return [f"{dim} {each:g}" for each in labels]
        return [own] if isinstance(own, str) and len(labels) == 1 else []

    @property
    def spectral(self) -> tuple[dict[str, Array], str]:
        """Any `wavelength` and `fwhm` of the bands, and their units."""
        dim, array = self.array.dims[0], self.array
        along = {
            str(n): x for n, x in array.coords.items() if x.dims == (dim,) and x.dtype.kind in "iuf"
        }
        if str(array[dim].attrs.get("units")).lower() in _LENGTHS:
            along.setdefault("wavelength", array[dim])
        if "wavelength" not in along:
            return {}, ""
        units = along["wavelength"].attrs.get("units") or array.attrs.get("wavelength_units", "")
        return {name: along[name].values for name in ("wavelength", "fwhm") if name in along}, units
