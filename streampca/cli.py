"""The command line. It imports the rest only when a command runs, so that help is instant."""

import io
import json
import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from typer import Argument, Option

from streampca.errors import StreamPCAError, fit_to_show
from streampca.io.formats import names_a_file, writable_suffixes
from streampca.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Arguments = dict[str, Any]
"""A command's own, by their names."""
InputPath = Annotated[str, Argument(help="A file, folder, URL or quoted pattern.")]
OutputPath = Annotated[str, Argument(help=f"Ends in {writable_suffixes()}; may hold {{stem}}.")]
StorePath = Annotated[str, Argument(help="A .zarr folder to make.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any job option, such as input.nodata=0."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
VariableNames = Annotated[str | None, Option(help="The variables to read, with commas between.")]
DimNames = Annotated[str | None, Option(help="Dimension names, with commas between.")]
ColumnNames = Annotated[str | None, Option(help="Column names, with commas between.")]
CountText = Annotated[
    str | None,
    Option("--n-components", "-k", help="A count, a share of the variance such as 0.99, or auto."),
]
ScaleText = Annotated[str | None, Option(help="std or noise.")]
MissingText = Annotated[
    str | None, Option(help="For gaps: raise, drop_samples, drop_features or fill.")
]
NoiseText = Annotated[
    str | None, Option(help="If known: a deviation, poisson, or a file of deviations or moments.")
]
MemoryText = Annotated[str | None, Option(help="Per process, such as 2GB.")]
CenterText = Annotated[str | None, Option(help="false, or a grouping like time.month.")]
DetrendText = Annotated[str | None, Option(help="Remove the trend along this, such as time.")]
AreaText = Annotated[str | None, Option(help="Cell areas: coslat, a variable or a file.")]
WeightsText = Annotated[str | None, Option(help="Factors for the values: a variable or a file.")]
RotateText = Annotated[str | None, Option(help="varimax or promax.")]
Recenter = Annotated[bool, Option("--recenter", help="Use this input's own means and trend.")]
SecondInput = Annotated[str, Argument(help="The second set of data.")]
PairsPath = Annotated[str, Argument(help="Ends in .nc or .zarr, for the patterns and scores.")]
SavePath = Annotated[str | None, Option(help="A .zarr folder to save the pairs in, for --model.")]
AppendDim = Annotated[str | None, Option(help="Add to a zarr store along this dimension.")]
DtypeText = Annotated[str | None, Option(help="The type to store, such as int16.")]
SavedModel = Annotated[str | None, Option(help="A saved model to use.")]


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"streampca {__version__}")
        raise typer.Exit


@app.callback()
def _streampca(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact, fast PCA for data too large for memory."""


def _run(job: Path | dict[str, object], given: Arguments) -> None:
    from streampca.jobs.run import run

    outcome = run(
        job, set=given["settings"] or (), overwrite=given["overwrite"], dry_run=given["dry_run"]
    )
    typer.echo(json.dumps(outcome.to_dict()) if given["as_json"] else str(outcome))


def _names(text: str | None) -> list[str | int] | None:
    if text is None:
        return None
    return [
        int(name) if name.lstrip("-").isdigit() else name
        for name in map(str.strip, text.split(","))
    ]


def _shorthand(given: Arguments, output: str, **options: object) -> None:
    """Build the job that a command's arguments stand for, and run it."""
    from streampca.options import for_denoising

    def picked(*keys: str) -> Arguments:
        return {key: given[key] for key in keys if given.get(key) is not None}

    lists = picked("variable", "sample_dims", "feature_dims", "columns", "labels")
    for_the_fit = picked("n_components", "scale", "missing", "center", "weights", "noise")
    for_the_fit |= picked("detrend", "area", "rotate")
    fit = {key: value for key, value in for_the_fit.items() if key not in options}
    if output == "denoised" and not given["model"]:
        fit = for_denoising(fit)
    job: dict[str, object] = {
        "input": {"path": given["input"], **{key: _names(text) for key, text in lists.items()}},
        "outputs": {
            output: {
                "path": given["output"],
                **options,
                **picked("append_dim", "dtype", "list_column"),
            },
            **picked("report", "patterns", "figure"),
            **({"coupled_model": {"path": given["save"], **options}} if given.get("save") else {}),
        },
        **({"fit": fit} if fit else {}),
        **picked("model", "memory", "recenter"),
    }
    _run(job, given)


@app.command()
def run(
    job: Annotated[Path, Argument(help="A YAML file.")],
    settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Run a job, or carry on with one that was stopped."""
    _run(job, locals())


@app.command()
def fit(
    input: InputPath, output: StorePath, n_components: CountText = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None, noise: NoiseText = None,
    center: CenterText = None, detrend: DetrendText = None,
    area: AreaText = None, weights: WeightsText = None, rotate: RotateText = None,
    patterns: Annotated[str | None, Option(help="A .nc or .zarr of maps to make.")] = None,
    figure: Annotated[str | None, Option(help="A .png, .pdf or .svg to make.")] = None,
    report: Annotated[str | None, Option(help="An HTML page to make.")] = None,
    memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Fit a model and save it."""
    _shorthand(locals(), "model")


@app.command()
def transform(
    input: InputPath, output: OutputPath, model: SavedModel = None, n_components: CountText = None,
    whiten: Annotated[bool, Option("--whiten", help="Give scores unit variance.")] = False,
    center: CenterText = None, detrend: DetrendText = None, area: AreaText = None,
    rotate: RotateText = None, recenter: Recenter = False, dtype: DtypeText = None,
    list_column: Annotated[str | None, Option(help="For Parquet: one list column.")] = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write the scores, under a saved model or a new fit."""
    _shorthand(locals(), "scores", whiten=whiten, **({"missing": missing} if model else {}))


@app.command()
def regress(
    input: InputPath,
    output: Annotated[str, Argument(metavar="MODEL", help="A .zarr folder to make.")],
    y: Annotated[str, Option(help="The target: a variable, a file, or columns with commas.")],
    folds: Annotated[int, Option(help="For cross-validation.")] = 5, n_components: CountText = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None, area: AreaText = None,
    memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Regress a target on the components, and save the regression."""
    targets = [name.strip() for name in y.split(",")] if "," in y and not names_a_file(y) else y
    _shorthand(locals(), "regression_model", y=targets, folds=folds)


@app.command()
def predict(
    input: InputPath, output: OutputPath,
    model: Annotated[str, Option(help="A saved regression.")], n_components: CountText = None,
    variable: VariableNames = None, columns: ColumnNames = None, labels: ColumnNames = None,
    missing: MissingText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write the predictions of a saved regression."""
    _shorthand(locals(), "predictions", missing=missing)


@app.command(name="cca", help="Write the pairs of patterns whose scores correlate most.")
@app.command(name="mca", help="Write the pairs of patterns whose scores have the most covariance.")
def couple(
    context: typer.Context, input: InputPath, y: SecondInput, output: PairsPath,
    n_components: CountText = None,
    n_leading: Annotated[int | None, Option(help="For cca: components of each side.")] = None,
    model: SavedModel = None, save: SavePath = None,
    variable: VariableNames = None, y_variable: VariableNames = None,
    sample_dims: DimNames = None, columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None,
    center: CenterText = None, detrend: DetrendText = None, area: AreaText = None,
    memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    second = {"path": y, "variable": _names(y_variable)}
    _shorthand(locals(), "coupled", y=second, method=context.info_name, n_leading=n_leading)


@app.command()
def denoise(
    input: InputPath, output: OutputPath, model: SavedModel = None, n_components: CountText = None,
    smooth: DimNames = None, noise: NoiseText = None, dtype: DtypeText = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write the data without its noise."""
    _shorthand(locals(), "denoised", smooth=_names(smooth))


@app.command()
def fill(
    input: InputPath, output: OutputPath, model: SavedModel = None, n_components: CountText = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, center: CenterText = None, dtype: DtypeText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write the data with its gaps estimated."""
    _shorthand(locals(), "filled")


@app.command()
def compress(
    input: InputPath, output: StorePath,
    max_error: Annotated[str | None, Option(help="A number, or a share like 0.1%.")] = None,
    model: SavedModel = None, n_components: CountText = None,
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write a compressed store."""
    _shorthand(locals(), "compressed", max_error=max_error, n_components=n_components)


@app.command()
def decompress(
    input: InputPath, output: OutputPath, variable: VariableNames = None, dtype: DtypeText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write a compressed store, or any input, as an ordinary file."""
    _shorthand(locals(), "data")


@app.command()
def info(
    path: InputPath,
    variable: VariableNames = None,
    labels: ColumnNames = None,
    as_json: AsJson = False,
) -> None:
    """Describe a file, a model or a compressed store."""
    from streampca.jobs.info import describe

    text, facts = describe(path, variable=_names(variable), labels=_names(labels))
    typer.echo(json.dumps(facts) if as_json else text)


@app.command()
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from streampca.jobs.schema import Job

    typer.echo(json.dumps(Job.model_json_schema(), indent=2))


@app.command()
def demo(folder: Annotated[Path, Argument(help="Where to work.")] = Path("streampca-demo")) -> None:
    """Make a noisy spectral cube, and fit, denoise and compress it."""
    from streampca.jobs.demo import demo

    typer.echo(demo(folder))


def _stop(number: int, _frame: object) -> None:
    typer.echo("Stopped. Run the same command again to carry on.", err=True)
    sys.exit(128 + number)


class _Discreet:
    """Standard error, with secrets taken out of whatever any library prints to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._stream.write(fit_to_show(text))


def main() -> None:
    sys.stderr = _Discreet(sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("streampca")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except StreamPCAError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: The machine has run out of memory. Set a smaller --memory.")
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        sys.exit(
            f"Error: {type(error).__name__}: {cause}. This was not foreseen; the same call from "
            "Python shows where it happened."
        )
