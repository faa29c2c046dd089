"""The store without a bound: the scores of some components, and the model that made them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from streampca.codec.summary import Compression, measured
from streampca.engine import projection
from streampca.engine.grid import Box, extent
from streampca.engine.maps import read_again
from streampca.engine.matrix import Positions, storage_order
from streampca.engine.progress import log
from streampca.engine.source import Source, fresh_identity
from streampca.io.containers import Data
from streampca.io.contents import Contents, Field
from streampca.io.location import Location
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, cached_rows, dense, runs
from streampca.layout.alignment import Arranged
from streampca.layout.space import Part
from streampca.layout.weights import group_numbers
from streampca.models.load import load
from streampca.models.pca import Model
from streampca.models.projector import bind


def _errors(_number: int, _box: Box, original: Any, restored: Array) -> Figures:
    worst = squares = count = lost = 0.0
    for rows in runs(len(restored), cached_rows(restored[:1].size)):
        error = np.abs(np.subtract(dense(original[rows]), restored[rows], dtype=np.float64)).ravel()
        if np.isnan(most := error.max(initial=0)):
            lost += np.count_nonzero(np.isnan(restored[rows]) & ~np.isnan(dense(original[rows])))
            error = error[~np.isnan(error)]
            most = error.max(initial=0)
        worst, squares, count = max(worst, most), squares + np.dot(error, error), count + len(error)
    return {
        "max_error": float(worst),
        "squares": float(squares),
        "values": count,
        "lost": float(lost),
    }


def output(model: Model, data: Data, location: Location) -> Output:
    bound = bind(model, replace(data, kind="Dataset" if data.several else "DataArray"))
    arranged, matrix = bound.arranged, bound.matrix
    space, order = arranged.space, slice(None) if arranged.order is None else arranged.order
    noise = None if model.noise_deviation is None else model.noise_deviation[order]
    model = replace(
        model,
        basis=bound.projection.basis,
        space=space,
        deviation=model.deviation[order],
        noise_deviation=noise,
    )

    scores = projection.scores_of(*bound.operands)
    restored = projection.restored(matrix.adding(scores=scores), *bound.operands[1:], None)
    originals = (matrix if len(matrix.panels) == 1 else read_again(matrix)).lazy_variables
    rest = arranged.dataset.drop_vars([part.name for part in space.parts])
    names = {"scores": "scores", "model": "model"}
    for role in names:
        while names[role] in rest.variables:
            names[role] += "_"
    variable = xr.Variable((*space.sample_dims, "component"), scores)
    group = Group.of(rest.assign({names["scores"]: variable}), location)

    def finish(figures: list[Figures], made: dict[str, Any]) -> Compression:
        model.saved().output(location / names["model"]).finish([], {**made, **model.made})
        raw = sum(arranged.dataset[part.name].nbytes for part in space.parts)
        result = measured(location, raw, figures, model.n_components)
        if result.lost:
            log.warning("%s values of samples or features with gaps come back as NaN.", result.lost)
        group.seal({**made, "kind": "scores", **names, "measured": asdict(result)}, [])
        return result

    checks = [Sink(pair, _errors, 1) for pair in zip(originals, restored, strict=True)]
    return Output(group.create, [*group.sinks, *checks], finish)


@dataclass(frozen=True, eq=False)
class Restored:
    """A variable, rebuilt from the scores of the samples that are read."""

    scores: Source
    basis: Basis
    groups: Array | None
    part: Part
    sample_dims: tuple[Any, ...]
    paths: tuple[str, ...]
    identity: str = field(default_factory=fresh_identity)

    costly = True
    dtype = property(lambda self: self.scores.dtype)

    def _by_dim(self, samples: Any, features: Any) -> tuple[Any, ...]:
        found = dict(
            zip(self.sample_dims + self.part.feature_dims, (*samples, *features), strict=True)
        )
        return tuple(found[dim] for dim in self.part.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._by_dim(self.scores.shape[:-1], self.part.shape)

    @property
    def chunks(self) -> tuple[Any, ...]:
        return self._by_dim(self.scores.chunks[:-1], (max(n, 1) for n in self.part.shape))

    def read(self, region: Box) -> Array:
        spans = dict(zip(self.part.dims, region, strict=True))
        samples, features = (
            tuple(spans[d] for d in dims) for dims in (self.sample_dims, self.part.feature_dims)
        )
        k = self.scores.shape[-1]
        scores = self.scores.read((*samples, slice(0, k))).reshape(
            np.prod(extent(samples), dtype=int), k
        )
        basis = self.basis.columns(Positions(features, self.part.shape).all())
        groups = None if self.groups is None else self.groups[samples].ravel()
        axes = (
            tuple(map(self.part.dims.index, x)) for x in (self.sample_dims, self.part.feature_dims)
        )
        values = basis.restore(scores, groups, self.dtype, storage_order(*axes))
        order = self._by_dim(range(len(samples)), range(len(samples), len(region)))
        return values.reshape(extent(samples + features)).transpose(order)


def contents(location: Location, mark: dict[str, Any]) -> Contents:
    rest, model = read_group(location, mark), load(location / mark["model"])
    space, groups, start = model.space, None, 0
    if model.grouping:
        groups = group_numbers(
            model.grouping.name, Arranged(rest.to_dataset(), space), model.grouping.labels
        )
    others = dict(rest.variables)
    scores, variables = others.pop(mark["scores"]).values, {}
    for part in space.parts:
        basis = model.basis.columns(slice(start, start := start + part.size))
        source = Restored(scores, basis, groups, part, space.sample_dims, (str(location),))
        variables[part.name] = Field(part.dims, source, part.attrs)
    return replace(rest, variables={**variables, **others})
