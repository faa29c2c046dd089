"""What `load` reads, as zarr groups: flat arrays, and a subgroup with the features' labels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import xarray as xr

from streampca.errors import FileError
from streampca.io.location import Location, PathLike
from streampca.io.marks import Json, checked_mark
from streampca.io.publish.output import Figures, Output, produce_one, record
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.kernels.basis import Basis
from streampca.kernels.buffers import Array
from streampca.layout.groups import Grouping
from streampca.layout.space import Part, Space
from streampca.layout.timeline import Timeline
from streampca.models.projector import Projector
from streampca.signatures import StorageOptions

_DIMS = {
    "shift": ("group", "feature"),
    "offset": ("group", "feature"),
    "count": ("group",),
    "when": ("group",),
    "tail": ("further_component",),
    "turn": ("component", "rotated_component"),
    "slopes": ("component", "feature"),
    "cv_rmse": ("tried_component",),
    "patterns": ("component", "feature"),
    "singular_values": ("component",),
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
_BASIS_ARRAYS = {
    "components": "vectors",
    "explained_variance": "variance",
    **{name: name for name in ("shift", "offset", "factor", "present", "gains", "slope", "when")},
}
"""The stored names of a basis's arrays."""


@dataclass(frozen=True)
class Saved:
    """What the store of a model, of moments or the like holds. `docs/format.md` specifies it."""

    kind: str
    arrays: dict[str, Array]
    figures: Json
    space: Space
    grouping: Grouping | None
    made: Json
    timeline: Timeline | None = None
    parts: dict[str, Saved] = field(default_factory=dict)
    """Whole stores inside this one."""

    @classmethod
    def of(cls, kind: str, projector: Projector, made: Json) -> Saved:
        basis = projector.basis
        arrays = {name: getattr(basis, attribute) for name, attribute in _BASIS_ARRAYS.items()}
        figures = {"missing": projector.missing, "level": basis.level, "caution": basis.caution}
        blank = cls(
            kind, {}, figures, projector.space, projector.grouping, made, projector.timeline
        )
        return blank.adding(kind, arrays, {})

    @property
    def projector(self) -> Projector:
        """That which `of` was given."""
        arrays: dict = {to: self.arrays.get(name) for name, to in _BASIS_ARRAYS.items()}
        caution = self.figures.get("caution", Basis.caution)
        basis = Basis(**arrays, level=self.figures["level"], caution=caution)
        missing = self.figures["missing"]
        return Projector(basis, self.space, self.grouping, missing, None, self.timeline)

    def adding(
        self, kind: str, arrays: Mapping[str, Array | None], figures: Json, **parts: Saved | None
    ) -> Saved:
        """With more in it, as another kind. What is None is left out."""
        return replace(
            self,
            kind=kind,
            arrays=self.arrays | {name: x for name, x in arrays.items() if x is not None},
            figures=self.figures | figures,
            parts=self.parts | {name: x for name, x in parts.items() if x is not None},
        )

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
            for name, part in self.parts.items():
                part.output(location / name).finish([], made)
            guarded = ["labels", *(f"labels/{name}" for name in labels.listing["arrays"])]
            main.seal({**made, **self._mark(labels.listing)}, guarded)

        return Output(lambda: None, [], finish)

    def _mark(self, labels: Json) -> Json:
        space = {
            "variables": [asdict(part) for part in self.space.parts],
            "sample_dims": self.space.sample_dims,
            "several": self.space.several,
            "labels": labels,
            "label_columns": self.space.label_columns,
        }
        # JSON has no NaN and no infinity.
        figures = {n: None if x != x or x == math.inf else x for n, x in self.figures.items()}
        grouping = self.grouping.name if self.grouping else None
        mark = {"kind": self.kind, "figures": figures, "space": space, "grouping": grouping}
        return mark | {"timeline": self.timeline and asdict(self.timeline), "parts": [*self.parts]}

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
            {name: each.load() for name, each in main.variables.items()},
            {name: math.nan if x is None else x for name, x in mark["figures"].items()},
            _read_space(location / "labels", mark["space"]),
            Grouping(groups, main.coords["group"].load()) if groups else None,
            {name: mark[name] for name in ("version", "settings", "input")},
            Timeline(**mark["timeline"]) if mark.get("timeline") else None,
            {name: _read_part(location / name) for name in mark.get("parts", ())},
        )


def _read_part(location: Location) -> Saved:
    if (mark := checked_mark(location)) is None:
        raise FileError(f"{location} is absent or damaged. Restore it, or fit again.")
    return Saved.read(location, mark)


def _read_space(location: Location, described: Json) -> Space:
    labels = read_group(location, described["labels"], watch=False)
    parts = tuple(
        Part(x["name"], tuple(x["dims"]), tuple(x["feature_dims"]), tuple(x["shape"]), x["attrs"])
        for x in described["variables"]
    )
    coords: dict[Hashable, xr.Variable] = {
        name: xr.Variable(each.dims, each.load(), each.attrs)
        for name, each in labels.coords.items()
    }
    samples, columns = (tuple(described.get(key, ())) for key in ("sample_dims", "label_columns"))
    return Space(parts, samples, coords, labels.attrs, described["several"], columns)
