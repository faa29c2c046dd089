"""From data and options to a matrix and a problem, without reading values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine import planner
from streampca.engine.executor import budget
from streampca.engine.matrix import Matrix, Variable
from streampca.engine.source import is_dask
from streampca.engine.views import Flattened, Joined
from streampca.errors import BudgetError, DataError, OptionError
from streampca.io import repeats as pooling
from streampca.io.containers import Data, from_files, is_path, wrap
from streampca.io.contents import Contents
from streampca.io.join import MismatchError
from streampca.io.open import as_dataset, find_files, read_files
from streampca.io.origins import inputs_of, origins_of, unchanged
from streampca.kernels.buffers import Array
from streampca.kernels.sums import BadValue
from streampca.layout.alignment import Arranged, align
from streampca.layout.space import Space, find_space, same_units
from streampca.layout.weights import feature_weights, group_labels, group_numbers, per_sample
from streampca.noise.levels import needs_moments
from streampca.options import FitOptions, OpenOptions, SplitOptions
from streampca.solvers.problem import Problem

QUICK_VALUES = 2**21
"""Plain arrays up to this size skip the labels, the planner and the threads."""


@dataclass(frozen=True)
class Grouping:
    """The groups whose own means are removed."""

    name: str
    """As the user wrote it, such as "time.month"."""
    labels: Array

    @property
    def lead(self) -> dict[str, Array]:
        return {self.name.rpartition(".")[2]: self.labels}


Scenes = dict[str, Data]
"""Data that shares its features but need not share a shape, by name."""


@dataclass(frozen=True)
class Setup:
    scenes: dict[str, Arranged]
    matrix: Matrix
    problem: Problem
    grouping: Grouping | None
    options: FitOptions

    @property
    def space(self) -> Space:
        return next(iter(self.scenes.values())).space

    @property
    def inputs(self) -> list[str]:
        return (
            []
            if self.matrix.in_memory
            else [p for s in self.scenes.values() for p in inputs_of(s.dataset)]
        )

    def plan(self, solver: Any = None) -> planner.Plan:
        room = budget(self.options.memory, local=self.matrix.in_memory)
        solver = solver or (self.options.solver if self.matrix.known else "covariance")
        p, filling = self.problem, self.problem.missing == "fill"
        found = planner.plan(self.matrix.geometry, p.count, solver, p.groups, room, filling)
        if p.scale == "noise" and found.solver != "covariance":
            g, moments = self.matrix.geometry, None
            with suppress(BudgetError):
                moments = planner.plan(g, p.count, "covariance", p.groups, room, filling)
            found = replace(found, for_noise=moments)
            if moments and needs_moments(g.n, g.m, g.m):
                peak = max(found.peak_memory, moments.peak_memory)
                found = replace(found, passes=moments.passes + found.passes, peak_memory=peak)
            else:
                found = replace(found, passes=3 * found.passes)
        if filling:
            found = replace(
                found, repeats=f"{found.repeats}; with gaps to fill, 5 to 50 times as many"
            )
        return found if self.matrix.known else replace(found, n_samples=-1)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around passes over the data: words bad values, and refuses input that changed."""
        lazy = [scene.dataset for scene in self.scenes.values()]
        lazy += [extra for extra in self.matrix.extras.values() if is_dask(extra)]
        with unchanged(origins_of(*lazy)):
            try:
                yield
            except BadValue as bad:
                raise self._describe(bad) from None

    def _describe(self, bad: BadValue) -> DataError | OptionError:
        if len(self.scenes) == 1 or bad.kind == "weight":
            return next(iter(self.scenes.values())).places(bad)
        sample = bad.sample
        for name, scene in self.scenes.items():
            if sample < scene.matrix.geometry.n:
                places = replace(next(iter(self.scenes.values())).places, sample_shape=(np.nan,))
                return DataError(f"In {name}: {places(bad)}")
            sample -= scene.matrix.geometry.n
        raise bad


def scenes_in(parts: list[Contents], reading: OpenOptions, split: SplitOptions) -> Scenes:
    """The files joined along their samples if they can be, and one by one otherwise."""
    if len(parts) == 1 or reading.concat_dim:
        return {parts[0].name: from_files(as_dataset(parts, reading))}
    try:
        joined = from_files(as_dataset(parts, reading))
        first = from_files(as_dataset(parts[:1], reading.model_copy(update={"select": None})))
        whole = (
            from_files(as_dataset(parts, reading.model_copy(update={"select": None})))
            if reading.select
            else joined
        )
        features = find_space(whole.dataset, split, whole.several, whole.plain).feature_dims
        if all(whole.dataset.sizes[dim] == first.dataset.sizes.get(dim) for dim in features):
            return {parts[0].name: joined}
    except MismatchError:
        pass
    for other in parts[1:]:
        if odd := set(parts[0].variables) ^ set(other.variables):
            raise DataError(
                f"{other.name} differs from {parts[0].name}: only one has the variable "
                f"{min(odd)!r}. Name the common ones as `variable` or, to analyse them side by "
                "side, open each and give xarray.merge of them."
            )
    names = [part.name for part in parts]
    if len(set(names)) < len(names):  # URLs may differ only in a query, which is never shown.
        names = [f"{name} (file {number})" for number, name in enumerate(names, 1)]
    return {
        n: from_files(as_dataset([part], reading)) for n, part in zip(names, parts, strict=True)
    }


def scenes_of(data: Any, split: SplitOptions) -> Scenes:
    if is_path(data):
        return scenes_in(read_files(find_files(data), OpenOptions()), OpenOptions(), split)
    first = data[0] if isinstance(data, list | tuple) and data else None
    ragged = getattr(first, "ndim", 0) > 1 and len({np.shape(each) for each in data}) > 1
    labelled = isinstance(first, xr.DataArray | xr.Dataset) or hasattr(type(first), "columns")
    if ragged or labelled:
        return {f"item {number} of the list": wrap(each) for number, each in enumerate(data)}
    return {"the data": wrap(data)}


def _arranged(scenes: Scenes, options: FitOptions) -> dict[str, Arranged]:
    (first_name, first), *others = scenes.items()
    space = find_space(first.dataset, options, first.several, first.plain)
    found = {first_name: Arranged(first.dataset, space)}
    for name, data in others:
        try:
            found[name] = align(data.dataset, space, data.several, data.plain)
        except DataError as error:
            raise DataError(f"{name} differs from {first_name}. {error}") from None
    if others:
        _refuse_pooling(found)
    return found


def _refuse_pooling(scenes: dict[str, Arranged]) -> None:
    """Scenes that share their features may still be other things, or the same samples again."""
    space = next(iter(scenes.values())).space
    parts = [pooling.contents_of(name, scene.dataset) for name, scene in scenes.items()]
    if space.size == 1 and set(space.feature_dims) - {"feature"}:
        raise DataError(
            f"{parts[0].name} and the others each hold one feature. If they are bands of the same "
            f"samples, join them with concat_dim={space.feature_dims[0]!r}."
        )
    for other in parts[1:]:
        pooling.refuse_other_variables(parts[0], other, space.sample_dims)
        pooling.refuse_other_levels(parts[0], other)
    pooling.refuse_repeats(parts, space.sample_dims)


def _stacked(matrices: list[Matrix], scenes: list[Arranged], memory: int | None) -> Matrix:
    """Scenes one after another, each block after block."""
    if any(matrix.in_graph for matrix in matrices):
        raise DataError("A list of data must hold arrays in memory or files from streampca.open.")
    room = budget(memory)
    matrices = [
        matrix.tiled(planner.tile(matrix.geometry, room, whole=True)) for matrix in matrices
    ]
    sources = tuple(
        Flattened(matrix, None if scene.order is None else np.argsort(scene.order))
        for matrix, scene in zip(matrices, scenes, strict=True)
    )
    extras = {
        name: np.concatenate(
            [x.extras[name][x.rows.box(b)].ravel() for x in matrices for b in range(len(x.rows))]
        )
        for name in matrices[0].extras
    }
    return Matrix((Variable(Joined(sources, 0), (0,), (1,)),), extras)


def refuse_mixed_units(space: Space, options: FitOptions) -> None:
    units = [part.attrs["units"] for part in space.parts if part.attrs.get("units")]
    if (
        options.scale is None
        and options.weights is None
        and not all(same_units(units[0], u) for u in units)
    ):
        raise OptionError(
            f"The variables have different units ({', '.join(dict.fromkeys(map(str, units)))}), so "
            'their variances cannot be compared. Pass scale="std" or `weights`, or pick one.'
        )


def resolution(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype if dtype.kind == "f" else np.float64).eps)


def set_up(scenes: Scenes, options: FitOptions) -> Setup:
    aside = options.sample_weights, options.weights
    scenes = {name: data.without(*aside) if data.several else data for name, data in scenes.items()}
    arranged = _arranged(scenes, options)
    each = list(arranged.values())
    wide = each[0].space.size > 8192 or options.solver in ("gram", "krylov")
    if not each[0].matrix.known and (wide or options.sample_weights is not None):
        return set_up({name: data.with_lengths() for name, data in scenes.items()}, options)
    grouping = None
    if isinstance(options.center, str):
        labels = np.concatenate(
            [group_labels(options.center, scene).values.ravel() for scene in each]
        )
        grouping = Grouping(options.center, np.unique(labels))
    matrices = [
        scene.matrix.adding(
            weights=per_sample(
                data.matched(options.sample_weights, "sample_weights"), scene, "sample_weights"
            ),
            groups=grouping and group_numbers(grouping.name, scene, grouping.labels),
        )
        for data, scene in zip(scenes.values(), each, strict=True)
    ]
    matrix = matrices[0] if len(each) == 1 else _stacked(matrices, each, options.memory)
    problem = Problem(
        options.n_components,
        options.center is not False,
        options.scale,
        feature_weights(options.weights, each[0]),
        options.missing,
        len(grouping.labels) if grouping else 1,
        resolution(matrix.dtype),
    )
    return Setup(arranged, matrix, problem, grouping, options)
