"""`Matrix`: N-D variables seen as samples × features, without moving a value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import dask.array as da
import numpy as np
import scipy.sparse

from streampca.engine.budget import Budget, budget
from streampca.engine.grid import Grid, Positions
from streampca.engine.source import Source, Values
from streampca.engine.tiling import Geometry, Home
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array, Block, Columns, Order, gaps_as_nan, is_sparse

UNKNOWN_ROWS = 2**14
"""The length that planning assumes for a block of unknown length."""
_SPARSE_ENTRY_BYTES = 32
"""A stored value, its index, and the float64 copies that are made of it."""
Item = TypeVar("Item")
PerSample = Array | da.Array
"""Shaped like the samples, with or without one more axis."""


@dataclass(frozen=True)
class Axes:
    """Which axes of a variable count samples, and which count features."""

    samples: tuple[int, ...]
    features: tuple[int, ...]

    @classmethod
    def of(cls, dims: Sequence[Item], samples: Sequence[Item], features: Sequence[Item]) -> Axes:
        return cls(tuple(map(dims.index, samples)), tuple(map(dims.index, features)))

    @property
    def order(self) -> Order:
        """The order in which a matrix becomes a block with these axes, without moving a value."""
        return "F" if 0 in self.features and self.samples else "C"

    @cached_property
    def _own_order(self) -> list[int]:
        """For each axis, its place among the sample axes followed by the feature axes."""
        return np.argsort(self.samples + self.features).tolist()

    def arranged(self, samples: Sequence[Item], features: Sequence[Item]) -> tuple[Item, ...]:
        """Items for the sample axes and for the feature axes, in the variable's own order."""
        items = (*samples, *features)
        return tuple([items[place] for place in self._own_order])

    def flatten(self, block: Block) -> Block:
        """A block as samples × features: a view wherever strides allow."""
        if hasattr(block, "to_scipy_sparse") or is_sparse(block):
            upright: scipy.sparse.sparray = block if self.samples == (0,) else block.T
            return scipy.sparse.csr_array(upright.tocsr())
        block = np.asarray(gaps_as_nan(block))
        rows = math.prod(block.shape[axis] for axis in self.samples)
        columns = math.prod(block.shape[axis] for axis in self.features)
        return block.transpose(self.samples + self.features).reshape(rows, columns)

    def unflatten(self, values: Array, samples: Sequence[int], features: Sequence[int]) -> Array:
        """What undoes `flatten`, given the block's lengths along both kinds of axes."""
        return values.reshape((*samples, *features)).transpose(self._own_order)


@dataclass(frozen=True)
class Variable:
    values: Values
    axes: Axes

    def grid(self, axes: tuple[int, ...]) -> Grid:
        """The chunks along some of its axes."""
        shape, cuts = [], []
        for axis in axes:
            length, pieces = self.values.shape[axis], self.values.chunks[axis]
            if isinstance(pieces, tuple) and math.isnan(length):
                length, pieces = UNKNOWN_ROWS * len(pieces), (UNKNOWN_ROWS,) * len(pieces)
            shape.append(length)
            cuts.append(pieces)
        return Grid(tuple(shape), tuple(cuts))


@dataclass(frozen=True)
class Tile:
    """Some samples by some features, with whatever else belongs to those samples."""

    values: Block
    extras: dict[str, Array]
    samples: Positions
    """Maps its rows to the whole matrix's."""
    features: Positions | None = None
    """Maps its columns to the whole matrix's. None if it has them all."""
    order: Order = "C"
    """Is "F" if the features come first in the variable, as they then should in a result."""

    @property
    def weights(self) -> Array | None:
        return self.extras.get("weights")

    @property
    def groups(self) -> Array | None:
        return self.extras.get("groups")

    def thinned(self, stride: int) -> Tile:
        """One in so many of its samples. `samples` no longer says where they are."""
        extras = {name: extra[::stride] for name, extra in self.extras.items()}
        return replace(self, values=self.values[::stride], extras=extras)

    @contextmanager
    def located(self, first_column: int = 0) -> Iterator[None]:
        """Turn the place of a bad value in this tile into its place in the whole matrix."""
        try:
            yield
        except BadValue as bad:
            column = first_column + bad.feature
            feature = column if self.features is None else self.features.of(column)
            raise bad.at(self.samples.of(bad.sample), feature) from None


@dataclass(frozen=True)
class Matrix:
    """Variables over the same samples, their features side by side."""

    variables: tuple[Variable, ...]
    extras: Mapping[str, PerSample] = field(default_factory=dict)
    """What else each sample has, such as "weights", "groups" or "scores"."""
    memory: int | None = None
    """What the user allowed."""
    repair: Callable[[Columns], Callable[[Tile], Tile]] | None = None
    """Given a panel's columns, a function that mends its tiles before a fold sees them."""

    @property
    def sources(self) -> list[Source]:
        return [each.values for each in self.variables if isinstance(each.values, Source)]

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for source in self.sources for path in source.paths)

    @cached_property
    def home(self) -> Home:
        if len(self.sources) < len(self.variables):
            return Home.DASK
        lazy_extras = any(isinstance(extra, da.Array) for extra in self.extras.values())
        return Home.FILES if self.paths or lazy_extras else Home.MEMORY

    @property
    def budget(self) -> Budget:
        """For folds. Data in this process's memory is folded here, even beside a cluster."""
        return budget(self.memory, local=self.home is Home.MEMORY)

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*(variable.values.dtype for variable in self.variables))

    @property
    def has_lengths(self) -> bool:
        """False for a dask frame, whose partitions have not been counted."""
        return not any(math.isnan(n) for each in self.variables for n in each.values.shape)

    @cached_property
    def geometry(self) -> Geometry:
        sample_grids = (each.grid(each.axes.samples) for each in self.variables)
        density = 1.0 if self.home is Home.DASK else max(each.density for each in self.sources)
        return Geometry(
            samples=max(sample_grids, key=lambda grid: grid.size),
            features=tuple(each.grid(each.axes.features) for each in self.variables),
            itemsize=self.dtype.itemsize
            if density == 1
            else max(density * _SPARSE_ENTRY_BYTES, 1e-3),
            density=density,
            home=self.home,
            remote=self.home is Home.FILES and any(each.remote for each in self.sources),
            seekable=self.has_lengths and all(each.seekable for each in self.sources),
        )

    def adding(self, **extras: PerSample | None) -> Matrix:
        given = {name: extra for name, extra in extras.items() if extra is not None}
        return replace(self, extras={**self.extras, **given}) if given else self
