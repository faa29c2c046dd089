"""The store without a bound: the scores of some components, and the model that made them."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace

import dask.array as da
import numpy as np
import xarray as xr

from streampca.codec.summary import Compression, measured
from streampca.engine.grid import Box, Positions, extent
from streampca.engine.matrix import Axes
from streampca.engine.progress import log
from streampca.engine.projection import restored, scores_of
from streampca.engine.source import Source
from streampca.io.contents import Contents, Field
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Block, cached_rows, dense, runs
from streampca.layout.data import Data
from streampca.layout.groups import groups_of
from streampca.layout.labelled import LabelledMatrix
from streampca.models.load import model_from
from streampca.models.pca import Model


def _errors(_number: int, _box: Box, original: Block, rebuilt: Array) -> Figures:
    """A sink that stores nothing, and only measures."""
    figures = dict.fromkeys(("max_error", "squares", "values", "lost"), 0.0)
    for rows in runs(len(rebuilt), cached_rows(rebuilt[:1].size)):
        before, after = dense(original[rows]), rebuilt[rows]
        error = np.abs(np.subtract(before, after, dtype=np.float64)).ravel()
        worst = error.max(initial=0)
        if np.isnan(worst):
            figures["lost"] += float(np.count_nonzero(np.isnan(after) & ~np.isnan(before)))
            error = error[~np.isnan(error)]
            worst = error.max(initial=0)
        figures["max_error"] = max(figures["max_error"], float(worst))
        figures["squares"] += float(np.dot(error, error))
        figures["values"] += len(error)
    return figures


def _in_own_order(model: Model, labelled: LabelledMatrix, basis: Basis) -> Model:
    """The model with its features in the order of this data, as the store keeps it."""
    order = slice(None) if labelled.order is None else labelled.order
    noise = None if model.noise_deviation is None else model.noise_deviation[order]
    deviation = model.deviation[order]
    limits = None if model.limits is None else model.limits[:, order]
    noise_model = model.noise_model and model.noise_model.columns(order)
    model = replace(model, noise_model=noise_model, limits=limits)
    return replace(
        model, basis=basis, space=labelled.space, deviation=deviation, noise_deviation=noise
    )


def _unused(name: str, dataset: xr.Dataset) -> str:
    return _unused(f"{name}_", dataset) if name in dataset.variables else name


def output(model: Model, data: Data, location: Location) -> Output[Compression]:
    LabelledMatrix.matched(data, model.space, None)  # An archive must not be cut to the model.
    labelled, projection = model.projector.applied_to(data.as_xarray())
    space, tiles = labelled.space, labelled.tiles
    model = _in_own_order(model, labelled, projection.basis)
    scores = scores_of(tiles, projection)
    rebuilt = map(da.asarray, restored(tiles.adding(scores=scores), projection))
    originals = (tiles.read_again() if tiles.in_panels else tiles).as_dask()
    checks = [Sink(pair, _errors, weight=1) for pair in zip(originals, rebuilt, strict=True)]

    labels = labelled.dataset.drop_vars([part.name for part in space.parts])
    names = {role: _unused(role, labels) for role in ("scores", "model")}
    variable = xr.Variable((*space.sample_dims, "component"), scores)
    group = Group.of(labels.assign({names["scores"]: variable}), location)

    def finish(figures: list[Figures], made: Json) -> Compression:
        model.saved.output(location / names["model"]).finish([], {**made, **model.made})
        raw_bytes = sum(labelled.dataset[part.name].nbytes for part in space.parts)
        result = measured(location, raw_bytes, figures, model.n_components)
        if result.lost:
            log.warning("%s values of samples or features with gaps come back as NaN.", result.lost)
        group.seal({**made, "kind": "scores", **names, "measured": asdict(result)}, [])
        return result

    return Output(group.create, [*group.sinks, *checks], finish)


@dataclass(frozen=True, eq=False)
class _Reader:
    """A variable, rebuilt from the scores of the samples that are read."""

    scores: Source
    basis: Basis
    groups: Array | None
    axes: Axes
    feature_shape: tuple[int, ...]

    def as_source(self, path: str) -> Source:
        shape = self.axes.arranged(self.scores.shape[:-1], self.feature_shape)
        all_features = [max(length, 1) for length in self.feature_shape]
        chunks = self.axes.arranged(self.scores.chunks[:-1], all_features)
        return Source(shape, self.scores.dtype, chunks, self.read, (path,), costly=True)

    def read(self, region: Box) -> Array:
        samples = tuple(region[axis] for axis in self.axes.samples)
        features = tuple(region[axis] for axis in self.axes.features)
        k = self.scores.shape[-1]
        scores = self.scores.read((*samples, slice(0, k))).reshape(math.prod(extent(samples)), k)
        basis = self.basis.columns(Positions(features, self.feature_shape).all())
        groups = None if self.groups is None else self.groups[samples].ravel()
        values = basis.restore(scores, groups, self.scores.dtype, self.axes.order)
        return self.axes.unflatten(values, extent(samples), extent(features))


def contents(location: Location, mark: Json) -> Contents:
    stored, model = read_group(location, mark), model_from(location / mark["model"])
    space = model.space
    groups = groups_of(model.grouping, model.timeline, stored.to_dataset(), space)
    others = dict(stored.variables)
    scores = others.pop(mark["scores"]).source
    variables, start = {}, 0
    for part in space.parts:
        basis = model.basis.columns(slice(start, start + part.size))
        start += part.size
        reader = _Reader(scores, basis, groups, part.axes(space.sample_dims), part.shape)
        dims = tuple(map(str, part.dims))
        variables[str(part.name)] = Field(dims, reader.as_source(str(location)), part.attrs)
    return replace(stored, variables={**variables, **others})
