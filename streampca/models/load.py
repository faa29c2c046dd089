"""`load`: a saved model or saved moments."""

from __future__ import annotations

from collections.abc import Callable

from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location, PathLike
from streampca.io.marks import checked_mark
from streampca.models.moments import Moments, moments_from_saved
from streampca.models.pca import Model, model_from_saved
from streampca.models.store import Saved
from streampca.signatures import StorageOptions

KINDS: dict[str, Callable[[Saved], Model | Moments]] = {
    "model": model_from_saved,
    "moments": moments_from_saved,
}
"""What a store's mark may call it, and what makes the object again."""


def load(path: PathLike, storage_options: StorageOptions = None) -> Model | Moments:
    """Read a model or moments, whole, into memory.

    Parameters
    ----------
    path : str or path
        A folder or URL that `Model.save` or `Moments.save` wrote. A store that `compress` wrote
        without a bound gives the model that it holds.
    storage_options : dict, optional
        Settings for fsspec.

    Returns
    -------
    Model or Moments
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


def model_from(given: Model | PathLike, storage_options: StorageOptions = None) -> Model:
    """A model, or the path of one."""
    model = given if isinstance(given, Model | Moments) else load(given, storage_options)
    if not isinstance(model, Model):
        raise FileError("These are moments, not a model. Make one with streampca.fit(moments).")
    return model
