"""Datasets as Parquet: one file or, for large data, a folder of parts in input order."""

from __future__ import annotations

import json
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from streampca.engine.grid import Box
from streampca.engine.network import send
from streampca.io.location import Location
from streampca.io.marks import MARK, Json
from streampca.io.publish.output import Figures, Output, Sink
from streampca.io.publish.swap import RECEIPT
from streampca.io.writers.tables import COPIES, Columns, in_parts
from streampca.kernels.buffers import Array
from streampca.version import __version__


def _store(
    location: Location, single: bool, columns: Columns, number: int, _box: Box, *blocks: Array
) -> None:
    mark = json.dumps({"version": __version__, "labels": columns.labels})
    pq.write_table(
        columns.table(blocks).replace_schema_metadata({MARK: mark}),
        buffer := pa.BufferOutputStream(),
        use_dictionary=columns.labels,
        write_page_checksum=True,
    )
    file = location if single else location / f"part-{number:08d}.parquet"
    send(partial(file.write, buffer.getvalue()))


def parquet_output(dataset: xr.Dataset, location: Location) -> Output:
    arrays, columns = in_parts(dataset)
    parts = arrays[0].numblocks[0]

    def finish(_figures: list[Figures], made: Json) -> None:
        if parts > 1:
            receipt = {**made, "kind": "data", "parts": parts}
            (location / RECEIPT).write(json.dumps(receipt).encode())

    store = partial(_store, location, parts == 1, columns)
    return Output(lambda: None, [Sink(arrays, store, weight=COPIES)], finish)
