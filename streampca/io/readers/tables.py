"""Tables of any format as (sample, feature): which columns are features, and reading them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Protocol

import numpy as np

from streampca.engine.grid import Box, overlapping
from streampca.engine.source import Source
from streampca.engine.views import concatenated
from streampca.errors import DataError, OptionError
from streampca.io.cf.packed_values import EXACT_WHOLES, too_long
from streampca.io.contents import EXACT_TYPE, Contents, Field
from streampca.io.failures import reading
from streampca.kernels.buffers import Array, runs
from streampca.layout.data import UNNAMED
from streampca.options import IfPresent, OpenOptions, suggest

RISING_ROWS = 20
_MOST_CELLS = 2**24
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
    name: Hashable
    dtype: np.dtype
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
    def features(self) -> list[Hashable]:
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


def rounding_error(name: Hashable, where: str, remedy: str = "") -> DataError:
    remedy = remedy or "Make it a label, or convert it to float if it is a feature."
    return DataError(
        f"Column {name!r} of {where} has whole numbers that are too long for float64, like ids. "
        + remedy
    )


def refuse_rounding(values: Array, dtype: np.dtype, name: Hashable, where: str) -> None:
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
    names: Sequence[Hashable] | None, columns: Sequence[Column], option: str, where: str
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
    features = _find(options.columns, columns, "columns", where)
    others = {str(column.name) for column in columns if column not in features}
    named = [x for x in options.labels or () if not isinstance(x, IfPresent) or x in others]
    labels = _find(named, columns, "labels", where)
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


class _Labels:
    """A table's label columns. They are parsed together, and the last few pieces are kept."""

    def __init__(self, table: Table, columns: list[Column]) -> None:
        self.table, self.columns = table, columns
        self._piece = lru_cache(8)(partial(table.read, columns=columns))

    def __reduce__(self) -> tuple[object, ...]:
        return _Labels, (self.table, self.columns)

    def read(self, piece: int, column: Column) -> Array:
        return self._piece(piece)[self.columns.index(column)].astype(column.dtype)


@dataclass(frozen=True, eq=False)
class _Features:
    """Some columns of a table as a matrix."""

    table: Table
    columns: list[Column]
    dtype: np.dtype

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(1 if c.width is None else c.width for c in self.columns)]

    def piece(self, piece: int) -> Array:
        if len(self.columns) == 1 and self.columns[0].width:
            return self.table.read(piece, self.columns)[0]
        rows = self.table.lengths[piece]
        values = np.empty((rows, self.starts[-1]), self.dtype, order="F")
        # A large piece is read a few columns at a time, so that it is never in memory twice.
        for some in runs(len(self.columns), _MOST_CELLS // max(rows, 1)):
            for number, cells in enumerate(self.table.read(piece, self.columns[some]), some.start):
                refuse_rounding(cells, self.dtype, self.columns[number].name, self.table.name)
                values[:, self.starts[number] : self.starts[number + 1]] = cells.reshape(rows, -1)
        return values


@dataclass(frozen=True, eq=False)
class _Rows:
    """Reads any run of a table's rows from the pieces that hold it."""

    name: str
    edges: list[int]
    piece: Callable[[int], Array]
    dtype: np.dtype

    def read(self, region: Box) -> Array:
        with reading(self.name):
            pieces = overlapping(self.edges, region[0])
            values = concatenated(
                [self.piece(number)[rows, *region[1:]] for number, rows in pieces]
            )
            return values.astype(self.dtype, copy=False)


def table_contents(
    table: Table, features: list[Column], labels: list[Column], seekable: bool = True
) -> Contents:
    edges, pieces = [0, *accumulate(table.lengths)], tuple(filter(None, table.lengths)) or 1

    def source(piece: Callable[[int], Array], dtype: np.dtype, *width: int) -> Source:
        read = _Rows(table.name, edges, piece, dtype).read
        shape, chunks = (edges[-1], *width), (pieces, *width)
        return Source(
            shape, dtype, chunks, read, (table.name,), costly=not width, seekable=seekable
        )

    names = np.array([name for column in features for name in column.features], object)
    coords: dict = {"feature": Field(("feature",), names)}
    shared = _Labels(table, labels)
    for column in labels:
        reserved = column.name in ("feature", "component", UNNAMED)
        attrs = {EXACT_TYPE: column.exact_type} if column.exact_type else {}
        values = source(partial(shared.read, column=column), column.dtype)
        coords[f"{column.name}_" if reserved else column.name] = Field(("sample",), values, attrs)
    matrix = _Features(table, features, np.result_type(*{column.dtype for column in features}))
    data = Field(("sample", "feature"), source(matrix.piece, matrix.dtype, len(names)))
    return Contents(table.name, {UNNAMED: data}, coords)
