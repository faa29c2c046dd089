"""`Model`: the result of a fit, and everything that it can do."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.projection import Projection
from streampca.errors import OptionError
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, result_dtype
from streampca.kernels.spectrum import Wanted, sum_of_squares
from streampca.kernels.sums import BadValue
from streampca.layout.space import Space
from streampca.models import augmentation as augmenting
from streampca.models import inverse as restoring
from streampca.models import projector as applying
from streampca.models.store import Saved
from streampca.models.training import QUICK_VALUES, Grouping
from streampca.options import (
    AugmentOptions,
    CompressOptions,
    DenoiseOptions,
    Missing,
    OutlierOptions,
    parse,
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Principal components and the means and scales that go with them. Made by `fit`.

    Its arrays are read-only xarray objects. Methods that take data match it to the model's
    features by label, and give back the same kind of object: computed for arrays and frames in
    memory, lazy for everything else.

    Examples
    --------
    >>> import streampca as spca
    >>> model = spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]])
    >>> model.transform([[8.0, 6.0]]).round(6) + 0
    array([[10.,  0.]])
    """

    basis: Basis
    space: Space
    deviation: Array
    noise_deviation: Array | None
    grouping: Grouping | None
    n_samples: float
    """How many samples were fitted, or their total weight."""
    total_variance: float
    """After scaling and weighting."""
    rest_squares: float
    """The sum of the squared eigenvalues that were not kept, which the limit of Q needs."""
    noise_edge: float
    """The largest eigenvalue that noise alone would give."""
    missing: Missing = "raise"
    dropped_samples: int = 0
    """Left out for their gaps. Samples without any value do not count."""
    dropped_features: int = 0
    made: dict[str, Any] = field(default_factory=dict)
    """The version, settings and input of the fit."""
    inputs: tuple[str, ...] = ()
    memory: int | None = None

    @property
    def n_components(self) -> int:
        return len(self.basis.variance)

    @cached_property
    def numbers(self) -> Array:
        """The labels of the components."""
        return np.arange(1, self.n_components + 1)

    def _by_feature(
        self, values: Array, lead: dict[str, Any] | None = None, units: bool = True
    ) -> Any:
        present = (
            values if self.basis.absent is None else np.where(self.basis.present, values, np.nan)
        )
        return self.space.label(present, lead, units)

    def _by_component(self, values: Array, name: str) -> xr.DataArray:
        values = values.copy()
        values.flags.writeable = False
        return xr.DataArray(values, {"component": self.numbers}, ["component"], name)

    @property
    def mean(self) -> Any:
        """What is subtracted from each feature, per group if there are groups; 0 if uncentred."""
        means = self.basis.shift + self.basis.offset
        return (
            self._by_feature(means, self.grouping.lead)
            if self.grouping
            else self._by_feature(means[0])
        )

    @property
    def std(self) -> Any:
        """Each feature's standard deviation."""
        return self._by_feature(self.deviation)

    @property
    def noise(self) -> Any:
        """The standard deviation of each feature's noise, for `scale="noise"` or "auto"."""
        return None if self.noise_deviation is None else self._by_feature(self.noise_deviation)

    @property
    def components(self) -> Any:
        """(component, features…), orthonormal after scaling and weighting."""
        return self._by_feature(self.basis.vectors, {"component": self.numbers}, units=False)

    @property
    def patterns(self) -> Any:
        """The components in the data's units, per standard deviation of the score."""
        patterns = self.basis.vectors * np.sqrt(self.basis.variance)[:, None] * self.basis.unit
        return self._by_feature(patterns, {"component": self.numbers})

    @property
    def explained_variance(self) -> xr.DataArray:
        return self._by_component(self.basis.variance, "explained_variance")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        return self._by_component(
            self.basis.variance / self.total_variance, "explained_variance_ratio"
        )

    @property
    def singular_values(self) -> xr.DataArray:
        return self._by_component(
            np.sqrt(self.basis.variance * (self.n_samples - 1)), "singular_values"
        )

    def truncate(self, k: int | float) -> Model:
        """The model with its first k components, or with the fewest that reach the share k."""
        asked, variance = (
            parse(CompressOptions, {"n_components": k}).n_components,
            self.basis.variance,
        )
        count = asked if isinstance(asked, int) else None
        if isinstance(asked, float) and variance.sum() >= (asked - 1e-12) * self.total_variance:
            count = Wanted(asked, 1, 1, len(variance)).choose(variance, self.total_variance)
        if count is None or count > len(variance):
            raise OptionError(
                f"Cannot truncate to {k!r}: the model has {len(variance)} components with "
                f"{variance.sum() / self.total_variance:.2%} of the variance. Fit more."
            )
        rest = max(int(self.basis.present.sum()) - count, 1)
        level = self.basis.level + float((variance[count:] - self.basis.level).sum()) / rest
        level = level if self.noise_deviation is None else self.basis.level
        basis = replace(self.basis.truncate(count), level=level)
        squares = self.rest_squares + sum_of_squares(variance[count:])
        return replace(self, basis=basis, rest_squares=squares)

    def transform(self, data: Any, whiten: bool = False) -> Any:
        """Scores, shaped (samples…, component). With `whiten`, each has unit variance."""
        if self._takes_plainly(data):
            with suppress(BadValue):
                rows = data.reshape(-1, data.shape[-1])
                scores = Projection(self.basis, self.missing, result_dtype(data.dtype)).scores(
                    rows, None
                )
                if whiten:
                    scores *= self.basis.whitening
                return scores.reshape(*data.shape[:-1], self.n_components)
        return applying.transform(self, data, whiten)

    def _takes_plainly(self, data: Any) -> bool:
        part = self.space.parts[0]
        small = (
            type(data) is np.ndarray and 0 < data.size <= QUICK_VALUES and data.dtype.kind in "iuf"
        )
        last = part.feature_dims == part.dims[-1:] and len(self.space.parts) == 1
        return small and last and data.shape[-1:] == part.shape and self.grouping is None

    def inverse_transform(self, scores: Any, whiten: bool = False) -> Any:
        """Data in its own units from scores, which may cover only some of the components."""
        return restoring.inverse_transform(self, scores, whiten)

    def denoise(self, data: Any, smooth: Any = None) -> Any:
        """The data projected onto the components and back, in one read.

        A model with `n_components="auto"` also shrinks each component by what noise added to it.
        `smooth` names sample dimensions, such as ``("y", "x")`` or ``"time"``, along which the
        scores are filtered too.
        """
        return applying.denoise(self, data, parse(DenoiseOptions, {"smooth": smooth}).smooth)

    def outliers(self, data: Any, confidence: float = 0.99) -> Any:
        """Per sample: Hotelling's `t2`, the squared residual `q`, their limits, and `alarm`.

        Each limit holds for the share `confidence` of samples like those of the fit, if they are
        Gaussian and independent. A sample that is dropped for its gaps raises the alarm. The result
        is a Dataset, or a frame for a frame.
        """
        return applying.outliers(
            self, data, parse(OutlierOptions, {"confidence": confidence}).confidence
        )

    def contributions(self, data: Any) -> Any:
        """Each feature's share of `q`, shaped like the data: which features caused an alarm."""
        return applying.contributions(self, data)

    def augment(
        self,
        data: Any,
        sigma: float = 0.1,
        *,
        per: str | int | None,
        seed: int | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Any:
        """Add Σ αᵢλᵢpᵢ to every pixel, with α ~ N(0, sigma²) drawn once per index of `per`.

        `per` is a dimension or an axis, or None if the data is one image. The formula is applied
        as if `value_range` were [0, 1]; by default that is the range of an integer dtype.
        """
        given = {"sigma": sigma, "per": per, "seed": seed, "value_range": value_range}
        return augmenting.augment(self, data, parse(AugmentOptions, given))

    def reduce_samples(self) -> Any:
        """UᵀX for the centred and scaled X: k rows that stand in for all the samples."""
        rows = self.singular_values.values[:, None] * self.basis.vectors
        return self._by_feature(rows, {"component": self.numbers}, units=False)

    def save(self, path: Any, overwrite: bool = False, storage_options: Any = None) -> None:
        """Write the model as a zarr store, which `load` reads."""
        self.saved().save(path, overwrite, storage_options, self.inputs)

    def saved(self) -> Saved:
        basis = {
            name: getattr(self.basis, name)
            for name in ("shift", "offset", "factor", "present", "gains")
        }
        arrays = {
            **basis,
            "components": self.basis.vectors,
            "explained_variance": self.basis.variance,
            "std": self.deviation,
            "noise": self.noise_deviation,
        }
        figures = {name: getattr(self, name) for name in _FIGURES}
        return Saved(
            "model",
            arrays,
            {**figures, "level": self.basis.level},
            self.space,
            self.grouping,
            self.made,
        )

    @classmethod
    def restored(cls, saved: Saved) -> Model:
        a, figures = saved.arrays, saved.figures
        if "squares" in figures:  # Format 1 counted the kept eigenvalues in.
            kept = sum_of_squares(a["explained_variance"])
            figures = {**figures, "rest_squares": figures["squares"] - kept}
        named = {**a, "vectors": a["components"], "variance": a["explained_variance"], **figures}
        basis = Basis(**{each.name: named[each.name] for each in fields(Basis)})
        rest = {name: figures[name] for name in _FIGURES}
        return cls(
            basis, saved.space, a["std"], a.get("noise"), saved.grouping, **rest, made=saved.made
        )

    def __repr__(self) -> str:
        shares = self.basis.variance / self.total_variance
        rows = [
            f"{number:>9}  {variance:>11.6g}  {share:>7.2%}  {total:>10.2%}"
            for number, variance, share, total in zip(
                self.numbers, self.basis.variance, shares, shares.cumsum(), strict=True
            )
        ]
        dropped = [
            f"{n:,} {what}"
            for n, what in ((self.dropped_samples, "samples"), (self.dropped_features, "features"))
            if n
        ]
        return "\n".join([
            f"Model: {self.n_components} components of {self.space.size:,} features, "
            f"from {self.n_samples:,.10g} samples",
            *(f"left out for their gaps: {each}" for each in dropped),
            "component     variance    share  cumulative",
            *(rows if len(rows) <= 12 else [*rows[:10], f"{'…':>9}", rows[-1]]),
        ])  # fmt: skip


_FIGURES = (
    *("n_samples", "total_variance", "rest_squares", "noise_edge"),
    *("missing", "dropped_samples", "dropped_features"),
)
