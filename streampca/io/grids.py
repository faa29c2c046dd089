"""Files whose labels name the same places in other ways, put on one grid so that they join."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streampca.engine.progress import log
from streampca.engine.views import selected
from streampca.io.contents import Contents, Field, same_values
from streampca.kernels.buffers import Array
from streampca.layout.domains import only_count
from streampca.layout.geography import is_longitude
from streampca.layout.nearness import are_numbers, nearest, same_places


def taken(contents: Contents, dim: str, places: Array, labels: Field) -> Contents:
    """With only these positions along `dim`, in this order and under these labels."""

    def moved(field: Field) -> Field:
        if dim not in field.dims or np.array_equal(places, np.arange(contents.sizes[dim])):
            return field
        if field.loaded:
            return replace(field, values=field.load().take(places, field.dims.index(dim)))
        axes = zip(field.dims, field.values.shape, strict=True)
        picks = tuple(places if name == dim else range(n) for name, n in axes)
        return replace(field, values=selected(field.source, picks))

    variables = {name: moved(field) for name, field in contents.variables.items()}
    coords = {name: moved(field) for name, field in contents.coords.items()}
    return replace(contents, variables=variables, coords={**coords, dim: labels})


def places_of(dim: str, grid: Contents, other: Contents) -> Array | None:
    """Where the labels of `grid` are among those of `other`. None unless all are there."""
    ours, theirs = grid.coords.get(dim), other.coords.get(dim)
    if ours is None or theirs is None or not ours.dims == theirs.dims == (dim,):
        return None
    wanted, labels = ours.load(), theirs.load()
    if not are_numbers(wanted, labels) or (len(wanted) < len(labels) and only_count(wanted)):
        return None
    places = nearest(wanted, labels, is_longitude(dim, ours.attrs))
    return places if (places >= 0).all() else None


def on_one_grid(parts: list[Contents], joined: str) -> list[Contents]:
    """Along each dimension but `joined`, all that have them get the first file's labels."""
    for dim in parts[0].sizes:
        if dim in (joined, "feature") or not all(dim in part.sizes for part in parts):
            continue
        grid, conformed = parts[0], []
        for part in parts:
            same = same_values(grid.coords.get(dim), part.coords.get(dim))
            places = None if same else places_of(dim, grid, part)
            conformed.append(part if places is None else taken(part, dim, places, grid.coords[dim]))
        if any(a.sizes[dim] < b.sizes[dim] for a, b in zip(conformed, parts, strict=True)):
            log.warning("Some files reach further along %r than %s, and are cut.", dim, grid.name)
        parts = conformed
    return parts


def same_labels(name: str, ours: Field, theirs: Field | None) -> bool:
    """But for rounding."""
    if same_values(ours, theirs):
        return True
    if theirs is None or (ours.dims, ours.values.shape) != (theirs.dims, theirs.values.shape):
        return False
    floats = ours.values.dtype.kind == theirs.values.dtype.kind == "f"
    return floats and same_places(theirs.load(), ours.load(), is_longitude(name, ours.attrs))
