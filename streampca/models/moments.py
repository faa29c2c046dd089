"""`Moments`: what one pass learns about some data, in a form that merges."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from streampca.errors import DataError
from streampca.kernels.buffers import Array
from streampca.kernels.sums import BadValue, Sums, merge, regroup, take
from streampca.layout.alignment import Places, align
from streampca.layout.space import Space
from streampca.models.store import Saved
from streampca.models.training import Grouping
from streampca.options import Missing
from streampca.solvers.problem import variance


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Count, mean and covariance in float64. Made by `moments`; `a + b` and `sum` merge them.

    Examples
    --------
    >>> import streampca as spca
    >>> both = spca.moments([[8, 6], [-3, 4]]) + spca.moments([[-8, -6], [3, -4]])
    >>> spca.fit(both).explained_variance_ratio.values.round(6)
    array([0.8, 0.2])
    """

    sums: Sums
    space: Space
    grouping: Grouping | None
    missing: Missing
    resolution: float
    made: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()

    @property
    def count(self) -> float:
        """The number of samples, or their total weight."""
        return int(total) if (total := self.sums.total).is_integer() else total

    def _present(self, values: Array | float) -> Array:
        return np.where(self.sums.present, values, np.nan)

    @property
    def mean(self) -> Any:
        means = self._present(self.sums.shift + self.sums.offset)
        return (
            self.space.label(means, self.grouping.lead)
            if self.grouping
            else self.space.label(means[0])
        )

    @property
    def std(self) -> Any:
        return self.space.label(
            self._present(np.sqrt(variance(self.sums)) if self.count > 1 else np.nan)
        )

    @property
    def covariance(self) -> xr.DataArray:
        """(m, m), divided by n − 1. Features of several dimensions are flattened in C order."""
        values = self._present(self._present(self.sums.scatter).T) / (
            self.count - 1 if self.count > 1 else np.nan
        )
        values.flags.writeable = False
        simple = len(self.space.parts) == len(self.space.feature_dims) == 1
        dim = self.space.feature_dims[0] if simple else "feature"
        dims = (dim, f"{dim}_2")
        labels = (
            dict.fromkeys(dims, self.space.coords[dim].values)
            if simple and dim in self.space.coords
            else {}
        )
        return xr.DataArray(values, labels, dims, "covariance")

    def __add__(self, other: Any) -> Moments:
        if isinstance(other, int) and other == 0:  # Where `sum` starts.
            return self
        if not isinstance(other, Moments):
            return NotImplemented
        names = [each.grouping and each.grouping.name for each in (self, other)]
        if names[0] != names[1] or self.missing != other.missing:
            raise DataError(
                "Moments merge only if they were made with the same `center` and `missing`."
            )
        example = other.space.label(np.zeros(other.space.size))
        example = example if other.space.several else example.to_dataset(name="data")
        order = align(example, self.space, other.space.several, plain=False).order
        a, b, grouping = (
            self.sums,
            other.sums if order is None else take(other.sums, np.argsort(order)),
            None,
        )
        if self.grouping and other.grouping:
            grouping = replace(
                self.grouping, labels=np.union1d(self.grouping.labels, other.grouping.labels)
            )
            a, b = (
                regroup(sums, np.searchsorted(grouping.labels, own.labels), len(grouping.labels))
                for sums, own in ((a, self.grouping), (b, other.grouping))
            )
        try:
            sums = merge(a, b, self.missing)
        except BadValue as bad:
            raise Places(self.space, (np.nan,), {})(bad) from None
        made = {**self.made, "input": [*self.made.get("input", []), *other.made.get("input", [])]}
        return Moments(
            sums,
            self.space,
            grouping,
            self.missing,
            max(self.resolution, other.resolution),
            made,
            self.inputs + other.inputs,
        )

    __radd__ = __add__

    def save(self, path: Any, overwrite: bool = False, storage_options: Any = None) -> None:
        """Write the moments as a zarr store, which `load` reads."""
        self.saved().save(path, overwrite, storage_options, self.inputs)

    def saved(self) -> Saved:
        stored = self.sums.to_arrays()
        figures = {name: x.item() for name, x in stored.items() if not x.ndim}
        figures |= {"missing": self.missing, "resolution": self.resolution}
        arrays = {name: x for name, x in stored.items() if x.ndim}
        return Saved("moments", arrays, figures, self.space, self.grouping, self.made)

    @classmethod
    def restored(cls, saved: Saved) -> Moments:
        figures = saved.figures
        sums = Sums.from_arrays(
            {name: np.asarray(x) for name, x in {**saved.arrays, **figures}.items()}
        )
        return cls(
            sums, saved.space, saved.grouping, figures["missing"], figures["resolution"], saved.made
        )

    def __repr__(self) -> str:
        return f"Moments of {self.space.size:,} features, from {self.count:,.10g} samples"
