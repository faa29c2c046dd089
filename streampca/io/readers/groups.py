"""Variables in the groups of netCDF files and zarr stores, named as in "group/name"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from streampca.errors import OptionError
from streampca.io.cf.labels import decoded, helpers
from streampca.io.contents import Contents, Field, Members, same_values
from streampca.options import suggest


def _scope(name: str, group: str, members_of: Callable[[str], Members]) -> Contents:
    """A group, with the labels of the groups above it. The nearest of a name counts, as in CF."""
    steps = group.split("/") if group else []
    own, attrs = members_of(group)
    above: dict[str, Field] = {}
    for depth in range(len(steps)):
        above |= members_of("/".join(steps[:depth]))[0]
    named = helpers({key: field.attrs for key, field in (above | own).items()})
    inherited = {key: f for key, f in above.items() if f.dims == (key,) or key in named}
    return decoded(name, inherited | own, {**members_of("")[1], **attrs})


def in_groups(
    name: str, asked: Sequence[str | int] | None, members_of: Callable[[str], Members]
) -> Contents:
    """The root's contents, or those that the `asked` paths lead to.

    `members_of` gives a group's own arrays and attributes, and nothing if there is no such group.
    A variable keeps its short name unless two would share it.
    """
    members_of = cache(members_of)
    paths = {str(each): str(each).strip("/").rpartition("/") for each in asked or ()}
    if not any(group for group, _, _ in paths.values()):
        return decoded(name, *members_of(""))
    groups = {group: _scope(name, group, members_of) for group, _, _ in paths.values()}
    uses = Counter(short for _, _, short in set(paths.values()))
    variables, aliases = {}, {}
    for path, (group, _, short) in paths.items():
        if short not in (own := members_of(group)[0]):
            held = suggest(short, own) if own else f"There is no group {group!r} with arrays."
            raise OptionError(f"{name} has no variable {path!r}. {held}")
        aliases[path] = key = short if uses[short] == 1 else path.strip("/")
        variables[key] = (groups[group].coords | groups[group].variables)[short]
    coords: dict[str, Field] = {}
    dims = {dim for field in variables.values() for dim in field.dims}
    for group, scope in groups.items():
        vectors = {key: field for key, field in scope.variables.items() if len(field.dims) == 1}
        for key, field in (scope.coords | vectors).items():
            if key in variables or not dims & set(field.dims or dims):
                continue
            if not same_values(coords.setdefault(key, field), field):
                raise OptionError(
                    f"In {name}, the group {group or '/'!r} has its own {key!r}, which differs "
                    "from another's. Open the groups' variables one by one."
                )
    return Contents(name, variables, coords, next(iter(groups.values())).attrs, aliases)
