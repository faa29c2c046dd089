"""Making one task of all that is done to a block, so that the block never leaves its worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key

from streampca.engine.executor import Graph
from streampca.engine.network import read_ahead, run_length, writing_behind
from streampca.kernels.buffers import runs

MOST_FUSED = 24
"""Tasks in a larger knot, as rechunking or smoothing makes, are left to the scheduler."""


def _knots(graph: Graph) -> dict[Key, list[Key]]:
    """For each task, all the tasks that are linked with it other than through constants."""
    if not all(isinstance(node, GraphNode) for node in graph.values()):
        return {}  # Tasks written as tuples do not tell what they need.
    knots = {key: [key] for key, node in graph.items() if not isinstance(node, DataNode)}
    for key in knots:
        for other in graph[key].dependencies:
            if other in knots and knots[other] is not knots[key]:
                small, large = sorted((knots[key], knots[other]), key=len)
                large += small
                knots.update(dict.fromkeys(small, large))
    return knots


class _Step(NamedTuple):
    """Results that come from one knot, or a single result of a knot that is too large."""

    results: list[Key]
    knot: list[Key] | None


def _steps(graph: Graph, keys: list[Key]) -> list[_Step]:
    knots = {key: knot for key, knot in _knots(graph).items() if len(knot) <= MOST_FUSED}
    groups: dict[Key, list[Key]] = {}
    for key in keys:
        groups.setdefault(knots[key][0] if key in knots else key, []).append(key)
    return [_Step(group, knots.get(group[0])) for group in groups.values()]


def _as_one(tasks: list[GraphNode], results: list[Key]) -> GraphNode:
    listed = Task(("results", results[0]), list, List(*map(TaskRef, results)))
    return Task.fuse(*tasks, listed, key=results[0])


def fused(graph: Graph, keys: list[Key]) -> tuple[Graph, list[list[Key]]]:
    """The keys in groups, and a graph in which each group's first key gives all its results."""
    steps, graph = _steps(graph, keys), dict(graph)
    for results, knot in steps:
        graph[results[0]] = _as_one([graph.pop(key) for key in knot or results], results)
    return graph, [step.results for step in steps]


class _Split(NamedTuple):
    """A step as the tasks that wait for a network, and the one that works on what they bring."""

    reads: list[GraphNode]
    rest: GraphNode


@dataclass(frozen=True)
class _Run:
    splits: list[_Split]
    constants: list[Key]
    ahead: int

    def __call__(self, *values: object) -> list[object]:
        known = dict(zip(self.constants, values, strict=True))

        def fetch(split: _Split) -> tuple[GraphNode, dict[Key, object]]:
            return split.rest, known | {read.key: read(known) for read in split.reads}

        with writing_behind(self.ahead), read_ahead(fetch, self.splits, self.ahead) as fetched:
            return [result for rest, given in fetched for result in rest(given)]


def _take_with_inputs(tasks: Graph, key: Key) -> list[GraphNode]:
    """dask reads an array of one block under another name, and leaves an alias in its place."""
    task = tasks.pop(key)
    inputs = [each for each in task.dependencies if each in tasks]
    return [task, *(x for each in inputs for x in _take_with_inputs(tasks, each))]


def in_runs(
    graph: Graph, keys: list[Key], remote: set[str], threads: int, ahead: int
) -> tuple[Graph, list[list[Key]]] | None:
    """Like `fused`, but each task takes a run of knots, reading ahead and writing behind.

    `remote` names the arrays whose blocks come over a network. None if a knot is too large.
    """
    steps, graph, groups = _steps(graph, keys), dict(graph), list[list[Key]]()
    if any(step.knot is None for step in steps):
        return None
    for run in runs(len(steps), run_length(len(steps), threads, ahead)):
        splits, needed, inside = [], set[Key](), set[Key]()
        for results, knot in steps[run]:
            tasks = {key: graph.pop(key) for key in knot or ()}
            inside.update(tasks)
            needed.update(key for task in tasks.values() for key in task.dependencies)
            blocks = [key for key in tasks if isinstance(key, tuple) and key[0] in remote]
            reads = [Task.fuse(*_take_with_inputs(tasks, key), key=key) for key in blocks]
            splits.append(_Split(reads, _as_one(list(tasks.values()), results)))
        groups.append([key for step in steps[run] for key in step.results])
        name, constants = groups[-1][0], list(needed - inside)
        graph[name] = Task(name, _Run(splits, constants, ahead), *map(TaskRef, constants))
    return graph, groups
