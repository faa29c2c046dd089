"""TIFF stacks through tifffile: multi-page, ImageJ and OME. Other TIFFs go to `raster`."""

from __future__ import annotations

import math
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from streampca.engine.grid import Box, Positions, extent
from streampca.engine.source import Source
from streampca.engine.views import selected
from streampca.io.contents import Contents, Field
from streampca.io.extras import has_extra
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.readers.raster import read_raster
from streampca.io.stored_arrays import uncompressed
from streampca.kernels.buffers import Array
from streampca.layout.data import UNNAMED
from streampca.options import OpenOptions

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

AXES = {"T": "time", "Z": "z", "C": "channel", "Y": "y", "X": "x", "S": "colour", "I": "frame"}
"""The dimension for each of tifffile's letters."""
NODATA_TAG = 42113
CALIBRATION = ("unit", "spacing", "finterval")
"""What ImageJ calls the unit of length, the distance between slices and the seconds per frame."""


@dataclass(frozen=True, eq=False)
class _Pages:
    """Each page is found by its offset, since counting through a long file would take longer."""

    places: list[tuple[Location, int]]
    leading: tuple[int, ...]
    page: tuple[int, ...]
    dtype: np.dtype

    def read(self, region: Box) -> Array:
        import tifffile

        outer, inner = region[: len(self.leading)], region[len(self.leading) :]
        numbers = np.arange(len(self.places))[Positions(outer, self.leading).all()]
        values = np.empty((len(numbers), *extent(inner)), self.dtype)
        for location, rows in groupby(range(len(numbers)), lambda x: self.places[numbers[x]][0]):
            with reading(location), location.open(True) as file, tifffile.TiffFile(file) as tiff:
                for row in rows:
                    tiff.filehandle.seek(self.places[numbers[row]][1])
                    page = tifffile.TiffPage(tiff, index=int(numbers[row]))
                    values[row] = page.asarray(maxworkers=1).reshape(self.page)[inner]
        return values.reshape(extent(region))


def _refuse_cut_short(tiff: TiffFile) -> None:
    """tifffile only logs that, and gives the pages that are left."""
    file, first = tiff.filehandle, tiff.pages.first
    images = (tiff.imagej_metadata or {}).get("images", 0) * (first.compression == 1)
    last = tiff.pages[-1]
    ends = [first.dataoffsets[0] + images * first.nbytes]
    ends += map(sum, zip(last.dataoffsets, last.databytecounts, strict=True))
    file.seek(tiff.pages.next_page_offset or 0)
    (following,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
    if max(ends) > file.size or (following and not tiff.is_scanimage):
        raise EOFError("it ends early")


def _dims(axes: str) -> tuple[str, ...]:
    names = [AXES.get(letter, "frame") for letter in axes]
    return tuple(
        name if name not in names[:at] else f"{name}_{at}" for at, name in enumerate(names)
    )


def _attributes(tiff: TiffFile) -> dict[str, object]:
    import tifffile

    first, own = tiff.pages.first, tiff.imagej_metadata or {}
    found = {name: own[name] for name in CALIBRATION if name in own}
    if "unit" in found:
        found["pixel_size"] = [1 / (each or 1) for each in first.resolution]
    if tiff.is_ome:
        image = tifffile.xml2dict(tiff.ome_metadata or "")["OME"].get("Image", {})
        pixels = (image[0] if isinstance(image, list) else image).get("Pixels", {})
        if size := pixels.get("PhysicalSizeX"):
            found["pixel_size"] = [size, pixels.get("PhysicalSizeY", size)]
            found["unit"] = pixels.get("PhysicalSizeXUnit", "um").replace("µ", "u")
        steps = {"spacing": "PhysicalSizeZ", "finterval": "TimeIncrement"}
        plain = {
            name: key
            for name, key in steps.items()
            if pixels.get(f"{key}Unit") in (None, "s", "µm")
        }
        found |= {name: pixels[key] for name, key in plain.items() if key in pixels}
    if NODATA_TAG in first.tags:
        found["_FillValue"] = float(first.tags[NODATA_TAG].value)
    return found


def _field(location: Location, tiff: TiffFile, parts: list[TiffPageSeries]) -> Field:
    """One series, or several single images as one."""
    first, key = parts[0], parts[0].keyframe
    shape, axes = (len(parts), *first.shape), "I" + first.axes
    if len(parts) == 1:
        shape, axes = first.shape, first.axes
    if len(parts) == 1 and first.dataoffset is not None and not first.is_multifile:
        dtype = first.dtype.newbyteorder(tiff.byteorder)
        source = uncompressed(location, first.dataoffset, shape, dtype)
        return Field(_dims(axes), source, _attributes(tiff))
    places = []
    for page in (page for part in parts for page in part):
        if page is None:
            raise EOFError("some of its images, or of the files that hold them, are absent")
        own = page.parent is tiff
        places.append((location if own else location.parent / page.parent.filename, page.offset))
    count = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == key.size)
    pages = _Pages(places, shape[:count] or (1,), shape[count:], first.dtype)
    if not count:  # One image.
        return Field(_dims(axes), _single(pages, shape, location), _attributes(tiff))
    paths = tuple(dict.fromkeys(str(each) for each, _ in places))
    source = Source(shape, first.dtype, (*[1] * count, *pages.page), pages.read, paths)
    return Field(_dims(axes), source, _attributes(tiff))


def _single(pages: _Pages, shape: tuple[int, ...], location: Location) -> Source:
    stack = Source((1, *shape), pages.dtype, (1, *shape), pages.read, (str(location),))
    return selected(stack, (0, *map(range, shape)))


def read_tiff(location: Location, options: OpenOptions) -> Contents:
    if not has_extra("tiff"):
        return read_raster(location, options)
    import tifffile

    with ExitStack() as stack:
        file = location.path if location.fs is None else stack.enter_context(location.open(True))
        tiff = stack.enter_context(tifffile.TiffFile(file))
        _refuse_cut_short(tiff)
        series = (
            [] if tiff.is_geotiff else [x for x in tiff.series if not x.keyframe.subfiletype & 5]
        )
        is_stack = len(series) > 1 or any(x.size > x.keyframe.size for x in series)
        if not is_stack and (has_extra("raster") or not series):
            return read_raster(location, options)
        alike = len({(each.shape, each.dtype, each.keyframe.size) for each in series}) == 1
        if len(series) == 1 or (alike and series[0].size == series[0].keyframe.size):
            return Contents(str(location), {UNNAMED: _field(location, tiff, series)})
        fields = {f"series_{n}": _field(location, tiff, [each]) for n, each in enumerate(series)}
        return Contents(str(location), fields)
