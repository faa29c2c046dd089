"""What a job file may say. Its options are the Python API's own, checked by the same code."""

from __future__ import annotations

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from streampca.options import (
    AugmentOptions,
    CompressOptions,
    DenoiseOptions,
    FitOptions,
    ModelOptions,
    OpenOptions,
    Options,
    OutlierOptions,
    RegressOptions,
    Size,
    SplitOptions,
    TransformOptions,
    for_denoising,
)


def _text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_text(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _path_alone(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | os.PathLike | list) else value


def _or_path(kind: Any, path: Any = str) -> BeforeValidator:
    return BeforeValidator(_path_alone, json_schema_input_type=kind | path | None)


Path = Annotated[str, BeforeValidator(_text), Field(min_length=1)]


class Input(OpenOptions, SplitOptions):
    """The data."""

    path: Annotated[
        list[str],
        BeforeValidator(
            lambda x: _text(x if isinstance(x, list | tuple) else [x]),
            json_schema_input_type=str | list[str],
        ),
    ]
    """A file, folder, pattern or URL, or a list of them."""


class Fit(ModelOptions, SplitOptions):
    """The model to fit."""

    select: dict[str, Any] | None = None
    """The part of the input to fit on, such as a training period."""


class Target(Options):
    """Where a result goes."""

    path: Path
    """`{stem}` in it gives one result per input file."""
    storage_options: dict[str, Any] | None = Field(None, repr=False)
    """Settings for fsspec. By default, the input's."""


class ArrayTarget(Target):
    """A .zarr, .nc, .npy or .parquet file."""

    dtype: str | None = None
    """The type of number to store."""


class Scores(ArrayTarget, TransformOptions):
    """`Model.transform`."""


class Denoised(ArrayTarget, DenoiseOptions):
    """`Model.denoise`."""


class Compressed(Target, CompressOptions):
    """`compress`. Without `max_error`, it stores the scores of the job's model."""


class Outliers(Target, OutlierOptions):
    """`Model.outliers`."""


class Augmented(ArrayTarget, AugmentOptions):
    """`Model.augment`."""


class Regression(ArrayTarget, RegressOptions):
    """The predictions of `regress`."""

    y: Any
    """The targets: a column, variable or coordinate, a list of columns, or a file."""


class Outputs(Options):
    """The results. Give each a path, or a mapping with `path` and options."""

    model: Annotated[Target | None, _or_path(Target)] = None
    moments: Annotated[Target | None, _or_path(Target)] = None
    scores: Annotated[Scores | None, _or_path(Scores)] = None
    denoised: Annotated[Denoised | None, _or_path(Denoised)] = None
    compressed: Annotated[Compressed | None, _or_path(Compressed)] = None
    outliers: Annotated[Outliers | None, _or_path(Outliers)] = None
    contributions: Annotated[ArrayTarget | None, _or_path(ArrayTarget)] = None
    augmented: Augmented | None = None
    regression: Regression | None = None
    restored: Annotated[Scores | None, _or_path(Scores)] = None
    """`Model.inverse_transform` of an input that holds scores."""
    data: Annotated[ArrayTarget | None, _or_path(ArrayTarget)] = None
    """The input itself: decompressed, joined or converted."""
    report: Annotated[Target | None, _or_path(Target)] = None

    @property
    def asked(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    @model_validator(mode="after")
    def _some(self) -> Outputs:
        if not self.asked:
            raise ValueError("name at least one, as in `model: out/model.zarr`")
        for name in ("model", "moments", "regression", "report"):
            if name in self.asked and "{stem}" in self.asked[name].path:
                raise ValueError(
                    f"there is one {name} for all files, so its path takes no {{stem}}"
                )
        return self


class Cluster(Options):
    """A dask cluster: one that runs already, local processes, or one that a class starts."""

    address: str | None = None
    scheduler_file: Path | None = None
    workers: int | None = Field(None, ge=1)
    """How many workers to start."""
    threads: int = Field(1, ge=1)
    """Threads of each local worker."""
    kind: str | None = Field(None, alias="class")
    """Such as dask_jobqueue.SLURMCluster."""
    arguments: dict[str, Any] = Field({}, repr=False)
    """For the class."""

    @model_validator(mode="after")
    def _one_way(self) -> Cluster:
        if sum(map(bool, (self.address, self.scheduler_file, self.workers or self.kind))) != 1:
            raise ValueError(
                "give one of address, scheduler_file, or workers (with or without class)"
            )
        return self


class Job(Options):
    """A streampca job."""

    input: Annotated[
        Input, BeforeValidator(_path_alone, json_schema_input_type=Input | str | list[str])
    ]
    fit: Fit | None = None
    model: Path | None = None
    """A saved model, which `fit.n_components` may shorten; or saved moments, for `fit` to use."""
    outputs: Outputs
    memory: Size = None
    """The most memory that one process may use, such as 2GB."""
    cluster: Cluster | None = None
    """Left out, the job runs on threads."""
    overwrite: bool = False
    """Replace outputs that exist."""

    @model_validator(mode="after")
    def _complete(self) -> Job:
        packed = self.outputs.compressed
        if (
            packed
            and not (self.fit or self.model)
            and packed.max_error is None
            and packed.n_components is None
        ):
            raise ValueError("say what `compressed` may lose: give it max_error or n_components")
        if self.outputs.restored and not self.model:
            raise ValueError("`restored` needs the saved `model` that made the scores")
        return self

    @property
    def needs_model(self) -> bool:
        packed, without = self.outputs.compressed, {"data", "moments", "regression"}
        if packed and packed.max_error is not None and not self.model:
            without.add("compressed")
        return bool(set(self.outputs.asked) - without)

    @property
    def fit_options(self) -> FitOptions:
        """Without `fit`, the defaults of the Python call that makes the same output."""
        given: dict[str, Any] = {
            name: getattr(self.input, name)
            for name in SplitOptions.model_fields
            if getattr(self.input, name) is not None
        }
        if self.fit is not None:
            given |= {
                name: getattr(self.fit, name) for name in self.fit.model_fields_set - {"select"}
            }
        elif self.outputs.denoised:
            given = for_denoising(given)
        elif self.outputs.compressed and self.outputs.compressed.max_error is None:
            given |= {"n_components": self.outputs.compressed.n_components}
        if self.memory:
            given["memory"] = self.memory
        return FitOptions(**given)
