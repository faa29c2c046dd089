"""Coding a matrix of steps by each method, and finding the one that takes the fewest bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.codec import wavelet
from streampca.codec.components import Components
from streampca.codec.fields import Damage
from streampca.codec.folding import Folding
from streampca.codec.neighbours import Study
from streampca.codec.piece import Body, Frame, Prediction
from streampca.codec.prediction import LowRank, Waves
from streampca.codec.search import residual_bits
from streampca.kernels.buffers import Array
from streampca.options import Count

_LONGEST_SHORT_SIDE = 1024
"""Beyond it the eigenproblem would take longer than all the rest."""
_LEAST_GAIN = 0.03
"""The share of the bits that neighbours must seem to save, to be worth their time."""
_WAVE_STEPS = (0.875, 0.6875, 1.125)
_TRIAL_SHARE, _LEAST_TRIAL = 16, 2**16
"""A trial codes one in so many values, and at least so many."""


@dataclass(frozen=True)
class Target:
    """What is to be coded."""

    frame: Frame
    steps: Array
    """A matrix, less what the history predicts, with its gaps smoothed over."""

    @property
    def volume(self) -> Array:
        return self.steps.reshape(self.frame.folding.volume)

    @property
    def maps(self) -> Array:
        """Along the long side, for each place on the short one."""
        folding = self.frame.folding
        return folding.short_first(self.steps).reshape(-1, *folding.short_and_long[1])


@dataclass(frozen=True)
class Coded:
    body: Body
    content: bytes
    terms: list[Array | None]
    """The matrices whose sum it decodes to."""


Method = Callable[[Target], Prediction]


def coded(target: Target, method: Method) -> Coded:
    frame, prediction = target.frame, method(target)
    predicted, skipped, snap = frame.predicted(prediction), frame.marks.mask, frame.lattice.snaps
    left = target.volume if predicted is None else target.volume - predicted.reshape(target.volume.shape)
    neighbours = None
    glance = None if isinstance(prediction, Waves) else Study.of(left, skipped, snap, quick=True)
    if glance and residual_bits(glance.left[1:]) < (1 - _LEAST_GAIN) * residual_bits(glance.left[:1]):
        neighbours = (Study.of(left, skipped, snap) or glance).fitted()
        codes, levels = neighbours.quantised(left, skipped, snap)
    else:
        levels = np.rint(left, out=None if predicted is None else left)
        levels = codes = levels.astype(np.int32)
    body = Body(prediction, neighbours, codes)
    return Coded(body, body.written(skipped), [levels.reshape(target.steps.shape), predicted])


def plainly(_target: Target) -> None:
    return None


def _in_waves(axes: tuple[int, ...], step: float, target: Target) -> Waves:
    return Waves.of(wavelet.forward(target.volume, axes), axes, step)


def _in_components(components: Components, target: Target) -> LowRank:
    return components.prediction(target.maps)


def by_components(target: Target, count: Count, vectors: Array | None, thorough: bool) -> Method:
    short, _ = target.frame.folding.short_and_long
    return partial(_in_components, Components.of(target.maps, short, count, vectors, thorough))


def methods(target: Target, thorough: bool) -> Iterator[Method]:
    yield plainly
    if 1 < min(target.steps.shape) <= _LONGEST_SHORT_SIDE:
        yield by_components(target, None, None, thorough)
    for step in _WAVE_STEPS:
        yield partial(_in_waves, (1, 2), step)
    if target.volume.shape[0] >= 8:
        yield partial(_in_waves, (0, 1, 2), 0.875)


def smallest(target: Target, thorough: bool) -> Coded:
    found = []
    for method in methods(target, thorough):
        with suppress(Damage):
            import time; t=time.time()
            found.append(coded(target, method))
            print('   ',type(found[-1].body.prediction).__name__, found[-1].body.neighbours is not None, len(found[-1].content), round(time.time()-t,3), *([int(method.args[0].bits/8), len(method.args[0].basis.scales)-1, method.args[0].basis.maps.step] if isinstance(found[-1].body.prediction, LowRank) else []), end=';')
    print()
    return min(found, key=lambda each: len(each.content))
