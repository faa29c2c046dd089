"""The outputs of `regress`: `regression`, `regression_model`, and a saved one's `predictions`."""

from __future__ import annotations

from dataclasses import replace

import xarray as xr

from streampca.engine.passes import Pass
from streampca.errors import OptionError
from streampca.io.formats import check_store, format_to_write
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Output
from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.interface import (
    ArrayOutput,
    Draft,
    JobOutput,
    Made,
    Materials,
    Preview,
    array_output,
    measuring,
)
from streampca.jobs.outputs.stores import model_bytes
from streampca.jobs.sections import Sections
from streampca.layout.data import Result
from streampca.models.regress import regress_data, regression_passes
from streampca.models.regression import Regression
from streampca.options import GapOptions, RegressOptions


def _predictions(found: object) -> xr.Dataset:
    return found if isinstance(found, xr.Dataset) else xr.Dataset({"prediction": found})


class _Regressing(JobOutput, RegressOptions):
    y: object
    """The targets: a column, variable or coordinate, a list of columns, or a file."""

    one_for_all = True

    def needs_model(self, job: Sections) -> bool:
        return False

    def names_aside(self) -> list[str]:
        given = self.y if isinstance(self.y, list) else [self.y]
        return [each for each in given if isinstance(each, str)]

    def _arguments(self, inputs: JobInput) -> tuple:
        y = inputs.array(self.y, labelled=True)
        if not (isinstance(y, xr.DataArray) and y.coords):  # Labels would do the selecting.
            y = inputs.for_training(y)
        return inputs.training_data, y, inputs.training_options, self.folds

    def _found(self, materials: Materials) -> Regression:
        name = f"regression on {self.y} in {self.folds} folds"
        return materials.once(name, lambda: regress_data(*self._arguments(materials.inputs)))

    def _measuring(self, output: Output, found: Regression) -> Made:
        figures = {"n_components": found.n_components, "cv_rmse": found.cv_rmse.values.tolist()}
        return measuring(output, figures)

    def own_passes(self, preview: Preview) -> list[Pass]:
        return regression_passes(*self._arguments(preview.inputs))

    def in_words(self, figures: Json) -> str:
        return f"cv_rmse {min(figures['cv_rmse']):.4g} with {figures['n_components']} components"


class RegressionOutput(_Regressing, ArrayOutput):
    """The predictions of `regress`."""

    def build(self, materials: Materials, draft: Draft) -> Made:
        found = self._found(materials)
        result = _predictions(found.predict(materials.data))
        if format_to_write(draft.location).holds == "variables":
            result["cv_rmse"] = found.cv_rmse
        return self._measuring(array_output(result, draft, self), found)

    def most_bytes(self, preview: Preview) -> int:
        return 8 * preview.n


class RegressionModelOutput(_Regressing):
    """`Regression.save`."""

    in_shared_pass = False

    def check_target(self, target: Location) -> None:
        check_store(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        found = self._found(materials)
        return self._measuring(found.saved.output(draft.location), found)

    def most_bytes(self, preview: Preview) -> int:
        return model_bytes(preview)


def _saved_regression(inputs: JobInput) -> Regression:
    if not isinstance(inputs.saved, Regression):
        raise OptionError(
            f"{inputs.job.model} is no regression. Make one with `streampca regress`."
        )
    return inputs.saved


class PredictionsOutput(ArrayOutput, GapOptions):
    """`Regression.predict`, with the saved `model`."""

    def check_job(self, job: Sections) -> None:
        if not job.model:
            raise ValueError("`predictions` needs a saved regression as `model`")

    def array(self, materials: Materials, draft: Draft) -> Result:
        fit, found = materials.inputs.job.fit, _saved_regression(materials.inputs)
        count = materials.model.n_components if fit and fit.n_components else None
        found = replace(found, model=materials.model)
        return _predictions(found.predict(materials.data, count, self.missing))

    def most_bytes(self, preview: Preview) -> int:
        return 8 * preview.n * len(_saved_regression(preview.inputs).target_mean)
