"""Predicting an appended piece from the decoded slices before it.

Those hold the patterns that a piece of a few slices could not afford to store again.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.codec import entropy
from streampca.codec.fields import Fields, numbers
from streampca.codec.lattice import Lattice
from streampca.codec.regression import exact_factors, whole_weights
from streampca.kernels.buffers import Array

MOST_DEPTH = 256
_MOST_PLACES, _MOST_SAMPLES = 24, 2**13
_PARTS = 8
"""Earlier values are rounded to so many parts of a step."""
_WEIGHT_BITS = 2.0
"""What storing a weight takes, about."""


@dataclass(frozen=True)
class Earlier:
    """The values before a piece, along one axis."""

    axis: int
    values: Array

    def in_parts(self, lattice: Lattice, depth: int) -> Array:
        """(depth, places), the latest first. What lies far from the piece's range counts as 0."""
        values = np.moveaxis(self.values, self.axis, 0)[::-1][:depth].astype(np.float64)
        low, high = float(lattice.low.item()), float(lattice.high.item())
        near = (values >= low - (high - low)) & (values <= high + (high - low))
        steps = (values - lattice.centre.item()) / lattice.step.item()
        return np.where(near, np.rint(steps * _PARTS), 0).reshape(len(values), -1)


@dataclass(frozen=True)
class History:
    weights: Array
    """(slices, depth) whole numbers."""
    places: Array
    """(depth,) the binary places of the weights on each earlier slice."""

    @classmethod
    def of(cls, steps: Array, earlier: Earlier, lattice: Lattice) -> History | None:
        """For the piece in `steps`, which has NaN for its gaps. None if it would not pay."""
        past = earlier.in_parts(lattice, MOST_DEPTH) / _PARTS
        new = np.moveaxis(steps, earlier.axis, 0).reshape(-1, past.shape[1]).astype(np.float64)
        # What costs bits is what differs from its neighbour, so the differences are fitted.
        past, new = (x[:, 1:] - 0.95 * x[:, :-1] for x in (past, new))
        known = np.flatnonzero(np.isfinite(new).all(axis=0))
        count, known = len(known), known[:: len(known) // _MOST_SAMPLES + 1]
        past, new = past[: len(known) // 8, known], new[:, known]
        if not len(past):
            return None
        products, moments = np.dot(past, past.T) / len(known), np.dot(new, past.T) / len(known)
        lower = np.linalg.cholesky(products + (0.01 + 1e-12 * products.max()) * np.eye(len(past)))
        explained = np.cumsum(np.linalg.solve(lower, moments.T) ** 2, axis=0)
        total = np.mean(new**2, axis=1)
        left = np.maximum(total - explained, 0) + 0.05
        depths = np.arange(1, len(past) + 1)
        by_chance = 0.72 * (count / len(known) - 1)
        saved = count / 2 * np.log2((total + 0.05) / left).mean(axis=1)
        saved -= (_WEIGHT_BITS + by_chance) * depths
        if not saved.max() * len(new) > 400:
            return None
        depth = depths[saved.argmax()]
        lower, coarseness = lower[:depth, :depth], np.sqrt(12 * left[depth - 1].mean() / count)
        places = np.rint(np.log2(lower.diagonal() / coarseness)).clip(0, _MOST_PLACES).astype(int)
        return cls(whole_weights(lower, moments[:, :depth], np.ldexp(1.0, -places)), places)

    def steps(self, earlier: Earlier, lattice: Lattice) -> Array:
        """The prediction, shaped like the piece."""
        most = self.places.max()
        weights = np.ldexp(self.weights.astype(float), most - self.places)
        weights, past = exact_factors(weights.T, earlier.in_parts(lattice, len(self.places)))
        product = np.dot(weights.T, past).astype(np.float64) / (_PARTS * 2.0**most)
        across = np.delete(earlier.values.shape, earlier.axis)
        return np.moveaxis(product.reshape(-1, *across), 0, earlier.axis)

    def written(self) -> bytes:
        differences = entropy.encode(np.diff(self.places, prepend=0)[None, None])
        return numbers(len(self.places)) + differences + entropy.encode(self.weights[None])

    @classmethod
    def read(
        cls, fields: Fields, shape: tuple[int, ...], earlier: Earlier | None
    ) -> History | None:
        depth = fields.number(min(earlier.values.shape[earlier.axis], MOST_DEPTH) if earlier else 0)
        if earlier is None or not depth:
            return None
        places = np.cumsum(entropy.decode(fields, (1, 1, depth))).clip(0, _MOST_PLACES)
        return cls(entropy.decode(fields, (1, shape[earlier.axis], depth))[0], places)
