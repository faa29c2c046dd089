"""`load`: a saved model or saved moments."""

from __future__ import annotations

from typing import Any

from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.location import Location
from streampca.io.marks import checked_mark
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.store import Saved


def load(path: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """Read a `Model` or `Moments` that was saved at `path`, a folder or a URL."""
    location = Location.of(path, storage_options)
    if not location.exists():
        raise FileError(f"There is no file {location}. Check the path.")
    mark = checked_mark(location)
    if mark is not None and mark["kind"] == "scores":
        return load(location / mark["model"])
    if mark is None or mark["kind"] not in ("model", "moments"):
        raise FileError(
            f"{location} is not a whole saved model or moments. Data opens with streampca.open."
        )
    with reading(location):
        saved = Saved.read(location, mark)
        return Model.restored(saved) if saved.kind == "model" else Moments.restored(saved)


def model_from(given: Any, storage_options: dict[str, Any] | None = None) -> Model:
    """A model, or the path of one."""
    model = given if isinstance(given, Model | Moments) else load(given, storage_options)
    if not isinstance(model, Model):
        raise FileError("These are moments, not a model. Make one with streampca.fit(moments).")
    return model
