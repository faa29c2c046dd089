"""GeoTIFF and ENVI through rioxarray, with wavelengths and georeferencing."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.engine.grid import Box, Cuts
from streampca.engine.source import fresh_identity
from streampca.errors import FileError
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions
from streampca.readers.opening import with_companions
from streampca.storage.contents import UNNAMED, Contents, Field
from streampca.storage.location import Location, reading
from streampca.storage.raw import RawArray

warnings.filterwarnings("ignore", "Dataset has no geotransform")


@dataclass(frozen=True, eq=False)
class Raster:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[Cuts, ...]
    identity: str = field(default_factory=fresh_identity)

    paths = property(lambda self: (self.path,))

    def read(self, region: Box) -> Array:
        import rasterio

        bands, rows, columns = ((span.start, span.stop) for span in region)
        with reading(self.path), rasterio.open(self.path) as file:
            return file.read([band + 1 for band in range(*bands)], window=(rows, columns))


def _data_file(location: Location) -> str:
    """People name an ENVI image by its header; GDAL wants the file beside it."""
    if location.suffix != ".hdr":
        return location.path
    for file in with_companions(location):
        if file.suffix not in (".hdr", ".tif", ".tiff"):
            return file.path
    raise FileError(
        f"{location} is a header, and its image is not beside it. Give the image's path."
    )


def read_raster(location: Location, _options: OpenOptions) -> Contents:
    try:
        import rasterio
        import rioxarray
    except ImportError:
        raise FileError(
            f"Reading {location} needs rioxarray: install streampca's `raster` extra."
        ) from None
    path = _data_file(location)
    with rasterio.open(path) as file, rioxarray.open_rasterio(path) as opened:  # type: ignore[union-attr]
        image: Any = opened
        if file.driver == "ENVI":  # GDAL reads zeros past the end.
            RawArray(
                path, int(file.tags(ns="ENVI").get("header_offset", 0)), image.shape, image.dtype
            ).check()
        bands = file.count if file.profile.get("interleave") == "pixel" else 1
        source = Raster(path, image.shape, image.dtype, (bands, *file.block_shapes[0]))
        coords = {name: Field(c.dims, c.values, dict(c.attrs)) for name, c in image.coords.items()}
        attrs = {
            k: v for k, v in image.attrs.items() if k not in coords and not k.startswith("Band_")
        }
        for name, values in (("scale_factor", file.scales), ("add_offset", file.offsets)):
            if len(set(values)) > 1:  # Scales that differ by band stay with the bands, unapplied.
                coords[f"band_{name}"] = Field(("band",), np.array(values))
                attrs.pop(name, None)
        attrs["grid_mapping"] = image.rio.grid_mapping
    return Contents(path, {UNNAMED: Field(image.dims, source, attrs)}, coords)
