"""Finding the files that a path, a folder, a pattern or a list stands for."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from natsort import natsorted

from streampca.engine.progress import log
from streampca.errors import FileError
from streampca.io.failures import reading
from streampca.io.formats import ZARR, files_by_suffix
from streampca.io.identify import format_of
from streampca.io.location import Location, PathLike
from streampca.io.publish.stage import read_note, work_folder
from streampca.io.publish.swap import RECEIPT
from streampca.io.readers.raster import HEADER
from streampca.io.readers.zarr import is_zarr
from streampca.options import OpenOptions, suggest
from streampca.signatures import StorageOptions

Paths: TypeAlias = PathLike | Sequence[PathLike]


def _is_unfinished(location: Location) -> bool:
    return not location.on_web and work_folder(location).exists()


def _refuse_old_versions(folder: Location, names: Iterable[str]) -> None:
    """A Delta Lake table keeps the files that its log has removed."""
    for name in (name for name in names if name.startswith("_delta_log/")):
        if "checkpoint" in name or b'"remove"' in ((folder / name).read() or b""):
            raise FileError(
                f"{folder} is a Delta Lake table, whose folder may hold rows that it has removed. "
                "Give the list of its current files."
            )


def _data_in(folder: Location, names: list[str]) -> list[Location]:
    """The zarr stores among these files or, if there are none, the files of a known format."""
    (suffix,), formats = ZARR.suffixes, files_by_suffix()
    stores = {name.partition(f"{suffix}/")[0] + suffix for name in names if f"{suffix}/" in name}
    known = (name for name in names if (folder / name).suffix in formats)
    found = [folder / name for name in natsorted(stores or known)]
    return [file for file in found if file.suffix == HEADER] or found  # An image counts once.


def _in_folder(folder: Location) -> list[Location]:
    files = folder.files()
    _refuse_old_versions(folder, files)
    names = [name for name in files if not any(step[:1] in "._" for step in name.split("/"))]
    found = _data_in(folder, names)
    if not found and (names or _is_unfinished(folder)):
        raise FileError(
            f"{folder} is not a whole zarr store, and holds no file of a known format. If a job "
            "was writing it, run the job again."
        )
    formats = files_by_suffix()
    if len(suffixes := {formats.get(file.suffix): file.suffix for file in found}) != 1:
        held = f"files of several formats, {sorted(suffixes.values())}" if found else "no files"
        raise FileError(f"{folder} holds {held}. Give a file, or a pattern such as {folder}/*.nc.")
    receipt = read_note(folder / RECEIPT)
    if receipt["parts"] != len(found) if receipt else _is_unfinished(folder):
        raise FileError(
            f"{folder} lacks some of its parts. Write it again, or restore it from a copy."
        )
    return found


def _identity(file: Location, resolve: Callable[[str], str]) -> Hashable:
    """What is the same for all the names of one file."""
    if file.fs is not None:
        return file
    try:
        found = os.stat(file.path)
    except OSError:
        raise FileError(
            f"{file} is a link to {os.path.realpath(file.path)}, which is not there. Mend or "
            "remove the link."
        ) from None
    if found.st_ino and found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
        return found.st_dev, found.st_ino
    # Some mounts number all files alike, so only hard links go by the number.
    if os.path.islink(file.path):
        return os.path.realpath(file.path)
    folder, name = os.path.split(file.path)
    return os.path.join(resolve(folder), name)


def _once_each(files: list[Location]) -> list[Location]:
    """Without the second names of files. A link gives way to the file that it leads to."""
    kept, resolve = dict[Hashable, Location](), cache(os.path.realpath)
    for file in files:
        if (first := kept.get(key := _identity(file, resolve))) is None:
            kept[key] = file
            continue
        log.warning("%s is the same file as %s, so it is read once.", file, first)
        if first.fs is None and os.path.islink(first.path):
            del kept[key]
            kept[key] = file
    return list(kept.values())


def find_files(path: Paths, storage_options: StorageOptions = None) -> list[Location]:
    """The files or stores that a path, folder, pattern or list stands for, in natural order."""
    if isinstance(path, list | tuple) and not path:
        raise FileError("The list of files is empty.")
    paths = path if isinstance(path, list | tuple) else [path]
    return _once_each([file for x in paths for file in _found(Location.of(x, storage_options))])


def _found(location: Location) -> list[Location]:
    if location.is_remote_store:
        return [location]
    if location.exists():
        return (
            _in_folder(location) if location.is_folder() and not is_zarr(location) else [location]
        )
    if not glob.has_magic(location.path):
        if _is_unfinished(location):
            raise FileError(f"{location} is unfinished. Run the job that writes it again.")
        local = location.fs is None and location.parent.is_folder()
        near = suggest(location.name, os.listdir(location.parent.path)) if local else ""
        raise FileError(
            f"There is no file {location}. {near if near.startswith('Did') else 'Check the path.'}"
        )
    with reading(location):
        matches = (
            glob.glob(location.path, recursive=True)
            if location.fs is None
            else location.fs.glob(location.path)
        )
    if not (matches := [m for m in matches if not os.path.basename(m).startswith(".")]):
        raise FileError(f"No file matches {location}. Check the folder and the pattern.")
    return [replace(location, path=match.rstrip("/")) for match in natsorted(matches)]


def with_other_files(file: Location, options: OpenOptions) -> list[Location]:
    """The file, and those that its values or their meaning also come from."""
    if file.fs is not None or not os.path.isfile(file.path):
        return [file]
    return [file, *format_of(file).other_files(file, options)]
