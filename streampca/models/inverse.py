"""`inverse_transform`: from scores to labelled data, of which only the model is left to ask."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine import projection
from streampca.engine.executor import budget
from streampca.engine.grid import Grid
from streampca.engine.matrix import Matrix, Variable
from streampca.engine.planner import tile
from streampca.engine.progress import log
from streampca.engine.source import InMemory, is_dask
from streampca.errors import DataError
from streampca.io.containers import Data, wrap
from streampca.kernels.buffers import result_dtype
from streampca.layout.alignment import Arranged
from streampca.layout.space import Part, check_numbers
from streampca.layout.weights import group_numbers

if TYPE_CHECKING:
    from streampca.models.pca import Model


def _components_of(model: Model, data: Data) -> tuple[xr.Variable, Any]:
    """The scores with their components last, and which of the model's those are."""
    if len(data.dataset.data_vars) != 1:
        raise DataError("Scores are one array. Pick it from the Dataset.")
    variable = data.dataset.variables[next(iter(data.dataset.data_vars))]
    check_numbers("The scores", variable.dtype)
    dim = "component" if "component" in variable.dims else variable.dims[-1]
    which = np.arange(variable.sizes[dim])
    if dim in data.dataset.coords:
        names = pd.Series(data.dataset[dim].values).astype(str).str.removeprefix("component_")
        numbered = names.str.isdigit().all() and (dim == "component" or "0" not in names.values)
        which = names.to_numpy(int) - 1 if numbered else which
    if len(which) and not 0 <= which.min() <= which.max() < model.n_components:
        raise DataError(
            f"The scores have components {which.min() + 1} to {which.max() + 1}, but the model has "
            f"1 to {model.n_components}. Use the model that made them."
        )
    return variable.transpose(..., dim), which


def _arranged(model: Model, data: Data, scores: xr.Variable) -> Arranged:
    """The scores under the model's names for their dimensions, and the space of the result."""
    space, samples = model.space, scores.dims[:-1]
    if len(samples) == len(space.sample_dims) and (data.plain or data.kind.endswith("frame")):
        samples = space.sample_dims
    if clash := set(samples) & set(space.feature_dims):
        raise DataError(f"The scores have the feature dimension {clash.pop()!r}. Rename it.")
    renamed, coords = dict(zip(scores.dims, samples, strict=False)), dict(space.coords)
    for name in data.dataset.coords:
        if set((label := data.dataset.variables[name]).dims) <= set(renamed):
            if samples != scores.dims[:-1]:
                label = xr.Variable([renamed[dim] for dim in label.dims], label.data, label.attrs)
            coords[renamed.get(name, name)] = label
    same = set(samples) == set(space.sample_dims)
    parts = tuple(p if same else replace(p, dims=(*samples, *p.feature_dims)) for p in space.parts)
    dataset = xr.Dataset({"scores": ((*samples, "component"), scores.data)}, coords)
    return Arranged(dataset, replace(space, parts=parts, sample_dims=samples))


def _blank(part: Part, samples: tuple[Any, ...], scores: Any) -> Variable:
    """A stand-in with the shape of the result, which is tiled but never read."""
    sizes = dict(
        zip((*samples, *part.feature_dims), (*scores.shape[:-1], *part.shape), strict=True)
    )
    shape = [sizes[dim] for dim in part.dims]
    if np.isnan(shape).any():
        blank = scores[:, :1].map_blocks(
            np.repeat, part.size, 1, chunks=(scores.chunks[0], (part.size,))
        )
    else:
        blank = InMemory(np.broadcast_to(np.zeros((), result_dtype(scores.dtype)), shape))
    return Variable(blank, *(tuple(map(part.dims.index, x)) for x in (samples, part.feature_dims)))


def inverse_transform(model: Model, given: Any, whiten: bool) -> Any:
    if isinstance(given, xr.DataArray) and "component" in set(given.coords) - set(given.dims):
        given = given.expand_dims("component")
    data, basis = wrap(given), model.basis
    scores, which = _components_of(model, data)
    if scores.attrs.get("whitened") and not whiten:
        log.warning("These scores were whitened. Unless you undid that, pass whiten=True.")
    arranged, values = _arranged(model, data, scores), scores.data
    space, grouping = arranged.space, model.grouping
    groups = grouping and group_numbers(grouping.name, arranged, grouping.labels)
    if data.eager and is_dask(values):
        values = values.compute()
    blanks = tuple(_blank(part, space.sample_dims, values) for part in space.parts)
    matrix = Matrix(blanks, memory=model.memory).adding(scores=values, groups=groups)
    geometry = matrix.geometry
    if is_dask(values) and matrix.known:  # Follow the scores' blocks, split if results are large.
        rows = Grid(geometry.samples.shape, values.chunks[:-1]).shrunk(max(2**23 // space.size, 1))
        geometry = replace(geometry, samples=rows, in_memory=False)
    matrix = matrix.tiled(tile(geometry, budget(model.memory, local=data.eager), whole=True))

    if not np.array_equal(which, np.arange(len(which))):
        basis = replace(basis, vectors=basis.vectors[which], variance=basis.variance[which])
    gains = np.sqrt(basis.variance[: len(which)]) if whiten else None
    with_rule = projection.Projection(basis, model.missing, result_dtype(scores.dtype))
    arrays = projection.restored(matrix, with_rule, DataError, data.eager, gains)
    variables = {
        p.name: xr.Variable(p.dims, x, p.attrs) for p, x in zip(space.parts, arrays, strict=True)
    }
    if data.kind.endswith("frame"):  # Only its index carries over.
        data = replace(data, original=data.original[[]])
    return data.give(variables, arranged.dataset.coords, space.attrs, space.several)
