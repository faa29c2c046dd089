"""`run`: fit once, write every output in one more pass, and carry on after a crash."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Literal, overload

from streampca.engine.budget import Budget, budget, keeping
from streampca.engine.progress import log
from streampca.errors import ChangedError
from streampca.io.failures import writing
from streampca.io.marks import Json
from streampca.io.publish.output import produce
from streampca.io.publish.stage import Stage, staged
from streampca.jobs.dry_run import Forecast, forecast
from streampca.jobs.fingerprints import digest
from streampca.jobs.job_file import read_job
from streampca.jobs.job_model import found_range, given_model, job_model, job_rotation
from streampca.jobs.outcome import Outcome
from streampca.jobs.outputs.interface import Draft, Materials
from streampca.jobs.targets import LocatedJob, Target
from streampca.models.pca import Model
from streampca.models.solve import plan_fit
from streampca.version import __version__

JobLike = str | os.PathLike[str] | Mapping[str, object]


def _write(located: LocatedJob, materials: Materials, work: list[tuple[Target, Stage]]) -> None:
    """Build some targets in one shared pass. Each stage's note "whole" gets what was measured."""
    outputs = [
        t.output.build(materials, Draft(stage.result, t.token, t.location)) for t, stage in work
    ]
    stages = [stage for _, stage in work]
    figures = produce(outputs, stages, located.job.memory, resume=True)
    measured = []
    for (target, stage), output, own_figures in zip(work, outputs, figures, strict=True):
        with writing(target.location):
            found = output.finish(own_figures, located.record(target)) or {}
        stage.result.flush()
        measured.append(found)
        if found:
            materials.remarks[target.name] = target.output.in_words(found)
    first_target, _ = work[0]
    if located.fingerprints.changed(first_target.file):
        raise ChangedError(
            "The input changed while the job ran, so nothing was published. Run it again."
        )
    for stage, found in zip(stages, measured, strict=True):
        stage.keep_note("whole", found)


def _make(
    located: LocatedJob, materials: Materials, work: list[tuple[Target, Stage]]
) -> dict[str, Json]:
    """Write what is not whole yet, and publish. Gives what was measured, by the targets' tokens."""
    if unfinished := [(target, stage) for target, stage in work if stage.note("whole") is None]:
        _write(located, materials, unfinished)
    for target, stage in work:  # An earlier run may have published some.
        if stage.result.exists() and not (target.output.appends and stage.merge()):
            located.refuse_in_the_way(target)
            stage.publish(located.record(target))
    return {target.token: stage.note("whole") for target, stage in work}


@contextmanager
def _running(located: LocatedJob) -> Iterator[Stage]:
    """Hold the job's journal, its cluster, and the budget of its first run."""
    job = located.job
    # Another release may cut other blocks, and a range needs the whole fit.
    ranged = any(output.needs_range() for output in job.asked)
    token = digest(located.fingerprints.of_job, __version__, job.memory, ranged)
    with ExitStack() as stack:
        journal = stack.enter_context(staged(located.journal_target, token))
        if job.cluster is not None:
            from streampca.jobs.clusters import connected

            stack.enter_context(connected(job.cluster, job.memory, located.folder))
        if journal.note("budget") is None:
            journal.keep_note("budget", asdict(budget(job.memory)))
        else:
            log.info("Carrying on where an earlier run stopped.")
        stack.enter_context(keeping(Budget(**journal.note("budget"))))
        yield journal


def _carry_out(located: LocatedJob, pending: list[Target]) -> tuple[Model | None, dict[str, Json]]:
    job, inputs = located.job, located.inputs
    by_file: dict[int | None, list[Target]] = {}
    for target in pending:
        by_file.setdefault(target.file, []).append(target)

    # Whatever can be refused is refused before a file is touched.
    joins = job.recenter and None in by_file
    joins |= any(target.output.joins_files for target in by_file.get(None, []))
    inputs.data(None if joins else 0)
    if job.model and job.needs_model:
        given_model(inputs)
    elif job.fits and job.cluster is None:
        plan_fit(inputs.training, inputs.training_options)

    model, rotation, measured = None, None, dict[str, Json]()
    with _running(located) as journal:
        for file, targets in by_file.items():
            with ExitStack() as held:
                work = []
                for target in targets:
                    token = digest(target.token, __version__, journal.note("budget"))
                    work.append((target, held.enter_context(staged(target.location, token))))
                if model is None and job.needs_model:
                    model = job_model(located, journal)
                    rotation = job_rotation(inputs, model)
                data = inputs.data(file if file is not None or joins else inputs.shown_file)
                own = model.recenter(data) if model and job.recenter else model
                ends = found_range(journal)
                materials = Materials(inputs, job.outputs.asked, data, own, ends, rotation)
                measured |= _make(located, materials, work)
    return model, measured


@overload
def run(
    job: JobLike,
    *,
    set: Iterable[str] = (),
    overwrite: bool = False,
    dry_run: Literal[False] = False,
) -> Outcome: ...
@overload
def run(
    job: JobLike, *, set: Iterable[str] = (), overwrite: bool = False, dry_run: bool
) -> Outcome | Forecast: ...
def run(
    job: JobLike, *, set: Iterable[str] = (), overwrite: bool = False, dry_run: bool = False
) -> Outcome | Forecast:
    """Run a job, now: the passes of its fit, and one more for all its outputs.

    Run again after a crash, it carries on where it stopped. Run again after success, it does
    nothing.

    Parameters
    ----------
    job : path or mapping
        A YAML file, or a mapping of the same keys.
    set : list of str
        Changes such as ``["fit.n_components=8"]``.
    overwrite : bool
        Replace outputs that exist.
    dry_run : bool
        Only say what would be done.

    Returns
    -------
    Outcome, or Forecast for a dry run

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.write([[8, 6], [-8, -6], [-3, 4], [3, -4]], f"{folder}/in.npy")
    ...     job = {"input": f"{folder}/in.npy", "outputs": {"scores": f"{folder}/scores.npy"}}
    ...     _ = spca.run(job, set=["fit.n_components=1"])
    ...     spca.open(f"{folder}/scores.npy").shape
    (4, 1)
    """
    began = time.monotonic()
    located = LocatedJob(*read_job(job, [*set, *(["overwrite=true"] if overwrite else [])]))
    if dry_run:
        return forecast(located)
    pending = located.pending()
    model, measured = _carry_out(located, pending) if pending else (None, {})
    for location in located.leftovers():  # Of a run that was killed as it tidied up.
        with staged(location):
            pass

    outputs, remarks = [], {}
    for target in located.targets:
        path, figures = str(target.location), measured.get(target.token, {})
        size = sum(size for size, _ in target.location.files().values())
        written = target.token in measured
        outputs.append(
            {"name": target.name, "path": path, "written": written, "bytes": size} | figures
        )
        remarks[path] = target.output.in_words(figures) if figures else ""
    return Outcome(model, outputs, time.monotonic() - began, remarks)
