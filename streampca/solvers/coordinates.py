"""A matrix's samples in a few orthonormal directions, for analyses that pair it with another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.engine.matrix import Matrix
from streampca.engine.passes import Pass
from streampca.kernels.bad_values import BadValue
from streampca.kernels.buffers import Array
from streampca.kernels.coupling import strongest
from streampca.solvers.wide import Prepared, times, transposed_times


@dataclass(frozen=True)
class Coordinates:
    values: Array
    """(n, r) Z·V, for some orthonormal V."""
    lift: Callable[[Array], Array]
    """Multiplies V by a matrix (r, j). It may take a pass."""

    @classmethod
    def along(cls, z: Prepared, step: Pass, directions: Array) -> Coordinates:
        """With these (m, r) as V. It takes a pass."""
        return cls(times(z, step, directions), partial(np.dot, directions))

    @classmethod
    def from_gram(cls, z: Prepared, step: Pass, gram: Array) -> Coordinates:
        """From ZZᵀ, with all the principal components as V, which is then never held."""
        squares, left = strongest(gram, len(gram))
        lengths = np.sqrt(squares)
        return cls(left * lengths, lambda x: transposed_times(z, step, np.dot(left / lengths, x)))


@contextmanager
def features_from(start: int) -> Iterator[None]:
    """Bad values are reported as if both matrices lay side by side."""
    try:
        yield
    except BadValue as bad:
        raise bad.at(bad.sample, start + bad.feature) from None


def on_same_samples(
    prepare: Callable[[int, Matrix], Prepared], x: Matrix, y: Matrix
) -> tuple[Prepared, Prepared]:
    """A sample that either matrix leaves out is left out of both. `prepare` gets 0 or 1 too."""
    first = prepare(0, x)
    with features_from(x.geometry.m):
        second = prepare(1, y.adding(**first.matrix.extras))
    if second.summary.coverage.counted < first.summary.coverage.counted:
        first = prepare(0, x.adding(**second.matrix.extras))
    return first, second
