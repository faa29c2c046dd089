"""`Model`: the result of a fit. Its methods check their options and hand the work on."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar, overload

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.errors import OptionError
from streampca.io.containers import DataLike
from streampca.io.location import PathLike
from streampca.io.marks import Json
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.scores import roughness
from streampca.kernels.spectrum import TAIL, count_for_share, sum_of_squares
from streampca.layout.data import Labelled, Result
from streampca.layout.groups import Grouping
from streampca.layout.space import Space
from streampca.layout.timeline import Timeline
from streampca.models.augmentation import augment
from streampca.models.inverse import inverse_transform
from streampca.models.modes import Modes, by_component
from streampca.models.outliers import Spread, contributions, outliers
from streampca.models.projector import Projector, denoise, fill, transform
from streampca.models.recentring import explained_shares, recentred
from streampca.models.rotation import Rotation, rotate
from streampca.models.small_arrays import small_scores
from streampca.models.store import Saved
from streampca.noise.model import NoiseModel
from streampca.noise.stored import as_stored, from_stored
from streampca.options import (
    USUAL_POWER,
    AugmentOptions,
    CompressOptions,
    Count,
    DenoiseOptions,
    Missing,
    Name,
    OutlierOptions,
    RotateMethod,
    RotateOptions,
    parse,
)
from streampca.signatures import Names, StorageOptions

SameKind = TypeVar("SameKind", Array, da.Array, xr.DataArray, pd.DataFrame)
"""The kinds of data whose results are of that same class."""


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
    timeline: Timeline | None = None
    tail: Array = field(default_factory=lambda: np.zeros(0))
    """The first few eigenvalues that were not kept."""

    @cached_property
    def projector(self) -> Projector:
        """The part of the model that is applied to data."""
        dof = self.n_samples - self.basis.fitted_means
        rough = roughness(self.basis, self.total_variance, self.rest_squares, dof)
        return Projector(
            replace(self.basis, roughness=rough),
            self.space,
            self.grouping,
            self.missing,
            self.memory,
            self.timeline,
        )

    @cached_property
    def modes(self) -> Modes:
        """The components as tables and pictures show them."""
        spectrum = np.r_[self.basis.variance, self.tail]
        figures = self.total_variance, self._spread.n_samples, spectrum, self.noise_edge
        return Modes(self.projector, self.deviation, *figures)

    @property
    def _spread(self) -> Spread:
        samples = min(self.n_samples, self.rows)  # A sample of any weight is only one.
        return Spread(samples, self.total_variance, self.rest_squares, self.unseen)

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return len(self.basis.variance)

    @property
    def mean(self) -> Labelled:
        """(features…) what is subtracted, or (group, features…) with groups. 0 if uncentred."""
        return self.modes.mean

    @property
    def trend(self) -> Labelled | None:
        """(features…) the slope that `detrend` removed: per year for dates, or else per unit."""
        return self.modes.trend

    @property
    def std(self) -> Labelled:
        """(features…) each feature's standard deviation, about its means and trend."""
        return self.projector.by_feature(self.deviation)

    @property
    def noise(self) -> Labelled | None:
        """(features…) the standard deviation of the noise, under `scale="noise"` or "auto"."""
        deviation = self.noise_deviation
        return None if deviation is None else self.projector.by_feature(deviation)

    @property
    def components(self) -> Labelled:
        """(component, features…), orthonormal after scaling and weighting."""
        return self.modes.components

    @property
    def patterns(self) -> Labelled:
        """(component, features…) in the data's units, per standard deviation of the score."""
        return self.modes.patterns

    @property
    def correlations(self) -> Labelled:
        """(component, features…) of each feature with each score. NaN if constant or weightless."""
        return self.modes.correlations

    @property
    def explained_variance(self) -> xr.DataArray:
        """(component) the variance of the scores, from n − 1."""
        return by_component(self.basis.variance, "explained_variance")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """(component) the share of `total_variance`."""
        return by_component(self.modes.shares, "explained_variance_ratio")

    @property
    def singular_values(self) -> xr.DataArray:
        """(component) of the centred, scaled and weighted matrix."""
        return by_component(np.sqrt(self.basis.variance * (self.n_samples - 1)), "singular_values")

    def variance_error(self, n_effective: float | None = None) -> xr.DataArray:
        """Give North's sampling error of each variance. No data is read.

        Components whose variances lie within an error of each other may be mixed by chance.

        Parameters
        ----------
        n_effective : float, optional
            How many of the samples are independent. By default, all of them.

        Returns
        -------
        xarray.DataArray
            (component): `explained_variance` × √(2 / `n_effective`).

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
        >>> model.variance_error(n_effective=200).values.round(3)
        array([6.667, 1.667])
        """
        return by_component(self.modes.errors(n_effective)[: self.n_components], "variance_error")

    def to_dataset(self, n_effective: float | None = None) -> xr.Dataset:
        """Gather the maps and the spectrum, ready for `write`. No data is read.

        Parameters
        ----------
        n_effective : float, optional
            As for `variance_error`.

        Returns
        -------
        xarray.Dataset
            `patterns`, `components`, `correlations`, `mean`, `std` and any `trend`, each with its
            variable's name in front if there are several; `explained_variance`, its ratio and
            `variance_error`; and `spectrum` and `spectrum_error`, which go on past the components.

        Examples
        --------
        >>> import streampca as spca
        >>> spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 1).to_dataset().spectrum.values.round(2)
        array([66.67, 16.67])
        """
        return self.modes.to_dataset(n_effective)

    def rotate(
        self, method: RotateMethod = "varimax", power: float = USUAL_POWER
    ) -> Rotation[Model]:
        """Turn the components so that each loads on few features. No data is read.

        All of the model's components are rotated, so `truncate` it first.

        Parameters
        ----------
        method : "varimax" or "promax"
            Varimax keeps the scores uncorrelated. Promax lets them correlate.
        power : float
            For promax: the higher, the more they may.

        Returns
        -------
        Rotation

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 6))
        >>> spca.fit(data, 3).rotate().patterns.shape
        (3, 6)
        """
        return rotate(self, parse(RotateOptions, {"method": method, "power": power}))

    def recenter(self, data: DataLike) -> Model:
        """The same components with the means and trend of other data. It takes one pass, now.

        So a model run with a bias, or a field of anomalies, is projected onto observed patterns.

        Parameters
        ----------
        data : array, frame, xarray object or path
            With the model's features. Each feature's mean is over the values that it has, and
            every sample counts once. For a base period, give just that.

        Returns
        -------
        Model

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
        >>> model.recenter([[10, 20], [12, 24]]).mean.values
        array([11., 22.])
        """
        if not self.modes.is_centred:
            raise OptionError(
                "This model was fitted with center=False, so it has no means to move."
            )
        moved = recentred(self.projector, self.projector.data_from(data))
        noise = self.noise_model
        if noise and noise.directions:
            noise = replace(noise, directions=noise.directions.about(moved.basis))
        changes: dict = {"grouping": moved.grouping, "timeline": moved.timeline, "limits": None}
        return replace(self, basis=self.basis.about(moved.basis), noise_model=noise, **changes)

    def explained(self, data: DataLike, missing: Missing | None = None) -> xr.DataArray:
        """Give the share of other data's variance that each component holds, now.

        The variance is about that data's own means and trend, which take a pass of their own.

        Parameters
        ----------
        data, missing
            As for `transform`.

        Returns
        -------
        xarray.DataArray
            (component). For the data of the fit it is `explained_variance_ratio`.

        Examples
        --------
        >>> import streampca as spca
        >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 1)
        >>> model.explained([[1, 0], [-1, 0]]).values.round(2)
        array([0.64])
        """
        projector, same = self.projector.treating(missing), np.eye(self.n_components)
        return by_component(
            explained_shares(projector, data, self.modes.is_centred, same), "explained"
        )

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
        tail = np.r_[cut, self.tail][:TAIL]
        return replace(self, basis=basis, rest_squares=rest_squares, noise_model=noise, tail=tail)

    @overload
    def transform(
        self, data: SameKind, whiten: bool = False, missing: Missing | None = None
    ) -> SameKind: ...
    @overload
    def transform(
        self, data: DataLike, whiten: bool = False, missing: Missing | None = None
    ) -> Result: ...
    def transform(
        self, data: DataLike, whiten: bool = False, missing: Missing | None = None
    ) -> Result:
        """Project data onto the components.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the model's features.
        whiten : bool
            Give each component's scores unit variance.
        missing : "raise", "drop_samples" or "fill", optional
            For gaps in this data; by default the fit's choice. "fill" also estimates a few
            features that the data lacks.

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
        projector = self.projector.treating(missing)
        if (scores := small_scores(projector, data, factors)) is not None:
            return scores
        return transform(projector, projector.data_from(data), factors, whiten)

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
        return inverse_transform(self.projector, scores, whiten)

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
        return denoise(
            self.projector, self.noise_model, self.projector.data_from(data), checked.smooth
        )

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
        return fill(self.projector, self.limits, self.projector.data_from(data))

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
        return outliers(
            self.projector, self._spread, self.projector.data_from(data), checked.confidence
        )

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
        return contributions(self.projector, self._spread, self.projector.data_from(data))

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
        return augment(self.projector, self.projector.data_from(data), checked)

    def as_affine(
        self, whiten: bool = False, missing: Missing | None = None
    ) -> tuple[Array, Array]:
        """Give one matrix and one offset, so that the scores are ``x @ W + b``. No data is read.

        It is refused under groups, a trend or `missing="fill"`, which no one matrix can do.

        Parameters
        ----------
        whiten, missing
            As for `transform`.

        Returns
        -------
        W, b : numpy.ndarray
            (m, k) and (k,), in float64. The rows follow `mean`, flattened. Those of features that
            were left out are 0, so give those any finite value.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(5, 1, (50, 3))
        >>> W, b = (found := spca.fit(x, 2)).as_affine()
        >>> np.allclose(x @ W + b, found.transform(x))
        True
        """
        factors = self.basis.whitening if whiten else np.ones(self.n_components)
        return self.projector.treating(missing).affine(np.diag(factors))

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
        return self.projector.by_component(rows, units=False)

    @property
    def saved(self) -> Saved:
        """What `save` writes."""
        arrays = {"std": self.deviation, "noise": self.noise_deviation, "limits": self.limits}
        figures = {name: getattr(self, name) for name in _FIGURES}
        figures |= {"unseen": self.unseen, "rows": min(self.rows, self.n_samples)}
        if self.noise_model:
            figures["noise_model"], noise_arrays = as_stored(self.noise_model)
            arrays |= noise_arrays
        arrays["tail"] = self.tail if len(self.tail) else None
        return Saved.of("model", self.projector, self.made).adding("model", arrays, figures)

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
        self.saved.save(path, overwrite, storage_options, self.inputs)

    def __repr__(self) -> str:
        lines = [
            f"Model: {self.n_components} components of {self.space.size:,} features, "
            f"from {self.n_samples:,.10g} samples"
        ]
        for count, what in (self.dropped_samples, "samples"), (self.dropped_features, "features"):
            if count:
                lines.append(f"left out for their gaps: {count:,} {what}")
        lines += [repr(self.noise_model)] if self.noise_model else []
        return "\n".join([*lines, *self.modes.table()])


_FIGURES = (
    *("n_samples", "total_variance", "rest_squares", "noise_edge"),
    *("missing", "dropped_samples", "dropped_features"),
)


def model_from_saved(saved: Saved) -> Model:
    arrays, figures = saved.arrays, dict(saved.figures)
    if "squares" in figures:  # Format 1 counted the kept eigenvalues in.
        figures["rest_squares"] = figures["squares"] - sum_of_squares(arrays["explained_variance"])
    basis = saved.projector.basis
    rest: dict = {name: figures[name] for name in _FIGURES} | {"limits": arrays.get("limits")}
    rest |= {name: figures[name] for name in ("unseen", "rows") if name in figures}
    rest |= {"timeline": saved.timeline, "tail": arrays.get("tail", np.zeros(0))}
    if "noise_model" in figures:
        rest["noise_model"] = from_stored(figures["noise_model"], arrays, basis)
    deviation, noise = arrays["std"], arrays.get("noise")
    return Model(basis, saved.space, deviation, noise, saved.grouping, **rest, made=saved.made)
