"""A dry run: what a job would do, without reading values or writing anything."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.codec.bounds import is_relative
from streampca.engine.planner import Plan, spelled
from streampca.jobs.steps import saved_model, shares_range
from streampca.jobs.survey import Survey, Target
from streampca.kernels.buffers import result_dtype
from streampca.layout.alignment import align
from streampca.models.fit import checked_plan
from streampca.models.projector import tiled
from streampca.models.training import Setup


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    """For the fit or, in a job without one, for reading the input."""
    fits: bool
    passes: int
    """Of the whole job."""
    outputs: list[dict[str, Any]]
    """Each has `name`, `path` and at most so many `bytes`, before compression."""

    def to_dict(self) -> dict[str, Any]:
        names = ("n_samples", "n_features", "block_shape", "peak_memory")
        solver = self.plan.solver if self.fits else None
        return {
            "solver": solver,
            "passes": self.passes,
            **{n: getattr(self.plan, n) for n in names},
            "outputs": self.outputs,
        }

    def __str__(self) -> str:
        lines = [
            x
            for x in str(self.plan).splitlines()
            if self.fits or not x.startswith(("solver", "passes"))
        ]
        lines.append(
            f"whole job    {self.passes} passes, outputs included"
            if self.passes != 1
            else "whole job    1 pass"
        )
        lines += [
            f"{x['name']:<12} {x['path']}  (up to {spelled(x['bytes'])})" for x in self.outputs[:20]
        ]
        return "\n".join(lines)


def _passes(survey: Survey, setup: Setup) -> int:
    """Those that the outputs take, after the fit."""
    names, packed = {target.name for target in survey.targets}, survey.job.outputs.compressed
    tiling = tiled(setup.matrix, survey.job.memory, eager=False).tiling
    assert tiling is not None
    shared = {t.file is None for t in survey.targets if t.name not in ("model", "moments")}
    ranged = packed and is_relative(packed.max_error) and not shares_range(survey)
    # Residuals need a sample's scores, which are not known until all its panels have been read.
    residuals = names & {"outliers", "contributions"} or (packed and packed.max_error is None)
    own = len(names & {"moments", "regression"}) + bool(ranged) + bool(tiling.panels and residuals)
    return own + len(shared) * round(tiling.reads)


def _most_bytes(target: Target, n: int, m: int, k: int, dtype: np.dtype[Any]) -> int:
    item = np.dtype(getattr(target.options, "dtype", None) or dtype).itemsize
    sizes = {
        "model": 8 * (k + 6) * m,
        "moments": 8 * (m + 8) * m,
        "report": 10**6,
        "scores": n * k * item,
        "outliers": 17 * n,
        "regression": 8 * n,
    }
    if target.name == "compressed" and target.options.max_error is None:
        return sizes["scores"] + sizes["model"]
    return sizes.get(target.name, n * m * item)


def forecast(survey: Survey) -> Forecast:
    job = survey.job
    fits = job.needs_model and not job.model
    if job.model:
        model, data, dims = saved_model(survey), survey.data(0), None
        k, m = model.n_components, model.space.size
        if not job.outputs.restored:
            dims = align(data.dataset, model.space, data.several, data.plain).space.sample_dims
        setup = survey.reading_setup(dims)
    else:
        setup = survey.setup if fits or job.outputs.regression else survey.reading_setup()
        m, count = setup.space.size, survey.fit_options.n_components
        k = count if isinstance(count, int) else min(m, setup.matrix.geometry.n)
    plan = checked_plan(setup) if fits else setup.plan()
    whole, outputs = survey.reading_setup(setup.space.sample_dims), []
    for target in survey.targets:
        n = whole.matrix.geometry.n // (1 if target.file is None else len(survey.files))
        size = _most_bytes(target, n, m, k, result_dtype(setup.matrix.dtype))
        outputs.append({"name": target.name, "path": str(target.location), "bytes": size})
    return Forecast(plan, fits, plan.passes * fits + _passes(survey, whole), outputs)
