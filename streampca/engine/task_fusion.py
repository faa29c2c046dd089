"""Making one task of all that is done to a block, so that the block never leaves its worker."""

from __future__ import annotations

from typing import Any

from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

MOST_FUSED = 24
"""Tasks in a larger knot, as rechunking or smoothing makes, are left to the scheduler."""


def _knots(graph: dict[Any, Any]) -> dict[Any, list[Any]]:
    """For each task, all the tasks that are linked with it other than through constants."""
    knots = {key: [key] for key, node in graph.items() if not isinstance(node, DataNode)}
    for key in knots:
        for other in graph[key].dependencies:
            if other in knots and knots[other] is not knots[key]:
                small, large = sorted((knots[key], knots[other]), key=len)
                large += small
                knots.update(dict.fromkeys(small, large))
    return knots


def fused(graph: dict[Any, Any], keys: list[Any]) -> tuple[dict[Any, Any], list[list[Any]]]:
    """A graph in which the first key of each group gives the list of the group's results."""
    plain = all(isinstance(node, GraphNode) for node in graph.values())
    knots, groups = _knots(graph) if plain else {}, dict[Any, list[Any]]()
    small = {key: knot for key, knot in knots.items() if len(knot) <= MOST_FUSED}
    for key in keys:
        groups.setdefault(id(small[key]) if key in small else key, []).append(key)
    graph = dict(graph)
    for group in groups.values():
        name = group[0]
        tasks = [graph.pop(key) for key in small.get(name, group)]
        last = Task(("results", name), list, List(*map(TaskRef, group)))
        graph[name] = Task.fuse(*tasks, last, key=name)
    return graph, list(groups.values())
