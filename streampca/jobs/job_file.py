"""From a YAML file or a mapping to a checked `Job`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from streampca.errors import FileError, OptionError
from streampca.io.marks import Json
from streampca.jobs.schema import Job
from streampca.options import Key, parse

MOST_VALUES = 1_000_000
"""In a job file, with each alias counted as what it stands for."""
MOST_DEPTH = 50


class JobFile(NamedTuple):
    job: Job
    folder: str
    """What relative paths start from."""


class _Constructor(SafeConstructor):
    def date_or_text(self, node: ScalarNode) -> object:
        """30 February is no date to Python, but it is one in a calendar of 360 days."""
        try:
            return self.construct_yaml_timestamp(node)
        except ValueError:
            return node.value


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.date_or_text)


def _measure(node: Node, known: dict[int, tuple[int, int]], level: int = 0) -> tuple[int, int]:
    """How many values a node stands for, and how deep they go. Aliases are followed only once."""
    if level > MOST_DEPTH:  # An alias inside its own anchor ends here too.
        return 1, level
    if id(node) not in known:
        inner = [] if isinstance(node, ScalarNode) else node.value
        if isinstance(node, MappingNode):
            inner = [each for pair in inner for each in pair]
        found = [_measure(each, known, level + 1) for each in inner]
        depth = 1 + max((depth for _, depth in found), default=0)
        known[id(node)] = 1 + sum(count for count, _ in found), depth
    return known[id(node)]


def _too_deep(name: str) -> OptionError:
    return OptionError(
        f"{name} is nested more than {MOST_DEPTH} levels deep, or has an alias inside its own "
        "anchor. Write it flatter."
    )


def _load(text: bytes | str, name: str) -> object:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if (root := yaml.compose(text)) is None:
            return None
        count, depth = _measure(root, {})
        if depth > MOST_DEPTH:
            raise _too_deep(name)
        if count > MOST_VALUES:
            raise OptionError(
                f"{name} has more than {MOST_VALUES:,} values once its aliases are written out. "
                "Use fewer aliases, and a pattern for many files."
            )
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise _too_deep(name) from None
    except OptionError:
        raise
    except (ValueError, KeyError, TypeError):  # These would quote the value.
        raise OptionError(
            f"{name} has a value that does not fit its !!tag. Remove the tag."
        ) from None
    except YAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"{name}, line {mark.line + 1}" if mark else name
        problem = str(getattr(error, "problem", None) or "this is not UTF-8 text")
        raise OptionError(
            f"{place}: {problem.partition(' with value')[0]}. Indent with spaces, not tabs, write "
            "each key once, and put quotes around text with *, %, \\ or {."
        ) from None


def _line(text: bytes, key: Key) -> int:
    """The line of `key`, or of the nearest key above it that the file has."""
    node, line = YAML(typ="safe", pure=True).compose(text), 0
    for step in key:
        pairs = node.value if isinstance(node, MappingNode) else ()
        if (found := next((pair for pair in pairs if pair[0].value == str(step)), None)) is None:
            break
        line, node = found[0].start_mark.line, found[1]
    return line + 1


def _set(tree: Json, setting: str) -> Key:
    name, equals, value = setting.partition("=")
    if not equals or not name.strip():
        start = re.findall(r"^(?:\w+\.)*", setting.strip())[0]  # The rest may be a secret.
        raise OptionError(f"--set takes key=value, as in fit.n_components=8, not {start}… alone.")
    *above, last = key = tuple(name.strip().split("."))
    for step in above:
        inner = tree.get(step)
        tree[step] = dict(inner) if isinstance(inner, Mapping) else {"path": inner} if inner else {}
        tree = tree[step]
    # A pattern or a {stem} would be YAML syntax.
    tree[last] = value if value.startswith(("*", "{stem}")) else _load(value, f"--set {name}")
    return key


def read_job(
    job: str | os.PathLike[str] | Mapping[str, object], settings: Iterable[str] = ()
) -> JobFile:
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
        if not isinstance(loaded := _load(text, str(job)), dict):
            raise OptionError(f"{job} is not a job. It needs the keys `input:` and `outputs:`.")
        tree = loaded
    changed = [_set(tree, setting) for setting in settings]

    def where(key: Key) -> str:
        if any(key[: len(each)] == each or (key and key == each[: len(key)]) for each in changed):
            return "--set "
        return "" if text is None else f"{job}, line {_line(text, key)}: "

    return JobFile(parse(Job, tree, where), folder)
