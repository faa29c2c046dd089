"""The moments of some samples: counts, means and scatter. They know nothing of gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.kernels.buffers import Array, Columns, cached_rows, pick, runs


@dataclass(frozen=True)
class Sums:
    """Moments of m features in g groups.

    Joint moments of two blocks of features are the `Sums` of both side by side. `columns` gives
    each block's own moments, and `between` what they share.
    """

    count: Array
    """(g,) total sample weight."""
    shift: Array
    """(g, m) a value near the mean."""
    offset: Array
    """(g, m) the rest of the mean. Kept apart from `shift`, it loses no digits."""
    scatter: Array
    """(m, m) products of deviations from each group's mean, or (m,) for the diagonal alone."""
    right: Array | None = None
    """(m, b) beside a diagonal: what the whole scatter was multiplied by."""
    image: Array | None = None
    """(m, b) that product."""
    slope: Array | None = None
    """(m,) each feature's trend, which all groups share. The scatter is then about that too."""
    when: Array | None = None
    """(g,) the mean time of each group."""
    span: float = 0.0
    """The scatter of the times."""

    @classmethod
    def empty(cls, m: int, groups: int = 1, diagonal: bool = False) -> Sums:
        means = np.zeros((groups, m))
        return cls(np.zeros(groups), means, means, np.zeros(m if diagonal else (m, m)))

    @property
    def total(self) -> float:
        return float(self.count.sum())

    @property
    def means(self) -> Array:
        return self.shift + self.offset

    @property
    def only_diagonal(self) -> bool:
        return self.scatter.ndim == 1

    @property
    def diagonal(self) -> Array:
        return self.scatter if self.only_diagonal else self.scatter.diagonal()

    def means_over(self, other: Sums) -> Array:
        """(g, m) how far these means lie above those of `other`."""
        return (self.shift - other.shift) + (self.offset - other.offset)

    def between(self, first: Columns, second: Columns) -> Array:
        """The scatter of some features with some others."""
        return self.scatter[first][:, second]

    def columns(self, which: Array) -> Sums:
        """The moments of some features, or of all in another order."""
        scatter = self.scatter[which if self.only_diagonal else np.ix_(which, which)]
        means = self.count, self.shift[:, which], self.offset[:, which]
        return Sums(*means, scatter, None, None, pick(self.slope, which), self.when, self.span)

    def regrouped(self, places: Array, groups: int) -> Sums:
        """The same moments, with their groups at `places` in a longer list of groups."""

        def spread(values: Array) -> Array:
            result = np.zeros((groups, *values.shape[1:]))
            result[places] = values
            return result

        return Sums(spread(self.count), spread(self.shift), spread(self.offset), self.scatter)

    def merged(self, later: Sums, in_place: bool = False) -> Sums:
        """The moments of both sets of samples (Chan, Golub and LeVeque 1983).

        `in_place` spares a new matrix by spoiling these moments.
        """
        count = self.count + later.count
        later_share = later.count / np.where(count > 0, count, 1)
        delta = later.means_over(self)

        has_samples = (self.count > 0)[:, None]
        shift = np.where(has_samples, self.shift, later.shift)
        offset = np.where(has_samples, self.offset + delta * later_share[:, None], later.offset)
        scatter = np.add(self.scatter, later.scatter, out=self.scatter if in_place else None)
        images = [each.image for each in (self, later) if each.image is not None]
        right = later.right if self.right is None else self.right
        both = Sums(count, shift, offset, scatter, right, np.sum(images, 0) if images else None)

        delta_weight = self.count * later_share
        in_both = delta_weight > 0
        if self.slope is None and later.slope is None:
            both.add_products(delta[in_both], delta_weight[in_both])
            return both

        # Each side's own trend, and each step between two means, is a slope with a weight.
        (our_slope, our_when), (their_slope, their_when) = self._trend, later._trend
        steps, weights = (their_when - our_when)[in_both], delta_weight[in_both]
        span = self.span + later.span + float(np.dot(weights, steps**2))
        slope = self.span * our_slope + later.span * their_slope
        slope = (slope + np.dot(weights * steps, delta[in_both])) / (span or 1)
        off_trend = [
            our_slope - slope,
            their_slope - slope,
            delta[in_both] - np.outer(steps, slope),
        ]
        both.add_products(np.vstack(off_trend), np.r_[self.span, later.span, weights])
        when = np.where(
            self.count > 0, our_when + (their_when - our_when) * later_share, their_when
        )
        return replace(both, slope=slope, when=when, span=span)

    @property
    def _trend(self) -> tuple[Array, Array]:
        """`slope` and `when`, which moments without samples lack."""
        if self.slope is None or self.when is None:
            return np.zeros(len(self.scatter)), np.zeros(len(self.count))
        return self.slope, self.when

    def add_products(self, rows: Array, weights: Array) -> None:
        """Add Σ wᵢ·rᵢrᵢᵀ to the scatter, and so to its image, in place."""
        add_products(self.scatter, rows, weights)
        if self.right is not None and self.image is not None:
            self.image[:] += np.dot(rows.T * weights, np.dot(rows, self.right))


def add_products(scatter: Array, rows: Array, weights: Array) -> None:
    """Add Σ wᵢ·rᵢrᵢᵀ to `scatter` in place, without a second matrix of its size."""
    weighted = rows * weights[:, None]
    if scatter.ndim == 1:
        scatter += np.einsum("ij,ij->j", weighted, rows)
        return
    for part in runs(len(scatter), cached_rows(len(scatter))):
        scatter[part] += np.dot(weighted[:, part].T, rows)
