"""`LabelledMatrix`: the user's data as the engine's matrix, with the labels for the way back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import xarray as xr

from streampca.engine.maps import Mapped, Tiles
from streampca.engine.matrix import Matrix, PerSample, Variable
from streampca.engine.source import source_of
from streampca.errors import DataError, OptionError
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array
from streampca.layout.alignment import align
from streampca.layout.data import NODATA, Data, Result
from streampca.layout.groups import Grouping, groups_of
from streampca.layout.places import Places
from streampca.layout.space import Space, find_space
from streampca.layout.timeline import Timeline
from streampca.options import SplitOptions


@dataclass(frozen=True)
class LabelledMatrix:
    data: Data
    space: Space
    """The data's own features, in its own order."""
    matrix: Matrix
    order: Array | None = None
    """Where each of those is among a model's features. None if the two agree."""
    grouping: Grouping | None = None
    """What the matrix's extra "groups" counts."""
    timeline: Timeline | None = None
    """What the times in it count."""
    scenes: Mapping[str, LabelledMatrix] = field(default_factory=dict)
    """If the matrix pools several: each by name. `data` and `space` are then the first one's."""

    @classmethod
    def split(cls, data: Data, options: SplitOptions, memory: int | None) -> LabelledMatrix:
        """With samples and features as the options say."""
        return cls.over(data, find_space(data, options), memory)

    @classmethod
    def over(cls, data: Data, space: Space, memory: int | None) -> LabelledMatrix:
        """`space` is the data's own."""
        return cls(data, space, _matrix_of(data.dataset, space, memory))

    @classmethod
    def matched(cls, data: Data, known: Space, memory: int | None) -> LabelledMatrix:
        """With the features of `known`, found by label. The data itself is never reordered."""
        space, order = align(data.dataset, known, data.several, data.plain)
        return cls(data, space, _matrix_of(data.dataset, space, memory), order)

    @property
    def dataset(self) -> xr.Dataset:
        return self.data.dataset

    def adding(self, **extras: PerSample | None) -> LabelledMatrix:
        return replace(self, matrix=self.matrix.adding(**extras))

    def in_groups(self, grouping: Grouping | None, timeline: Timeline | None) -> LabelledMatrix:
        if (groups := groups_of(grouping, timeline, self.dataset, self.space)) is None:
            return self
        return replace(self.adding(groups=groups), grouping=grouping, timeline=timeline)

    @cached_property
    def tiles(self) -> Tiles:
        """For results of the kind that the data asks for: computed, or lazy."""
        return Tiles.of(self.matrix, self.data.at_once, Places.of(self.dataset, self.space))

    def describe(self, bad: BadValue) -> DataError | OptionError:
        places = Places.of(self.dataset, self.space)
        sample = bad.sample
        for name, scene in self.scenes.items() if bad.kind != "weight" else ():
            if sample < scene.matrix.geometry.n:
                return DataError(f"In {name}: {replace(places, sample_shape=None)(bad)}")
            sample -= scene.matrix.geometry.n
        return places(bad)

    def per_sample(self, values: Mapped, name: str, dim: str, labels: Array | list[str]) -> Result:
        """An array (samples…, len(labels)) as the kind of object that came in."""
        if self.data.kind in ("array", "dask"):
            return values
        variable = xr.Variable((*self.space.sample_dims, dim), values)
        coords = self.space.sample_coords(self.dataset)
        coords = {key: each for key, each in coords.items() if key not in (name, dim)}
        return self.data.give({name: variable}, {**coords, dim: labels}, {}, several=False)

    def per_value(self, arrays: Sequence[Mapped], units: bool = True) -> Result:
        """One array for each variable, labelled as the data was.

        Results in the data's `units` keep its attributes, and its variables that are no features.
        """
        dataset = self.dataset

        def marker(name: Hashable) -> dict[str, object]:
            encoding = dataset.variables[name].encoding
            return {NODATA: encoding[NODATA]} if units and NODATA in encoding else {}

        variables: dict[Hashable, xr.Variable] = {
            part.name: xr.Variable(
                part.dims, values, part.attrs if units else {}, marker(part.name)
            )
            for part, values in zip(self.space.parts, arrays, strict=True)
        }
        if self.data.several and units:
            variables = {name: dataset.variables[name] for name in dataset.data_vars} | variables
        return self.data.give(variables, dataset.coords, dataset.attrs, self.data.several)


def _matrix_of(dataset: xr.Dataset, space: Space, memory: int | None) -> Matrix:
    variables = (
        Variable(source_of(dataset.variables[part.name].data), part.axes(space.sample_dims))
        for part in space.parts
    )
    return Matrix(tuple(variables), memory=memory)
