"""The outputs that go through the components, such as `scores`, `denoised` and `filled`."""

from __future__ import annotations

from collections.abc import Mapping

from streampca.engine.passes import Pass
from streampca.engine.projection import residual_passes
from streampca.jobs.outputs.interface import ArrayOutput, Draft, Materials, Preview
from streampca.jobs.sections import Sections
from streampca.layout.data import Result
from streampca.noise.denoising import denoising_passes
from streampca.options import (
    AugmentOptions,
    DenoiseOptions,
    TransformOptions,
    WhitenOptions,
    for_denoising,
)


class ScoresOutput(ArrayOutput, TransformOptions):
    """`Model.transform`."""

    def array(self, materials: Materials, draft: Draft) -> Result:
        return job_scores(materials)

    def most_bytes(self, preview: Preview) -> int:
        return preview.n * preview.k * self.item_bytes(preview)


def job_scores(materials: Materials) -> Result:
    asked = materials.options_of(ScoresOutput)
    options = (asked.whiten, asked.missing) if asked else (False, None)
    return materials.once("scores", lambda: materials.modes.transform(materials.data, *options))


class DenoisedOutput(ArrayOutput, DenoiseOptions):
    """`Model.denoise`."""

    def fit_defaults(self) -> Mapping[str, object]:
        return for_denoising({})

    def array(self, materials: Materials, draft: Draft) -> Result:
        return job_denoised(materials)

    def own_passes(self, preview: Preview) -> list[Pass]:
        return denoising_passes(preview.tiles, preview.noise)


def job_denoised(materials: Materials) -> Result:
    asked = materials.options_of(DenoisedOutput)
    smooth = asked.smooth if asked else None
    return materials.once("denoised", lambda: materials.model.denoise(materials.data, smooth))


class FilledOutput(ArrayOutput):
    """`Model.fill`."""

    def array(self, materials: Materials, draft: Draft) -> Result:
        return materials.model.fill(materials.data)

    def own_passes(self, preview: Preview) -> list[Pass]:
        return residual_passes(preview.tiles)


class RestoredOutput(ArrayOutput, WhitenOptions):
    """`Model.inverse_transform` of an input that holds scores."""

    takes_scores = True

    def check_job(self, job: Sections) -> None:
        if not job.model:
            raise ValueError("`restored` needs the saved `model` that made the scores")

    def array(self, materials: Materials, draft: Draft) -> Result:
        return materials.modes.inverse_transform(materials.data, self.whiten)


class AugmentedOutput(ArrayOutput, AugmentOptions):
    """`Model.augment`."""

    def array(self, materials: Materials, draft: Draft) -> Result:
        # A job that is resumed must draw the same numbers.
        seed = int(draft.token, 16) if self.seed is None else self.seed
        return materials.model.augment(
            materials.data, self.sigma, per=self.per, seed=seed, value_range=self.value_range
        )
