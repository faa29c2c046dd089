"""The outputs about what the components leave: `outliers` and `contributions`."""

from __future__ import annotations

from streampca.engine.passes import Pass
from streampca.engine.projection import residual_passes
from streampca.io.formats import format_to_write
from streampca.io.location import Location
from streampca.jobs.outputs.interface import (
    ArrayOutput,
    Draft,
    JobOutput,
    Made,
    Materials,
    Preview,
    array_output,
)
from streampca.layout.data import Result
from streampca.options import OutlierOptions


class OutliersOutput(JobOutput, OutlierOptions):
    """`Model.outliers`."""

    def check_target(self, target: Location) -> None:
        format_to_write(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        found = materials.model.outliers(materials.data, self.confidence)
        return array_output(found, draft)

    def most_bytes(self, preview: Preview) -> int:
        return preview.n * (8 + 8 + 1)  # t2, q and alarm.

    def own_passes(self, preview: Preview) -> list[Pass]:
        return residual_passes(preview.tiles)


class ContributionsOutput(ArrayOutput):
    """`Model.contributions`."""

    def array(self, materials: Materials, draft: Draft) -> Result:
        return materials.model.contributions(materials.data)

    def own_passes(self, preview: Preview) -> list[Pass]:
        return residual_passes(preview.tiles)
