"""The mergeable summary of some samples: counts, means and scatter."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from streampca.kernels.buffers import Array, cached_rows, runs
from streampca.options import Missing


class BadValue(Exception):
    """A gap or an infinity at a known place. Callers that know the labels word the message."""

    def __init__(self, kind: str, sample: int, feature: int, features: int = 1) -> None:
        super().__init__(kind, sample, feature, features)
        self.kind, self.sample, self.feature, self.features = kind, sample, feature, features


@dataclass(frozen=True)
class Sums:
    """Moments of m features in g groups. The mean is `shift + offset`, kept apart for digits."""

    count: Array
    """(g,) total sample weight."""
    shift: Array
    """(g, m)"""
    offset: Array
    """(g, m)"""
    scatter: Array
    """(m, m) products of deviations from each group's mean, or (m,) for the diagonal alone."""
    seen: Array
    """(m,) whether a feature has any value."""
    gappy: Array
    """(m,) whether a feature has both values and gaps."""
    samples: int = 0
    """Samples that have any value, dropped ones included."""
    dropped: int = 0
    first: int = 0
    """The position of one counted sample, to say where a gap is."""
    rounding: Array | None = None
    """(m,) where products were in float32: the measured error of each feature's scatter."""
    peaks: Array | None = None
    """(m,) with `rounding`: the summed squares of those products' diagonals."""
    jumps: Array | None = None
    """(m,) squared differences of neighbouring samples."""
    ends: Array | None = None
    """(2, m) first and last sample, to continue `jumps` across blocks."""
    extremes: Array | None = None
    """(2, m) least and greatest finite value, of dropped samples too."""
    used: Array | None = None
    """Positions of the counted samples, where panels of features must agree on them."""
    lost: Array | None = None
    """Positions of the dropped samples, likewise."""

    @property
    def total(self) -> float:
        return float(self.count.sum())

    @property
    def present(self) -> Array:
        return self.seen & ~self.gappy

    @property
    def diagonal(self) -> Array:
        return self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()

    def to_arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Sums:
        known = {field.name for field in fields(cls)} & set(arrays)
        values: dict[str, Any] = {name: arrays[name] for name in known}
        return cls(**{name: v.item() if v.ndim == 0 else v for name, v in values.items()})


def empty(m: int, groups: int = 1, diagonal: bool = False) -> Sums:
    """The summary of no samples."""
    means, flags = np.zeros((groups, m)), np.zeros(m, bool)
    scatter = np.zeros(m if diagonal else (m, m))
    return Sums(np.zeros(groups), means, means, scatter, flags, flags)


def add_products(scatter: Array, rows: Array, weights: Array) -> None:
    """Add Σ wᵢ·rᵢrᵢᵀ to `scatter` in place, without a second matrix of its size."""
    weighted = rows * weights[:, None]
    if scatter.ndim == 1:
        scatter += np.einsum("ij,ij->j", weighted, rows)
        return
    for part in runs(len(scatter), cached_rows(len(scatter))):
        scatter[part] += np.dot(weighted[:, part].T, rows)


def merge(a: Sums, b: Sums, missing: Missing = "raise") -> Sums:
    """The summary of both sets of samples (Chan, Golub and LeVeque 1983)."""
    extremes = widest(a.extremes, b.extremes)
    if not a.samples or not b.samples:
        return replace(a if a.samples else b, extremes=extremes)
    seen, differ = a.seen | b.seen, a.seen != b.seen
    if differ.any() and missing == "raise":
        feature = int(differ.argmax())
        raise BadValue("gap", (b if a.seen[feature] else a).first, feature, int(differ.sum()))
    if differ.any() and missing == "drop_samples":
        a, b = (s if (s.seen == seen).all() else _all_dropped(s) for s in (a, b))
        differ = np.zeros_like(differ)

    count = a.count + b.count
    share = b.count / np.where(count > 0, count, 1)
    in_a = (a.count > 0)[:, None]
    delta = (b.shift - a.shift) + (b.offset - a.offset)
    scatter = a.scatter + b.scatter
    shared = a.count * share > 0
    add_products(scatter, delta[shared], (a.count * share)[shared])

    jumps, ends = (a.jumps, a.ends) if b.ends is None else (b.jumps, b.ends)
    if a.ends is not None and b.ends is not None:
        jumps = (b.ends[0] - a.ends[1]) ** 2 + a.jumps + b.jumps
        ends = np.stack([a.ends[0], b.ends[1]])
    return Sums(
        count=count,
        shift=np.where(in_a, a.shift, b.shift),
        offset=np.where(in_a, a.offset + delta * share[:, None], b.offset),
        scatter=scatter,
        seen=seen,
        gappy=a.gappy | b.gappy | differ,
        rounding=_added(a.rounding, b.rounding),
        peaks=_added(a.peaks, b.peaks),
        samples=a.samples + b.samples,
        dropped=a.dropped + b.dropped,
        first=a.first,
        jumps=jumps,
        ends=ends,
        extremes=extremes,
        used=_joined(a.used, b.used),
        lost=_joined(a.lost, b.lost),
    )


def widest(a: Array | None, b: Array | None) -> Array | None:
    """The extremes of both."""
    if a is None or b is None:
        return b if a is None else a
    return np.stack([np.fmin(a[0], b[0]), np.fmax(a[1], b[1])])


def _added(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a + b


def _joined(*lists: Array | None) -> Array | None:
    given = [positions for positions in lists if positions is not None]
    return np.concatenate(given) if given else None


def _all_dropped(sums: Sums) -> Sums:
    nothing = empty(len(sums.seen), len(sums.count), sums.scatter.ndim == 1)
    n, lost = sums.samples, _joined(sums.used, sums.lost)
    return replace(nothing, samples=n, dropped=n, first=sums.first, lost=lost)


def take(sums: Sums, features: Array) -> Sums:
    """The summary of some features, or of all in another order."""
    square = sums.scatter.ndim == 2
    changes: dict[str, Any] = {
        name: value[..., features]
        for name in ("shift", "offset", "seen", "gappy", "jumps", "ends")
        if (value := getattr(sums, name)) is not None
    }
    scatter = sums.scatter[np.ix_(features, features) if square else features]
    return replace(sums, scatter=scatter, **changes)


def side_by_side(parts: list[Sums], columns: list[Any], m: int) -> Sums:
    """One diagonal summary from those of panels of features over the same samples."""
    fullest = max(parts, key=lambda part: (part.present.any(), part.total))
    changes: dict[str, Any] = {}
    for name in ("shift", "offset", "scatter", "seen", "gappy", "jumps"):
        if (example := getattr(fullest, name)) is not None:
            changes[name] = whole = np.zeros((*example.shape[:-1], m), example.dtype)
            for part, where in zip(parts, columns, strict=True):
                if getattr(part, name) is not None:
                    whole[..., where] = getattr(part, name)
    return replace(fullest, ends=None, **changes)


def regroup(sums: Sums, places: Array, groups: int) -> Sums:
    """The same summary with its groups at `places` in a longer list of groups."""
    changes: dict[str, Any] = {}
    for name in ("count", "shift", "offset"):
        value = getattr(sums, name)
        changes[name] = np.zeros((groups, *value.shape[1:]))
        changes[name][places] = value
    return replace(sums, **changes)
