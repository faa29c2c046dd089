"""Shortcuts for small numpy arrays, where making labels and a plan would take most of the time.

They call what one task of the full path would call, and decide nothing. Whatever is unusual, a gap
included, gives None, and the caller takes the full path. The benchmark's `tricks` suite times both.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from streampca.kernels.bad_values import BadValue
from streampca.kernels.block_summary import summarise
from streampca.kernels.buffers import Array
from streampca.layout.data import UNNAMED, plain_dims
from streampca.layout.space import Part, Space
from streampca.models.projector import Projector
from streampca.models.training import problem_from, resolution
from streampca.noise.estimate import solve_from_moments
from streampca.noise.setting import Setting
from streampca.noise.whitened import Fitted
from streampca.options import FitOptions

MOST_VALUES = 2**21


def _is_small(data: object) -> TypeGuard[Array]:
    return type(data) is np.ndarray and 0 < data.size <= MOST_VALUES and data.dtype.kind in "iuf"


def solve_small(data: object, options: FitOptions) -> tuple[Fitted, Space] | None:
    """For a tall matrix, under options that need no labels."""
    if not _is_small(data) or data.ndim != 2 or len(data) <= data.shape[1]:
        return None
    dims_given = options.sample_dims is not None or options.feature_dims is not None
    weighted = any(x is not None for x in (options.weights, options.area, options.sample_weights))
    planned = options.solver != "auto" or options.memory is not None
    noisy = options.scale == "noise" or options.noise is not None
    if dims_given or weighted or planned or noisy or options.center is not True or options.detrend:
        return None
    problem = replace(problem_from(options, resolution(data.dtype)), missing="raise")
    try:
        summary = summarise(data, problem.recipe())
    except BadValue:
        return None
    dims = plain_dims(2)
    space = Space((Part(UNNAMED, dims, dims[1:], data.shape[1:], {}),), dims[:1])
    return solve_from_moments(summary, Setting(problem)), space


def small_scores(projector: Projector, data: object, factors: Array | None) -> Array | None:
    """For samples whose last axis holds all the features."""
    part, *others = projector.space.parts
    if not _is_small(data) or others or projector.grouping or projector.timeline:
        return None
    if part.feature_dims != part.dims[-1:] or data.shape[-1:] != part.shape:
        return None
    rows = data.reshape(-1, data.shape[-1])
    try:
        scores = projector.projection(data.dtype).scores(rows, None, factors)
    except BadValue:
        return None
    return scores.reshape(*data.shape[:-1], scores.shape[1])
