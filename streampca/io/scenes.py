"""Scenes: data that shares its features but need not share a shape, so that `fit` pools it."""

from __future__ import annotations

import numpy as np
import xarray as xr

from streampca.errors import DataError
from streampca.io.containers import is_path, wrap
from streampca.io.contents import Contents
from streampca.io.files import find_files
from streampca.io.join import MismatchError
from streampca.io.open import as_dataset, read_files
from streampca.layout.data import Data
from streampca.layout.space import find_space
from streampca.options import FitOptions, OpenOptions, SplitOptions, labelled_by

Scenes = dict[str, Data]
"""By the names that errors call them."""


def _differ_in_extent(parts: list[Contents], split: SplitOptions) -> bool:
    """Whether a join would cut off samples, as it cuts a larger domain to the first file's."""
    sizes = [part.sizes for part in parts]
    uneven = {dim for each in sizes for dim in each if each[dim] != sizes[0].get(dim)}
    if not uneven:
        return False
    samples = find_space(Data.from_files(parts[0].to_dataset()), split).sample_dims
    return bool(len(samples) > 1 and uneven & set(samples) - {samples[0], "time"})


def _joined_along_samples(
    parts: list[Contents], reading: OpenOptions, split: SplitOptions
) -> Data | None:
    """None if the files cannot be joined, or if that would make more features of them."""
    if _differ_in_extent(parts, split):
        return None
    unselected = reading.model_copy(update={"select": None})
    try:
        joined = Data.from_files(as_dataset(parts, reading))
        whole = Data.from_files(as_dataset(parts, unselected)) if reading.select else joined
    except MismatchError:
        return None
    first_sizes = as_dataset(parts[:1], unselected).sizes
    features = find_space(whole, split).feature_dims
    same_features = all(whole.dataset.sizes[dim] <= first_sizes.get(dim, 0) for dim in features)
    by_band = features == ("band",) and first_sizes["band"] == 1
    return joined if same_features or by_band else None


def scenes_in(parts: list[Contents], reading: OpenOptions, split: SplitOptions) -> Scenes:
    """The files joined along their samples if they can be, and one by one otherwise."""
    first = parts[0]
    if len(parts) == 1 or reading.concat_dim:
        return {first.name: Data.from_files(as_dataset(parts, reading))}
    if joined := _joined_along_samples(parts, reading, split):
        return {first.name: joined}
    for other in parts[1:]:
        if odd := set(first.variables) ^ set(other.variables):
            raise DataError(
                f"{other.name} differs from {first.name}: only one has the variable "
                f"{min(odd)!r}. Name the common ones as `variable` or, to analyse them side by "
                "side, open each and give xarray.merge of them."
            )
    names = [part.name for part in parts]
    if len(set(names)) < len(names):  # URLs may differ only in a query, which is never shown.
        names = [f"{name} (file {number})" for number, name in enumerate(names, 1)]
    scenes = (Data.from_files(as_dataset([part], reading)) for part in parts)
    return dict(zip(names, scenes, strict=True))


def scenes_of(data: object, split: FitOptions) -> Scenes:
    """Of whatever the user gave to `fit`."""
    if is_path(data):
        reading = labelled_by(split.names)
        parts = [x.with_labels(split.names) for x in read_files(find_files(data), reading)]
        return scenes_in(parts, reading, split)
    if isinstance(data, list | tuple) and data:
        first = data[0]
        ragged = getattr(first, "ndim", 0) > 1 and len({np.shape(each) for each in data}) > 1
        labelled = isinstance(first, xr.DataArray | xr.Dataset) or hasattr(type(first), "columns")
        if ragged or labelled:
            return {
                f"item {number} of the list": wrap(each, split.names)
                for number, each in enumerate(data)
            }
    return {"the data": wrap(data, split.names)}
