"""What a solver is: it states its cost, memory and passes, and then it solves.

A solver's module has a `SOLVER`, and the module's name is listed in `options.SolverName`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from streampca.engine.budget import Budget
from streampca.engine.checkpoints import Checkpoint
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.engine.progress import spelled
from streampca.engine.tiling import Geometry
from streampca.errors import BudgetError
from streampca.solvers.problem import Problem, Solution

# Rough rates of one machine. They only rank the solvers, so only their ratios matter.
READ_RATE, NETWORK_RATE = 1e9, 1e8
"""Values a second."""
PRODUCT_RATE = 5e10
"""Multiplications a second."""
THIN = 4
"""A product with a column and back counts as so many multiplications of the covariance's."""
EIGEN_RATE = 1.5e10
"""An eigensolve of order n takes n³ over this."""
COMPONENT_BYTES = 24
"""For each feature of a component: its float64 value, and two copies on the way to the model."""


@dataclass(frozen=True)
class FitSize:
    """All that a solver may know when it makes its estimate."""

    geometry: Geometry
    k: int
    """The components to make room for."""
    groups: int

    @property
    def read_seconds(self) -> float:
        values = self.geometry.n * self.geometry.m * self.geometry.density
        return values / (NETWORK_RATE if self.geometry.remote else READ_RATE)

    @property
    def means_bytes(self) -> int:
        """For the vectors of length m that any fit holds: 16, and 8 more for each group."""
        return 8 * self.geometry.m * (16 + 8 * self.groups)


@dataclass(frozen=True)
class Estimate:
    """A solver's statement of what a fit would take."""

    reason: str
    """Why this solver, should it be chosen."""
    seconds: float
    passes: tuple[Pass, ...]
    """With the memory of each."""
    dense_order: int = 0
    """Of the largest matrix that it gives to LAPACK."""
    promised: bool = False
    """Whether users are promised this solver for such data, whatever another might save."""


@dataclass(frozen=True)
class Trial:
    """A quick way that may not succeed, to be tried ahead of a route."""

    step: Pass
    attempt: Callable[[Matrix, Pass, Problem, Checkpoint | None], Solution | None]


@dataclass(frozen=True)
class Solver:
    estimate: Callable[[FitSize, Budget], Estimate]
    solve: Callable[[Matrix, Route, Problem, Checkpoint | None], Solution]
    """Runs the passes of the route, which are those of its own estimate."""
    gathers_moments: bool = False
    """Whether its only pass gathers the whole covariance. Where many solves are needed, as for the
    noise, that pass is then run once and `covariance.decompose` stands in for `solve`."""
    offer: Callable[[FitSize, Budget, Problem, Estimate], Trial | None] | None = None
    """Gets the estimate of the route that was chosen, whether its own or another solver's."""


@dataclass(frozen=True)
class Route:
    """The planner's choice: a solver, and its passes with their threads."""

    name: str
    solver: Solver
    reason: str
    passes: tuple[Pass, ...]
    memory: int
    """What the process may use: the budget, or more where the default had to grow."""
    max_components: int
    """The most that fit in memory."""
    trial: Trial | None = None

    def solve(self, matrix: Matrix, problem: Problem, checkpoint: Checkpoint | None) -> Solution:
        found = self.trial and self.trial.attempt(matrix, self.trial.step, problem, checkpoint)
        return found or self.solver.solve(matrix, self, problem, checkpoint)

    def check_room(self, k: int, m: int) -> None:
        """Refuse a count that was not known when the route was chosen, and does not fit."""
        if k > self.max_components:
            raise too_large(k, COMPONENT_BYTES * k * m, self.memory, self.max_components)


def too_large(k: int, need: int, allowed: int, fitting: int) -> BudgetError:
    remedy = "Raise `memory`, or store the data in smaller chunks."
    if fitting > 0:
        remedy = f"Ask for n_components={fitting} or fewer, or raise `memory`."
    return BudgetError(
        f"Fitting {k:,} components needs about {spelled(need)}, and {spelled(allowed)} is allowed. "
        + remedy
    )
