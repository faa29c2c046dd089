"""The Krylov solver from a head start: each round finds the means too, and bounds its own error.

With a falling spectrum one round is enough, at a fraction of the covariance's arithmetic. So this
is tried ahead of any route that it could beat, and that route is left to fall back on.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.engine import blas
from streampca.engine.budget import Budget
from streampca.engine.checkpoints import Checkpoint, about
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass, count_reads, reading_bytes
from streampca.engine.progress import log
from streampca.engine.sampling import Draw
from streampca.engine.summaries import SingleFor, SummaryFold, summary_of
from streampca.engine.tiling import Geometry, Home, Tiling, in_blocks, tiling_for
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, cached_rows
from streampca.kernels.nystrom import Approximation, least_gain
from streampca.kernels.precision import ROUNDING
from streampca.kernels.spectrum import Spectrum
from streampca.kernels.subspace import Subspace
from streampca.kernels.summary import Summary
from streampca.solvers.interface import PRODUCT_RATE, THIN, Estimate, FitSize, Trial
from streampca.solvers.problem import (
    Problem,
    Solution,
    energy,
    is_exact,
    preparation,
    solution,
    wanted,
)
from streampca.solvers.rehearsal import MOST_ROUNDS, STEP, Start, head_start, narrowest

LEAST_SECONDS = 0.15
"""A route that is estimated at less is not worth a pilot."""
_SAVING = 0.8
"""The share of the other route's time that a trial may be foreseen to take."""
_REREAD = 8
"""A pass over files that the other route would not take counts so many times. They may be slow."""
_PILOT_VALUES, _PILOT_ROWS = 2**23, 12
"""The pilot of large data has so many values, and any has so many samples for each column."""
_MOST_MISJUDGED = 16
"""How far the pilot may have misjudged one feature's scale against another's."""


@dataclass(frozen=True)
class _Prices:
    """Of rounds, where 1 is the most that is worth paying."""

    size: FitSize
    other: Estimate
    certain: int
    """Rounds to expect on top of those that are foreseen."""

    def __call__(self, rounds: int, width: int) -> float:
        geometry, rounds = self.size.geometry, rounds + self.certain
        each = self.size.read_seconds + geometry.n * geometry.m * THIN * width / PRODUCT_RATE
        if geometry.home is not Home.MEMORY:
            rounds += (_REREAD - 1) * max(rounds - count_reads(self.other.passes), 0)
        return rounds * each / (_SAVING * self.other.seconds)


def _whole_rows(geometry: Geometry, budget: Budget) -> Tiling:
    """Blocks with all the features. Large ones are better than decoding chunks twice."""
    tiling, slabs = (
        tiling_for(geometry, budget, True, rows=2),
        in_blocks(geometry, geometry.samples),
    )
    return slabs if tiling.reads > 1 and slabs.block_bytes <= budget.working // 3 else tiling


def offer(size: FitSize, budget: Budget, problem: Problem, other: Estimate) -> Trial | None:
    """A trial ahead of the `other` route, if it could be quicker."""
    geometry, m = size.geometry, size.geometry.m
    plain = problem.scale != "noise" and problem.missing != "fill"
    if not plain or not isinstance(problem.count, int | float) or other.seconds < LEAST_SECONDS:
        return None
    # A feature that is dropped only after a round has spoilt it.
    prices = _Prices(size, other, certain=int(problem.missing == "drop_features"))
    widths = range(narrowest(size.k), min(2 * size.k + 32, m // 4) + 1, STEP)
    if not (widest := max((width for width in widths if prices(1, width) < 1), default=0)):
        return None
    tiling, thin_matrix = _whole_rows(geometry, budget), 8 * m * widest
    step = Pass(
        "fitting",
        tiling,
        task_bytes=reading_bytes(geometry, tiling) + 8 * m * cached_rows(m) + 8 * thin_matrix,
        held_bytes=size.means_bytes + 16 * thin_matrix,
        rounds=MOST_ROUNDS,
        until="the components converge",
    )
    rows = max(min(_PILOT_VALUES // m, geometry.n // 48), _PILOT_ROWS * widest)
    draw = Draw.of(geometry, step, rows)
    if draw is None or draw.rows < 4 * widest or tiling.reads > 1:
        return None
    pilot_bytes = int(draw.rows * m * (2 * geometry.itemsize + 8))  # Read, joined and centred.
    step = replace(step, held_bytes=max(step.held_bytes, pilot_bytes + 8 * thin_matrix))
    return Trial(step, partial(_attempt, rows, widest, prices))


def _attempt(
    rows: int,
    widest: int,
    prices: _Prices,
    matrix: Matrix,
    step: Pass,
    problem: Problem,
    checkpoint: Checkpoint | None,
) -> Solution | None:
    draw = Draw.of(matrix.geometry, step, rows)
    tiles = draw.read(matrix) if draw else []
    if not tiles:
        return None
    # BLAS's own threads would gain little here, and go on spinning into the pass.
    start = blas.single_threaded(head_start, tiles, problem, matrix.geometry.n, widest, prices)
    del tiles
    if start is None:
        return None
    affordable = sum(prices(j, start.columns.shape[1]) < 1 for j in range(1, MOST_ROUNDS + 1))
    found = iterate(matrix, step, problem, start, affordable + 1 + prices.certain, checkpoint)
    if found is None:
        log.info("The pilot was too unlike the rest of the data: fitting without it")
    return found


@dataclass(frozen=True)
class _Round:
    """What a pass found, as of the covariance of the `varying` features, with its trace as 1."""

    summary: Summary
    basis: Basis
    varying: Array
    trace: float
    columns: Array
    image: Array
    misjudged: Array
    """For each feature, the scale that it was given over its true one. Their mean square is 1."""

    @classmethod
    def of(cls, summary: Summary, problem: Problem, given: Array) -> _Round:
        sums, basis = summary.sums, preparation(summary, problem)
        assert sums.right is not None and sums.image is not None
        energies, image = energy(summary, problem, basis.factor), sums.image
        if not problem.center:
            image = image + np.dot(sums.means.T * sums.count, np.dot(sums.means, sums.right))
        varying, trace = energies > 0, float(energies.sum())
        factor = basis.factor[varying, None]
        misjudged = given[varying, None] / factor
        unit = float(np.sqrt(np.mean(misjudged**2))) or 1.0
        columns = sums.right[varying] / (factor * unit)
        image = image[varying] * (factor / (unit * (sums.total - 1) * trace))
        return cls(summary, basis, varying, trace, columns, image, np.abs(misjudged) / unit)

    def is_spoilt(self, given: Array) -> bool:
        """Whether the features' scales, or which of them take part, were guessed too wrongly."""
        far_off = not self.misjudged.max() < _MOST_MISJUDGED * self.misjudged.min()
        return far_off or bool(given[~self.basis.present].any())

    def in_full(self, block: Array) -> Array:
        """Columns over all the features."""
        full = np.zeros((len(self.varying), block.shape[1]))
        full[self.varying] = block
        return full

    def spectrum(self, found: Spectrum) -> Spectrum:
        """In the data's units, over the features that are present."""
        vectors = self.in_full(found.vectors.T)[self.basis.present].T
        return replace(found.times(self.trace), vectors=np.ascontiguousarray(vectors))


def iterate(
    matrix: Matrix,
    step: Pass,
    problem: Problem,
    start: Start,
    most_rounds: int,
    checkpoint: Checkpoint | None = None,
) -> Solution | None:
    """Take rounds until the bound keeps the promise. None if it does not in time."""
    assert isinstance(problem.count, int | float)
    rng, (m, width) = np.random.default_rng(1), start.columns.shape
    block, factor, space = start.columns, start.factor, None
    single = SingleFor(problem.count, problem.scale == "std", len(step.tiling.rows), start.bearable)
    dtype = "float32" if start.bearable else "float64"
    for number in range(1, most_rounds + 1):
        probes = rng.standard_normal((m, start.probes))
        probes -= np.dot(block, np.dot(block.T, probes))  # Their products then round less.
        given = factor / np.abs(factor).max()
        right = (np.hstack([block, probes]) * given[:, None]).astype(dtype).astype(np.float64)
        recipe = replace(problem.recipe(), right=right)
        fold = SummaryFold(recipe, single if dtype == "float32" else None)
        summary = summary_of(matrix, step, fold, about(checkpoint, right, dtype))
        asked = wanted(summary, problem, preparation(summary, problem).factor)
        found = _Round.of(summary, problem, given)
        if not np.isfinite(found.trace) or not np.isfinite(found.image).all():
            return None
        factor = found.basis.factor
        if found.is_spoilt(given):
            block, space = np.linalg.qr(block * found.varying[:, None]).Q, None
            continue

        (block, probes), (image, probed) = (
            np.hsplit(each, [-start.probes]) for each in (found.columns, found.image)
        )
        joined = space.extended(block, image) if space else Subspace(block, image)
        space = Subspace.spanned(joined.columns, joined.image)
        model = Approximation.of(space, probes, probed, ROUNDING[dtype])
        k = asked.choose(model.values * found.trace, found.trace)
        if k is None or k >= len(model.values):
            return None
        answer = solution(found.basis, summary, found.spectrum(model.spectrum(k)), asked)
        if not is_exact(answer):
            log.info(
                "float32 products were too coarse for the last components: going on in float64"
            )
            block, space, dtype = found.in_full(model.vectors[:, :width]), None, "float64"
            continue
        if model.holds(k, least_gain(start.probes, number) * found.misjudged.min()):
            return answer

        # What the probes met outside the space holds any direction that the pilot never saw.
        space = space.strongest(width)
        block = np.hstack([model.vectors[:, :width], model.missed])[:, : len(probes) - space.width]
        block = found.in_full(space.orthonormal(block, rng))
    return None
