"""`compress`: choosing the kind of store, and writing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Unpack

from streampca.codec import appending, bounded, bounds, truncated
from streampca.codec.summary import Compression
from streampca.errors import OptionError
from streampca.io.containers import DataLike, is_path, wrap
from streampca.io.formats import check_store
from streampca.io.location import Location, PathLike
from streampca.io.origins import inputs_of
from streampca.io.publish.output import Output, produce_one, record, settings_of
from streampca.io.publish.stage import refuse_existing, refuse_overlap
from streampca.io.write import refuse_unknown_dim
from streampca.io.writers.zarr_append import Store
from streampca.kernels.buffers import Array
from streampca.kernels.spectrum import check_count
from streampca.layout.data import Data
from streampca.layout.geography import is_level, is_time
from streampca.layout.labelled import LabelledMatrix
from streampca.models.fit import fit
from streampca.models.load import model_from
from streampca.models.pca import Model
from streampca.options import CompressOptions, Count, ErrorBounds, FitOptions, parse
from streampca.signatures import FitKeywords, StorageOptions, spelled_out


def with_any_split(data: Data, options: FitOptions) -> FitOptions:
    """A bound holds whichever dimensions are the samples, so users need not say."""
    dims = data.dims
    if (
        options.sample_dims
        or options.feature_dims
        or data.plain
        or len(dims) < 3
        or "feature" in dims
    ):
        return options
    dated = [dim for dim in dims if is_time(data.dataset[dim].variable)]
    bands = [dim for dim in dims if is_level(dim, data.dataset[dim].attrs)]
    samples = dated[:1] or ([dim for dim in dims if dim != bands[0]] if bands else dims[:1])
    return options.model_copy(update={"sample_dims": tuple(samples)})


def store_maker(
    data: Data,
    asked: CompressOptions,
    options: FitOptions,
    model: Model | None,
    target: Location,
    ends: Array | None = None,
) -> Callable[[Location], Output[Compression]]:
    """What builds the store. A relative bound takes a pass here, unless the `ends` are known."""
    if asked.append_dim is not None and target.exists():
        if model is not None or asked.n_components is not None:
            raise OptionError(
                "An append finds its own components. Leave out model and n_components."
            )
        return partial(appending.output, data, asked.max_error, Store.at(target), asked.append_dim)
    if asked.append_dim is not None and asked.max_error is None:
        raise OptionError(f"{target} does not exist yet. Give max_error to begin it.")
    refuse_unknown_dim(asked.append_dim, data.dataset)
    if model is not None and asked.n_components is not None:
        model = model.truncate(asked.n_components)
    if asked.max_error is None:
        assert model is not None
        return partial(truncated.output, model, data)
    if model is None:
        options = with_any_split(data, options)
        labelled, vectors = LabelledMatrix.split(data.as_xarray(), options, options.memory), None
    else:
        labelled = LabelledMatrix.matched(data.as_xarray(), model.space, options.memory)
        vectors = model.basis.vectors * model.basis.unit
        vectors = vectors if labelled.order is None else vectors[:, labelled.order]
    check_count(asked.n_components, labelled.matrix.geometry.n, labelled.space.size)
    wanted = bounds.wanted_bounds(asked.max_error, labelled.space)
    if ends is None and bounds.is_relative(asked.max_error):
        ends = bounds.find_extremes(labelled.tiles)
    absolute = bounds.absolute_bounds(wanted, labelled.space, ends)
    return partial(
        bounded.output, labelled, absolute, asked.n_components, vectors, asked.append_dim
    )


@spelled_out(FitKeywords, FitOptions)
def compress(
    data: DataLike,
    target: PathLike,
    *,
    n_components: Count = None,
    max_error: ErrorBounds | None = None,
    model: Model | PathLike | None = None,
    append_dim: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    **fit_options: Unpack[FitKeywords],
) -> Compression:
    """Write data as a compressed zarr store, which `open` reads lazily.

    It runs now. Under `max_error` the data is read once, or twice for a share of the range. With
    `n_components` alone, the passes of a fit come first.

    Parameters
    ----------
    data : array, frame, xarray object or path
    target : str or path
        A .zarr folder to make, or a URL.
    n_components : int, float or "auto", optional
        Keep so many components. Without `max_error` nothing bounds the error.
    max_error : float, str or mapping, optional
        Every value comes back within this: a number, a share of the range such as "0.1%", or a
        mapping by variable or column. 0 is lossless. NaN and ±inf come back exactly. Alone, it
        also picks the number of components. No value leaves the range of its chunk, and zeros
        and ends of that range that many values share come back exactly.
    model : Model or path, optional
        The components to use.
    append_dim : str, optional
        Add to a store along this dimension, under the bound that it began with; or begin one.
    overwrite : bool
        Replace a store that streampca wrote.
    storage_options : dict, optional
        Settings for fsspec.
    sample_dims, feature_dims, memory
        As for `fit`.
    center, detrend, scale, area, weights, sample_weights, noise, missing, solver
        As for `fit`. Under `max_error` they do not matter.

    Returns
    -------
    Compression
        The measured `ratio`, `max_error`, `rmse` and `n_components`.

    Examples
    --------
    >>> import tempfile, numpy as np, streampca as spca
    >>> data = np.random.default_rng(0).normal(size=(1000, 8))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = spca.compress(data, f"{folder}/small.zarr", max_error=0.1)
    ...     error = abs(spca.open(f"{folder}/small.zarr").values - data).max()
    >>> bool(error <= 0.1), result.ratio > 10
    (True, True)
    """
    asked = parse(
        CompressOptions,
        {"n_components": n_components, "max_error": max_error, "append_dim": append_dim},
    )
    options, location = parse(FitOptions, fit_options), Location.of(target, storage_options)
    if n_components is None and max_error is None and model is None and append_dim is None:
        raise OptionError("Say what may be lost: give max_error, n_components or model.")
    check_store(location)
    given = wrap(data).with_lengths()
    inputs = inputs_of(given.dataset)
    saved = [str(Location.of(model, storage_options))] if is_path(model) else []
    refuse_overlap(location, inputs + saved)
    if append_dim is None:
        refuse_existing(location, overwrite)
    made = record(inputs, settings_of(asked) | settings_of(options))
    fitted = None
    if model is not None:
        fitted = model_from(model, storage_options)
        fitted = replace(fitted, memory=options.memory or fitted.memory)
    elif max_error is None and append_dim is None:
        fitted, asked = fit(given, n_components, **fit_options), CompressOptions()
    maker = store_maker(given, asked, options, fitted, location)
    return produce_one(
        location, overwrite, made, inputs, maker, options.memory, append_dim is not None
    )
