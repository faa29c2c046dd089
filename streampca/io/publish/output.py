"""Computing any number of outputs in one graph, so that they share their reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import dask.array as da
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from streampca.engine import blas
from streampca.engine.budget import budget
from streampca.engine.checkpoints import LEAST_SAVES, Throttle
from streampca.engine.executor import Work, constants, execute, tasks_of
from streampca.engine.grid import Grid
from streampca.engine.source import fresh_identity, lazy, sliceables_in
from streampca.engine.task_fusion import fused, in_runs
from streampca.errors import OptionError
from streampca.io.cf.labels import jsonable
from streampca.io.failures import writing
from streampca.io.location import Location, is_url
from streampca.io.marks import FORMAT, Json
from streampca.io.origins import origins_of, unchanged
from streampca.io.publish.stage import Stage, refuse_existing, refuse_overlap, staged
from streampca.options import Options
from streampca.version import __version__

Figures = dict[str, float]
"""Measurements of some blocks. Those named "max…" merge by maximum, the others by sum."""
Measured = TypeVar("Measured", covariant=True)
_LATE_LIBRARIES = 64 * 10**6
"""Bytes for what only some results load, such as numba for `smooth` and Arrow for tables."""


@dataclass(frozen=True)
class Sink:
    """Dask arrays with the same blocks, and what stores a block of each."""

    arrays: Sequence[da.Array]
    store: Callable[..., Figures | None]
    """Gets the block's number, its box and the blocks. It may run twice."""
    weight: float = 2
    """The memory that storing takes besides the blocks themselves, in blocks."""


@dataclass(frozen=True)
class Output(Generic[Measured]):
    """One result in three steps."""

    create: Callable[[], None]
    """Lays out the empty result. It may compute labels, so it marks its own `writing`."""
    sinks: Sequence[Sink]
    finish: Callable[[list[Figures], Json], Measured]
    """Gets each sink's figures and the record to keep, and marks the result as whole."""


def record(inputs: Sequence[str], settings: Mapping[str, object], **more: object) -> Json:
    """What made an output. A long list of inputs is cut to its ends."""
    listed = list(inputs)
    if len(listed) > 4:
        listed = [inputs[0], f"{len(inputs) - 2} more", inputs[-1]]
    made = {"format": FORMAT, "version": __version__, "input": listed, "settings": settings}
    return jsonable({**made, **more})


def settings_of(options: Options) -> dict[str, object]:
    """For a record: the options that the user set, with arrays only named."""

    def is_array(value: object) -> bool:
        return (
            hasattr(value, "shape")
            or hasattr(value, "summary")
            or (isinstance(value, list) and len(value) > 16)
        )

    return {name: "an array" if is_array(x) else x for name, x in options.given.items()}


def _store(store: Callable[..., Figures | None], *arguments: object) -> Figures | None:
    with writing():
        return blas.single_threaded(store, *arguments)


def _held(sinks: Sequence[Sink]) -> int:
    """The bytes of a task that makes a block for every sink, and stores them one after another."""
    sizes = list(map(_block_bytes, sinks))
    storing = (sink.weight * size for sink, size in zip(sinks, sizes, strict=True))
    return int(sum(sizes) + max(storing, default=0))


def _task_memory(sinks: Sequence[Sink], read_bytes: int) -> tuple[int, int]:
    """What each task holds, and what the process holds once."""
    # What is stored in one piece is held once, however many threads make its parts.
    in_one = [sink for sink in sinks if sink.arrays[0].npartitions == 1]
    in_many = [sink for sink in sinks if sink.arrays[0].npartitions > 1]
    task_bytes = 3 * read_bytes + _held(in_many)  # A block as stored, decoded and centred.
    return task_bytes, _LATE_LIBRARIES + _held(in_one)


def _block_bytes(sink: Sink) -> int:
    return sum(math.prod(x.chunksize) * x.dtype.itemsize for x in sink.arrays)


def _work(
    sinks: Sequence[Sink], memory: int | None, folders: Sequence[str]
) -> tuple[Work, list[list[int]]]:
    """The work, with all sinks advancing through the data together, and each step's sinks."""
    arrays, token = [array for sink in sinks for array in sink.arrays], fresh_identity()
    read = {id(each): each for array in arrays for each in sliceables_in(array)}.values()
    remote = [lazy(x.source, x.grid, x.as_stored) for x in read if x.source.remote]
    graph = tasks_of(arrays, apart=remote)
    progress: dict[Key, float] = {}
    owner: dict[Key, int] = {}
    for place, sink in enumerate(sinks):
        store_key = (f"sink-{token}", place)
        graph |= constants({store_key: sink.store})
        grid = Grid(sink.arrays[0].shape, sink.arrays[0].chunks)
        for number in range(len(grid)):
            key, index = (f"store-{token}", place, number), grid.index(number)
            blocks = (TaskRef((x.name, *(index + (0,) * x.ndim)[: x.ndim])) for x in sink.arrays)
            graph[key] = Task(key, _store, TaskRef(store_key), number, grid.box(number), *blocks)
            progress[key], owner[key] = (number + 1) / len(grid), place
    stores = sorted(progress, key=progress.__getitem__)

    read_bytes = max((each.grid.size * each.dtype.itemsize for each in read), default=0)
    allowed, needs, planned = budget(memory, local=True), _task_memory(sinks, read_bytes), None
    threads = allowed.threads_for(*needs)
    if remote or any(map(is_url, folders)):
        on_its_way = 2 * (read_bytes + sum(map(_block_bytes, sinks)))  # Packed and unpacked.
        running = budget(memory)
        threads, ahead = running.waiting_for(*needs, on_its_way)
        if ahead:
            names = {array.name for array in remote}
            planned = in_runs(graph, stores, names, threads * running.processes, ahead)
        if planned is None:  # Each task waits for itself, so there must be many.
            threads = allowed.waiting_in_tasks().threads_for(*needs)
    graph, steps = planned or fused(graph, stores)

    sizes = [math.prod(each.shape) * each.dtype.itemsize for each in read]
    size = max(sizes + [array.nbytes for array in arrays])
    paths = (*folders, *(path for each in read for path in each.source.paths))
    keys = [step[0] for step in steps]
    work = Work(graph, keys, "writing", size, threads, paths)
    return work, [[owner[key] for key in step] for step in steps]


@dataclass
class _Progress:
    """How far the sinks have got. A job keeps it as its note "written"."""

    stages: list[str]
    """When each stage's result was begun. Progress on results that were begun anew is void."""
    done: int
    figures: list[Figures]
    """For each sink."""

    def add(self, sink: int, figures: Figures) -> None:
        totals = self.figures[sink]
        for name, value in figures.items():
            before = totals.get(name, 0.0)
            totals[name] = max(before, value) if name.startswith("max") else before + value


def _begin(outputs: Sequence[Output], stages: Sequence[Stage]) -> _Progress:
    for output, stage in zip(outputs, stages, strict=True):
        stage.check()
        stage.keep_note("birth", fresh_identity())
        stage.result.remove()
        output.create()
        stage.folder.flush()
    births = [stage.note("birth") for stage in stages]
    return _Progress(births, 0, [{} for output in outputs for _ in output.sinks])


def produce(
    outputs: Sequence[Output], stages: Sequence[Stage], memory: int | None, resume: bool = False
) -> list[list[Figures]]:
    """Create and fill the outputs, or `resume` doing so. Gives each sink's figures."""
    journal = stages[0] if resume else None
    kept = journal.note("written") if journal else None
    if kept and kept["stages"] == [stage.note("birth") for stage in stages]:
        progress = _Progress(**kept)
    else:
        if journal:
            journal.keep_note("written", None)
        progress = _begin(outputs, stages)

    def save() -> None:
        if journal:
            journal.check()
            journal.keep_note("written", vars(progress))

    if sinks := [sink for output in outputs for sink in output.sinks]:
        work, owners = _work(sinks, memory, [str(stage.folder) for stage in stages])
        throttle = Throttle(len(owners) // LEAST_SAVES)

        def count(results: list[Figures | None]) -> None:
            for sink, figures in zip(owners[progress.done], results, strict=True):
                progress.add(sink, figures or {})
            progress.done += 1
            throttle(save)

        with unchanged(origins_of(*(array for sink in sinks for array in sink.arrays))):
            execute(work, count, progress.done)
        save()
    each_sink = iter(progress.figures)
    return [[next(each_sink) for _ in output.sinks] for output in outputs]


def produce_one(
    target: Location,
    overwrite: bool,
    made: Json,
    inputs: Sequence[str],
    prepare: Callable[[Location], Output[Measured]],
    memory: int | None = None,
    append: bool = False,
) -> Measured:
    """Write one output safely. `prepare` gets the place to build it in."""
    refuse_overlap(target, inputs)
    if append and overwrite:
        raise OptionError("append_dim adds to a store, and overwrite replaces it. Give only one.")
    if not (append and target.exists()):
        refuse_existing(target, overwrite)
    with staged(target) as stage:
        overwrite = overwrite or stage.recovered
        output = prepare(stage.result)
        figures = produce([output], [stage], memory)[0]
        with writing(target):
            result = output.finish(figures, made)
        if not (append and stage.merge()):
            refuse_existing(target, overwrite)
            stage.publish()
    return result
