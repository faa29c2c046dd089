"""`streampca info`: what a file or store holds."""

from __future__ import annotations

from streampca.engine.progress import spelled
from streampca.io.files import find_files
from streampca.io.location import Location
from streampca.io.marks import Json, checked_mark
from streampca.io.open import as_dataset, read_files
from streampca.io.publish.stage import recorded
from streampca.models.load import KINDS, load
from streampca.options import OpenOptions, parse


def _line(name: object, text: str) -> str:
    return f"{name!s:<12} {text}"


def _of_data(files: list[Location], options: OpenOptions, mark: Json) -> tuple[list[str], Json]:
    dataset = as_dataset(read_files(files, options), options)
    bounded = {about["name"]: about for about in mark.get("variables", {}).values()}
    lines, variables = [], {}
    for name, array in dataset.data_vars.items():
        shape = " × ".join(f"{dim} {size:,}" for dim, size in array.sizes.items())
        lines.append(_line(name, f"{shape}, {array.dtype}, {spelled(array.nbytes)}"))
        variables[name] = {"dims": array.dims, "shape": array.shape, "dtype": str(array.dtype)}
        if about := bounded.get(name):
            variables[name]["bound"] = about["max_error"]
            by_column = " at most, by column" if about["per_column"] else ""
            lines.append(_line("bound", f"{about['max_error']:.6g}{by_column}"))
    if dataset.coords:
        lines.append(_line("labels", ", ".join(map(str, dataset.coords))))
    measured = mark.get("measured", {})
    lines += [_line(key.replace("_", " "), f"{value:.6g}") for key, value in measured.items()]
    return lines, {"variables": variables, **measured}


def describe(path: str, **options: object) -> tuple[str, Json]:
    """In words, and for a script."""
    files = find_files(path)
    mark = (checked_mark(files[0]) if files[0].is_folder() else recorded(files[0])) or {}
    facts: Json = {
        key: mark[key] for key in ("kind", "version", "input", "settings") if key in mark
    }
    if mark.get("kind") in KINDS:
        lines = [repr(load(files[0]))]
    else:
        lines, found = _of_data(files, parse(OpenOptions, options), mark)
        facts |= found
    if "version" in facts:
        origin = ", ".join(facts["input"]) or "memory"
        lines.append(_line("made by", f"streampca {facts['version']} from {origin}"))
    return "\n".join(lines), facts
