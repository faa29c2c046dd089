"""A dry run: what a job would do, without reading values or writing anything."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.codec.bounds import is_relative
from streampca.engine.planner import Plan, spelled
from streampca.jobs.steps import saved_model, shares_range
from streampca.jobs.survey import Survey
from streampca.kernels.buffers import result_dtype
from streampca.layout.alignment import align
from streampca.pca.fitting import checked_plan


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


def forecast(survey: Survey) -> Forecast:
    job = survey.job
    fits = job.needs_model and not job.model
    if job.model:
        model, data = saved_model(survey), survey.data(0)
        k, m = model.n_components, model.space.size
        dims = (
            None
            if job.outputs.restored
            else align(data.dataset, model.space, data.several, data.plain).space.sample_dims
        )
        setup = survey.reading_setup(dims)
    else:
        setup = survey.setup if fits or job.outputs.regression else survey.reading_setup()
        m, count = setup.space.size, survey.fit_options.n_components
        k = count if isinstance(count, int) else min(m, setup.matrix.geometry.n)
    plan = checked_plan(setup) if fits else setup.plan()
    names = {target.name for target in survey.targets}
    width = result_dtype(setup.matrix.dtype).itemsize
    rows = survey.reading_setup(setup.space.sample_dims).matrix.geometry.n

    outputs = []
    for target in survey.targets:
        item = np.dtype(getattr(target.options, "dtype", None) or f"f{width}").itemsize
        n = rows if target.file is None else rows // len(survey.files)
        sizes = {
            "model": 8 * (k + 6) * m,
            "moments": 8 * (m + 8) * m,
            "report": 10**6,
            "scores": n * k * item,
            "outliers": 17 * n,
            "regression": 8 * n,
        }
        if target.name == "compressed" and target.options.max_error is None:
            sizes["compressed"] = sizes["scores"] + sizes["model"]
        outputs.append(
            {
                "name": target.name,
                "path": str(target.location),
                "bytes": sizes.get(target.name, n * m * item),
            }
        )

    packed, tiles = job.outputs.compressed, plan.tiling
    passes = plan.passes * fits + len(names & {"moments", "regression"})
    passes += len(
        {t.file is None for t in survey.targets if t.name not in ("model", "moments")}
    ) * round(tiles.reads)
    passes += bool(packed and is_relative(packed.max_error) and not shares_range(survey))
    passes += bool(
        tiles.panels
        and (names & {"outliers", "contributions"} or (packed and packed.max_error is None))
    )
    return Forecast(plan, fits, passes, outputs)
