"""`Outcome`: what a job did, for people and for scripts."""

from __future__ import annotations

from dataclasses import dataclass, field

from streampca.engine.progress import spelled
from streampca.io.marks import Json
from streampca.jobs.dry_run import SHOWN_OUTPUTS
from streampca.models.pca import Model


@dataclass(frozen=True)
class Outcome:
    """What a job did. Made by `run`; print it for a summary.

    Attributes
    ----------
    model : Model or None
        None if this run needed none.
    outputs : list of dict
        Each has `name`, `path`, `bytes`, whether it was `written` now, and what was measured.
    seconds : float
        How long the run took.

    Examples
    --------
    >>> import tempfile, streampca as spca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spca.write([[8, 6], [-8, -6], [-3, 4]], f"{folder}/in.npy")
    ...     job = {"input": f"{folder}/in.npy", "outputs": {"model": f"{folder}/model.zarr"}}
    ...     first, second = spca.run(job), spca.run(job)
    >>> first.model.n_samples, str(second)
    (3, 'Nothing to do: every output is up to date.')
    """

    model: Model | None
    outputs: list[Json]
    seconds: float
    remarks: dict[str, str] = field(default_factory=dict, repr=False)
    """What was measured, in words, by the output's path."""

    def to_dict(self) -> Json:
        """The outcome as `--json` prints it.

        Examples
        --------
        >>> import tempfile, streampca as spca
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     spca.write([[8, 6], [-8, -6], [-3, 4]], f"{folder}/in.npy")
        ...     job = {"input": f"{folder}/in.npy", "outputs": {"model": f"{folder}/model.zarr"}}
        ...     spca.run(job).to_dict()["n_components"]
        2
        """
        found: Json = {"outputs": self.outputs, "seconds": round(self.seconds, 3)}
        if (model := self.model) is not None:
            names = ("n_components", "n_samples", "dropped_samples", "dropped_features")
            found |= {name: getattr(model, name) for name in names}
            found["explained_variance_ratio"] = model.explained_variance_ratio.values.tolist()
        return found

    def __str__(self) -> str:
        if not any(output["written"] for output in self.outputs):
            return "Nothing to do: every output is up to date."
        lines = [] if self.model is None else [repr(self.model), ""]
        for output in self.outputs[:SHOWN_OUTPUTS]:
            state = spelled(output["bytes"]) if output["written"] else "up to date"
            if remark := self.remarks.get(output["path"]):
                state += f", {remark}"
            lines.append(f"{output['name']:<13} {output['path']}  ({state})")
        if len(self.outputs) > SHOWN_OUTPUTS:
            lines.append(f"and {len(self.outputs) - SHOWN_OUTPUTS:,} more")
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s."])
