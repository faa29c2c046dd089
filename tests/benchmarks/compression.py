"""Compression under an error bound, beside SZ3, SPERR and ZFP."""

import shutil
from pathlib import Path

import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.harness import GB, row, streampca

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


def our_ratio(bench, values, bound, split):
    spca, path = streampca(), bench.folder / "ratio.zarr"
    spca.compress(values, path, max_error=bound, **split)
    assert np.abs(spca.open(path).values.astype(float) - values).max() <= bound
    size = sum(f.stat().st_size for f in path.rglob("*") if f.is_file())
    shutil.rmtree(path)
    return values.nbytes / size


def ratios(bench):
    import numcodecs

    given = bench.arguments
    spectra = {
        "indian_pines": inputs.indian_pines(),
        **{Path(p).stem: np.load(p) for p in given.spectra},
    }
    fields = {"A1B_north_america": inputs.north_america()}
    fields |= {Path(p.split(":")[0]).stem: inputs.field(*p.split(":")) for p in given.fields}
    shares, curves = (0.03, 0.01, 0.003, 0.001, 0.0003) if given.plot else (0.01, 0.001), {}
    for kind, cases, split, goal in (
        ("spectra", spectra, {}, 1.6),
        ("fields", fields, {"sample_dims": 0}, 1),
    ):
        gains = []
        for name, values in cases.items():
            values = values.astype(np.float32)
            for share in shares:
                bound = share * float(np.ptp(values))
                found = {
                    "streampca": our_ratio(bench, values, bound, split),
                    **peer_ratios(values, bound),
                }
                curves.setdefault(name, []).append(found)
                if share in (0.01, 0.001):
                    row(
                        name,
                        f"{share:.1%}",
                        *(f"{who} {ratio:.1f}" for who, ratio in found.items()),
                    )
                    gains.append(found["streampca"] / max(list(found.values())[1:]))
        bench.target(
            f"{kind}: ratio over the best peer's, geometric mean",
            np.exp(np.log(gains).mean()),
            "≥",
            goal,
        )
        if kind == "spectra":
            bench.target("spectra: the worst case", min(gains), "≥", 1)
    pines = spectra["indian_pines"].astype(np.uint16)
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
        draw(curves, shares, given.plot)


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
        axes.set(title=name, xlabel="bound, % of the range")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
    panels[0].set_ylabel("bits per value")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def _sz3_chunk(path, folder, start, bound):
    from pysz import sz

    values, file = np.load(path, mmap_mode="r")[start : start + 16_384], folder / str(start)
    if bound is None:
        sz.decompress(np.fromfile(file, np.uint8), np.float32, values.shape)
    else:
        sz3_bytes(values, bound).tofile(file)


def sz3(path, folder, bound):
    """Compresses or, without a bound, decompresses. Processes, since pysz holds the GIL."""
    from multiprocessing import get_context

    import pysz  # noqa: F401

    folder.mkdir(exist_ok=True)
    pool = get_context("fork").Pool()
    tasks = [
        (path, folder, start, bound)
        for start in range(0, len(np.load(path, mmap_mode="r")), 16_384)
    ]
    return lambda: len(pool.starmap(_sz3_chunk, tasks, 1))


def compress(path, target, bound):
    spca = streampca()
    return lambda: spca.compress(path, target, max_error=bound, overwrite=True).ratio


def decompress(path):
    spca = streampca()
    return lambda: len(
        spca.open(path)
        .data.map_blocks(lambda x: x[:1, :1].copy(), chunks=(1, 1), dtype="f4")
        .compute()
    )


def speed(bench):
    path, ours, theirs = (
        inputs.standard(bench.folder),
        bench.folder / "ours.zarr",
        bench.folder / "sz3",
    )
    span = float(np.ptp(np.load(path, mmap_mode="r")))
    for share in 0.01, 0.001:
        packing = (
            bench.time(compress, path, ours, share * span),
            bench.time(sz3, path, theirs, share * span),
        )
        unpacking = (
            bench.time(decompress, ours, repeat=2),
            bench.time(sz3, path, theirs, None, repeat=2),
        )
        ratio = path.stat().st_size / sum(file.stat().st_size for file in theirs.iterdir())
        row(
            f"2 GB at {share:.1%}", "ratio", f"streampca {packing[0].value:.1f}", f"SZ3 {ratio:.1f}"
        )
        for name, (mine, peer), goal in ("compress", packing, 1.5), ("decompress", unpacking, 1):
            row(f"2 GB at {share:.1%}", name, f"streampca {mine}", f"SZ3 {peer.seconds:.2f} s")
            bench.target(
                f"{name} at {share:.1%}: time over SZ3's", mine.seconds / peer.seconds, "≤", goal
            )
            bench.target(f"{name} at {share:.1%}: peak GB", mine.peak / GB, "≤", 1)
    shutil.rmtree(ours)
    shutil.rmtree(theirs)
