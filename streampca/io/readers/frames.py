"""pandas and dask frames as tables."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Number

import numpy as np
import pandas as pd
import xarray as xr

from streampca.engine.private_names import empty_like, parquet_path
from streampca.engine.source import is_dask
from streampca.errors import DataError
from streampca.io.readers.tables import Column, refuse_rounding, sort_columns
from streampca.kernels.buffers import Array
from streampca.layout.data import ROWS, UNNAMED
from streampca.options import OpenOptions


def _refuse_stray_words(cells: pd.Series) -> None:
    """A column that one word turned into text must not quietly become a label."""
    head = cells.head(1000).dropna()
    if not isinstance(head, pd.Series) or not len(head):
        return
    first = head.iloc[0]
    if (
        isinstance(first, list | np.ndarray)
        and len(first)
        and np.asarray(first[:1]).dtype.kind == "f"
    ):
        raise DataError(
            f"Column {cells.name!r} holds lists of numbers, which a frame does not make features "
            "of. Give numpy.stack of it, or pyarrow.table of the frame; or drop the column."
        )
    if not isinstance(first, str | Number):
        return
    words = head[pd.to_numeric(head, errors="coerce").isna()]
    mostly_numbers = len(head) - len(words) >= max(words.nunique(), 1)
    if mostly_numbers and (len(words) or not isinstance(first, str)):
        cause = "its dtype is object"
        if len(words):
            cause = f"row {words.index[0]!r} holds {words.iloc[0]!r}"
        raise DataError(
            f"Column {cells.name!r} looks like numbers, but {cause}. Convert it with "
            "pandas.to_numeric, or move it to the index if it labels the samples."
        )


def _column(frame: pd.DataFrame, name: Hashable, dtype: pd.api.extensions.ExtensionDtype) -> Column:
    if pd.api.types.is_numeric_dtype(dtype):
        exact = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        nullable = not isinstance(dtype, np.dtype)
        return Column(name, np.result_type(exact, np.float32) if nullable else exact)
    if not is_dask(frame) and dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
        _refuse_stray_words(frame[name])
    return Column(name, np.dtype(object))


def sample_labels(
    frame: pd.DataFrame, names: list[Hashable], lengths: tuple[int, ...] | None = None
) -> dict[Hashable, tuple]:
    """The index and some columns as coordinates. A dask frame needs its partitions' `lengths`."""
    found = {name: frame[name] for name in names if name not in (UNNAMED, "feature")}
    index = empty_like(frame.index) if lengths else frame.index
    counting = index.name is None and (
        index.dtype.kind == "i" if lengths else isinstance(index, pd.RangeIndex)
    )
    if not counting and not isinstance(index, pd.MultiIndex):
        found.setdefault(index.name or "sample", frame.index)
    if lengths:
        return {name: ("sample", x.to_dask_array(lengths)) for name, x in found.items()}
    return {name: ("sample", _as_dates(x).to_numpy()) for name, x in found.items()}


def _as_dates(labels: pd.Series | pd.Index) -> pd.Series | pd.Index:
    """Times with a zone become UTC, and periods the dates on which they begin."""
    if isinstance(labels.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(labels).to_timestamp()
    if labels.dtype == object and pd.api.types.infer_dtype(labels) == "date":
        return pd.DatetimeIndex(labels)
    return pd.DatetimeIndex(labels).tz_convert(None) if hasattr(labels.dtype, "tz") else labels


def from_frame(frame: pd.DataFrame, options: OpenOptions) -> xr.Dataset:
    lazily = is_dask(frame)

    def head(column: Column, _floats: bool) -> Array | None:
        if column.dtype.kind not in "iu":
            return None
        cells = frame[column.name]
        return (cells.get_partition(0).compute() if lazily else cells).to_numpy()

    columns = [_column(frame, name, dtype) for name, dtype in frame.dtypes.items()]
    features, labels = sort_columns("the frame", columns, options, head, in_file=False)
    names, dtype = [c.name for c in features], np.result_type(*{c.dtype for c in features})
    numbers, source = frame[names] if labels else frame, None
    coords: dict[Hashable, object] = {"feature": pd.Index(names, tupleize_cols=False)}
    if lazily:
        values = numbers.astype(dtype).to_dask_array()
        source = parquet_path(frame)  # So that no result is written over it.
    else:
        for each in (c for c in features if c.dtype.kind in "iu"):
            refuse_rounding(frame[each.name].to_numpy(), dtype, each.name, "the frame")
        values = numbers.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
        coords |= sample_labels(frame, [c.name for c in labels])
    dataset = xr.Dataset({UNNAMED: (("sample", "feature"), values)}, coords)
    dataset.encoding["source"] = source
    if not lazily and isinstance(frame.index, pd.RangeIndex):
        dataset.encoding[ROWS] = range(frame.index.start, frame.index.stop, frame.index.step)
    return dataset


def from_row(row: pd.Series) -> xr.Dataset:
    """A Series as one sample, whose index labels its features."""
    coords = {} if isinstance(row.index, pd.RangeIndex) else {"feature": row.index.to_numpy()}
    return xr.Dataset({UNNAMED: ("feature", row.infer_objects().to_numpy())}, coords)
