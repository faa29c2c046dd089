"""Making one task of all that is done to a block, so that the block never leaves its worker."""

from __future__ import annotations

from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key

from streampca.engine.executor import Graph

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


def fused(graph: Graph, keys: list[Key]) -> tuple[Graph, list[list[Key]]]:
    """The keys in groups, and a graph in which each group's first key gives all its results."""
    knots = {key: knot for key, knot in _knots(graph).items() if len(knot) <= MOST_FUSED}
    groups: dict[Key, list[Key]] = {}
    for key in keys:
        groups.setdefault(knots[key][0] if key in knots else key, []).append(key)
    graph = dict(graph)
    for group in groups.values():
        name = group[0]
        tasks = [graph.pop(key) for key in knots.get(name, group)]
        results = Task(("results", name), list, List(*map(TaskRef, group)))
        graph[name] = Task.fuse(*tasks, results, key=name)
    return graph, list(groups.values())
