"""`run`: fit once, write every output in one more pass, and carry on after a crash."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

from streampca.codec.bounds import is_relative
from streampca.engine.executor import budget, keeping
from streampca.engine.planner import Budget, spelled
from streampca.engine.progress import log
from streampca.errors import ChangedError
from streampca.io.failures import writing
from streampca.io.publish.output import produce
from streampca.io.publish.stage import Stage, staged
from streampca.jobs.dry_run import Forecast, forecast
from streampca.jobs.job_file import read_job
from streampca.jobs.steps import Results, job_model, saved_model
from streampca.jobs.survey import Survey, Target, digest
from streampca.models.fit import checked_plan
from streampca.models.pca import Model
from streampca.version import __version__


@dataclass(frozen=True)
class Outcome:
    """What a job did."""

    model: Model | None
    """None if this run needed none."""
    outputs: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name`, `path`, `bytes`, whether it was `written` now, and what was measured."""
    seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"outputs": self.outputs, "seconds": round(self.seconds, 3)}
        if (model := self.model) is not None:
            names = ("n_components", "n_samples", "dropped_samples", "dropped_features")
            found |= {name: getattr(model, name) for name in names}
            found["explained_variance_ratio"] = model.explained_variance_ratio.values.tolist()
        return found

    def __str__(self) -> str:
        if not any(output["written"] for output in self.outputs):
            return "Nothing to do: every output is up to date."
        lines = [] if self.model is None else [repr(self.model), ""]
        for output in self.outputs[:20]:
            state = spelled(output["bytes"]) if output["written"] else "up to date"
            lines.append(
                f"{output['name']:<13} {output['path']}  ({', '.join([state, *_in_words(output)])})"
            )
        lines += [f"and {len(self.outputs) - 20:,} more"] if len(self.outputs) > 20 else []
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s."])


def _in_words(figures: dict[str, Any]) -> list[str]:
    if "ratio" in figures:
        return ["ratio {ratio:.1f}, max error {max_error:.4g}, rmse {rmse:.4g}".format(**figures)]
    if "cv_rmse" in figures:
        return [f"cv_rmse {min(figures['cv_rmse']):.4g} with {figures['n_components']} components"]
    return []


def _make(results: Results, targets: list[Target], stages: list[Stage]) -> list[dict[str, Any]]:
    """Write some targets in one pass, then publish them. Gives what was measured for each."""
    survey = results.survey
    todo = [
        (t, stage) for t, stage in zip(targets, stages, strict=True) if stage.note("whole") is None
    ]
    if todo:
        outputs = [results.output(target, stage.result) for target, stage in todo]
        figures = produce(outputs, [stage for _, stage in todo], survey.job.memory, resume=True)
        measured: dict[str, dict[str, Any]] = {}
        for (target, stage), output, each in zip(todo, outputs, figures, strict=True):
            made = survey.made(target)
            if target.name == "report":
                made["results"] = {
                    n.capitalize(): text for n, x in measured.items() for text in _in_words(x)
                }
            with writing(target.location):
                found = output.finish(each, made)
            stage.result.flush()
            measured[target.name] = asdict(found) if found else results.figures.get(target.name, {})
        if survey.changed(targets[0].file):
            raise ChangedError(
                "The input changed while the job ran, so nothing was published. Run it again."
            )
        for target, stage in todo:
            stage.keep_note("whole", measured[target.name])
    for target, stage in zip(targets, stages, strict=True):
        if stage.result.exists():  # Or an earlier run got this far.
            survey.refuse_in_the_way(target)
            stage.publish(survey.made(target))
    return [stage.note("whole") for stage in stages]


def _carry_out(survey: Survey, pending: list[Target]) -> tuple[Model | None, dict[str, Any]]:
    job, groups = survey.job, dict[int | None, list[Target]]()
    for target in pending:
        groups.setdefault(target.file, []).append(target)
    # Whatever can be refused is refused before a file is touched.
    reads_all = {target.name for target in groups.get(None, [])} - {"model", "moments", "report"}
    survey.data(None if reads_all else 0)
    if job.model:
        saved_model(survey)
    elif job.needs_model and job.cluster is None:
        checked_plan(survey.setup)

    with ExitStack() as stack:
        ranged = job.outputs.compressed and is_relative(job.outputs.compressed.max_error)
        # Another release may cut other blocks, and a range needs the whole fit.
        token = digest(survey.token, __version__, job.memory, bool(ranged))
        journal = stack.enter_context(staged(survey.journal_target, token))
        if job.cluster is not None:
            from streampca.jobs.clusters import connected

            stack.enter_context(connected(survey.source))
        if journal.note("budget") is None:
            journal.keep_note("budget", asdict(budget(job.memory)))
        else:
            log.info("Carrying on where an earlier run stopped.")
        stack.enter_context(keeping(Budget(**journal.note("budget"))))

        model, measured = None, dict[str, Any]()
        for file, targets in groups.items():
            with ExitStack() as held:
                tokens = (digest(t.token, __version__, journal.note("budget")) for t in targets)
                stages = [
                    held.enter_context(staged(t.location, token))
                    for t, token in zip(targets, tokens, strict=True)
                ]
                if model is None and job.needs_model:
                    model = job_model(survey, journal)
                ends = (journal.load("range") or {}).get("ends")
                data = survey.data(file if file is not None or reads_all else survey.shown_file)
                found = _make(Results(survey, data, model, ends), targets, stages)
                measured |= {
                    target.token: each for target, each in zip(targets, found, strict=True)
                }
    return model, measured


def run(
    job: Any, *, set: Iterable[str] = (), overwrite: bool = False, dry_run: bool = False
) -> Outcome | Forecast:
    """Run a job: a YAML file, or a mapping of the same keys.

    Run again after a crash, it carries on where it stopped. Run again after success, it does
    nothing.

    Parameters
    ----------
    set
        Changes such as ``["fit.n_components=8"]``.
    overwrite
        Replace outputs that exist.
    dry_run
        Only say what would be done.
    """
    began = time.monotonic()
    survey = Survey(read_job(job, [*set, *(["overwrite=true"] if overwrite else [])]))
    if dry_run:
        return forecast(survey)
    pending = survey.pending()
    model, measured = _carry_out(survey, pending) if pending else (None, {})
    for location in survey.leftovers():  # Of a run that was killed as it tidied up.
        with staged(location):
            pass
    outputs = [
        {
            "name": target.name,
            "path": str(target.location),
            "written": target.token in measured,
            "bytes": sum(size for size, _ in target.location.files().values()),
            **measured.get(target.token, {}),
        }
        for target in survey.targets
    ]
    return Outcome(model, outputs, time.monotonic() - began)
