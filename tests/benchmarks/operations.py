"""Every operation on awkward inputs, beside its baseline."""

import shutil

import dask.array as da
import numpy as np

from tests.benchmarks import baselines, inputs
from tests.benchmarks.harness import GB, row, streampca, warm

BASELINES = {
    "fit": "read syrk eigh",
    "transform": "read project write",
    "inverse": "restore write",
    "denoise": "read project restore write",
    "smooth": "read project filter restore write",
    "outliers": "read project restore write-two",
    # The components are solved for once in each of five folds, and once for all samples.
    "regress": "read double syrk eigh eigh eigh eigh eigh eigh",
    "compress": "read syrk project restore pack",
    "decompress": "unpack restore write",
}


def _cube(folder):
    def make(path):
        values = np.load(inputs.npy(folder, 1600 * 1600, 200, "uint16"), mmap_mode="r")
        np.save(path, np.ascontiguousarray(values.T).reshape(200, 1600, 1600))

    return inputs.made(folder / "bands.npy", 2e9, make)


def _netcdfs(folder):
    import netCDF4

    def make(path):
        path.mkdir()
        for number in range(2000):
            with netCDF4.Dataset(path / f"{number}.nc", "w") as file:
                file.createDimension("sample", 1000), file.createDimension("feature", 128)
                values = inputs.rows(1000 * number, 1000 * (number + 1), 128)
                file.createVariable("value", "f4", ("sample", "feature"))[:] = values

    return inputs.made(folder / "netcdfs", 1.1e9, make)


def _masked(folder):
    def make(path):
        values = np.load(inputs.npy(folder, 1440 * 1440, 128)).reshape(1440, 1440, 128)
        y, x = np.ogrid[:1440, :1440]
        values[np.sin(y / 90) * np.cos(x / 130) > 0.3] = np.nan
        np.save(path, values.reshape(-1, 128))

    return inputs.made(folder / "masked.npy", 2.2e9, make)


def _ocean(folder):
    def make(path):
        values = np.load(inputs.npy(folder, 500, 720 * 720)).reshape(500, 720, 720)
        y, x = np.ogrid[:720, :720]
        values[:, np.sin(y / 45) * np.cos(x / 65) > 0.3] = np.nan
        np.save(path, values.reshape(500, -1))

    return inputs.made(folder / "ocean.npy", 2.2e9, make)


INPUTS = {
    "uint8 images": lambda folder: inputs.npy(folder, 1_300_000, 784, "uint8"),
    "uint16 by band": _cube,
    "float64": lambda folder: inputs.npy(folder, 1_000_000, 128, "float64"),
    "3 features": lambda folder: inputs.npy(folder, 85_000_000, 3),
    "5,000 features": lambda folder: inputs.npy(folder, 50_000, 5000),
    "100 KB chunks": lambda folder: inputs.as_zarr(inputs.npy(folder, 1_000_000, 256), (100, 256)),
    "1 GB chunks": lambda folder: inputs.as_zarr(inputs.standard(folder), (1_000_000, 256)),
    "2,000 netCDF files": _netcdfs,
    "masked samples": _masked,
    "masked wide field": _ocean,
}
# These baselines go through the transpose. `regress` needs a covariance, which wide data has not.
WIDE_BASELINES = {name: steps for name, steps in BASELINES.items() if name != "regress"} | {
    "fit": "read syrk eigh project",
    "transform": "read project",
    "smooth": BASELINES["denoise"],
}


def prepare(operation, path, scratch, split):
    """What is no part of the time: the targets of a regression, and loading compiled code."""
    spca = streampca()
    if operation == "regress":
        shape = (1600, 1600) if split else (spca.plan(path, 1).n_samples,)
        y = da.random.default_rng(0).standard_normal(shape, chunks=2**20)
        spca.write(y, scratch / "y.npy")
    if operation in ("compress", "decompress", "slice"):
        spca.compress(inputs.rows(0, 2000, 64), scratch / "first.zarr", max_error=1)
    if operation == "smooth":
        import streampca.kernels.smoothing_loops as _  # noqa: F401


def python(operation, path, kept, scratch, split):
    """`kept` holds what earlier operations made for later ones."""
    spca, out, y, small = streampca(), scratch / "out.zarr", scratch / "y.npy", kept / "small.zarr"
    import streampca.io.readers.netcdf as _  # noqa: F401

    prepare(operation, path, scratch, split)
    made = {"fit": kept / "model.zarr", "transform": kept / "scores.zarr", "compress": small}
    shutil.rmtree(made.get(operation, out), ignore_errors=True)
    model = None if operation == "fit" else spca.load(made["fit"])
    k = 2 if "x3-" in path.name else 16
    calls = {
        "fit": lambda: spca.fit(path, k, **split).save(made["fit"]),
        "transform": lambda: spca.write(model.transform(path), made["transform"]),
        "inverse": lambda: spca.write(model.inverse_transform(made["transform"]), out),
        "denoise": lambda: spca.write(model.denoise(path), out),
        "smooth": lambda: spca.write(model.denoise(path, smooth=model.space.sample_dims), out),
        "outliers": lambda: spca.write(model.outliers(path), out),
        "regress": lambda: spca.regress(path, y, n_components=k, **split).n_components,
        "compress": lambda: spca.compress(path, small, max_error=0.1, **split).ratio,
        "decompress": lambda: spca.write(spca.open(small), out),
        "slice": lambda: (
            spca.open(small)[{model.space.sample_dims[0]: slice(100, 102)}].values.size
        ),
    }
    return calls[operation]


def every_input(bench):
    for name, make in INPUTS.items():
        if not bench.wants(name):
            continue
        before = set(bench.folder.iterdir())
        path, kept, wide = make(bench.folder), bench.folder / "kept", "wide" in name
        split = {"feature_dims": 0} if name == "uint16 by band" else {}
        k, turned = 2 if name == "3 features" else 16, wide or bool(split)
        cells, worst, peak = [], 0, 0
        for operation, steps in (WIDE_BASELINES if wide else BASELINES).items():
            warm(path)
            baseline = bench.time(baselines.baseline, steps, path, bench.scratch, k, turned)
            warm(path)
            ours = bench.time(python, operation, path, kept, bench.scratch, split)
            cells.append(
                f"{operation} {ours.seconds:.2f} s ({ours.seconds / baseline.seconds:.1f}×)"
            )
            worst, peak = max(worst, ours.seconds / baseline.seconds), max(peak, ours.peak)
        cut = bench.time(python, "slice", path, kept, bench.scratch, split)
        row(name, *cells, f"slice {cut.seconds:.2f} s", f"peak {peak / GB:.2f} GB")
        bench.target(f"{name}: the worst time over baseline", worst, "≤", 2)
        if name not in ("5,000 features", "1 GB chunks"):  # These need more than the default.
            bench.target(f"{name}: the highest peak in GB", peak / GB, "≤", 1)
        new = set(bench.folder.iterdir()) - before - {bench.scratch}
        bench.done_with(*(each for each in new if each.suffix != ".pickle"))
