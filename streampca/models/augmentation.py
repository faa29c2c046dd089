"""Colour augmentation along the components (Krizhevsky, Sutskever and Hinton 2012)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.grid import extent
from streampca.engine.maps import Operation, per_value
from streampca.engine.matrix import Tile
from streampca.errors import OptionError
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array, dense, result_dtype
from streampca.layout.data import Data, Result
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.space import named_dims
from streampca.models.projector import Projector
from streampca.options import AugmentOptions, Name

_SLACK = 1e-6
"""How far rounding may take a value outside [0, 1]."""
Range = tuple[float, float]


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
    """The sample axis that counts images. None if all samples are one image."""
    limits: Range | None
    """None for floats that were only assumed to lie in [0, 1]."""

    def __call__(self, tile: Tile) -> Array:
        values, box = dense(tile.values), tile.samples.box
        if self.limits is None and ((values < -_SLACK).any() or (values > 1 + _SLACK).any()):
            raise _outside_unit_range()
        draws = self.draws if self.axis is None else self.draws[box[self.axis]]
        per_image = [len(draws) if axis == self.axis else 1 for axis in range(len(box))]
        shifts = np.dot(draws, self.vectors).astype(result_dtype(values.dtype))
        shifted = values.reshape(*extent(box), -1) + shifts.reshape(*per_image, -1)
        result = shifted.reshape(values.shape)
        if values.dtype.kind != "f" and self.limits is not None:
            result = np.clip(np.rint(result, out=result), *self.limits, out=result)
        return result.astype(values.dtype, copy=False)


def _limits(given: Range | None, dtype: np.dtype, basis: Basis) -> Range | None:
    if given is not None and not given[0] < given[1]:
        raise OptionError(f"value_range must run from low to high, not {given}.")
    if dtype.kind in "iu":
        held = np.iinfo(dtype)
        low, high = given or (held.min, held.max)
        return max(low, held.min), min(high, held.max)
    if given is None and np.abs(basis.means - 0.5).max() > 0.5 + _SLACK:
        raise _outside_unit_range()
    return given


def _images(labelled: LabelledMatrix, per: Name | None) -> tuple[int | None, int]:
    """The sample axis that counts images, and their number."""
    if per is None:
        return None, 1
    space = labelled.space
    (dim,) = named_dims([per], space.parts[0].dims, "per")
    if dim not in space.sample_dims:
        raise OptionError(f"per must be one of the sample dimensions {space.sample_dims}.")
    return space.sample_dims.index(dim), labelled.dataset.sizes[dim]


def augment(projector: Projector, data: Data, options: AugmentOptions) -> Result:
    labelled, projection = projector.applied_to(data.with_lengths())
    basis, dtype = projection.basis, labelled.matrix.dtype
    if (basis.factor[basis.present] != 1).any():
        raise OptionError(
            "augment works in the data's own units. Fit without `scale` and `weights`."
        )
    limits = _limits(options.value_range, dtype, basis)
    low, high = options.value_range or limits or (0, 1)
    axis, images = _images(labelled, options.per)
    rng = np.random.default_rng(options.seed)
    draws = rng.normal(0, options.sigma, (images, len(basis.variance)))
    # In units of the range the eigenvalues are λ/range², and the shift scales back by the range.
    shift = _Shift(draws * basis.variance / (float(high) - low), basis.vectors, axis, limits)
    operation = Operation(
        "augment", dtype, lambda columns: replace(shift, vectors=basis.vectors[:, columns])
    )
    return labelled.per_value(per_value(labelled.tiles, operation))
