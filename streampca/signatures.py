"""The keywords of the public calls, for editors and type checkers.

Their defaults and checks are in `options.py`. A test holds the two lists of names equal.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypedDict, TypeVar

from numpy.typing import ArrayLike

from streampca.options import Missing, Name, Options, Scale, SolverName

Names = Name | Iterable[Name] | None
Memory = int | str | None
"""Bytes, or a size such as "2GB"."""
StorageOptions = Mapping[str, object] | None
Function = TypeVar("Function", bound=Callable[..., object])


class DarkScan(Protocol):
    """`Moments`, which live on a higher floor."""

    @property
    def count(self) -> float: ...


class MomentsKeywords(TypedDict, total=False):
    sample_dims: Names
    feature_dims: Names
    center: bool | str
    sample_weights: ArrayLike | str | None
    missing: Missing
    memory: Memory


class FitKeywords(MomentsKeywords, total=False):
    detrend: bool | str | None
    scale: Scale
    area: ArrayLike | str | Mapping[Name, ArrayLike | str] | None
    weights: ArrayLike | str | Mapping[Name, ArrayLike | str] | None
    noise: ArrayLike | str | Mapping[Name, ArrayLike] | DarkScan | None
    solver: SolverName


class RegressKeywords(FitKeywords, total=False):
    n_components: int | float | str | None


class OpenKeywords(TypedDict, total=False):
    select: Mapping[str, object] | None
    nodata: float | None
    columns: Names
    labels: Names
    header: bool | None
    concat_dim: str | None
    storage_options: StorageOptions


def spelled_out(keywords: type, schema: type[Options]) -> Callable[[Function], Function]:
    """Have `help` and notebooks show a function's `**options` one by one, with their defaults.

    The function still gets only those that were given, and the schema still refuses other names.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [x for x in signature.parameters.values() if x.kind is not x.VAR_KEYWORD]
        options = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=schema.model_fields[name].default,
                annotation=getattr(hint, "__forward_arg__", hint),
            )
            for name, hint in keywords.__annotations__.items()
        ]
        function.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
        return function

    return decorate
