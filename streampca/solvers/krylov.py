"""The solver for data that is large both ways: a restarted block Krylov iteration.

Here it starts from random columns, which suits any spectrum. `trial` starts it from a pilot.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.engine.budget import LIBRARIES, Budget
from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.tiling import tiling_for
from streampca.errors import BudgetError
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import NEGLIGIBLE, Spectrum, Wanted, known_tail, sum_of_squares
from streampca.kernels.subspace import Subspace
from streampca.solvers import trial
from streampca.solvers.interface import (
    COMPONENT_BYTES,
    PRODUCT_RATE,
    THIN,
    Estimate,
    FitSize,
    Route,
    Solver,
)
from streampca.solvers.problem import Problem, Solution, energy, solution, wanted
from streampca.solvers.wide import (
    SPARE,
    find_means,
    from_samples,
    sum_bytes,
    times,
    transposed_times,
)

MOST_ROUNDS = 200
_USUAL_ROUNDS, _FEARED_ROUNDS = 11, 20
"""Plans show the first. The second sets the cost, so that a close call goes to a direct solver."""
_ROUND_SECONDS = 0.05
"""What a round takes besides its pass."""
_FIRST_COUNT = 16
"""Components to look for at first, where the count is not given. It doubles as they converge."""
_TOLERANCE = 1e-6
_PROBES = 16
"""Random vectors that ride along in the first round, to measure the spectrum that is left."""
_CHEAP_VALUES, _CHEAP_SIZE = 2**24, 2**13
"""For so few values, and vectors this short, many more probes cost next to nothing."""


def estimate(size: FitSize, budget: Budget) -> Estimate:
    geometry, n, m = size.geometry, size.geometry.n, size.geometry.m
    tiling, vectors = tiling_for(geometry, budget), size.k + 2 * SPARE
    # Each vector is a component, a column of scores, and ten columns of the space and its image.
    vector_bytes = COMPONENT_BYTES * m + 8 * n + 10 * 8 * min(n, m)
    sums = sum_bytes(tiling, vectors)  # The vectors' memory has room for one task's.
    means = Pass(
        "finding means",
        tiling,
        task_bytes=2 * reading_bytes(geometry, tiling) + sums,
        held_bytes=size.means_bytes + vectors * vector_bytes - sums,
        component_bytes=vector_bytes,
    )
    rounds = replace(
        means, purpose="fitting", rounds=_USUAL_ROUNDS, until="the components converge"
    )
    slowness = THIN if geometry.density == 1 else 10 * THIN
    multiplications = n * m * geometry.density * vectors * slowness
    round_seconds = size.read_seconds + multiplications / PRODUCT_RATE + _ROUND_SECONDS
    reason = "both sides are too large for a dense matrix"
    return Estimate(reason, _FEARED_ROUNDS * round_seconds, (means, rounds))


def solve(
    matrix: Matrix, route: Route, problem: Problem, checkpoint: Checkpoint | None
) -> Solution:
    means_pass, step = route.passes
    n, m = matrix.geometry.n, matrix.geometry.m
    z = find_means(matrix, means_pass, problem, checkpoint)
    asked = wanted(z.summary, problem, z.basis.factor)
    trace = float(energy(z.summary, problem, z.basis.factor).sum())
    # In units of the trace, so that no square of a residual leaves the range of float64.
    present, divisor = z.basis.present, (z.summary.sums.total - 1) * trace
    by_samples = n < present.sum() // 4

    def apply(block: Array) -> Array:
        if by_samples:
            return times(z, step, transposed_times(z, step, block)) / divisor
        full = np.zeros((m, block.shape[1]))
        full[present] = block
        return transposed_times(z, step, full, both=True)[present] / divisor

    size = n if by_samples else int(present.sum())
    cheap = n * m <= _CHEAP_VALUES and size < _CHEAP_SIZE
    probes = _probes(size, 16 * _PROBES if cheap else _PROBES)
    spectrum = _iterate(apply, probes, asked, trace, route, m).times(trace)
    if by_samples:
        spectrum = from_samples(z, step, spectrum, len(spectrum.values))
    return solution(z.basis, z.summary, spectrum, asked)


def eigenvectors(
    apply: Callable[[Array], Array], present: Array, asked: Wanted, route: Route
) -> Array:
    """(features that are present, k) of any operator like a covariance, with a trace up to 1."""
    probes = _probes(int(present.sum()), 1)
    return _iterate(apply, probes, asked, 1.0, route, len(present)).vectors.T


def _probes(size: int, count: int) -> Array:
    """Columns P for which ‖AP‖² estimates the sum of A's squared entries (Hutchinson 1989)."""
    if size <= count:
        return np.eye(size)
    return np.random.default_rng(1).choice([-1.0, 1.0], (size, count)) / np.sqrt(count)


def _spectrum(
    space: Subspace, values: Array, mixes: Array, probes: Array, probed: Array
) -> Spectrum:
    """With the leading `values`. The rest is known exactly in the space, and by probes outside."""
    found = space.mixed(mixes[:, : len(values)])
    inside = np.dot(space.image, mixes[:, len(values) :])
    outside = probed - np.dot(space.image, np.dot(space.columns.T, probes))
    rest = sum(sum_of_squares(found.outside(part)) for part in (inside, outside))
    return Spectrum(values, np.ascontiguousarray(found.columns.T), 1.0, rest)


def _iterate(
    apply: Callable[[Array], Array],
    probes: Array,
    asked: Wanted,
    trace: float,
    route: Route,
    m: int,
) -> Spectrum:
    """Leading eigenpairs of an operator of trace 1. Each round adds the Ritz residuals."""
    size, rng = len(probes), np.random.default_rng(0)
    k = asked.rank if asked.count is None else asked.count
    k = k if isinstance(k, int) else _FIRST_COUNT
    # The columns and their image may take a quarter of the memory.
    most_columns = max(route.memory - LIBRARIES, route.memory // 2) // 4 // (2 * 8 * size)
    residuals = probed = np.zeros((size, 0))
    space = Subspace.empty(size)
    for number in range(MOST_ROUNDS):
        k = min(k, size)
        route.check_room(k, m)
        if width := min(k + 2 * SPARE, size - space.width):
            fresh = rng.standard_normal((size, max(width - residuals.shape[1], 0)))
            block = space.orthonormal(np.hstack([residuals[:, :width], fresh]), rng)
            if number:
                product = apply(block)
            else:
                product, probed = np.hsplit(apply(np.hstack([block, probes])), [width])
            space = space.extended(block, product)

        values, mixes = space.ritz_pairs()
        top = space.mixed(mixes[:, : k + 2 * SPARE])
        residuals = top.image - top.columns * values[: top.width]
        exact = space.width == size
        lengths = np.linalg.norm(residuals, axis=0)
        good = size if exact else _converged(values[: top.width], lengths)
        count = asked.choose(values[:good] * trace, trace) if good else None
        if count is not None or exact:
            found = _spectrum(space, values[:count], mixes, probes, probed)
            rest = slice(len(found.values), top.width)
            return replace(found, tail=known_tail(values[rest], lengths[rest]))

        del top
        k = 2 * k if good >= k else k
        if space.width + width > max(most_columns, 4 * width):
            space = space.mixed(mixes[:, : max(most_columns // 2, 2 * width)])
    raise BudgetError(
        f"The components did not converge in {MOST_ROUNDS} passes, because the last lie among many "
        f"of nearly equal variance. {good} did: ask for that many, or raise `memory`."
    )


def _converged(values: Array, residuals: Array) -> int:
    """How many leading pairs are exact: an eigenvalue errs by at most min(r, r²/gap)."""
    gaps = np.maximum(values - values[-1], 1e-300)
    error = residuals * np.minimum(1, residuals / np.maximum(gaps, residuals))
    good = residuals <= _TOLERANCE * values[0]
    good &= error <= _TOLERANCE * values + NEGLIGIBLE / 2 * values[0]
    return len(good) if good.all() else int(good.argmin())


SOLVER = Solver(estimate, solve, offer=trial.offer)
