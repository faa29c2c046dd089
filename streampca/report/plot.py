"""Pictures of a model and its results. Each function returns a matplotlib `Figure`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.kernels.buffers import Array
from streampca.layout.data import Result
from streampca.models.pca import Model
from streampca.models.projector import component_numbers
from streampca.report.previews import SHOWN, cut_preview, first_array, scores_preview, thinned

_STYLE: Any = {
    "text.parse_math": False,  # Names from files are text, dollar signs included.
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "date.converter": "concise",
    "font.size": 9,
}
styled = matplotlib.rc_context(_STYLE)


def _figure(rows: int, columns: int, height: float = 3.0) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(10, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel().tolist()


def _name(array: xr.DataArray) -> str:
    return f"{array.name} ({array.attrs['units']})" if array.attrs.get("units") else str(array.name)


def _axis(array: xr.DataArray, dim: Hashable) -> tuple[Array, str]:
    """Positions along `dim` that can be drawn, and their name."""
    labels = array[dim]
    if dim not in array.coords:
        dated = [c for c in array.coords.values() if c.dims == (dim,) and c.dtype.kind == "M"]
        labels = dated[0] if dated else labels
    if labels.dtype.kind == "O" and hasattr(labels.values[0], "calendar"):
        return labels.dt.year.values + (labels.dt.dayofyear.values - 1) / 365, "year"
    if labels.dtype.kind not in "iufM":
        return np.arange(labels.size), str(dim)
    return labels.values, _name(labels)


def _map(axes: Axes, array: xr.DataArray, limits: tuple[float, float], colours: str) -> None:
    (y, y_name), (x, x_name) = (_axis(array, dim) for dim in array.dims)
    image = axes.pcolormesh(
        x, y, array.values, vmin=limits[0], vmax=limits[1], cmap=colours, shading="nearest"
    )
    axes.set(xlabel=x_name, ylabel=y_name, facecolor="0.85")
    if array.dims[0] not in array.coords:
        axes.invert_yaxis()
    axes.figure.colorbar(image, ax=axes)


def _limits(values: Array, signed: bool) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    return (-max(-low, high), max(-low, high)) if signed else (low, high)


def _curve(axes: Axes, array: xr.DataArray) -> None:
    array = array if array.ndim else array.expand_dims("feature")
    (dim,) = array.dims
    x, name = _axis(array, dim)
    if array[dim].dtype.kind in "OUT" and name == dim and array.size <= 30:
        axes.bar(x, array.values)
        axes.set_xticks(
            x, [str(label)[:20] for label in array[dim].values], rotation=40, ha="right"
        )
    else:
        axes.plot(x, array.values, linewidth=0.9)
        axes.set_xlabel(name)


def _panels(array: xr.DataArray, titles: list[str]) -> Figure:
    """One map or curve per component."""
    figure, panels = _figure(max(-(-len(titles) // 2), 1), 2)
    for number, (axes, title) in enumerate(zip(panels, titles, strict=False)):
        one = array.isel(component=number)
        if one.ndim == 2:
            _map(axes, one, _limits(one.values, signed=True), "RdBu_r")
        else:
            _curve(axes, one)
            axes.axhline(0, color="0.6", linewidth=0.6)
        axes.set_title(title)
    for axes in panels[len(titles) :]:
        axes.set_visible(False)
    return figure


@styled
def scree(model: Model) -> Figure:
    """Draw each component's variance beside the noise edge, and the cumulative share.

    Parameters
    ----------
    model : Model
        No data is read.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(50, 6))
    >>> model = spca.fit(data, 2)
    >>> figure = spca.plot.scree(model)
    >>> figure.axes[0].get_title()
    'Variance'
    """
    numbers = component_numbers(model.basis)
    figure, (left, right) = _figure(1, 2)
    left.plot(numbers, model.explained_variance, "o-", markersize=3)
    left.axhline(model.noise_edge, color="C3", linestyle="--", linewidth=1, label="noise edge")
    left.set(xlabel="component", ylabel="variance", yscale="log", title="Variance")
    left.yaxis.set_major_formatter("{x:g}")
    left.yaxis.set_minor_formatter("")
    left.legend(frameon=False)
    right.plot(numbers, model.explained_variance_ratio.cumsum(), "o-", markersize=3)
    right.set(xlabel="component", title="Cumulative share", ylim=(None, 1.005))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@styled
def components(model: Model, variable: Hashable | None = None) -> Figure:
    """Draw the first four components as curves, bars or maps. Fields are drawn as their patterns.

    Parameters
    ----------
    model : Model
        No data is read.
    variable : name, optional
        Of a model of several variables, the one to draw. By default, the first.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(50, 6))
    >>> model = spca.fit(data, 2)
    >>> figure = spca.plot.components(model)
    >>> figure.axes[0].get_xlabel()
    'feature'
    """
    shown = model.truncate(min(model.n_components, SHOWN)) if model.n_components else model
    fields = len(model.space.feature_dims) > 1
    array = thinned(
        first_array(shown.patterns if fields else shown.components, variable), "component"
    )
    shares = shown.explained_variance_ratio.values
    return _panels(array, [f"Component {n}: {share:.1%}" for n, share in enumerate(shares, 1)])


@styled
def scores(values: Result) -> Figure:
    """Draw the first four scores as maps, as curves over time, or against each other.

    Parameters
    ----------
    values : array, frame or xarray object
        (samples…, component). Lazy scores are thinned, and then computed.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(50, 6))
    >>> model = spca.fit(data, 2)
    >>> figure = spca.plot.scores(model.transform(data))
    >>> figure.axes[0].get_ylabel()
    'component 2'
    """
    array = scores_preview(values).compute()
    dims, count = [dim for dim in array.dims if dim != "component"], array.sizes["component"]
    if len(dims) != 1 or count < 2 or _axis(array, dims[0])[1] not in ("sample", "dim_0"):
        return _panels(array, [f"Scores of component {n}" for n in range(1, count + 1)])
    figure, panels = _figure(1, min(count - 1, 2), 4)
    for other, axes in enumerate(panels, 1):
        axes.scatter(array.isel(component=0), array.isel(component=other), s=10, alpha=0.6)
        axes.set(xlabel="component 1", ylabel=f"component {other + 1}")
    return figure


@styled
def cuts(before: xr.DataArray, after: xr.DataArray) -> Figure:
    """A map or curve before and after, and the difference."""
    before, after = before.compute(), after.compute()
    residual = before.copy(data=before.values - after.values)
    if before.ndim == 2:
        is_strip = before.shape[1] > 3 * before.shape[0]
        figure, panels = _figure(3, 1, 2.2) if is_strip else _figure(1, 3)
        for axes, array in zip(panels[:2], (before, after), strict=True):
            _map(axes, array, _limits(before.values, signed=False), "viridis")
        _map(panels[2], residual, _limits(residual.values, signed=True), "RdBu_r")
    else:
        figure, panels = _figure(1, 3)
        panels[1].sharey(panels[0])
        for axes, array in zip(panels, (before, after, residual), strict=True):
            _curve(axes, array)
    for axes, title in zip(panels, ("Before", "After", "Residual"), strict=True):
        axes.set_title(title)
    figure.suptitle(before.attrs.get("where", ""))
    return figure


def comparison(model: Model, before: Result, after: Result | None = None) -> Figure:
    """Draw one feature or one sample before and after denoising, and the difference.

    Parameters
    ----------
    model : Model
    before : array, frame or xarray object
        The data. If it is lazy, what the picture needs of it is computed.
    after : array, frame or xarray object, optional
        Shaped like `before`. By default, ``model.denoise(before)``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(50, 6))
    >>> model = spca.fit(data, 2)
    >>> figure = spca.plot.comparison(model, data)
    >>> figure.axes[0].get_title()
    'Before'
    """
    after = model.denoise(before) if after is None else after
    return cuts(cut_preview(model, before), cut_preview(model, after))
