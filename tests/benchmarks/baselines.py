"""Operations as plain loops of bare reads, BLAS calls and writes, on all cores.

They are no lower bounds: a better method, or a better loop, can beat them. Reading alone is one.
"""

import json
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numcodecs
import numpy as np
from threadpoolctl import threadpool_limits


def blocks(path, by_band=False):
    """Functions that each read one block as samples × features."""
    path = Path(path)
    if path.suffix == ".npy":
        values = np.load(path, mmap_mode="r")
        values = values.reshape(len(values), -1)
        values = values.T if by_band else values
        step = max(2**22 // values.shape[1], min(8192, 2**26 // values.shape[1]))
        return [lambda at=at: values[at : at + step] for at in range(0, len(values), step)]
    files = sorted(file for file in path.rglob("*") if file.is_file() and file.name != "zarr.json")
    if path.suffix == ".zarr":
        meta = json.loads((path / "zarr.json").read_text())
        shape = meta["chunk_grid"]["configuration"]["chunk_shape"]

        def decode(file):
            content = numcodecs.Zstd().decode(file.read_bytes())
            return np.frombuffer(content, meta["data_type"]).reshape(shape[0], -1)

        return [lambda file=file: decode(file) for file in files]
    import netCDF4

    lock = threading.Lock()

    def read(file):
        with lock, netCDF4.Dataset(file) as dataset:
            dataset.set_auto_mask(False)
            return dataset["value"][:]

    return [lambda file=file: read(file) for file in files]


def in_parallel(function, items):
    numcodecs.blosc.use_threads = False
    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        for _ in pool.map(function, items):
            pass


def baseline(operation, path, scratch=None, k=16, by_band=False):
    """`operation` names steps. The eigensolve is one of them."""
    import scipy.linalg

    reads = blocks(path, by_band)
    example = reads[0]()
    m, dtype = example.shape[1], np.result_type(example.dtype, np.float32)
    rng, steps = np.random.default_rng(0), operation.split()
    k = min(k, m)
    basis = rng.standard_normal((m, k)).astype(dtype)
    back = np.ascontiguousarray(basis.T)
    step = min(max(2**19 // m, 4 * m if "syrk" in steps else 64), 8192 if m > 16 else 2**16)
    dct = rng.standard_normal((32, 32)).astype(dtype)
    pcodec = numcodecs.PCodec(mode_spec="classic", delta_spec="none")
    codes = np.rint(rng.standard_normal(min(example.size, 2**22)) * 1.5).astype(np.int32)
    packed = pcodec.encode(codes)
    scores = rng.standard_normal((step, k)).astype(dtype)
    matrix = np.cov(rng.standard_normal((m, 64))) + np.eye(m) if "eigh" in steps else None
    shapes = [(len(example), m)] * len(reads)
    del example

    def store(number, content):
        (scratch / str(number)).write_bytes(content)

    def one(number):
        values = reads[number]() if "read" in steps else None
        n = shapes[number][0] if values is None else len(values)
        out = np.empty((n, m if "restore" in steps else k), dtype)
        for rows in (slice(at, at + step) for at in range(0, n, step)):
            part = (
                None
                if values is None
                else values[rows].astype(np.float64 if "double" in steps else dtype, copy=False)
            )
            if "syrk" in steps:
                np.dot(part.T, part)
            found = np.dot(part, basis) if "project" in steps else scores[: len(out[rows])]
            # Smoothing takes five transforms at eight shifts of a window of 32, or as many flops.
            for _ in range(40 * ("filter" in steps)):
                np.dot(found.ravel()[: found.size // 32 * 32].reshape(-1, 32), dct)
            if "restore" in steps:
                np.dot(found, back, out=out[rows])
            elif "project" in steps:
                out[rows] = found
        for _ in range(
            math.ceil(n * m / len(codes) - 0.5) if {"pack", "unpack"} & set(steps) else 0
        ):
            store(number, pcodec.encode(codes)) if "pack" in steps else pcodec.decode(packed)
        if "write" in steps or "write-two" in steps:
            kept = out if "write" in steps else out.ravel()[: 2 * n]
            store(number, numcodecs.Blosc("lz4", 5).encode(kept))

    def timed():
        in_parallel(one, range(len(reads)))
        for _ in range(steps.count("eigh")):
            scipy.linalg.eigh(matrix, subset_by_index=(m - k, m - 1))

    return timed
