"""A job's results as outputs that one shared pass fills."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import xarray as xr

from streampca.codec import bounds
from streampca.codec.compress import in_tiles, preparer
from streampca.errors import OptionError
from streampca.io.containers import Data
from streampca.io.failures import writing
from streampca.io.location import Location
from streampca.io.marks import mark_of
from streampca.io.open import only_array
from streampca.io.publish.output import Output
from streampca.io.publish.stage import Stage, recorded
from streampca.io.write import dataset_of
from streampca.io.writers.dtypes import number_type, streamable, writer_for
from streampca.jobs.survey import Survey, Target
from streampca.kernels.buffers import Array
from streampca.models.fit import fit, fit_setup, moments_of
from streampca.models.load import load
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.regression import regress_setup
from streampca.options import AugmentOptions, CompressOptions, FitOptions


def saved_model(survey: Survey) -> Model:
    job = survey.job
    assert job.model is not None
    found = load(survey.locate(job.model))
    if isinstance(found, Moments):
        options = survey.fit_options
        return fit(found, **{name: getattr(options, name) for name in options.model_fields_set})
    if others := job.fit and job.fit.model_fields_set - {"n_components"}:
        raise OptionError(
            f"A saved `model` is fitted already, so {min(others)} does not apply. Leave out one or "
            "the other; only n_components can still be lowered."
        )
    if job.fit and job.fit.n_components is not None:
        found = found.truncate(job.fit.n_components)
    return replace(found, memory=job.memory)


def shares_range(survey: Survey) -> bool:
    """Whether the fit's pass also finds the range that a relative bound needs."""
    job, packed = survey.job, survey.job.outputs.compressed
    if not packed or not bounds.is_relative(packed.max_error) or "{stem}" in packed.path:
        return False
    fitted = (
        job.needs_model
        and not job.model
        and not (job.fit and (job.fit.select or job.fit.missing == "fill"))
    )
    return fitted and survey.setup.plan().solver == "covariance"


def job_model(survey: Survey, journal: Stage) -> Model:
    """The saved model, the one that an earlier run of this job fitted, or a new one."""
    if survey.job.model:
        return saved_model(survey)
    kept = journal.folder / "model.zarr"
    written = [
        t
        for t in survey.targets
        if t.name == "model" and t.location.exists() and not survey.job.overwrite
    ]
    for location in (
        kept,
        *(t.location for t in written if (recorded(t.location) or {}).get("job") == t.token),
    ):
        if mark_of(location) and (location != kept or journal.note("fitted")):
            model = load(location)
            break
    else:
        setup = survey.setup
        setup = replace(setup, problem=replace(setup.problem, extremes=shares_range(survey)))
        model, found = fit_setup(setup, journal)
        if found.sums.extremes is not None:
            journal.save("range", {"ends": found.sums.extremes})
        with writing(kept):
            model.saved().output(kept).finish([], model.made)
        kept.flush()
        journal.keep_note("fitted", True)
    made = {**model.made, "settings": survey.settings["fit"]}
    return replace(model, memory=survey.job.memory, made=made)


@dataclass(frozen=True)
class Results:
    """The lazy results for all the input, or for one file of it."""

    survey: Survey
    data: Data
    fitted: Model | None
    ends: Array | None
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What a result is known to have found before it is written."""

    @property
    def model(self) -> Model:
        assert self.fitted is not None
        return self.fitted

    @cached_property
    def _split(self) -> FitOptions:
        """The job's options, with the model's dimensions where they name none."""
        options = self.survey.fit_options
        if self.fitted and not (options.sample_dims or options.feature_dims or self.data.plain):
            return options.model_copy(update={"sample_dims": self.fitted.space.sample_dims})
        return options

    @cached_property
    def original(self) -> Any:
        """The input in the blocks that the other results read, so that it costs no pass."""
        dataset, outputs = self.data.dataset, self.survey.job.outputs
        if (self.fitted or outputs.compressed) and not outputs.restored:
            arranged, matrix = in_tiles(self.data, self._split, self.fitted)
            if matrix.geometry.density == 1:
                blocks = zip(arranged.space.parts, matrix.lazy_variables, strict=True)
                dataset = dataset.assign({p.name: (p.dims, x, p.attrs) for p, x in blocks})
        return dataset

    @cached_property
    def denoised(self) -> Any:
        asked = self.survey.job.outputs.denoised
        return self.model.denoise(self.data, asked and asked.smooth)

    @cached_property
    def scores(self) -> Any:
        asked = self.survey.job.outputs.scores
        return self.model.transform(self.data, bool(asked and asked.whiten))

    def _regression(self, target: Target) -> Any:
        y = self.survey.for_training(self.survey.array(target.options.y))
        found = regress_setup(self.survey.setup, y, target.options.folds)
        best = found.n_components
        self.figures["regression"] = {
            "n_components": best,
            "cv_rmse": found.cv_rmse.values.tolist(),
        }
        result = found.predict(self.data).to_dataset(name="prediction")
        return (
            result
            if target.location.suffix in (".npy", ".parquet")
            else result.assign(cv_rmse=found.cv_rmse)
        )

    def _compressed(self, given: Any) -> Callable[[Location], Output]:
        job = self.survey.job
        asked = CompressOptions(n_components=given.n_components, max_error=given.max_error)
        if asked.max_error is not None and not job.model:  # Each tile finds its own components.
            return preparer(self.data, asked, self._split, None, self.ends)
        if not (job.fit or job.model or job.outputs.denoised):
            asked = CompressOptions()  # The fit has already kept just these components.
        return preparer(self.data, asked, self._split, self.model, self.ends)

    def array(self, target: Target) -> Any:
        options = target.options
        match target.name:
            case "scores" | "denoised":
                return getattr(self, target.name)
            case "outliers":
                return self.model.outliers(self.data, options.confidence)
            case "contributions":
                return self.model.contributions(self.data)
            case "augmented":
                given = {name: getattr(options, name) for name in AugmentOptions.model_fields}
                seed = int(target.token, 16) if options.seed is None else options.seed  # To resume.
                return self.model.augment(self.data, **{**given, "seed": seed})
            case "restored":
                return self.model.inverse_transform(self.data, options.whiten)
            case "regression":
                return self._regression(target)
        return self.original

    def output(self, target: Target, place: Location) -> Output:
        match target.name:
            case "model":
                return self.model.saved().output(place)
            case "moments":
                return moments_of(self.survey.setup).saved().output(place)
            case "compressed":
                return self._compressed(target.options)(place)
            case "report":
                from streampca.report import page

                shown = self.original if self.data.several else only_array(self.original)
                some = self.model.n_components
                return page.output(
                    self.model, shown, some and self.scores, some and self.denoised, place
                )
        dataset: xr.Dataset = dataset_of(self.array(target))
        dtype = number_type(getattr(target.options, "dtype", None))
        return writer_for(target.location)(streamable(dataset, dtype), place)
