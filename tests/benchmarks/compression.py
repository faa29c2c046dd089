"""Compression under an error bound, beside SZ3, SPERR and ZFP."""

import itertools
import os
import shutil
import time
from pathlib import Path

import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.harness import row, streampca

ORDERS = (0, 1, 2), (1, 2, 0), (2, 0, 1)


def sz3_bytes(values, bound):
    from pysz import sz, szConfig, szErrorBoundMode

    config = szConfig()
    config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, bound
    return sz.compress(np.require(values, requirements="CW"), config)[0]


def peer_ratios(values, bound):
    import imagecodecs

    peers = {
        "SZ3": sz3_bytes,
        "SPERR": lambda x, e: imagecodecs.sperr_encode(x, level=e, mode="pwe"),
        "ZFP": lambda x, e: imagecodecs.zfp_encode(x, level=e, mode="fixed_accuracy"),
    }
    turned = [np.ascontiguousarray(values.transpose(order)) for order in ORDERS]
    return {
        name: values.nbytes / min(len(pack(x, bound)) for x in turned)
        for name, pack in peers.items()
    }


def _checked_size(path, values, bound):
    """Every byte of the store, which is then removed."""
    assert np.abs(streampca().open(path).values.astype(float) - values).max() <= bound
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    shutil.rmtree(path)
    return size


def our_ratio(bench, values, bound, split):
    streampca().compress(values, path := bench.folder / "ratio.zarr", max_error=bound, **split)
    return values.nbytes / _checked_size(path, values, bound)


SHARES = 0.01, 0.001, 0.0001


def cases(bench):
    """Spectra and fields, each with how it splits into samples."""
    given, by_time = bench.arguments, {"sample_dims": 0}
    spectra = {
        "indian_pines": inputs.indian_pines(),
        **{Path(p).stem: np.load(p) for p in given.spectra},
    }
    fields = {"A1B_north_america": inputs.north_america(), "smooth maps": inputs.smooth_maps()}
    fields |= {Path(p).name: inputs.field(*p.split(":")) for p in given.fields}
    for kind, found, split in ("spectra", spectra, {}), ("fields", fields, by_time):
        yield kind, {name: x.astype(np.float32) for name, x in found.items()}, split


def grown_size(bench, values, bound):
    """Of a store that began with a 21st of the values, and got the rest in 20 appends."""
    import xarray as xr

    path = bench.folder / "grown.zarr"
    for part in np.array_split(values, 21):
        data = xr.DataArray(part, dims=("time", "y", "x"))
        streampca().compress(data, path, max_error=bound, sample_dims="time", append_dim="time")
    return _checked_size(path, values, bound)


def ratios(bench):
    import numcodecs

    given, curves = bench.arguments, {}
    for kind, found, split in cases(bench):
        gains, growths = [], []
        for (name, values), share in itertools.product(found.items(), SHARES):
            bound = share * float(np.ptp(values))
            ours, theirs = our_ratio(bench, values, bound, split), peer_ratios(values, bound)
            curves.setdefault(name, []).append({"streampca": ours, **theirs})
            gains.append(ours / max(theirs.values()))
            cells = [f"{who} {ratio:.1f}" for who, ratio in curves[name][-1].items()]
            if kind == "fields" and len(values) > 20:
                growths.append(grown_size(bench, values, bound) * ours / values.nbytes)
                cells.append(f"after 20 appends {growths[-1]:.2f} times the size")
            row(name, f"{share:.2%}", *cells)
        mean = np.exp(np.log(gains).mean())
        bench.target(f"{kind}: ratio over the best peer's, geometric mean", mean, "≥", 1.25)
        bench.target(f"{kind}: the worst case", min(gains), "≥", 0.95)
    bench.target("size after 20 appends: the worst case", max(growths), "≤", 1.5)
    pines = inputs.indian_pines().astype(np.uint16)
    sizes = (
        len(
            numcodecs.Blosc("zstd", 9, shuffle).encode(np.ascontiguousarray(pines.transpose(order)))
        )
        for order in ORDERS
        for shuffle in (1, 2)
    )
    blosc, ours = pines.nbytes / min(sizes), our_ratio(bench, pines, 0, {})
    row("indian_pines", "lossless", f"streampca {ours:.2f}", f"Blosc zstd 9 {blosc:.2f}")
    bench.target("lossless: ratio over Blosc's", ours / blosc, "≥", 1.25)
    if given.plot:
        draw(curves, SHARES, given.plot)


def draw(curves, shares, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.6 * len(curves), 3), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (name, points) in zip(panels, curves.items()):
        for who in points[0]:
            axes.loglog(
                [100 * s for s in shares],
                [32 / point[who] for point in points],
                "o-",
                markersize=3,
                label=who,
            )
        axes.set_title(name, fontsize=10)
        axes.set(xlabel="bound, % of the range")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
    panels[0].set_ylabel("bits per value")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def _sz3_chunk(path, folder, rows, bound):
    from pysz import sz

    values, file = np.load(path, mmap_mode="r")[rows], folder / str(rows.start)
    if bound is None:
        sz.decompress(np.fromfile(file, np.uint8), np.float32, values.shape)
    else:
        sz3_bytes(values, bound).tofile(file)


def sz3(path, folder, bound):
    """Compresses or, without a bound, decompresses. Processes, since pysz holds the GIL."""
    from multiprocessing import get_context

    import pysz  # noqa: F401

    folder.mkdir(exist_ok=True)
    pool, values = get_context("fork").Pool(), np.load(path, mmap_mode="r")
    step = 2**22 // values[0].size
    tasks = [(path, folder, slice(at, at + step), bound) for at in range(0, len(values), step)]
    return lambda: len(pool.starmap(_sz3_chunk, tasks, 1))


def compress(path, target, bound):
    spca = streampca()
    return lambda: spca.compress(path, target, max_error=bound, overwrite=True).ratio


def decompress(path):
    values = streampca().open(path).data
    corners = values.map_blocks(
        lambda x: np.array(x.flat[0], ndmin=x.ndim), chunks=(1,) * values.ndim, dtype="f4"
    )
    return lambda: len(corners.compute())


def speed(bench):
    ours, theirs = bench.folder / "ours.zarr", bench.folder / "sz3"
    for path in inputs.mirrored_pines(bench.folder), inputs.npy(bench.folder, 500_000, 256):
        for share in SHARES if bench.wants(path.stem) else ():
            case, bound = f"{path.stem} at {share:.2%}", share * float(np.ptp(np.load(path)))
            packing = (
                bench.time(compress, path, ours, bound, repeat=2),
                bench.time(sz3, path, theirs, bound, repeat=2),
            )
            unpacking = (
                bench.time(decompress, ours, repeat=3),
                bench.time(sz3, path, theirs, None, repeat=3),
            )
            ratio = path.stat().st_size / sum(file.stat().st_size for file in theirs.iterdir())
            row(case, "ratio", f"streampca {packing[0].value:.1f}", f"SZ3 {ratio:.1f}")
            for name, (mine, peer) in ("compress", packing), ("decompress", unpacking):
                row(case, name, f"streampca {mine}", f"SZ3 {peer.seconds:.2f} s")
                bench.target(f"{case}: {name} over SZ3", mine.seconds / peer.seconds, "≤", 1.5)
        for folder in ours, theirs:
            shutil.rmtree(folder, ignore_errors=True)
        bench.done_with(path)
    _beside_sperr(bench)


def _small(who, values, bound, split, scratch):
    import imagecodecs

    spca, target = streampca(), scratch / "out.zarr"
    if who == "streampca":
        return lambda: spca.compress(values, target, max_error=bound, **split).ratio
    return lambda: (
        len(imagecodecs.sperr_encode(values, level=bound, mode="pwe")),
        spca.write(values, target),
    )


def _first_use(scratch):
    """Seconds that the first compression and its reading take more than the second."""
    os.environ["NUMBA_CACHE_DIR"] = str(scratch / "empty")
    spca, values = streampca(), inputs.north_america()

    def once():
        began = time.perf_counter()
        spca.compress(values, scratch / "a.zarr", max_error=0.5, sample_dims=0, overwrite=True)
        spca.open(scratch / "a.zarr").compute()
        return time.perf_counter() - began

    return lambda: once() - once()


def _beside_sperr(bench):
    for _, found, split in cases(bench):
        for (name, values), share in itertools.product(found.items(), SHARES):
            if values.nbytes >= 5e6 and bench.wants(name):
                given = values, share * float(np.ptp(values)), split, bench.scratch
                ours, peer = (
                    bench.time(_small, x, *given, repeat=3).seconds for x in ("streampca", "SPERR")
                )
                row(
                    name,
                    f"{share:.2%}",
                    f"streampca {ours:.2f} s",
                    f"SPERR and a plain write {peer:.2f} s",
                )
                bench.target(f"{name} at {share:.2%}: time over those", ours / peer, "≤", 1)
    bench.target("seconds to compile", bench.time(_first_use, bench.scratch).value, "≤", 15)
