"""The outputs that describe the components: `patterns`, `figure` and `explained`."""

from __future__ import annotations

from dataclasses import replace

from streampca.engine.passes import Pass
from streampca.errors import OptionError
from streampca.io.formats import format_to_write
from streampca.io.location import Location
from streampca.io.publish.output import Output
from streampca.jobs.outputs.interface import (
    Draft,
    JobOutput,
    Made,
    Materials,
    Preview,
    array_output,
)
from streampca.jobs.outputs.stores import model_bytes
from streampca.models.recentring import recentring_pass
from streampca.options import ErrorOptions, GapOptions

_PICTURES = (".png", ".pdf", ".svg")


def check_holds_variables(target: Location) -> None:
    if format_to_write(target).holds != "variables":
        raise OptionError(f"{target} cannot hold this result. End it in .nc or .zarr.")


class _FromModelAlone(JobOutput, ErrorOptions):
    one_for_all = True
    in_shared_pass = False
    joins_files = False


class PatternsOutput(_FromModelAlone):
    """`Model.to_dataset`."""

    def check_target(self, target: Location) -> None:
        check_holds_variables(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        return array_output(materials.modes.to_dataset(self.n_effective), draft)

    def most_bytes(self, preview: Preview) -> int:
        return 3 * model_bytes(preview)


class FigureOutput(_FromModelAlone):
    """`plot.summary`, as .png, .pdf or .svg."""

    def check_target(self, target: Location) -> None:
        if target.suffix.lower() not in _PICTURES:
            raise OptionError(f"{target} is no picture. End it in {', '.join(_PICTURES)}.")

    def build(self, materials: Materials, draft: Draft) -> Made:
        from streampca.report import plot  # matplotlib is slow to import.

        figure = plot.summary(materials.modes, self.n_effective)
        kind = draft.target.suffix.lower().lstrip(".")
        return Output(
            lambda: None, [], lambda *_: draft.location.write(plot.as_bytes(figure, kind))
        )

    def most_bytes(self, preview: Preview) -> int:
        return 10**6


class ExplainedOutput(JobOutput, GapOptions):
    """`Model.explained`."""

    in_shared_pass = False

    def check_target(self, target: Location) -> None:
        check_holds_variables(target)

    def build(self, materials: Materials, draft: Draft) -> Made:
        return array_output(materials.modes.explained(materials.data, self.missing), draft)

    def most_bytes(self, preview: Preview) -> int:
        return 8 * preview.k

    def own_passes(self, preview: Preview) -> list[Pass]:
        means = recentring_pass(preview.tiles.matrix)
        return [replace(means, purpose="measuring the explained variance", rounds=2)]
