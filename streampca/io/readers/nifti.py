"""NIfTI-1 and 2. nibabel reads the header, and the values are mapped."""

from __future__ import annotations

import gzip
import shutil
import tempfile
from functools import partial
from typing import IO

import numpy as np

from streampca.engine.grid import Box
from streampca.io.contents import Contents, Field
from streampca.io.extras import require_extra
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.raw import RawArray
from streampca.io.stored_arrays import Once, column_major
from streampca.kernels.buffers import Array
from streampca.layout.data import UNNAMED
from streampca.options import OpenOptions

SPACE = ("x", "y", "z")
"""Their labels count voxels, so that a crop can be placed."""
AFFINE = "affine"
"""The label whose attributes say where the voxels are."""


def _unzipped(path: str) -> IO[bytes]:
    """A voxel's values lie all over the file, and gzip can only be read from its start."""
    copy = tempfile.NamedTemporaryFile(prefix="streampca-")  # noqa: SIM115  The source holds it.
    with gzip.open(path) as file:
        shutil.copyfileobj(file, copy, 2**22)
    copy.flush()
    return copy


def _read_zipped(stored: RawArray, copy: Once[IO[bytes]], region: Box) -> Array:
    with reading(stored.path):
        return RawArray(copy().name, stored.offset, stored.shape, stored.dtype).read(region)


def read_nifti(location: Location, _options: OpenOptions) -> Contents:
    require_extra("nifti", location)
    import nibabel

    image = nibabel.load(location.path)
    assert isinstance(image, nibabel.Nifti1Image), "it is not an image of voxels"
    header, proxy, shape = image.header, image.dataobj, image.shape
    assert isinstance(proxy, nibabel.arrayproxy.ArrayProxy)
    stored = RawArray(location.path, proxy.offset, shape[::-1], proxy.dtype)
    if location.suffix.endswith(".gz"):
        read = partial(_read_zipped, stored, Once(partial(_unzipped, location.path)))
        source = stored.as_source().derived(read, seekable=False)
    else:
        source = stored.check().as_source()
    dims = (*(*SPACE, "dim_3", "dim_4", "dim_5")[: len(shape) - 1], "feature")
    scaled = (proxy.slope, proxy.inter) != (1, 0)
    attrs = {"scale_factor": float(proxy.slope), "add_offset": float(proxy.inter)} if scaled else {}
    place = {
        AFFINE: image.affine.ravel().tolist(),
        "step": float(header["pixdim"][4]),
        **{name: int(header[name]) for name in ("sform_code", "qform_code", "xyzt_units")},
    }
    coords = {d: Field((d,), np.arange(n)) for d, n in zip(dims, shape, strict=True) if d in SPACE}
    coords[AFFINE] = Field((), np.array(0), place)
    return Contents(str(location), {UNNAMED: Field(dims, column_major(source), attrs)}, coords)
