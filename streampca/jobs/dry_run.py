"""A dry run: what a job would do, without reading values or writing anything."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from streampca.engine.maps import Tiles
from streampca.engine.passes import Pass, count_reads
from streampca.engine.progress import spelled
from streampca.io.marks import Json
from streampca.jobs.job_model import fit_finds_range, given_model
from streampca.jobs.outputs.interface import Preview
from streampca.jobs.targets import LocatedJob
from streampca.kernels.buffers import result_dtype
from streampca.layout.domains import conformed
from streampca.layout.labelled import LabelledMatrix
from streampca.models.plan import Plan, plan_of, plan_text
from streampca.models.recentring import recentring_pass
from streampca.models.solve import plan_fit
from streampca.solvers.problem import Problem

SHOWN_OUTPUTS = 20


@dataclass(frozen=True)
class Forecast:
    """What a job would do. Made by `run` with `dry_run=True`; print it for a summary.

    Attributes
    ----------
    plan : Plan
        For the fit or, in a job without one, for reading the input.
    fits : bool
        Whether the job fits a model.
    outputs : list of dict
        Each has `name`, `path` and at most so many `bytes`, before compression.

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.write([[8, 6], [-8, -6], [-3, 4]], f"{folder}/in.npy")
    ...     job = {"input": f"{folder}/in.npy", "outputs": {"scores": f"{folder}/scores.npy"}}
    ...     spca.run(job, dry_run=True).passes
    2
    """

    plan: Plan
    fits: bool
    steps: tuple[Pass, ...] = field(repr=False)
    """Every pass of the job, in order."""
    outputs: list[Json]

    @property
    def passes(self) -> int:
        """How often the whole job reads the data."""
        return count_reads(self.steps)

    def to_dict(self) -> Json:
        """The forecast as `--json` prints it.

        Examples
        --------
        >>> import tempfile, streampca as spca
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.write([[8, 6], [-8, -6], [-3, 4]], f"{folder}/in.npy")
        ...     job = {"input": f"{folder}/in.npy", "outputs": {"model": f"{folder}/model.zarr"}}
        ...     spca.run(job, dry_run=True).to_dict()["solver"]
        'covariance'
        """
        names = ("n_samples", "n_features", "block_shape", "peak_memory")
        return {
            "solver": self.plan.solver if self.fits else None,
            "passes": self.passes,
            **{name: getattr(self.plan, name) for name in names},
            "outputs": self.outputs,
        }

    def __str__(self) -> str:
        outputs = [
            f"{each['name']:<12} {each['path']}  (up to {spelled(each['bytes'])})"
            for each in self.outputs[:SHOWN_OUTPUTS]
        ]
        return "\n".join([plan_text(self.plan, self.steps, self.fits), *outputs])


def _plan_and_preview(located: LocatedJob) -> tuple[Plan, Preview]:
    job, inputs = located.job, located.inputs
    count, m, sample_dims, noise = inputs.fit_options.n_components, None, None, None
    if job.model and job.needs_model:
        model = given_model(inputs)
        count, m, noise = model.n_components, model.space.size, model.noise_model
        if not any(output.takes_scores for output in job.asked):
            data = conformed(inputs.data(0), model.space, pad=True)
            sample_dims = LabelledMatrix.matched(data, model.space, None).space.sample_dims
    if job.fits:
        _, plan = plan_fit(inputs.training, inputs.training_options)
        matrix = inputs.whole(inputs.training.space.sample_dims).matrix
    else:
        matrix = inputs.whole(sample_dims).matrix
        plan = plan_of(matrix, Problem(count=1), "auto")
    m = m or plan.n_features
    k = count if isinstance(count, int) else min(m, plan.n_samples)
    tiles, dtype = Tiles.of(matrix), result_dtype(matrix.dtype)
    return plan, Preview(
        inputs, tiles, fit_finds_range(located), matrix.geometry.n, m, k, dtype, noise
    )


def forecast(located: LocatedJob) -> Forecast:
    job = located.job
    plan, preview = _plan_and_preview(located)
    own = {step.purpose: step for output in job.asked for step in output.own_passes(preview)}
    # The outputs for all the input share a pass, and those for each file share another.
    shared = {
        "writing each file's outputs" if output.per_file else "writing the outputs"
        for output in job.asked
        if output.in_shared_pass
    }
    writing = (Pass(purpose, preview.tiles.tiling) for purpose in sorted(shared, reverse=True))
    means = [recentring_pass(preview.tiles.matrix)] if job.recenter else []
    steps = (*(plan.steps if job.fits else ()), *means, *own.values(), *writing)

    of_one_file = replace(preview, n=preview.n // len(located.inputs.files))
    outputs = [
        {
            "name": target.name,
            "path": str(target.location),
            "bytes": target.output.most_bytes(preview if target.file is None else of_one_file),
        }
        for target in located.targets
    ]
    return Forecast(plan, job.fits, steps, outputs)
