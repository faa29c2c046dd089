"""The output `compressed`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from streampca.codec.bounds import is_relative, range_pass
from streampca.codec.compress import store_maker
from streampca.engine.passes import Pass
from streampca.engine.projection import residual_passes
from streampca.io.formats import check_store
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Output
from streampca.jobs.outputs.interface import Draft, JobOutput, Made, Materials, Preview
from streampca.jobs.outputs.stores import model_bytes
from streampca.jobs.sections import Sections
from streampca.options import CompressOptions


class CompressedOutput(JobOutput, CompressOptions):
    """`compress`. Without `max_error`, it stores the scores of the job's model."""

    cuts_tiles = True

    @property
    def _is_bounded(self) -> bool:
        return self.max_error is not None or self.appends

    def check_job(self, job: Sections) -> None:
        if not (job.fit or job.model or self._is_bounded) and self.n_components is None:
            raise ValueError("say what `compressed` may lose: give it max_error or n_components")

    def check_target(self, target: Location) -> None:
        check_store(target)

    def needs_model(self, job: Sections) -> bool:
        """Under a bound, each chunk finds its own components unless a saved model gives them."""
        return not self._is_bounded or (bool(job.model) and not self.appends)

    def needs_range(self) -> bool:
        return is_relative(self.max_error)

    def fit_defaults(self) -> Mapping[str, object] | None:
        return {"n_components": self.n_components} if not self._is_bounded else None

    def build(self, materials: Materials, draft: Draft) -> Made:
        job, asked = (
            materials.inputs.job,
            CompressOptions(
                n_components=self.n_components, max_error=self.max_error, append_dim=self.append_dim
            ),
        )
        model = materials.model if self.needs_model(job) else None
        decided = next((x for x in materials.asked.values() if x.fit_defaults() is not None), None)
        if decided is self and not (job.fit or job.model):
            asked = CompressOptions()  # The fit has already kept just these components.
        maker = store_maker(
            materials.data, asked, materials.split, model, draft.target, materials.ends
        )
        store = maker(draft.location)
        return Output(store.create, store.sinks, lambda *args: asdict(store.finish(*args)))

    def most_bytes(self, preview: Preview) -> int:
        if not self._is_bounded:
            return preview.n * preview.k * preview.dtype.itemsize + model_bytes(preview)
        return preview.n * preview.m * preview.dtype.itemsize

    def own_passes(self, preview: Preview) -> list[Pass]:
        if not self._is_bounded:  # It measures its errors against the data.
            return residual_passes(preview.tiles)
        known = preview.range_is_known and not self.per_file
        return [range_pass(preview.tiles)] if self.needs_range() and not known else []

    def in_words(self, figures: Json) -> str:
        return "ratio {ratio:.1f}, max error {max_error:.4g}, rmse {rmse:.4g}".format(**figures)
