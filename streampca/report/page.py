"""The report: one HTML page with the pictures and the run's figures."""

from __future__ import annotations

import base64
import io
import json
import os
import warnings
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
from streampca.models.pca import Model
from streampca.report import plot
from streampca.report.previews import cut_preview, scores_preview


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


@plot.styled
def _png(figure: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):  # Such as a glyph that the font lacks.
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()


def _pictures(model: Model, previews: dict[str, xr.DataArray]) -> list[tuple[str, str, Figure]]:
    """Each with its heading and its caption."""
    noise = "Components above the dashed line stand out from white noise."
    pictures = [("Variance", noise, plot.scree(model))]
    if previews:
        residual = "Structure in the residual is signal that the components miss."
        scores = "How much of each component the samples hold."
        pictures += [
            ("Components", "The strongest directions among the features.", plot.components(model)),
            ("Scores", scores, plot.scores(previews["scores"])),
            ("Before and after", residual, plot.cuts(previews["before"], previews["after"])),
        ]
    return pictures


def render(
    model: Model, previews: dict[str, xr.DataArray], made: Json, remarks: Mapping[str, str]
) -> str:
    pictures = _pictures(model, previews)
    share = float(model.explained_variance_ratio.sum())
    facts = {
        "Data": f"{model.n_samples:,.10g} samples × {model.space.size:,} features",
        "Components": f"{model.n_components}, with {share:.2%} of the variance",
        **({"Noise": "; ".join(model.noise_model.in_words())} if model.noise_model else {}),
        **{name.capitalize(): text for name, text in remarks.items()},
        "Input": ", ".join(made["input"]),
        "Fit": json.dumps(model.made.get("settings", {}), ensure_ascii=False),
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
    model: Model, previews: dict[str, xr.DataArray], remarks: Mapping[str, str], location: Location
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
