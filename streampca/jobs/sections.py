"""The sections of a job file, all but its outputs. Their options are the Python API's own."""

from __future__ import annotations

import glob
import os
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from streampca.io.location import is_url
from streampca.options import (
    USUAL_POWER,
    AnyCase,
    ModelOptions,
    OpenOptions,
    Options,
    Power,
    RotateMethod,
    Size,
    SplitOptions,
)


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _texts(value: object) -> list[object]:
    return list(map(_text, value if isinstance(value, list | tuple) else [value]))


def path_alone(value: object) -> object:
    """A section that has only a path may be written as just that."""
    return {"path": value} if isinstance(value, str | os.PathLike | list) else value


def resolved(folder: str, path: str, pattern: bool = False) -> str:
    """A path in a job file, which is relative to the file's `folder`."""
    if is_url(path):
        return path
    path = os.path.expanduser(path)
    joined = os.path.join(folder, path)
    if pattern and glob.has_magic(path) and not os.path.exists(joined):
        return os.path.join(glob.escape(folder), path)
    return joined


PathText = Annotated[str, BeforeValidator(_text), Field(min_length=1)]


class Files(OpenOptions):
    """Some data."""

    path: Annotated[list[str], BeforeValidator(_texts, json_schema_input_type=str | list[str])]
    """A file, folder, pattern or URL, or a list of them."""


class Input(Files, SplitOptions):
    """The data."""


class Fit(ModelOptions, SplitOptions):
    """The model to fit."""

    select: dict[str, object] | None = None
    """The part of the input to fit on, such as a training period."""
    rotate: Annotated[RotateMethod | None, AnyCase] = None
    """Rotate the components. The model, scores, patterns and pictures are then the rotated ones."""
    power: Power = USUAL_POWER
    """For promax: the higher, the more the scores may correlate."""


class Cluster(Options):
    """A dask cluster: one that runs already, local processes, or one that a class starts."""

    address: str | None = None
    scheduler_file: PathText | None = None
    workers: int | None = Field(None, ge=1)
    """How many workers to start."""
    threads: int = Field(1, ge=1)
    """Threads of each local worker."""
    kind: str | None = Field(None, alias="class")
    """Such as dask_jobqueue.SLURMCluster."""
    arguments: dict[str, object] = Field({}, repr=False)
    """For the class."""

    @model_validator(mode="after")
    def _one_way(self) -> Cluster:
        if sum(map(bool, (self.address, self.scheduler_file, self.workers or self.kind))) != 1:
            raise ValueError(
                "give one of address, scheduler_file, or workers (with or without class)"
            )
        return self


class Sections(Options):
    """What an output may know of its job. `schema.Job` adds the outputs."""

    input: Annotated[
        Input, BeforeValidator(path_alone, json_schema_input_type=Input | str | list[str])
    ]
    fit: Fit | None = None
    model: PathText | None = None
    """A saved model, rotation, regression or coupled model; or saved moments, for `fit` to use."""
    recenter: bool = False
    """Give the model the means and trend of the input, or of each file that has its own outputs."""
    memory: Size = None
    """The most memory that one process may use, such as 2GB."""
    cluster: Cluster | None = None
    """Left out, the job runs on threads."""
    overwrite: bool = False
    """Replace outputs that exist."""
