"""`streampca info`: what a file or store holds."""

from __future__ import annotations

from typing import Any

from streampca.engine.planner import spelled
from streampca.io.marks import checked_mark
from streampca.io.open import as_dataset, find_files, read_files
from streampca.io.publish.stage import recorded
from streampca.models.load import load
from streampca.options import OpenOptions, parse


def describe(path: str, **options: Any) -> tuple[str, dict[str, Any]]:
    """In words, and for a script."""
    files = find_files(path)
    mark = (checked_mark(files[0]) if files[0].is_folder() else recorded(files[0])) or {}
    keys = ("kind", "version", "input", "settings")
    facts: dict[str, Any] = {key: mark[key] for key in keys if key in mark}
    if mark.get("kind") in ("model", "moments"):
        lines = [repr(load(files[0]))]
    else:
        reading = parse(OpenOptions, options)
        dataset, lines = as_dataset(read_files(files, reading), reading), []
        bounds = {about["name"]: about for about in mark.get("variables", {}).values()}
        for name, array in dataset.data_vars.items():
            shape = " × ".join(f"{dim} {size:,}" for dim, size in array.sizes.items())
            about = {"dims": array.dims, "shape": array.shape, "dtype": str(array.dtype)}
            lines.append(f"{name!s:<12} {shape}, {array.dtype}, {spelled(array.nbytes)}")
            if name in bounds:
                about["bound"] = bounds[name]["max_error"]
                by_column = " at most, by column" if bounds[name]["per_column"] else ""
                lines.append(f"{'bound':<12} {about['bound']:.6g}{by_column}")
            facts.setdefault("variables", {})[name] = about
        lines += [f"{'labels':<12} {', '.join(map(str, dataset.coords))}"] if dataset.coords else []
        facts |= mark.get("measured", {})
        lines += [
            f"{key.replace('_', ' '):<12} {value:.6g}"
            for key, value in mark.get("measured", {}).items()
        ]
    if "version" in facts:
        origin = ", ".join(facts["input"]) or "memory"
        lines.append(f"{'made by':<12} streampca {facts['version']} from {origin}")
    return "\n".join(lines), facts
