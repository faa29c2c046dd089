"""What a job reads: its files, joined or one by one, and the part that it fits on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import xarray as xr

from streampca.io.containers import wrap
from streampca.io.contents import Contents
from streampca.io.files import find_files
from streampca.io.formats import names_a_file
from streampca.io.location import Location
from streampca.io.marks import mark_of
from streampca.io.open import as_dataset, read_files
from streampca.io.scenes import Scenes, scenes_in
from streampca.jobs.sections import Files, Sections, resolved
from streampca.layout.data import Data
from streampca.layout.labelled import LabelledMatrix
from streampca.layout.selection import select
from streampca.layout.space import Dims
from streampca.models.coupled import Coupled
from streampca.models.load import Loaded, load
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.training import training_matrix
from streampca.options import FitOptions, IfPresent, OpenOptions
from streampca.signatures import StorageOptions

_WORDS = ("coslat", "poisson")
"""Values of options that name no column."""


@dataclass(frozen=True)
class JobInput:
    """Each part is opened when it is first asked for. Nothing here changes a file."""

    job: Sections
    folder: str
    """What relative paths start from."""
    written_options: FitOptions
    """Those of the fit, with arrays still as the names of their files."""
    aside: list[str]
    """What the job uses beside the features, such as weights or targets: names, or paths."""
    one_by_one: bool
    """Whether each file has a result of its own."""
    more_paths: list[str]
    """Other data that outputs read."""

    def locate(self, path: str, storage_options: StorageOptions = None) -> Location:
        options = storage_options or self.job.input.storage_options
        return Location.of(resolved(self.folder, path), options)

    def _found(self, paths: list[str], storage_options: StorageOptions = None) -> list[Location]:
        patterns = [resolved(self.folder, path, pattern=True) for path in paths]
        return find_files(patterns, storage_options or self.job.input.storage_options)

    @cached_property
    def files(self) -> list[Location]:
        return self._found(self.job.input.path)

    @cached_property
    def other_files(self) -> list[Location]:
        """The saved model, and the other data that options name."""
        options = self.written_options
        pairs = [x for x in (options.area, options.weights) if isinstance(x, list)]
        named = [*self.aside, options.area, *(each for pair in pairs for each in pair)]
        paths = [self.job.model, *(x for x in named if isinstance(x, str) and names_a_file(x))]
        files = [file for path in paths if path for file in find_files(self.locate(path))]
        return files + (self._found([*dict.fromkeys(self.more_paths)]) if self.more_paths else [])

    @cached_property
    def saved(self) -> Loaded | None:
        """What the job's key `model` names."""
        return load(self.locate(self.job.model)) if self.job.model else None

    @cached_property
    def _known_labels(self) -> list[str]:
        """Those that the fit's options name, and those that the saved model had."""
        saved = getattr(self.saved, "model", self.saved)
        remembered = saved.space.label_columns if isinstance(saved, Model | Moments) else ()
        if isinstance(saved, Coupled):
            remembered = saved.sides[0].projector.space.label_columns
        return [*self.written_options.names, *remembered]

    @cached_property
    def reading(self) -> OpenOptions:
        given = {name: getattr(self.job.input, name) for name in OpenOptions.model_fields}
        columns = [x for x in self.aside if not names_a_file(x) and x.lower() not in _WORDS]
        columns += map(IfPresent, self._known_labels)
        given["labels"] = list(dict.fromkeys([*(given["labels"] or ()), *columns]))
        return OpenOptions(**given)

    @cached_property
    def _parts(self) -> list[Contents]:
        # Among others an empty table is skipped, but one with a result of its own must have rows.
        batches = [[file] for file in self.files] if self.one_by_one else [self.files]
        parts = (part for files in batches for part in read_files(files, self.reading))
        return [part.with_labels([*self.aside, *self._known_labels]) for part in parts]

    def data(self, file: int | None) -> Data:
        """One input file, or all of them joined."""
        if file is None:
            return self._joined
        alone = self.reading.model_copy(update={"concat_dim": None})
        return Data.from_files(as_dataset([self._parts[file]], alone))

    @cached_property
    def _joined(self) -> Data:
        return Data.from_files(as_dataset(self._parts, self.reading))

    def opened(self, files: Files) -> Data:
        """Data besides the input."""
        parts = read_files(self._found(files.path, files.storage_options), files)
        return Data.from_files(
            as_dataset([x.with_labels(self._known_labels) for x in parts], files)
        )

    def array(self, given: object, labelled: bool = False) -> object:
        """An option's value, read from its file if it names one. A table may stay `labelled`."""
        if isinstance(given, list) and len(given) == 2:  # One for each side.
            return [self.array(each) for each in given]
        if not (isinstance(given, str) and names_a_file(given)):
            return given
        location = self.locate(given)
        if location.is_folder() and (mark_of(location) or {}).get("kind") == "moments":
            return load(location)
        data = wrap(location)
        array = next(iter(data.dataset.data_vars.values()))
        if not data.plain:
            return array
        if labelled and set(array.coords) - {"feature"}:
            return array.isel(feature=0, drop=True) if array.shape[-1:] == (1,) else array
        return array.data[..., 0] if array.shape[-1:] == (1,) else array.data

    @cached_property
    def fit_options(self) -> FitOptions:
        options = self.written_options
        arrays = options.model_fields_set & {"area", "weights", "sample_weights", "noise"}
        return options.model_copy(update={x: self.array(getattr(options, x)) for x in arrays})

    @cached_property
    def _scenes(self) -> Scenes:
        return scenes_in(self._parts, self.reading, self.fit_options)

    @property
    def shown_file(self) -> int | None:
        """The file that stands for the input in a picture: the first, if they cannot be joined."""
        return None if len(self._parts) == 1 or self.job.model or len(self._scenes) == 1 else 0

    def for_training(self, values: object) -> object:
        """The part that `fit.select` picks, of an array that covers all of the samples."""
        if not (self.job.fit and self.job.fit.select and hasattr(values, "shape")):
            return values
        whole = self.whole()
        sizes = whole.space.sample_sizes(whole.dataset)
        if values.shape[: len(sizes)] != tuple(sizes.values()):
            return values
        if len(values.shape) > len(sizes) + 1:  # A field, which is matched by its labels.
            return values
        dims = [*sizes, "target"][: len(values.shape)]
        array = xr.Variable(dims, getattr(values, "variable", values))
        dataset = xr.Dataset({"y": array}, whole.space.sample_coords(whole.dataset))
        return select(dataset, self.job.fit.select)["y"]

    @cached_property
    def training_options(self) -> FitOptions:
        weights = self.for_training(self.fit_options.sample_weights)
        changes = {} if weights is None else {"sample_weights": weights}
        return self.fit_options.model_copy(update=changes)

    @cached_property
    def training_data(self) -> Data:
        """What the job fits on, for fits that need it as one array."""
        picked = self.job.fit.select if self.job.fit else None
        return replace(self._joined, dataset=select(self._joined.dataset, picked))

    @cached_property
    def training(self) -> LabelledMatrix:
        """What the job fits on."""
        picked = self.job.fit.select if self.job.fit else None
        scenes = {n: replace(x, dataset=select(x.dataset, picked)) for n, x in self._scenes.items()}
        return training_matrix(scenes, self.training_options)

    def whole(self, sample_dims: Dims | None = None) -> LabelledMatrix:
        """All the input as a matrix, whether or not the job fits on it."""
        given = self.fit_options
        split: dict[str, object] = {"sample_dims": sample_dims}
        if not sample_dims and (given.sample_dims is not None or given.feature_dims is not None):
            split = {"sample_dims": given.sample_dims, "feature_dims": given.feature_dims}
        elif not sample_dims:
            first = next(iter(self._parts[0].variables.values()))
            split = {"sample_dims": first.dims[:-1] or None}
        options = FitOptions.model_validate({**split, "memory": self.job.memory})
        return training_matrix(scenes_in(self._parts, self.reading, options), options)
