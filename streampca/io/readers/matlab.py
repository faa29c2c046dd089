"""MATLAB's .mat files: version 7.3, which is HDF5, and older ones through scipy."""

from __future__ import annotations

from functools import partial

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from streampca.engine.source import Source
from streampca.engine.views import selected
from streampca.errors import DataError
from streampca.io.contents import Contents, Field
from streampca.io.location import Location
from streampca.io.readers.hdf5 import by_path
from streampca.io.stored_arrays import by_columns, column_major, density_of, held_whole
from streampca.kernels.buffers import Block, is_sparse
from streampca.layout.data import plain_dims
from streampca.options import OpenOptions

_DTYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
"""Of the classes that hold numbers."""


def _load(path: str, name: str, dtype: np.dtype) -> Block:
    values = scipy.io.loadmat(path, variable_names=[name], appendmat=False)[name]
    if values.dtype.kind == "c":
        raise DataError(f"In {path}, {name!r} is complex. Save its real and imaginary parts apart.")
    values = values.astype(dtype, copy=False)  # Whole numbers are stored in a smaller type.
    return scipy.sparse.csr_array(values) if is_sparse(values) else values


def _old_arrays(path: str) -> dict[str, Source]:
    """These formats hold at most 2 GB in a variable, which is read whole."""
    arrays = {}
    for name, shape, kind in scipy.io.whosmat(path, appendmat=False):
        if kind in (*_DTYPES, "sparse"):
            dtype, density = np.dtype(_DTYPES.get(kind, "f8")), 1.0
            if kind == "sparse":
                density = density_of(_load(path, name, dtype).size, shape)
            arrays[name] = held_whole(
                path, partial(_load, path, name, dtype), shape, dtype, density
            )
    if not arrays:
        raise DataError(
            f"{path} has no array of numbers outside structs and cells. Save one by itself, or "
            "save the file with -v7.3."
        )
    return arrays


def _new_arrays(path: str, group: h5py.Group) -> dict[str, Source]:
    """The fields of a struct are named as in "struct/field"."""
    arrays = {}
    for node in (node for name, node in group.items() if not name.startswith("#")):
        numeric = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode() in _DTYPES
        if isinstance(node, h5py.Dataset):
            if numeric and node.dtype.kind in "biuf" and "MATLAB_empty" not in node.attrs:
                arrays[node.name[1:]] = column_major(by_path(node))
        elif "MATLAB_sparse" not in node.attrs:
            arrays |= _new_arrays(path, node)
        elif "data" in node:
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            parts = (by_path(node[name]) for name in ("data", "ir", "jc"))
            arrays[node.name[1:]] = by_columns(path, shape, *parts)
    return arrays


def read_matlab(location: Location, _options: OpenOptions) -> Contents:
    path = location.path
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            arrays = _new_arrays(path, file)
    else:
        arrays = _old_arrays(path)
    fields = {
        n: Field(plain_dims(len(x.shape)), x)
        for n, x in arrays.items()
        if min(x.shape) > 1 or len(x.shape) > 2
    }
    sizes = Contents(path, fields).sizes
    for (
        name,
        source,
    ) in arrays.items():  # MATLAB has no vectors, only matrices of one row or column.
        if name not in fields and (length := max(source.shape)) > 1 and min(source.shape):
            order = ("feature", "sample") if source.shape[0] == 1 else ("sample", "feature")
            dim = next((dim for dim in order if sizes.get(dim) == length), order[0])
            picks = tuple(0 if n == 1 else range(n) for n in source.shape)
            fields[name] = Field((dim,), selected(source, picks))
    return Contents(path, fields)
