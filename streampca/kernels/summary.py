"""`Summary`: all that a pass has learnt about some samples, in a form that merges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from streampca.kernels.accumulators import KINDS, Accumulator, Extremes
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array, Columns
from streampca.kernels.coverage import Coverage, PositionMap
from streampca.kernels.pilot import Pieces, Pilot
from streampca.kernels.sums import Sums
from streampca.options import Missing

Gathered = TypeVar("Gathered", bound=Accumulator)


@dataclass(frozen=True)
class Summary:
    sums: Sums
    coverage: Coverage
    accumulators: tuple[Accumulator, ...] = ()
    """At most one of each kind."""

    @classmethod
    def empty(cls, m: int, groups: int = 1, diagonal: bool = False) -> Summary:
        return cls(Sums.empty(m, groups, diagonal), Coverage.empty(m))

    @property
    def variance(self) -> Array:
        """(m,) of each feature; 0 for those that take no part."""
        divisor = max(self.sums.total - 1, 1e-300)
        return np.where(self.coverage.present, np.maximum(self.sums.diagonal, 0) / divisor, 0)

    def find(self, kind: type[Gathered]) -> Gathered | None:
        return next((each for each in self.accumulators if isinstance(each, kind)), None)

    def adding(self, accumulator: Accumulator) -> Summary:
        return Summary(self.sums, self.coverage, (*self.accumulators, accumulator))

    def without(self, kind: type[Accumulator]) -> Summary:
        others = tuple(each for each in self.accumulators if not isinstance(each, kind))
        return Summary(self.sums, self.coverage, others)

    def placed(self, positions: PositionMap) -> Summary:
        """With the samples' positions as they are in a larger matrix."""
        return Summary(self.sums, self.coverage.placed(positions), self.accumulators)

    def columns(self, which: Array) -> Summary:
        """The summary of some features, or of all in another order."""
        accumulators = tuple(
            type(each)(**{name: values[..., which] for name, values in vars(each).items()})
            for each in self.accumulators
        )
        return Summary(self.sums.columns(which), self.coverage.columns(which), accumulators)

    def to_arrays(self) -> dict[str, Array]:
        gathered = (
            Pilot.joined(x.pilots) if isinstance(x, Pieces) else x for x in self.accumulators
        )
        parts = (self.sums, self.coverage, *gathered)
        named = {name: value for part in parts for name, value in vars(part).items()}
        return {name: np.asarray(value) for name, value in named.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Summary:
        def stored(kind: type) -> dict:
            found = {each.name: arrays[each.name] for each in fields(kind) if each.name in arrays}
            return {name: x if x.ndim else x.item() for name, x in found.items()}

        accumulators: tuple[Accumulator, ...] = tuple(
            kind(**stored(kind)) for kind in KINDS if stored(kind)
        )
        if stored(Pilot):
            accumulators += (Pieces((Pilot(**stored(Pilot)),)),)
        return cls(Sums(**stored(Sums)), Coverage(**stored(Coverage)), accumulators)


def merge(
    earlier: Summary, later: Summary, missing: Missing = "raise", in_place: bool = False
) -> Summary:
    """The summary of both sets of samples. A feature that only one has seen is `missing`.

    `in_place` is for a running total, and spoils `earlier`.
    """
    if not earlier.coverage.samples or not later.coverage.samples:
        only = earlier if earlier.coverage.samples else later
        return replace(only, accumulators=_merged_accumulators(earlier, later))

    one_sided = earlier.coverage.seen != later.coverage.seen
    if one_sided.any() and missing == "raise":
        feature = int(one_sided.argmax())
        lacking = later if earlier.coverage.seen[feature] else earlier
        raise BadValue("gap", lacking.coverage.first, feature, int(one_sided.sum()))
    if one_sided.any() and missing == "drop_samples":
        seen = earlier.coverage.seen | later.coverage.seen
        earlier, later = _if_it_has(earlier, seen), _if_it_has(later, seen)
        # The features stay seen, even if both sides are dropped.
        coverage = replace(earlier.coverage.merged(later.coverage), seen=seen)
    else:
        coverage = earlier.coverage.merged(later.coverage)
    sums = earlier.sums.merged(later.sums, in_place and earlier.sums.scatter.flags.writeable)
    return Summary(sums, coverage, _merged_accumulators(earlier, later))


def _merged_accumulators(earlier: Summary, later: Summary) -> tuple[Accumulator, ...]:
    by_kind = {type(each): each for each in earlier.accumulators}
    for each in later.accumulators:
        kind = type(each)
        by_kind[kind] = by_kind[kind].merged(each) if kind in by_kind else each
    return tuple(by_kind.values())


def _if_it_has(summary: Summary, features: Array) -> Summary:
    """The summary, or one with all its samples dropped if they lack some of the `features`."""
    if (summary.coverage.seen == features).all():
        return summary
    sums = Sums.empty(len(features), len(summary.sums.count), summary.sums.only_diagonal)
    ranges = tuple(each for each in summary.accumulators if isinstance(each, Extremes))
    return Summary(sums, summary.coverage.all_dropped(), ranges)


def side_by_side(panels: Sequence[tuple[Columns, Summary]], m: int) -> Summary:
    """One diagonal summary, from those of panels of features over the same samples."""
    summaries = [summary for _, summary in panels]
    fullest = max(summaries, key=lambda each: (each.coverage.present.any(), each.sums.total))

    def joined(part_of: Callable[[Summary], object], *names: str) -> dict:
        """These arrays of one part of each summary, each as wide as all the panels."""
        found = {}
        for name in names:
            if (example := getattr(part_of(fullest), name)) is None:
                continue
            found[name] = np.zeros((*example.shape[:-1], m), example.dtype)
            for columns, summary in panels:
                if (values := getattr(part_of(summary), name, None)) is not None:
                    found[name][..., columns] = values
        return found

    def joined_accumulator(example: Accumulator) -> Accumulator:
        kind = type(example)
        return kind(**joined(lambda summary: summary.find(kind), *vars(example)))

    sums = joined(lambda each: each.sums, "shift", "offset", "scatter", "slope")
    return Summary(
        replace(fullest.sums, **sums),
        replace(fullest.coverage, **joined(lambda each: each.coverage, "seen", "gappy")),
        tuple(map(joined_accumulator, fullest.accumulators)),
    )
