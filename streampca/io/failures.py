"""Wording what libraries raise. A file is called damaged only where the failure shows it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from streampca.errors import FileError, StreamPCAError
from streampca.io.retries import is_transient

_DAMAGE = re.compile(
    r"checksum|crc|corrupt|truncated|ends early|ended before|decompression error|"
    r"while decompressing|during blosc decompression|not found in footer",
    re.IGNORECASE,
)
_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore", "fsspec", "s3fs", "urllib3")


class WriteFailure(FileError):
    """The storage refused a write. `staged` adds which result it was, and how to go on."""


def cause_of(error: BaseException, location: object = None) -> str:
    """The first line of an error, without the credentials that reach `location`."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    for secret in _credentials(getattr(getattr(location, "fs", None), "storage_options", {})):
        text = text.replace(secret, "…")
    return text.split("\n")[0].rstrip(".")


def _credentials(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _credentials(value)
        elif re.search("key|secret|token|pass|auth", str(name).lower()) and len(str(value)) > 5:
            yield str(value).strip()


def _is_storage_error(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith(_NETWORK_LIBRARIES)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a format's library raises into an error that names the file."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        cause = cause_of(error, name)
        unreachable = _is_storage_error(error) and type(error) is not OSError
        if "://" in str(name) and is_transient(error):
            remedy = "The server or the network kept failing: try again later."
        elif "://" in str(name) and unreachable:
            remedy = "Check the address, the network and the access rights."
        elif isinstance(error, PermissionError | FileNotFoundError):
            remedy = "Check the path and the access rights."
        elif _DAMAGE.search(re.sub(r"\S*/\S*", "", cause)):  # A path may hold any word.
            remedy = "It is damaged or cut short: restore it from a copy."
        else:
            remedy = "Check that the program that wrote it can still open it."
        raise FileError(f"Cannot read {name}: {cause}. {remedy}") from None


@contextmanager
def writing(location: object = None) -> Iterator[None]:
    """Mark the storage's errors. Users' own tasks never run in here, so theirs stay their own."""
    try:
        yield
    except Exception as error:
        if not _is_storage_error(error):
            raise
        raise WriteFailure(cause_of(error, location)) from None
