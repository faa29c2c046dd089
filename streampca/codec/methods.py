"""Coding a matrix of steps by each method, and finding the one that takes the fewest bytes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.codec import wavelet
from streampca.codec.components import Components, Sample, middle
from streampca.codec.fields import Damage
from streampca.codec.folding import Folding
from streampca.codec.neighbours import Neighbours, Study
from streampca.codec.piece import Body, Frame, Prediction
from streampca.codec.prediction import STEP_UNITS, LowRank, Waves
from streampca.codec.search import residual_bits
from streampca.kernels.buffers import Array

_LONGEST_SHORT_SIDE = 1024
"""Beyond it the eigenproblem would take longer than all the rest."""
_FEW_MAPS = 16
"""More than so many gain more from components than from a wavelet alone."""
_LEAST_GAIN, _LEAST_BITS = 0.08, 0.02
"""Neighbours must seem to save this share of the bits, and so many more for each value."""
_LOOSE_BITS = 1.3
"""A value that takes more after neighbours would gain nothing from a wavelet."""
_TRIAL_SHARE, _LEAST_TRIAL = 24, 2**16
"""A trial codes one in so many values, and at least so many."""
_WORTH = 0.98
"""In a large piece, another method must promise this share of the bytes. It takes longer."""
_HURRIED_WORTH = 0.8
"""In a hurry, components are not even tried unless they could take as little as this."""
_FIRST_STEP, _MOST_COARSENINGS = 1.25, 3
_NEAR, _COARSER = 1.2, 1.4
"""A method that takes less than so many times the bytes is tried with steps so much coarser."""


@dataclass(frozen=True)
class Target:
    """What is to be coded."""

    frame: Frame
    steps: Array
    """A matrix, less what the history predicts, with its gaps smoothed over."""
    share: float = 1
    """Of the piece. A trial has less than all."""
    hurried: bool = False

    @property
    def careful(self) -> bool:
        return self.share == 1 and not self.hurried

    @property
    def volume(self) -> Array:
        return self.steps.reshape(self.frame.folding.volume)

    @cached_property
    def maps(self) -> Array:
        """Along the long side, for each place on the short one."""
        folding = self.frame.folding
        return folding.short_first(self.steps).reshape(-1, *folding.short_and_long[1])

    @cached_property
    def glance(self) -> Study | None:
        return Study.of(self.volume, self.frame.marks.mask, self.frame.lattice.snaps, quick=True)

    def for_trials(self) -> Target:
        """The middle of its long side, and all of the short one."""
        folding, marks = self.frame.folding, self.frame.marks
        short, long = folding.short_and_long
        values = max(self.steps.size // _TRIAL_SHARE, _LEAST_TRIAL, 2 * math.prod(short) ** 2)
        if 2 * values > self.steps.size:
            return self
        whole, part = (slice(None),) * 2, middle(long, values // math.prod(short))
        box, shape = part + whole if folding.turned else whole + part, sum(folding.maps, ())
        steps = np.ascontiguousarray(self.steps.reshape(shape)[box])
        folding = Folding(steps.shape, (2, 3))
        if marks.mask.size:
            mask = np.ascontiguousarray(marks.mask.reshape(shape)[box]).reshape(folding.volume)
            marks = replace(marks, mask=mask)
        frame = replace(self.frame, folding=folding, marks=marks)
        return Target(frame, steps.reshape(folding.matrix), steps.size / self.steps.size)


@dataclass(frozen=True)
class InWaves:
    step: float

    def prediction(self, target: Target) -> Waves:
        return Waves.of(wavelet.forward(target.volume, (1, 2)), (1, 2), self.step)


Method = Components | InWaves | None


class Coded(NamedTuple):
    method: Method
    body: Body
    content: bytes
    terms: list[Array | None]
    """The matrices whose sum it decodes to."""
    size: float
    """The bytes that this method would take for the whole piece."""


def _prediction(target: Target, method: Method) -> Prediction:
    if isinstance(method, Components):
        return method.prediction(target.maps)
    return method.prediction(target) if method else None


def _neighbours_for(left: Target) -> Neighbours | None:
    """If a glance says that they are worth their time."""
    if (glance := left.glance) is None:
        return None
    without, with_them = (residual_bits(each[None]) for each in glance.left)
    if with_them > (1 - _LEAST_GAIN) * without - _LEAST_BITS:
        return None
    skipped, snap = left.frame.marks.mask, left.frame.lattice.snaps
    study = Study.of(left.volume, skipped, snap) if left.share == 1 else None
    return (study or glance).fitted(left.volume if left.careful else None, skipped)


def _body(left: Target, prediction: Prediction) -> tuple[Body, Array]:
    """For what the prediction has `left`. Also gives the levels that it decodes to."""
    # What components leave is nearly white, and what a wavelet leaves is nearly all 0.
    worth_a_look = prediction is None or (isinstance(prediction, LowRank) and left.careful)
    if worth_a_look and (neighbours := _neighbours_for(left)):
        with suppress(Damage):
            frame = left.frame
            codes, levels = neighbours.quantised(left.volume, frame.marks.mask, frame.lattice)
            return Body(prediction, neighbours, codes), levels
    codes = np.empty(left.volume.shape, np.int32)
    np.rint(left.volume, out=codes, casting="unsafe")
    return Body(prediction, None, codes), codes


def coded(target: Target, method: Method) -> Coded:
    """`Damage` means that the method's numbers are too large for the format."""
    prediction = _prediction(target, method)
    predicted = target.frame.predicted(prediction)
    left = target if predicted is None else replace(target, steps=target.steps - predicted)
    body, levels = _body(left, prediction)
    content, once = body.written(target.frame.marks.mask), 0
    if target.share < 1:  # These parts do not grow with the piece.
        once += len(body.neighbours.written()) if body.neighbours else 0
        once += len(prediction.basis.maps.written()) if isinstance(prediction, LowRank) else 0
    size = once + (len(content) - once) / target.share
    return Coded(method, body, content, [levels.reshape(target.steps.shape), predicted], size)


def _promising(target: Target, bits: float, thorough: bool) -> list[Method]:
    """Those that could beat the `bits` that each value takes without them."""
    loose, found = bits < _LOOSE_BITS, list[Method]()
    if loose and len(target.volume) <= _FEW_MAPS:
        found.append(InWaves(_FIRST_STEP))
    if 1 < min(target.steps.shape) <= _LONGEST_SHORT_SIDE:
        sample = Sample.of(target.maps, thorough)
        enough = _HURRIED_WORTH * bits if target.hurried else bits + (0.5 if thorough else -0.1)
        if sample.bits < enough or loose:
            short, _ = target.frame.folding.short_and_long
            found.append(Components.of(target.maps, sample, short, None, None, thorough))
    return found


def _best_of(trial: Target, methods: list[Method]) -> Coded | None:
    found = []
    for method in methods:
        with suppress(Damage):
            found.append(coded(trial, method))
    return min(found, key=lambda each: each.size, default=None)


def _coarsened(trial: Target, best: Coded) -> Coded:
    """A method's first step is only an estimate, and is usually too fine."""
    for _ in range(_MOST_COARSENINGS):
        assert best.method is not None
        step = round(STEP_UNITS * best.method.step * _COARSER) / STEP_UNITS
        coarser = _best_of(trial, [replace(best.method, step=step)])
        if coarser is None or coarser.size >= best.size:
            break
        best = coarser
    return best


def smallest(target: Target, thorough: bool) -> Coded:
    """A `thorough` search codes all of the piece by each method."""
    trial = target if thorough else target.for_trials()
    best = coded(trial, None)
    bits = 8 * best.size / target.steps.size
    if rival := _best_of(trial, _promising(target, bits, thorough)):
        if (thorough or bits < _LOOSE_BITS) and rival.size < _NEAR * best.size:
            rival = _coarsened(trial, rival)
        best = rival if rival.size < best.size * (1 if thorough else _WORTH) else best
    if trial is target:
        return best
    return _best_of(target, [best.method]) or coded(target, None)
