"""A second pass, for the moments of the data without its spikes, stripes and background.

Each sample counts by the inverse of its noise variance, so that the noise is the same in all.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from dask.sizeof import sizeof

from streampca.engine.folds import run_fold
from streampca.engine.matrix import Matrix, Tile
from streampca.engine.passes import Pass
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import (
    Array,
    Columns,
    cached_rows,
    dense,
    pick,
    row_sums,
    runs,
    sums_by,
)
from streampca.kernels.summary import Summary
from streampca.kernels.sums import Sums, add_products
from streampca.noise.cleaning import Cleaner
from streampca.noise.spike_evidence import Sightings

PURPOSE = "fitting again, without spikes, stripes or uneven noise"
_MOST_SIGHTINGS = 2**20
"""Among more spikes than these, a rare material could not be told anyway."""
_EVENING = 0.3
"""Added to each level, over the usual one. The quietest samples may not show all of the signal."""


def weights_for(levels: Array) -> Array:
    return 1 / (levels + _EVENING)


@dataclass(frozen=True)
class Totals:
    """Of some classes of standardised samples."""

    weight: Array
    total: Array
    """(classes, m)"""

    @classmethod
    def empty(cls, classes: int, m: int) -> Totals:
        return cls(np.zeros(classes), np.zeros((classes, m)))

    def add(self, values: Array, weights: Array, labels: Array | None) -> None:
        if labels is None:
            self.weight[0] += weights.sum(dtype=float)
            self.total[0] += np.dot(weights, values)
            return
        met, members = np.unique(labels, return_inverse=True)
        self.weight[met] += np.bincount(members, weights)
        self.total[met] += sums_by(members, values, len(met), weights)

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.weight + other.weight, self.total + other.total)

    @property
    def means(self) -> Array:
        return self.total / np.where(self.weight > 0, self.weight, 1)[:, None]


@dataclass
class Gathered:
    """All in deviations of the provisional noise, and about the provisional means."""

    products: Array
    samples: int
    plain: Totals
    """By group, with the user's weights alone."""
    weighted: Totals
    lines: Totals
    """By line of the striped axis, weighted."""
    sightings: list[Sightings]
    """Of spikes."""

    def __add__(self, other: Gathered) -> Gathered:
        return Gathered(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def without(self, offsets: Array) -> Gathered:
        """As if each line's samples had these `offsets` subtracted."""
        products, means = self.products.copy(), self.lines.means
        add_products(products, means, -self.lines.weight)
        add_products(products, means - offsets, self.lines.weight)
        return replace(self, products=products)

    def within_lines(self) -> Gathered:
        return self.without(
            self.lines.means - self.lines.total.sum(axis=0) / self.lines.weight.sum()
        )

    def summary(self, first: Summary, basis: Basis) -> Summary:
        """In the data's units. The means are plain ones, and the scatter is about those."""
        means, scatter = self.plain.means, self.products.copy()
        add_products(scatter, self.weighted.means, -self.weighted.weight)
        add_products(scatter, self.weighted.means - means, self.weighted.weight)
        scatter *= basis.unit * self.plain.weight.sum() / self.weighted.weight.sum()
        scatter *= basis.unit[:, None]
        sums = Sums(self.plain.weight, basis.shift, basis.offset + means * basis.unit, scatter)
        coverage = replace(first.coverage, samples=self.samples + first.coverage.dropped)
        return replace(first, sums=sums, coverage=coverage)


@sizeof.register(Gathered)
def _sizeof(part: Gathered) -> int:
    """dask would take a dataclass for a few bytes, and move it about freely."""
    return part.products.nbytes + part.lines.total.nbytes


@dataclass(frozen=True)
class _Gather:
    cleaner: Cleaner
    shape: tuple[int, ...]
    axis: int | None
    """The striped one."""
    lists_spikes: bool

    def _add(self, total: Gathered, tile: Tile, rows: slice) -> None:
        cleaner, dtype = self.cleaner, self.cleaner.projection.dtype
        values, groups = dense(tile.values[rows]), pick(tile.groups, rows)
        counts = (
            np.ones(len(values), dtype)
            if tile.weights is None
            else tile.weights[rows].astype(dtype)
        )
        if not counts.all():  # Such samples may hold anything.
            values = np.where(counts[:, None] > 0, values, np.nan)
        cleaned = cleaner.clean(values, groups)
        left_out = np.isnan(row_sums(cleaned.scores))
        if cleaner.noise.background is not None:
            left_out |= cleaner.is_background(values)
        standard = cleaner.projection.basis.standardise(cleaned.values, groups, dtype)
        standard[left_out], counts[left_out] = 0, 0
        weights = counts
        if cleaned.levels is not None:
            weights = counts * np.nan_to_num(weights_for(cleaned.levels)).astype(dtype)

        if cleaned.spikes is not None and self.lists_spikes:
            total.sightings.append(cleaned.sightings(values))
        total.samples += int(np.count_nonzero(counts))
        total.plain.add(standard, counts, groups)
        total.weighted.add(standard, weights, groups)
        if self.axis is not None:
            positions = tile.samples[np.arange(rows.start, rows.stop)]
            total.lines.add(standard, weights, np.unravel_index(positions, self.shape)[self.axis])
        # The weakest components may lie far under the strongest, so products are in float64.
        exact = np.multiply(standard, np.sqrt(weights)[:, None], dtype=np.float64)
        total.products += np.dot(exact.T, exact)

    def __call__(self, tiles: Iterable[Tile]) -> Gathered:
        groups, m = self.cleaner.projection.basis.shift.shape
        lines = 0 if self.axis is None else self.shape[self.axis]
        plain, weighted, by_line = (Totals.empty(count, m) for count in (groups, groups, lines))
        total = Gathered(np.zeros((m, m)), 0, plain, weighted, by_line, [])
        for tile in tiles:
            for rows in runs(tile.values.shape[0], max(cached_rows(m), m)):
                self._add(total, tile, rows)
        return total


def gather(matrix: Matrix, step: Pass, cleaner: Cleaner, striped_axis: int | None) -> Gathered:
    spikes, values = cleaner.noise.spikes, matrix.geometry.n * matrix.geometry.m
    few_spikes = spikes is not None and spikes.share * values <= _MOST_SIGHTINGS
    fold = _Gather(cleaner, step.tiling.rows.shape, striped_axis, few_spikes)
    total = fold([])

    def add(_columns: Columns, part: Gathered) -> None:
        nonlocal total
        total += part

    run_fold(matrix, replace(step, purpose=PURPOSE), lambda _: fold, add)
    return total
