"""Fits: tall, wide, sparse, from other formats, and larger than memory."""

import math

import numpy as np

from tests.benchmarks import baselines, inputs, peers
from tests.benchmarks.harness import GB, forget, row, streampca, warm


def error(result, exact):
    return math.nan if result.value is None else float(np.abs(result.value / exact - 1).max())


def show(case, name, result, exact=None):
    wrong = "" if exact is None or result.value is None else f"{error(result, exact):.0e}"
    row(case, name, result, wrong)


def _beside_scikit_learn(bench, case, path, k, exact):
    """streampca, and the quickest of scikit-learn's solvers that is right to 0.1%."""
    warm(path)
    show(case, "streampca", ours := bench.time(peers.ours, path, k, repeat=3), exact)
    bench.target(f"{case}: eigenvalue error", error(ours, exact), "≤", 1e-5)
    bench.target(f"{case}: peak GB", ours.peak / GB, "≤", 0.8)
    right = {}
    few_of_many = peers.stored(path).shape[1] > 16 * k
    for solver in ("covariance_eigh", "randomized")[: 1 + few_of_many]:
        found = bench.time(peers.sklearn, path, k, solver, peer=True, repeat=3)
        show(case, f"scikit-learn, centred, {solver}", found, exact)
        if error(found, exact) <= 1e-3:
            right[found.seconds] = solver
    if right and path.suffix == ".npy":
        loaded = bench.time(peers.sklearn, path, k, right[min(right)], True, peer=True, repeat=3)
        show(case, "the same, once the data is in memory and centred", loaded, exact)
    return ours, min(right, default=math.nan) / ours.seconds


def _stored_twice(bench, n, m):
    plain = inputs.npy(bench.folder, n, m)
    return (plain, inputs.as_zarr(plain, (2**22 // m, m))), inputs.eigenvalues(plain, 16)


def tall(bench):
    sizes = {(16_000_000, 32): (1, 1), (2_000_000, 256): (1.7, 1.5), (131_072, 2048): (4, 2)}
    for (n, m), goals in sizes.items():
        if not bench.wants(f"{n}x{m}"):
            continue
        paths, exact = _stored_twice(bench, n, m)
        for path, goal in zip(paths, goals):
            case = f"{n:,}×{m} {path.suffix[1:]}"
            _, speed_up = _beside_scikit_learn(bench, case, path, 16, exact)
            bench.target(f"{case}: speed-up over scikit-learn", speed_up, "≥", goal)
            intel = bench.time(peers.intelex, path, 16, peer=True, repeat=2)
            show(case, "scikit-learn-intelex, centred", intel, exact)
            plain_loop = bench.time(baselines.baseline, "read syrk eigh", path, repeat=2)
            show(case, "baseline", plain_loop)
        if m != 256:
            bench.done_with(*paths)


def slow_spectra(bench):
    """Where a pilot saves nothing."""
    for n, m in (2_000_000, 256), (131_072, 2048):
        path, case = inputs.npy(bench.folder, n, m, rows=inputs.slowly_falling), f"{n:,}×{m}, 1/i"
        _, speed_up = _beside_scikit_learn(bench, case, path, 16, inputs.eigenvalues(path, 16))
        bench.target(f"{case}: speed-up over scikit-learn", speed_up, "≥", 1)
        bench.done_with(path)
    path, case = inputs.npy(bench.folder, 250_000, 1024, rows=inputs.embeddings), "embeddings"
    exact = inputs.eigenvalues(path, 256)
    ours, _ = _beside_scikit_learn(bench, case, path, 256, exact)
    show(case, "faiss", peer := bench.time(peers.faiss, path, 256, peer=True, repeat=3), exact)
    bench.target(f"{case}: speed-up over faiss", peer.seconds / ours.seconds, "≥", 1)
    bench.done_with(path)


def out_of_core(bench):
    """Peers that need not hold the data. They are slow, so each runs once."""
    others = {
        "streampca": peers.ours,
        "dask cov + eigh": peers.dask_cov,
        "dask-ml": peers.dask_ml,
        "xeofs": peers.xeofs,
        "IncrementalPCA": peers.incremental,
    }
    paths, exact = _stored_twice(bench, 2_000_000, 256)
    for path in paths:
        for name, peer in others.items():
            found = bench.time(peer, path, 16, peer=name != "streampca")
            show(f"2,000,000×256 {path.suffix[1:]}", name, found, exact)


def counted_fit(path, k):
    """Gives how many passes it took over all the data."""
    from streampca.engine.tile_reader import TileReader

    spca, read, values = streampca(), TileReader.read, []

    def counted(*arguments):
        values.append((tile := read(*arguments)).values.size)
        return tile

    def timed():
        TileReader.read = counted
        spca.fit(path, k)
        return sum(values) / peers.stored(path).size

    return timed


def large_both_ways(bench):
    path, case = inputs.npy(bench.folder, 100_000, 20_000), "100,000×20,000, k = 20"
    row(case, ours := bench.time(counted_fit, path, 20), f"read {ours.value:.2f} times")
    bench.target(f"{case}: passes", ours.value, "≤", 3)
    bench.target(f"{case}: peak GB", ours.peak / GB, "≤", 0.8)
    bench.done_with(path)


def wide(bench):
    plain = inputs.npy(bench.folder, 1460, 360 * 720)
    exact = inputs.eigenvalues(plain, 20)
    for chunks, goal in ((365, 90, 180), 5), ((10, 360, 720), 3):
        path, case = (
            inputs.as_zarr(plain, chunks, (1460, 360, 720), ("time", "y", "x")),
            f"1460×360×720 in {chunks}",
        )
        ours = bench.time(peers.ours, path, 20, {"sample_dims": "time"})
        peer = bench.time(peers.xeofs, path, 20, peer=True)
        show(case, "streampca", ours, exact)
        show(case, "xeofs", peer, exact)
        bench.target(f"{case}: speed-up over xeofs", peer.seconds / ours.seconds, "≥", goal)
        bench.target(f"{case}: peak GB", ours.peak / GB, "≤", 1)
        bench.done_with(path)
    square = inputs.npy(bench.folder, 30_000, 30_000)
    show("30,000×30,000", "streampca", ours := bench.time(peers.ours, square, 20))
    bench.target("30,000×30,000: peak GB", ours.peak / GB, "≤", 1)
    bench.done_with(plain, square)


def sklearn_sparse(path, k):
    import scipy.sparse
    from sklearn.decomposition import PCA

    values = scipy.sparse.load_npz(path)
    return lambda: PCA(k, random_state=0).fit(values).explained_variance_


def without_numba(path, k):
    from streampca.kernels import sparse

    def product(values, data, weighted):
        return (values.T.astype(float) @ values.astype(float)).toarray()

    sparse.sparse_product = product
    return peers.ours(path, k)


def sparse(bench):
    import scipy.sparse

    def make(path):
        rng, sizes = np.random.default_rng(0), np.geomspace(3, 0.3, 2000, dtype=np.float32)
        parts = (
            scipy.sparse.random_array(
                (50_000, 2000), density=0.05, format="csr", dtype=np.float32, rng=rng
            )
            for _ in range(20)
        )
        values = scipy.sparse.vstack(list(parts), format="csr")
        values.data *= sizes[values.indices]
        scipy.sparse.save_npz(path, values, compressed=False)

    path, case = inputs.made(bench.folder / "sparse.npz", 1e9, make), "1,000,000×2,000 at 5%"
    show(case, "streampca", ours := bench.time(peers.ours, path, 20))
    show(
        case,
        "scikit-learn PCA, in memory",
        peer := bench.time(sklearn_sparse, path, 20, peer=True),
        ours.value,
    )
    plain = bench.time(without_numba, path, 20, peer=True)
    show(case, "streampca with scipy's product in place of numba", plain, ours.value)
    bench.target(f"{case}: speed-up from numba", plain.seconds / ours.seconds, "≥", 1.5)
    bench.target(f"{case}: speed-up over scikit-learn", peer.seconds / ours.seconds, "≥", 1)
    bench.target(f"{case}: peak GB", ours.peak / GB, "≤", 1)
    bench.done_with(path)


def own_library(path):
    import netCDF4
    import pyarrow.csv
    import pyarrow.parquet

    read = {
        ".nc": lambda: netCDF4.Dataset(path)["value"][:],
        ".parquet": lambda: pyarrow.parquet.read_table(path),
        ".csv": lambda: pyarrow.csv.read_csv(path),
    }
    return lambda: len(read[path.suffix]())


def formats(bench):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet
    import xarray as xr

    plain = inputs.npy(bench.folder, 2_000_000, 64)
    values = np.load(plain)
    table = pa.table({f"x{i}": values[:, i] for i in range(values.shape[1])})
    writers = {
        "nc": xr.Dataset({"value": (("sample", "feature"), values)}).to_netcdf,
        "parquet": lambda path: pyarrow.parquet.write_table(table, path),
        "csv": lambda path: pyarrow.csv.write_csv(table, path),
    }
    base = bench.time(peers.ours, plain, 16, repeat=3)
    for suffix, make in writers.items():
        path = inputs.made(bench.folder / f"table.{suffix}", 2e9, make)
        read, ours = (
            bench.time(own_library, path, repeat=2),
            bench.time(peers.ours, path, 16, repeat=2),
        )
        row(
            f"2,000,000×64 {suffix}", f"own library {read}", f".npy fit {base}", f"streampca {ours}"
        )
        bench.target(
            f"{suffix}: fit over read plus .npy fit",
            ours.seconds / (read.seconds + base.seconds),
            "≤",
            1.3,
        )
        bench.done_with(path)
    bench.done_with(plain)


def cold_fit(path):
    forget(path)
    return peers.ours(path, 16)


def whole_job(path, scratch):
    spca = streampca()
    outputs = {name: str(scratch / f"{name}.zarr") for name in ("model", "scores", "denoised")}
    outputs["compressed"] = {"path": str(scratch / "small.zarr"), "max_error": "0.1%"}
    outputs["report"] = str(scratch / "report.html")
    return lambda: (
        spca.run({"input": str(path), "fit": {"n_components": 16}, "outputs": outputs}).seconds
    )


def bounded(bench):
    import psutil

    job = bench.time(whole_job, inputs.standard(bench.folder, "zarr"), bench.scratch)
    row("2 GB zarr", "job with model, scores, denoised, compressed and report", job)
    bench.target("job with all outputs: peak GB", job.peak / GB, "≤", 1)
    row(
        "2 GB .npy",
        "fit, cold cache",
        small := bench.time(cold_fit, inputs.standard(bench.folder), repeat=2),
    )
    path = inputs.npy(bench.folder, 20_000_000, 256)
    row("20 GB .npy", "fit, cold cache", large := bench.time(cold_fit, path))
    bench.target("ten times the rows: peak ratio", large.peak / small.peak, "≤", 1.1)
    bench.target("ten times the rows: time ratio", large.seconds / small.seconds, "≤", 11)

    from tests.benchmarks.clusters import within_limit

    within_limit(bench, path)
    # Repeating the file's start is the quickest way to more bytes than the machine has memory.
    n = int(1.15 * psutil.virtual_memory().total) // 1024 // 1_000_000 * 1_000_000
    larger = path.rename(path.with_name("larger.npy"))
    with open(larger, "r+b") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (max(n, 20_000_000), 256)}
        )
        start = file.read(1_000_000 * 1024)
        file.seek(0, 2)
        for _ in range(n // 1_000_000 - 20):
            file.write(start)
    row(
        f"{larger.stat().st_size / GB:.0f} GB .npy", "fit, cold cache", bench.time(cold_fit, larger)
    )
    larger.unlink()
