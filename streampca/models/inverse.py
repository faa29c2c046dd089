"""`inverse_transform`: from scores to labelled data, of which only the model is left to ask."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.budget import budget
from streampca.engine.grid import Grid
from streampca.engine.maps import Mapped, Tiles
from streampca.engine.matrix import Matrix, Variable
from streampca.engine.progress import log
from streampca.engine.projection import restored
from streampca.engine.source import in_memory
from streampca.engine.tiling import Home, tiling_for
from streampca.errors import DataError, OptionError
from streampca.io.containers import wrap
from streampca.kernels.buffers import Array, result_dtype
from streampca.layout.data import Data, Result
from streampca.layout.groups import groups_of
from streampca.layout.space import Dims, Part, Space, check_numbers
from streampca.models.projector import Projector

_MOST_VALUES = 2**23
"""In a block of the result. A block of scores that would give more is split."""


def _scores_in(data: Data, k: int) -> tuple[xr.Variable, Array]:
    """The scores with their components last, and which of the model's k those are."""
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
    if len(which) and not 0 <= which.min() <= which.max() < k:
        raise DataError(
            f"The scores have components {which.min() + 1} to {which.max() + 1}, but the model has "
            f"1 to {k}. Use the model that made them."
        )
    return variable.transpose(..., dim), which


def _result_labels(space: Space, data: Data, scores: xr.Variable) -> tuple[xr.Dataset, Space]:
    """The scores under the model's names for their dimensions, and the space of the result."""
    samples = own_samples = scores.dims[:-1]
    if len(samples) == len(space.sample_dims) and (data.plain or data.is_frame):
        samples = space.sample_dims
    if clash := set(samples) & set(space.feature_dims):
        raise DataError(f"The scores have the feature dimension {clash.pop()!r}. Rename it.")
    renamed, coords = dict(zip(own_samples, samples, strict=True)), dict(space.coords)
    for name in data.dataset.coords:
        label = data.dataset.variables[name]
        if set(label.dims) <= set(renamed):
            if samples != own_samples:
                label = xr.Variable([renamed[dim] for dim in label.dims], label.data, label.attrs)
            coords[renamed.get(name, name)] = label
    parts = space.parts
    if set(samples) != set(space.sample_dims):
        parts = tuple(replace(part, dims=(*samples, *part.feature_dims)) for part in parts)
    dataset = xr.Dataset({"scores": ((*samples, "component"), scores.data)}, coords)
    dataset.encoding = dict(data.dataset.encoding)
    return dataset, replace(space, parts=parts, sample_dims=samples)


def _blank(part: Part, samples: Dims, scores: Mapped) -> Variable:
    """A stand-in with the shape of the result, which is tiled but never read."""
    axes = part.axes(samples)
    shape = axes.arranged(scores.shape[:-1], part.shape)
    if isinstance(scores, da.Array) and np.isnan(shape).any():
        chunks = (scores.chunks[0], (part.size,))
        return Variable(scores[:, :1].map_blocks(np.repeat, part.size, 1, chunks=chunks), axes)
    zeros = np.broadcast_to(np.zeros((), result_dtype(scores.dtype)), shape)
    return Variable(in_memory(zeros), axes)


def _tiles(matrix: Matrix, scores: Mapped, at_once: bool) -> Tiles:
    """They follow the blocks of the scores."""
    geometry = matrix.geometry
    if isinstance(scores, da.Array) and matrix.has_lengths:
        rows = Grid(geometry.samples.shape, scores.chunks[:-1])
        rows = rows.shrunk(max(_MOST_VALUES // geometry.m, 1))
        geometry = replace(geometry, samples=rows, home=Home.FILES)
    tiling = tiling_for(geometry, budget(matrix.memory, local=at_once), whole=True)
    return Tiles(matrix, tiling, at_once)


def inverse_transform(projector: Projector, given: object, whiten: bool) -> Result:
    if isinstance(given, xr.DataArray) and "component" in set(given.coords) - set(given.dims):
        given = given.expand_dims("component")
    basis, data = projector.basis, wrap(given, projector.space.label_columns)
    scores, which = _scores_in(data, len(basis.variance))
    if scores.attrs.get("whitened") and not whiten:
        log.warning("These scores were whitened. Unless you undid that, pass whiten=True.")
    labels, space = _result_labels(projector.space, data, scores)
    values = scores.values if data.at_once else scores.data
    try:
        groups = groups_of(projector.grouping, projector.timeline, labels, space)
    except OptionError as error:
        raise DataError(
            f"The means need the labels that the samples had, as a column or the index. {error}"
        ) from None
    blanks = tuple(_blank(part, space.sample_dims, values) for part in space.parts)
    matrix = Matrix(blanks, memory=projector.memory).adding(scores=values, groups=groups)

    if not np.array_equal(which, np.arange(len(which))):
        basis = replace(basis, vectors=basis.vectors[which], variance=basis.variance[which])
    gains = np.sqrt(basis.variance[: len(which)]) if whiten else None
    projection = replace(projector, basis=basis).projection(scores.dtype)
    arrays = restored(_tiles(matrix, values, data.at_once), projection, gains)

    variables: dict[Hashable, xr.Variable] = {
        part.name: xr.Variable(part.dims, array, part.attrs)
        for part, array in zip(space.parts, arrays, strict=True)
    }
    if data.is_frame:  # Only its index carries over.
        data = replace(data, frame=data.frame[[]])
    return data.give(variables, labels.coords, space.attrs, space.several)
