"""A `NoiseModel` as the figures and arrays of a saved model."""

from __future__ import annotations

import math
from dataclasses import replace

from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.kernels.spikes import Spikes
from streampca.noise.model import NoiseModel, SampleLevels, Stripes

_DIRECTIONS = {
    "analysis": "vectors",
    "synthesis": "synthesis",
    "denoising_shift": "shift",
    "denoising_offset": "offset",
    "denoising_variance": "variance",
    "denoising_gains": "gains",
}
"""The stored names of the arrays of `directions`."""


def as_stored(noise: NoiseModel) -> tuple[dict, dict[str, Array]]:
    """Its figures, and its arrays. `docs/format.md` specifies them."""
    figures, arrays = dict(vars(noise)), {"unchanged": noise.unchanged}
    del figures["unchanged"]
    figures["most_removed"] = None if math.isinf(noise.most_removed) else noise.most_removed
    figures["sample_levels"] = noise.sample_levels and vars(noise.sample_levels)
    if spikes := noise.spikes:
        figures["spikes"] = {"threshold": spikes.threshold, "share": spikes.share}
        arrays["tolerated"] = spikes.tolerated
    if stripes := noise.stripes:
        figures["stripes"], arrays["stripes"] = {"axis": stripes.axis}, stripes.variance
    if own := noise.directions:
        figures["directions"] = {"level": own.level}
        arrays |= {name: getattr(own, attribute) for name, attribute in _DIRECTIONS.items()}
    return figures, arrays


def from_stored(figures: dict, arrays: dict[str, Array], basis: Basis) -> NoiseModel:
    """`basis` is the model's."""

    def tuples(value: object) -> object:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    found: dict = {name: tuples(value) for name, value in figures.items()}
    if levels := figures["sample_levels"]:
        found["sample_levels"] = SampleLevels(**{**levels, "span": tuple(levels["span"])})
    if figures["spikes"]:
        found["spikes"] = Spikes(tolerated=arrays["tolerated"], **figures["spikes"])
    if figures["stripes"]:
        found["stripes"] = Stripes(figures["stripes"]["axis"], arrays["stripes"])
    if figures["directions"]:
        own: dict = {attribute: arrays[name] for name, attribute in _DIRECTIONS.items()}
        own["oblique"] = own.pop("synthesis")
        found["directions"] = replace(basis, **own, **figures["directions"])
    if figures["most_removed"] is None:
        found["most_removed"] = math.inf
    return NoiseModel(unchanged=arrays["unchanged"], **found)
