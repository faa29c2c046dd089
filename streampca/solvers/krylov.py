"""The solver for data that is large both ways: a restarted block Krylov iteration."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from streampca.engine.matrix import Matrix
from streampca.engine.planner import LIBRARIES, SPARE, Plan
from streampca.errors import BudgetError
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import NEGLIGIBLE, Spectrum, Wanted, sum_of_squares
from streampca.solvers.problem import Problem, Solution, energy, solution, wanted
from streampca.solvers.wide import check_room, from_samples, survey, times, transposed_times

MOST_ROUNDS = 200
_PROBES = 16
"""Random vectors that ride along in the first round, to measure the spectrum that is left."""
_CHEAP_VALUES = 2**24
"""For data up to this size, many more probes cost next to nothing."""


def solve(matrix: Matrix, plan: Plan, problem: Problem) -> Solution:
    z = survey(matrix, plan, problem)
    asked = wanted(z.sums, problem, z.basis.factor)
    trace = float(energy(z.sums, problem, z.basis.factor).sum())
    # In units of the trace, so that no square of a residual leaves the range of float64.
    present, divisor = z.basis.present, (z.sums.total - 1) * trace
    by_samples = matrix.geometry.n < present.sum() // 4

    def apply(block: Array) -> Array:
        if by_samples:
            return times(z, transposed_times(z, block)) / divisor
        full = np.zeros((len(present), block.shape[1]))
        full[present] = block
        return transposed_times(z, full, both=True)[present] / divisor  # type: ignore[no-any-return]

    size = matrix.geometry.n if by_samples else int(present.sum())
    cheap = matrix.geometry.n * matrix.geometry.m <= _CHEAP_VALUES
    probes = _probes(size, 16 * _PROBES if cheap and size < 2**13 else _PROBES)
    values, vectors, rest = _iterate(apply, probes, asked, trace, plan)
    spectrum = Spectrum(
        values * trace, np.ascontiguousarray(vectors.T), trace, rest * trace * trace
    )
    if by_samples:
        spectrum = from_samples(z, spectrum, len(values))
    return solution(z.basis, z.sums, spectrum, asked)


def _orthonormal(block: Array, against: Array, rng: np.random.Generator) -> Array:
    """Columns that extend `against`. A trace of noise revives those that lie within it."""
    block = block / np.maximum(np.linalg.norm(block, axis=0), 1e-300)
    block += 1e-13 / np.sqrt(len(block)) * rng.standard_normal(block.shape)
    for _ in range(3):
        block -= np.dot(against, np.dot(against.T, block))
        block = np.linalg.qr(block)[0]
    return block


def _probes(size: int, count: int) -> Array:
    """Columns P for which ‖AP‖² estimates the sum of A's squared entries (Hutchinson 1989)."""
    if size <= count:
        return np.eye(size)
    return np.random.default_rng(1).choice([-1.0, 1.0], (size, count)) / np.sqrt(count)


def _iterate(
    apply: Callable[[Array], Array], probes: Array, asked: Wanted, trace: float, plan: Plan
) -> tuple[Array, Array, float]:
    """Leading eigenpairs of the operator, and the sum of the other eigenvalues' squares.

    Each round extends the space by the Ritz residuals.
    """
    size, probed = len(probes), None
    rng = np.random.default_rng(0)
    k = asked.rank if asked.count is None else asked.count if isinstance(asked.count, int) else 16
    room = max(plan.memory - LIBRARIES, plan.memory // 2) // 4 // (16 * size)
    space = image = residuals = np.zeros((size, 0))
    for _ in range(MOST_ROUNDS):
        k = min(k, size)
        check_room(plan, k)
        width = min(k + 2 * SPARE, size - space.shape[1])
        if width:
            fresh = rng.standard_normal((size, max(width - residuals.shape[1], 0)))
            block = _orthonormal(np.hstack([residuals[:, :width], fresh]), space, rng)
            if probed is None:
                product, probed = np.hsplit(apply(np.hstack([block, probes])), [width])
            else:
                product = apply(block)
            space, image = np.hstack([space, block]), np.hstack([image, product])
        values, mixes = np.linalg.eigh(np.dot(space.T, image))
        values, mixes = np.maximum(values[::-1], 0), mixes[:, ::-1]
        top = mixes[:, : k + 2 * SPARE]
        vectors = np.dot(space, top)
        residuals = np.dot(image, top) - vectors * values[: top.shape[1]]

        exact = space.shape[1] == size
        good = (
            size if exact else _converged(values[: top.shape[1]], np.linalg.norm(residuals, axis=0))
        )
        count = asked.choose(values[:good] * trace, trace) if good else None
        if count is not None or exact:
            assert probed is not None
            found = np.dot(space, mixes[:, :count])
            # The rest is known exactly within the space, and from the probes outside it.
            inside = np.dot(image, mixes[:, found.shape[1] :])
            outside = probed - np.dot(image, np.dot(space.T, probes))
            rests = (part - np.dot(found, np.dot(found.T, part)) for part in (inside, outside))
            return values[:count], found, sum(map(sum_of_squares, rests))
        k = 2 * k if good >= k else k
        if space.shape[1] + width > max(room, 4 * width):
            kept = mixes[:, : max(room // 2, 2 * width)]
            space, image = np.dot(space, kept), np.dot(image, kept)
    raise BudgetError(
        f"The components did not converge in {MOST_ROUNDS} passes, because the last lie among many "
        f"of nearly equal variance. {good} did: ask for that many, or raise `memory`."
    )


def _converged(values: Array, residuals: Array) -> int:
    """How many leading pairs are exact: an eigenvalue errs by at most min(r, r²/gap)."""
    gaps = np.maximum(values - values[-1], 1e-300)
    error = residuals * np.minimum(1, residuals / np.maximum(gaps, residuals))
    good = (residuals <= 1e-6 * values[0]) & (error <= 1e-6 * values + NEGLIGIBLE / 2 * values[0])
    return len(good) if good.all() else int(good.argmin())
