"""`streampca info`: what a file or store holds."""

from __future__ import annotations

from streampca.engine.progress import spelled
from streampca.io.files import find_files
from streampca.io.location import Location
from streampca.io.marks import Json, arrays_metadata, bounds_of, checked_mark
from streampca.io.open import as_dataset, read_files
from streampca.io.publish.stage import recorded
from streampca.models.load import KINDS, load
from streampca.options import OpenOptions, parse


def _line(name: object, text: str) -> str:
    return f"{name!s:<12} {text}"


def _bounds(file: Location, mark: Json) -> dict[str, list[float]]:
    if "variables" in mark:  # Format 1 lists only the largest of a table's bounds.
        return {
            x["name"]: [x["max_error"]] * (1 + x["per_column"]) for x in mark["variables"].values()
        }
    found = bounds_of(arrays_metadata(file)) if file.is_folder() and not file.on_web else {}
    return {mark.get("arrays", {}).get(folder, folder): each for folder, each in found.items()}


def _of_data(files: list[Location], options: OpenOptions, mark: Json) -> tuple[list[str], Json]:
    dataset = as_dataset(read_files(files, options), options)
    bounds = _bounds(files[0], mark)
    lines, variables = [], dict[object, Json]()
    for name, array in dataset.data_vars.items():
        shape = " × ".join(f"{dim} {size:,}" for dim, size in array.sizes.items())
        lines.append(_line(name, f"{shape}, {array.dtype}, {spelled(array.nbytes)}"))
        variables[name] = {"dims": array.dims, "shape": array.shape, "dtype": str(array.dtype)}
        if found := bounds.get(str(name)):
            variables[name]["bound"] = max(found)
            by_column = " at most, by column" if len(found) > 1 else ""
            lines.append(_line("bound", f"{max(found):.6g}{by_column}"))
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
