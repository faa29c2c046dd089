"""`Plan`: the list of passes that a fit will take."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field

from streampca.engine.budget import Budget
from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass, count_reads, listed, peak_memory
from streampca.engine.progress import spelled
from streampca.engine.tiling import Geometry
from streampca.errors import BudgetError, DataError
from streampca.kernels.pilot import pilot_bytes
from streampca.kernels.spectrum import check_count
from streampca.noise import estimate, gaps
from streampca.options import SolverName
from streampca.solvers.interface import Route
from streampca.solvers.planner import choose_route
from streampca.solvers.problem import Problem


@dataclass(frozen=True)
class Plan:
    """What `fit` would do. Made by `plan`; print it for a summary.

    Attributes
    ----------
    n_samples, n_features : int
        The size of the matrix. `n_samples` is -1 for a dask frame, whose rows are not counted.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> chosen = spca.plan(np.zeros((100, 50_000)), 3)
    >>> chosen.solver, chosen.passes
    ('gram', 2)
    """

    n_samples: int
    n_features: int
    route: Route = field(repr=False)
    steps: tuple[Pass, ...] = field(repr=False)
    """Every pass, in order: those for the noise, and then the route's."""
    moments_route: Route | None = field(default=None, repr=False)
    """Beside a wide solver: how to gather the covariance, should the noise need it and it fit."""
    note: str = ""
    """What may make for more passes."""

    @property
    def solver(self) -> str:
        """The name of the solver that was chosen."""
        return self.route.name

    @property
    def reason(self) -> str:
        """Why it was chosen."""
        return self.route.reason

    @property
    def passes(self) -> int:
        """How often the data is read. For the Krylov solver, an estimate."""
        return count_reads(self.steps)

    @property
    def block_shape(self) -> tuple[int, int]:
        """The samples and features that a thread has in memory at a time."""
        return self.route.passes[0].block_shape

    @property
    def threads(self) -> int:
        """How many tasks run at once."""
        return self.route.passes[0].threads

    @property
    def peak_memory(self) -> int:
        """The predicted bytes of the whole process."""
        trial = [self.route.trial.step] if self.route.trial else []
        return peak_memory([*self.steps, *self.route.passes, *trial])

    @property
    def memory(self) -> int:
        """The bytes that the process may use."""
        return self.route.memory

    def __str__(self) -> str:
        return plan_text(self, self.steps, solves=True)

    def __repr__(self) -> str:
        return f"Plan(solver={self.solver!r}, passes={self.passes}, peak_memory={self.peak_memory})"


def plan_text(plan: Plan, steps: tuple[Pass, ...], solves: bool) -> str:
    """A plan for people. A job has more `steps` than its fit, and may have no fit."""
    samples = f"{plan.n_samples:,}" if plan.n_samples >= 0 else "an unknown number of"
    note = f"; {plan.note}" if plan.note and solves else ""
    rows, columns = plan.block_shape
    lines = [("data", f"{samples} samples × {plan.n_features:,} features")]
    if solves:
        lines.append(("solver", f"{plan.solver}: {plan.reason}"))
    lines.append(("passes", f"{count_reads(steps)}{note}"))
    lines += [("", f"  {line}") for line in listed(steps)]
    lines.append(("blocks", f"{rows:,} × {columns:,}, {plan.threads} at a time"))
    lines.append(("peak memory", f"{spelled(plan.peak_memory)} of {spelled(plan.memory)}"))
    return "\n".join(f"{name:<12} {text}" for name, text in lines)


def plan_for(
    geometry: Geometry, problem: Problem, choice: SolverName, budget: Budget, counted: bool = True
) -> Plan:
    """From sizes alone. Samples that are not `counted` can only be summed into a covariance."""
    repair_bytes = gaps.REPAIR_BYTES if problem.missing == "fill" else 0
    studied = problem.scale == "noise" and estimate.is_studied(geometry, problem)
    held_bytes = pilot_bytes(geometry.n, geometry.m) if studied else 0
    if problem.missing == "fill":
        held_bytes += gaps.held_bytes(geometry)

    def route_by(choice: SolverName) -> Route:
        return choose_route(geometry, problem, choice, budget, repair_bytes, held_bytes)

    route = route_by(choice if counted else "covariance")
    steps, moments, notes = route.passes, None, []
    if route.trial and route.trial.step.reads < count_reads(steps):
        notes.append(f"about {count_reads(steps)} unless a sample shows a falling spectrum")
        steps = (route.trial.step,)
    elif route.trial:
        notes.append("a sample is read first, to see whether the Krylov solver can be quicker")
    if problem.scale == "noise" and not route.solver.gathers_moments:
        with suppress(BudgetError):
            moments = route_by("covariance")
        steps = (*estimate.noise_passes(geometry, problem, route, moments), *steps)
    if studied and (moments or route.solver.gathers_moments):
        notes += [estimate.NOTE, *([estimate.WIDE_NOTE] if moments else [])]
    if problem.missing == "fill":
        notes.append(gaps.NOTE)
    return Plan(geometry.n if counted else -1, geometry.m, route, steps, moments, "; ".join(notes))


def plan_of(matrix: Matrix, problem: Problem, choice: SolverName) -> Plan:
    return plan_for(matrix.geometry, problem, choice, matrix.budget, matrix.has_lengths)


def refuse_by_shape(matrix: Matrix, problem: Problem) -> None:
    n, m = matrix.geometry.n, matrix.geometry.m
    if n < 2:
        raise DataError(f"PCA needs at least 2 samples; the data has {n}.")
    check_count(problem.count, n if matrix.has_lengths else math.inf, m)
