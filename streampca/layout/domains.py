"""Data that covers more or less than a model's features, cut or padded to those."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from streampca.kernels.buffers import Array
from streampca.layout.data import Data
from streampca.layout.geography import is_longitude
from streampca.layout.nearness import are_numbers, nearest
from streampca.layout.selection import picked
from streampca.layout.space import Space


def only_count(labels: Array) -> bool:
    """Whether labels are mere numbers of rows or bands, which mean nothing on another grid."""
    return labels.dtype.kind in "iu" and labels[0] in (0, 1) and bool((np.diff(labels) == 1).all())


def _places(dim: Hashable, known: xr.Variable, labels: Array) -> Array:
    """Where each of the model's labels is in the data's, or −1."""
    if are_numbers(known.values, labels):
        return nearest(known.values, labels, is_longitude(dim, known.attrs))
    ours, theirs = (pd.Index([str(x) for x in each]) for each in (known.values, labels))
    return theirs.get_indexer(ours) if theirs.is_unique else np.full(len(ours), -1)


def conformed(data: Data, space: Space, pad: bool = False) -> Data:
    """Without what lies outside the model's domain; with `pad`, NaN where it lacks a few features.

    Any other difference is left for `align` to refuse.
    """
    dataset = data.dataset
    for dim in space.feature_dims:
        if dim not in dataset.indexes or dim not in space.coords:
            continue
        known, labels = space.coords[dim], dataset[dim].values
        if len(labels) == known.size and not pad:
            continue
        places = _places(dim, known, labels)
        found, lacking = np.unique(places[places >= 0]), known.values[places < 0]
        if len(lacking) > pad * known.size // 2:
            continue
        # A column that the model does not know may be one of its own, misnamed.
        is_domain = dim != "feature" and not only_count(known.values)
        if len(found) < len(labels):
            if not is_domain:
                continue
            dataset = picked(dataset, dim, found)
        if len(lacking):
            dataset = dataset.reindex({dim: dataset.indexes[dim].append(pd.Index(lacking))})
            dataset[dim].attrs = data.dataset[dim].attrs
    return data if dataset is data.dataset else replace(data, dataset=dataset)
