"""The report: one HTML page with the pictures and the run's figures."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from importlib.resources import files

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from streampca.io.location import Location
from streampca.io.marks import Json
from streampca.io.publish.output import Figures, Output
from streampca.io.readers.zarr import read_group
from streampca.io.writers.zarr import Group
from streampca.layout.data import Result
from streampca.models.load import model_from
from streampca.models.pca import Model
from streampca.models.rotation import Rotation
from streampca.report import plot
from streampca.report.previews import cut_preview, scores_preview

_SETTINGS = {
    "n_components": "components asked for: {}",
    "n_components=auto": "the components above the noise",
    "sample_dims": "samples along {}",
    "feature_dims": "features along {}",
    "center": "the mean of each {} removed",
    "center=True": "the mean removed",
    "center=False": "the mean left in",
    "detrend": "the trend along {} removed",
    "detrend=True": "the trend removed",
    "scale=std": "each feature divided by its standard deviation",
    "scale=noise": "each feature divided by its noise",
    "area": "cells counted by their area, from {}",
    "area=coslat": "cells counted by their area",
    "weights": "features weighted by {}",
    "weights=coslat": "cells counted by their area",
    "sample_weights": "samples weighted by {}",
    "noise": "noise given as {}",
    "missing=drop_samples": "samples with gaps left out",
    "missing=drop_features": "features with gaps left out",
    "missing=fill": "gaps estimated",
    "solver": "by the {} solver",
    "select": "on {}",
    "rotate": "rotated by {}",
}
"""Words for a setting, or for one value of it."""


def notes(model: Model) -> list[str]:
    found = []
    shares = (model.deviation * model.basis.factor) ** 2 / model.total_variance
    unscaled = model.made.get("settings", {}).get("scale") is None
    if unscaled and len(shares) > 1 and shares.max() > 0.5:
        found.append(
            f"One feature, {model.space.name(int(shares.argmax()))}, holds {shares.max():.0%} of "
            "the variance, so the first component mostly repeats it. If the features have "
            "different units, fit with scale: std."
        )
    for count, what in ((model.dropped_samples, "samples"), (model.dropped_features, "features")):
        found += [f"{count:,} {what} were left out for their gaps."] if count else []
    return found + ([] if model.n_components else ["No component stands above the noise."])


def _png(figure: Figure) -> str:
    return base64.b64encode(plot.as_bytes(figure, "png", dpi=110)).decode()


def _in_words(settings: Json) -> str:
    def spelled(value: object) -> str:
        if isinstance(value, Mapping):
            if {"start", "stop"} & set(value):
                return f"{value.get('start', 'the start')} to {value.get('stop', 'the end')}"
            return ", ".join(f"{key} {spelled(each)}" for key, each in value.items())
        return " and ".join(map(spelled, value)) if isinstance(value, list | tuple) else str(value)

    phrases = []
    for name, value in settings.items():
        usual = _SETTINGS.get(name, name.replace("_", " ") + " {}")
        phrases.append(_SETTINGS.get(f"{name}={value}", usual).format(spelled(value)))
    return "; ".join(phrases) or "all components, about the mean"


def _pictures(
    model: Model | Rotation, previews: dict[str, xr.DataArray]
) -> list[tuple[str, str, Figure]]:
    """Each with its heading and its caption."""
    noise = (
        "Components above the dashed line stand out from white noise. The bars are sampling "
        "errors, if all samples are independent."
    )
    pictures = [("Variance", noise, plot.scree(model))]
    if previews:
        residual = "Structure in the residual is signal that the components miss."
        scores = "How much of each component the samples hold."
        pictures += [
            (
                "Components",
                "Patterns, per standard deviation of the score.",
                plot.components(model),
            ),
            ("Scores", scores, plot.scores(previews["scores"])),
            ("Before and after", residual, plot.cuts(previews["before"], previews["after"])),
        ]
    return pictures


def render(
    modes: Model | Rotation,
    previews: dict[str, xr.DataArray],
    made: Json,
    remarks: Mapping[str, str],
) -> str:
    pictures, model = _pictures(modes, previews), model_from(modes)
    share = float(model.explained_variance_ratio.sum())
    settings = model.made.get("settings", {})  # A job's saved model has those of the whole job.
    facts = {
        "Data": f"{model.n_samples:,.10g} samples × {model.space.size:,} features",
        "Components": f"{model.n_components}, with {share:.2%} of the variance",
        **({"Noise": "; ".join(model.noise_model.in_words())} if model.noise_model else {}),
        **{name.capitalize(): text for name, text in remarks.items()},
        "Input": ", ".join(made["input"]),
        "Fit": _in_words(settings.get("fit", settings)),
        "Made by": f"streampca {made['version']}",
    }
    template = jinja2.Template(
        files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True
    )
    return template.render(
        title=f"Principal components of {os.path.basename(made['input'][0])}",
        notes=notes(model),
        facts=facts,
        pictures=[(heading, caption, _png(figure)) for heading, caption, figure in pictures],
    )


def previews_of(
    model: Model, data: Result, scores: Result, denoised: Result
) -> dict[str, xr.DataArray]:
    """Lazy cuts of a job's results."""
    before, after = cut_preview(model, data), cut_preview(model, denoised)
    return {"scores": scores_preview(scores), "before": before, "after": after}


def output(
    model: Model | Rotation,
    previews: dict[str, xr.DataArray],
    remarks: Mapping[str, str],
    location: Location,
) -> Output[None]:
    """The previews are cut during the job's shared pass, and wait beside the page.

    `remarks` is read at the end, when the other outputs have added theirs.
    """
    folder = location.parent / "previews"
    groups = {
        name: Group.of(array.to_dataset(name="preview"), folder / name)
        for name, array in previews.items()
    }

    def create() -> None:
        folder.remove()
        for group in groups.values():
            group.create()
            group.seal()

    def finish(_figures: list[Figures], made: Json) -> None:
        drawn = {
            name: read_group(g.location, g.listing).to_dataset()["preview"]
            for name, g in groups.items()
        }
        location.write(render(model, drawn, made, remarks).encode())

    return Output(create, [sink for group in groups.values() for sink in group.sinks], finish)
