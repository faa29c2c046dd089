"""`Moments`: what one pass learns about some data, in a form that merges."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from streampca.errors import DataError
from streampca.io.location import PathLike
from streampca.io.marks import Json
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array
from streampca.kernels.summary import Summary, merge
from streampca.layout.alignment import align
from streampca.layout.data import UNNAMED, Labelled
from streampca.layout.groups import Grouping
from streampca.layout.places import Places
from streampca.layout.space import Space
from streampca.models.store import Saved
from streampca.options import Missing
from streampca.signatures import StorageOptions


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Count, mean and covariance in float64. Made by `moments`; `a + b` and `sum` merge them.

    They are in memory, so neither merging them nor `fit` on them reads any data.

    Examples
    --------
    >>> import streampca as spca
    >>> both = spca.moments([[8, 6], [-3, 4]]) + spca.moments([[-8, -6], [3, -4]])
    >>> spca.fit(both).explained_variance_ratio.values.round(6)
    array([0.8, 0.2])
    """

    summary: Summary
    space: Space
    grouping: Grouping | None
    missing: Missing
    resolution: float
    """The relative spacing of the data's dtype."""
    made: Json = field(default_factory=dict)
    """The version, settings and input of the pass."""
    inputs: tuple[str, ...] = ()

    @property
    def count(self) -> float:
        """The number of samples, or their total weight."""
        total = self.summary.sums.total
        return int(total) if total.is_integer() else total

    def _present(self, values: Array | float) -> Array:
        return np.where(self.summary.coverage.present, values, np.nan)

    @property
    def mean(self) -> Labelled:
        """(features…), or (group, features…) if there are groups."""
        means = self._present(self.summary.sums.means)
        if self.grouping:
            return self.space.label(means, self.grouping.lead)
        return self.space.label(means[0])

    @property
    def std(self) -> Labelled:
        """(features…) standard deviations, from n − 1."""
        deviation = np.sqrt(self.summary.variance) if self.count > 1 else np.nan
        return self.space.label(self._present(deviation))

    @property
    def covariance(self) -> xr.DataArray:
        """(m, m), divided by n − 1. Features of several dimensions are flattened in C order."""
        scatter = self._present(self._present(self.summary.sums.scatter).T)
        values = scatter / (self.count - 1 if self.count > 1 else np.nan)
        values.flags.writeable = False
        simple = len(self.space.parts) == len(self.space.feature_dims) == 1
        dim = self.space.feature_dims[0] if simple else "feature"
        dims, labels = (dim, f"{dim}_2"), {}
        if simple and dim in self.space.coords:
            labels = dict.fromkeys(dims, self.space.coords[dim].values)
        return xr.DataArray(values, labels, dims, "covariance")

    def __add__(self, other: Moments | int) -> Moments:
        if isinstance(other, int) and other == 0:  # Where `sum` starts.
            return self
        if not isinstance(other, Moments):
            return NotImplemented
        our_groups, their_groups = (x.grouping and x.grouping.name for x in (self, other))
        if our_groups != their_groups or self.missing != other.missing:
            raise DataError(
                "Moments merge only if they were made with the same `center` and `missing`."
            )
        ours, theirs, grouping = self.summary, summary_in_order(other, self.space), None
        if self.grouping and other.grouping:
            labels = np.union1d(self.grouping.labels, other.grouping.labels)
            grouping = replace(self.grouping, labels=labels)
            ours = _regrouped(ours, self.grouping, grouping)
            theirs = _regrouped(theirs, other.grouping, grouping)
        try:
            summary = merge(ours, theirs, self.missing)
        except BadValue as bad:
            raise Places(self.space)(bad) from None
        listed = [*self.made.get("input", []), *other.made.get("input", [])]
        return replace(
            self,
            summary=summary,
            grouping=grouping,
            resolution=max(self.resolution, other.resolution),
            made={**self.made, "input": listed},
            inputs=self.inputs + other.inputs,
        )

    __radd__ = __add__

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the moments as a zarr store, which `load` reads.

        Parameters
        ----------
        path : str or path
            A folder to make, or a URL.
        overwrite : bool
            Replace a store that streampca wrote.
        storage_options : dict, optional
            Settings for fsspec.

        Examples
        --------
        >>> import tempfile, streampca as spca
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.moments([[8, 6], [-3, 4]]).save(f"{folder}/moments.zarr")
        ...     spca.load(f"{folder}/moments.zarr")
        Moments of 2 features, from 2 samples
        """
        saved_moments(self).save(path, overwrite, storage_options, self.inputs)

    def __repr__(self) -> str:
        return f"Moments of {self.space.size:,} features, from {self.count:,.10g} samples"


def summary_in_order(moments: Moments, space: Space) -> Summary:
    """With the features as `space` has them, matched by label."""
    example = moments.space.label(np.zeros(moments.space.size))
    if isinstance(example, xr.DataArray):
        example = example.to_dataset(name=UNNAMED)
    _, order = align(example, space, moments.space.several, plain=False)
    return moments.summary if order is None else moments.summary.columns(np.argsort(order))


def _regrouped(summary: Summary, own: Grouping, wider: Grouping) -> Summary:
    places = np.searchsorted(wider.labels, own.labels)
    return replace(summary, sums=summary.sums.regrouped(places, len(wider.labels)))


def saved_moments(moments: Moments) -> Saved:
    stored = moments.summary.to_arrays()
    figures = {name: x.item() for name, x in stored.items() if not x.ndim}
    figures |= {"missing": moments.missing, "resolution": moments.resolution}
    arrays = {name: x for name, x in stored.items() if x.ndim}
    return Saved("moments", arrays, figures, moments.space, moments.grouping, moments.made)


def moments_from_saved(saved: Saved) -> Moments:
    figures = {name: np.asarray(x) for name, x in saved.figures.items()}
    summary = Summary.from_arrays(saved.arrays | figures)
    missing, resolution = saved.figures["missing"], saved.figures["resolution"]
    return Moments(summary, saved.space, saved.grouping, missing, resolution, saved.made)
