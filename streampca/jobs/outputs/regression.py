"""The output `regression`."""

from __future__ import annotations

import xarray as xr

from streampca.engine.passes import Pass
from streampca.io.formats import format_to_write
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output
from streampca.jobs.outputs.interface import (
    ArrayOutput,
    Draft,
    Made,
    Materials,
    Preview,
    array_output,
)
from streampca.jobs.sections import Sections
from streampca.models.regression import regress_matrix, regression_pass
from streampca.options import RegressOptions


class RegressionOutput(ArrayOutput, RegressOptions):
    """The predictions of `regress`."""

    y: object
    """The targets: a column, variable or coordinate, a list of columns, or a file."""

    one_for_all = True

    def needs_model(self, job: Sections) -> bool:
        return False

    def names_aside(self) -> list[str]:
        given = self.y if isinstance(self.y, list) else [self.y]
        return [each for each in given if isinstance(each, str)]

    def build(self, materials: Materials, draft: Draft) -> Made:
        inputs = materials.inputs
        y = inputs.for_training(inputs.array(self.y))
        found = regress_matrix(inputs.training, inputs.training_options, y, self.folds)
        result = xr.Dataset({"prediction": found.predict(materials.data)})
        if format_to_write(draft.location).holds == "variables":
            result["cv_rmse"] = found.cv_rmse
        predictions = array_output(result, draft, self.dtype, self.append_dim)

        def finish(figures: list[Figures], made: Json) -> Json:
            predictions.finish(figures, made)
            return {"n_components": found.n_components, "cv_rmse": found.cv_rmse.values.tolist()}

        return Output(predictions.create, predictions.sinks, finish)

    def most_bytes(self, preview: Preview) -> int:
        return 8 * preview.n

    def own_passes(self, preview: Preview) -> list[Pass]:
        inputs = preview.inputs
        return [regression_pass(inputs.training, inputs.training_options, self.folds)]

    def in_words(self, figures: Json) -> str:
        return f"cv_rmse {min(figures['cv_rmse']):.4g} with {figures['n_components']} components"
