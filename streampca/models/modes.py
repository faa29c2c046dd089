"""`Modes`: components as tables and pictures show them, whether they are rotated or not."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.kernels.buffers import Array
from streampca.layout.data import Labelled
from streampca.models.projector import Projector
from streampca.options import ErrorOptions, parse

_SHOWN_ROWS = 12
_DESCRIBED = {
    "patterns": "pattern, per standard deviation of the score",
    "mean": "mean",
    "std": "standard deviation",
    "components": "component, of length 1 after scaling and weighting",
    "correlations": "correlation with the score",
    "trend": "linear trend",
}


def by_component(values: Array, name: str, dim: str = "component") -> xr.DataArray:
    values = values.copy()
    values.flags.writeable = False
    return xr.DataArray(values, {dim: np.arange(1, len(values) + 1)}, [dim], name)


def as_variables(name: str, labelled: Labelled, what: str) -> dict[Hashable, xr.DataArray]:
    """For a file. A valid range or a standard name would not hold for these values."""
    if isinstance(labelled, xr.DataArray):
        arrays = {name: labelled}
    else:
        arrays = {f"{each}_{name}": array for each, array in labelled.data_vars.items()}
    found: dict[Hashable, xr.DataArray] = {}
    for key, array in arrays.items():
        found[key] = array.copy(deep=False)
        kept = {
            each: array.attrs[each] for each in ("units", "grid_mapping") if each in array.attrs
        }
        found[key].attrs = {"long_name": what, **kept}
    return found


@dataclass(frozen=True)
class Modes:
    projector: Projector
    """Its basis has the components, each of length 1, and their variances."""
    deviation: Array
    total_variance: float
    samples: float
    spectrum: Array
    """The eigenvalues that were kept, and some that follow."""
    noise_edge: float
    rotation: str = ""
    among: Array | None = None
    """(k, k) the correlations of the scores, if they have any."""

    @property
    def shares(self) -> Array:
        return self.projector.basis.variance / self.total_variance

    @property
    def is_centred(self) -> bool:
        basis = self.projector.basis
        about_mean = float(np.sum((self.deviation * basis.factor) ** 2))
        return bool(basis.means.any()) or self.total_variance < about_mean * (1 + 1e-6)

    @property
    def _loadings(self) -> Array:
        return self.projector.basis.vectors * np.sqrt(self.projector.basis.variance)[:, None]

    @property
    def mean(self) -> Labelled:
        means, grouping = self.projector.basis.means, self.projector.grouping
        if grouping:
            return self.projector.by_feature(means, grouping.lead)
        return self.projector.by_feature(means[0])

    @property
    def trend(self) -> Labelled | None:
        slope, timeline = self.projector.basis.slope, self.projector.timeline
        if slope is None or timeline is None:
            return None
        found = self.projector.by_feature(slope, units=False)
        for part in self.projector.space.parts:
            array = found[part.name] if isinstance(found, xr.Dataset) else found
            step = timeline.units or f"step of {timeline.name}"
            array.attrs["units"] = f"{part.attrs.get('units') or 1}/{step}"
        return found

    @property
    def components(self) -> Labelled:
        return self.projector.by_component(self.projector.basis.vectors, units=False)

    @property
    def patterns(self) -> Labelled:
        return self.projector.by_component(self._loadings * self.projector.basis.unit)

    @property
    def correlations(self) -> Labelled:
        if not self.is_centred:
            raise OptionError("Correlations need a centred fit. Leave out center=False.")
        covariances = self._loadings if self.among is None else np.dot(self.among, self._loadings)
        size = self.deviation * self.projector.basis.factor
        values = np.clip(covariances / np.where(size > 0, size, np.nan), -1, 1)
        return self.projector.by_component(values, units=False)

    def errors(self, n_effective: float | None) -> Array:
        """Of the `spectrum` (North, Bell, Cahalan and Moeng 1982)."""
        given = parse(ErrorOptions, {"n_effective": n_effective}).n_effective
        return self.spectrum * np.sqrt(2 / (given or self.samples))

    def table(self) -> list[str]:
        """Lines for people."""
        variances, shares = self.projector.basis.variance, self.shares
        rows = [
            f"{place + 1:>9}  {variances[place]:>11.6g}  {shares[place]:>7.2%}  {total:>10.2%}"
            for place, total in enumerate(shares.cumsum())
        ]
        if len(rows) > _SHOWN_ROWS:
            rows = [*rows[: _SHOWN_ROWS - 2], f"{'…':>9}", rows[-1]]
        return ["component     variance    share  cumulative", *rows]

    def to_dataset(self, n_effective: float | None) -> xr.Dataset:
        maps = {
            "patterns": self.patterns,
            "components": self.components,
            "correlations": self.correlations if self.is_centred else None,
            "mean": self.mean,
            "std": self.projector.by_feature(self.deviation),
            "trend": self.trend,
        }
        variables: dict[Hashable, xr.DataArray] = {}
        for name, labelled in maps.items():
            if labelled is not None:
                variables |= as_variables(name, labelled, _DESCRIBED[name])
        variance, errors = self.projector.basis.variance, self.errors(n_effective)
        figures = [
            by_component(variance, "explained_variance"),
            by_component(self.shares, "explained_variance_ratio"),
            *([] if self.rotation else [by_component(errors[: len(variance)], "variance_error")]),
            by_component(self.spectrum, "spectrum", "eigenvalue"),
            by_component(errors, "spectrum_error", "eigenvalue"),
        ]
        attrs = {"total_variance": self.total_variance, "n_effective": n_effective or self.samples}
        rotation = {"rotation": self.rotation} if self.rotation else {}
        return xr.Dataset(variables | {x.name: x for x in figures}, attrs=attrs | rotation)
