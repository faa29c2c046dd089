"""A model bound to some data: what `Model`'s methods do once their options are checked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine import projection
from streampca.engine.executor import budget
from streampca.engine.maps import local_threads
from streampca.engine.matrix import Matrix
from streampca.engine.planner import tile
from streampca.engine.projection import Projection
from streampca.errors import OptionError
from streampca.io.containers import Data, wrap
from streampca.kernels import limits
from streampca.kernels.buffers import result_dtype
from streampca.layout.alignment import Arranged, Places, align
from streampca.layout.space import named_dims
from streampca.layout.weights import group_numbers
from streampca.noise import score_maps as halos

if TYPE_CHECKING:
    from streampca.models.pca import Model


@dataclass(frozen=True)
class Bound:
    """Data matched with a model, and cut into tiles."""

    data: Data
    arranged: Arranged
    matrix: Matrix
    projection: Projection
    places: Places

    @property
    def operands(self) -> tuple[Matrix, Projection, Places, bool]:
        return self.matrix, self.projection, self.places, self.data.eager

    def per_sample(self, values: Any, name: str, dim: str, labels: Any) -> Any:
        """An array (samples…, len(labels)) as the kind of object that came in."""
        variable = xr.Variable((*self.arranged.space.sample_dims, dim), values)
        if self.data.kind in ("array", "dask"):
            return values
        coords = {k: v for k, v in self.arranged.sample_coords.items() if k not in (name, dim)}
        return self.data.give({name: variable}, {**coords, dim: labels})

    def per_value(self, arrays: list[Any], units: bool = True) -> Any:
        """One array per variable, labelled as the data was."""
        dataset, variables = self.arranged.dataset, {}
        for part, values in zip(self.arranged.space.parts, arrays, strict=True):
            variables[part.name] = xr.Variable(part.dims, values, part.attrs if units else {})
        if self.data.several and units:
            variables = {
                name: variables.get(name, dataset.variables[name]) for name in dataset.data_vars
            }
        return self.data.give(variables, dataset.coords, dataset.attrs, self.data.several)


def tiled(matrix: Matrix, memory: int | None, eager: bool) -> Matrix:
    room = budget(memory, local=eager)
    tiling = tile(matrix.geometry, room, whole=eager or not matrix.known)
    return replace(matrix, tiling=tiling, memory=memory)


def bind(model: Model, given: Any, squared: bool = False) -> Bound:
    """If results are `squared`, float32 serves only where it has the range."""
    data = wrap(given)
    arranged = align(data.dataset, model.space, data.several, data.plain)
    basis = model.basis if arranged.order is None else model.basis.columns(arranged.order)
    groups = model.grouping and group_numbers(model.grouping.name, arranged, model.grouping.labels)
    matrix = tiled(arranged.matrix.adding(groups=groups), model.memory, data.eager)
    extreme = squared and not 1e-15 < model.total_variance < 1e25
    with_rule = Projection(basis, model.missing, result_dtype(float if extreme else matrix.dtype))
    return Bound(data, arranged, matrix, with_rule, arranged.places)


def transform(model: Model, given: Any, whiten: bool) -> Any:
    bound = bind(model, given)
    scores = projection.scores_of(*bound.operands, model.basis.whitening if whiten else None)
    result = bound.per_sample(scores, "scores", "component", model.numbers)
    return (
        result.assign_attrs(whitened="yes")
        if whiten and isinstance(result, xr.DataArray)
        else result
    )


def _smoothed(bound: Bound, smooth: tuple[Any, ...]) -> Any:
    dims, basis = bound.arranged.space.sample_dims, bound.projection.basis
    every = bound.arranged.space.parts[0].dims
    chosen = named_dims(smooth, every, "smooth", bound.arranged.dataset.coords)
    if not set(chosen) <= set(dims) or len(chosen) > 3:
        raise OptionError(
            f"smooth takes up to three of the sample dimensions {dims}, not {chosen}."
        )
    axes = tuple(sorted(dims.index(dim) for dim in chosen))
    deviation = float(np.sqrt(max(basis.level, 1e-12 * basis.variance[0])))
    result = halos.smoothed(da.asarray(projection.scores_of(*bound.operands)), axes, deviation)
    if not bound.data.eager:
        return result
    return result.compute(scheduler="threads", num_workers=local_threads(bound.matrix))


def denoise(model: Model, given: Any, smooth: tuple[Any, ...] | None) -> Any:
    if not model.n_components:
        raise OptionError(
            "No component stands above the noise, so denoising would leave only the mean. "
            "Give n_components as a number to keep some all the same."
        )
    bound, basis = bind(model, wrap(given).with_lengths() if smooth else given), model.basis
    gains = basis.gains
    if smooth:
        bound = replace(bound, matrix=bound.matrix.adding(scores=_smoothed(bound, smooth)))
        # The filter has done the part of the shrinking that is due to noise in the scores.
        gains = np.minimum(
            gains / np.maximum(1 - basis.level / np.maximum(basis.variance, 1e-300), 1e-3), 1
        )
    return bound.per_value(
        projection.restored(*bound.operands, None if (gains == 1).all() else gains)
    )


def outliers(model: Model, given: Any, confidence: float) -> Any:
    bound, basis = bind(model, wrap(given).with_lengths(), squared=True), model.basis
    distances, dims = projection.distances(*bound.operands), bound.arranged.space.sample_dims
    t2, q, dropped = (distances[..., column] for column in range(3))
    t2_limit = limits.t2_limit(int(np.count_nonzero(basis.whitening)), model.n_samples, confidence)
    rank = int(min(model.n_samples - 1, basis.present.sum()))
    q_limit = limits.q_limit(
        basis.variance, model.total_variance, model.rest_squares, rank, confidence
    )
    # A sample that cannot be checked is not thereby normal.
    alarm = (t2 > t2_limit) | (q > q_limit) | (dropped > 0)
    columns = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit, "alarm": alarm}
    if bound.data.kind == "frame":
        return pd.DataFrame(columns, bound.data.original.index)
    if bound.data.kind == "dask frame":
        numbers = da.stack([t2, q, alarm], axis=1).rechunk({1: -1})
        frame = bound.per_sample(numbers, "outliers", "column", ["t2", "q", "alarm"])
        return frame.assign(t2_limit=t2_limit, q_limit=q_limit, alarm=frame.alarm > 0)[
            list(columns)
        ]
    found = {name: (dims, x) if name in ("t2", "q", "alarm") else x for name, x in columns.items()}
    variables = {name: xr.as_variable(value, name) for name, value in found.items()}
    coords = {name: c for name, c in bound.arranged.sample_coords.items() if name not in found}
    return bound.data.give(variables, coords, {"confidence": confidence}, several=True)


def contributions(model: Model, given: Any) -> Any:
    bound = bind(model, given, squared=True)
    return bound.per_value(projection.contributions(*bound.operands), units=False)
