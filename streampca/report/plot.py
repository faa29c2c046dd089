"""Pictures of a model and its results. Each function returns a matplotlib `Figure`."""

from __future__ import annotations

import io
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.errors import OptionError
from streampca.io.containers import wrap
from streampca.layout.data import UNNAMED, Labelled, Result, only_array
from streampca.layout.domains import conformed
from streampca.models.coupled import Coupled
from streampca.models.load import model_from
from streampca.models.modes import Modes
from streampca.models.pca import Model
from streampca.models.rotation import Rotation
from streampca.options import suggest
from streampca.report.panels import Colours, aspect_of, axis_of, draw
from streampca.report.previews import cut_preview, scores_preview, thinned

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


_WIDTH, _HEIGHT = 10.0, 3.0
"""Inches: of a figure, and of a row of curves."""
_USUAL_COUNT = 12
_ALIKE = 30
"""Columns whose deviations differ more than this do not share an axis in their own units."""
_Panel = tuple[str, xr.DataArray]
"""With its title."""


@styled
def as_bytes(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """The file that the figure makes, such as a "png"."""
    with warnings.catch_warnings(action="ignore"):  # Such as a glyph that the font lacks.
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi)
    return buffer.getvalue()


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _grid(figure: Figure | SubFigure, rows: int, columns: int) -> Sequence[Axes]:
    return figure.subplots(rows, columns, squeeze=False).ravel().tolist()


def _arranged(panels: Sequence[_Panel], columns: int | None = None) -> tuple[int, int, float]:
    """Rows, columns and the height in inches that suit the panels' shapes."""
    aspects = [aspect for _, array in panels if (aspect := aspect_of(array))]
    aspect = max(aspects, default=0.55)
    usual = 1 if aspect < 0.3 else 2 if aspect < 0.9 or len(panels) == 4 else 3
    columns = columns or max(min(usual, len(panels)), 1)
    rows = max(-(-len(panels) // columns), 1)
    row = min((_WIDTH / columns - 1.6) * aspect, 4.5) + 0.9 if aspects else _HEIGHT
    return rows, columns, rows * max(row, _HEIGHT * (len(aspects) < len(panels)))


def _fill(figure: Figure | SubFigure, panels: Sequence[_Panel], rows: int, columns: int) -> None:
    grid = _grid(figure, rows, columns)
    for axes, (title, array) in zip(grid, panels, strict=False):
        draw(axes, array)
        axes.set_title(", ".join(filter(None, [title, array.attrs.get("where")])))
    for axes in grid[len(panels) :]:
        axes.set_visible(False)


def _drawn(panels: Sequence[_Panel], columns: int | None = None) -> Figure:
    rows, columns, height = _arranged(panels, columns)
    _fill(figure := _figure(height), panels, rows, columns)
    return figure


def _modes(model: Model | Rotation) -> Modes:
    if isinstance(model, Coupled):
        raise OptionError("Coupled patterns have no spectrum of their own. Use plot.components.")
    return model.modes if isinstance(model, Rotation) else model_from(model).modes


def _scree(figure: Figure | SubFigure, modes: Modes, n_effective: float | None) -> None:
    values, errors, k = modes.spectrum, modes.errors(n_effective), len(modes.shares)
    numbers, (left, right) = np.arange(1, len(values) + 1), _grid(figure, 1, 2)
    cumulative, real = (
        values.cumsum() / modes.total_variance,
        values > 1e-12 * values.max(initial=0),
    )
    for label, colour, some in ("kept", "C0", numbers <= k), ("discarded", "0.55", numbers > k):
        if (some := some & real).any():
            # The axis is logarithmic, so a bar cannot reach down to 0.
            bars = np.minimum(errors, 0.9 * values)[some], errors[some]
            style = {"color": colour, "markersize": 3, "capsize": 2, "label": label}
            left.errorbar(numbers[some], values[some], bars, fmt="o", **style)  # type: ignore[arg-type]
            right.plot(numbers[some], cumulative[some], "o-", color=colour, markersize=3)
    if modes.noise_edge > 1e-3 * values[real].min(initial=np.inf) or not real.any():
        left.axhline(modes.noise_edge, color="C3", linestyle="--", linewidth=1, label="noise edge")
    title = "Variance before rotation" if modes.rotation else "Variance"
    left.set(xlabel="component", ylabel="variance", yscale="log", title=title)
    left.yaxis.set_major_formatter("{x:g}")
    narrow = np.ptp(np.log10(left.get_ylim())) < 1.5
    left.yaxis.set_minor_formatter(lambda y, _: f"{y:g}" if narrow and f"{y:e}"[0] in "25" else "")
    left.legend(frameon=False)
    right.set(xlabel="component", title="Cumulative share", ylim=(None, 1.005))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _by_variable(patterns: Labelled, side: str = "") -> list[tuple[str, xr.DataArray]]:
    """Each with its name. Variables that are one feature each make one array."""
    if isinstance(patterns, xr.DataArray):
        name = "" if patterns.name in (UNNAMED, None) else str(patterns.name)
        return [(name or side, patterns)]
    if all(array.ndim == 1 for array in patterns.data_vars.values()):
        return [(side, patterns.to_dataarray("feature").drop_attrs())]
    return [(str(name), array) for name, array in patterns.data_vars.items()]


def _to_draw(modes: Modes) -> Labelled:
    """The patterns; but for a table's scaled columns of unlike sizes, their correlations."""
    basis, sizes = modes.projector.basis, modes.deviation[modes.deviation > 0]
    is_table = modes.projector.space.feature_dims in ((), ("feature",))
    scaled = np.ptp(basis.factor[basis.present]) > 0
    if is_table and scaled and modes.is_centred and sizes.max() > _ALIKE * sizes.min():
        found = modes.correlations
        found = found.to_dataarray("feature") if isinstance(found, xr.Dataset) else found
        return found.assign_attrs(units="correlation with the score")
    return modes.patterns


def _pattern_panels(
    model: Model | Rotation | Coupled, variable: Hashable | None, count: int | None
) -> tuple[list[_Panel], int | None]:
    """With the columns that they should have, if there are several variables."""
    if isinstance(model, Coupled):
        arrays = [each for pair in map(_by_variable, model.patterns, "xy") for each in pair]
        titles = [f"Pair {n}: r = {r:.2f}" for n, r in enumerate(model.correlations.values, 1)]
    else:
        modes = _modes(model)
        arrays, kind = _by_variable(_to_draw(modes)), modes.rotation or "component"
        titles = [f"{kind.capitalize()} {n}: {x:.1%}" for n, x in enumerate(modes.shares, 1)]
    if variable is not None:
        names = [name for name, _ in arrays]
        if not (arrays := [each for each in arrays if each[0] == str(variable)]):
            raise OptionError(f"The model has no variable {variable!r}. {suggest(variable, names)}")
    thin = [(name, thinned(array, "component")) for name, array in arrays]
    panels = [
        (f"{title} ({name})" if name else title, array.isel(component=number))
        for number, title in enumerate(titles[: count or _USUAL_COUNT])
        for name, array in thin
    ]
    return panels, len(thin) if 1 < len(thin) <= 3 else None


@styled
def scree(model: Model | Rotation, n_effective: float | None = None) -> Figure:
    """Draw the variances with their errors, on past the last component, and the cumulative share.

    Parameters
    ----------
    model : Model or Rotation
        No data is read.
    n_effective : float, optional
        As for `Model.variance_error`.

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
    _scree(figure := _figure(_HEIGHT), _modes(model), n_effective)
    return figure


@styled
def components(
    model: Model | Rotation | Coupled,
    variable: Hashable | None = None,
    n_components: int | None = None,
) -> Figure:
    """Draw the patterns, in the data's units, as maps, curves or bars.

    Scaled columns of a table that differ 30-fold in size are drawn as their correlations.

    Parameters
    ----------
    model : Model, Rotation or Coupled
        No data is read.
    variable : name, optional
        Of several variables, the one to draw. By default, all.
    n_components : int, optional
        How many to draw. By default, up to 12.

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
    return _drawn(*_pattern_panels(model, variable, n_components))


@styled
def summary(
    model: Model | Rotation, n_effective: float | None = None, n_components: int | None = None
) -> Figure:
    """Draw `scree` above `components`, as one figure.

    Parameters
    ----------
    model, n_effective
        As for `scree`.
    n_components
        As for `components`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(50, 6))
    >>> len(spca.plot.summary(spca.fit(data, 2).rotate()).axes)
    4
    """
    panels, columns = _pattern_panels(model, None, n_components)
    rows, columns, height = _arranged(panels, columns)
    figure = _figure(_HEIGHT + height)
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[_HEIGHT, height]).ravel()
    _scree(top, _modes(model), n_effective)
    _fill(bottom, panels, rows, columns)
    return figure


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
    if isinstance(values, tuple):
        raise OptionError("Draw the scores of one side at a time.")
    array = scores_preview(values).compute()
    dims, count = [dim for dim in array.dims if dim != "component"], array.sizes["component"]
    if len(dims) != 1 or count < 2 or axis_of(array, dims[0])[1] not in ("sample", "dim_0"):
        return _drawn(
            [(f"Scores of component {n + 1}", array.isel(component=n)) for n in range(count)]
        )
    panels = _grid(figure := _figure(4), 1, min(count - 1, 2))
    for other, axes in enumerate(panels, 1):
        axes.scatter(array.isel(component=0), array.isel(component=other), s=10, alpha=0.6)
        axes.set(xlabel="component 1", ylabel=f"component {other + 1}")
    return figure


@styled
def cuts(before: xr.DataArray, after: xr.DataArray) -> Figure:
    """A map or curve before and after, and the difference."""
    before, after = before.compute(), after.compute()
    residual = before.copy(data=before.values - after.values)
    titled = list(zip(("Before", "After", "Residual"), (before, after, residual), strict=True))
    rows, columns, height = _arranged(titled, 1 if (aspect_of(before) or 1) < 0.3 else 3)
    grid, colours = (
        _grid(figure := _figure(height), rows, columns),
        Colours.of(before.values, False),
    )
    if before.ndim < 2:
        grid[1].sharey(grid[0])
    for axes, (title, array) in zip(grid, titled, strict=True):
        draw(axes, array, None if array is residual else colours)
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
    model = model_from(model)
    if isinstance(before, xr.DataArray | xr.Dataset):
        cut = conformed(wrap(before), model.space).dataset
        before = cut if isinstance(before, xr.Dataset) else only_array(cut)
    after = model.denoise(before) if after is None else after
    return cuts(cut_preview(model, before), cut_preview(model, after))
