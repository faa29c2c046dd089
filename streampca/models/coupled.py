"""`Coupled`: pairs of patterns in two sets of data, as `mca` and `cca` find them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from streampca.errors import OptionError
from streampca.io.containers import DataLike, as_column
from streampca.io.location import PathLike
from streampca.io.marks import Json
from streampca.kernels.buffers import Array
from streampca.layout.data import Labelled, Result
from streampca.layout.space import Space
from streampca.models.modes import as_variables, by_component
from streampca.models.pca import Model, model_from_saved
from streampca.models.projector import Projector, transform
from streampca.models.store import Saved
from streampca.signatures import StorageOptions

_SHOWN_ROWS = 12


@dataclass(frozen=True)
class Side:
    projector: Projector
    """Its vectors give the scores. Those of `cca` are not orthonormal."""
    loadings: Array
    """(k, m) the patterns, scaled and weighted."""
    filler: Model | None = None
    """Under `missing="fill"`: what estimates the gaps."""

    @property
    def patterns(self) -> Labelled:
        return self.projector.by_component(self.loadings * self.projector.basis.unit)

    def scores(self, given: DataLike) -> Result:
        data = self.projector.data_from(as_column(given))
        if self.filler:
            data = self.projector.data_from(self.filler.fill(data))
        return transform(self.projector, data)

    def saved(self, made: Json) -> Saved:
        filler = self.filler.saved if self.filler else None
        own = Saved.of("side", self.projector, made)
        return own.adding("side", {"patterns": self.loadings}, {}, filler=filler)


def side_by_side(x: xr.Dataset, y: xr.Dataset) -> xr.Dataset:
    """One Dataset. Where their labels differ, those of `y` get "y_" in front."""
    names = [*y.dims, *y.coords]
    ours = {*x.dims, *x.coords}
    differing = [
        name for name in names if name in ours and not x[name].variable.equals(y[name].variable)
    ]
    moved = [name for name in names if name in ours and set(y[name].dims) & set(differing)]
    renamed = y.rename({name: f"y_{name}" for name in (*differing, *moved)})
    return xr.merge([x, renamed], compat="override", join="exact", combine_attrs="override")


@dataclass(frozen=True, eq=False, repr=False)
class Coupled:
    """Pairs of patterns whose scores vary together. Made by `mca` and `cca`.

    Attributes
    ----------
    method : "mca" or "cca"
    n_samples : int or float
        How many samples both sides have, or their total weight.
    n_leading : (int, int) or None
        How many principal components of each side `cca` worked on. None if it took all features.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> x_patterns, y_patterns = spca.cca(x, x @ np.ones((3, 5)), 1).patterns
    >>> x_patterns.shape, y_patterns.shape
    ((1, 3), (1, 5))
    """

    method: str
    sides: tuple[Side, Side]
    covariances: Array
    """(k,) of each pair of scores."""
    total_squares: float
    """Of all the singular values. NaN if they were not all found."""
    n_samples: float
    n_leading: tuple[int, int] | None = None
    made: Json = field(default_factory=dict)
    inputs: tuple[str, ...] = ()

    @property
    def n_components(self) -> int:
        """k, the number of pairs."""
        return len(self.covariances)

    @property
    def singular_values(self) -> xr.DataArray:
        """(component) of the cross-covariance, from n − 1. For `cca` it is whitened first."""
        return by_component(self.covariances, "singular_values")

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """(component) each squared singular value's share of all. NaN from the Krylov solver."""
        return by_component(self.covariances**2 / self.total_squares, "squared_covariance_fraction")

    @property
    def correlations(self) -> xr.DataArray:
        """(component) of each pair of scores."""
        x, y = (side.projector.basis.whitening for side in self.sides)
        return by_component(np.minimum(self.covariances * x * y, 1), "correlations")

    @property
    def patterns(self) -> tuple[Labelled, Labelled]:
        """For x and y: (component, features…) in its units, per standard deviation of its score."""
        return self.sides[0].patterns, self.sides[1].patterns

    def transform(
        self, x: DataLike | None = None, y: DataLike | None = None
    ) -> tuple[Result, Result] | Result:
        """Give the scores of both sides, or of one.

        Parameters
        ----------
        x, y : array, frame, xarray object or path
            Each with the features of its side, and any number of samples.

        Returns
        -------
        scores, or a pair of them
            (samples…, component). Those of `cca` have unit variance. Computed for data in memory;
            otherwise lazy, in one pass.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
        >>> [scores.shape for scores in spca.mca(x, y, 2).transform(x, y)]
        [(200, 2), (200, 2)]
        """
        given = zip(self.sides, (x, y), strict=True)
        scores = [side.scores(data) for side, data in given if data is not None]
        if not scores:
            raise OptionError("Give x, y or both.")
        return scores[0] if len(scores) == 1 else (scores[0], scores[1])

    def to_dataset(self) -> xr.Dataset:
        """Gather the patterns and the figures, ready for `write`. No data is read.

        Returns
        -------
        xarray.Dataset
            `x_patterns`, `y_patterns`, `singular_values`, `squared_covariance_fraction` and
            `correlations`. Where the grids differ, y's dimensions have "y_" in front.

        Examples
        --------
        >>> import numpy as np, streampca as spca
        >>> x = np.random.default_rng(0).normal(size=(200, 5))
        >>> spca.mca(x[:, :2], x[:, 2:], 1).to_dataset().y_patterns.dims
        ('component', 'y_feature')
        """
        return side_by_side(*self.by_side)

    @property
    def by_side(self) -> tuple[xr.Dataset, xr.Dataset]:
        """What `to_dataset` joins. The figures are with x."""
        what = "pattern, per standard deviation of the score"
        x, y = (
            xr.Dataset(as_variables(f"{name}_patterns", side.patterns, what))
            for name, side in zip("xy", self.sides, strict=True)
        )
        figures = self.singular_values, self.squared_covariance_fraction, self.correlations
        named: dict[Hashable, xr.DataArray] = {each.name: each for each in figures}
        attrs = {"method": self.method, "n_samples": self.n_samples}
        leading = {"n_leading": list(self.n_leading)} if self.n_leading else {}
        return x.assign(named).assign_attrs(attrs | leading), y

    @property
    def saved(self) -> Saved:
        """What `save` writes."""
        names = ("method", "total_squares", "n_samples", "n_leading")
        figures = {name: getattr(self, name) for name in names}
        parts = {name: side.saved(self.made) for name, side in zip("xy", self.sides, strict=True)}
        arrays = {"singular_values": self.covariances}
        return Saved("coupled", arrays, figures, Space((), ()), None, self.made, parts=parts)

    def save(
        self, path: PathLike, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the pairs as a zarr store, which `load` reads.

        Parameters
        ----------
        path, overwrite, storage_options
            As for `Model.save`.

        Examples
        --------
        >>> import tempfile, numpy as np, streampca as spca
        >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.mca(x, y, 2).save(f"{folder}/pairs.zarr")
        ...     spca.load(f"{folder}/pairs.zarr").n_components
        2
        """
        self.saved.save(path, overwrite, storage_options, self.inputs)

    def __repr__(self) -> str:
        sizes = " and ".join(f"{side.projector.space.size:,}" for side in self.sides)
        lines = [
            f"{self.method.upper()}: {self.n_components} pairs of {sizes} features, "
            f"from {self.n_samples:,.10g} samples"
        ]
        if self.n_leading:
            lines.append("within the leading {} and {} components".format(*self.n_leading))
        rows = zip(self.covariances[:_SHOWN_ROWS], self.correlations.values, strict=False)
        lines.append("component  singular value  correlation")
        lines += [f"{n:>9}  {value:>14.6g}  {r:>11.4f}" for n, (value, r) in enumerate(rows, 1)]
        return "\n".join(lines)


def coupled_from_saved(saved: Saved) -> Coupled:
    def side(part: Saved) -> Side:
        filler = model_from_saved(part.parts["filler"]) if part.parts else None
        return Side(part.projector, part.arrays["patterns"], filler)

    figures, sides = saved.figures, (side(saved.parts["x"]), side(saved.parts["y"]))
    leading = figures["n_leading"]
    return Coupled(
        figures["method"],
        sides,
        saved.arrays["singular_values"],
        figures["total_squares"],
        figures["n_samples"],
        (leading[0], leading[1]) if isinstance(leading, list) else None,
        saved.made,
    )
