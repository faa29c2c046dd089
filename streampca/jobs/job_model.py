"""A job's model: the saved one, the one that an earlier run fitted, or a new one."""

from __future__ import annotations

from dataclasses import replace

from streampca.errors import OptionError
from streampca.io.failures import writing
from streampca.io.marks import mark_of
from streampca.io.publish.stage import Stage
from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.stores import ModelOutput
from streampca.jobs.targets import LocatedJob
from streampca.kernels.accumulators import Extremes
from streampca.kernels.buffers import Array
from streampca.models.load import model_from
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.rotation import Rotation
from streampca.models.solve import fit_matrix, fit_moments, plan_fit


def given_model(inputs: JobInput) -> Model:
    """The one in what the job's key `model` names."""
    job = inputs.job
    assert inputs.saved is not None
    if isinstance(inputs.saved, Moments):
        return fit_moments(inputs.saved, inputs.fit_options)
    found = model_from(inputs.saved)
    if job.fit and (others := job.fit.model_fields_set - {"n_components", "rotate", "power"}):
        raise OptionError(
            f"A saved `model` is fitted already, so {min(others)} does not apply. Leave out one or "
            "the other; it can still be rotated, and n_components lowered."
        )
    if isinstance(inputs.saved, Rotation) and job.fit and not job.fit.rotate:
        raise OptionError("Fewer components must be rotated anew. Give `rotate` with n_components.")
    if job.fit and job.fit.n_components is not None:
        found = found.truncate(job.fit.n_components)
    return replace(found, memory=job.memory)


def fit_finds_range(located: LocatedJob) -> bool:
    """Whether the fit's pass also finds a range that an output needs. It must see all the data."""
    job, inputs = located.job, located.inputs
    wanted = any(output.needs_range() and not output.per_file for output in job.asked)
    if not (wanted and job.fits) or (job.fit and (job.fit.select or job.fit.missing == "fill")):
        return False
    _, plan = plan_fit(inputs.training, inputs.training_options)
    return plan.route.solver.gathers_moments


def found_range(journal: Stage) -> Array | None:
    return (journal.load("range") or {}).get("ends")


def _earlier_model(located: LocatedJob, journal: Stage) -> Model | None:
    kept = journal.folder / "model.zarr"
    if journal.note("fitted") and mark_of(kept):
        return model_from(kept)
    for target in () if located.job.overwrite else located.targets:
        if isinstance(target.output, ModelOutput) and target.is_up_to_date:
            return model_from(target.location)
    return None


def _new_model(located: LocatedJob, journal: Stage) -> Model:
    inputs, kept = located.inputs, journal.folder / "model.zarr"
    with_range = fit_finds_range(located)
    model, summary = fit_matrix(inputs.training, inputs.training_options, journal, with_range)
    if found := summary.find(Extremes):
        journal.save("range", {"ends": found.extremes})
    with writing(kept):
        model.saved.output(kept).finish([], model.made)
    kept.flush()
    journal.keep_note("fitted", True)
    return model


def job_rotation(inputs: JobInput, model: Model) -> Rotation | None:
    if (fit := inputs.job.fit) and fit.rotate:
        return model.rotate(fit.rotate, fit.power)
    return inputs.saved if isinstance(inputs.saved, Rotation) else None


def job_model(located: LocatedJob, journal: Stage) -> Model:
    if located.job.model:
        return given_model(located.inputs)
    model = _earlier_model(located, journal) or _new_model(located, journal)
    made = {**model.made, "settings": located.fingerprints.settings["fit"]}
    return replace(model, memory=located.job.memory, made=made)
