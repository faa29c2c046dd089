"""`compress`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.codec import bounded, bounds, truncated
from streampca.codec.summary import Compression
from streampca.engine.matrix import Matrix
from streampca.errors import OptionError
from streampca.io.containers import Data, is_path, wrap
from streampca.io.location import Location
from streampca.io.origins import inputs_of
from streampca.io.publish.output import Output, produce_one, record
from streampca.io.publish.stage import refuse_existing, refuse_overlap
from streampca.io.writers.dtypes import check_store
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import check_count
from streampca.layout.alignment import Arranged, align
from streampca.layout.space import find_space
from streampca.models.fit import fit, settings_of
from streampca.models.load import model_from
from streampca.models.pca import Model
from streampca.models.projector import tiled
from streampca.options import CompressOptions, FitOptions, parse


def in_tiles(data: Data, options: FitOptions, model: Model | None) -> tuple[Arranged, Matrix]:
    """The data as a bounded store reads it."""
    if model is None:
        space = find_space(data.dataset, options, data.several, data.plain)
        arranged = Arranged(data.dataset, space)
    else:
        arranged = align(data.dataset, model.space, data.several, data.plain)
    return arranged, tiled(arranged.matrix, options.memory, eager=False)


def preparer(
    data: Data,
    asked: CompressOptions,
    options: FitOptions,
    model: Model | None,
    ends: Array | None = None,
) -> Callable[[Location], Output]:
    """What builds the store. A relative bound takes a pass here, unless the `ends` are known."""
    if model is not None and asked.n_components is not None:
        model = model.truncate(asked.n_components)  # type: ignore[arg-type]
    if asked.max_error is None:
        assert model is not None
        return partial(truncated.output, model, data)
    (arranged, matrix), vectors = in_tiles(data, options, model), None
    if model is not None:
        vectors = model.basis.vectors * model.basis.unit
        vectors = vectors if arranged.order is None else vectors[:, arranged.order]
    check_count(asked.n_components, matrix.geometry.n, matrix.geometry.m)
    wanted = bounds.wanted_bounds(asked.max_error, arranged.space)
    if ends is None and bounds.is_relative(asked.max_error):
        ends = bounds.find_extremes(matrix, options.memory)
    absolute = bounds.absolute_bounds(wanted, arranged.space, ends)
    return partial(
        bounded.output, arranged, matrix, absolute, asked.n_components, vectors, options.memory
    )


def compress(
    data: Any,
    target: Any,
    *,
    n_components: Any = None,
    max_error: Any = None,
    model: Any = None,
    overwrite: bool = False,
    storage_options: Any = None,
    **fit_options: Any,
) -> Compression:
    """Write `data` as a compressed zarr store, which `open` reads lazily.

    Parameters
    ----------
    max_error
        Every value comes back within this: a number, a share of the range such as "0.1%", or a
        mapping by variable or column. 0 is lossless. NaN and ±inf come back exactly. Alone, it
        also picks the number of components. The data is read once, or twice for a share.
    n_components
        Keep so many components. Without `max_error` nothing bounds the error.
    model
        A `Model`, or the path of one, whose components to use.
    **fit_options
        Those of `fit`. Under `max_error`, only the dimensions and `memory` matter.

    Returns
    -------
    Compression
        The measured `ratio`, `max_error`, `rmse` and `n_components`.
    """
    asked = parse(CompressOptions, {"n_components": n_components, "max_error": max_error})
    options, location = parse(FitOptions, fit_options), Location.of(target, storage_options)
    if n_components is None and max_error is None and model is None:
        raise OptionError("Say what may be lost: give max_error, n_components or model.")
    check_store(location)
    given = wrap(data).with_lengths()
    inputs = inputs_of(given.dataset)
    saved = [str(Location.of(model, storage_options))] if is_path(model) else []
    refuse_overlap(location, inputs + saved)
    refuse_existing(location, overwrite)
    made = record(inputs, settings_of(asked) | settings_of(options))
    if model is not None:
        model = model_from(model, storage_options)
        model = replace(model, memory=options.memory or model.memory)
    elif max_error is None:
        model, asked = fit(given, n_components, **fit_options), CompressOptions()
    return produce_one(
        location, overwrite, made, inputs, preparer(given, asked, options, model), options.memory
    )
