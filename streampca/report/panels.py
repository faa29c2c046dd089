"""One labelled array on one pair of axes: as a map, as points on a map, as bars or as a curve."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from streampca.kernels.buffers import Array
from streampca.layout.geography import is_longitude, latitude_evidence, map_dims

_MOST_BARS = 30
_NARROWEST = 1 / 6
"""A map is stretched to this height over its width, or this width over its height."""


@dataclass(frozen=True)
class Colours:
    name: str
    low: float
    high: float

    @classmethod
    def of(cls, values: Array, signed: bool) -> Colours:
        finite = values[np.isfinite(values)]
        low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
        size = max(-low, high) or np.abs(finite).max(initial=0) or 1
        return cls("RdBu_r", -size, size) if signed else cls("viridis", low, high)


def name_of(array: xr.DataArray) -> str:
    return f"{array.name} ({array.attrs['units']})" if array.attrs.get("units") else str(array.name)


def axis_of(array: xr.DataArray, dim: Hashable) -> tuple[Array, str]:
    """Positions along `dim` that can be drawn, and their name."""
    labels = array[dim]
    if dim not in array.coords:
        along = [each for each in array.coords.values() if each.dims == (dim,)]
        dated = [each for each in along if each.dtype.kind == "M"]
        if not dated:
            return labels.values * array.attrs.get(f"step_{dim}", 1), str(dim)
        labels = dated[0]
    if labels.dtype.kind == "O" and hasattr(labels.values[0], "calendar"):
        return labels.dt.year.values + (labels.dt.dayofyear.values - 1) / 366, "year"
    if labels.dtype.kind not in "iufM":
        return np.arange(labels.size), str(dim)
    if is_longitude(dim, labels.attrs):
        return np.unwrap(labels.values.astype(float), period=360), name_of(labels)
    return labels.values, name_of(labels)


def _longitudes_and_latitudes(array: xr.DataArray) -> tuple[Array, Array] | None:
    """Those of a curved grid or of stations, with the seam where the widest gap is."""
    own = [x for x in array.coords.values() if x.dims and set(x.dims) == set(array.dims)]
    lon = next((x for x in own if is_longitude(x.name, x.attrs)), None)
    lat = next((x for x in own if latitude_evidence(x.name, x.attrs)), None)
    if lon is None or lat is None:
        return None
    x, y = (each.transpose(*array.dims).values.astype(float) for each in (lon, lat))
    if not (np.abs(y) <= 90).all() or not np.isfinite(x).all():
        return None
    around = np.unique(x % 360)
    west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    x = (x % 360 - west) % 360 + west
    if x.ndim == 2:
        x = np.unwrap(np.unwrap(x, period=360, axis=1), period=360, axis=0)
        if max(np.abs(np.diff(x, axis=axis)).max(initial=0) for axis in (0, 1)) > 45:
            return None  # A pole lies within it, so only its own rows and columns show it whole.
    return x, y


@dataclass(frozen=True)
class _Layout:
    """Where the cells of a map lie."""

    array: xr.DataArray
    x: Array
    y: Array
    names: tuple[str, str]
    on_globe: bool
    to_scale: bool
    """Whether a step along one axis is as long as a step along the other."""

    @classmethod
    def of(cls, array: xr.DataArray) -> _Layout | None:
        if places := _longitudes_and_latitudes(array):
            return cls(array, *places, ("longitude", "latitude"), True, True)
        if array.ndim != 2:
            return None
        dims = map_dims(array)
        array = array.transpose(*dims) if dims else array
        (y, y_name), (x, x_name) = (axis_of(array, dim) for dim in array.dims)
        is_image = dims is not None or (x_name, y_name)[::-1] == tuple(map(str, array.dims))
        numbers = x.dtype.kind != "M" and y.dtype.kind != "M"
        on_globe = is_longitude(array.dims[1], array[array.dims[1]].attrs)
        return cls(array, x, y, (x_name, y_name), on_globe, is_image and numbers)

    @property
    def aspect(self) -> float | None:
        """Its height over its width, if it is to scale."""
        if not self.to_scale:
            return None
        height, width = (
            float(np.ptp(each)) * n / max(n - 1, 1) or 1
            for each, n in ((self.y, self.array.shape[0]), (self.x, self.array.shape[-1]))
        )
        return height / width


def aspect_of(array: xr.DataArray) -> float | None:
    """The height over the width that its panel will have. None if any will do."""
    aspect = layout.aspect if (layout := _Layout.of(array)) else None
    return aspect and float(np.clip(aspect, _NARROWEST, 1 / _NARROWEST))


def _degrees_east(value: float, _position: object) -> str:
    east = (value + 180) % 360 - 180
    return f"{abs(east):.6g}°" + ("" if east in (0, -180) else "E" if east > 0 else "W")


def _map(axes: Axes, layout: _Layout, colours: Colours) -> None:
    array, style = layout.array, {"vmin": colours.low, "vmax": colours.high, "cmap": colours.name}
    drawn: ScalarMappable
    if array.ndim == 1:
        size = float(np.clip(20_000 / array.size, 1, 40))
        drawn = axes.scatter(layout.x, layout.y, size, array.values, linewidths=0, **style)  # type: ignore[arg-type]
    else:
        with warnings.catch_warnings(action="ignore"):  # That a curved grid's rows turn back.
            drawn = axes.pcolormesh(layout.x, layout.y, array.values, shading="nearest", **style)  # type: ignore[arg-type]
        if layout.y.ndim == 1 and array.dims[0] not in array.coords:
            axes.invert_yaxis()
    drawn.set_rasterized(True)  # type: ignore[attr-defined]
    axes.set(xlabel=layout.names[0], ylabel=layout.names[1], facecolor="0.85")
    if layout.on_globe:
        axes.set_xlabel("longitude")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 3, 6, 10]))
        axes.xaxis.set_major_formatter(_degrees_east)
    if layout.aspect and layout.aspect != (stretched := aspect_of(array)):
        axes.set_box_aspect(stretched)
    elif layout.aspect:
        axes.set_aspect("equal")
    bar = axes.inset_axes((1.02, 0, 0.03, 1))  # So it is as high as the map, whatever its shape.
    axes.figure.colorbar(drawn, cax=bar, label=array.attrs.get("units", ""))


def _curve(axes: Axes, array: xr.DataArray) -> None:
    (dim,) = array.dims
    x, name = axis_of(array, dim)
    if array[dim].dtype.kind in "OUT" and name == dim and array.size <= _MOST_BARS:
        axes.bar(x, array.values)
        axes.set_xticks(x, [str(each)[:20] for each in array[dim].values], rotation=40, ha="right")
    else:
        axes.plot(x, array.values, linewidth=0.9)
        axes.set_xlabel(name)
    axes.set_ylabel(array.attrs.get("units", ""))


def draw(axes: Axes, array: xr.DataArray, colours: Colours | None = None) -> None:
    """Without `colours`, the values are taken to have a sign."""
    array = array if array.ndim else array.expand_dims("feature")
    if layout := _Layout.of(array):
        _map(axes, layout, colours or Colours.of(array.values, signed=True))
        return
    _curve(axes, array)
    if colours is None:
        axes.axhline(0, color="0.6", linewidth=0.6)
