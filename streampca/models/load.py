"""`load`: whatever `save` wrote."""

from __future__ import annotations

from collections.abc import Callable

from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location, PathLike
from streampca.io.marks import checked_mark
from streampca.models.coupled import Coupled, coupled_from_saved
from streampca.models.moments import Moments, moments_from_saved
from streampca.models.pca import Model, model_from_saved
from streampca.models.regression import Regression, regression_from_saved
from streampca.models.rotation import Rotation
from streampca.models.store import Saved
from streampca.signatures import StorageOptions

Loaded = Model | Moments | Rotation | Coupled | Regression


def _rotation_from_saved(saved: Saved) -> Rotation:
    return Rotation(model_from_saved(saved), saved.figures["method"], saved.arrays["turn"])


KINDS: dict[str, Callable[[Saved], Loaded]] = {
    "model": model_from_saved,
    "moments": moments_from_saved,
    "rotation": _rotation_from_saved,
    "coupled": coupled_from_saved,
    "regression": regression_from_saved,
}
"""What a store's mark may call it, and what makes the object again."""


def load(path: PathLike, storage_options: StorageOptions = None) -> Loaded:
    """Read what was saved, whole, into memory.

    Parameters
    ----------
    path : str or path
        A folder or URL that a `save` method wrote. A store that `compress` wrote without a bound
        gives the model that it holds.
    storage_options : dict, optional
        Settings for fsspec.

    Returns
    -------
    Model, Moments, Rotation, Coupled or Regression
        Whichever was saved.

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 1).save(f"{folder}/model.zarr")
    ...     spca.load(f"{folder}/model.zarr").n_components
    1
    """
    location = Location.of(path, storage_options)
    if not location.exists():
        raise FileError(f"There is no file {location}. Check the path.")
    mark = checked_mark(location)
    if mark is not None and mark["kind"] == "scores":
        return load(location / mark["model"])
    if mark is None or mark["kind"] not in KINDS:
        raise FileError(
            f"{location} is not a whole saved model or moments. Data opens with streampca.open."
        )
    with reading(location):
        return KINDS[mark["kind"]](Saved.read(location, mark))


def model_from(given: Loaded | PathLike, storage_options: StorageOptions = None) -> Model:
    """A model, what holds one, or the path of either."""
    found = given if isinstance(given, Loaded) else load(given, storage_options)
    if isinstance(found, Moments):
        raise FileError("These are moments, not a model. Make one with streampca.fit(moments).")
    if isinstance(found, Coupled):
        raise FileError(f"These are the pairs of {found.method}, not a model. Make one with `fit`.")
    return found if isinstance(found, Model) else found.model
