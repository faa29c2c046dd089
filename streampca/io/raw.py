"""An uncompressed array at a known offset in a local file, as in .npy."""

from __future__ import annotations

import math
import mmap
import os
from dataclasses import dataclass

import numpy as np

from streampca.engine.grid import Box, extent
from streampca.engine.source import Source
from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.kernels.buffers import Array, Order

_SHORT_RUN = 512
"""Bytes. A system call for each run that is shorter would cost more than mapping its pages."""


@dataclass(frozen=True, eq=False)
class RawArray:
    """Mapped anew for each read, so that only a path travels and only a block stays resident."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False

    def as_source(self) -> Source:
        return Source(self.shape, self.dtype, (1,) * len(self.shape), self.read, (self.path,))

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def check(self) -> RawArray:
        if (size := os.path.getsize(self.path)) < self.end:
            raise FileError(
                f"{self.path} is cut short: it has {size:,} of {self.end:,} bytes. Copy it again."
            )
        return self

    def _runs(self, region: Box) -> tuple[Array, int]:
        """The file offsets of the region's unbroken runs of bytes, and their length."""
        shape, region = (self.shape[::-1], region[::-1]) if self.fortran else (self.shape, region)
        cut_axes = [axis for axis, length in enumerate(extent(region)) if length < shape[axis]]
        last = cut_axes[-1] if cut_axes else 0
        strides = [math.prod(shape[a + 1 :]) * self.dtype.itemsize for a in range(len(shape))]
        starts = np.array([self.offset + region[last].start * strides[last]])
        for span, stride in zip(region[:last], strides, strict=False):
            starts = (starts[:, None] + np.arange(span.start, span.stop) * stride).ravel()
        return starts, (region[last].stop - region[last].start) * strides[last]

    def read(self, region: Box) -> Array:
        with reading(self.path), open(self.check().path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            order: Order = "F" if self.fortran else "C"
            view = np.ndarray(self.shape, self.dtype, mapped, self.offset, order=order)[region]
            if not view.size or not region or view.flags.forc:
                return view
            starts, length = self._runs(region)
            if length < _SHORT_RUN:
                return view.copy(order)
            # Touching a mapped page maps its neighbours too, which would swell scattered reads.
            values = np.empty(view.shape, self.dtype, order)
            runs = values.ravel("K").view(np.uint8).reshape(-1, length)
            for start, run in zip(starts.tolist(), runs, strict=True):
                os.preadv(file.fileno(), [run], start)
            return values

    def write(self, region: Box, values: Array) -> None:
        if not values.size:
            return
        starts, length = self._runs(region)
        runs = np.ascontiguousarray(values, self.dtype).view(np.uint8).reshape(-1, length)
        with open(self.path, "r+b") as file:
            for start, run in zip(starts.tolist(), runs, strict=True):
                file.seek(start)
                file.write(run)
