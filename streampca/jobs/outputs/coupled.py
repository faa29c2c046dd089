"""The outputs of `mca` and `cca`: `coupled` and `coupled_model`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import xarray as xr
from pydantic import BeforeValidator

from streampca.engine.passes import Pass
from streampca.errors import OptionError
from streampca.io.formats import check_store
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Output
from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.analysis import check_holds_variables
from streampca.jobs.outputs.interface import (
    Draft,
    JobOutput,
    Made,
    Materials,
    Preview,
    array_output,
    measuring,
)
from streampca.jobs.outputs.stores import model_bytes
from streampca.jobs.sections import Files, Sections, path_alone
from streampca.models.coupled import Coupled, side_by_side
from streampca.models.coupling import couple, coupling_passes
from streampca.options import CoupleOptions


class _Coupling(JobOutput, CoupleOptions):
    y: Annotated[Files, BeforeValidator(path_alone, json_schema_input_type=Files | str | list[str])]
    """The second set of data: a path, or a mapping with `path` and the options of `open`."""

    one_for_all = True

    def needs_model(self, job: Sections) -> bool:
        return False

    def check_job(self, job: Sections) -> None:
        if job.recenter or (job.fit and job.fit.rotate):
            raise ValueError("`recenter` and `rotate` are for a model of one set of data")

    def files_aside(self) -> list[str]:
        return self.y.path

    def _saved(self, inputs: JobInput) -> Coupled | None:
        if inputs.saved is not None and not isinstance(inputs.saved, Coupled):
            raise OptionError(
                "The saved `model` is not one of mca or cca. Leave it out to fit one."
            )
        if (
            inputs.saved
            and "method" in self.model_fields_set
            and inputs.saved.method != self.method
        ):
            raise OptionError(f"The saved `model` is one of {inputs.saved.method}. Ask for that.")
        return inputs.saved

    def _found(self, materials: Materials) -> Coupled:
        inputs, how = materials.inputs, CoupleOptions(method=self.method, n_leading=self.n_leading)
        return self._saved(inputs) or materials.once(
            f"{how} of {self.y}",
            lambda: couple(
                inputs.training_data, inputs.opened(self.y), inputs.training_options, how
            ),
        )

    def _measuring(self, output: Output, found: Coupled) -> Made:
        return measuring(output, {"correlations": found.correlations.values.tolist()})

    def most_bytes(self, preview: Preview) -> int:
        return 4 * model_bytes(preview)

    def own_passes(self, preview: Preview) -> list[Pass]:
        inputs = preview.inputs
        if self._saved(inputs):
            return []
        passes = coupling_passes(
            inputs.training_data, inputs.opened(self.y), inputs.training_options
        )
        return [replace(step, purpose=f"{self.method}: {step.purpose}") for step in passes]

    def in_words(self, figures: Json) -> str:
        return "correlations " + ", ".join(f"{each:.3f}" for each in figures["correlations"][:5])


class CoupledOutput(_Coupling):
    """The patterns and both sides' scores, from `mca`, `cca` or such a saved `model`."""

    def check_target(self, target: Location) -> None:
        check_holds_variables(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        found = self._found(materials)
        x = xr.Dataset({"x_scores": found.transform(x=materials.data)})
        y = xr.Dataset({"y_scores": found.transform(y=materials.inputs.opened(self.y))})
        x_patterns, y_patterns = found.by_side
        both = side_by_side(x_patterns.merge(x), y.merge(y_patterns))
        return self._measuring(array_output(both, draft), found)


class CoupledModelOutput(_Coupling):
    """`Coupled.save`."""

    in_shared_pass = False

    def check_target(self, target: Location) -> None:
        check_store(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        found = self._found(materials)
        return self._measuring(found.saved.output(draft.location), found)
