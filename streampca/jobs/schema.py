"""What a job file may say: the table of output kinds, and `Job`."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, model_validator

from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.analysis import ExplainedOutput, FigureOutput, PatternsOutput
from streampca.jobs.outputs.compressed import CompressedOutput
from streampca.jobs.outputs.coupled import CoupledModelOutput, CoupledOutput
from streampca.jobs.outputs.data import DataOutput
from streampca.jobs.outputs.interface import JobOutput
from streampca.jobs.outputs.projections import (
    AugmentedOutput,
    DenoisedOutput,
    FilledOutput,
    RestoredOutput,
    ScoresOutput,
)
from streampca.jobs.outputs.regression import (
    PredictionsOutput,
    RegressionModelOutput,
    RegressionOutput,
)
from streampca.jobs.outputs.report import ReportOutput
from streampca.jobs.outputs.residuals import ContributionsOutput, OutliersOutput
from streampca.jobs.outputs.stores import ModelOutput, MomentsOutput
from streampca.jobs.sections import Sections, path_alone
from streampca.options import FitOptions, Options, SplitOptions, for_filling


def _or_path(kind: type[JobOutput]) -> BeforeValidator:
    """For a kind without required options, which may be given as its path alone."""
    return BeforeValidator(path_alone, json_schema_input_type=kind | str | None)


class Outputs(Options):
    """The results. Give each a path, or a mapping with `path` and options."""

    # The table of output kinds. They are finished and reported in this order.
    model: Annotated[ModelOutput | None, _or_path(ModelOutput)] = None
    moments: Annotated[MomentsOutput | None, _or_path(MomentsOutput)] = None
    patterns: Annotated[PatternsOutput | None, _or_path(PatternsOutput)] = None
    figure: Annotated[FigureOutput | None, _or_path(FigureOutput)] = None
    explained: Annotated[ExplainedOutput | None, _or_path(ExplainedOutput)] = None
    scores: Annotated[ScoresOutput | None, _or_path(ScoresOutput)] = None
    denoised: Annotated[DenoisedOutput | None, _or_path(DenoisedOutput)] = None
    filled: Annotated[FilledOutput | None, _or_path(FilledOutput)] = None
    compressed: Annotated[CompressedOutput | None, _or_path(CompressedOutput)] = None
    outliers: Annotated[OutliersOutput | None, _or_path(OutliersOutput)] = None
    contributions: Annotated[ContributionsOutput | None, _or_path(ContributionsOutput)] = None
    augmented: AugmentedOutput | None = None
    regression: RegressionOutput | None = None
    regression_model: RegressionModelOutput | None = None
    predictions: Annotated[PredictionsOutput | None, _or_path(PredictionsOutput)] = None
    coupled: CoupledOutput | None = None
    coupled_model: CoupledModelOutput | None = None
    restored: Annotated[RestoredOutput | None, _or_path(RestoredOutput)] = None
    data: Annotated[DataOutput | None, _or_path(DataOutput)] = None
    report: Annotated[ReportOutput | None, _or_path(ReportOutput)] = None

    @property
    def asked(self) -> dict[str, JobOutput]:
        return {name: value for name, value in self if value is not None}

    @model_validator(mode="after")
    def _some(self) -> Outputs:
        if not self.asked:
            raise ValueError("name at least one, as in `model: out/model.zarr`")
        for name, output in self.asked.items():
            if output.one_for_all and output.per_file:
                raise ValueError(
                    f"there is one {name} for all files, so its path takes no {{stem}}"
                )
        return self


class Job(Sections):
    """A streampca job."""

    outputs: Outputs

    @model_validator(mode="after")
    def _complete(self) -> Job:
        for output in self.asked:
            output.check_job(self)
        return self

    @property
    def asked(self) -> list[JobOutput]:
        return list(self.outputs.asked.values())

    @property
    def needs_model(self) -> bool:
        return any(output.needs_model(self) for output in self.asked)

    @property
    def fits(self) -> bool:
        """Whether it fits a model to its input."""
        return self.needs_model and not self.model

    @property
    def fit_options(self) -> FitOptions:
        """Without `fit`, the defaults of the Python call that makes the same output."""
        split = {name: getattr(self.input, name) for name in SplitOptions.model_fields}
        given = {name: dims for name, dims in split.items() if dims is not None}
        if self.fit is not None:
            given |= {
                name: x for name, x in self.fit.given.items() if name in FitOptions.model_fields
            }
        else:
            defaults = (output.fit_defaults() for output in self.asked)
            given |= next((each for each in defaults if each is not None), {})
        if self.outputs.filled and not self.model:  # Its input has gaps, whatever else is asked.
            given = for_filling(given)
        if self.memory:
            given["memory"] = self.memory
        return FitOptions.model_validate(given)

    def inputs(self, folder: str) -> JobInput:
        """`folder` is what relative paths start from."""
        aside = [name for output in self.asked for name in output.names_aside()]
        weights = (self.fit.sample_weights, self.fit.weights, self.fit.noise) if self.fit else ()
        aside += [each for each in weights if isinstance(each, str)]
        one_by_one = any(output.per_file for output in self.asked)
        files = [path for output in self.asked for path in output.files_aside()]
        return JobInput(self, folder, self.fit_options, aside, one_by_one, files)
