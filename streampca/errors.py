"""The errors that streampca raises on purpose. None of them repeats a secret."""

import re

_SETTING = re.compile(
    r"(storage_options(?:\.\w+)*[=:]|(?<![/\w])\w*(?:secret|password|access_key|api_key)\w*[=:])"
    r"[^\s'\")]+"
)


def without_secrets(text: str) -> str:
    """`text` without the passwords and signatures that URLs may carry."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)


def fit_to_show(message: str) -> str:
    """A message without those, and without the values of mistyped credentials."""
    return _SETTING.sub(r"\1…", without_secrets(message))


class StreamPCAError(Exception):
    """Base of every error that streampca raises on purpose. It names the cause and a remedy.

    Examples
    --------
    >>> import streampca as spca
    >>> try:
    ...     spca.fit([[1.0, 2.0]])
    ... except spca.StreamPCAError as error:
    ...     print(error)
    PCA needs at least 2 samples; the data has 1.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(fit_to_show(str(message)))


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
