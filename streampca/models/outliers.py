"""How far samples lie from a model: within its components (T²), and outside them (Q)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine import projection as projected
from streampca.engine.projection import DROPPED, T2, Q
from streampca.kernels.limits import control_limits
from streampca.layout.data import Data, Result
from streampca.models.projector import Projector


@dataclass(frozen=True)
class Spread:
    """What a model knows of the variance outside its components."""

    n_samples: float
    total_variance: float
    rest_squares: float
    unseen: float
    """What estimates of gaps lacked in each direction, as a multiple of the level."""

    @property
    def dtype(self) -> type | None:
        """float64 where squares would leave the range of float32, and otherwise the data's."""
        return None if 1e-15 < self.total_variance < 1e25 else np.float64


def outliers(projector: Projector, spread: Spread, data: Data, confidence: float) -> Result:
    basis = projector.basis
    t2_limit, q_limit = control_limits(
        basis.variance[basis.whitening > 0],
        spread.total_variance,
        spread.rest_squares,
        int(np.count_nonzero(basis.factor)),
        spread.n_samples - basis.fitted_means,
        confidence,
    )
    if spread.unseen:  # Whole samples vary more than the filled ones of the fit did.
        q_limit *= 1 + spread.unseen
        t2_limit *= 1 + spread.unseen * basis.level * float((basis.whitening**2).sum()) / max(
            len(basis.variance), 1
        )
    labelled, projection = projector.applied_to(data.with_lengths(), spread.dtype)
    distances = projected.distances(labelled.tiles, projection)
    t2, q, dropped = distances[..., T2], distances[..., Q], distances[..., DROPPED]
    timeline, elapsed = projector.timeline, basis.elapsed(labelled.matrix.extras.get("groups"))  # type: ignore[arg-type]
    widening = 1.0
    if timeline and timeline.span and elapsed is not None:  # The slopes' errors grow with time.
        widening = 1 + elapsed**2 / timeline.span
    t2_limit, q_limit = t2_limit * widening, q_limit * widening
    alarm = (t2 > t2_limit) | (q > q_limit) | (dropped > 0)  # Unchecked is not thereby normal.
    columns = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit, "alarm": alarm}

    if data.like_table:
        whole = {name: np.broadcast_to(x, t2.shape)[:, None] for name, x in columns.items()}
        return data.like_table({(name,): x for name, x in whole.items()}, False)
    if data.kind == "frame":
        return pd.DataFrame(columns, data.frame.index)
    if data.kind == "dask frame":
        numbers = da.stack([0 * alarm + each for each in columns.values()], axis=1)
        frame: pd.DataFrame = labelled.per_sample(
            numbers.rechunk({0: da.asarray(alarm).chunks[0], 1: -1}),
            "outliers",
            "column",
            list(columns),
        )
        frame = frame.assign(alarm=frame.alarm > 0)
        return frame[list(columns)]
    dims = labelled.space.sample_dims
    variables: dict[Hashable, xr.Variable] = {
        name: xr.Variable(dims if np.ndim(values) else (), values)
        for name, values in columns.items()
    }
    coords = labelled.space.sample_coords(labelled.dataset)
    coords = {name: each for name, each in coords.items() if name not in variables}
    return labelled.data.give(variables, coords, {"confidence": confidence}, several=True)


def contributions(projector: Projector, spread: Spread, data: Data) -> Result:
    labelled, projection = projector.applied_to(data, spread.dtype)
    return labelled.per_value(projected.contributions(labelled.tiles, projection), units=False)
