"""Finding a start for the Krylov solver in a pilot, and foreseeing how many rounds it will take.

One half of the pilot gives the start. The other half stands in for the data, and takes a round.
What is foreseen here only chooses the route. The bound comes from the data itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.engine.matrix import Tile
from streampca.errors import DataError
from streampca.kernels import products
from streampca.kernels.bad_values import BadValue
from streampca.kernels.block_summary import summarise
from streampca.kernels.buffers import Array, result_dtype
from streampca.kernels.nystrom import Approximation, least_gain
from streampca.kernels.precision import ROUNDING, allowed_rounding
from streampca.kernels.spectrum import count_for_share, sum_of_squares
from streampca.kernels.subspace import Subspace
from streampca.solvers.problem import Problem, energy, preparation

MOST_ROUNDS = 3
"""A start that is foreseen to take more is not worth having."""
STEP = 8
"""BLAS is quickest on multiples of so many columns."""
_CAUTION = 1.5
"""The error is taken to be so much larger than it is foreseen."""
_ITERATIONS = 3
_GLANCE = 8
"""One in so many of the pilot's samples are looked at first."""


def probes_among(width: int) -> int:
    """How many of a round's columns are random. Fewer than 8 would bound next to nothing."""
    return min(max(width // 3, 8), 24)


def narrowest(k: int) -> int:
    """The fewest columns that a round for k components can have."""
    return next(w for w in range(STEP, k + 5 * STEP, STEP) if w - probes_among(w) > k)


@dataclass(frozen=True)
class Start:
    columns: Array
    """(m, b) orthonormal, and near the leading components."""
    probes: int
    factor: Array
    """(m,) the features' scale and weight, as the pilot has them."""
    bearable: float
    """The relative rounding that the wanted components can bear; 0 rules out float32."""


class _Half:
    """The covariance of some rows of Z, with its trace as 1."""

    def __init__(self, z: Array, width: int) -> None:
        self.rows, size = z.shape
        cheaper_whole = size < 2 * _ITERATIONS * width
        self._z, self._whole = z, np.dot(z.T, z).astype(np.float64) if cheaper_whole else None
        squares = np.vecdot(z, z) if self._whole is None else self._whole.diagonal()
        self._trace = float(squares.sum(dtype=np.float64)) or 1.0

    def times(self, block: Array) -> Array:
        if self._whole is not None:
            return np.dot(self._whole, block) / self._trace
        image = np.dot(self._z.T, np.dot(self._z, block.astype(self._z.dtype)))
        return image.astype(np.float64) / self._trace


@dataclass(frozen=True)
class _Pilot:
    halves: tuple[Array, Array]
    """Rows of Z, from different places, in the `varying` features alone."""
    varying: Array
    factor: Array
    bearable: float

    @classmethod
    def of(cls, tiles: Sequence[Tile], problem: Problem) -> _Pilot | None:
        """None if these samples have no components, or a fault that the pass will report."""
        tiles = [*tiles[::2], *tiles[1::2]]
        values = np.concatenate([tile.values for tile in tiles])
        extras = {name: np.concatenate([x.extras[name] for x in tiles]) for name in tiles[0].extras}
        weights, groups = extras.get("weights"), extras.get("groups")
        assert isinstance(problem.count, int | float)
        bearable = 0.0
        if result_dtype(values.dtype) == np.float32:
            bearable = allowed_rounding(values, problem.count, problem.scale == "std")
        try:
            summary = summarise(
                values, problem.recipe(diagonal=True), weights, groups, bearable > 0
            )
        except (BadValue, DataError):
            return None
        if (used := summary.coverage.used) is None or summary.sums.total <= 1:
            return None
        basis = preparation(summary, problem)
        energies = energy(summary, problem, basis.factor)
        if not np.isfinite(energies.sum()) or not (varying := energies > 0).any():
            return None
        single = bearable > 0 and 1e-12 < energies.sum() < 1e12
        with np.errstate(all="ignore"):  # Rows that are not used may hold anything.
            z = products.weighted(
                basis, values, groups, weights, np.dtype("f4" if single else "f8")
            )
        z = z if len(used) == len(z) else z[used]
        z = z if varying.all() else z[:, varying]
        return cls((z[: len(z) // 2], z[len(z) // 2 :]), varying, basis.factor, bearable)


def _leading(half: _Half, size: int, width: int, rng: np.random.Generator) -> Subspace:
    image = rng.standard_normal((size, width))
    for _ in range(_ITERATIONS):
        columns = np.linalg.qr(image).Q
        image = half.times(columns)
    return Subspace(columns, image).strongest(width)


def _rounds(expected: Approximation, k: int) -> int | None:
    left = expected.level + expected.typical_error
    shrinking = min(left / max(expected.values[k - 1], 1e-300), 1)
    for number in range(1, MOST_ROUNDS + 1):
        if expected.holds(k, least_gain(expected.probes.shape[1], number)):
            return number
        expected = expected.foreseen(shrinking, 1)
    return None


@dataclass(frozen=True)
class _Rehearsal:
    """The widest round, on the pilot's second half. Narrower ones are parts of it."""

    pilot: _Pilot
    k: int
    known: Subspace
    """The first half's leading directions, and the second half's image of them."""
    both: Subspace
    """The same, with the whole pilot's image."""
    probes: Array
    probed: Array

    @classmethod
    def of(cls, tiles: Sequence[Tile], problem: Problem, widest: int) -> _Rehearsal | None:
        pilot = _Pilot.of(tiles, problem)
        if pilot is None or min(pilot.halves[0].shape) < 2 * widest:
            return None
        size, rng = pilot.halves[0].shape[1], np.random.default_rng(0)
        first, second = (_Half(z, widest) for z in pilot.halves)
        space = _leading(first, size, widest - probes_among(widest), rng)
        probes = space.outside(rng.standard_normal((size, probes_among(widest))))
        image, probed = np.hsplit(second.times(np.hstack([space.columns, probes])), [space.width])
        both, k = Subspace(space.columns, (space.image + image) / 2), problem.count
        k = count_for_share(both.ritz_pairs()[0], k, 1.0) if isinstance(k, float) else k
        assert isinstance(k, int)
        found = cls(pilot, k, Subspace(space.columns, image), both, probes, probed)
        return found if narrowest(k) <= widest else None

    @property
    def _rounding(self) -> float:
        return ROUNDING[self.pilot.halves[0].dtype.name]

    def _narrowed(self, width: int) -> Approximation:
        r = probes_among(width)
        kept, left = np.hsplit(np.eye(self.known.width), [width - r])
        # The probes get back their weight on the columns that this width leaves out.
        back = self.known.mixed(left @ np.random.default_rng(1).standard_normal((left.shape[1], r)))
        probes, probed = self.probes[:, :r] + back.columns, self.probed[:, :r] + back.image
        return Approximation.of(self.known.mixed(kept), probes, probed, self._rounding)

    def expected(self, width: int, n: int) -> Approximation:
        """What a round of so many columns should find in n samples."""
        rehearsed, (rows, size) = self._narrowed(width), self.pilot.halves[1].shape
        # Much of the error is only that of having few rows, and the data will have less of it.
        by_chance = probes_among(width) * (size * rehearsed.level) ** 2 / rows
        chance_share = min(by_chance / max(sum_of_squares(rehearsed.missed), 1e-300), 1)
        lasting = np.sqrt(1 - chance_share * (1 - rows / n))
        # The leaning comes from two halves' errors, and the start will have the whole pilot's.
        # It also lies along the rows, where chance errors are largest.
        leaning = 0.5 / (1 + chance_share * size / rows) ** 0.25
        return rehearsed.foreseen(leaning, lasting)

    def start(self, width: int) -> Start:
        pilot, probes, none = self.pilot, probes_among(width), self.probes[:, :0]
        vectors = Approximation.of(self.both, none, none, self._rounding).vectors
        columns = np.zeros((len(pilot.varying), width - probes))
        columns[pilot.varying] = vectors[:, : width - probes]
        return Start(columns, probes, pilot.factor, pilot.bearable)


def _is_hopeless(tiles: Sequence[Tile], problem: Problem, n: int, widest: int) -> bool:
    """A glance at part of the pilot tells a slowly falling spectrum, and spares the rest."""
    glance = _Rehearsal.of([tile.thinned(_GLANCE) for tile in tiles], problem, widest)
    if glance is None:
        return False
    hopeful = glance.expected(widest, n).foreseen(_GLANCE**-0.5, 1 / _CAUTION)
    return _rounds(hopeful, glance.k) is None


def head_start(
    tiles: Sequence[Tile], problem: Problem, n: int, widest: int, cost: Callable[[int, int], float]
) -> Start | None:
    """The cheapest start, if one costs under 1. `cost` is of so many rounds of so many columns."""
    if _is_hopeless(tiles, problem, n, widest):
        return None
    if (rehearsal := _Rehearsal.of(tiles, problem, widest)) is None:
        return None
    best, lowest, k = None, 1.0, rehearsal.k
    for width in (*range(narrowest(k), widest, STEP * max(k // 32, 1)), widest):
        if cost(1, width) >= lowest:
            break
        rounds = _rounds(rehearsal.expected(width, n).foreseen(1, _CAUTION), k)
        if rounds is not None and cost(rounds, width) < lowest:
            best, lowest = width, cost(rounds, width)
    return None if best is None else rehearsal.start(best)
