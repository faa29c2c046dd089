"""From a YAML file or a mapping to a checked `Job`."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from streampca.errors import FileError, OptionError
from streampca.jobs.schema import Job
from streampca.options import Key, parse


@dataclass(frozen=True)
class JobFile:
    job: Job
    folder: str
    """What relative paths start from."""

    def path(self, path: str, pattern: bool = False) -> str:
        if "://" in path:
            return path
        joined = os.path.join(self.folder, path := os.path.expanduser(path))
        if pattern and glob.has_magic(path) and not os.path.exists(joined):
            return os.path.join(glob.escape(self.folder), path)
        return joined


def _load(text: bytes | str, name: str, kind: str = "safe") -> Any:
    try:
        return YAML(typ=kind, pure=True).load(text)
    except YAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"{name}, line {mark.line + 1}" if mark else name
        problem = str(getattr(error, "problem", None) or "this is not UTF-8 text")
        raise OptionError(
            f"{place}: {problem.partition(' with value')[0]}. Indent with spaces, not tabs, write "
            "each key once, and put quotes around text with *, %, \\ or {."
        ) from None


def _line(tree: Any, key: Key) -> int:
    """The line of `key`, or of the nearest key above it that the file has."""
    line = 0
    for step in key:
        if not isinstance(tree, Mapping) or step not in tree:
            break
        line, tree = (tree.lc.data or {}).get(step, [line])[0], tree[step]  # type: ignore[attr-defined]
    return line + 1


def _set(tree: dict[str, Any], setting: str) -> Key:
    name, equals, value = setting.partition("=")
    if not equals or not name.strip():
        raise OptionError(f"--set takes key=value, as in fit.n_components=8, not {setting!r}.")
    *above, last = key = tuple(name.strip().split("."))
    for step in above:
        inner = tree.get(step)
        tree[step] = dict(inner) if isinstance(inner, Mapping) else {"path": inner} if inner else {}
        tree = tree[step]
    # A pattern or a {stem} would be YAML syntax.
    tree[last] = value if value.startswith(("*", "{stem}")) else _load(value, f"--set {name}")
    return key


def read_job(job: Any, settings: Iterable[str] = ()) -> JobFile:
    """`settings` are "key=value" changes, with dots between the keys."""
    text, folder = None, os.getcwd()
    if isinstance(job, Mapping):
        tree = dict(job)
    else:
        try:
            text, folder = Path(job).read_bytes(), os.path.dirname(os.path.abspath(job))
        except OSError as error:
            raise FileError(
                f"Cannot read the job {job}: {error.strerror}. Check the path."
            ) from None
        if not isinstance(tree := _load(text, str(job)), dict):
            raise OptionError(f"{job} is not a job. It needs the keys `input:` and `outputs:`.")
    changed = [_set(tree, setting) for setting in settings]

    def where(key: Key) -> str:
        if any(key[: len(each)] == each or (key and key == each[: len(key)]) for each in changed):
            return "--set "
        return "" if text is None else f"{job}, line {_line(_load(text, str(job), 'rt'), key)}: "

    return JobFile(parse(Job, tree, where), folder)
