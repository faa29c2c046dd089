"""Predicting each value of a volume from 46 that are decoded before it.

They lie in its own slice and in the two before. Near an edge some are missing, and far-apart rows
may behave differently, so each *zone* of the volume has weights of its own. So may the inside
of each slice: the bands of a spectrum differ much in their noise.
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
_MOST_PLACES, _SLICE_PLACES = 40, 6
_UNEVEN, _SLICE_SAMPLES, _PRIOR = 0.05, 2**12, 0.1
"""Slices that differ by more get weights from at most so many samples, and a trace of the rest."""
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
    slice_weights: Array
    """(slices from the third on, taps), or none. All their zones have `_SLICE_PLACES`."""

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
        of_slices = np.ldexp(
            self.slice_weights.astype(levels.dtype), -self.tap_places - _SLICE_PLACES
        )
        weights = np.concatenate([weights, of_slices.ravel()])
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
        changes = np.diff(self.slice_weights, axis=0, prepend=0)[None]
        volumes = map(entropy.encode, (places[None, None], weights, changes))
        return numbers(self.bands, len(self.slice_weights) > 0) + b"".join(volumes)

    @classmethod
    def read(cls, fields: Fields, shape: Shape) -> Neighbours | None:
        if not (bands := fields.number(_MOST_BANDS)):
            return None
        slices = max(shape[0] - 2, 0) * fields.number(1)
        s, r, c = (len(each) - 1 for each in _cuts(shape, bands))
        places = entropy.decode(fields, (1, 1, len(TAPS) + s * r * c)).ravel()
        of_taps, of_zones = np.split(places.clip(-_MOST_PLACES, _MOST_PLACES), [len(TAPS)])
        weights = entropy.decode(fields, (s, r * c, len(TAPS))).reshape(s, r, c, -1)
        slice_weights = entropy.decode(fields, (1, slices, len(TAPS)))[0].cumsum(axis=0)
        return cls(shape, bands, weights, of_taps, of_zones.reshape(s, r, c, 1), slice_weights)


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
    unevenness: float
    """How much more the error's size differs between slices than it would by chance."""

    @classmethod
    def of(cls, values: Array, skipped: Array, snap: bool, quick: bool = False) -> Study | None:
        """None if too few values have neighbours."""
        shape, noise = values.shape, 1e-3 if snap else _ROUNDING
        first = np.minimum(2, np.subtract(shape, 1))
        last = np.maximum(np.subtract(shape, [1, 3, 3]), first)
        bands = 1 if quick else min(values.size // _BAND_VALUES, shape[1] // 8, _MOST_BANDS) or 1
        count = min(_BAND_SAMPLES * (1 if quick else _MOST_BANDS), values.size)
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
        slices, sizes = flat // (shape[1] * shape[2]), np.log(np.abs(left) + deviation / 4)
        counts, sums = np.bincount(slices), np.bincount(slices, sizes - sizes.mean())
        between = (sums**2 / np.maximum(counts, 1)).sum() - np.count_nonzero(counts) * sizes.var()
        unevenness = 0.0 if quick else between / len(sizes) / (sizes.var() or 1)
        noisy = left + np.sqrt(12 * noise * np.dot(weights, weights)) * (flat * 0.618 % 1 - 0.5)
        return cls(
            shape,
            np.array(products),
            noise,
            deviation,
            np.stack([samples[:, -1], noisy]),
            unevenness,
        )

    def _slice_weights(self, values: Array | None, skipped: Array, tap_places: Array) -> Array:
        """None at all, unless they promise to save bits."""
        (depth, height, width), none = self.shape, np.zeros((0, len(TAPS)), np.int32)
        if (
            depth < 8
            or min(height, width) < 8
            or height * width < 2**12
            or self.unevenness < _UNEVEN
        ):
            return none
        if values is None:
            return none
        rng, run = (
            np.random.default_rng(0),
            4,
        )  # Short runs are quicker to gather than single values.
        rows, columns = rng.integers(
            2, [height - 2, width - 1 - run], (min(_SLICE_SAMPLES, height * width // 6) // run, 2)
        ).T
        places = np.add.outer(rows * width + columns, np.arange(run)).ravel()
        near = 2 * height * width + places - np.append(_offsets(self.shape), 0)[:, None]
        products, flat = np.empty((depth - 2, len(near), len(near))), values.ravel()
        for number, product in enumerate(products):
            samples = flat[number * height * width :].take(near).astype(np.float64)
            samples = (
                samples[:, skipped[number + 2].ravel()[places] == 0] if skipped.size else samples
            )
            np.dot(samples, samples.T, out=product)
        pooled = self.products.mean(axis=0)
        products = (products + _PRIOR * pooled) / (len(places) + _PRIOR)
        usable = np.ones(len(TAPS), bool)
        units = np.ldexp(1.0, -tap_places - _SLICE_PLACES)
        own, common = (
            whole_weights(_ridged(each, usable, self.noise), each[..., :-1, -1], units)
            for each in (products, pooled[None])
        )

        def bits(weights: Array) -> float:
            mix = np.pad(weights * units, [(0, 0), (0, 1)], constant_values=-1)[..., None]
            variance = (mix * (products @ mix)).sum(axis=1) + self.noise * (mix[:, :-1] ** 2).sum(
                axis=1
            )
            return float(np.log2(1 + 17 * np.abs(variance)).mean() / 2)

        by_chance, stored = 1.5 * len(TAPS) / len(places), 5 * len(TAPS) / (height * width)
        return own if bits(own) + by_chance * min(bits(own), 1) + stored < bits(common) else none

    def fitted(self, values: Array | None, skipped: Array) -> Neighbours:
        """Each zone's weights, as precise as the number of its values makes worth while.

        Given the `values`, single slices may get weights too.
        """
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
        return Neighbours(
            self.shape,
            bands,
            weights,
            tap_places,
            zone_places,
            self._slice_weights(values, skipped, tap_places),
        )
