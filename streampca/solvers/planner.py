"""Choosing among the solvers by their own estimates. It reads no data and builds no graph."""

from __future__ import annotations

import sys
from dataclasses import replace
from importlib import import_module
from typing import get_args

from streampca.engine.budget import LIBRARIES, Budget
from streampca.engine.passes import Pass, peak_memory
from streampca.engine.tiling import Geometry
from streampca.errors import BudgetError
from streampca.options import SolverName
from streampca.solvers.interface import Estimate, FitSize, Route, Solver, too_large
from streampca.solvers.problem import Problem

LAPACK_LIMIT = 32_766
"""The largest matrix whose workspace 32-bit LAPACK can address."""
_GUESSED_COUNT = 16
"""Components to plan for, where only the fit will tell how many there are."""


def solvers(choice: SolverName = "auto") -> dict[str, Solver]:
    """Those that the user's choice leaves open, each from the module of its name."""
    names = [name for name in get_args(SolverName) if name != "auto" and choice in (name, "auto")]
    return {name: import_module(f"streampca.solvers.{name}").SOLVER for name in names}


def allows_moments(choice: SolverName) -> bool:
    """Whether the user's choice lets a fit work from the covariance."""
    return any(solver.gathers_moments for solver in solvers(choice).values())


def _size(geometry: Geometry, problem: Problem) -> FitSize:
    rank, count = min(geometry.n, geometry.m), problem.count
    k = rank if count is None else min(count, rank) if isinstance(count, int) else _GUESSED_COUNT
    return FitSize(geometry, k, problem.groups)


def _need(estimate: Estimate) -> int:
    """The bytes that it takes on one thread."""
    return max(step.task_bytes + step.held_bytes for step in estimate.passes)


def _most_components(estimate: Estimate, k: int, room: int) -> int:
    """How many components `room` holds, from an estimate for k."""
    counts = []
    for step in estimate.passes:
        spare = room - step.task_bytes - step.held_bytes
        if step.component_bytes:
            counts.append(max(k + spare // step.component_bytes, 0))
        elif spare < 0:
            counts.append(0)
    return min(counts, default=sys.maxsize)


def choose_route(
    geometry: Geometry,
    problem: Problem,
    choice: SolverName,
    budget: Budget,
    repair_bytes: int = 0,
    held_bytes: int = 0,
) -> Route:
    """Of the routes that fit: one that is `promised`, or else the cheapest.

    Tasks get `repair_bytes` more for each value of a tile, and the process `held_bytes` more.
    """
    size, candidates = _size(geometry, problem), solvers(choice)
    estimates = {name: solver.estimate(size, budget) for name, solver in candidates.items()}
    estimates = {name: each for name, each in estimates.items() if each.dense_order <= LAPACK_LIMIT}
    if not estimates:
        raise BudgetError(
            f'solver="{choice}" needs a matrix of more than {LAPACK_LIMIT:,} rows, which LAPACK '
            'cannot decompose. Leave the solver at "auto".'
        )
    fitting = [name for name, each in estimates.items() if _need(each) <= budget.most]
    if not fitting:
        least = LIBRARIES + min(map(_need, estimates.values()))
        count = max(_most_components(each, size.k, budget.most) for each in estimates.values())
        raise too_large(size.k, least, budget.ceiling, count)

    name = min(fitting, key=lambda name: (not estimates[name].promised, estimates[name].seconds))
    chosen = estimates[name]

    def scheduled(step: Pass) -> Pass:
        values = step.tiling.block_bytes / geometry.itemsize
        step = replace(step, held_bytes=step.held_bytes + held_bytes)
        return step.scheduled(budget, int(values * repair_bytes))

    passes = tuple(map(scheduled, chosen.passes))
    offers = (x.offer(size, budget, problem, chosen) for x in candidates.values() if x.offer)
    trial = next(filter(None, offers), None)
    memory = max(budget.memory, min(peak_memory(passes), budget.ceiling))
    if trial is not None:
        trial = replace(trial, step=scheduled(trial.step))
        trial = trial if peak_memory([trial.step]) <= memory else None
    return Route(
        name,
        candidates[name],
        chosen.reason if choice == "auto" else "as asked",
        passes,
        memory=memory,
        max_components=_most_components(chosen, size.k, budget.most),
        trial=trial,
    )
