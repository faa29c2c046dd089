"""The compiled loops of `spikes`. Each works on one sample, which stays in the cache."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array
from streampca.kernels.deviations import MEAN_SIZE
from streampca.kernels.jit import compiled, compiled_sums

_MOST_ROUNDS, _SETTLED = 16, 1.0
"""A sample is done once its spikes are off by less than this many deviations."""
_ECHO = 0.25
"""A spike pulls at the scores, and so at other features, by less than this share of its height."""
_WIDEST = 5
"""Features. What is wider is a peak of some material."""


@compiled_sums
def _measure(left: Array, scale: Array, tolerated: Array, sizes: Array) -> tuple[float, float]:
    """Fill `sizes`, with 0 for what is tolerated. Gives the sample's noise and its highest size."""
    total = highest = zero = left.dtype.type(0)
    for j in range(len(left)):
        size = abs(left[j]) * scale[j]
        total += size
        sizes[j] = size if size > tolerated[j] else zero
        highest = highest if highest > sizes[j] else sizes[j]
    return total / (len(left) * MEAN_SIZE), highest


@compiled
def _move(
    left: Array, heights: Array, marked: Array, model: tuple[Array, Array, Array], work: Array
) -> None:
    """One step of steepest descent, which moves the `marked` features towards their predictions."""
    to_scores, from_scores, diagonal = model
    steps, pull, scores = work[0], work[1], work[2, : len(from_scores)]
    scores[:], pull[:] = 0, 0
    for j in marked:
        pull[j] = steps[j] = left[j] / diagonal[j]
        for i in range(len(scores)):
            scores[i] += steps[j] * to_scores[j, i]
    for i in range(len(scores)):
        score, direction = scores[i], from_scores[i]
        for j in range(len(pull)):
            pull[j] -= score * direction[j]
    slope = curvature = 0.0
    for j in marked:
        slope += steps[j] * left[j]
        curvature += steps[j] * pull[j]
    length = left.dtype.type(min(max(slope / max(curvature, 1e-30), 0), _WIDEST))
    for j in marked:
        heights[j] += length * steps[j]
    for j in range(len(pull)):
        left[j] -= length * pull[j]


@compiled
def _is_a_peak(heights: Array) -> bool:
    """Whether more neighbouring features stand out together than a spike is wide.

    Two spikes may touch, so a run of under twice that must also have a single summit.
    """
    least, run, summits = _ECHO / 2 * np.abs(heights).max(), 0, 0
    for j in range(len(heights)):
        size = abs(heights[j])
        if size > least:
            run += 1
            summits += 0 < j < len(heights) - 1 and abs(heights[j - 1]) < size >= abs(
                heights[j + 1]
            )
        if size <= least or j == len(heights) - 1:
            if run >= 2 * _WIDEST or (run > _WIDEST and summits <= 1):
                return True
            run = summits = 0
    return False


@compiled
def find_spikes(
    left: Array,
    model: tuple[Array, Array, Array],
    tolerated: Array,
    threshold: float,
    least: float,
    heights: Array,
    rows: Array,
    noises: Array,
) -> int:
    """Fill the first entries of `heights`, `rows` and `noises`, and say how many.

    The highest values are marked first, and the marked ones are moved towards what the others
    predict. That takes away their pull on the scores, and shows the next highest.
    """
    m, count = left.shape[1], 0
    scale = (model[2] ** -0.5).astype(left.dtype)
    sizes, work = np.empty(m, left.dtype), np.empty((3, m), left.dtype)
    marked, is_marked = np.empty(m, np.int64), np.zeros(m, np.bool_)
    for row in range(len(left)):
        marks = 0
        for _ in range(_MOST_ROUNDS):
            noise, highest = _measure(left[row], scale, tolerated, sizes)
            noise, unsettled = max(noise, least), False
            for j in marked[:marks]:
                unsettled |= abs(left[row, j]) * scale[j] > _SETTLED * noise
            if not (highest > threshold * noise or unsettled):
                break
            if not marks:
                heights[count] = 0
            limit = max(threshold * noise, _ECHO * highest)
            for j in range(m if highest > threshold * noise else 0):
                if sizes[j] > limit and not is_marked[j]:
                    marked[marks], is_marked[j] = j, True
                    marks += 1
            _move(left[row], heights[count], marked[:marks], model, work)
        for j in marked[:marks]:
            is_marked[j] = False
        if marks and not (marks > _WIDEST and _is_a_peak(heights[count])):
            rows[count], noises[count] = row, noise
            count += 1
    return count
