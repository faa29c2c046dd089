"""The files that belong beside a result."""

from __future__ import annotations

from dataclasses import replace

from streampca.io.location import Location

_GDAL_NOTES = (".aux.xml", ".msk", ".ovr")


def sidecar_of(target: Location) -> Location | None:
    """The second file of a result that has two: an ENVI image's header, or its header's image."""
    other = {".hdr": ".img", ".img": ".hdr"}.get(target.suffix)
    return replace(target, path=target.path[: -len(other)] + other) if other else None


def stale_notes(target: Location) -> list[Location]:
    """What GDAL keeps beside an image. That of an old one would misdescribe the new."""
    images = (
        x for x in (target, sidecar_of(target)) if x and x.suffix in (".tif", ".tiff", ".img")
    )
    return [Location(image.path + suffix) for image in images for suffix in _GDAL_NOTES]
