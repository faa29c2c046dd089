"""`Model`: the result of a fit. Its methods check their options and hand the work on."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar, overload

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import OptionError
from streampca.io.containers import DataLike, wrap
from streampca.io.location import PathLike
from streampca.io.marks import Json
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.scores import roughness
from streampca.kernels.spectrum import count_for_share, sum_of_squares
from streampca.layout.data import Labelled, Result
from streampca.layout.groups import Grouping
from streampca.layout.space import Space
from streampca.models.augmentation import augment
from streampca.models.inverse import inverse_transform
from streampca.models.outliers import Spread, contributions, outliers
from streampca.models.projector import Projector, component_numbers, denoise, fill, transform
from streampca.models.small_arrays import small_scores
from streampca.models.store import Saved
from streampca.noise.model import NoiseModel
from streampca.noise.stored import as_stored, from_stored
from streampca.options import (
    AugmentOptions,
    CompressOptions,
    Count,
    DenoiseOptions,
    Missing,
    Name,
    OutlierOptions,
    parse,
)
from streampca.signatures import Names, StorageOptions

SameKind = TypeVar("SameKind", Array, da.Array, xr.DataArray, pd.DataFrame)
"""The kinds of data whose results are of that same class."""
_SHOWN_ROWS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Principal components, and the means and scales that go with them. Made by `fit`.

    Its arrays are read-only xarray objects. Methods that take data match it to the model's
    features by label, and give back the same kind of object. Results for arrays and frames in
    memory are computed at once. All others are lazy, and take one pass when they are computed.

    Attributes
    ----------
    n_samples : int or float
        How many samples were fitted, or their total weight.
    dropped_samples, dropped_features : int
        How many were left out for their gaps. Those without any value do not count.
    total_variance : float
        Of all features, after scaling and weighting.
    noise_model : NoiseModel or None
        The kinds of noise that were found, under `scale="noise"`, `noise` or "auto".

    Examples
    --------
    >>> import streampca as spca
    >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
    >>> model.explained_variance_ratio.values.round(6)
    array([0.8, 0.2])
    """

    basis: Basis
    space: Space
    deviation: Array
    noise_deviation: Array | None
    grouping: Grouping | None
    n_samples: float
    total_variance: float
    rest_squares: float
    """The sum of the squared eigenvalues that were not kept, which the limit of Q needs."""
    noise_edge: float
    """The largest eigenvalue that noise alone would give."""
    missing: Missing = "raise"
    dropped_samples: int = 0
    dropped_features: int = 0
    made: Json = field(default_factory=dict)
    """The version, settings and input of the fit."""
    inputs: tuple[str, ...] = ()
    """The files of the fit, which saving must not replace."""
    memory: int | None = None
    noise_model: NoiseModel | None = None
    limits: Array | None = None
    """(2, m) the range that `fill` keeps to, if the fit had gaps."""
    unseen: float = 0.0
    """The variance that the fit's estimates of gaps lacked, as a multiple of the basis's level."""
    rows: float = math.inf
    """How many samples were fitted, whatever their weights."""

    @cached_property
    def projector(self) -> Projector:
        """The part of the model that is applied to data."""
        dof = self.n_samples - len(self.basis.shift)
        rough = roughness(self.basis, self.total_variance, self.rest_squares, dof)
        return Projector(
            replace(self.basis, roughness=rough),
            self.space,
            self.grouping,
            self.missing,
            self.memory,
        )

    @property
    def _spread(self) -> Spread:
        samples = min(self.n_samples, self.rows)  # A sample of any weight is only one.
        return Spread(samples, self.total_variance, self.rest_squares, self.unseen)

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return len(self.basis.variance)

    @property
    def _lead(self) -> dict[Hashable, Array]:
        return {"component": component_numbers(self.basis)}

    def _by_feature(
        self, values: Array, lead: dict[Hashable, Array] | None = None, units: bool = True
    ) -> Labelled:
        if self.basis.absent is not None:
            values = np.where(self.basis.present, values, np.nan)
        return self.space.label(values, lead, units)

    def _by_component(self, values: Array, name: str) -> xr.DataArray:
        values = values.copy()
        values.flags.writeable = False
        return xr.DataArray(values, self._lead, ["component"], name)

    @property
    def mean(self) -> Labelled:
        """(features…) what is subtracted, or (group, features…) with groups. 0 if uncentred."""
        if self.grouping:
            return self._by_feature(self.basis.means, self.grouping.lead)
        return self._by_feature(self.basis.means[0])

    @property
    def std(self) -> Labelled:
        """(features…) each feature's standard deviation."""
        return self._by_feature(self.deviation)

    @property
    def noise(self) -> Labelled | None:
        """(features…) the standard deviation of the noise, under `scale="noise"` or "auto"."""
        return None if self.noise_deviation is None else self._by_feature(self.noise_deviation)

    @property
    def components(self) -> Labelled:
        """(component, features…), orthonormal after scaling and weighting."""
        return self._by_feature(self.basis.vectors, self._lead, units=False)

    @property
    def patterns(self) -> Labelled:
        """(component, features…) in the data's units, per standard deviation of the score."""
        patterns = self.basis.vectors * np.sqrt(self.basis.variance)[:, None] * self.basis.unit
        return self._by_feature(patterns, self._lead)

    @property
    def explained_variance(self) -> xr.DataArray:
        """(component) the variance of the scores, from n − 1."""
        return self._by_component(self.basis.variance, "explained_variance")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """(component) the share of `total_variance`."""
        shares = self.basis.variance / self.total_variance
        return self._by_component(shares, "explained_variance_ratio")

    @property
    def singular_values(self) -> xr.DataArray:
        """(component) of the centred, scaled and weighted matrix."""
        values = np.sqrt(self.basis.variance * (self.n_samples - 1))
        return self._by_component(values, "singular_values")

    def truncate(self, k: Count) -> Model:
        """The model with fewer components. No data is read.

        Parameters
        ----------
        k : int or float
            A count, or a share of the variance in (0, 1] for the fewest that reach it.

        Returns
        -------
        Model

        Examples
        --------
        >>> import streampca as spca
        >>> spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]]).truncate(0.75).n_components
        1
        """
        count, variance = (
            parse(CompressOptions, {"n_components": k}).n_components,
            self.basis.variance,
        )
        if isinstance(count, float):
            count = count_for_share(variance, count, self.total_variance)
        if not isinstance(count, int) or count > len(variance):
            raise OptionError(
                f"Cannot truncate to {k!r}: the model has {len(variance)} components with "
                f"{variance.sum() / self.total_variance:.2%} of the variance. Fit more."
            )
        level, cut = self.basis.level, variance[count:]
        if self.noise_deviation is None:  # What is cut off joins what the components leave.
            directions = max(int(self.basis.present.sum()) - count, 1)
            level += float((cut - level).sum()) / directions
        basis = replace(self.basis.truncate(count), level=level)
        noise = (
            self.noise_model.truncated(count) if self.noise_model and len(cut) else self.noise_model
        )
        rest_squares = self.rest_squares + sum_of_squares(cut)
        return replace(self, basis=basis, rest_squares=rest_squares, noise_model=noise)

    @overload
    def transform(self, data: SameKind, whiten: bool = False) -> SameKind: ...
    @overload
    def transform(self, data: DataLike, whiten: bool = False) -> Result: ...
    def transform(self, data: DataLike, whiten: bool = False) -> Result:
        """Project data onto the components.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.
        whiten : bool
            Give each component's scores unit variance.

        Returns
        -------
        scores
            (samples…, component). Computed for data in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
        >>> model.transform([[8.0, 6.0]]).round(6) + 0
        array([[10.,  0.]])
        """
        factors = self.basis.whitening if whiten else None
        scores = small_scores(self.projector, data, factors)
        return transform(self.projector, wrap(data), factors) if scores is None else scores

    def inverse_transform(self, scores: DataLike, whiten: bool = False) -> Result:
        """Rebuild data, in its own units, from scores.

        Parameters
        ----------
        scores : array, frame, xarray object or path
            (samples…, component). They may cover only some of the components.
        whiten : bool
            Whether the scores were whitened.

        Returns
        -------
        data
            (samples…, features…). Computed for scores in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
        >>> model.inverse_transform([[10.0]]).round(6)
        array([[8., 6.]])
        """
        if isinstance(scores, xr.DataArray) and "component" in set(scores.coords) - set(
            scores.dims
        ):
            scores = scores.expand_dims("component")
        return inverse_transform(self.projector, wrap(scores), whiten)

    @overload
    def denoise(self, data: SameKind, smooth: Names = None) -> SameKind: ...
    @overload
    def denoise(self, data: DataLike, smooth: Names = None) -> Result: ...
    def denoise(self, data: DataLike, smooth: Names = None) -> Result:
        """Project data onto the components and back.

        A model with `n_components="auto"` also shrinks each component by what noise added to it,
        and leaves as it is what it cannot tell from noise. Any spikes and stripes that
        `noise_model` lists are removed first.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.
        smooth : name or list of names, optional
            Up to three sample dimensions, such as ``("y", "x")`` or ``"time"``, along which the
            scores are filtered too.

        Returns
        -------
        data
            Shaped and labelled as it came. Computed for data in memory; otherwise lazy, in one
            pass, or two under stripes.

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 1)
        >>> model.denoise([[5.0, 10.0]]).round(6)
        array([[8., 6.]])
        """
        checked = parse(DenoiseOptions, {"smooth": smooth})
        return denoise(self.projector, self.noise_model, wrap(data), checked.smooth)

    @overload
    def fill(self, data: SameKind) -> SameKind: ...
    @overload
    def fill(self, data: DataLike) -> Result: ...
    def fill(self, data: DataLike) -> Result:
        """Estimate the gaps in data, and leave its observed values as they are.

        A sample without any value stays NaN, and so does a feature that the fit left out.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.

        Returns
        -------
        data
            Shaped and labelled as it came. As lazy as `outliers`, and in as many passes.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [4, 3], [-4, -3]], 1)
        >>> model.fill([[2.0, np.nan]]).round(6)
        array([[2. , 1.5]])
        """
        return fill(self.projector, self.limits, wrap(data))

    def outliers(self, data: DataLike, confidence: float = 0.99) -> Result:
        """Measure how unusual each sample is, within the components and outside them.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.
        confidence : float
            The share of samples like those of the fit that stay under each limit, if they are
            Gaussian and independent.

        Returns
        -------
        xarray.Dataset, or a frame for a frame
            Hotelling's `t2`, the squared residual `q` and `alarm`, each (samples…), with `t2_limit`
            and `q_limit`. A sample that is dropped for its gaps raises the alarm. Computed for data
            in memory; otherwise lazy, in one pass, or two for wide data that is read in panels.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> normal = np.random.default_rng(0).normal(size=(500, 3)) * [5, 1, 1]
        >>> spca.fit(normal, 1).outliers([[2, 0, 1], [2, 0, 9]]).alarm.values
        array([False,  True])
        """
        checked = parse(OutlierOptions, {"confidence": confidence})
        return outliers(self.projector, self._spread, wrap(data), checked.confidence)

    def contributions(self, data: DataLike) -> Result:
        """Split each sample's `q` among the features, to show which of them caused an alarm.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.

        Returns
        -------
        squared residuals
            Shaped like the data. As lazy as `outliers`, and in as many passes.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> normal = np.random.default_rng(0).normal(size=(500, 3)) * [5, 1, 1]
        >>> spca.fit(normal, 1).contributions([[2, 0, 9]]).argmax(axis=1)
        array([2])
        """
        return contributions(self.projector, self._spread, wrap(data))

    def augment(
        self,
        data: DataLike,
        sigma: float = 0.1,
        *,
        per: Name | None,
        seed: int | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Result:
        """Shift the colours of images at random, along the components.

        Every pixel of an image gets Σ αᵢλᵢpᵢ added, where pᵢ is a component and λᵢ its variance.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Pixels, with the model's features.
        sigma : float
            The standard deviation of each α.
        per : name, axis or None
            The dimension that counts images: α is drawn once for each. None if all is one image.
        seed : int, optional
            For the draws.
        value_range : (low, high), optional
            The formula is applied as if this were [0, 1]. By default, that of an integer dtype.

        Returns
        -------
        data
            With its own shape and dtype. Computed for data in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype="uint8")
        >>> shifted = spca.fit(images).augment(images, per=0, seed=1)
        >>> shifted.shape, shifted.dtype
        ((4, 8, 8, 3), dtype('uint8'))
        """
        given = {"sigma": sigma, "per": per, "seed": seed, "value_range": value_range}
        checked = parse(AugmentOptions, given)
        return augment(self.projector, wrap(data), checked)

    def reduce_samples(self) -> Labelled:
        """Give k rows that stand in for all the samples. No data is read.

        Returns
        -------
        xarray object
            (component, features…): UᵀX, for the centred and scaled X = UΣVᵀ.

        Examples
        --------
        >>> import streampca as spca
        >>> spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 1).reduce_samples().values.round(3)
        array([[11.314,  8.485]])
        """
        rows = self.singular_values.values[:, None] * self.basis.vectors
        return self._by_feature(rows, self._lead, units=False)

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the model as a zarr store, which `load` reads.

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
        ...     spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]]).save(f"{folder}/model.zarr")
        ...     spca.load(f"{folder}/model.zarr").n_samples
        4
        """
        saved_model(self).save(path, overwrite, storage_options, self.inputs)

    def __repr__(self) -> str:
        variances = self.basis.variance
        shares = variances / self.total_variance
        rows = [
            f"{place + 1:>9}  {variances[place]:>11.6g}  {shares[place]:>7.2%}  {total:>10.2%}"
            for place, total in enumerate(shares.cumsum())
        ]
        if len(rows) > _SHOWN_ROWS:
            rows = [*rows[: _SHOWN_ROWS - 2], f"{'…':>9}", rows[-1]]
        lines = [
            f"Model: {self.n_components} components of {self.space.size:,} features, "
            f"from {self.n_samples:,.10g} samples"
        ]
        for count, what in (self.dropped_samples, "samples"), (self.dropped_features, "features"):
            if count:
                lines.append(f"left out for their gaps: {count:,} {what}")
        lines += [repr(self.noise_model)] if self.noise_model else []
        return "\n".join([*lines, "component     variance    share  cumulative", *rows])


_BASIS_ARRAYS = ("shift", "offset", "factor", "present", "gains")
_FIGURES = (
    *("n_samples", "total_variance", "rest_squares", "noise_edge"),
    *("missing", "dropped_samples", "dropped_features"),
)


def saved_model(model: Model) -> Saved:
    basis = model.basis
    arrays = {name: getattr(basis, name) for name in _BASIS_ARRAYS}
    arrays |= {"components": basis.vectors, "explained_variance": basis.variance}
    arrays["std"] = model.deviation
    if model.noise_deviation is not None:
        arrays["noise"] = model.noise_deviation
    if model.limits is not None:
        arrays["limits"] = model.limits
    figures = {name: getattr(model, name) for name in _FIGURES}
    figures |= {"level": basis.level, "caution": basis.caution}
    figures |= {"unseen": model.unseen, "rows": min(model.rows, model.n_samples)}
    if model.noise_model:
        figures["noise_model"], noise_arrays = as_stored(model.noise_model)
        arrays |= noise_arrays
    return Saved("model", arrays, figures, model.space, model.grouping, model.made)


def model_from_saved(saved: Saved) -> Model:
    arrays, figures = saved.arrays, dict(saved.figures)
    if "squares" in figures:  # Format 1 counted the kept eigenvalues in.
        figures["rest_squares"] = figures["squares"] - sum_of_squares(arrays["explained_variance"])
    same_names: dict = {name: arrays[name] for name in _BASIS_ARRAYS}
    basis = Basis(
        vectors=arrays["components"],
        variance=arrays["explained_variance"],
        level=figures["level"],
        caution=figures.get("caution", Basis.caution),
        **same_names,
    )
    rest: dict = {name: figures[name] for name in _FIGURES} | {"limits": arrays.get("limits")}
    rest |= {name: figures[name] for name in ("unseen", "rows") if name in figures}
    if "noise_model" in figures:
        rest["noise_model"] = from_stored(figures["noise_model"], arrays, basis)
    deviation, noise = arrays["std"], arrays.get("noise")
    return Model(basis, saved.space, deviation, noise, saved.grouping, **rest, made=saved.made)
