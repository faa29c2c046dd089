"""Every operation on awkward inputs and through every interface, beside its floor."""

import json
import shutil
import sys

import dask.array as da
import numpy as np

from tests.benchmarks import clusters, floors, inputs
from tests.benchmarks.harness import GB, row, streampca

FLOORS = {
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


INPUTS = {
    "uint8 images": lambda folder: inputs.npy(folder, 1_300_000, 784, "uint8"),
    "uint16 by band": _cube,
    "float64": lambda folder: inputs.npy(folder, 1_000_000, 128, "float64"),
    "3 features": lambda folder: inputs.npy(folder, 85_000_000, 3),
    "5,000 features": lambda folder: inputs.npy(folder, 50_000, 5000),
    "100 KB chunks": lambda folder: inputs.as_zarr(inputs.npy(folder, 1_000_000, 256), (100, 256)),
    "1 GB chunks": lambda folder: inputs.as_zarr(inputs.standard(folder), (1_000_000, 256)),
    "2,000 netCDF files": _netcdfs,
    "masked": _masked,
}


def python(operation, path, kept, scratch, split):
    """`kept` holds what earlier operations made for later ones."""
    spca, out = streampca(), scratch / "out.zarr"
    import streampca.readers.netcdf as _  # noqa: F401

    model = None if operation == "fit" else spca.load(kept / "model.zarr")
    k = 2 if "x3-" in path.name else 16
    if operation == "regress":
        count = spca.plan(path, k, **split).n_samples
        shape = (1600, 1600) if split else (count,)
        spca.write(
            da.random.default_rng(0).standard_normal(shape, chunks=2**20), y := scratch / "y.npy"
        )
    calls = {
        "fit": lambda: spca.fit(path, k, **split).save(kept / "model.zarr"),
        "transform": lambda: spca.write(model.transform(path), kept / "scores.zarr"),
        "inverse": lambda: spca.write(model.inverse_transform(kept / "scores.zarr"), out),
        "denoise": lambda: spca.write(model.denoise(path), out),
        "smooth": lambda: spca.write(model.denoise(path, smooth=model.space.sample_dims), out),
        "outliers": lambda: spca.write(model.outliers(path), out),
        "regress": lambda: spca.regress(path, y, n_components=k, **split).n_components,
        "compress": lambda: spca.compress(path, kept / "small.zarr", max_error=0.1, **split).ratio,
        "decompress": lambda: spca.write(spca.open(kept / "small.zarr"), out),
        "slice": lambda: (
            spca.open(kept / "small.zarr")
            .isel({model.space.sample_dims[0]: slice(1000, 1002)})
            .values.size
        ),
    }
    return calls[operation]


def every_input(bench):
    for name, make in INPUTS.items():
        if not bench.wants(name):
            continue
        before = set(bench.folder.iterdir())
        path, kept, by_band = make(bench.folder), bench.folder / "kept", name == "uint16 by band"
        split, k = {"feature_dims": 0} if by_band else {}, 2 if name == "3 features" else 16
        shutil.rmtree(kept, ignore_errors=True)
        cells, worst, peak = [], 0, 0
        for operation, steps in FLOORS.items():
            floor = bench.time(floors.floor, steps, path, bench.scratch, k, by_band)
            ours = bench.time(python, operation, path, kept, bench.scratch, split)
            cells.append(f"{operation} {ours.seconds:.1f} s ({ours.seconds / floor.seconds:.1f}×)")
            worst, peak = max(worst, ours.seconds / floor.seconds), max(peak, ours.peak)
        cut = bench.time(python, "slice", path, kept, bench.scratch, split)
        row(name, *cells, f"slice {cut.seconds:.2f} s", f"peak {peak / GB:.2f} GB")
        bench.target(f"{name}: the worst time over floor", worst, "≤", 2)
        if name not in ("5,000 features", "1 GB chunks"):  # These need more than the default.
            bench.target(f"{name}: the highest peak in GB", peak / GB, "≤", 1)
        bench.done_with(
            *(
                x
                for x in set(bench.folder.iterdir()) - before
                if x.suffix != ".pickle" and x != bench.scratch
            )
        )


def through(interface, operation, path, scratch):
    """Fit and one operation, from the file to a file."""
    spca, out, bound = streampca(), scratch / "out.zarr", {"max_error": 0.1}
    name = {"fit": "model", "transform": "scores", "denoise": "denoised", "compress": "compressed"}[
        operation
    ]
    job = {
        "input": str(path),
        "fit": {"n_components": 16},
        "outputs": {name: {"path": str(out), **(bound if name == "compressed" else {})}},
    }
    (scratch / "job.yaml").write_text(json.dumps(job))
    if interface == "command line":
        from streampca.cli import app

        sys.stdout = (scratch / "printed").open("w")
        more = ["--max-error", "0.1"] if operation == "compress" else ["-k", "16"]
        return lambda: app([operation, str(path), str(out), *more], standalone_mode=False)
    if interface == "estimator":
        model, values = spca.PCA(16), spca.open(path).data
        steps = {
            "fit": lambda: model.fit(values) and None,
            "transform": lambda: spca.write(model.fit_transform(values), out),
            "denoise": lambda: spca.write(
                model.inverse_transform(model.fit_transform(values)), out
            ),
        }
        return steps[operation]
    if interface == "Python":
        steps = {
            "fit": lambda: spca.fit(path, 16).save(out),
            "transform": lambda: spca.write(spca.fit(path, 16).transform(path), out),
            "denoise": lambda: spca.write(spca.denoise(path, 16), out),
            "compress": lambda: spca.compress(path, out, **bound).ratio,
        }
        return steps[operation]

    def timed():
        return spca.run(scratch / "job.yaml").seconds

    if interface == "cluster":
        timed.close = clusters.start(2).shutdown
    return timed


def every_interface(bench):
    path = inputs.standard(bench.folder, "zarr")
    least = {
        name: bench.time(floors.floor, FLOORS[name], path, bench.scratch).seconds
        for name in ("fit", "transform", "denoise", "compress")
    }
    for operation, floor in least.items():
        floor += least["fit"] if operation in ("transform", "denoise") else 0
        names = [
            "Python",
            "command line",
            "YAML",
            "cluster",
            *["estimator"] * (operation != "compress"),
        ]
        times = {
            name: bench.time(through, name, operation, path, bench.scratch).seconds
            for name in names
        }
        row(
            operation,
            f"floor {floor:.1f} s",
            *(f"{name} {seconds:.1f} s" for name, seconds in times.items()),
        )
        bench.target(
            f"{operation}: the slowest interface over floor", max(times.values()) / floor, "≤", 2
        )
