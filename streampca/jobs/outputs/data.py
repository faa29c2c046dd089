"""The output `data`."""

from __future__ import annotations

from streampca.jobs.outputs.interface import ArrayOutput, Draft, Materials
from streampca.jobs.sections import Sections
from streampca.layout.data import Result


class DataOutput(ArrayOutput):
    """The input itself: decompressed, joined or converted."""

    def needs_model(self, job: Sections) -> bool:
        return False

    def array(self, materials: Materials, draft: Draft) -> Result:
        return materials.original
