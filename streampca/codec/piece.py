"""What a piece holds, in its order, and decoding it. See `docs/format.md`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streampca.codec import entropy
from streampca.codec.exact import Exceptions, Marks, listed, read_list
from streampca.codec.fields import Fields, bit_set, numbers
from streampca.codec.folding import Folding
from streampca.codec.history import Earlier, History
from streampca.codec.lattice import Lattice
from streampca.codec.neighbours import Neighbours
from streampca.codec.prediction import LowRank, Waves
from streampca.kernels.buffers import Array, cached_rows, runs

EXACT, PLAIN, WAVES, LOW_RANK = range(4)
"""A piece's method: all values as they are, or on a lattice after no prediction or one of two."""
Prediction = Waves | LowRank | None


@dataclass(frozen=True)
class Frame:
    """All of a piece on a lattice that does not depend on its method."""

    folding: Folding
    lattice: Lattice
    marks: Marks
    history: History | None

    def predicted(self, prediction: Prediction) -> Array | None:
        if prediction is None:
            return None
        matrix = prediction.matrix(self.folding)
        return np.rint(matrix, out=matrix) if self.lattice.snaps else matrix

    def recalled(self, earlier: Earlier | None) -> Array | None:
        """What the history predicts."""
        if self.history is None or earlier is None:
            return None
        matrix = self.folding.fold(self.history.steps(earlier, self.lattice))
        return np.rint(matrix) if self.lattice.snaps else matrix

    def decode_rows(self, rows: slice, terms: list[Array | None], out: Array) -> Array:
        """Some rows, from the matrices whose sum is their steps."""
        lattice = self.lattice.of_rows(rows)
        steps, *more = (each[rows] for each in terms if each is not None)
        steps = steps.astype(lattice.step.dtype)
        for term in more:
            steps += term.astype(steps.dtype, copy=False)
        return lattice.values(steps, out)

    def written(self) -> bytes:
        history = self.history.written() if self.history else numbers(0)
        return self.lattice.written() + self.marks.written() + history


@dataclass(frozen=True)
class Body:
    prediction: Prediction
    neighbours: Neighbours | None
    codes: Array
    """A volume: what the predictions leave, in whole steps."""

    @property
    def method(self) -> int:
        return {type(None): PLAIN, Waves: WAVES, LowRank: LOW_RANK}[type(self.prediction)]

    def written(self, skipped: Array) -> bytes:
        prediction = self.prediction.written() if self.prediction else b""
        neighbours = self.neighbours.written() if self.neighbours else numbers(0)
        return prediction + neighbours + entropy.encode(self.codes, skipped)

    @classmethod
    def read(cls, fields: Fields, method: int, folding: Folding, skipped: Array) -> Body:
        prediction: Prediction = None
        if method == WAVES:
            prediction = Waves.read(fields, folding.volume)
        elif method == LOW_RANK:
            prediction = LowRank.read(fields, folding)
        neighbours = Neighbours.read(fields, folding.volume)
        return cls(prediction, neighbours, entropy.decode(fields, folding.volume, skipped))


def head(method: int, folding: Folding) -> bytes:
    return numbers(method, bit_set(folding.inner))


def exactly(values: Array, folding: Folding) -> bytes:
    return head(EXACT, folding) + listed(folding.fold(values))


def decode(
    content: bytes | memoryview, shape: tuple[int, ...], dtype: np.dtype, earlier: Earlier | None
) -> Array:
    if dtype.kind == "b":
        return decode(content, shape, np.dtype(np.uint8), earlier).astype(dtype)
    fields = Fields(content)
    method, folding = fields.number(LOW_RANK), Folding(shape, fields.members(len(shape)))
    if method == EXACT:
        return folding.unfold(read_list(fields, math.prod(shape), dtype))
    lattice = Lattice.read(fields, folding.matrix, dtype)
    marks = Marks.read(fields, folding.volume, dtype)
    history = History.read(fields, shape, earlier if lattice.step.size == 1 else None)
    frame, body = (
        Frame(folding, lattice, marks, history),
        Body.read(fields, method, folding, marks.mask),
    )
    exceptions = Exceptions.read(fields, math.prod(shape), dtype)

    levels, values = body.codes, np.empty(folding.matrix, dtype)
    with np.errstate(all="ignore"):
        if body.neighbours:
            levels = body.neighbours.decoded(body.codes, marks.mask, lattice)
        predictions = frame.predicted(body.prediction), frame.recalled(earlier)
        terms = [levels.reshape(folding.matrix), *predictions]
        for rows in runs(len(values), cached_rows(4 * values.shape[1])):
            frame.decode_rows(rows, terms, values[rows])
    marks.put_into(values.reshape(folding.volume))
    values.ravel()[exceptions.places] = exceptions.values
    return folding.unfold(values)
