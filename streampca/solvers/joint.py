"""The joint covariance of two matrices over the same samples, by each of the solvers.

The planner sees them side by side. Their covariance is gathered as that of one matrix. The wide
solvers first bring each down to `Coordinates`, and the covariance is that of those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.engine.matrix import Matrix, Tile, Variable
from streampca.engine.source import Source
from streampca.engine.summaries import SummaryFold, summary_of
from streampca.engine.views import converted
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import Wanted
from streampca.kernels.summary import Summary
from streampca.options import SolverName
from streampca.solvers import covariance, gram, krylov
from streampca.solvers.coordinates import Coordinates, features_from, on_same_samples
from streampca.solvers.interface import Route
from streampca.solvers.planner import choose_route
from streampca.solvers.problem import Problem, energy, preparation, wanted
from streampca.solvers.wide import Prepared, find_means, times, transposed_times

Leading = Callable[[list[Wanted], bool], list[int | None]]
"""From what each side has, and whether all of it can be used: how many components of each."""


@dataclass(frozen=True)
class Task:
    matrices: tuple[Matrix, Matrix]
    """Both have the same extras."""
    problems: tuple[Problem, Problem]
    leading: Leading | None = None
    """Without it, the directions that are wanted are those of the most cross-covariance."""

    def route(self, side: int, solver: SolverName, count: int | None = None) -> Route:
        matrix, problem = self.matrices[side], self.problems[side]
        problem = problem if count is None else replace(problem, count=count)
        return choose_route(matrix.geometry, problem, solver, matrix.budget)

    def checked(self, summaries: list[Summary]) -> list[Wanted]:
        found = []
        for side, (summary, problem) in enumerate(zip(summaries, self.problems, strict=True)):
            with features_from(side * self.matrices[0].geometry.m):
                found.append(wanted(summary, problem, preparation(summary, problem).factor))
        return found


@dataclass(frozen=True)
class Joint:
    """Covariances in orthonormal coordinates of each side."""

    summaries: list[Summary]
    bases: list[Basis]
    """Without components."""
    lifts: list[Callable[[Array], Array]]
    """From coordinates (r, j) to features (m, j)."""
    own: tuple[Array, Array]
    cross: Array
    leading: list[int | None]
    complete: bool = True
    """Whether the coordinates hold all of the cross-covariance."""


def _dense(variable: Variable) -> Variable:
    source = variable.values
    if isinstance(source, Source) and source.density < 1:
        return replace(variable, values=converted(source, np.asarray, source.dtype))
    return variable


def _without_half_samples(m: int, tile: Tile) -> Tile:
    """A sample that is blank on one side is blank on both."""
    blank = np.zeros(len(tile.values), bool)
    for side in np.hsplit(tile.values, [m]):
        blank |= np.isnan(np.fmax.reduce(side, axis=1)) if np.isnan(side[:, 0]).any() else False
    if not blank.any():
        return tile
    weights = ~blank * (1.0 if tile.weights is None else tile.weights)
    return replace(tile, extras={**tile.extras, "weights": weights})


def _side_by_side(task: Task) -> tuple[Matrix, Problem]:
    x, y = task.matrices
    matrix = replace(x, variables=tuple(map(_dense, x.variables + y.variables)))
    weights = [
        np.ones(each.geometry.m) if problem.weights is None else problem.weights
        for each, problem in zip(task.matrices, task.problems, strict=True)
    ]
    resolution = max(problem.resolution for problem in task.problems)
    return matrix, replace(task.problems[0], weights=np.concatenate(weights), resolution=resolution)


def _spread(present: Array, block: Array) -> Array:
    full = np.zeros((len(present), block.shape[1]))
    full[present] = block
    return full


def _by_covariance(task: Task, route: Route) -> Joint:
    (matrix, problem), m = _side_by_side(task), task.matrices[0].geometry.m
    matrix = replace(matrix, repair=lambda _: partial(_without_half_samples, m))
    summary = summary_of(matrix, route.passes[0], SummaryFold(problem.recipe()))
    sides = np.split(np.arange(matrix.geometry.m), [m])
    summaries, basis = [summary.columns(side) for side in sides], preparation(summary, problem)
    asked, bases = task.checked(summaries), [basis.columns(side) for side in sides]
    both, r = covariance.covariance_of(summary, problem, basis), int(bases[0].present.sum())
    lifts: list = [partial(_spread, each.present) for each in bases]
    leading = task.leading(asked, True) if task.leading else []
    return Joint(summaries, bases, lifts, (both[:r, :r], both[r:, r:]), both[:r, r:], leading)


def _joined(
    sides: tuple[Prepared, Prepared], found: list[Coordinates], leading: list[int | None]
) -> Joint:
    x, y = (each.values / np.sqrt(sides[0].summary.sums.total - 1) for each in found)
    summaries, bases = [z.summary for z in sides], [z.basis for z in sides]
    own, lifts = (np.dot(x.T, x), np.dot(y.T, y)), [each.lift for each in found]
    return Joint(summaries, bases, lifts, own, np.dot(x.T, y), leading)


def _by_gram(task: Task, _route: Route) -> Joint:
    routes, grams = [task.route(side, "gram") for side in (0, 1)], dict[int, Array]()

    def prepare(side: int, matrix: Matrix) -> Prepared:
        z, grams[side] = gram.gram_of(matrix, routes[side], task.problems[side])
        return z

    sides = on_same_samples(prepare, *task.matrices)
    asked = task.checked([z.summary for z in sides])
    found = [Coordinates.from_gram(sides[x], routes[x].passes[-1], grams.pop(x)) for x in (0, 1)]
    return _joined(sides, found, task.leading(asked, True) if task.leading else [])


def _most_covariant(
    task: Task, sides: tuple[Prepared, Prepared], routes: list[Route], asked: list[Wanted]
) -> list[Array]:
    """For each side, directions that span the wanted singular vectors of the cross-covariance."""
    own = int(asked[1].features < asked[0].features)  # The iteration holds this side's vectors.
    unit = 1.0
    for z, problem in zip(sides, task.problems, strict=True):
        unit *= np.sqrt(energy(z.summary, problem, z.basis.factor).sum() * z.summary.sums.total)

    def across(start: int, block: Array) -> Array:
        scores = times(sides[start], routes[start].passes[-1], block)
        return transposed_times(sides[1 - start], routes[1 - start].passes[-1], scores) / unit

    present = sides[own].basis.present
    vectors = krylov.eigenvectors(
        lambda block: across(1 - own, across(own, _spread(present, block)))[present],
        present,
        replace(asked[own], rank=min(each.rank for each in asked)),
        routes[own],
    )
    ours = _spread(present, vectors)
    theirs = np.linalg.qr(across(own, ours)).Q
    return [theirs, ours] if own else [ours, theirs]


def _by_krylov(task: Task, _route: Route) -> Joint:
    routes = [task.route(side, "krylov") for side in (0, 1)]

    def prepare(side: int, matrix: Matrix) -> Prepared:
        return find_means(matrix, routes[side].passes[0], task.problems[side], None)

    def components(side: int, count: int) -> Array:
        problem = replace(task.problems[side], count=count)
        route = task.route(side, "krylov", count)
        return route.solve(sides[side].matrix, problem, None).basis.vectors.T

    sides = on_same_samples(prepare, *task.matrices)
    asked = task.checked([z.summary for z in sides])
    if task.leading:
        leading = task.leading(asked, False)
        directions = [components(side, leading[side] or asked[side].rank) for side in (0, 1)]
    else:
        leading, directions = [], _most_covariant(task, sides, routes, asked)
    found = [Coordinates.along(sides[x], routes[x].passes[-1], directions[x]) for x in (0, 1)]
    return replace(_joined(sides, found, leading), complete=False)


_WAYS = {"covariance": _by_covariance, "gram": _by_gram, "krylov": _by_krylov}


def joint_route(task: Task, choice: SolverName) -> Route:
    matrix, problem = _side_by_side(task)
    return choose_route(matrix.geometry, problem, choice, matrix.budget)


def joint_covariance(task: Task, route: Route) -> Joint:
    return _WAYS[route.name](task, route)
