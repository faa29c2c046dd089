"""Every option with its default and its check, for Python, YAML and the command line alike."""

from __future__ import annotations

import difflib
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal, Self, SupportsFloat, TypeGuard, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from streampca.errors import OptionError

Missing = Literal["raise", "drop_samples", "drop_features", "fill"]
SolverName = Literal["auto", "covariance", "gram", "krylov"]
"""The table of solvers. Each is the module of its name in `streampca.solvers`."""
RotateMethod = Literal["varimax", "promax"]
Scale = Literal["std", "noise"] | None
Count = int | float | Literal["auto"] | None
ErrorBound = float | str
"""A number, or a share of the range such as "0.1%"."""
ErrorBounds = ErrorBound | dict[str, ErrorBound]
Name = str | int
"""Of a dimension, a column or a variable; or the number of an axis."""

_SIZE = re.compile(r"\s*([\d.]+(?:e\d+)?)\s*([kmgt]?)(i?)b?\s*", re.IGNORECASE)


def suggest(word: object, known: Iterable[object]) -> str:
    """A sentence that names the nearest of `known`, or lists them."""
    names = [str(name) for name in known]
    lower = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(str(word).lower(), lower, n=1):
        return f"Did you mean {lower[near[0]]!r}?"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from: {', '.join(names[:12])}{more}." if names else "There are none."


def _count(value: object) -> Count:
    if value is None:
        return None
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+", value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, numbers.Integral):
        if int(value) >= 1 and not isinstance(value, bool):
            return int(value)
    elif isinstance(value, numbers.Real) and 0 < float(value) <= 1:
        return float(value)
    raise ValueError(
        f'{value!r} is not a whole number from 1 up, a share of the variance in (0, 1] or "auto"'
    )


def _size(value: object) -> int | None:
    if value is None:
        return None
    if not (match := _SIZE.fullmatch(str(value))):
        raise ValueError(f'{value!r} is not a size such as "2GB" or "512MiB"')
    number, prefix, binary = match.groups()
    power = " kmgt".index(prefix.lower() or " ")
    return int(float(number) * (1024 if binary else 1000) ** power)


def _names(value: object) -> tuple[str | int, ...] | None:
    if value is None:
        return None
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str | numbers.Integral) for name in names):
        raise ValueError(f"{value!r} is not a name or a list of names")
    if len(set(names)) < len(names):
        raise ValueError(f"{value!r} repeats a name")
    return tuple(name if isinstance(name, str) else int(name) for name in names)


def _two_counts(value: object) -> tuple[object, ...] | None:
    if value is None:
        return None
    pair = tuple(map(_count, value if isinstance(value, tuple | list) else (value, value)))
    if len(pair) != 2 or not all(isinstance(each, int) for each in pair):
        raise ValueError(f"{value!r} is not a count, or one for each side")
    return pair


def _is_number(value: object) -> TypeGuard[SupportsFloat]:
    return isinstance(value, SupportsFloat) and not isinstance(value, str | bool)


def _one_bound(value: object) -> ErrorBound:
    text = str(value).strip()
    try:
        number = float(value if _is_number(value) else text.removesuffix("%"))
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f'{value!r} is not a number from 0 up or a share of the range like "0.1%"')
    return f"{number}%" if text.endswith("%") else number


def _bound(value: object) -> ErrorBounds | None:
    if isinstance(value, Mapping):
        return {str(name): _one_bound(each) for name, each in value.items()}
    return None if value is None else _one_bound(value)


def _center(value: object) -> bool | str:
    if isinstance(value, str):
        return {"true": True, "yes": True, "false": False, "no": False}.get(value.lower(), value)
    if getattr(value, "ndim", 0) == 0 and value in (True, False):
        return bool(value)
    raise ValueError('give true, false or the name of a grouping such as "time.month"')


def _detrend(value: object) -> bool | str | None:
    if isinstance(value, str):
        words = {"true": True, "yes": True, "false": None, "no": None, "none": None}
        return words.get(value.lower(), value)
    if value is None or isinstance(value, bool):
        return value or None
    raise ValueError('give the name of a coordinate of the samples, such as "time"')


def _noise(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError('noise is a standard deviation, one for each feature, or "poisson"')
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", value.lower()):
        return float(value)
    return "poisson" if isinstance(value, str) and value.lower() == "poisson" else value


def _checked(check: Callable[[object], object], spelling: object) -> PlainValidator:
    return PlainValidator(check, json_schema_input_type=spelling)


def _word(value: object) -> object:
    return {"none": None}.get(value.lower(), value.lower()) if isinstance(value, str) else value


AnyCase = BeforeValidator(_word)
Components = Annotated[Count, _checked(_count, Count)]
Power = Annotated[float, Field(ge=1, le=10)]
USUAL_POWER = 4.0
Size = Annotated[int | None, _checked(_size, int | str | None)]
NameList = Annotated[tuple[Name, ...] | None, _checked(_names, str | int | list[str | int] | None)]
MaxError = Annotated[ErrorBounds | None, _checked(_bound, ErrorBounds | None)]


class Options(BaseModel):
    """A frozen set of options that refuses unknown names."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True
    )

    @property
    def given(self) -> dict[str, object]:
        """The options that the user set."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set)}

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: object) -> object:
        for name in given if isinstance(given, Mapping) else ():
            if name not in cls.model_fields:
                known = [field.alias or key for key, field in cls.model_fields.items()]
                if name not in known:
                    raise _UnknownName(name, known)
        return given


class _UnknownName(ValueError):
    def __init__(self, name: object, known: Iterable[str]) -> None:
        super().__init__(f"no such option. {suggest(name, known)}")
        self.name = name


class OpenOptions(Options):
    """How files are read."""

    variable: NameList = None
    """The variable or variables to read."""
    select: dict[str, object] | None = None
    """Per dimension: a label, a list of labels, or a range as {start, stop}."""
    nodata: float | None = None
    """The value that stands for missing data, where the file declares none or another."""
    columns: NameList = None
    """The columns of a table that are features."""
    labels: NameList = None
    """The columns of a table that label the samples."""
    header: bool | None = None
    """Whether a text table has a header, where a first row of numbers leaves that open."""
    concat_dim: str | None = None
    """The dimension, present or new, along which files are joined."""
    storage_options: dict[str, object] | None = Field(default=None, repr=False)
    """Settings for fsspec, such as an endpoint and credentials."""


class IfPresent(str):
    """A name under `labels` that the table need not have."""


def labelled_by(names: Iterable[str]) -> OpenOptions:
    """For reading tables in which columns of these names, if there are any, are labels."""
    return OpenOptions(labels=tuple(map(IfPresent, dict.fromkeys(names))))


class SplitOptions(Options):
    """Which dimensions are samples and which are features."""

    sample_dims: NameList = None
    """The dimensions that count samples."""
    feature_dims: NameList = None
    """The dimensions that count features."""


class ModelOptions(Options):
    """What is fitted."""

    n_components: Components = None
    """A count, a share of the variance in (0, 1], "auto", or null for all."""
    center: Annotated[bool | str, _checked(_center, bool | str)] = True
    """Whether to remove the mean, or a grouping such as "time.month" whose means to remove."""
    detrend: Annotated[bool | str | None, _checked(_detrend, bool | str | None)] = None
    """Remove each feature's linear trend along this coordinate, such as "time"."""
    scale: Annotated[Scale, AnyCase] = None
    """Divide each feature by its standard deviation or by its estimated noise."""
    area: object = None
    """Cell areas, by which variances count: numbers, "coslat", or the name of a coordinate."""
    weights: object = None
    """Factors for the features' values: numbers, "coslat", or the name of a coordinate."""
    sample_weights: object = None
    """How often each sample counts: numbers, or the name of a coordinate or label column."""
    noise: Annotated[object, BeforeValidator(_noise)] = None
    """Known noise: a deviation, one per feature, "poisson", or the moments of a dark scan."""
    missing: Annotated[Missing, AnyCase] = "raise"
    """What to do about scattered gaps."""
    solver: Annotated[SolverName, AnyCase] = "auto"
    """The route to the components. All give the same model."""

    @property
    def names(self) -> list[str]:
        """The columns or variables that options name. They are no features."""
        grouping = self.center.partition(".")[0] if isinstance(self.center, str) else None
        given = grouping, self.detrend, self.area, self.weights, self.sample_weights
        return [each for each in given if isinstance(each, str)]

    @model_validator(mode="after")
    def _trend_has_a_mean(self) -> Self:
        if self.detrend and self.center is False:
            raise ValueError("detrend removes the mean too, so it cannot go with center=False")
        return self

    @model_validator(mode="before")
    @classmethod
    def _scaled_by_given_noise(cls, given: object) -> object:
        """Noise that differs between features can be judged only once it is divided out."""
        if not isinstance(given, Mapping) or (noise := _noise(given.get("noise"))) is None:
            return given
        return given if isinstance(noise, numbers.Real) else {"scale": "noise", **given}


class FitOptions(SplitOptions, ModelOptions):
    """The options of `fit`."""

    memory: Size = None
    """The most memory that one process may use, such as "2GB"."""


def for_denoising(given: Mapping[str, object]) -> dict[str, object]:
    """Options of `fit` with denoising's defaults: an automatic count, and then noise scaling."""
    automatic = str(given.get("n_components", "auto")).lower() == "auto"
    return {**({"n_components": "auto", "scale": "noise"} if automatic else {}), **given}


def for_filling(given: Mapping[str, object]) -> dict[str, object]:
    """Options of `fit` with the defaults of `fill`."""
    return {"n_components": "auto", "missing": "fill", **given}


class StoreOptions(Options):
    """How numbers are stored."""

    nodata: float | None = Field(None, allow_inf_nan=False)
    """The number that marks gaps. For an integer dtype, by default the input's."""
    list_column: str | None = Field(None, min_length=1)
    """For Parquet: put each sample's scores or features into one list column of this name."""


class WriteOptions(StoreOptions):
    """The options of `write`."""

    memory: Size = None
    """The most memory that one process may use."""


class WhitenOptions(Options):
    """The options of `Model.inverse_transform`."""

    whiten: bool = False
    """Give each component's scores unit variance."""


class GapOptions(Options):
    """For data that a model is applied to."""

    missing: Annotated[Missing | None, AnyCase] = None
    """What to do about gaps and absent features in this data. By default, what the fit did."""


class TransformOptions(WhitenOptions, GapOptions):
    """The options of `Model.transform`."""


class ErrorOptions(Options):
    """The options of `Model.variance_error`."""

    n_effective: float | None = Field(None, gt=0, allow_inf_nan=False)
    """How many of the samples are independent, for the error bars. By default, all."""


class RotateOptions(Options):
    """The options of `Model.rotate`."""

    method: Annotated[RotateMethod, AnyCase] = "varimax"
    """varimax keeps the scores uncorrelated, and promax does not."""
    power: Power = USUAL_POWER
    """For promax: the higher, the more the scores may correlate."""


class DenoiseOptions(Options):
    """The options of `Model.denoise`."""

    smooth: NameList = None
    """Sample dimensions along which the score maps are also filtered."""


class CompressOptions(Options):
    """What `compress` may lose."""

    n_components: Components = None
    """How many components to store."""
    max_error: MaxError = None
    """The largest error of any value: a number, a share like "0.1%", or one per variable."""
    append_dim: str | None = None
    """Add to the store along this dimension, under the bound that it began with."""


class OutlierOptions(Options):
    """The options of `Model.outliers`."""

    confidence: float = Field(0.99, gt=0, lt=1)
    """The share of normal samples that stay under each limit."""


class RegressOptions(Options):
    """The options of `regress`."""

    folds: int = Field(5, ge=2, le=1000)
    """The number of contiguous folds for cross-validation."""


class CoupleOptions(Options):
    """What `mca` and `cca` take beside the options of `fit`."""

    method: Annotated[Literal["mca", "cca"], AnyCase] = "mca"
    """Pairs with the most covariance, or with the most correlation."""
    n_leading: Annotated[tuple[int, int] | None, _checked(_two_counts, int | list[int] | None)] = (
        None
    )
    """For cca: how many components of each side to work on. One number, or two."""


class AugmentOptions(Options):
    """The options of `Model.augment`."""

    sigma: float = Field(0.1, ge=0)
    per: str | int | None
    seed: int | None = Field(None, ge=0)
    value_range: tuple[float, float] | None = None


AnyOptions = TypeVar("AnyOptions", bound=Options)
Key = tuple[str | int, ...]


def parse(
    kind: type[AnyOptions], given: object, where: Callable[[Key], str] = lambda key: ""
) -> AnyOptions:
    """Check `given` against `kind`. `where` says where a key was written, for the message."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        key, text = first["loc"], first["msg"].removeprefix("Value error, ")
        if isinstance(cause := first.get("ctx", {}).get("error"), _UnknownName):
            key = (*key, str(cause.name))
        elif first["type"] == "missing":
            text = "this is required"
        elif first["type"] in ("model_type", "dict_type"):
            text = "give keys with values here, as in {key: value}"
        elif first["type"] == "literal_error":
            text += f", not {first['input']!r}"
        name = ".".join(map(str, key))
        raise OptionError(f"{where(key)}{name}{': ' if name else ''}{text}") from None
