"""`PCA`: the scikit-learn face of streampca. It holds no mathematics."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "streampca.PCA needs scikit-learn: install streampca's `sklearn` extra."
    ) from error

from streampca.engine.source import is_dask
from streampca.errors import OptionError
from streampca.kernels import probabilistic
from streampca.kernels.buffers import is_sparse
from streampca.models.fit import fit, fit_with_moments, moments
from streampca.models.pca import Model
from streampca.options import FitOptions, parse


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A drop-in for scikit-learn's `PCA` and `IncrementalPCA`, and for dask-ml's `PCA`.

    `n_components`, `scale`, `missing` and `memory` are those of `streampca.fit`, and "mle" stands
    for "auto". The other parameters tune approximate solvers; the answer here is exact, so they
    are accepted and change nothing. The fitted `streampca.Model` is `model_`.
    """

    def __init__(
        self,
        n_components: Any = None,
        *,
        whiten: bool = False,
        scale: str | None = None,
        missing: str = "raise",
        memory: Any = None,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: Any = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any, reset: bool, least: int = 1) -> Any:
        """Lazy data stays lazy, and its values are checked as they are read."""
        if is_dask(X) or isinstance(X, np.memmap | zarr.Array):
            if hasattr(X, "to_dask_array"):
                validate_data(self, X._meta, reset=reset, skip_check_array=True)  # Its columns.
                return X.to_dask_array()
            if reset:
                self.n_features_in_ = X.shape[-1]
            return np.asarray(X) if isinstance(X, np.memmap) and not reset else X
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=least,
        )

    def _count(self, n: float, m: int) -> Any:
        if self.n_components is None and not np.isnan(n):
            return None if n > m else int(n)
        return "auto" if self.n_components == "mle" else self.n_components

    def fit(self, X: Any, y: Any = None) -> PCA:
        X = self._checked(X, reset=True, least=2)
        options = {"scale": self.scale, "missing": self.missing, "memory": self.memory}
        count = self._count(X.shape[0], X.shape[-1])
        model, self.moments_ = fit_with_moments(
            X, parse(FitOptions, {"n_components": count, **options})
        )
        return self._adopt(model)

    def partial_fit(self, X: Any, y: Any = None) -> PCA:
        """Add a batch of any size. The result equals `fit` on all batches so far."""
        if (before := getattr(self, "moments_", 0)) is None:
            raise OptionError("That fit was too wide for a covariance, so no batch can be added.")
        X = self._checked(X, reset=not before)
        self.moments_ = added = before + moments(X, missing=self.missing, memory=self.memory)
        self.n_samples_seen_ = seen = added.count
        count = self._count(seen, self.n_features_in_)
        if seen < 2 or not added.sums.diagonal.any():
            return self
        count = min(count, int(seen)) if isinstance(count, int) else count
        return self._adopt(fit(added, count, scale=self.scale))

    def _adopt(self, model: Model) -> PCA:
        basis, n = model.basis, model.n_samples
        self.model_ = model
        self.components_ = basis.vectors.copy()
        self.explained_variance_ = basis.variance.copy()
        self.explained_variance_ratio_ = basis.variance / model.total_variance
        self.singular_values_ = np.sqrt(basis.variance * (n - 1))
        self.mean_ = (basis.shift + basis.offset)[0]
        self.var_ = model.deviation**2 * (n - 1) / n
        self.n_components_ = self._n_features_out = model.n_components
        self.n_samples_ = self.n_samples_seen_ = n
        rest = min(n, len(self.mean_)) - model.n_components
        self.noise_variance_ = (
            max(model.total_variance - basis.variance.sum(), 0) / rest if rest > 0 else 0.0
        )
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.model_.transform(self._checked(X, reset=False), self.whiten)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.model_.inverse_transform(
            X if is_dask(X) or is_sparse(X) else np.asarray(X), self.whiten
        )

    def get_covariance(self) -> Any:
        """The covariance of the scaled features under probabilistic PCA."""
        check_is_fitted(self, "model_")
        return probabilistic.covariance(self.model_.basis, self.noise_variance_)

    def get_precision(self) -> Any:
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each sample under probabilistic PCA."""
        check_is_fitted(self, "model_")
        found = self.model_.outliers(self._checked(X, reset=False))
        return probabilistic.log_likelihood(
            self.model_.basis, self.noise_variance_, found.t2.data, found.q.data
        )

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())
