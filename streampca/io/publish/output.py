"""Computing any number of outputs in one graph, so that they share their reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from streampca.engine import blas
from streampca.engine.executor import Work, budget, execute
from streampca.engine.folds import Throttle, materialised
from streampca.engine.grid import Grid
from streampca.engine.source import fresh_identity, readers_in
from streampca.engine.task_fusion import fused
from streampca.io.cf.labels import jsonable
from streampca.io.failures import writing
from streampca.io.location import Location
from streampca.io.marks import FORMAT
from streampca.io.origins import origins_of, unchanged
from streampca.io.publish.stage import Stage, refuse_existing, refuse_overlap, staged
from streampca.version import __version__

Figures = dict[str, float]
"""Measurements of some blocks. Those named "max…" merge by maximum, the others by sum."""
_LATE_LIBRARIES = 64 * 10**6
"""Bytes for what only some results load, such as numba for `smooth` and Arrow for tables."""


@dataclass(frozen=True)
class Sink:
    """Dask arrays with the same blocks, and what stores a block of each."""

    arrays: Sequence[Any]
    store: Callable[..., Figures | None]
    """Gets the block's number, its box and the blocks. It may run twice."""
    weight: float = 2
    """The memory that storing takes besides the blocks themselves, in blocks."""


@dataclass(frozen=True)
class Output:
    """One result in three steps."""

    create: Callable[[], None]
    """Lays out the empty result. It may compute labels, so it marks its own `writing`."""
    sinks: Sequence[Sink]
    finish: Callable[[list[Figures], dict[str, Any]], Any]
    """Gets each sink's figures and the record to keep, and marks the result as whole."""


def record(inputs: Sequence[str], settings: dict[str, Any], **more: Any) -> dict[str, Any]:
    """What made an output. A long list of inputs is cut to its ends."""
    listed = (
        list(inputs) if len(inputs) <= 4 else [inputs[0], f"{len(inputs) - 2} more", inputs[-1]]
    )
    made = {"format": FORMAT, "version": __version__, "input": listed, "settings": settings}
    return jsonable({**made, **more})


def _store(store: Callable[..., Figures | None], *arguments: Any) -> Figures | None:
    with writing():
        return blas.single_threaded(store, *arguments)


def _held(sinks: Sequence[Sink]) -> int:
    """The bytes of a task that makes a block for every sink, and stores them one after another."""
    sizes = [sum(math.prod(x.chunksize) * x.dtype.itemsize for x in s.arrays) for s in sinks]
    storing = (sink.weight * size for sink, size in zip(sinks, sizes, strict=True))
    return int(sum(sizes) + max(storing, default=0))


def _work(
    sinks: Sequence[Sink], memory: int | None, paths: tuple[str, ...]
) -> tuple[Work, list[list[int]]]:
    """The graph, with all sinks advancing through the data together, and each step's sinks."""
    arrays = [array for sink in sinks for array in sink.arrays]
    tasks, token, steps = materialised(arrays), fresh_identity(), []
    for s, sink in enumerate(sinks):
        tasks[f"sink-{token}", s] = DataNode((f"sink-{token}", s), sink.store)
        grid = Grid(sink.arrays[0].shape, sink.arrays[0].chunks)
        for number in range(len(grid)):
            key, index = (f"store-{token}", s, number), grid.index(number)
            blocks = (TaskRef((x.name, *(index + (0,) * x.ndim)[: x.ndim])) for x in sink.arrays)
            store = TaskRef((f"sink-{token}", s))
            tasks[key] = Task(key, _store, store, number, grid.box(number), *blocks)
            steps.append(((number + 1) / len(grid), s, key))
    tasks, groups = fused(tasks, [key for *_, key in sorted(steps)])

    readers = {id(r): r for array in arrays for r in readers_in(array.__dask_graph__())}.values()
    read = max((r.grid.size * r.dtype.itemsize for r in readers), default=0)
    size = max(
        [x.nbytes for x in arrays] + [math.prod(r.shape) * r.dtype.itemsize for r in readers]
    )
    # What is stored in one piece is held once, however many threads make its parts.
    in_one = [sink for sink in sinks if sink.arrays[0].npartitions == 1]
    in_many = [sink for sink in sinks if sink.arrays[0].npartitions > 1]
    threads = budget(memory, local=True).threads_for(
        3 * read + _held(in_many), _LATE_LIBRARIES + _held(in_one)
    )
    paths += tuple(path for reader in readers for path in reader.source.paths)
    work = Work(tasks, [group[0] for group in groups], "writing", size, threads, paths)
    return work, [[key[1] for key in group] for group in groups]


def produce(
    outputs: Sequence[Output],
    stages: Sequence[Stage],
    memory: int | None,
    resume: bool = False,
) -> list[list[Figures]]:
    """Create and fill the outputs, or `resume` doing so. Gives each sink's figures."""
    sinks = [sink for output in outputs for sink in output.sinks]
    journal = stages[0] if resume else None
    births = [stage.note("birth") for stage in stages]
    state = journal.note("written") if journal else None
    if state is None or state["stages"] != births:
        if journal:
            journal.keep_note("written", None)
        for output, stage in zip(outputs, stages, strict=True):
            stage.check()
            stage.keep_note("birth", fresh_identity())  # Other jobs' notes of it are now void.
            stage.result.remove()
            output.create()
            stage.folder.flush()
        births = [stage.note("birth") for stage in stages]
        state = {"stages": births, "done": 0, "figures": [{} for _ in sinks]}

    def checkpoint() -> None:
        if journal:
            journal.check()
            journal.keep_note("written", state)

    if sinks:
        work, owners = _work(sinks, memory, tuple(str(stage.folder) for stage in stages))
        throttle = Throttle(len(owners) // 32)

        def count(results: list[Figures | None]) -> None:
            for owner, figures in zip(owners[state["done"]], results, strict=True):
                totals = state["figures"][owner]
                for name, value in (figures or {}).items():
                    before = totals.get(name, 0.0)
                    totals[name] = max(before, value) if name.startswith("max") else before + value
            state["done"] += 1
            throttle(checkpoint)

        with unchanged(origins_of(*(array for sink in sinks for array in sink.arrays))):
            execute(work, count, state["done"])
        checkpoint()
    figures = iter(state["figures"])
    return [[next(figures) for _ in output.sinks] for output in outputs]


def produce_one(
    target: Location,
    overwrite: bool,
    made: dict[str, Any],
    inputs: Sequence[str],
    prepare: Callable[[Location], Output],
    memory: int | None = None,
) -> Any:
    """Write one output safely. `prepare` gets the place to build it in."""
    refuse_overlap(target, inputs)
    refuse_existing(target, overwrite)
    with staged(target) as stage:
        overwrite = overwrite or stage.recovered
        output = prepare(stage.result)
        figures = produce([output], [stage], memory)[0]
        with writing(target):
            result = output.finish(figures, made)
        refuse_existing(target, overwrite)
        stage.publish()
    return result
