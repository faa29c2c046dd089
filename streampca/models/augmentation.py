"""Colour augmentation along the components (Krizhevsky, Sutskever and Hinton 2012)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.engine.grid import extent
from streampca.engine.maps import Operation, per_value
from streampca.engine.matrix import Tile
from streampca.errors import OptionError
from streampca.io.containers import wrap
from streampca.kernels.buffers import Array, dense, result_dtype
from streampca.layout.space import named_dims
from streampca.models.projector import bind
from streampca.options import AugmentOptions

if TYPE_CHECKING:
    from streampca.models.pca import Model


def _outside_unit_range() -> OptionError:
    return OptionError(
        "These floats leave [0, 1], so their scale is unknown. Give value_range, such as (0, 255)."
    )


@dataclass(frozen=True)
class _Shift:
    draws: Array
    """(images, k), already times the eigenvalues."""
    vectors: Array
    axis: int | None
    limits: tuple[float, float] | None
    """None for floats that were only assumed to lie in [0, 1]."""

    def __call__(self, tile: Tile) -> Array:
        values, box = dense(tile.values), tile.samples.box
        if self.limits is None and ((values < -1e-6).any() or (values > 1 + 1e-6).any()):
            raise _outside_unit_range()
        draws = self.draws if self.axis is None else self.draws[box[self.axis]]
        shape = [len(draws) if axis == self.axis else 1 for axis in range(len(box))]
        shifts = np.dot(draws, self.vectors).astype(result_dtype(values.dtype)).reshape(*shape, -1)
        result = (values.reshape(*extent(box), -1) + shifts).reshape(values.shape)
        if values.dtype.kind != "f" and self.limits is not None:
            result = np.clip(np.rint(result, out=result), *self.limits, out=result)
        return result.astype(values.dtype, copy=False)


def augment(model: Model, given: Any, options: AugmentOptions) -> Any:
    bound = bind(model, wrap(given).with_lengths())
    basis, dtype, space = bound.projection.basis, bound.matrix.dtype, bound.arranged.space
    if (basis.factor[basis.present] != 1).any():
        raise OptionError(
            "augment works in the data's own units. Fit without `scale` and `weights`."
        )
    limits = options.value_range
    if limits is not None and not limits[0] < limits[1]:
        raise OptionError(f"value_range must run from low to high, not {limits}.")
    if dtype.kind in "iu":
        held = np.iinfo(dtype)
        limits = (
            (held.min, held.max)
            if limits is None
            else (max(limits[0], held.min), min(limits[1], held.max))
        )
    elif limits is None and np.abs(basis.shift + basis.offset - 0.5).max() > 0.5 + 1e-6:
        raise _outside_unit_range()
    low, high = options.value_range or limits or (0, 1)

    axis, images = None, 1
    if options.per is not None:
        (dim,) = named_dims([options.per], space.parts[0].dims, "per")
        if dim not in space.sample_dims:
            raise OptionError(f"per must be one of the sample dimensions {space.sample_dims}.")
        axis, images = space.sample_dims.index(dim), bound.arranged.sample_sizes[dim]
    # In units of the range the eigenvalues are λ/range², and the shift scales back by the range.
    draws = np.random.default_rng(options.seed).normal(
        0, options.sigma, (images, model.n_components)
    )
    shift = _Shift(draws * basis.variance / (float(high) - low), basis.vectors, axis, limits)
    operation = Operation(
        lambda columns: replace(shift, vectors=basis.vectors[:, columns]),
        bound.places, "augment", dtype, bound.data.eager,
    )  # fmt: skip
    return bound.per_value(per_value(bound.matrix, operation))
