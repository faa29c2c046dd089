"""Each field's own format on 1 GB: a fit from it and a write to it, beside its own library."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.harness import GB, row, streampca

PLACE = {"crs": "EPSG:32616", "transform": (20, 0, 5e5, 0, -20, 4e6)}
TILED = {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 3, "interleave": "band"}


def write_raster(path, values):
    import rasterio

    options = {**TILED, "num_threads": "all_cpus"} if path.suffix == ".tif" else {"driver": "ENVI"}
    count, height, width = values.shape
    place = {**PLACE, "transform": rasterio.Affine(*PLACE["transform"])}
    sizes = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", **sizes, **place, **options) as file:
        file.write(values)


def read_raster(path):
    import rasterio

    with rasterio.open(path, num_threads="all_cpus") as file:
        return file.read()


def write_stack(path, values):
    import tifffile

    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "TYX"})


def read_stack(path):
    import tifffile

    return tifffile.imread(path)


def write_nifti(path, values):
    import nibabel

    nibabel.Nifti1Image(values, np.eye(4)).to_filename(path)


def read_nifti(path):
    import nibabel

    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def write_cells(path, values):
    import anndata

    anndata.AnnData(values).write_h5ad(path)


def read_cells(path):
    import anndata

    return anndata.read_h5ad(path).X


def write_old_matlab(path, values):
    import scipy.io

    scipy.io.savemat(path, {"x": values})


def read_old_matlab(path):
    import scipy.io

    return scipy.io.loadmat(path)["x"]


def write_matlab(path, values):
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"] = values.T
        file["x"].attrs["MATLAB_class"] = np.bytes_("single")


def read_matlab(path):
    import h5py

    with h5py.File(path) as file:
        return file["x"][:]


def write_grib(path, values):
    import eccodes

    grid = {"Ni": values.shape[2], "Nj": values.shape[1], "bitsPerValue": 16}
    grid |= {"latitudeOfFirstGridPoint": (grid["Nj"] - 1) * 10**5, "jDirectionIncrement": 10**5}
    grid |= {"longitudeOfLastGridPoint": (grid["Ni"] - 1) * 10**5, "iDirectionIncrement": 10**5}
    with open(path, "wb") as file:
        for hour, field in enumerate(values):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set_key_vals(message, {**grid, "step": hour})
            eccodes.codes_set_values(message, field.ravel().astype(float))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


def read_grib(path):
    import xarray as xr

    return xr.open_dataarray(path, engine="cfgrib", indexpath="", decode_timedelta=True).values


def write_csv(path, values):
    import pyarrow as pa
    import pyarrow.csv

    pyarrow.csv.write_csv(pa.table({str(i): x for i, x in enumerate(values.T)}), path)


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    samples: tuple[int, ...]
    write: Callable
    read: Callable | None
    """None for a format whose reading another suite measures."""
    writes: bool = True


SCENE, MOVIE, BRAIN, TABLE = (256, 1000, 1000), (1000, 500, 512), (100, 100, 100, 256), (10**6, 256)
CASES = [
    Case("scene.tif", SCENE, (1, 2), write_raster, read_raster),
    Case("scene.img", SCENE, (1, 2), write_raster, read_raster),
    Case("movie.tif", MOVIE, (0,), write_stack, read_stack),
    Case("brain.nii", BRAIN, (0, 1, 2), write_nifti, read_nifti),
    Case("brain.nii.gz", BRAIN, (0, 1, 2), write_nifti, read_nifti),
    Case("cells.h5ad", TABLE, (0,), write_cells, read_cells, writes=False),
    Case("new.mat", TABLE, (0,), write_matlab, read_matlab, writes=False),
    Case("old.mat", TABLE, (0,), write_old_matlab, read_old_matlab, writes=False),
    Case("weather.grib", MOVIE, (0,), write_grib, read_grib, writes=False),
    Case("table.csv", (400_000, 256), (0,), write_csv, None),
]


def _values(case):
    n = int(np.prod([case.shape[axis] for axis in case.samples]))
    values = inputs.rows(0, n, int(np.prod(case.shape)) // n)
    return np.ascontiguousarray(values.T if case.samples[0] else values).reshape(case.shape)


def library_write(case, source, target):
    values = np.load(source)
    case.write(target.with_name(f"warm-{target.name}"), values[:4].copy())

    def timed():
        case.write(target, values)
        with open(target, "rb") as file:
            os.fsync(file.fileno())

    return timed


def library_read(case, path):
    case.read(path.with_name(f"warm-{path.name}"))
    return lambda: case.read(path).shape


def fit(case, path, warm=None):
    spca = streampca()
    if warm:
        spca.open(warm)
    return lambda: spca.fit(path, 8, sample_dims=case.samples).explained_variance.values


def write(case, source, target):
    spca, dims = streampca(), {SCENE: ("band", "y", "x"), MOVIE: ("time", "y", "x")}
    data = spca.open(source)
    data = data.rename(dict(zip(data.dims, dims.get(case.shape, data.dims), strict=True)))
    spca.write(data[:4], target, overwrite=True)
    return lambda: spca.write(data, target, overwrite=True)


def _compare(bench, name, ours, library, plain):
    row(
        name, f"streampca {ours}", f"library {library.seconds:.2f} s", f".npy {plain.seconds:.2f} s"
    )
    bench.target(f"{name}: over both", ours.seconds / (library.seconds + plain.seconds), "≤", 1.3)
    bench.target(f"{name}: peak GB", ours.peak / GB, "≤", 1)


def own_formats(bench):
    for case in (each for each in CASES if bench.wants(each.name)):
        (folder := bench.folder / "fields").mkdir(exist_ok=True)
        source, theirs, ours = (
            folder / "values.npy",
            folder / case.name,
            folder / f"our-{case.name}",
        )
        np.save(source, _values(case))
        os.sync()
        library = bench.time(library_write, case, source, theirs)
        if case.writes:
            found, plain = (bench.time(write, case, source, x) for x in (ours, folder / "our.npy"))
            _compare(bench, f"write {case.name}", found, library, plain)
        if case.read:
            library, plain = bench.time(library_read, case, theirs), bench.time(fit, case, source)
            found = bench.time(fit, case, theirs, folder / f"warm-{case.name}")
            assert np.allclose(found.value, plain.value, rtol=1e-3)
            _compare(bench, f"fit {case.name}", found, library, plain)
        for path in folder.iterdir():
            path.unlink()
