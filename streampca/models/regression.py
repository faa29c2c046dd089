"""`Regression`: what `regress` found, to predict with and to save."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from streampca.io.containers import DataLike
from streampca.io.location import PathLike
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.layout.data import UNNAMED, Labelled, Result
from streampca.layout.space import Part, Space
from streampca.models.inverse import inverse_transform
from streampca.models.modes import by_component
from streampca.models.pca import Model, model_from_saved
from streampca.models.projector import Projector, mixed_scores, transform
from streampca.models.store import Saved
from streampca.options import Missing
from streampca.signatures import StorageOptions


@dataclass(frozen=True, eq=False)
class Regression:
    """A regression on principal components. Made by `regress`.

    Attributes
    ----------
    cv_rmse : xarray.DataArray
        (component) for 1, 2, … components: the root of the folds' mean squared errors, averaged.
    n_components : int
        The number with the least `cv_rmse`.
    model : Model
        The components, fitted on all the samples.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
    >>> spca.regress(x, x @ [1, 0, 2]).coefficients.values.round(6) + 0
    array([1., 0., 2.])
    """

    cv_rmse: xr.DataArray
    n_components: int
    model: Model
    slopes: Array
    """(component, target)"""
    target_mean: Array
    targets: Array | None
    """The labels of several targets, or None for one."""
    field: Space | None = None
    """The targets' own dimensions and labels, if they are a field."""

    @property
    def coefficients(self) -> Labelled:
        """The change in the prediction per unit of each feature.

        (features…), (target, features…), or with a field's own dimensions in front. Those that the
        features have too then begin with "target_".
        """
        basis, space = self.model.basis.truncate(self.n_components), self.model.space
        values = np.dot(self.slopes[: self.n_components].T, basis.vectors) * basis.factor
        values[np.isnan(self.target_mean)] = np.nan
        if self.field is None and self.targets is None:
            return space.label(values[0], units=False)
        if self.field is None or len(self.field.parts) > 1:
            labels = np.arange(len(values)) if self.targets is None else self.targets
            return space.label(values, {"target": labels}, units=False)
        (part,), coords = self.field.parts, self.field.coords
        lead = {
            f"target_{dim}" if dim in space.feature_dims else dim: np.asarray(
                coords.get(dim, range(n))
            )
            for dim, n in zip(part.feature_dims, part.shape, strict=True)
        }
        return space.label(values.reshape(*part.shape, -1), lead, units=False)

    def predict(
        self, data: DataLike, n_components: int | None = None, missing: Missing | None = None
    ) -> Result | pd.Series:
        """Predict the targets of other samples.

        Parameters
        ----------
        data : array, frame, xarray object or path
            Any number of samples, with the features of the fit. Targets among them are ignored.
        n_components : int, optional
            How many to use. By default, the number that cross-validation chose.
        missing : "raise", "drop_samples" or "fill", optional
            As for `Model.transform`.

        Returns
        -------
        predictions
            (samples…), (samples…, target) for several targets, or shaped like a field. Computed
            for data in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
        >>> spca.regress(x, x @ [1, 0, 2]).predict([[1, 1, 1]]).round(6)
        array([3.])
        """
        projector = self.model.truncate(
            self.n_components if n_components is None else n_components
        ).projector
        projector, slopes = (
            projector.treating(missing),
            self.slopes[: len(projector.basis.variance)],
        )
        given = projector.data_from(data)
        if self.field is not None:
            return inverse_transform(self._to_field(slopes), transform(projector, given), False)
        if slopes.shape[1] <= len(slopes):
            labelled, values = mixed_scores(projector, given, slopes)
        else:
            labelled, scores = mixed_scores(projector, given, None)
            values = scores @ slopes
        values = values + self.target_mean
        if self.targets is not None:
            return labelled.per_sample(values, "prediction", "target", self.targets)
        if labelled.data.like_table:
            return labelled.data.like_table({("prediction",): values}, False)
        if labelled.data.kind in ("array", "dask"):
            return values[..., 0]
        result: pd.DataFrame = labelled.per_sample(values, "prediction", "target", np.arange(1))
        if isinstance(result, xr.DataArray):
            return result.isel(target=0, drop=True)
        return result[0].rename("prediction")

    def as_affine(self, n_components: int | None = None) -> tuple[Array, Array]:
        """Give one matrix and one offset, so that predictions are ``x @ W + b``. No data is read.

        A field's targets are flattened.

        Parameters
        ----------
        n_components
            As for `predict`.

        Returns
        -------
        W, b : numpy.ndarray
            (m, t) and (t,), for t targets.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(5, 1, (50, 3))
        >>> W, b = (found := spca.regress(x, x[:, :2])).as_affine()
        >>> np.allclose(x @ W + b, found.predict(x))
        True
        """
        model = self.model.truncate(self.n_components if n_components is None else n_components)
        matrix, offset = model.projector.affine(self.slopes[: model.n_components])
        return matrix, offset + self.target_mean

    def _to_field(self, slopes: Array) -> Projector:
        """What turns scores into the field of targets."""
        assert self.field is not None
        present, ones = ~np.isnan(self.target_mean), np.ones(len(slopes))
        means = np.nan_to_num(self.target_mean)[None]
        basis = Basis(means, 0 * means, present * 1.0, present, slopes, ones, ones)
        return Projector(basis, self.field, None, "raise", self.model.memory)

    @property
    def saved(self) -> Saved:
        """What `save` writes."""
        space = self.field
        if space is None:
            coords = {} if self.targets is None else {"target": xr.Variable("target", self.targets)}
            part = Part(UNNAMED, ("target",), ("target",), self.target_mean.shape, {})
            space = Space((part,), (), coords)  # type: ignore[arg-type]
        arrays = {"slopes": self.slopes, "mean": self.target_mean}
        target = Saved("target", arrays, {"field": bool(self.field)}, space, None, self.model.made)
        errors, best = {"cv_rmse": self.cv_rmse.values}, {"best": self.n_components}
        return self.model.saved.adding("regression", errors, best, target=target)

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the regression, with its model, as a zarr store that `load` reads.

        Parameters
        ----------
        path, overwrite, storage_options
            As for `Model.save`.

        Examples
        --------
        >>> import tempfile, numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(size=(100, 3)) * [3, 2, 1]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.regress(x, x @ [1, 0, 2]).save(f"{folder}/regression.zarr")
        ...     spca.load(f"{folder}/regression.zarr").predict([[1, 1, 1]]).round(6)
        array([3.])
        """
        self.saved.save(path, overwrite, storage_options, self.model.inputs)

    def __repr__(self) -> str:
        best = float(self.cv_rmse[self.n_components - 1])
        count = f"{self.n_components} of {len(self.cv_rmse)} components"
        return f"Regression: best with {count}, cv_rmse {best:.6g}"


def regression_from_saved(saved: Saved) -> Regression:
    target = saved.parts["target"]
    is_field, labels = target.figures["field"], target.space.coords.get("target")
    return Regression(
        by_component(saved.arrays["cv_rmse"], "cv_rmse"),
        saved.figures["best"],
        model_from_saved(saved),
        target.arrays["slopes"],
        target.arrays["mean"],
        None if is_field or labels is None else labels.values,
        target.space if is_field else None,
    )
