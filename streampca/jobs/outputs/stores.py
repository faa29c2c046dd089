"""The outputs that `load` reads: `model` and `moments`."""

from __future__ import annotations

from streampca.engine.passes import Pass
from streampca.io.formats import check_store
from streampca.io.location import Location
from streampca.jobs.outputs.interface import Draft, JobOutput, Made, Materials, Preview
from streampca.jobs.sections import Sections
from streampca.models.moments import saved_moments
from streampca.models.solve import moments_of, moments_pass


class _StoreOutput(JobOutput):
    one_for_all = True
    in_shared_pass = False
    joins_files = False

    def check_target(self, target: Location) -> None:
        check_store(target)


def model_bytes(preview: Preview) -> int:
    return 8 * (preview.k + 6) * preview.m  # The components, and six more vectors.


class ModelOutput(_StoreOutput):
    """`Model.save`."""

    def build(self, materials: Materials, draft: Draft) -> Made:
        return materials.modes.saved.output(draft.location)

    def most_bytes(self, preview: Preview) -> int:
        return model_bytes(preview)


class MomentsOutput(_StoreOutput):
    """`Moments.save`."""

    def needs_model(self, job: Sections) -> bool:
        return False

    def build(self, materials: Materials, draft: Draft) -> Made:
        moments = moments_of(materials.inputs.training, materials.inputs.training_options)
        return saved_moments(moments).output(draft.location)

    def most_bytes(self, preview: Preview) -> int:
        return 8 * (preview.m + 8) * preview.m  # The scatter, and eight more vectors.

    def own_passes(self, preview: Preview) -> list[Pass]:
        return [moments_pass(preview.inputs.training, preview.inputs.training_options)]
