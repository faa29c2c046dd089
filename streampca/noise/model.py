"""`NoiseModel`: what kinds of noise a fit found, and how strong they are."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, Columns, row_sums
from streampca.kernels.spikes import Spikes


@dataclass(frozen=True)
class SampleLevels:
    """How a sample's noise variance is told, as a multiple of the features' own."""

    kind: Literal["residual", "counts"]
    """From the sum of its squared residuals, or from the sum of its counts."""
    unit: float
    """The sum that stands for a level of 1."""
    least: float
    """No sample counts as quieter than this. It would outweigh the others in the fit."""
    trust: float = 1.0
    """The sum of few features is mostly chance, so its logarithm is shrunk by this."""
    span: tuple[float, float] = (1.0, 1.0)
    """The levels between which nine samples in ten lay."""

    def of(self, values: Array, residual: Array | None) -> Array:
        if residual is None or self.kind == "counts":
            sums = row_sums(np.nan_to_num(values).astype(np.float32, copy=False))
        else:
            sums = np.einsum("ij,ij->i", residual, residual)
        return np.maximum(np.maximum(sums / self.unit, 0) ** self.trust, self.least)

    def scaled(self, levels: Array, weights: Array) -> SampleLevels:
        """So that these `levels` become 1 on average."""
        mean = float(np.average(levels, weights=weights))
        low, high = np.quantile(levels / mean, [0.05, 0.95]).tolist()
        unit = self.unit * mean ** (1 / self.trust)
        return replace(self, unit=unit, least=self.least / mean, span=(low, high))


@dataclass(frozen=True)
class Stripes:
    axis: int
    """The sample axis that counts the lines."""
    variance: Array
    """(m,) of each feature's offsets, over that of its noise."""


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """The kinds of noise that a fit found, and their strength. Print it for a summary.

    A kind is absent unless the data gave evidence of it. `Model.noise` has each feature's level.

    Attributes
    ----------
    unchanged : array of bool
        (m,) the flattened features whose noise could not be told from their signal.
    feature_correlation : float
        Of the noise of neighbouring features.
    sample_correlation : tuple
        For each sample dimension, that of samples one apart and two apart.
    sample_levels, spikes, stripes : optional
        Each is None where there was no evidence of it.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 40))
    >>> print(spca.fit(clean + rng.normal(0, 0.5, clean.shape), "auto", scale="noise").noise_model)
    Noise: estimated, with a deviation of 0.48 to 0.52
    """

    deviations: tuple[float, float]
    """The least and the greatest, in the data's units."""
    unchanged: Array
    given: bool = False
    sample_dims: tuple[str, ...] = ()
    feature_correlation: float = 0.0
    sample_correlation: tuple[tuple[float, float], ...] = ()
    sample_levels: SampleLevels | None = None
    spikes: Spikes | None = None
    stripes: Stripes | None = None
    combinations: int = 0
    """Features that are copies or exact combinations of others."""
    background: float | None = None
    """A sample that has this value in every feature stands for no measurement."""
    counts: bool = False
    """Whether values are counts near 0, which denoising must not make negative."""
    quantum: float | None = None
    """What one count is worth, if the noise is that of counts."""
    directions: Basis | None = None
    """What denoising projects on, if not the model's components: as under shared noise."""
    most_removed: float = math.inf
    """The sum of squares, in deviations, that noise can have. A sample that would lose more is rare
    signal, and is kept whole."""
    coherence: tuple[tuple[float, ...], ...] = field(default=())
    """For each sample dimension and component: the correlation of neighbours' signal."""

    @classmethod
    def blank(cls, m: int) -> NoiseModel:
        """Under it, denoising is the plain projection."""
        return cls((0.0, 0.0), np.zeros(m, bool))

    def columns(self, which: Columns) -> NoiseModel:
        """For some features, or for all in another order."""
        stripes = self.stripes and replace(self.stripes, variance=self.stripes.variance[which])
        spikes = self.spikes and self.spikes.columns(which)
        directions = self.directions and self.directions.columns(which)
        unchanged = self.unchanged[which]
        return replace(
            self, unchanged=unchanged, spikes=spikes, stripes=stripes, directions=directions
        )

    def for_dims(self, dims: tuple[str, ...]) -> NoiseModel:
        """For data with these sample dimensions. They match by name, or else by position."""
        own = self.sample_dims
        if dims == own or (len(dims) == len(own) and not set(dims) & set(own)):
            return self
        stripes = self.stripes
        if stripes and len(dims) > 1 and own[stripes.axis] in dims:
            stripes = replace(stripes, axis=dims.index(own[stripes.axis]))
        else:
            stripes = None
        if not set(dims) <= set(own):
            return replace(
                self, sample_dims=dims, stripes=stripes, sample_correlation=(), coherence=()
            )
        places = [own.index(dim) for dim in dims]
        return replace(
            self,
            sample_dims=dims,
            stripes=stripes,
            sample_correlation=self.sample_correlation
            and tuple(self.sample_correlation[i] for i in places),
            coherence=self.coherence and tuple(self.coherence[i] for i in places),
        )

    def truncated(self, k: int) -> NoiseModel:
        """With a count of the user's, denoising projects whatever the noise may be."""
        coherence = tuple(along[:k] for along in self.coherence)
        directions = self.directions and self.directions.truncate(k)
        unchanged = np.zeros_like(self.unchanged)
        return replace(
            self,
            most_removed=math.inf,
            unchanged=unchanged,
            coherence=coherence,
            directions=directions,
        )

    @property
    def needs_whole_samples(self) -> bool:
        """Whether denoising does more to a sample than project it and keep some features."""
        parts = self.spikes, self.stripes, self.sample_levels, self.directions
        return (
            any(parts)
            or self.background is not None
            or self.counts
            or math.isfinite(self.most_removed)
        )

    def _findings(self) -> list[str]:
        found = [f"that of counts, each worth {self.quantum:.3g}"] if self.quantum else []
        if levels := self.sample_levels:
            low, high = np.sqrt(levels.span)
            found.append(f"varies between samples: {low:.2g} to {high:.2g} times that")
        if self.feature_correlation:
            found.append(
                f"shared by neighbouring features: correlation {self.feature_correlation:.2f}"
            )
        for dim, (next_one, _) in zip(self.sample_dims, self.sample_correlation, strict=False):
            if next_one:
                found.append(f"shared by neighbours along {dim}: correlation {next_one:.2f}")
        if self.spikes:
            found.append(f"spikes or dead values in {100 * self.spikes.share:.2g}% of the values")
        if stripes := self.stripes:
            striped = stripes.variance[stripes.variance > 0]
            found.append(
                f"stripes, one for each {self.sample_dims[stripes.axis]}, in {len(striped):,} "
                f"features: up to {np.sqrt(striped.max(initial=0)):.2g} times the deviation"
            )
        if self.combinations:
            found.append(f"{self.combinations:,} features are exact combinations of others")
        if self.background is not None:
            found.append(f"samples that are {self.background:g} throughout are background")
        if count := int(self.unchanged.sum()):
            found.append(
                f"cannot be told from signal in {count:,} of {len(self.unchanged):,} features"
            )
        return found

    def in_words(self) -> list[str]:
        """The strength of the noise, and then each kind that was found."""
        low, high = (f"{each:.2g}" for each in self.deviations)
        span = low if low == high else f"{low} to {high}"
        return [
            f"{'given' if self.given else 'estimated'}, with a deviation of {span}",
            *self._findings(),
        ]

    def __repr__(self) -> str:
        return "Noise: " + "\n  ".join(self.in_words())
