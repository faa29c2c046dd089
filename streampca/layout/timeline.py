"""The coordinate that a trend runs along, as numbers that keep its real spacing."""

from __future__ import annotations

from dataclasses import dataclass

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.layout.data import ROWS
from streampca.layout.geography import holds_dates, is_time
from streampca.layout.space import Space, coordinate, same_units

YEARS = "year"
"""The units of a timeline of dates."""
_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_GREGORIAN = 365.2425
"""Days in the mean year of each calendar, so that a trend carries over from one to another."""


def _labels(name: str, dataset: xr.Dataset, space: Space) -> xr.Variable:
    labels = coordinate(dataset, name, "detrend").variable.compute()
    if not set(labels.dims) <= set(space.sample_dims):
        raise OptionError(
            f"detrend={name!r} must vary along the samples alone, not along {labels.dims}."
        )
    values, rows = labels.values, dataset.encoding.get(ROWS, ())
    if name not in dataset.variables and values.shape == (len(rows),):
        values = np.asarray(rows)
    if np.any(pd.isna(values)) or (values.dtype.kind == "f" and np.isinf(values).any()):
        raise DataError(f"detrend={name!r}: some samples have no {name}. Drop or label them.")
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values.ravel()).startswith("date"):
        in_utc = pd.to_datetime(values.ravel(), utc=True).tz_localize(None)
        values = in_utc.to_numpy().reshape(values.shape)
    if values.dtype.kind == "m":
        return xr.Variable(labels.dims, values / np.timedelta64(1, "D"), {"units": "day"})
    if values.dtype.kind not in "iuf" and not holds_dates(values):
        raise OptionError(f"detrend: {name!r} holds neither dates nor numbers. Convert it first.")
    return xr.Variable(labels.dims, values, labels.attrs)


def _years_since(year: int, dates: Array) -> Array:
    if dates.dtype.kind == "M":
        elapsed = dates.astype("M8[us]") - np.datetime64(year - 1970, "Y")
        return elapsed / np.timedelta64(1, "D") / _GREGORIAN
    calendar = dates.flat[0].calendar
    days = cftime.date2num(dates, f"days since {year:04d}-01-01", calendar)
    return np.asarray(days, np.float64) / _DAYS.get(calendar, _GREGORIAN)


def _only_time(dataset: xr.Dataset, space: Space) -> str:
    """What `detrend=True` stands for."""
    along = {name: x for name, x in space.sample_coords(dataset).items() if x.dims}
    names = [
        name for name, x in along.items() if is_time(x) and set(x.dims) <= {*space.sample_dims}
    ]
    indexes = [name for name in space.sample_dims if name in along]
    names = [name for name in names if name in indexes] or names or indexes
    names = names or [
        *space.sample_dims,
        *along,
    ]  # Rows count only where nothing else may be meant.
    if len(names) > 1:
        raise OptionError(f"detrend: name the coordinate that the trend runs along, of {names}.")
    return str(names[0])


@dataclass(frozen=True)
class Timeline:
    name: str
    origin: float
    """The label that counts as 0. For dates, the year on whose first day that is."""
    dated: bool
    units: str
    span: float = 0.0
    """The scatter of the fit's times, which tells how well it knows the slopes. 0 if unknown."""

    @classmethod
    def of(cls, given: str | bool, dataset: xr.Dataset, space: Space) -> Timeline:
        name = given if isinstance(given, str) else _only_time(dataset, space)
        labels = _labels(name, dataset, space)
        first = labels.values.ravel()[:1]
        if not holds_dates(first):
            return cls(name, first.sum().item(), False, str(labels.attrs.get("units", "")))
        years = xr.DataArray(first).dt.year.values
        return cls(name, int(years.max(initial=1)), True, YEARS)

    def times(self, dataset: xr.Dataset, space: Space) -> xr.Variable:
        """Along those sample dimensions on which they depend."""
        labels = _labels(self.name, dataset, space)
        values, units = labels.values, labels.attrs.get("units")
        if not values.size:
            return xr.Variable(labels.dims, np.zeros(values.shape))
        if holds_dates(values) and self.dated:
            return xr.Variable(labels.dims, _years_since(int(self.origin), values))
        if holds_dates(values) or self.dated or not same_units(units, self.units):
            kind = "dates" if self.dated else self.units or "numbers"
            raise DataError(f"The trend was fitted with {self.name!r} in {kind}. Convert to those.")
        whole = values.dtype.kind in "iu"  # Long whole numbers would lose digits as floats.
        elapsed = values.astype(np.int64 if whole else np.float64) - self.origin
        return xr.Variable(labels.dims, elapsed.astype(np.float64))
