"""The files that a job writes, and which of them are still to be made. Nothing here changes one."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

from streampca.errors import OptionError
from streampca.io.join import stem
from streampca.io.location import Location, overlap
from streampca.io.marks import APPENDED, Json, metadata_of
from streampca.io.publish.stage import recorded, refuse_existing, refuse_overlap, work_folder
from streampca.jobs.fingerprints import Fingerprints
from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.interface import JobOutput
from streampca.jobs.schema import Job

_MOST_COMPARISONS = 10**5
"""Of targets with input files. Beyond that, targets are compared with the patterns alone."""


@dataclass(frozen=True)
class Target:
    """One file that the job writes."""

    name: str
    output: JobOutput
    location: Location
    file: int | None
    """The input file that it is made from, or None for all of them."""
    token: str
    """Differs whenever the input, or a setting that bears on this result, does."""

    @property
    def is_up_to_date(self) -> bool:
        record = recorded(self.location) if self.location.exists() else None
        appended = self.output.appends and self.location.is_folder()
        if appended and self.token in metadata_of(self.location).get("attributes", {}).get(
            APPENDED, ()
        ):
            return True
        return bool(record and record.get("job") == self.token)


@dataclass(frozen=True)
class LocatedJob:
    """A job, with the files that it reads and those that it writes."""

    job: Job
    folder: str
    """What relative paths start from."""

    @cached_property
    def inputs(self) -> JobInput:
        return self.job.inputs(self.folder)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.inputs, self.job.fits)

    @cached_property
    def targets(self) -> list[Target]:
        inputs, found = self.inputs, []
        for name, output in self.job.outputs.asked.items():
            paths: dict[int | None, str] = {None: output.path}
            if output.per_file:
                stems = (stem(file.path) for file in inputs.files)
                paths = {n: output.path.replace("{stem}", each) for n, each in enumerate(stems)}
            for file, path in paths.items():
                location = inputs.locate(path, output.storage_options)
                output.check_target(location)
                token = self.fingerprints.of_result(name, output, file)
                found.append(Target(name, output, location, file, token))
        _refuse_clashes(found)
        _refuse_writing_inputs(found, inputs)
        return found

    def record(self, target: Target) -> Json:
        return self.fingerprints.record(target.name, target.output, target.file)

    @property
    def journal_target(self) -> Location:
        """The job keeps its fit, and its lock, in the work folder of this name."""
        first = self.targets[0].location
        return first.parent / f"{first.name}.job"

    def leftovers(self) -> list[Location]:
        places = [self.journal_target, *(target.location for target in self.targets)]
        left = places[0].for_each(Location.exists, map(work_folder, places))
        return list(compress(places, left))

    def refuse_in_the_way(self, target: Target) -> None:
        why = "the input or the settings have changed since it was written"
        refuse_existing(target.location, self.job.overwrite and not target.output.appends, why)

    def pending(self) -> list[Target]:
        """The targets still to make. Refuses those that are in the way."""
        # A run that overwrites, and was stopped, keeps what it had finished.
        keep = work_folder(self.journal_target).exists() or not self.job.overwrite
        found = [
            target
            for target in self.targets
            if not ((keep or target.output.appends) and target.is_up_to_date)
        ]
        for target in found:
            if not (target.output.appends and target.location.exists()):
                self.refuse_in_the_way(target)
        return found


def _refuse_clashes(targets: list[Target]) -> None:
    for a, b in pairwise(sorted(targets, key=lambda target: f"{target.location}/")):
        if overlap(str(a.location), str(b.location)):
            raise OptionError(
                f"The outputs {a.name} and {b.name} would both write {a.location}. "
                "Give each its own path."
            )


def _refuse_writing_inputs(targets: list[Target], inputs: JobInput) -> None:
    patterns = [str(inputs.locate(path)) for path in inputs.job.input.path]
    for target in targets:
        refuse_overlap(target.location, [*patterns, *map(str, inputs.other_files)])
        place = str(target.location)
        for pattern in patterns:
            same_depth = "**" in pattern or place.count("/") == pattern.count("/")
            if same_depth and fnmatch.fnmatchcase(place, pattern):
                raise OptionError(
                    f"The output {place} matches the input {pattern}. Write it elsewhere."
                )
    if len(targets) * len(inputs.files) < _MOST_COMPARISONS:
        for target in targets:
            refuse_overlap(target.location, map(str, inputs.files))
