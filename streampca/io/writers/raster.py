"""GeoTIFF and ENVI through rasterio."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from streampca.engine.budget import budget
from streampca.engine.grid import Grid
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import OptionError
from streampca.io.extras import require_extra
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.io.raw import RawArray
from streampca.io.sidecars import sidecar_of
from streampca.io.writers.raw_files import in_usual_type, raw_output
from streampca.layout.geography import is_longitude, is_projection

if TYPE_CHECKING:
    from rasterio.io import DatasetWriter

    from streampca.io.writers.scene import Scene

_TILE, _MOST_BANDS = 256, 2**16 - 1
_ENVI_UNITS = {"nm": "Nanometers", "um": "Micrometers", "µm": "Micrometers"}


def is_raster(dataset: xr.Dataset) -> bool:
    """Whether it has a place on the Earth, or the bands of an image."""
    placed = (
        is_projection(x.attrs) or "gcps" in x.attrs or is_longitude(name, x.attrs)
        for name, x in dataset.coords.items()
    )
    return any(placed) or {"band", "y", "x"} == set(dataset.dims)


def _scene(dataset: xr.Dataset, location: Location) -> Scene:
    require_extra("raster", f"A {location.suffix} image")
    from streampca.io.writers.scene import Scene

    if len((scene := Scene.of(dataset, location)).array) > _MOST_BANDS:
        raise OptionError(f"An image holds at most {_MOST_BANDS:,} bands. Use .nc or .zarr.")
    return scene


@contextmanager
def _created(
    path: str, scene: Scene, dtype: np.dtype, **options: object
) -> Iterator[DatasetWriter]:
    import rasterio

    count, height, width = scene.array.shape
    profile = {"count": count, "height": height, "width": width, "nodata": scene.nodata}
    with (
        rasterio.Env(GDAL_PAM_ENABLED="NO", GDAL_CACHEMAX=2 * BLOCK_BYTES),
        rasterio.open(path, "w", dtype=dtype, **profile, **scene.place, **options) as file,
    ):
        yield file


def _describe_tiff(file: DatasetWriter, scene: Scene) -> None:
    (spectral, units), attrs = scene.spectral, scene.array.attrs
    for band, name in enumerate(scene.names, 1):
        file.set_band_description(band, name)
    for band in file.indexes if spectral else ():
        tags = {name: values[band - 1] for name, values in spectral.items()}
        file.update_tags(band, **tags, **({"wavelength_units": units} if units else {}))
    if isinstance(own := attrs.get("units"), str):
        file.units = [own] * file.count
    file.update_tags(**{name: attrs[name] for name in ("AREA_OR_POINT",) if name in attrs})


def geotiff_output(dataset: xr.Dataset, location: Location) -> Output:
    """Only one writer can add compressed tiles to a file, so tasks first write plain values."""
    scene = _scene(dataset, location)
    values = in_usual_type(scene.array)
    options = {
        **{"driver": "GTiff", "tiled": True, "blockxsize": _TILE, "blockysize": _TILE},
        **{"compress": "deflate", "zlevel": 1, "predictor": 3 if values.dtype.kind == "f" else 2},
        **{"interleave": "band", "photometric": "minisblack", "bigtiff": "if_safer"},
    }

    def compress(stored: RawArray) -> None:
        grid = Grid(stored.shape, (1, _TILE, _TILE)).grown(BLOCK_BYTES // stored.dtype.itemsize)
        threads = budget(None, local=True).threads
        with _created(location.path, scene, stored.dtype, num_threads=threads, **options) as file:
            _describe_tiff(file, scene)
            for box in map(grid.box, range(len(grid))):
                window = tuple((span.start, span.stop) for span in box[1:])
                file.write(stored.read(box), file.indexes[box[0]], window=window)
        _check_whole(location.path)

    return raw_output(values, (location.parent / "plain").path, end=compress)


def _check_whole(path: str) -> None:
    """GDAL only logs it when a full disk stops its last writes."""
    import rasterio

    with rasterio.open(path) as file:
        file.read(file.count, window=((file.height - 1, file.height), (file.width - 1, file.width)))
        rows, columns = -(-file.height // _TILE), -(-file.width // _TILE)
        if not file.get_tag_item(f"BLOCK_SIZE_{columns - 1}_{rows - 1}", "TIFF", file.count):
            raise OSError("GDAL did not write all of it, as when the disk is full")


def envi_output(dataset: xr.Dataset, location: Location) -> Output:
    scene, other = _scene(dataset, location), sidecar_of(location)
    assert other is not None
    image, header = (other, location) if location.suffix == ".hdr" else (location, other)
    values, (spectral, units) = in_usual_type(scene.array, has_int8=False), scene.spectral

    def begin() -> None:
        with _created(image.path, scene, values.dtype, driver="ENVI", interleave="bsq") as file:
            for band, name in enumerate(scene.names, 1):  # The header's own marks have no escape.
                file.set_band_description(band, re.sub(r"[,{}\r\n]", " ", name))
        lists = {name: ", ".join(map(str, each)) for name, each in spectral.items()}
        lines = [f"{name} = {{{text}}}\n" for name, text in lists.items()]
        lines += [f"wavelength units = {_ENVI_UNITS.get(units, ' '.join(units.split()))}\n"] * bool(
            units
        )
        text = Path(header.path).read_text("utf-8").replace(image.path, "streampca")
        header.write((text + "".join(lines)).encode())

    return raw_output(values, image.path, begin=begin)
