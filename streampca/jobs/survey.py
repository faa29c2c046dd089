"""What a job reads and writes, and what it has done already. Nothing here changes a file."""

from __future__ import annotations

import fnmatch
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.cf.labels import jsonable
from streampca.io.containers import Data, from_files, wrap
from streampca.io.contents import Contents
from streampca.io.join import stem
from streampca.io.location import Location, overlap
from streampca.io.open import as_dataset, find_files, read_files, with_other_files
from streampca.io.publish.output import record
from streampca.io.publish.stage import recorded, refuse_existing, refuse_overlap, work_folder
from streampca.io.writers.dtypes import check_store, number_type, writer_for
from streampca.jobs.job_file import JobFile
from streampca.jobs.schema import Job
from streampca.layout.selection import select
from streampca.models.training import Scenes, Setup, scenes_in, set_up
from streampca.options import FitOptions, OpenOptions, Options

_SAME_RESULTS_SINCE = "0.1.0"
"""Outputs that this release or a later one finished need not be made again."""
_ARRAY_FILES = (".npy", ".nc", ".zarr", ".csv", ".parquet")


def digest(*parts: Any) -> str:
    def plain(value: Any) -> Any:
        return (
            hashlib.sha256(np.ascontiguousarray(value)).hexdigest()
            if hasattr(value, "shape")
            else str(value)
        )

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:32]


def _given(options: Options | None) -> dict[str, Any]:
    """The options that differ from their defaults, without places and credentials."""
    fields = type(options).model_fields if options else {}
    values = {
        name: getattr(options, name) for name in fields if name not in ("path", "storage_options")
    }
    return {n: x for n, x in values.items() if hasattr(x, "shape") or x != fields[n].default}


@dataclass(frozen=True)
class Target:
    """One file that the job writes."""

    name: str
    options: Any
    location: Location
    file: int | None
    """The input file that it is made from, or None for all of them."""
    token: str
    """Differs whenever the input, or a setting that bears on this result, does."""


@dataclass(frozen=True)
class Survey:
    source: JobFile

    @property
    def job(self) -> Job:
        return self.source.job

    def locate(self, path: str, storage_options: Any = None) -> Location:
        return Location.of(
            self.source.path(path), storage_options or self.job.input.storage_options
        )

    @cached_property
    def files(self) -> list[Location]:
        paths = [self.source.path(path, pattern=True) for path in self.job.input.path]
        return find_files(paths, self.job.input.storage_options)

    @cached_property
    def _named(self) -> list[str]:
        """What the job uses beside the features, by name or by path."""
        fit, regression = self.job.fit, self.job.outputs.regression
        y = regression and regression.y
        given = [
            *(y if isinstance(y, list) else [y]),
            fit and fit.sample_weights,
            fit and fit.weights,
        ]
        return [each for each in given if isinstance(each, str)]

    @cached_property
    def everything_read(self) -> list[Location]:
        paths = [self.job.model, *(name for name in self._named if name.endswith(_ARRAY_FILES))]
        return [
            *self.files,
            *(file for path in paths if path for file in find_files(self.locate(path))),
        ]

    def _versions(self, numbers: Iterable[int]) -> list[str]:
        """For some of `everything_read`: what changes when the file does."""
        files = (
            with_other_files(
                self.everything_read[n], self._reading if n < len(self.files) else OpenOptions()
            )
            for n in numbers
        )
        return [digest([(str(x), sorted(x.files().items())) for x in each]) for each in files]

    @cached_property
    def _first_versions(self) -> list[str]:
        return self._versions(range(len(self.everything_read)))

    def changed(self, file: int | None) -> bool:
        """Whether one input file, or any, differs from when the job began."""
        numbers = range(len(self.everything_read)) if file is None else [file]
        return self._versions(numbers) != [self._first_versions[number] for number in numbers]

    @cached_property
    def settings(self) -> dict[str, Any]:
        fit = _given(self.job.fit_options) | _given(self.job.fit)
        fit.pop("memory", None)
        model = self.job.model and str(self.locate(self.job.model))
        return {"input": _given(self.job.input), "fit": fit, "model": model, "aside": self._named}

    @cached_property
    def token(self) -> str:
        return digest(_SAME_RESULTS_SINCE, self._first_versions, self.settings)

    def _token(self, file: int | None) -> str:
        """Without a fit, one file's results do not depend on the other files."""
        if file is None or (self.job.needs_model and not self.job.model):
            return digest(self.token, file)
        versions = self._first_versions
        return digest(
            _SAME_RESULTS_SINCE, versions[file], versions[len(self.files) :], self.settings
        )

    def made(self, target: Target) -> dict[str, Any]:
        """The record that goes into the target."""
        files = self.files if target.file is None else [self.files[target.file]]
        settings = {**self.settings, target.name: _given(target.options)}
        settings = {name: jsonable(x) for name, x in settings.items() if x and name != "aside"}
        return record([str(file) for file in files], settings, job=target.token)

    @cached_property
    def targets(self) -> list[Target]:
        found = []
        for name, options in self.job.outputs.asked.items():
            number_type(getattr(options, "dtype", None))
            for file in range(len(self.files)) if "{stem}" in options.path else [None]:
                path = (
                    options.path
                    if file is None
                    else options.path.replace("{stem}", stem(self.files[file].path))
                )
                location = self.locate(path, options.storage_options)
                if name in ("model", "moments", "compressed"):
                    check_store(location)
                elif name != "report":
                    writer_for(location)
                token = digest(self._token(file), name, _given(options))
                found.append(Target(name, options, location, file, token))
        self._refuse_clashes(found)
        return found

    def _refuse_clashes(self, targets: list[Target]) -> None:
        for a, b in pairwise(sorted(targets, key=lambda target: f"{target.location}/")):
            if overlap(str(a.location), str(b.location)):
                raise OptionError(
                    f"The outputs {a.name} and {b.name} would both write {a.location}. "
                    "Give each its own path."
                )
        patterns = [str(self.locate(path)) for path in self.job.input.path]
        for target in targets:
            refuse_overlap(
                target.location,
                patterns + [str(x) for x in self.everything_read[len(self.files) :]],
            )
            for pattern in patterns:
                if fnmatch.fnmatchcase(place := str(target.location), pattern) and (
                    "**" in pattern or place.count("/") == pattern.count("/")
                ):
                    raise OptionError(
                        f"The output {place} matches the input {pattern}. Write it elsewhere."
                    )
        for target in targets if len(targets) * len(self.files) < 10**5 else ():
            refuse_overlap(target.location, map(str, self.files))

    @property
    def journal_target(self) -> Location:
        """The job keeps its fit, and its lock, in the work folder of this name."""
        first = self.targets[0].location
        return first.parent / f"{first.name}.job"

    def leftovers(self) -> list[Location]:
        places = [self.journal_target, *(target.location for target in self.targets)]
        return [place for place in places if work_folder(place).exists()]

    def refuse_in_the_way(self, target: Target) -> None:
        old = target.location.exists() and "job" in (recorded(target.location) or {})
        why = "the input or the settings have changed since it was written" if old else ""
        refuse_existing(target.location, self.job.overwrite, why)

    def pending(self) -> list[Target]:
        """The targets still to make. Refuses those that are in the way."""
        keep, found = work_folder(self.journal_target).exists() or not self.job.overwrite, []
        for target in self.targets:
            record = recorded(target.location) if target.location.exists() else None
            if not (keep and record and record.get("job") == target.token):
                self.refuse_in_the_way(target)
                found.append(target)
        return found

    @cached_property
    def _reading(self) -> OpenOptions:
        given = {name: getattr(self.job.input, name) for name in OpenOptions.model_fields}
        aside = [n for n in self._named if not n.endswith(_ARRAY_FILES) and n.lower() != "coslat"]
        given["labels"] = list(dict.fromkeys([*(given["labels"] or ()), *aside]))  # Never features.
        return OpenOptions(**given)

    @cached_property
    def _parts(self) -> list[Contents]:
        # Each file that has a result of its own must have rows.
        each = any("{stem}" in output.path for output in self.job.outputs.asked.values())
        groups = [[file] for file in self.files] if each else [self.files]
        parts = [part for files in groups for part in read_files(files, self._reading)]
        aside = [{n: p.variables[n] for n in self._named if n in p.variables} for p in parts]
        return [
            replace(
                p,
                variables={n: f for n, f in p.variables.items() if n not in a},
                coords=p.coords | a,
            )
            for p, a in zip(parts, aside, strict=True)
        ]

    def data(self, file: int | None) -> Data:
        if file is None:
            return self._joined
        return from_files(
            as_dataset([self._parts[file]], self._reading.model_copy(update={"concat_dim": None}))
        )

    @cached_property
    def _joined(self) -> Data:
        return from_files(as_dataset(self._parts, self._reading))

    def array(self, given: Any) -> Any:
        """An option's value, read from its file if it names one."""
        if not (isinstance(given, str) and given.endswith(_ARRAY_FILES)):
            return given
        data = wrap(self.locate(given))
        array = next(iter(data.dataset.data_vars.values()))
        return (
            (array.data[..., 0] if array.shape[-1:] == (1,) else array.data)
            if data.plain
            else array
        )

    @cached_property
    def fit_options(self) -> FitOptions:
        options = self.job.fit_options
        arrays = options.model_fields_set & {"weights", "sample_weights"}
        return options.model_copy(
            update={name: self.array(getattr(options, name)) for name in arrays}
        )

    @cached_property
    def _scenes(self) -> Scenes:
        return scenes_in(self._parts, self._reading, self.fit_options)

    @property
    def shown_file(self) -> int | None:
        """The file that a report draws: the first, if they cannot be joined."""
        return None if len(self._parts) == 1 or self.job.model or len(self._scenes) == 1 else 0

    def for_training(self, values: Any) -> Any:
        """The part that `fit.select` picks, of an array that covers all of the samples."""
        if not (self.job.fit and self.job.fit.select and hasattr(values, "shape")):
            return values
        whole = next(iter(self.reading_setup().scenes.values()))
        sizes = whole.sample_sizes
        if values.shape[: len(sizes)] != tuple(sizes.values()):
            return values
        array = xr.Variable([*sizes, "target"][: values.ndim], getattr(values, "variable", values))
        return select(xr.Dataset({"y": array}, whole.sample_coords), self.job.fit.select)["y"]

    @cached_property
    def setup(self) -> Setup:
        training = self.job.fit.select if self.job.fit else None
        scenes = {
            n: replace(d, dataset=select(d.dataset, training)) for n, d in self._scenes.items()
        }
        weights = self.for_training(self.fit_options.sample_weights)
        changes = {} if weights is None else {"sample_weights": weights}
        return set_up(scenes, self.fit_options.model_copy(update=changes))

    def reading_setup(self, sample_dims: Any = None) -> Setup:
        """All the input as a matrix, for a job that only reads it."""
        given = self.fit_options
        if sample_dims is None and given.sample_dims is None and given.feature_dims is None:
            sample_dims = next(iter(self._parts[0].variables.values())).dims[:-1]
        split = (
            {"sample_dims": sample_dims}
            if sample_dims
            else {n: getattr(given, n) for n in ("sample_dims", "feature_dims")}
        )
        options = FitOptions(n_components=1, memory=self.job.memory, **split)
        return set_up(scenes_in(self._parts, self._reading, options), options)
