"""The benchmarks' data: generated files, and real data that comes with other packages."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np


def rows(start, stop, m, dtype=np.float32):
    """min(32, m/2) random directions of amplitude 3·0.8ⁱ, noise 0.3, means from 200 to 300."""
    shared, rng = np.random.default_rng(m), np.random.default_rng([m, start])
    rank = max(min(32, m // 2), 1)
    directions = (
        shared.standard_normal((rank, m), np.float32) * (3 * 0.8 ** np.arange(rank))[:, None]
    )
    values = rng.standard_normal((stop - start, m), np.float32) * np.float32(0.3)
    values += rng.standard_normal((stop - start, rank), np.float32) @ directions.astype(np.float32)
    values += shared.uniform(200, 300, m).astype(np.float32)
    return values if np.dtype(dtype).kind == "f" else np.clip(4 * values - 872, 0, 255)


def slowly_falling(start, stop, m, _dtype):
    """Variances of 1/i along random directions, and means from 200 to 300."""
    values = np.random.default_rng([m, start]).standard_normal((stop - start, m), np.float32)
    means = np.random.default_rng(m).uniform(200, 300, m).astype(np.float32)
    return values @ _mixing(m) + means


def embeddings(start, stop, m, _dtype):
    """Rows of length 1 around a common direction, with variances of 1/i."""
    values = slowly_falling(start, stop, m, _dtype)
    values -= np.random.default_rng(m).uniform(200, 300, m).astype(np.float32) - 2 / m**0.5
    return values / np.linalg.norm(values, axis=1, keepdims=True)


@cache
def _mixing(m):
    directions = np.linalg.qr(np.random.default_rng(m).standard_normal((m, m))).Q
    return (directions / np.sqrt(np.arange(1, m + 1))[:, None]).astype(np.float32)


def made(path, size, make):
    """Make the file unless it is there, and only if the disk has room."""
    if not path.exists():
        if shutil.disk_usage(path.parent).free < 1.2 * size + 5e9:
            raise SystemExit(f"{path} needs {size / 1e9:.0f} GB of free disk, and some to spare.")
        unfinished = path.with_name(f"unfinished-{path.name}")
        make(unfinished)
        unfinished.rename(path)
    return path


def npy(folder, n, m, dtype="float32", rows=rows):
    def make(path):
        offset = np.lib.format.open_memmap(path, "w+", dtype, (n, m)).offset
        step = max(2**23 // m, 1)

        def fill(start):
            with open(path, "r+b") as file:
                file.seek(offset + start * m * np.dtype(dtype).itemsize)
                file.write(rows(start, min(start + step, n), m, dtype).astype(dtype, copy=False))

        from threadpoolctl import threadpool_limits

        with threadpool_limits(1), ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, range(0, n, step)))

    kind = dtype if rows.__name__ == "rows" else rows.__name__
    return made(folder / f"{n}x{m}-{kind}.npy", n * m * np.dtype(dtype).itemsize, make)


def as_zarr(source, chunks, shape=None, dims=None):
    """The .npy file under zarr's default codec, zstd."""
    import zarr

    values = np.load(source, mmap_mode="r")
    values = values.reshape(shape or values.shape)

    def make(path):
        array = zarr.create_array(
            path, shape=values.shape, chunks=chunks, dtype=values.dtype, dimension_names=dims
        )
        step = chunks[0] * max(2**25 // (chunks[0] * math.prod(values.shape[1:])), 1)
        for start in range(0, len(values), step):
            array[start : start + step] = values[start : start + step]

    return made(
        source.with_name(f"{source.stem}-{'x'.join(map(str, chunks))}.zarr"), values.nbytes, make
    )


def standard(folder, kind="npy"):
    """The 2 GB file."""
    path = npy(folder, 2_000_000, 256)
    return path if kind == "npy" else as_zarr(path, (16_384, 256))


def eigenvalues(path, k):
    """The reference: float64, after subtracting the first row and then the mean."""
    values = np.load(path, mmap_mode="r")
    n, m = values.shape
    first = values[0].astype(np.float64)
    if n < m:
        gram = np.zeros((n, n))
        for start in range(0, m, 8192):
            part = values[:, start : start + 8192] - first[start : start + 8192]
            part -= part.mean(axis=0)
            gram += part @ part.T
        return np.linalg.eigvalsh(gram)[::-1][:k] / (n - 1)
    runs = [slice(start, start + 2**24 // m) for start in range(0, n, 2**24 // m)]
    mean = first + sum((values[run] - first).sum(axis=0) for run in runs) / n
    scatter = sum((part := values[run] - mean).T @ part for run in runs)
    return np.linalg.eigvalsh(scatter)[::-1][:k] / (n - 1)


def _package(name):
    return Path(find_spec(name).origin).parent


def indian_pines():
    """Baumgardner, Biehl and Landgrebe 2015, doi:10.4231/R7RX991C, as TensorLy ships it."""
    return np.load(_package("tensorly") / "datasets/data/Indian_pines_corrected.npy")


def mirrored_pines(folder):
    """400 MB of float32, by reflecting the cube across its edges."""

    def make(path):
        np.save(
            path,
            np.pad(indian_pines().astype("f4", order="C"), [(0, 562)] * 2 + [(0, 0)], "symmetric"),
        )

    return made(folder / "pines.npy", 4e8, make)


def smooth_maps(count=6, shape=(721, 1440)):
    """Random fields whose power falls with the fourth power of frequency, and varies by region."""
    rng, (rows, columns) = np.random.default_rng(0), shape
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) + 1 / 300
    drawn = np.fft.irfft2(
        np.fft.rfft2(rng.standard_normal((2, count, *shape))) / frequency**2, shape
    )
    return (drawn[0] * np.exp(drawn[1] / (2 * drawn[1].std()))).astype(np.float32)


def field(path, variable):
    import xarray as xr

    with xr.open_dataset(path, decode_times=False) as dataset:
        return dataset[variable].values


def real_fields():
    """The two below, as FILE:VARIABLE."""
    folder = _package("iris_sample_data") / "sample_data"
    names = "ostia_monthly.nc:surface_temperature", "A1B_north_america.nc:air_temperature"
    return [f"{folder}/{name}" for name in names]


def ostia():
    """Met Office, Open Government Licence, from iris-sample-data."""
    return field(
        _package("iris_sample_data") / "sample_data/ostia_monthly.nc", "surface_temperature"
    )


def north_america():
    """Met Office, Open Government Licence, from iris-sample-data."""
    return field(
        _package("iris_sample_data") / "sample_data/A1B_north_america.nc", "air_temperature"
    )
