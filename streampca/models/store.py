"""Models and moments as zarr groups: flat arrays, and a subgroup with the features' labels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass

import xarray as xr

from streampca.io.location import Location, PathLike
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output, produce_one, record
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.kernels.buffers import Array
from streampca.layout.groups import Grouping
from streampca.layout.space import Part, Space
from streampca.signatures import StorageOptions

_DIMS = {
    "shift": ("group", "feature"),
    "offset": ("group", "feature"),
    "count": ("group",),
    "components": ("component", "feature"),
    "explained_variance": ("component",),
    "gains": ("component",),
    "denoising_shift": ("group", "feature"),
    "denoising_offset": ("group", "feature"),
    "analysis": ("direction", "feature"),
    "synthesis": ("direction", "feature"),
    "denoising_variance": ("direction",),
    "denoising_gains": ("direction",),
    "scatter": ("feature", "feature_2"),
    "limits": ("end", "feature"),
    "ends": ("end", "feature"),
}
"""Of the stored arrays. Any other has one value for each feature."""


@dataclass(frozen=True)
class Saved:
    """What the store of a model or of moments holds. `docs/format.md` specifies it."""

    kind: str
    arrays: dict[str, Array]
    figures: Json
    space: Space
    grouping: Grouping | None
    made: Json

    def output(self, location: Location) -> Output:
        """It has no blocks to compute, so all is written as it finishes."""
        arrays = {name: (_DIMS.get(name, ("feature",)), x) for name, x in self.arrays.items()}
        groups = {"group": self.grouping.labels} if self.grouping else {}
        main = Group.of(xr.Dataset(arrays, groups), location)
        label_data = xr.Dataset(coords=self.space.coords, attrs=self.space.attrs)
        labels = Group.of(label_data, location / "labels", small=True)

        def finish(_figures: list[Figures], made: Json) -> None:
            location.remove()
            main.create()
            labels.create()
            labels.seal()
            guarded = ["labels", *(f"labels/{name}" for name in labels.listing["arrays"])]
            main.seal({**made, **self._mark(labels.listing)}, guarded)

        return Output(lambda: None, [], finish)

    def _mark(self, labels: Json) -> Json:
        space = {
            "variables": [asdict(part) for part in self.space.parts],
            "sample_dims": self.space.sample_dims,
            "several": self.space.several,
            "labels": labels,
        }
        # JSON has no NaN and no infinity.
        figures = {n: None if x != x or x == math.inf else x for n, x in self.figures.items()}
        grouping = self.grouping.name if self.grouping else None
        return {"kind": self.kind, "figures": figures, "space": space, "grouping": grouping}

    def save(
        self,
        path: PathLike,
        overwrite: bool,
        storage_options: StorageOptions,
        inputs: Sequence[str],
    ) -> None:
        made = record(self.made.get("input", []), self.made.get("settings", {}))
        produce_one(Location.of(path, storage_options), overwrite, made, inputs, self.output)

    @classmethod
    def read(cls, location: Location, mark: Json) -> Saved:
        main, groups = read_group(location, mark, watch=False), mark["grouping"]
        return cls(
            mark["kind"],
            {name: field.load() for name, field in main.variables.items()},
            {name: math.nan if x is None else x for name, x in mark["figures"].items()},
            _read_space(location / "labels", mark["space"]),
            Grouping(groups, main.coords["group"].load()) if groups else None,
            {name: mark[name] for name in ("version", "settings", "input")},
        )


def _read_space(location: Location, described: Json) -> Space:
    labels = read_group(location, described["labels"], watch=False)
    parts = tuple(
        Part(x["name"], tuple(x["dims"]), tuple(x["feature_dims"]), tuple(x["shape"]), x["attrs"])
        for x in described["variables"]
    )
    coords: dict[Hashable, xr.Variable] = {
        name: xr.Variable(field.dims, field.load(), field.attrs)
        for name, field in labels.coords.items()
    }
    return Space(parts, tuple(described["sample_dims"]), coords, labels.attrs, described["several"])
