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
from streampca.io.formats import writable_suffixes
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
AppendDim = Annotated[str | None, Option(help="Add to a zarr store along this dimension.")]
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
    fit = {key: value for key, value in for_the_fit.items() if key not in options}
    if output == "denoised" and not given["model"]:
        fit = for_denoising(fit)
    job: dict[str, object] = {
        "input": {"path": given["input"], **{key: _names(text) for key, text in lists.items()}},
        "outputs": {
            output: {"path": given["output"], **options, **picked("append_dim")},
            **picked("report"),
        },
        **({"fit": fit} if fit else {}),
        **picked("model", "memory"),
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
    center: CenterText = None,
    weights: Annotated[str | None, Option(help="coslat, a coordinate or a file.")] = None,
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
    variable: VariableNames = None, sample_dims: DimNames = None, feature_dims: DimNames = None,
    columns: ColumnNames = None, labels: ColumnNames = None,
    scale: ScaleText = None, missing: MissingText = None,
    append_dim: AppendDim = None, memory: MemoryText = None, settings: Settings = None,
    dry_run: DryRun = False, overwrite: Overwrite = False, as_json: AsJson = False,
) -> None:  # fmt: skip
    """Write the scores, under a saved model or a new fit."""
    _shorthand(locals(), "scores", whiten=whiten)


@app.command()
def denoise(
    input: InputPath, output: OutputPath, model: SavedModel = None, n_components: CountText = None,
    smooth: DimNames = None, noise: NoiseText = None,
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
    scale: ScaleText = None, center: CenterText = None,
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
    input: InputPath, output: OutputPath, variable: VariableNames = None,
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
