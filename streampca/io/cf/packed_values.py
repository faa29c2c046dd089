"""From stored numbers to values: fills, valid ranges, scales and offsets, as CF defines them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.engine.grid import Box
from streampca.engine.source import Source, fresh_identity, origins
from streampca.errors import DataError
from streampca.io.contents import Field
from streampca.kernels.buffers import Array, dense

PACKING = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
)
"""Attributes that describe stored numbers, and would misdescribe computed ones."""
EXACT_WHOLES = 2**53
"""float64 holds every whole number up to this one."""
Limits = tuple[Any, Any]
"""The least and the greatest valid value, each infinite where none is declared."""
_UNLIMITED = (-math.inf, math.inf)
_NO_NUMBERS = np.zeros(0)


def without_packing(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in attrs.items() if name not in PACKING}


def too_long(values: Array) -> bool:
    """Whether these are whole numbers that float64 would round."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return False
    return max(int(values.max(initial=0)), -int(values.min(initial=0))) > EXACT_WHOLES


@dataclass(frozen=True)
class Packing:
    """What the stored numbers of one variable mean."""

    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    fills: tuple[Any, ...]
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


@dataclass(frozen=True, eq=False)
class Unpacked:
    """A source with its packing undone."""

    source: Source
    packing: Packing
    identity: str = field(default_factory=fresh_identity)

    shape = property(lambda self: self.source.shape)
    dtype = property(lambda self: self.packing.dtype)
    chunks = property(lambda self: self.source.chunks)
    paths = property(lambda self: self.source.paths)
    origins = property(lambda self: origins(self.source))

    def read(self, region: Box) -> Array:
        return self.packing.within(region)(dense(self.source.read(region)))


def _numbers(value: Any) -> Array:
    """An attribute as a vector. Some producers write numbers as text, as in "0, 10000"."""
    if value is None:
        return _NO_NUMBERS
    if isinstance(value, str):
        try:
            words = value.strip("[]{}() ").replace(",", " ").split()
            return np.array([int(x) if x.lstrip("-").isdigit() else float(x) for x in words])
        except ValueError:
            return _NO_NUMBERS
    numbers = np.ravel(value)
    return numbers if numbers.dtype.kind in "iuf" else _NO_NUMBERS


def _stored_type(raw: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    """netCDF-3 has no unsigned integers, and OPeNDAP no signed bytes, so `_Unsigned` says."""
    limits = _numbers(attrs.get("valid_range"))
    if (
        raw == np.int8
        and limits.dtype.kind == "i"
        and len(limits) == 2
        and "_Unsigned" not in attrs
    ):
        # The older way to say it of bytes is a range that only unsigned ones have.
        return np.dtype(np.uint8 if limits[0] >= 0 and 127 < limits[1] <= 255 else np.int8)
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower(), raw.kind)
    return np.dtype(f"{kind}{raw.itemsize}") if raw.kind in "iu" else raw.newbyteorder("=")


def _as_stored(number: Any, raw: np.dtype[Any], stored: np.dtype[Any]) -> Any:
    """A fill or a limit as the stored values would spell it."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return stored.type(number)
    if raw.kind != stored.kind and _holds(raw, number):
        return np.array(number, raw).astype(stored).item()
    return number.item()


def _holds(dtype: np.dtype[Any], *numbers: Any) -> bool:
    held, given = np.iinfo(dtype), (x for x in numbers if math.isfinite(x))
    return all(held.min <= x <= held.max and x == int(x) for x in given)


def _factors(name: str, attrs: Mapping[str, Any], shape: tuple[int, ...]) -> Array | None:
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


def _packed_limits(declared: Limits, stored: np.dtype[Any], scale: float, offset: float) -> Limits:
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


def _valid_limits(
    attrs: Mapping[str, Any], raw: np.dtype[Any], stored: np.dtype[Any], scale: Any, offset: Any
) -> Limits:
    """The valid range in stored units."""
    names = ["valid_range"] if len(_numbers(attrs.get("valid_range"))) == 2 else []
    if names:
        ends = list(_numbers(attrs["valid_range"]))
    else:
        names = [name for name in ("valid_min", "valid_max") if name in attrs]
        ends = [next(iter(_numbers(attrs.get(name))), None) for name in ("valid_min", "valid_max")]
    if not (given := [end for end in ends if end is not None and not np.isnan(end)]):
        return _UNLIMITED
    whole = all(end.dtype.kind in "iu" for end in given)
    low, high = (
        endless
        if end is None or np.isnan(end)
        else _as_stored(end, raw, stored)
        if whole or stored.kind == "f"
        else end.item()
        for end, endless in zip(ends, _UNLIMITED, strict=True)
    )
    packed = bool(np.any(scale != 1) or np.any(offset != 0))
    if whole and stored.kind == "f" and not packed:
        # Short integers, or JSON's, are what an earlier packing left on values it no longer holds.
        typed = all(isinstance(attrs[name], np.ndarray | np.generic) for name in names)
        if not typed or given[0].itemsize <= 2:
            return _UNLIMITED
    as_stored = whole and (stored.kind == "f" or _holds(stored, low, high))
    as_stored |= stored.kind == "f" and given[0].dtype == stored
    if packed and not as_stored:
        if np.ndim(scale) or np.ndim(offset) or scale == 0:
            return _UNLIMITED
        return _packed_limits((min(low, high), max(low, high)), stored, float(scale), float(offset))
    if low > high:  # Only a negative scale can turn them round.
        return (high, low) if np.all(scale < 0) else _UNLIMITED
    return (low, high) if as_stored or not whole else _UNLIMITED


def packing_of(
    attrs: Mapping[str, Any],
    raw: np.dtype[Any],
    shape: tuple[int, ...],
    nodata: float | None = None,
) -> Packing | None:
    """None if the stored numbers are the values. `nodata` is missing besides what is declared."""
    if raw.kind not in "iuf" or (nodata is None and not set(attrs) & set(PACKING)):
        return None
    stored = _stored_type(raw, attrs)
    declared = (x for name in ("_FillValue", "missing_value") for x in _numbers(attrs.get(name)))
    fills = {_as_stored(x, raw, stored) for x in (*declared, *_numbers(nodata)) if not np.isnan(x)}
    scale, offset = given = [_factors(n, attrs, shape) for n in ("scale_factor", "add_offset")]
    scale, offset = (
        np.array(1) if scale is None else scale,
        np.array(0) if offset is None else offset,
    )
    limits = _valid_limits(attrs, raw, stored, scale, offset)
    if not fills and limits == _UNLIMITED and (scale == 1).all() and (offset == 0).all():
        if stored.kind == raw.kind:
            return None
        return Packing(stored, stored, (), limits, scale, offset)
    dtype = np.result_type(stored, np.float32, *(each for each in given if each is not None))
    return Packing(stored, dtype, tuple(fills), limits, scale.astype(dtype), offset.astype(dtype))


def unpacked(field: Field, nodata: float | None = None) -> Field:
    """The field with its packing undone, and without the attributes that described it."""
    values = field.values
    if values.dtype.kind not in "iuf":
        return field
    if packing := packing_of(field.attrs, values.dtype, values.shape, nodata):
        values = packing(values) if field.loaded else Unpacked(values, packing)
    return Field(field.dims, values, without_packing(field.attrs))
