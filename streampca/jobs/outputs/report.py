"""The output `report`."""

from __future__ import annotations

from dataclasses import replace

from streampca.jobs.outputs.interface import Draft, JobOutput, Made, Materials, Preview
from streampca.jobs.outputs.projections import job_denoised, job_scores
from streampca.layout.data import only_array
from streampca.layout.domains import conformed

_USUAL_BYTES = 10**6


class ReportOutput(JobOutput):
    """One HTML page. It comes last in the table, so that it can quote what the others measured."""

    one_for_all = True
    joins_files = False

    def build(self, materials: Materials, draft: Draft) -> Made:
        from streampca.report import page  # matplotlib is slow to import.

        model, previews = materials.model, {}
        if model.n_components:
            original = conformed(
                replace(materials.data, dataset=materials.original), model.space
            ).dataset
            data = original if materials.data.several else only_array(original)
            previews = page.previews_of(model, data, job_scores(materials), job_denoised(materials))
        return page.output(materials.modes, previews, materials.remarks, draft.location)

    def most_bytes(self, preview: Preview) -> int:
        return _USUAL_BYTES
