"""XᵀX of a sparse block, compiled. Imported only when sparse data is fitted."""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array, Sparse
from streampca.kernels.jit import compiled


def sparse_product(values: Sparse, data: Array, weighted: Array) -> Array:
    """Σ wᵢ·xᵢxᵢᵀ of a CSR block with sorted indices, given its values plain and weighted."""
    m = values.shape[1]
    upper = np.zeros((m, m))
    starts, columns = values.indptr.astype(np.uint64), values.indices.astype(np.uint32)
    # Enough rows of the result at a time to fill half a megabyte of cache.
    _add_upper(starts, columns, data, weighted, upper, max(2**16 // m, 1))
    product = upper + upper.T
    np.fill_diagonal(product, upper.diagonal())
    return product


@compiled
def _add_upper(
    starts: Array, columns: Array, data: Array, weighted: Array, upper: Array, band: int
) -> None:
    cursors = starts[:-1].copy()
    for limit in range(band, len(upper) + band, band):
        for row in range(len(cursors)):
            at, stop = cursors[row], starts[row + 1]
            while at < stop and columns[at] < limit:
                target, factor = upper[columns[at]], weighted[at]
                for other in range(at, stop):
                    target[columns[other]] += factor * data[other]
                at += np.uint64(1)
            cursors[row] = at
