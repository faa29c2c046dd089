"""How a text table is written, judged from its first lines: dialect, header and column types."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from streampca.engine.progress import log
from streampca.errors import DataError

ABSENT = sorted(
    {
        spell(word)
        for word in ("", "NA", "N/A", "NaN", "null", "none", "#N/A", "<NA>")
        for spell in (str, str.lower, str.upper, str.title)
    }
)
_DIGITS = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
NUMBER = {".": re.compile(_DIGITS.format(r"\.")), ",": re.compile(_DIGITS.format(","))}
_NUMBER_LIKE = re.compile(
    r"[+\-−<>(]?[$€£]?\s?[+-]?[.,]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?\s?[%$€£)]?|[+-]?(?i:inf|infinity)"
)
_DATE_LIKE = re.compile(
    r"\d{1,4}([./-])\w{1,9}\1\d{2,4}\b.*|\d{4}-\d\d"
    r"|\d{1,2} \w{3,9},? \d{4}.*|\w{3,9} \d{1,2},? \d{4}.*"
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_ESCAPED_QUOTE = re.compile(r'\\"(?![,;\t|\n]|$)')
"""At the end of a cell, the backslash may as well be a folder's."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None
    decimal: str
    skip: int
    """Lines before the first row of data."""
    names: tuple[str, ...]
    """An empty name marks a column that only a trailing separator made."""
    indexed: bool = False
    """Whether the header names every column but the first."""


def _fit(text: str, delimiter: str, escape: str | None) -> tuple[bool, float, int]:
    """How well a dialect splits some lines: into columns at all, how evenly, and into how many."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, escapechar=escape)
    try:
        widths = Counter(map(len, reader))
    except csv.Error:
        return False, 0, 0
    width, rows = widths.most_common(1)[0]
    return width > 1, rows / widths.total(), width


def _separators(lines: list[str]) -> tuple[str, str | None]:
    """The delimiter and the escape, judged by the last lines, which are data whatever is above."""
    body = lines[len(lines) // 2 :][-40:] if len(lines) > 3 else lines
    if sum(line.count('"') for line in body) % 2:  # It began within a cell of several lines.
        body = lines
    text = "\n".join(body)
    # Where a semicolon or tab is on every line, commas are decimal marks or text.
    forced = [each for each in ";\t" if all(each in line for line in body)][:1]
    escapes = [None, "\\"] if _ESCAPED_QUOTE.search(text) else [None]
    dialects = [(delimiter, escape) for delimiter in forced or ",;\t|" for escape in escapes[::-1]]
    return max(dialects, key=lambda dialect: _fit(text, *dialect))


def is_numeric(cells: list[str]) -> bool:
    """A few stray words do not make a label of a column: they are errors when it is read."""
    values = [cell for cell in cells if cell not in ABSENT]
    words = {v for v in values if not _NUMBER_LIKE.fullmatch(v) or _DATE_LIKE.fullmatch(v)}
    return sum(value not in words for value in values) >= len(words)


def _decimal(columns: list[list[str]], delimiter: str, name: str) -> str:
    cells = [cell for column in columns if is_numeric(column) for cell in column]
    marked = {m: [c for c in cells if m in c and NUMBER[m].fullmatch(c)] for m in ".,"}
    if len(marked[","]) <= len(marked["."]):
        return "."
    if delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for cell in marked[","]):
        raise DataError(
            f"In {name}, the comma of {marked[','][0]!r} may mark decimals or thousands. "
            "Save the numbers without thousands separators and with a decimal point."
        )
    return ","


def _stands_out(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row of numbers is unlike those below, as wavelengths, years or 0, 1, 2 would be."""
    rows = pd.DataFrame([cells, *below]).replace(",", ".", regex=True)
    table = rows.apply(pd.to_numeric, errors="coerce")
    table = table.loc[:, table.iloc[0].notna()]
    (first, others), steps = (table.iloc[0], table.iloc[1:]), np.diff(table.to_numpy(float))
    if not len(first) or not first.is_unique:  # Names differ from each other.
        return False
    span = others.max() - others.min()
    outside = (first > others.max() + span) | (first < others.min() - span)
    ordered = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    if outside.mean() > 0.5 and len(below) >= (5 if ordered[0] else 20):
        return True
    if not ordered[0]:
        return False
    whole = all(re.fullmatch(r"\d+", cell) for cell in cells) and len(cells) > 1
    years = (
        whole
        and first.between(1800, 2200).all()
        and others.stack().between(1800, 2200).mean() < 0.5
    )
    counted = years or (whole and (others % 1 > 0).to_numpy().mean() > 0.5)
    even = np.isclose(steps, steps[:, :1]).all(axis=1) & (len(first) > 2)
    rare = (even[0] and even[1:].mean() < 0.2) or (len(first) > 4 and ordered[1:].mean() < 0.2)
    return bool(counted or rare)


def _spelled_apart(cells: list[str], below: list[list[str]]) -> bool:
    """Whether these numbers rise, and lack the one fixed format that all rows below have."""

    def spelling(cell: str) -> str:
        return re.sub(r"\d", "0", re.sub(r"^[+-]?\d*|(?<=[eE])[+-]?\d+", "", cell))

    written = [cell for row in below for cell in row if cell not in ABSENT]
    formats = set(map(spelling, written))
    padded = any(re.search(r"[.,]\d+0$|[eE]", cell) for cell in written)
    steps = np.diff(pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce"))
    rising = len(steps) > 1 and bool((steps > 0).all())
    return rising and len(formats) == 1 and padded and not formats & set(map(spelling, cells))


def _is_header(row: list[str], below: list[list[str]], name: str) -> bool:
    """A row is a header only if it cannot be a sample. One that may be either is asked about."""
    columns = [list(column) for column in zip(*below, strict=False)]
    numeric = [i for i, cells in enumerate(columns) if is_numeric(cells) and any(cells)]
    words = [i for i in numeric if not is_numeric([row[i]])]
    numbers = [i for i in numeric if i not in words and row[i] not in ABSENT]
    # Above dates, only a header has a word, and only a sample has a date.
    dated = [row[i] for i, cells in enumerate(columns) if all(map(_DATE_LIKE.fullmatch, cells))]
    if not numeric or any(cell not in ABSENT and not re.search(r"\d", cell) for cell in dated):
        return True
    if len(words) > len(numbers) and not any(map(_DATE_LIKE.fullmatch, dated)):
        return True
    cells, others = [row[i] for i in numbers], [[line[i] for i in numbers] for line in below]
    odd = _stands_out(cells, others)
    # pandas leaves its index unnamed.
    if odd and (words or (not row[0] and all(columns[0])) or _spelled_apart(cells, others)):
        return True
    if odd or words:
        cause = "its numbers are unlike those below" if odd else f"it holds {row[words[0]]!r}"
        raise DataError(
            f"The first row of {name} may be a header or a sample: {cause}. Say which with "
            "header=True or header=False."
        )
    return False


def _refuse_lost_samples(titles: list[list[str]], name: str) -> None:
    """Above a table without a header, a row of numbers is no title."""
    for row in titles:
        cells = [cell for cell in row if cell]
        if 2 * sum(is_numeric([cell]) for cell in cells) >= len(cells) and row[0][:1] != "#":
            raise DataError(
                f"{name} begins with a row of numbers that is not as wide as the others: "
                f"{', '.join(cells)[:60]!r}. Mend or remove it."
            )


def _is_title(row: list[str], below: list[str], width: int, filled: int) -> bool:
    """Too short or too empty for a header, or text with the real header still below it."""
    wordy = not any(cell and is_numeric([cell]) for cell in (*row, *below))
    cells = sum(map(bool, row))
    sparse = cells < (2 if filled > 2 else filled) and not is_numeric([max(row)])
    emptier = len(below) == width and cells < sum(map(bool, below))
    commented = row[0].startswith("#")
    return (
        len(row) != width or (sparse and filled > 2) or (wordy and (sparse or emptier or commented))
    )


def _names_above(above: list[str], rows: list[list[str]], name: str) -> list[str]:
    """Names for a table whose rows are as wide as no header."""
    width = len(rows[0])
    if len(above) == width - 1 > 1 and not any(is_numeric([cell]) for cell in above):
        return ["", *above] if any(row[-1] for row in rows) else [*above, ""]  # As R writes.
    if len(above) > width and all(above):
        raise DataError(
            f"The header of {name} has {len(above)} names for {width} columns. Mend it."
        )
    return [""] * width


def sniff(text: str, name: str, header: bool | None) -> tuple[Dialect, list[list[str]]]:
    """The dialect, and the first cells of each column."""
    lines = [line for line in re.split(r"\r\n|\r|\n", text) if line.strip(' \t,;|"')]
    if not lines:
        raise DataError(f"{name} is empty.")
    delimiter, escape = _separators(lines)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, escapechar=escape)
    numbered = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    ends = {line: row for line, row in numbered if any(row)}
    rows = list(ends.values())
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = sum(any(row[i] for row in rows if len(row) == width) for i in range(width))
    pairs = enumerate(zip(rows, [*rows[1:], []], strict=True))
    top = next((at for at, pair in pairs if not _is_title(*pair, width, filled)), 0)

    names, below = rows[top], [row for row in rows[top + 1 :] if len(row) == width]
    if not (_is_header(names, below[:200], name) if header is None else header):
        _refuse_lost_samples(rows[:top], name)
        below, top = [names, *below], top - 1
        names = _names_above(rows[top] if top >= 0 else [], below, name)
    columns = [list(column) for column in zip(*below, strict=True)] or [[] for _ in names]
    indexed = not names[0] and any(names)
    names = [n or (f"column{i}" if any(columns[i]) else "") for i, n in enumerate(names)]
    decimal, skip = _decimal(columns, delimiter, name), [0, *ends][top + 1]
    return Dialect(delimiter, escape, decimal, skip, tuple(names), indexed), columns


def date_format(cells: list[str], where: str) -> str | None:
    """The one format that reads all of `cells` as dates, if there is one."""
    values = [cell for cell in cells if cell not in ABSENT]
    if not values or not all(map(_DATE_LIKE.fullmatch, values)):
        return None
    formats: list[str | None] = ["ISO8601"]
    if not re.match(r"\d{4}-", values[0]):
        with warnings.catch_warnings(action="ignore"):
            guess = pd.tseries.api.guess_datetime_format
            formats = [
                guess(values[0], dayfirst=first and not values[0][:4].isdigit())
                for first in (False, True)
            ]
    readings = {
        f: pd.to_datetime(values, format=f, errors="coerce", utc=True) for f in formats if f
    }
    fitting = [f for f, dates in readings.items() if dates.notna().all()]
    if len(fitting) > 1 and not np.array_equal(*(readings[f] for f in fitting)):
        if "." in values[0][:3]:  # Dates with points put the day first.
            return fitting[1]
        log.warning("%s stays text: in %r the day or the month may come first.", where, values[0])
        return None
    return fitting[0] if fitting else None
