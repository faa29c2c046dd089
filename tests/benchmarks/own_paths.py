"""Where streampca reads or writes a format's bytes itself, it must beat the format's library."""

import math

import numpy as np

from tests.benchmarks import inputs, peers
from tests.benchmarks.harness import row, streampca, warm


def _through_zarr():
    from streampca.io.readers.zarr_arrays import ZarrArray

    ZarrArray._decoders = None


def _through_h5py():
    from streampca.io.readers import hdf5_regions

    hdf5_regions._SMALL_READ = math.inf


def _through_netcdf():
    from streampca.io.readers import netcdf

    netcdf.Stored.in_hdf5 = property(lambda _: False, lambda *_: None)


def _into_zarr():
    import zarr

    from streampca.io.writers.zarr import ChunkedArray

    def store(self, _number, box, block):
        zarr.open_array(self.location.store(), mode="r+")[box] = block

    ChunkedArray.store = store


def fit(path, switch):
    import streampca.io.readers.hdf5  # noqa: F401

    if switch:
        switch()
    return peers.ours(path, 16)


def write(path, switch, scratch):
    spca = streampca()
    if switch:
        switch()
    return lambda: spca.write(path, scratch / "out.zarr")


def _hdf5(plain, name, **layout):
    import h5py

    def make(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.load(plain, mmap_mode="r"), **layout)

    return inputs.made(plain.with_name(name), 1.1e9, make)


def _netcdf(plain, name, **encoding):
    import xarray as xr

    def make(path):
        values = xr.DataArray(np.load(plain, mmap_mode="r"), dims=("sample", "feature"), name="x")
        values.to_netcdf(path, encoding={"x": encoding})

    return inputs.made(plain.with_name(name), 1.1e9, make)


def against_libraries(bench):
    """A path earns its place by the case in which it gains most."""
    plain = inputs.npy(bench.folder, 1_000_000, 256)
    deflated = {"chunks": (4096, 256), "compression": 1, "shuffle": True}
    packed = {"chunksizes": (4096, 256), "zlib": True, "complevel": 1}
    paths = {
        "decoding zarr": [(inputs.as_zarr(plain, (n, 256)), _through_zarr) for n in (2**14, 100)],
        "inflating HDF5": [
            (_hdf5(plain, "deflated.h5", **deflated), _through_h5py),
            (_netcdf(plain, "deflated.nc", **packed), _through_netcdf),
        ],
        "encoding zarr": [(plain, _into_zarr)],
    }
    for name, cases in paths.items():
        contestant, *more = (write, bench.scratch) if name.startswith("encoding") else (fit,)
        gains = []
        for path, switch in cases:
            warm(path)
            ours, library = (
                bench.time(contestant, path, x, *more, repeat=3) for x in (None, switch)
            )
            row(name, path.name, f"streampca {ours}", f"through the library {library}")
            gains.append(library.seconds / ours.seconds)
        bench.target(f"{name}: gain over the library", max(gains), "≥", 1.3)
    bench.done_with(*(path for cases in paths.values() for path, _ in cases))
