"""Tables of any format as (sample, feature): which columns are features, and reading them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from streampca.engine.grid import Box
from streampca.engine.source import fresh_identity
from streampca.engine.views import concatenated, overlapping
from streampca.errors import DataError, OptionError
from streampca.io.cf.packed_values import EXACT_WHOLES, too_long
from streampca.io.contents import EXACT_TYPE, UNNAMED, Contents, Field
from streampca.io.failures import reading
from streampca.kernels.buffers import Array
from streampca.options import OpenOptions, suggest

RISING_ROWS = 20
_LIST_IT = "List it under `labels` if it labels the samples, or under `columns` if it is a feature."
_DROP_IT = (
    "Move it to the index, or drop it, if it labels the samples; convert it to float if it is a "
    "feature."
)
_LABEL_WORDS = {
    *("id", "ids", "uid", "uuid", "guid", "rowid", "key", "idx", "index", "unnamed"),
    *("date", "datetime", "time", "timestamp", "epoch", "datum"),
}
"""A name with one of these words is like a label's."""
_LABEL_NAMES = re.compile(
    r"(\w+ )?year|yr|month|week|day|doy|hour|minute|second|ts|dt|yyyy(mm(dd)?)?|yearmo(da)?"
    r"|row( (no|num|number))?|(created|updated) at|\w*(date|timestamp)|date\w*|unix\w*( \w+)?|\w+id"
)
_ENDING_IN_ID = re.compile(
    r"\w*(acid|lipid|humid|fluid|liquid|solid|grid|valid|oid|mid|arid|paid|bid)"
)


class NoRows(DataError):
    """A table is empty. Among others, it is only a part that got no rows."""


@dataclass(frozen=True)
class Column:
    name: Any
    dtype: np.dtype[Any]
    width: int | None = None
    """The length of a list column."""
    exact_type: str | None = None
    """Arrow's name for the type of a label that is held as Python's numbers."""
    unnamed: bool = False
    """Whether a header left its name empty, as pandas and R do for their index."""

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def features(self) -> list[Any]:
        return (
            [self.name] if self.width is None else [f"{self.name}[{i}]" for i in range(self.width)]
        )


class Table(Protocol):
    """A file of rows in pieces that can be read one by one."""

    @property
    def name(self) -> str: ...

    @property
    def lengths(self) -> tuple[int, ...]: ...

    def read(self, piece: int, columns: Sequence[Column]) -> list[Array]: ...


Head = Callable[[Column, bool], Array | None]
"""Gives a column's first values if they are stored as integers or, when told to, as any numbers."""


def rises(values: Array) -> bool:
    """Whether whole numbers rise strictly for long enough to look like an id or an epoch."""
    whole = len(values) >= RISING_ROWS and values.dtype.kind in "iu"
    return bool(whole and (values[1:] > values[:-1]).all())


def rounding_error(name: Any, where: str, remedy: str = "") -> DataError:
    remedy = remedy or "Make it a label, or convert it to float if it is a feature."
    return DataError(
        f"Column {name!r} of {where} has whole numbers that are too long for float64, like ids. "
        + remedy
    )


def refuse_rounding(values: Array, dtype: np.dtype[Any], name: Any, where: str) -> None:
    """Whole numbers beside floats become floats, which must hold them."""
    if dtype.kind == "f" and too_long(values):
        raise rounding_error(name, where)


def _named_like_a_label(column: Column) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*", "", str(column.name)))
    words = re.findall(r"[^\W\d_]+", spaced.lower()) or [""]
    name = " ".join(words)
    named = set(words) & _LABEL_WORDS or (
        _LABEL_NAMES.fullmatch(name) and not _ENDING_IN_ID.fullmatch(name)
    )
    return column.unnamed or bool(named)


def _refuse_labels(where: str, features: list[Column], head: Head, in_file: bool) -> None:
    """Whole numbers may be ids or dates. As a feature, one would be the first component."""
    remedy = _LIST_IT if in_file else _DROP_IT
    lists = any(column.width for column in features)
    for column in (each for each in features if each.width is None):
        named = in_file and _named_like_a_label(column)
        if (values := head(column, named or (in_file and lists))) is None:
            continue
        values = values[~np.isnan(values)]
        if not len(values) or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
            continue
        if rises(values):
            cause = "rise in every row, like an id or an epoch"
        elif (named or lists) and np.abs(values.astype(float)).max() > EXACT_WHOLES:
            raise rounding_error(column.name, where, remedy)
        elif named:
            cause = "may be ids, dates or times, by its name"
        elif lists:
            cause = "stand beside lists, like ids or classes"
        else:
            continue
        raise DataError(
            f"In {where}, the whole numbers of column {column.name!r} {cause}. {remedy}"
        )


def _find(
    names: Sequence[Any] | None, columns: Sequence[Column], option: str, where: str
) -> list[Column]:
    exact = {str(column.name): column for column in columns}
    loose = {name.casefold(): column for name, column in exact.items()}
    found = []
    for name in map(str, names or ()):
        if (column := exact.get(name) or loose.get(name.strip().casefold())) is None:
            raise OptionError(f"{option}: {where} has no column {name!r}. {suggest(name, exact)}")
        found.append(column)
    return found


def sort_columns(
    where: str,
    columns: Sequence[Column],
    options: OpenOptions,
    head: Head,
    in_file: bool = True,
) -> tuple[list[Column], list[Column]]:
    """The features and the labels. Names raise suspicion only `in_file`: a frame has an index."""
    names = [column.name for column in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{where} has two columns named {twice!r}. Rename one.")
    labels = _find(options.labels, columns, "labels", where)
    features = _find(options.columns, columns, "columns", where)
    if both := [column.name for column in labels if column in features]:
        raise OptionError(f"{both[0]!r} is under both `columns` and `labels`. Choose one.")
    if options.columns is None:
        features = [column for column in columns if column.numeric and column not in labels]
        _refuse_labels(where, features, head, in_file)
    if not features:
        raise DataError(
            f"{where} has no column of numbers among {names[:8]}. Check its separator and header."
        )
    taken = {column.name for column in features}
    return features, [c for c in columns if c in labels or not (c.numeric or c.name in taken)]


class Labels:
    """A table's label columns. They are parsed together, and the last few pieces are kept."""

    def __init__(self, table: Table, columns: list[Column]) -> None:
        self.table, self.columns = table, columns
        self._piece = lru_cache(8)(partial(table.read, columns=columns))

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.table, self.columns)

    def read(self, piece: int, column: Column) -> Array:
        return self._piece(piece)[self.columns.index(column)].copy()


@dataclass(frozen=True, eq=False)
class Columns:
    """Some columns of a table as a matrix or, given `labels`, one of those as a vector."""

    table: Table
    columns: tuple[Column, ...]
    labels: Labels | None = None
    identity: str = field(default_factory=fresh_identity)

    paths = property(lambda self: (self.table.name,))
    label = costly = property(lambda self: self.labels is not None)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{column.dtype for column in self.columns})

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(1 if c.width is None else c.width for c in self.columns)]

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *accumulate(self.table.lengths)]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._edges[-1], self._starts[-1])[: 2 - self.label]

    @property
    def chunks(self) -> tuple[Any, ...]:
        return (tuple(filter(None, self.table.lengths)) or 1, self._starts[-1])[: 2 - self.label]

    def read(self, region: Box) -> Array:
        with reading(self.table.name):
            pieces = overlapping(self._edges, region[0])
            return concatenated([self._piece(piece)[rows, *region[1:]] for piece, rows in pieces])

    def _piece(self, piece: int) -> Array:
        if self.labels:
            return self.labels.read(piece, self.columns[0]).astype(self.dtype, copy=False)
        if len(self.columns) == 1 and self.columns[0].width:
            return self.table.read(piece, self.columns)[0].astype(self.dtype, copy=False)
        rows = self.table.lengths[piece]
        values = np.empty((rows, self._starts[-1]), self.dtype, order="F")
        # A large piece is read a few columns at a time, so that it is never in memory twice.
        step = max(2**24 // max(rows, 1), 1)
        for first in range(0, len(self.columns), step):
            found = self.table.read(piece, self.columns[first : first + step])
            for number, column in enumerate(found, first):
                refuse_rounding(column, self.dtype, self.columns[number].name, self.table.name)
                values[:, self._starts[number] : self._starts[number + 1]] = column.reshape(
                    rows, -1
                )
        return values


def table_contents(table: Table, features: list[Column], labels: list[Column]) -> Contents:
    names = np.array([name for column in features for name in column.features], object)
    coords, shared = {"feature": Field(("feature",), names)}, Labels(table, labels)
    for column in labels:
        name = (
            f"{column.name}_" if column.name in ("feature", "component", UNNAMED) else column.name
        )
        attrs = {EXACT_TYPE: column.exact_type} if column.exact_type else {}
        coords[name] = Field(("sample",), Columns(table, (column,), shared), attrs)
    data = Field(("sample", "feature"), Columns(table, tuple(features)))
    return Contents(table.name, {UNNAMED: data}, coords)
