"""AnnData, in an .h5ad file or in memory: cells are the samples, and genes the features."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from streampca.engine.source import Source, in_memory, lazy
from streampca.errors import DataError, OptionError
from streampca.io.contents import Contents, Field
from streampca.io.extras import require_extra
from streampca.io.location import Location
from streampca.io.readers.hdf5 import by_path
from streampca.io.stored_arrays import by_columns, by_rows
from streampca.kernels.buffers import is_sparse
from streampca.layout.data import UNNAMED
from streampca.options import OpenOptions, suggest

if TYPE_CHECKING:
    from anndata import AnnData

_DIMS = ("sample", "feature")


def _labels(cells: pd.DataFrame, genes: pd.Index | None) -> dict[str, Field]:
    """The columns of `obs` label the cells too."""
    kept = [name for name in cells.columns if name not in (*_DIMS, UNNAMED, "component")]
    columns = {str(name): np.asarray(cells[name]) for name in kept}
    columns["sample"] = cells.index.to_numpy(object)
    labels = {name: Field(("sample",), values) for name, values in columns.items()}
    return labels | (
        {} if genes is None else {"feature": Field(("feature",), genes.to_numpy(object))}
    )


def _chosen(name: object, keys: list[str], options: OpenOptions) -> str:
    """The key of one matrix, such as "X", "layers/counts", "obsm/X_pca" or "raw/X"."""
    asked, *others = map(str, options.variable or ["X"])
    spellings = (asked, f"layers/{asked}", f"obsm/{asked}", f"{asked}/X")
    if others or not (key := next((each for each in spellings if each in keys), None)):
        raise OptionError(f"Name one matrix of {name} as `variable`. {suggest(asked, keys)}")
    return key


def _name(options: OpenOptions) -> str:
    return str(options.variable[0]).rpartition("/")[2] if options.variable else UNNAMED


def _matrix(path: str, node: h5py.Dataset | h5py.Group) -> Source:
    if isinstance(node, h5py.Dataset):
        return by_path(node)
    layout = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", ""))[:3]
    if layout not in ("csr", "csc"):
        raise DataError(f"In {path}, {node.name} is no matrix. Name another `variable`.")
    shape = tuple(node.attrs.get("shape", node.attrs.get("h5sparse_shape")).tolist())
    parts = (by_path(node[name]) for name in ("data", "indices", "indptr"))
    return (by_rows if layout == "csr" else by_columns)(path, shape, *parts)


def read_h5ad(location: Location, options: OpenOptions) -> Contents:
    require_extra("cells", location)
    from anndata.io import read_elem

    with h5py.File(location.path, "r") as file:
        keys = [key for key in ("X", "raw/X") if key in file]
        keys += [f"{group}/{name}" for group in ("layers", "obsm") for name in file.get(group, ())]
        key = _chosen(location, keys, options)
        genes = None
        if not key.startswith("obsm/"):
            described: pd.DataFrame = read_elem(file["raw/var" if key == "raw/X" else "var"])
            genes = described.index
        field, labels = (
            Field(_DIMS, _matrix(location.path, file[key])),
            _labels(read_elem(file["obs"]), genes),
        )
    aliases = {str(each): _name(options) for each in options.variable or ()}
    return Contents(str(location), {_name(options): field}, labels, aliases=aliases)


def from_anndata(given: object, options: OpenOptions) -> xr.Dataset:
    """Its matrix may be dense, sparse or a dask array of either."""
    data = cast("AnnData", given)
    matrices = {f"layers/{name}": x for name, x in data.layers.items() if name is not None}
    matrices |= {f"obsm/{name}": x for name, x in data.obsm.items()}
    matrices |= {"X": data.X} | ({} if data.raw is None else {"raw/X": data.raw.X})
    key = _chosen("the AnnData", [key for key, x in matrices.items() if x is not None], options)
    values = matrices[key]
    if is_sparse(values):
        values = lazy(in_memory(scipy.sparse.csr_array(values.tocsr())))
    elif not isinstance(values, da.Array):
        if not isinstance(values, np.ndarray | pd.DataFrame):
            raise DataError("This AnnData is backed by a file. Give the path of that file.")
        values = np.asarray(values)
    genes = data.var_names if data.raw is None or key != "raw/X" else data.raw.var_names
    genes = None if key.startswith("obsm/") else genes
    cells = data.obs if isinstance(data.obs, pd.DataFrame) else data.obs.to_memory()
    dataset = Contents("", {}, _labels(cells, genes)).to_dataset()
    return dataset.assign({_name(options): (_DIMS, values)})
