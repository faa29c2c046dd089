"""`Rotation`: a model's components, turned so that each loads on few features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.containers import DataLike
from streampca.io.location import PathLike
from streampca.kernels.buffers import Array
from streampca.kernels.rotation import rotation_of
from streampca.kernels.spectrum import oriented
from streampca.layout.data import Labelled, Result
from streampca.models.inverse import inverse_transform
from streampca.models.modes import Modes, by_component
from streampca.models.projector import Projector, transform
from streampca.models.recentring import explained_shares
from streampca.models.store import Saved
from streampca.options import Missing, RotateOptions
from streampca.signatures import StorageOptions


class Unrotated(Protocol):
    """What a rotation needs of a `Model`."""

    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def projector(self) -> Projector: ...
    @property
    def modes(self) -> Modes: ...
    @property
    def saved(self) -> Saved: ...
    def recenter(self, data: DataLike) -> Self: ...


Rotated = TypeVar("Rotated", bound=Unrotated)


@dataclass(frozen=True, eq=False, repr=False)
class Rotation(Generic[Rotated]):
    """Rotated components, by falling variance. Made by `Model.rotate`.

    Together they hold what the model's components held, and rebuild the same data.

    Attributes
    ----------
    model : Model
        The one that was rotated.
    method : "varimax" or "promax"

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> sources = np.random.default_rng(0).normal(size=(500, 2))
    >>> rotated = spca.fit(sources @ [[3, 3, 0, 0], [0, 0, 2, 2]], 2).rotate("promax")
    >>> rotated.components.values.round(2) + 0
    array([[0.71, 0.71, 0.  , 0.  ],
           [0.  , 0.  , 0.71, 0.71]])
    """

    model: Rotated
    method: str
    turn: Array
    """(k, k) the model's loadings times this are the rotated ones."""

    @cached_property
    def modes(self) -> Modes:
        """The components as tables and pictures show them."""
        modes = self.model.modes
        basis = modes.projector.basis
        mix = self.turn * np.sqrt(basis.variance)[:, None]
        variance = (mix**2).sum(axis=0)
        vectors = np.dot((mix / np.sqrt(variance)).T, basis.vectors)
        projector = replace(
            modes.projector, basis=replace(basis, vectors=vectors, variance=variance)
        )
        among = np.linalg.inv(np.dot(self.turn.T, self.turn))
        return replace(modes, projector=projector, rotation=self.method, among=among)

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return len(self.turn)

    @property
    def components(self) -> Labelled:
        """(component, features…), each of length 1 after scaling and weighting."""
        return self.modes.components

    @property
    def patterns(self) -> Labelled:
        """(component, features…) in the data's units, per standard deviation of the score."""
        return self.modes.patterns

    @property
    def correlations(self) -> Labelled:
        """(component, features…) of each feature with each score."""
        return self.modes.correlations

    @property
    def explained_variance(self) -> xr.DataArray:
        """(component) the variance of the scores. Under promax they correlate, and so overlap."""
        return by_component(self.modes.projector.basis.variance, "explained_variance")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """(component) the share of the total variance."""
        return by_component(self.modes.shares, "explained_variance_ratio")

    def transform(
        self, data: DataLike, whiten: bool = False, missing: Missing | None = None
    ) -> Result:
        """Give the scores of the rotated components.

        Parameters
        ----------
        data, whiten, missing
            As for `Model.transform`.

        Returns
        -------
        scores
            (samples…, component). Computed for data in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 6))
        >>> spca.fit(data, 3).rotate().transform(data, whiten=True).std(axis=0, ddof=1).round(6)
        array([1., 1., 1.])
        """
        projector = self.model.projector.treating(missing)
        return transform(projector, projector.data_from(data), self._mix(whiten), whiten)

    def _mix(self, whiten: bool) -> Array:
        """From the model's scores to the rotated ones."""
        mix = self.model.projector.basis.whitening[:, None] * np.linalg.inv(self.turn).T
        return mix if whiten else mix * np.sqrt(self.modes.projector.basis.variance)

    def as_affine(
        self, whiten: bool = False, missing: Missing | None = None
    ) -> tuple[Array, Array]:
        """Give one matrix and one offset, so that the scores are ``x @ W + b``. No data is read.

        It is refused where `Model.as_affine` is.

        Parameters
        ----------
        whiten, missing
            As for `transform`.

        Returns
        -------
        W, b : numpy.ndarray
            (m, k) and (k,)

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(5, 1, (50, 3))
        >>> W, b = (found := spca.fit(x, 2).rotate()).as_affine()
        >>> np.allclose(x @ W + b, found.transform(x))
        True
        """
        return self.model.projector.treating(missing).affine(self._mix(whiten))

    def inverse_transform(self, scores: DataLike, whiten: bool = False) -> Result:
        """Rebuild data, in its own units, from rotated scores.

        Parameters
        ----------
        scores, whiten
            As for `Model.inverse_transform`.

        Returns
        -------
        data
            (samples…, features…). Computed for scores in memory; otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 3))
        >>> rotated = spca.fit(data).rotate()
        >>> np.allclose(rotated.inverse_transform(rotated.transform(data)), data)
        True
        """
        return inverse_transform(self.modes.projector, scores, whiten)

    def recenter(self, data: DataLike) -> Self:
        """The same components with the means and trend of other data.

        Parameters
        ----------
        data
            As for `Model.recenter`.

        Returns
        -------
        Rotation

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 6))
        >>> rotated = spca.fit(data, 3).rotate()
        >>> np.allclose(rotated.recenter(data + 9).transform(data + 9), rotated.transform(data))
        True
        """
        return replace(self, model=self.model.recenter(data))

    def explained(self, data: DataLike, missing: Missing | None = None) -> xr.DataArray:
        """Give the share of other data's variance that each rotated component holds, now.

        Parameters
        ----------
        data, missing
            As for `Model.explained`.

        Returns
        -------
        xarray.DataArray

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 6))
        >>> rotated = spca.fit(data, 3).rotate()
        >>> np.allclose(rotated.explained(data), rotated.explained_variance_ratio)
        True
        """
        projector, centred = self.model.projector.treating(missing), self.model.modes.is_centred
        return by_component(
            explained_shares(projector, data, centred, self._mix(False)), "explained"
        )

    def to_dataset(self, n_effective: float | None = None) -> xr.Dataset:
        """Gather the rotated maps, and the spectrum before rotation. No data is read.

        Parameters
        ----------
        n_effective : float, optional
            As for `Model.variance_error`.

        Returns
        -------
        xarray.Dataset
            As from `Model.to_dataset`, but for `variance_error`, which rotated variances lack.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> data = np.random.default_rng(0).normal(size=(50, 6))
        >>> spca.fit(data, 3).rotate().to_dataset().patterns.dims
        ('component', 'feature')
        """
        return self.modes.to_dataset(n_effective)

    @property
    def saved(self) -> Saved:
        """What `save` writes."""
        return self.model.saved.adding("rotation", {"turn": self.turn}, {"method": self.method})

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the rotation, with its model, as a zarr store that `load` reads.

        Parameters
        ----------
        path, overwrite, storage_options
            As for `Model.save`.

        Examples
        --------
        >>> import tempfile, streampca as spca
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]]).rotate().save(f"{folder}/r.zarr")
        ...     spca.load(f"{folder}/r.zarr").method
        'varimax'
        """
        self.saved.save(path, overwrite, storage_options, self.model.inputs)

    def __repr__(self) -> str:
        return "\n".join(
            [f"Rotation: {self.n_components} components by {self.method}", *self.modes.table()]
        )


def rotate(model: Rotated, options: RotateOptions) -> Rotation[Rotated]:
    basis = model.projector.basis
    if not (real := int(np.count_nonzero(basis.whitening))):
        raise OptionError("The model has no components to rotate.")
    if real < len(basis.variance):
        raise OptionError(f"Only {real} components have variance. Rotate model.truncate({real}).")
    deviation = np.sqrt(basis.variance)
    loadings = basis.vectors.T * deviation
    turn = rotation_of(loadings, options.power if options.method == "promax" else None)
    turn = turn[:, np.argsort(-np.linalg.norm(turn * deviation[:, None], axis=0), kind="stable")]
    # Each component's sign is that of the model's rule.
    turned = np.dot(turn.T, loadings.T)
    signs = np.sign(np.vecdot(oriented(turned.copy()), turned))
    return Rotation(model, options.method, turn * signs)
