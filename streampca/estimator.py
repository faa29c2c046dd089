"""`PCA`: the scikit-learn face of streampca. It holds no mathematics."""

from __future__ import annotations

from typing import TypeAlias, cast

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "streampca.PCA needs scikit-learn: install streampca's `sklearn` extra."
    ) from error

from streampca.engine.private_names import empty_like
from streampca.engine.source import is_dask
from streampca.errors import OptionError
from streampca.kernels import probabilistic
from streampca.kernels.buffers import Array, Sparse, is_sparse
from streampca.models.fit import fit, fit_data, moments
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.training import resolution
from streampca.options import Count, FitOptions, Missing, Scale, parse
from streampca.signatures import Memory

Samples: TypeAlias = ArrayLike | Sparse | pd.DataFrame
Computed: TypeAlias = Array | da.Array


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A drop-in for scikit-learn's `PCA` and `IncrementalPCA`, and for dask-ml's `PCA`.

    Parameters
    ----------
    n_components, scale, missing, memory
        As for `streampca.fit`. "mle" stands for "auto".
    whiten : bool
        Give each component's scores unit variance.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer
        These tune approximate solvers. The answer here is exact, so they change nothing.
    random_state, batch_size
        Likewise.

    Attributes
    ----------
    components_ : array (n_components, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : array (n_components,)
    mean_, var_ : array (n_features,)
    model_ : streampca.Model

    Examples
    --------
    >>> import streampca as spca
    >>> spca.PCA(1).fit([[8, 6], [-8, -6], [-3, 4], [3, -4]]).components_.round(6)
    array([[0.8, 0.6]])
    """

    moments_: Moments | None
    """Of all batches so far. None after a fit that was too wide to have them."""

    def __init__(
        self,
        n_components: Count | str = None,
        *,
        whiten: bool = False,
        scale: Scale = None,
        missing: Missing = "raise",
        memory: Memory = None,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: object = None,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.scale = scale
        self.missing = missing
        self.memory = memory
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.batch_size = batch_size

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Samples, reset: bool, least: int = 1) -> Computed:
        """Lazy data stays lazy, and its values are checked as they are read."""
        if is_dask(X) and hasattr(X, "to_dask_array"):
            validate_data(self, empty_like(X), reset=reset, skip_check_array=True)  # Its columns.
            return X.to_dask_array()
        if isinstance(X, da.Array | np.memmap | zarr.Array):
            if reset:
                self.n_features_in_ = X.shape[-1]
            return np.asarray(X) if isinstance(X, np.memmap) and not reset else cast(Computed, X)
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=least,
        )

    def _count(self, n: float, m: int) -> Count:
        if self.n_components is None and not np.isnan(n):
            return None if n > m else int(n)
        return "auto" if self.n_components == "mle" else cast(Count, self.n_components)

    def fit(self, X: Samples, y: object = None) -> PCA:
        """Find the components, now. Tall data is read once.

        Parameters
        ----------
        X : array, sparse matrix or frame
            (n_samples, n_features). dask arrays and frames, memory maps and zarr arrays stay lazy.
        y : ignored

        Returns
        -------
        PCA
            This estimator.

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA().fit(data).explained_variance_ratio_.round(6)
        array([0.8, 0.2])
        """
        values = self._checked(X, reset=True, least=2)
        count = self._count(values.shape[0], values.shape[-1])
        options = {"scale": self.scale, "missing": self.missing, "memory": self.memory}
        model, summary = fit_data(values, parse(FitOptions, {"n_components": count, **options}))
        self.moments_ = None
        if not summary.sums.only_diagonal:
            spacing = resolution(values.dtype)
            self.moments_ = Moments(summary, model.space, None, model.missing, spacing)
        return self._adopt(model)

    def partial_fit(self, X: Samples, y: object = None) -> PCA:
        """Add a batch of any size, in one pass. The result equals `fit` on all batches so far.

        Parameters
        ----------
        X : array, sparse matrix or frame
            (n_samples, n_features). dask arrays and frames, memory maps and zarr arrays stay lazy.
        y : ignored

        Returns
        -------
        PCA
            This estimator.

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA().partial_fit(data[:1]).partial_fit(data[1:]).n_samples_seen_
        4
        """
        before = getattr(self, "moments_", 0)
        if before is None:
            raise OptionError("That fit was too wide for a covariance, so no batch can be added.")
        values = self._checked(X, reset=not before)
        self.moments_ = added = before + moments(values, missing=self.missing, memory=self.memory)
        self.n_samples_seen_ = seen = added.count
        if seen < 2 or not added.summary.sums.diagonal.any():
            return self
        count = self._count(seen, self.n_features_in_)
        count = min(count, int(seen)) if isinstance(count, int) else count
        return self._adopt(fit(added, count, scale=self.scale))

    def _adopt(self, model: Model) -> PCA:
        basis, n = model.basis, model.n_samples
        self.model_ = model
        self.components_ = basis.vectors.copy()
        self.explained_variance_ = basis.variance.copy()
        self.explained_variance_ratio_ = basis.variance / model.total_variance
        self.singular_values_ = np.sqrt(basis.variance * (n - 1))
        self.mean_ = basis.means[0]
        self.var_ = model.deviation**2 * (n - 1) / n
        self.n_components_ = self._n_features_out = model.n_components
        self.n_samples_ = self.n_samples_seen_ = n
        rest = min(n, len(self.mean_)) - model.n_components
        left = max(model.total_variance - basis.variance.sum(), 0)
        self.noise_variance_ = left / rest if rest > 0 else 0.0
        return self

    def transform(self, X: Samples) -> Computed:
        """Project data onto the components.

        Parameters
        ----------
        X : array, sparse matrix or frame
            (n_samples, n_features). dask arrays and frames, memory maps and zarr arrays stay lazy.

        Returns
        -------
        array (n_samples, n_components)
            A dask array for lazy data, which takes one pass to compute.

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA(1).fit(data).transform([[8, 6]]).round(6)
        array([[10.]])
        """
        check_is_fitted(self, "model_")
        return cast(Computed, self.model_.transform(self._checked(X, reset=False), self.whiten))

    def inverse_transform(self, X: Samples) -> Computed:
        """Rebuild data from scores.

        Parameters
        ----------
        X : array (n_samples, n_components)

        Returns
        -------
        array (n_samples, n_features)
            A dask array for dask's scores, which takes one pass to compute.

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA(1).fit(data).inverse_transform([[10]]).round(6)
        array([[8., 6.]])
        """
        check_is_fitted(self, "model_")
        scores = X if is_dask(X) or is_sparse(X) else np.asarray(X)
        return cast(Computed, self.model_.inverse_transform(scores, self.whiten))

    def get_covariance(self) -> Array:
        """The covariance of the scaled features under probabilistic PCA. No data is read.

        Returns
        -------
        array (n_features, n_features)

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA(1).fit(data).get_covariance().round(2)
        array([[48.67, 24.  ],
               [24.  , 34.67]])
        """
        check_is_fitted(self, "model_")
        return probabilistic.covariance(self.model_.basis, self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`.

        Returns
        -------
        array (n_features, n_features)

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA(1).fit(data).get_precision().round(4)
        array([[ 0.0312, -0.0216],
               [-0.0216,  0.0438]])
        """
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: Samples) -> Computed:
        """The log-likelihood of each sample under probabilistic PCA.

        Parameters
        ----------
        X : array, sparse matrix or frame
            (n_samples, n_features). dask arrays and frames, memory maps and zarr arrays stay lazy.

        Returns
        -------
        array (n_samples,)
            A dask array for lazy data, which takes one pass to compute.

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> spca.PCA(1).fit(data).score_samples([[0, 0]]).round(2)
        array([-5.34])
        """
        check_is_fitted(self, "model_")
        found = cast(xr.Dataset, self.model_.outliers(self._checked(X, reset=False)))
        basis, noise = self.model_.basis, self.noise_variance_
        return probabilistic.log_likelihood(basis, noise, found.t2.data, found.q.data)

    def score(self, X: Samples, y: object = None) -> float:
        """The mean of `score_samples`. It takes one pass, now.

        Parameters
        ----------
        X : array, sparse matrix or frame
            (n_samples, n_features). dask arrays and frames, memory maps and zarr arrays stay lazy.
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> import streampca as spca
        >>> data = [[8, 6], [-8, -6], [-3, 4], [3, -4]]
        >>> round(spca.PCA(1).fit(data).score(data), 2)
        -6.09
        """
        return float(self.score_samples(X).mean())
