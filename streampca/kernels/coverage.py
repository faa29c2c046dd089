"""The bookkeeping of gaps: which features and which samples went into some moments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from streampca.kernels.buffers import Array


class PositionMap(Protocol):
    """Turns positions in a block into positions in a larger matrix. An array of those is one."""

    def __getitem__(self, local: Array, /) -> Array: ...


@dataclass(frozen=True)
class Coverage:
    seen: Array
    """(m,) whether a feature has any value."""
    gappy: Array
    """(m,) whether a feature has both values and gaps."""
    samples: int = 0
    """Samples that have any value, dropped ones included."""
    dropped: int = 0
    first: int = 0
    """The position of one counted sample, to say where a gap is."""
    used: Array | None = None
    """Positions of the counted samples. They are kept only where panels must agree on them."""
    lost: Array | None = None
    """Positions of the dropped samples, likewise."""

    @classmethod
    def empty(cls, m: int) -> Coverage:
        return cls(np.zeros(m, bool), np.zeros(m, bool))

    @classmethod
    def complete(cls, n: int, m: int) -> Coverage:
        return cls(np.ones(m, bool), np.zeros(m, bool), n)

    @property
    def present(self) -> Array:
        """(m,) whether a feature takes part."""
        return self.seen & ~self.gappy

    @property
    def counted(self) -> int:
        return self.samples - self.dropped

    def columns(self, which: Array) -> Coverage:
        return replace(self, seen=self.seen[which], gappy=self.gappy[which])

    def placed(self, positions: PositionMap) -> Coverage:
        """With the samples' positions as they are in a larger matrix."""
        if not self.samples:
            return self
        return replace(
            self,
            first=int(positions[np.asarray(self.first)]),
            used=None if self.used is None else positions[self.used],
            lost=None if self.lost is None else positions[self.lost],
        )

    def all_dropped(self) -> Coverage:
        return replace(
            Coverage.empty(len(self.seen)),
            samples=self.samples,
            dropped=self.samples,
            first=self.first,
            lost=_joined(self.used, self.lost),
        )

    def merged(self, later: Coverage) -> Coverage:
        """A feature that only one side has seen has gaps on the other, if that counts samples."""
        one_sided = (self.seen != later.seen) & bool(self.seen.any() and later.seen.any())
        return Coverage(
            seen=self.seen | later.seen,
            gappy=self.gappy | later.gappy | one_sided,
            samples=self.samples + later.samples,
            dropped=self.dropped + later.dropped,
            first=self.first,
            used=_joined(self.used, later.used),
            lost=_joined(self.lost, later.lost),
        )


def _joined(*lists: Array | None) -> Array | None:
    given = [positions for positions in lists if positions is not None]
    return np.concatenate(given) if given else None
