"""Coding a matrix of steps by each method, and finding the one that takes the fewest bytes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampca.codec import wavelet
from streampca.codec.components import Components, Sample, middle
from streampca.codec.fields import Damage
from streampca.codec.folding import Folding
from streampca.codec.neighbours import Study
from streampca.codec.piece import Body, Frame, Prediction
from streampca.codec.prediction import LowRank, Waves
from streampca.codec.search import residual_bits
from streampca.kernels.buffers import Array

_LONGEST_SHORT_SIDE = 1024
"""Beyond it the eigenproblem would take longer than all the rest."""
_FEW_MAPS = 16
"""More than so many gain more from components than from a wavelet alone."""
_LEAST_GAIN = 0.08
"""The share of the bits that neighbours must seem to save, to be worth their time."""
_LOOSE_BITS = 1.3
"""A value that takes more after neighbours would gain nothing from a wavelet."""
_TRIAL_SHARE, _LEAST_TRIAL = 24, 2**16
"""A trial codes one in so many values, and at least so many."""
_WORTH = 0.98
"""In a large piece, another method must promise this share of the bytes. It takes longer."""
_HURRIED_WORTH = 0.8
"""In a hurry, components are not even tried unless they could take as little as this."""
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


def _bits(glance: Study) -> tuple[float, float]:
    """For each value: without neighbours, and with them."""
    return residual_bits(glance.left[:1]), residual_bits(glance.left[1:])


def coded(target: Target, method: Method) -> Coded:
    """Neighbours predict what the method leaves, if they can."""
    frame, prediction = target.frame, _prediction(target, method)
    predicted, skipped = frame.predicted(prediction), frame.marks.mask
    left = target if predicted is None else replace(target, steps=target.steps - predicted)
    # What components leave is nearly white, and is seldom worth a look.
    careful = target.share == 1 and not target.hurried
    looked_at = prediction is None or (isinstance(prediction, LowRank) and careful)
    glance, neighbours = left.glance if looked_at else None, None
    if glance and _bits(glance)[1] < (1 - _LEAST_GAIN) * _bits(glance)[0] - 0.02:
        study = Study.of(left.volume, skipped, frame.lattice.snaps) if target.share == 1 else None
        with suppress(Damage):
            fitted = (study or glance).fitted(left.volume if careful else None, skipped)
            (codes, levels), neighbours = (
                fitted.quantised(left.volume, skipped, frame.lattice),
                fitted,
            )
    if neighbours is None:
        codes = levels = np.rint(
            left.volume, out=np.empty(left.volume.shape, np.int32), casting="unsafe"
        )
    body = Body(prediction, neighbours, codes)
    content, once = body.written(skipped), 0
    if target.share < 1:
        once += len(neighbours.written()) if neighbours else 0
        once += len(prediction.basis.maps.written()) if isinstance(prediction, LowRank) else 0
    size = once + (len(content) - once) / target.share
    return Coded(method, body, content, [levels.reshape(target.steps.shape), predicted], size)


def _promising(target: Target, bits: float, thorough: bool) -> list[Method]:
    """Those that could beat the `bits` that each value takes without them."""
    loose, found = bits < _LOOSE_BITS, list[Method]()
    if loose and len(target.volume) <= _FEW_MAPS:
        found.append(InWaves(1.25))
    if 1 < min(target.steps.shape) <= _LONGEST_SHORT_SIDE:
        sample = Sample.of(target.maps, thorough)
        enough = _HURRIED_WORTH * bits if target.hurried else bits + (0.5 if thorough else -0.1)
        if sample.bits < enough or loose:
            short, _ = target.frame.folding.short_and_long
            found.append(Components.of(target.maps, sample, short, None, None, thorough))
    return found


def smallest(target: Target, thorough: bool) -> Coded:
    """A `thorough` search codes all of the piece by each method."""
    trial = target if thorough else target.for_trials()

    def tried(methods: Iterable[Method]) -> Iterator[Coded]:
        for method in methods:
            with suppress(Damage):
                yield coded(trial, method)

    def size(each: Coded) -> float:
        return each.size

    best = coded(trial, None)
    bits = 8 * best.size / target.steps.size
    if rival := min(tried(_promising(target, bits, thorough)), key=size, default=None):
        # Its step was only estimated. That matters where values take few bits.
        for _ in range(
            3 if (thorough or bits < _LOOSE_BITS) and rival.size < _NEAR * best.size else 0
        ):
            assert rival.method is not None
            coarser = replace(rival.method, step=round(64 * rival.method.step * _COARSER) / 64)
            before, rival = rival, min([rival, *tried([coarser])], key=size)
            if rival is before:
                break
        best = rival if rival.size < best.size * (1 if thorough else _WORTH) else best
    if trial is target:
        return best
    with suppress(Damage):
        return coded(target, best.method)
    return coded(target, None)
