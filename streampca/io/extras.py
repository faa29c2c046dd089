"""Libraries that only one field needs."""

from __future__ import annotations

from importlib.util import find_spec

from streampca.errors import FileError

_MODULES = {
    "raster": ("rasterio", "rioxarray"),
    "tiff": ("tifffile",),
    "nifti": ("nibabel",),
    "cells": ("anndata",),
    "grib": ("cfgrib",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, file: object) -> None:
    if not has_extra(extra):
        raise FileError(
            f"{file} needs {_MODULES[extra][-1]}, which is in the `{extra}` extra: "
            f"pip install 'streampca[{extra}]'"
        )
