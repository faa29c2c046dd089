"""`Subspace`: what products with a few columns have revealed of a covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.kernels.buffers import Array

_DEPENDENT = 1e-3
"""A mix of columns whose square is under this share of the largest would magnify rounding."""


@dataclass(frozen=True)
class Subspace:
    """Orthonormal columns, and what the covariance makes of them."""

    columns: Array
    image: Array

    @classmethod
    def empty(cls, size: int) -> Subspace:
        return cls(np.zeros((size, 0)), np.zeros((size, 0)))

    @classmethod
    def spanned(cls, columns: Array, image: Array) -> Subspace:
        """From columns that are only roughly orthonormal."""
        squares, mixes = np.linalg.eigh(np.dot(columns.T, columns))
        kept = squares > _DEPENDENT * squares[-1]
        return cls(columns, image).mixed(mixes[:, kept] / np.sqrt(squares[kept]))

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def outside(self, block: Array) -> Array:
        """The part of each column of `block` that these do not span."""
        return block - np.dot(self.columns, np.dot(self.columns.T, block))

    def orthonormal(self, block: Array, rng: np.random.Generator) -> Array:
        """Columns that extend these. A trace of noise revives those that lie within them."""
        block = block / np.maximum(np.linalg.norm(block, axis=0), 1e-300)
        block += 1e-13 / np.sqrt(len(block)) * rng.standard_normal(block.shape)
        for _ in range(3):
            block = np.linalg.qr(self.outside(block)).Q
        return block

    def extended(self, block: Array, product: Array) -> Subspace:
        return Subspace(np.hstack([self.columns, block]), np.hstack([self.image, product]))

    def mixed(self, mixes: Array) -> Subspace:
        return Subspace(np.dot(self.columns, mixes), np.dot(self.image, mixes))

    def ritz_pairs(self) -> tuple[Array, Array]:
        """The eigenvalues within the subspace, falling, and the mix of columns for each."""
        values, mixes = np.linalg.eigh(np.dot(self.columns.T, self.image))
        return np.maximum(values[::-1], 0), mixes[:, ::-1]

    def strongest(self, width: int) -> Subspace:
        """The directions of most variance within it, in falling order."""
        return self.mixed(self.ritz_pairs()[1][:, :width])
