"""Tokens that differ whenever a job's input or settings do. They tell which work is finished."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.io.cf.labels import jsonable
from streampca.io.files import with_other_files
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import record
from streampca.jobs.inputs import JobInput
from streampca.jobs.outputs.interface import JobOutput
from streampca.options import OpenOptions, Options

_SAME_RESULTS_SINCE = "0.1.0"
"""Outputs that this release or a later one finished need not be made again."""


def digest(*parts: object) -> str:
    def plain(value: object) -> str:
        if hasattr(value, "shape"):
            return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return str(value)

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:32]


def _changed_options(options: Options | None) -> dict[str, object]:
    """Those that differ from their defaults, without places and credentials."""
    fields = type(options).model_fields if options else {}
    values = {n: getattr(options, n) for n in fields if n not in ("path", "storage_options")}
    changed = {n: x for n, x in values.items() if hasattr(x, "shape") or x != fields[n].default}
    return {n: _changed_options(x) if isinstance(x, Options) else x for n, x in changed.items()}


def _version(file: Location, options: OpenOptions) -> str:
    files = with_other_files(file, options)
    return digest([(str(each), sorted(each.files().items())) for each in files])


@dataclass(frozen=True)
class Fingerprints:
    inputs: JobInput
    fits: bool
    """Whether every result depends on every input file, through the fit."""

    def _versions(self) -> list[str]:
        """Of the input files, and then of the other files that are read."""
        inputs = self.inputs
        versions = [_version(file, inputs.reading) for file in inputs.files]
        return versions + [_version(file, OpenOptions()) for file in inputs.other_files]

    @cached_property
    def _at_the_start(self) -> list[str]:
        return self._versions()

    def changed(self, file: int | None) -> bool:
        """Whether one input file, or anything that is read, differs from when the job began."""
        if file is None:
            return self._versions() != self._at_the_start
        return _version(self.inputs.files[file], self.inputs.reading) != self._at_the_start[file]

    @cached_property
    def settings(self) -> Json:
        inputs, job = self.inputs, self.inputs.job
        fit = _changed_options(inputs.written_options) | _changed_options(job.fit)
        fit.pop("memory", None)
        model = str(inputs.locate(job.model)) if job.model else None
        reading = _changed_options(job.input)
        found = {"input": reading, "fit": fit, "model": model, "aside": inputs.aside}
        return found | ({"recenter": True} if job.recenter else {})

    @cached_property
    def of_job(self) -> str:
        return digest(_SAME_RESULTS_SINCE, self._at_the_start, self.settings)

    def of_result(self, name: str, output: JobOutput, file: int | None) -> str:
        if file is None or self.fits:
            data = digest(self.of_job, file)
        else:
            own, others = self._at_the_start[file], self._at_the_start[len(self.inputs.files) :]
            data = digest(_SAME_RESULTS_SINCE, own, others, self.settings)
        return digest(data, name, _changed_options(output), *output.files_aside())

    def record(self, name: str, output: JobOutput, file: int | None) -> Json:
        """What a result keeps of how it was made."""
        files = self.inputs.files if file is None else [self.inputs.files[file]]
        settings = {**self.settings, name: _changed_options(output)}
        settings = {key: jsonable(x) for key, x in settings.items() if x and key != "aside"}
        return record(list(map(str, files)), settings, job=self.of_result(name, output, file))
