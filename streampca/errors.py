"""The errors that streampca raises on purpose."""


class StreamPCAError(Exception):
    """Base of every error that streampca raises on purpose."""


class OptionError(StreamPCAError, ValueError):
    """An option or a job file is wrong, or asks for something that the data cannot give."""


class DataError(StreamPCAError, ValueError):
    """The values, shape or labels of the data do not allow the operation."""


class FileError(StreamPCAError):
    """A file is absent, damaged, unfinished or in the way."""


class BudgetError(StreamPCAError):
    """The work does not fit in the memory or the passes allowed."""


class ClusterError(StreamPCAError):
    """A dask cluster cannot be reached, or cannot run the work."""
