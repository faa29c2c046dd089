"""Fits by streampca and by other packages. Each gives the leading eigenvalues."""

import importlib

import numpy as np

from tests.benchmarks.harness import streampca

_MODULES = {
    ".nc": "io.readers.netcdf",
    ".parquet": "io.readers.parquet",
    ".csv": "io.readers.csv",
    ".npz": "kernels.sparse",
}


def stored(path):
    import zarr

    return np.load(path, mmap_mode="r") if path.suffix == ".npy" else zarr.open_array(path)


def in_blocks(path):
    """A dask array, with the least copying that dask allows."""
    import dask.array as da

    array = stored(path)
    if path.suffix != ".npy":
        return da.from_zarr(array)
    chunks = da.core.normalize_chunks(("auto", -1), array.shape, dtype=array.dtype)

    def read(block_info=None):
        return np.array(stored(path)[slice(*block_info[None]["array-location"][0])])

    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0), array.dtype))


def ours(path, k, options=None):
    spca = streampca()
    if more := _MODULES.get(path.suffix):
        importlib.import_module(f"streampca.{more}")
    return lambda: spca.fit(path, k, **options or {}).explained_variance.values


def dask_cov(path, k):
    import dask.array as da
    import zarr  # noqa: F401

    return lambda: np.linalg.eigh(da.cov(in_blocks(path), rowvar=False).compute())[0][::-1][:k]


def dask_ml(path, k):
    import zarr  # noqa: F401
    from dask_ml.decomposition import PCA

    return lambda: (
        PCA(k, svd_solver="randomized", random_state=0).fit(in_blocks(path)).explained_variance_
    )


def xeofs(path, k):
    import xarray as xr
    import zarr  # noqa: F401
    from xeofs.single import EOF

    def timed():
        values = in_blocks(path)
        dims = ("time", "y", "x")[: values.ndim]
        data = xr.DataArray(values, {d: np.arange(n) for d, n in zip(dims, values.shape)}, dims)
        return EOF(n_modes=k, random_state=0).fit(data, "time").explained_variance().values

    return timed


def incremental(path, k):
    import zarr  # noqa: F401
    from sklearn.decomposition import IncrementalPCA

    def timed():
        values, model = stored(path), IncrementalPCA(k)
        step = max(2**22 // values.shape[1], 2048)
        for start in range(0, values.shape[0], step):
            model.partial_fit(values[start : start + step])
        return model.explained_variance_

    return timed


def _centred(path):
    """In memory, less the mean of its first rows. Without that, float32 fits are wrong."""
    values = stored(path)[:]
    shift = values[:1000].mean(axis=0)
    return np.subtract(values, shift, out=values if values.flags.writeable else None)


def sklearn(path, k, solver="auto", loaded=False):
    """With `loaded`, reading and centring are left out of the time."""
    import zarr  # noqa: F401
    from sklearn.decomposition import PCA

    model = PCA(k, svd_solver=solver, copy=False, random_state=0)
    values = _centred(path) if loaded else None
    return lambda: model.fit(values if loaded else _centred(path)).explained_variance_


def intelex(path, k):
    import scipy.linalg
    import zarr  # noqa: F401
    from sklearnex.covariance import IncrementalEmpiricalCovariance

    def timed():
        values, model = stored(path), IncrementalEmpiricalCovariance(copy=False)
        (n, m), shift = values.shape, values[:1000].mean(axis=0)
        step = max(2**22 // m, 8192)
        for start in range(0, n, step):
            model.partial_fit(values[start : start + step] - shift)
        found = scipy.linalg.eigh(model.covariance_, subset_by_index=(m - k, m - 1))[0]
        return found[::-1] * n / (n - 1)

    return timed


def faiss(path, k):
    import faiss
    import zarr  # noqa: F401

    def timed():
        values = stored(path)[:]
        model = faiss.PCAMatrix(values.shape[1], k)
        model.max_points_per_d = len(values)  # Or it would fit a sample.
        model.train(values)
        return faiss.vector_to_array(model.eigenvalues)[:k] / (len(values) - 1)

    return timed
