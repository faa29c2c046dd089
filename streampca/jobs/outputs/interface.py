"""What a kind of job output is: its options, with methods that say all that a job must know."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
import xarray as xr
from pydantic import Field

from streampca.codec.compress import with_any_split
from streampca.engine.maps import Tiles
from streampca.engine.passes import Pass
from streampca.io.formats import format_to_write
from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output
from streampca.io.write import as_stored, check_appendable, dataset_of, output_for
from streampca.io.writers.dtypes import number_type
from streampca.jobs.inputs import JobInput
from streampca.jobs.sections import PathText, Sections
from streampca.kernels.buffers import Array
from streampca.layout.data import Data, Result
from streampca.layout.domains import conformed
from streampca.layout.labelled import LabelledMatrix
from streampca.models.pca import Model
from streampca.models.rotation import Rotation
from streampca.noise.model import NoiseModel
from streampca.options import FitOptions, Options, StoreOptions

Made = Output[Json | None]
"""An output whose last step gives the figures that it measured, if any."""


@dataclass(frozen=True)
class Preview:
    """What a dry run knows."""

    inputs: JobInput
    tiles: Tiles
    """All of the input, as the outputs would read it."""
    range_is_known: bool
    """Whether the fit's pass would find each feature's range."""
    n: int
    """The samples of one result."""
    m: int
    k: int
    dtype: np.dtype
    """Of scores and reconstructions."""
    noise: NoiseModel | None = None
    """That of a saved model."""


@dataclass(frozen=True)
class Draft:
    """Where one result is built, before it is published."""

    location: Location
    token: str
    """Hexadecimal. It is the same in every run of the same job."""
    target: Location
    """Where it is going."""


class JobOutput(Options):
    """A subclass has its options as fields, and overrides `build`, `most_bytes` and any more."""

    path: PathText
    """`{stem}` in it gives one result per input file."""
    storage_options: dict[str, object] | None = Field(None, repr=False)
    """Settings for fsspec. By default, the input's."""

    one_for_all: ClassVar[bool] = False
    """Whether there is one result for all the input files, so that its path takes no `{stem}`."""
    in_shared_pass: ClassVar[bool] = True
    """Whether it reads data in the pass that the outputs share."""
    joins_files: ClassVar[bool] = True
    """Whether it needs the input files as one array. A fit can pool files that do not join."""
    takes_scores: ClassVar[bool] = False
    """Whether the job's input is scores, and not data."""
    cuts_tiles: ClassVar[bool] = False
    """Whether it reads the input in tiles even where the job has no model."""

    @property
    def per_file(self) -> bool:
        return "{stem}" in self.path

    @property
    def appends(self) -> bool:
        """Whether it adds to a store that may exist."""
        return getattr(self, "append_dim", None) is not None

    def build(self, materials: Materials, draft: Draft) -> Made:
        """The result, with its blocks still lazy."""
        raise NotImplementedError

    def most_bytes(self, preview: Preview) -> int:
        """Its size before compression."""
        raise NotImplementedError

    def own_passes(self, preview: Preview) -> list[Pass]:
        """Those that it takes beside the shared one. Passes of one purpose are shared too."""
        return []

    def check_job(self, job: Sections) -> None:
        """Raise `ValueError` if the rest of the job lacks something that it needs."""

    def check_target(self, target: Location) -> None:
        """Raise `OptionError` if it cannot be written there."""

    def needs_model(self, job: Sections) -> bool:
        return True

    def needs_range(self) -> bool:
        """Whether the job's fit should find each feature's range for it, if it can."""
        return False

    def fit_defaults(self) -> Mapping[str, object] | None:
        """Options for a job without `fit`. The first output in the table that has any decides."""
        return None

    def names_aside(self) -> list[str]:
        """Columns, variables or files that it reads, and that are no features."""
        return []

    def files_aside(self) -> list[str]:
        """Paths or patterns of other data that it reads."""
        return []

    def in_words(self, figures: Json) -> str:
        """What it measured, for people."""
        return ""


class ArrayOutput(JobOutput, StoreOptions):
    """A result with the data's samples, in any format that `write` has.

    A subclass overrides `array`, and `most_bytes` unless it has the data's shape.
    """

    dtype: str | None = None
    """The type of number to store."""
    append_dim: str | None = None
    """Add to a zarr store along this dimension, or begin one."""

    def array(self, materials: Materials, draft: Draft) -> Result:
        raise NotImplementedError

    def build(self, materials: Materials, draft: Draft) -> Made:
        return array_output(self.array(materials, draft), draft, self)

    def item_bytes(self, preview: Preview) -> int:
        return np.dtype(self.dtype or preview.dtype).itemsize

    def most_bytes(self, preview: Preview) -> int:
        return preview.n * preview.m * self.item_bytes(preview)

    def check_target(self, target: Location) -> None:
        number_type(self.dtype)
        (check_appendable if self.appends else format_to_write)(target)


def array_output(array: Result, draft: Draft, how: ArrayOutput | None = None) -> Made:
    how = how or ArrayOutput.model_validate({"path": str(draft.target)})
    dataset = as_stored(dataset_of(array), draft.target, number_type(how.dtype), how)
    return output_for(dataset, draft.target, how.append_dim, draft.location)


def measuring(output: Output, measured: Json) -> Made:
    """With figures that are known before it is written."""

    def finish(figures: list[Figures], made: Json) -> Json:
        output.finish(figures, made)
        return measured

    return Output(output.create, output.sinks, finish)


Shared = TypeVar("Shared")
Asked = TypeVar("Asked", bound=JobOutput)


@dataclass(frozen=True)
class Materials:
    """What the outputs are made from: for all the input, or for one file of it."""

    inputs: JobInput
    asked: Mapping[str, JobOutput]
    """All of the job's outputs."""
    data: Data
    fitted: Model | None
    ends: Array | None
    """(2, m) each feature's range, if the fit found it."""
    rotation: Rotation | None = None
    remarks: dict[str, str] = field(default_factory=dict)
    """What the outputs that have finished measured, in words."""
    _shared: dict = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """For outputs whose `needs_model` says so."""
        assert self.fitted is not None
        return self.fitted

    @property
    def modes(self) -> Model | Rotation:
        """The model, rotated if the job says so."""
        return replace(self.rotation, model=self.model) if self.rotation else self.model

    def options_of(self, kind: type[Asked]) -> Asked | None:
        return next((each for each in self.asked.values() if type(each) is kind), None)

    def once(self, name: str, make: Callable[[], Shared]) -> Shared:
        """A lazy array or a fit that several outputs use, so that it is computed once."""
        if name not in self._shared:
            self._shared[name] = make()
        return self._shared[name]

    @cached_property
    def split(self) -> FitOptions:
        """The job's options, with the model's dimensions where they name none."""
        options = self.inputs.fit_options
        if self.fitted and not (options.sample_dims or options.feature_dims or self.data.plain):
            return options.model_copy(update={"sample_dims": self.fitted.space.sample_dims})
        return options

    @cached_property
    def original(self) -> xr.Dataset:
        """The input in the blocks that the other results read, so that it costs no pass."""
        dataset, outputs, memory = self.data.dataset, self.asked.values(), self.split.memory
        if any(each.takes_scores for each in outputs):
            return dataset
        if self.fitted and conformed(self.data, self.fitted.space, pad=True) is not self.data:
            return dataset
        if self.fitted:
            labelled = LabelledMatrix.matched(self.data, self.fitted.space, memory)
        elif any(each.cuts_tiles for each in outputs):
            labelled = LabelledMatrix.split(
                self.data, with_any_split(self.data, self.split), memory
            )
        else:
            return dataset
        if labelled.matrix.geometry.density < 1:  # Its tiles are sparse, which no file takes.
            return dataset
        blocks = zip(labelled.space.parts, labelled.tiles.as_dask(), strict=True)
        return dataset.assign(
            {part.name: dataset.variables[part.name].copy(data=x) for part, x in blocks}
        )
