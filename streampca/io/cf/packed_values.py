"""From stored numbers to values: fills, valid ranges, scales and offsets, as CF defines them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from streampca.engine.grid import Box
from streampca.engine.source import Source
from streampca.errors import DataError
from streampca.io.contents import Field
from streampca.kernels.buffers import Array, dense
from streampca.layout.geography import Attributes

PACKING = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
)
"""Attributes that describe stored numbers, and would misdescribe computed ones."""
EXACT_WHOLES = 2**53
"""float64 holds every whole number up to this one."""
Limits = tuple[float, float]
"""The least and the greatest valid value, each infinite where none is declared."""
_UNLIMITED = (-math.inf, math.inf)
_NO_NUMBERS = np.zeros(0)


def without_packing(attrs: Attributes) -> dict:
    return {name: value for name, value in attrs.items() if name not in PACKING}


def too_long(values: Array) -> bool:
    """Whether these are whole numbers that float64 would round."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return False
    return max(int(values.max(initial=0)), -int(values.min(initial=0))) > EXACT_WHOLES


@dataclass(frozen=True)
class Packing:
    """What the stored numbers of one variable mean."""

    stored: np.dtype
    dtype: np.dtype
    fills: tuple[float, ...]
    limits: Limits
    """In stored units."""
    scale: Array
    offset: Array
    """Each is one number or, as for the bands of an image, broadcasts against the variable."""

    @cached_property
    def _scaled(self) -> bool:
        return bool((self.scale != 1).any() or (self.offset != 0).any())

    def within(self, region: Box) -> Packing:
        if not self.scale.ndim and not self.offset.ndim:
            return self

        def part(factors: Array) -> Array:
            spans = zip(region, factors.shape, strict=False)
            return factors[tuple(span if n > 1 else slice(None) for span, n in spans)]

        return replace(self, scale=part(self.scale), offset=part(self.offset))

    def __call__(self, raw: Array) -> Array:
        """The values, with NaN where they are missing or invalid."""
        raw, (low, high) = raw.astype(self.stored, copy=False), self.limits
        tests = [raw == fill for fill in self.fills]
        tests += [raw < low] if low > -math.inf else []
        tests += [raw > high] if high < math.inf else []
        tests = [absent for absent in tests if absent.any()]
        if too_long(raw) and too_long(np.where(np.any(tests, axis=0), 0, raw) if tests else raw):
            raise DataError(
                "A variable that may have gaps holds whole numbers too long for float64, like ids. "
                "Leave it out with `variable`, or open it with xarray to keep its integers."
            )
        values = raw.astype(self.dtype, copy=False)
        if self._scaled:
            values = values * self.scale + self.offset
        for absent in tests:
            values = np.where(absent, np.nan, values)
        return np.asarray(values)


def _read_unpacked(source: Source, packing: Packing, region: Box) -> Array:
    return packing.within(region)(dense(source.read(region)))


def unpacked_source(source: Source, packing: Packing) -> Source:
    read = partial(_read_unpacked, source, packing)
    return source.derived(read, dtype=packing.dtype, density=1.0)


def _numbers(value: object) -> Array:
    """An attribute as a vector. Some producers write numbers as text, as in "0, 10000"."""
    if value is None:
        return _NO_NUMBERS
    if isinstance(value, str):
        try:
            words = value.strip("[]{}() ").replace(",", " ").split()
            return np.array([int(x) if x.lstrip("-").isdigit() else float(x) for x in words])
        except ValueError:
            return _NO_NUMBERS
    numbers = np.asarray(value).ravel()
    return numbers if numbers.dtype.kind in "iuf" else _NO_NUMBERS


def _stored_type(raw: np.dtype, attrs: Attributes) -> np.dtype:
    """netCDF-3 has no unsigned integers, and OPeNDAP no signed bytes, so `_Unsigned` says."""
    limits = _numbers(attrs.get("valid_range"))
    whole_range = limits.dtype.kind == "i" and len(limits) == 2
    if raw == np.int8 and whole_range and "_Unsigned" not in attrs:
        # The older way to say it of bytes is a range that only unsigned ones have.
        return np.dtype(np.uint8 if limits[0] >= 0 and 127 < limits[1] <= 255 else np.int8)
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower(), raw.kind)
    return np.dtype(f"{kind}{raw.itemsize}") if raw.kind in "iu" else raw.newbyteorder("=")


def _as_stored(number: np.number, raw: np.dtype, stored: np.dtype) -> float:
    """A fill or a limit as the stored values would spell it."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return stored.type(number)
    if raw.kind != stored.kind and _holds(raw, number):
        return np.array(number, raw).astype(stored).item()
    return number.item()


def _holds(dtype: np.dtype, *numbers: float | np.number) -> bool:
    held, given = np.iinfo(dtype), (x for x in numbers if math.isfinite(x))
    return all(held.min <= x <= held.max and x == int(x) for x in given)


def _factors(name: str, attrs: Attributes, shape: tuple[int, ...]) -> Array | None:
    """A scale or an offset: one number, or one for each position along one axis."""
    if name not in attrs:
        return None
    if np.ndim(attrs[name]) == len(shape) > 1:
        return np.asarray(attrs[name])
    if not len(numbers := _numbers(attrs.get(name))):
        return None
    if (numbers == numbers[0]).all():
        return numbers[:1].reshape(())
    if shape.count(len(numbers)) != 1:
        raise DataError(
            f"{name} has {len(numbers)} values for an array of the shape {shape}, so it is not "
            "clear which is for what. Open the array with its own library, and apply them."
        )
    return numbers.reshape([n if n == len(numbers) else 1 for n in shape])


def _packed_limits(declared: Limits, stored: np.dtype, scale: float, offset: float) -> Limits:
    """Limits that are not of the stored type, which producers write in either unit.

    They are in unpacked units, unless only packed ones make sense. Where both readings make
    sense, a value is valid under either, so that none is erased on a guess.
    """
    low, high = sorted((float(limit) - offset) / scale for limit in declared)
    if stored.kind == "f":
        return min(low, declared[0]), max(high, declared[1])
    low, high = np.rint([low, high]).tolist()  # As a value on the limit was rounded.
    held = np.iinfo(stored)
    span = held.max - held.min
    if low > held.max or high < held.min:  # No value could be valid.
        return declared if _holds(stored, *declared) else _UNLIMITED
    # Packing is chosen to use the type: its limits cover at least a tenth of it.
    covered = min(declared[1], held.max) - max(declared[0], held.min)
    if not _holds(stored, *declared) or covered < span / 10:
        return low, high
    overshoot = max(abs(limit) for limit in (low, high, 0) if math.isfinite(limit)) / span
    if overshoot >= 8:
        return declared
    if math.inf in (-declared[0], declared[1]) and overshoot <= 1:
        return low, high
    return min(low, declared[0]), max(high, declared[1])


def _declared_ends(attrs: Attributes) -> tuple[list[str], list[np.number | None]]:
    """The attributes that give a valid range, and its two ends. One that is not given is None."""
    names, ends = ["valid_range"], list(_numbers(attrs.get("valid_range")))
    if len(ends) != 2:
        names = [name for name in ("valid_min", "valid_max") if name in attrs]
        ends = [next(iter(_numbers(attrs.get(name))), None) for name in ("valid_min", "valid_max")]
    return names, [None if end is None or np.isnan(end) else end for end in ends]


def _valid_limits(
    attrs: Attributes, raw: np.dtype, stored: np.dtype, scale: Array, offset: Array
) -> Limits:
    """The valid range in stored units."""
    names, ends = _declared_ends(attrs)
    if not (given := [end for end in ends if end is not None]):
        return _UNLIMITED
    whole, floats = all(end.dtype.kind in "iu" for end in given), stored.kind == "f"

    def spelled(end: np.number | None, endless: float) -> float:
        if end is None:
            return endless
        return _as_stored(end, raw, stored) if whole or floats else float(end)

    low, high = map(spelled, ends, _UNLIMITED)
    packed = bool(np.any(scale != 1) or np.any(offset != 0))
    if whole and floats and not packed:
        # Short integers, or JSON's, are what an earlier packing left on values it no longer holds.
        typed = all(isinstance(attrs[name], np.ndarray | np.generic) for name in names)
        if not typed or given[0].itemsize <= 2:
            return _UNLIMITED
    as_stored = whole and (floats or _holds(stored, low, high))
    as_stored |= floats and given[0].dtype == stored
    if packed and not as_stored:
        if np.ndim(scale) or np.ndim(offset) or scale == 0:
            return _UNLIMITED
        return _packed_limits((min(low, high), max(low, high)), stored, float(scale), float(offset))
    if low > high:  # Only a negative scale can turn them round.
        return (high, low) if np.all(scale < 0) else _UNLIMITED
    return (low, high) if as_stored or not whole else _UNLIMITED


def packing_of(
    attrs: Attributes, raw: np.dtype, shape: tuple[int, ...], nodata: float | None = None
) -> Packing | None:
    """None if the stored numbers are the values. `nodata` is missing besides what is declared."""
    if raw.kind not in "iuf" or (nodata is None and not set(attrs) & set(PACKING)):
        return None
    stored = _stored_type(raw, attrs)
    declared = (x for name in ("_FillValue", "missing_value") for x in _numbers(attrs.get(name)))
    fills = {_as_stored(x, raw, stored) for x in (*declared, *_numbers(nodata)) if not np.isnan(x)}
    own_scale = _factors("scale_factor", attrs, shape)
    own_offset = _factors("add_offset", attrs, shape)
    scale = np.array(1) if own_scale is None else own_scale
    offset = np.array(0) if own_offset is None else own_offset
    limits = _valid_limits(attrs, raw, stored, scale, offset)
    if not fills and limits == _UNLIMITED and (scale == 1).all() and (offset == 0).all():
        return (
            None if stored.kind == raw.kind else Packing(stored, stored, (), limits, scale, offset)
        )
    factors = (each for each in (own_scale, own_offset) if each is not None)
    dtype = np.result_type(stored, np.float32, *factors)
    return Packing(stored, dtype, tuple(fills), limits, scale.astype(dtype), offset.astype(dtype))


def gap_marker(attrs: Attributes, nodata: float | None = None) -> int | None:
    """The whole number that stands for a gap, if the stored numbers are the values themselves."""
    scaled = np.any(attrs.get("scale_factor", 1) != 1) or np.any(attrs.get("add_offset", 0) != 0)
    declared = (nodata, attrs.get("_FillValue"), attrs.get("missing_value"))
    whole = (x for each in declared for x in _numbers(each) if abs(x) <= 2**32 and x == int(x))
    return None if scaled or "_Unsigned" in attrs else next(map(int, whole), None)


def unpacked(field: Field, nodata: float | None = None) -> Field:
    """The field with its packing undone, and without the attributes that described it."""
    values = field.values
    if values.dtype.kind not in "iuf":
        return field
    if packing := packing_of(field.attrs, values.dtype, values.shape, nodata):
        values = unpacked_source(values, packing) if isinstance(values, Source) else packing(values)
    return Field(field.dims, values, without_packing(field.attrs))
