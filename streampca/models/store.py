"""Models and moments as zarr groups: flat arrays, and a subgroup with the features' labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import xarray as xr

from streampca.io.location import Location
from streampca.io.publish.output import Output, produce_one, record
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.layout.space import Part, Space
from streampca.models.training import Grouping

_DIMS = {
    "shift": ("group", "feature"),
    "offset": ("group", "feature"),
    "count": ("group",),
    "components": ("component", "feature"),
    "explained_variance": ("component",),
    "gains": ("component",),
    "scatter": ("feature", "feature_2"),
    "ends": ("end", "feature"),
}


@dataclass(frozen=True)
class Saved:
    """What a store holds."""

    kind: str
    arrays: dict[str, Any]
    figures: dict[str, Any]
    space: Space
    grouping: Grouping | None
    made: dict[str, Any]

    def output(self, location: Location) -> Output:
        arrays = {
            n: (_DIMS.get(n, ("feature",)), x) for n, x in self.arrays.items() if x is not None
        }
        groups = {"group": self.grouping.labels} if self.grouping else {}
        main = Group.of(xr.Dataset(arrays, groups), location)
        labels = Group.of(
            xr.Dataset(coords=self.space.coords, attrs=self.space.attrs),
            location / "labels",
            small=True,
        )

        def finish(_figures: Any, made: dict[str, Any]) -> None:
            location.remove()
            main.create()
            labels.create()
            labels.seal()
            space = {
                "variables": [asdict(part) for part in self.space.parts],
                "sample_dims": self.space.sample_dims,
                "several": self.space.several,
                "labels": labels.listing,
            }
            figures = {n: None if x != x or x == math.inf else x for n, x in self.figures.items()}
            grouping = self.grouping and self.grouping.name
            mark = {"kind": self.kind, "figures": figures, "space": space, "grouping": grouping}
            main.seal(
                {**made, **mark}, ["labels", *(f"labels/{n}" for n in labels.listing["arrays"])]
            )

        return Output(lambda: None, [], finish)

    def save(self, path: Any, overwrite: bool, storage_options: Any, inputs: Sequence[str]) -> None:
        made = record(self.made.get("input", []), self.made.get("settings", {}))
        produce_one(Location.of(path, storage_options), overwrite, made, inputs, self.output)

    @classmethod
    def read(cls, location: Location, mark: dict[str, Any]) -> Saved:
        main, space = read_group(location, mark, watch=False), mark["space"]
        labels = read_group(location / "labels", space["labels"], watch=False)
        parts = tuple(
            Part(
                p["name"], tuple(p["dims"]), tuple(p["feature_dims"]), tuple(p["shape"]), p["attrs"]
            )
            for p in space["variables"]
        )
        coords: Any = {n: xr.Variable(f.dims, f.load(), f.attrs) for n, f in labels.coords.items()}
        return cls(
            mark["kind"],
            {name: field.load() for name, field in main.variables.items()},
            {name: math.nan if x is None else x for name, x in mark["figures"].items()},
            Space(parts, tuple(space["sample_dims"]), coords, labels.attrs, space["several"]),
            mark["grouping"] and Grouping(mark["grouping"], main.coords["group"].load()),
            {name: mark[name] for name in ("version", "settings", "input")},
        )
