"""GeoTIFF and ENVI through rasterio, with masks, scales, wavelengths and georeferencing."""

from __future__ import annotations

import io
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, cast

import numpy as np
import xarray as xr

from streampca.engine.grid import Box
from streampca.engine.progress import log
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.contents import Contents, Field
from streampca.io.extras import require_extra
from streampca.io.failures import reading
from streampca.io.formats import FORMATS
from streampca.io.location import Location
from streampca.io.raw import RawArray
from streampca.kernels.buffers import Array
from streampca.layout.data import UNNAMED
from streampca.options import OpenOptions

if TYPE_CHECKING:
    from rasterio import DatasetReader

warnings.filterwarnings("ignore", "Dataset has no geotransform")
ENVI = FORMATS["ENVI"]
HEADER = ENVI.suffixes[0]
_RAW_SUFFIXES = ("", *ENVI.suffixes[1:])
"""Of the file that holds an ENVI image's values."""


@dataclass(frozen=True)
class Masks:
    """What marks values as missing, besides the nodata value."""

    shared: bool = False
    """Whether the file has a mask band."""
    alpha: int | None = None
    """The band whose zeros are transparent."""
    bad_bands: frozenset[int] = frozenset()


def _opened(image: Location) -> DatasetReader:
    import rasterio

    def by_ranges(path: str, mode: str = "rb") -> IO[bytes]:
        if path != "image.tif":  # GDAL also looks for files beside it.
            raise FileNotFoundError(path)
        # rasterio tells its open files apart by equality, and fsspec's of one URL are all equal.
        return io.BufferedReader(image.open(by_ranges=True))  # type: ignore[type-var]

    return rasterio.open("image.tif", opener=by_ranges) if image.fs else rasterio.open(image.path)


@dataclass(frozen=True, eq=False)
class Raster:
    location: Location
    bands: tuple[int, ...]
    """Numbered from 1, as GDAL does."""
    dtype: np.dtype
    masks: Masks

    def read(self, region: Box) -> Array:
        bands, window = self.bands[region[0]], tuple((x.start, x.stop) for x in region[1:])
        with reading(self.location), _opened(self.location) as file:
            values = file.read(list(bands), window=window).astype(self.dtype, copy=False)
            if self.masks.shared:
                values[:, file.read_masks(1, window=window) == 0] = np.nan
            if self.masks.alpha:
                values[:, file.read(self.masks.alpha, window=window) == 0] = np.nan
        if bad := [place for place, band in enumerate(bands) if band in self.masks.bad_bands]:
            values[bad] = np.nan
        return values


def header_of(location: Location) -> str | None:
    """The ENVI header beside a file: scene.hdr or scene.img.hdr for scene.img."""
    stems = os.path.splitext(location.path)[0], location.path
    headers = (stem + suffix for stem in stems for suffix in (HEADER, HEADER.upper()))
    return next(filter(os.path.isfile, headers), None)


def other_files(location: Location, _options: OpenOptions) -> list[Location]:
    """An ENVI image and its header, and the masks and metadata that GDAL finds beside an image."""
    paths = []
    if location.suffix not in FORMATS["TIFF"].suffixes and (header := header_of(location)):
        stem = os.path.splitext(location.path)[0]
        paths = [stem + suffix for suffix in ("", *FORMATS["TIFF"].suffixes, *ENVI.suffixes)]
        paths += [header] * (header not in paths)
    image = _data_file(location)
    paths += [image + suffix for suffix in (".msk", ".aux.xml")]
    return [Location(path) for path in paths if os.path.isfile(path)]


def _data_file(location: Location) -> str:
    """People name an ENVI image by its header; GDAL wants the file beside it."""
    if location.suffix != HEADER:
        return location.path
    stem = os.path.splitext(location.path)[0]
    for suffix in _RAW_SUFFIXES:
        for path in stem + suffix, stem + suffix.upper():
            if os.path.isfile(path):
                return path
    raise FileError(
        f"{location} is a header, and its image is not beside it. Give the image's path."
    )


def _is_opacity(file: DatasetReader, band: int) -> bool:
    """GDAL calls any fourth band of bytes alpha, near infrared too. Opacity is mostly one value."""
    rows = np.unique(np.linspace(0, file.height - 1, 9).astype(int)).tolist()
    sample = np.concatenate(
        [file.read(band, window=((y, y + 1), (0, file.width)))[0] for y in rows]
    )
    shown = sample[sample != 0]
    opaque = np.count_nonzero(shown == shown.max(initial=0))
    return bool(opaque >= 0.75 * len(shown) or len(np.unique(shown)) <= 4)


def _masks(file: DatasetReader) -> tuple[Masks, list[int]]:
    """The masks, and the bands that hold data."""
    flags = {flag.name for flag in file.mask_flag_enums[0]}
    roles = [role.name for role in file.colorinterp]
    alpha = roles.index("alpha") + 1 if "alpha" in roles and file.count > 1 else None
    bands = list(file.indexes)
    if alpha and _is_opacity(file, alpha):
        bands.remove(alpha)
    elif alpha:
        log.warning("Band %d of %s is called alpha but varies, so it is data.", alpha, file.name)
        alpha = alpha if "alpha" in flags else None
    header = {key.lower(): text for key, text in file.tags(ns="ENVI").items()}
    good = re.findall(r"[\d.]+(?:[eE][+-]?\d+)?", header.get("bbl", ""))
    if good and len(good) != file.count:
        raise FileError(
            f"The header of {file.name} has {len(good)} bands in bbl, not {file.count}. Mend it."
        )
    bad = frozenset(band for band, flag in enumerate(good, 1) if not float(flag))
    return Masks("per_dataset" in flags and "alpha" not in flags, alpha, bad), bands


def _labels(image: xr.DataArray) -> dict[str, Field]:
    if image.rio.crs and not image.rio.get_gcps() and {"x", "y"} <= set(image.coords):
        described: xr.DataArray = image.rio.write_coordinate_system()
        image = described
    return {
        str(name): Field(tuple(map(str, c.dims)), c.values, dict(c.attrs))
        for name, c in image.coords.items()
    }


def _band_labels(file: DatasetReader, bands: list[int]) -> dict[str, Field]:
    """Wavelengths, where each band has its own among its tags."""
    tags, found = [file.tags(band) for band in bands], {}
    for name in "wavelength", "fwhm":
        with suppress(KeyError, ValueError):
            units = {"units": tags[0]["wavelength_units"]} if "wavelength_units" in tags[0] else {}
            found[name] = Field(("band",), np.array([float(each[name]) for each in tags]), units)
    return found


def _attributes(
    file: DatasetReader, image: xr.DataArray, bands: list[int], labels: Iterable[str]
) -> dict:
    places = np.array(bands) - 1
    # rioxarray gives the first band's tags as the whole image's.
    tags = [file.tags(band) for band in bands]
    limits = ("valid_range", "valid_min", "valid_max")
    uneven = (name for name in limits if len({each.get(name) for each in tags}) > 1)
    dropped = {*labels, *uneven, "scales", "offsets"}
    attrs = {
        name: value
        for name, value in image.attrs.items()
        if name not in dropped and not name.startswith(("Band_", "STATISTICS_"))
    }
    if isinstance(names := attrs.get("long_name"), tuple) and len(names) == file.count:
        attrs["long_name"] = tuple(names[place] for place in places)
    for name, factors in ("scale_factor", file.scales), ("add_offset", file.offsets):
        if len(set(factors)) > 1:
            attrs[name] = np.array(factors)[places, None, None]
    if set(file.scales) == {1} and set(file.offsets) == {0}:  # They would only make it float64.
        attrs = {name: x for name, x in attrs.items() if name not in ("scale_factor", "add_offset")}
    return attrs | {"grid_mapping": image.rio.grid_mapping}


def read_raster(location: Location, _options: OpenOptions) -> Contents:
    require_extra("raster", location)
    import rioxarray

    stored = replace(location, path=_data_file(location))
    path = str(stored)
    with _opened(stored) as file, ExitStack() as stack:
        if file.subdatasets:
            require_extra("tiff", f"{location}, a stack of images,")
            raise FileError(f"{location} holds several maps. Save each as a file of its own.")
        whole = stack.enter_context(cast(xr.DataArray, rioxarray.open_rasterio(file)))
        if file.driver == "ENVI":  # GDAL reads zeros past the end.
            offset = int(file.tags(ns="ENVI").get("header_offset", 0))
            RawArray(path, offset, whole.shape, whole.dtype).check()
        masks, bands = _masks(file)
        image = whole if len(bands) == file.count else whole[np.array(bands) - 1]
        dtype = image.dtype if masks == Masks() else np.result_type(image.dtype, np.float32)
        together = len(bands) if file.profile.get("interleave") == "pixel" else 1
        chunks = (together, *file.block_shapes[0])
        read = Raster(stored, tuple(bands), dtype, masks).read
        source = Source((len(bands), *file.shape), dtype, chunks, read, (path,))
        coords = _band_labels(file, bands) | _labels(image)
        field = Field(tuple(map(str, image.dims)), source, _attributes(file, image, bands, coords))
    return Contents(path, {UNNAMED: field}, coords)
