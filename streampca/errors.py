"""The errors that streampca raises on purpose. None of them repeats a secret."""

import re

_SECRETS = [
    (r"(://)[^/\s]*@", r"\1"),  # A URL's user and password.
    (r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1"),  # A URL's query, which may be a signature.
    (r"(storage_options(?:\.\w+)*[=:])[^\s'\")]+", r"\1…"),
    (r"(?i)((?:secret|password|token|(?:access|account|api)_key)\w*[=:])[^\s'\")]+", r"\1…"),
]


def without_secrets(text: str) -> str:
    """`text` without the passwords and signatures that URLs and mistyped settings may carry."""
    for pattern, replacement in _SECRETS:
        text = re.sub(pattern, replacement, text)
    return text


class StreamPCAError(Exception):
    """Base of every error that streampca raises on purpose."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class OptionError(StreamPCAError, ValueError):
    """An option or a job file is wrong, or asks for something that the data cannot give."""


class DataError(StreamPCAError, ValueError):
    """The values, shape or labels of the data do not allow the operation."""


class FileError(StreamPCAError):
    """A file is absent, damaged, unfinished or in the way."""


class ChangedError(FileError):
    """An input vanished or changed after it was opened, so nothing made from it can be trusted."""


class BudgetError(StreamPCAError):
    """The work does not fit in the memory or the passes allowed."""


class ClusterError(StreamPCAError):
    """A dask cluster cannot be reached, or cannot run the work."""
