"""Predicting each value of a volume from 46 that are decoded before it.

They lie in its own slice and in the two before. Near an edge some are missing, and far-apart rows
may behave differently, so each *zone* of the volume has weights of its own.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from streampca.codec import entropy, neighbour_loops
from streampca.codec.entropy import Shape
from streampca.codec.fields import Damage, Fields, numbers
from streampca.codec.lattice import Lattice
from streampca.codec.regression import whole_weights
from streampca.kernels.buffers import Array

_BOX = itertools.product(range(3), range(-2, 3), range(-2, 3))
_BEHIND = [x for x in _BOX if x > (0, 0, 0) and (x[0] < 2 or max(map(abs, x[1:])) < 2)]
TAPS = np.array(sorted(_BEHIND, key=lambda x: (x[:2] != (0, 0), np.dot(x, x), x)))
"""How many slices, rows and columns back each neighbour lies. The two in its own row are first."""
_MOST_BANDS, _BAND_SAMPLES, _BAND_VALUES = 4, 2**11, 2**15
"""The inner rows are cut into bands, each fitted on so many samples, and of so many values."""
_LEAST_VALUES = 2**9
_MOST_PLACES = 40
_ROUNDING = 1 / 12
"""The variance that quantising adds to each neighbour."""


def _cuts(shape: Shape, bands: int) -> list[Array]:
    """For each axis, where its zones begin and end."""
    depth, height, width = shape
    inner = 2 + np.arange(bands + 1) * max(height - 4, 0) // bands
    wanted = [0, 1, 2, depth], [0, 1, *inner, height], [0, 1, 2, width - 2, width]
    return [np.unique(np.clip(each, 0, n)) for each, n in zip(wanted, shape, strict=True)]


def _offsets(shape: Shape) -> Array:
    return np.dot(TAPS, [shape[1] * shape[2], shape[2], 1])


@dataclass(frozen=True)
class Neighbours:
    shape: Shape
    bands: int
    weights: Array
    """(zones…, taps) whole numbers."""
    tap_places: Array
    zone_places: Array
    """The binary places of a weight are those of its tap and of its zone together."""

    def _levels(
        self, values: Array | None, codes: Array, skipped: Array, lattice: Lattice
    ) -> Array:
        offsets, (_, row_cuts, column_cuts) = _offsets(self.shape), _cuts(self.shape, self.bands)
        margin = int(np.abs(offsets).max()) + neighbour_loops.LANES
        levels = np.zeros(codes.size + 2 * margin, lattice.step.dtype)
        inside = levels[margin:-margin].reshape(self.shape)
        if values is not None:
            inside[...] = values
        places = self.tap_places + self.zone_places
        weights = np.ldexp(self.weights.astype(levels.dtype), -places).ravel()
        zoning = np.repeat(np.arange(len(row_cuts) - 1), np.diff(row_cuts)), column_cuts
        encoding, snap = values is not None, lattice.snaps
        if not neighbour_loops.run(
            encoding, levels, margin, codes, skipped, weights, offsets, *zoning, snap
        ):
            raise Damage("a code is too large")
        return inside

    def quantised(self, values: Array, skipped: Array, lattice: Lattice) -> tuple[Array, Array]:
        """The codes, and what they decode to."""
        codes = np.zeros(self.shape, np.int32)
        return codes, self._levels(values, codes, skipped, lattice)

    def decoded(self, codes: Array, skipped: Array, lattice: Lattice) -> Array:
        return self._levels(None, codes, skipped, lattice)

    def written(self) -> bytes:
        places = np.concatenate([self.tap_places, self.zone_places.ravel()])
        weights = self.weights.reshape(len(self.weights), -1, len(TAPS))
        return numbers(self.bands) + entropy.encode(places[None, None]) + entropy.encode(weights)

    @classmethod
    def read(cls, fields: Fields, shape: Shape) -> Neighbours | None:
        if not (bands := fields.number(_MOST_BANDS)):
            return None
        s, r, c = (len(each) - 1 for each in _cuts(shape, bands))
        places = entropy.decode(fields, (1, 1, len(TAPS) + s * r * c)).ravel()
        of_taps, of_zones = np.split(places.clip(-_MOST_PLACES, _MOST_PLACES), [len(TAPS)])
        weights = entropy.decode(fields, (s, r * c, len(TAPS))).reshape(s, r, c, -1)
        return cls(shape, bands, weights, of_taps, of_zones.reshape(s, r, c, 1))


def _inside(first: Array, last: Array, shape: Shape) -> Array:
    """(…, taps) whether a tap lies in the volume for all the places from `first` to `last`."""
    return ((first[..., None, :] >= TAPS) & (last[..., None, :] - TAPS < shape)).all(axis=-1)


def _ridged(products: Array, usable: Array, noise: float) -> Array:
    """The Cholesky factor of the taps' products, with those that are not `usable` made idle."""
    kept = products[..., :-1, :-1] * (usable[..., None] & usable[..., None, :])
    floor = noise + 1e-12 * products[..., -1, -1, None, None]
    return np.linalg.cholesky(kept + floor * np.eye(len(TAPS)))


@dataclass(frozen=True)
class Study:
    """What samples from the inside of a volume say of its neighbours."""

    shape: Shape
    products: Array
    """(bands, taps + 1, taps + 1) mean products of the neighbours and, last, the value itself."""
    noise: float
    deviation: float
    """Of what the prediction leaves."""
    left: Array
    """(2, samples) the values themselves, and what the prediction leaves of them."""

    @classmethod
    def of(cls, values: Array, skipped: Array, snap: bool, quick: bool = False) -> Study | None:
        """None if too few values have neighbours."""
        shape, noise = values.shape, 1e-3 if snap else _ROUNDING
        first = np.minimum(2, np.subtract(shape, 1))
        last = np.maximum(np.subtract(shape, [1, 3, 3]), first)
        bands = 1 if quick else min(values.size // _BAND_VALUES, shape[1] // 8, _MOST_BANDS) or 1
        count = min(_BAND_SAMPLES * (1 if quick else max(bands, 4)), values.size)
        at = np.random.default_rng(0).integers(first, last + 1, (count, 3))
        at = at[skipped[*at.T] == 0] if skipped.size else at
        if len(at) < _LEAST_VALUES:
            return None
        flat, usable = np.sort(np.ravel_multi_index(at.T, shape)), _inside(first, last, shape)
        back = np.append(_offsets(shape) * usable, 0)
        samples = values.ravel().take(flat[:, None] - back).astype(np.float64)

        # Where the prediction errs much, bits are spent anyway: so such samples count for less.
        weighted = samples
        for _ in range(1 if quick else 2):
            pooled = np.dot(weighted.T, weighted) / len(samples)
            lower = _ridged(pooled, usable, noise)
            weights = np.linalg.solve(lower.T, np.linalg.solve(lower, pooled[:-1, -1] * usable))
            left = samples[:, -1] - np.dot(samples[:, :-1], weights)
            deviation = np.sqrt(
                (1.25 * np.abs(left).mean()) ** 2 + noise * np.dot(weights, weights)
            )
            trust = 1 / np.sqrt(left**2 + deviation**2 + noise)
            weighted = samples * (trust / np.sqrt(np.mean(trust**2)))[:, None]
        band = (flat // shape[2] % shape[1] - first[1]) * bands // (last[1] - first[1] + 1)
        parts = (weighted[band == number] for number in range(bands))
        products = [(np.dot(x.T, x) + 50 * pooled) / (len(x) + 50) for x in parts]
        noisy = left + np.sqrt(12 * noise * np.dot(weights, weights)) * (flat * 0.618 % 1 - 0.5)
        return cls(shape, np.array(products), noise, deviation, np.stack([samples[:, -1], noisy]))

    def fitted(self) -> Neighbours:
        """Each zone's weights, as precise as the number of its values makes worth while."""
        bands, cuts = len(self.products), _cuts(self.shape, len(self.products))
        first, ends = (
            np.stack(np.meshgrid(*(each[part] for each in cuts), indexing="ij"), axis=-1)
            for part in (slice(None, -1), slice(1, None))
        )
        inner_first = np.minimum(2, np.subtract(self.shape, 1))
        inner_last = np.maximum(np.subtract(self.shape, [1, 3, 3]), inner_first)
        studied = _inside(inner_first, inner_last, self.shape)
        usable = _inside(first, ends - 1, self.shape) & studied
        band = ((first[..., 1] + ends[..., 1] - 4) * bands // 2) // max(self.shape[1] - 4, 1)
        products = self.products[band.clip(0, bands - 1)]

        news = _ridged(self.products.mean(axis=0), studied, self.noise).diagonal()
        tap_places = np.rint(np.log2(news / max(self.deviation, 0.3))).clip(-8, 16).astype(np.int32)
        counts = np.minimum((ends - first).prod(axis=-1, keepdims=True), 2**15)
        zone_places = np.rint(np.log2(counts / 8) / 2).astype(np.int32)
        weights = whole_weights(
            _ridged(products, usable, self.noise),
            products[..., :-1, -1] * usable,
            np.ldexp(1.0, -tap_places - zone_places),
        )
        return Neighbours(self.shape, bands, weights, tap_places, zone_places)
