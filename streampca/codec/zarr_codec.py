"""`Codec`: the bounded compressor for zarr. Its compiled parts load when they are needed."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from zarr.abc.codec import (
    ArrayBytesCodec,
    ArrayBytesCodecPartialDecodeMixin,
    ArrayBytesCodecPartialEncodeMixin,
)

from streampca.codec.fields import Damage
from streampca.codec.request import Request
from streampca.engine import blas
from streampca.engine.grid import Box, extent
from streampca.errors import FileError, OptionError
from streampca.kernels.buffers import Array

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, NDBuffer
    from zarr.abc.store import ByteGetter, ByteSetter
    from zarr.core.array_spec import ArraySpec

    from streampca.codec.chunk import Chunk

NAME = "streampca"
Selection = Any
"""zarr's, within a chunk: for each axis a number, a slice or an array."""


def empty_chunk(shape: tuple[int, ...], dtype: np.dtype, fill: object) -> Chunk:
    from streampca.codec.chunk import Chunk

    return Chunk(tuple(shape), dtype.newbyteorder("="), fill)


def _chunk(spec: ArraySpec, stored: Buffer | None) -> Chunk:
    chunk = empty_chunk(spec.shape, np.dtype(spec.dtype.to_native_dtype()), spec.fill_value)
    return chunk if stored is None else chunk.read(stored.to_bytes())


def _box(selection: Selection, shape: tuple[int, ...]) -> Box | None:
    """None if the selection skips values or lists them."""
    spans = [slice(x, x + 1) if isinstance(x, int | np.integer) else x for x in selection]
    if not all(isinstance(x, slice) and x.step in (1, None) for x in spans):
        return None
    return tuple(slice(*x.indices(n)[:2]) for x, n in zip(spans, shape, strict=True))


def _is_bound(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


@dataclass(frozen=True)
class Codec(ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin, ArrayBytesCodecPartialEncodeMixin):
    """The compressor of `compress(max_error=...)`, as a zarr 3 array-to-bytes codec.

    Give it as the `serializer`, with ``compressors=None``. The bound then holds against the
    original values after any number of appends and region writes.

    Parameters
    ----------
    max_error : float or list of float
        Every value comes back within this; 0 is lossless. A list has one for each feature, along
        an axis that the chunks do not cut.
    feature_axes : int or list of int, optional
        The axes that describe one sample, such as the bands. Left out, each chunk takes its last
        axis or all but its first, whichever makes a sample of it smaller.

    Examples
    --------
    >>> import numpy as np, zarr, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(100, 8))
    >>> codec = spca.Codec(max_error=0.1)
    >>> stored = zarr.create_array({}, data=data, serializer=codec, compressors=None)
    >>> bool(abs(stored[:] - data).max() <= 0.1)
    True
    """

    max_error: float | tuple[float, ...]
    feature_axes: tuple[int, ...] | None
    is_fixed_size = False

    def __init__(
        self, max_error: float | Sequence[float], feature_axes: int | Sequence[int] | None = None
    ) -> None:
        bounds = np.ravel(np.array(max_error, object)).tolist()
        if not bounds or not all(map(_is_bound, bounds)):
            raise OptionError(
                f"max_error: give a number of 0 or more, not {max_error!r}. A codec sees one chunk "
                "at a time, so only `compress` takes a share of the range."
            )
        axes = None if feature_axes is None else tuple(np.ravel(feature_axes).tolist())
        if not all(isinstance(axis, int) for axis in axes or ()):
            raise OptionError(f"feature_axes: give the numbers of axes, not {feature_axes!r}.")
        bound = tuple(map(float, bounds)) if len(bounds) > 1 else float(bounds[0])
        object.__setattr__(self, "max_error", bound)
        object.__setattr__(self, "feature_axes", axes)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data["configuration"])

    def to_dict(self) -> dict[str, Any]:
        settings = {"max_error": self.max_error, "feature_axes": self.feature_axes}
        return {"name": NAME, "configuration": {n: x for n, x in settings.items() if x is not None}}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        dtype, ndim = np.dtype(array_spec.dtype.to_native_dtype()), len(array_spec.shape)
        if dtype.kind not in "biuf" or not ndim:
            raise OptionError(
                f"streampca.Codec stores arrays of real numbers, and this one has {ndim} axes and "
                f"the dtype {dtype}. Leave it to zarr's own codecs."
            )
        if any(not -ndim <= axis < ndim for axis in self.feature_axes or ()):
            raise OptionError(
                f"feature_axes: the array has {ndim} axes, and not {self.feature_axes}."
            )
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("The size depends on the values.")

    def request(self, shape: tuple[int, ...], box: Box) -> Request:
        """For a box in a chunk of this shape."""
        given, bound = self.feature_axes, np.reshape(self.max_error, [1] * (len(shape) - 1) + [-1])
        axes = None if given is None else tuple(sorted({axis % len(shape) for axis in given}))
        if bound.size == 1:
            return Request(bound, axes)
        axis, *more = axes or (len(shape) - 1,)
        if more or shape[axis] != bound.size:
            raise OptionError(
                f"max_error has {bound.size} bounds, and the chunks have the shape {shape}. "
                "Give one for each feature, along one axis that the chunks do not cut."
            )
        return Request(bound[..., box[axis]].swapaxes(axis, -1), (axis,))

    @staticmethod
    def decode_chunk(
        content: bytes,
        shape: tuple[int, ...],
        dtype: np.dtype,
        fill: object,
        least: tuple[int, ...],
    ) -> Array:
        """For streampca's own reader, which decodes in its own threads."""
        return empty_chunk(shape, dtype, fill).read(content).values(least)

    def _selected(self, stored: Buffer, selection: Selection, spec: ArraySpec) -> NDBuffer:
        box = _box(selection, spec.shape)
        try:
            values = _chunk(spec, stored).values(tuple(x.stop for x in box) if box else spec.shape)
        except Damage as error:
            raise FileError(f"Cannot read the array: {error}. Restore it from a copy.") from None
        return spec.prototype.nd_buffer.from_numpy_array(values[selection])

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        whole = tuple(slice(0, n) for n in chunk_spec.shape)
        return await asyncio.to_thread(
            blas.single_threaded, self._selected, chunk_data, whole, chunk_spec
        )

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: Selection, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        if (stored := await byte_getter.get(prototype=chunk_spec.prototype)) is None:
            return None
        return await asyncio.to_thread(
            blas.single_threaded, self._selected, stored, selection, chunk_spec
        )

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        """zarr comes here only beside other codecs, and may have mixed in decoded values."""
        raise OptionError(
            "streampca.Codec keeps its bound only where it stands alone. Create the array with "
            "compressors=None and no filters; in xarray, put both in its `encoding`."
        )

    def _with_values(
        self, stored: Buffer | None, box: Box, values: Array, spec: ArraySpec
    ) -> Buffer:
        values = (
            np.broadcast_to(values, extent(box))
            if values.size == 1
            else values.reshape(extent(box))
        )
        try:
            chunk = _chunk(spec, stored)
            chunk, _ = chunk.with_values(box, values, self.request(spec.shape, box))
        except Damage as error:
            raise FileError(f"Cannot add to the array: {error}. Restore it from a copy.") from None
        return spec.prototype.buffer.from_bytes(chunk.written())

    async def _encode_partial_single(
        self,
        byte_setter: ByteSetter,
        chunk_array: NDBuffer,
        selection: Selection,
        chunk_spec: ArraySpec,
    ) -> None:
        if (box := _box(selection, chunk_spec.shape)) is None:
            raise OptionError(
                "streampca.Codec writes whole boxes only. Select with slices that have no step."
            )
        whole = extent(box) == tuple(chunk_spec.shape)
        stored = None if whole else await byte_setter.get(prototype=chunk_spec.prototype)
        given = stored, box, chunk_array.as_numpy_array(), chunk_spec
        encoding = partial(self._with_values, *given)
        await byte_setter.set(await asyncio.to_thread(blas.single_threaded, encoding))
