"""The option `noise`, from however the user gave it to numbers."""

from __future__ import annotations

import numpy as np
import scipy.linalg
import xarray as xr

from streampca.errors import DataError, OptionError
from streampca.kernels.buffers import Array
from streampca.kernels.feature_correlation import SHARED
from streampca.kernels.summary import Summary
from streampca.layout.space import Space
from streampca.layout.weights import per_feature
from streampca.models.moments import Moments, summary_in_order
from streampca.noise.setting import KnownNoise, Setting
from streampca.options import FitOptions
from streampca.solvers.problem import Problem

_SAMPLES_PER_FEATURE = 20
"""With fewer, a dark scan tells only how correlation falls with the distance between features."""


def _dark_correlation(dark: Summary, in_line: bool) -> Array | None:
    size = np.sqrt(np.where(dark.variance > 0, dark.sums.diagonal, np.inf))
    correlation, m = dark.sums.scatter / size / size[:, None], len(size)
    np.fill_diagonal(correlation, 1)
    if m < 2 or abs(np.median(correlation.diagonal(1))) < SHARED + 3 / np.sqrt(m * dark.sums.total):
        return None
    if dark.sums.total >= _SAMPLES_PER_FEATURE * m:
        return correlation
    by_lag = [correlation.diagonal(lag).sum() / m for lag in range(m)]
    return scipy.linalg.toeplitz(by_lag) if in_line else None


def _of_dark_scan(dark: Moments, space: Space, in_line: bool) -> KnownNoise:
    if dark.count < 2:
        raise OptionError("noise: a dark scan needs at least 2 samples.")
    try:
        summary = summary_in_order(dark, space)
    except DataError as error:
        raise OptionError(
            f"noise: the dark scan has other features than the data. {error}"
        ) from None
    variance = np.where(summary.coverage.present, summary.variance, np.nan)
    return KnownNoise(variance, _dark_correlation(summary, in_line), exact=False)


def _known_noise(given: object, dataset: xr.Dataset, space: Space, in_line: bool) -> KnownNoise:
    if isinstance(given, Moments):
        return _of_dark_scan(given, space, in_line)
    if isinstance(given, str) and given == "poisson":
        return KnownNoise(None)
    deviation = per_feature(given, dataset, space, "noise", np.nan)
    if np.isinf(deviation).any() or (deviation < 0).any():
        raise OptionError("noise is a standard deviation, so it must be finite and not negative.")
    return KnownNoise(deviation**2)


def setting_of(problem: Problem, options: FitOptions, dataset: xr.Dataset, space: Space) -> Setting:
    in_line = len(space.parts) == 1 and sum(length > 1 for length in space.parts[0].shape) == 1
    known = None if options.noise is None else _known_noise(options.noise, dataset, space, in_line)
    if known and known.variance is None and problem.scale != "noise":
        raise OptionError('noise="poisson" needs scale="noise". Leave `scale` out.')
    return Setting(
        problem, known, in_line, tuple(map(str, space.sample_dims)), problem.missing == "fill"
    )
