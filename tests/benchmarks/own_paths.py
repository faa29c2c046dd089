"""Where streampca reads or writes a format's bytes itself, it must beat the format's library."""

import math

import numpy as np

from tests.benchmarks import inputs, peers
from tests.benchmarks.harness import row, streampca, warm
from tests.benchmarks.operations import INPUTS


def _through_zarr():
    from streampca.storage.zarr_arrays import ZarrArray

    ZarrArray._decoders = None


def _through_h5py():
    from streampca.readers import hdf5_regions

    hdf5_regions._SMALL_READ = math.inf


def _through_netcdf():
    from streampca.readers import netcdf

    netcdf.Stored.in_hdf5 = property(lambda _: False, lambda *_: None)


def _into_zarr():
    import zarr

    from streampca.storage.zarr_writing import ChunkedArray

    def store(self, _number, box, block):
        zarr.open_array(self.location.store(), mode="r+")[box] = block

    ChunkedArray.store = store


def fit(path, switch):
    import streampca.readers.hdf5  # noqa: F401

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


def against_libraries(bench):
    plain = inputs.npy(bench.folder, 1_000_000, 256)
    deflated = {"chunks": (4096, 256), "compression": 1, "shuffle": True}
    cases = {
        "zarr in 16 MB chunks": (inputs.as_zarr(plain, (2**14, 256)), _through_zarr),
        "zarr in 100 KB chunks": (inputs.as_zarr(plain, (100, 256)), _through_zarr),
        "contiguous HDF5": (_hdf5(plain, "plain.h5"), _through_h5py),
        "deflated HDF5": (_hdf5(plain, "deflated.h5", **deflated), _through_h5py),
        "2,000 netCDF files": (INPUTS["2,000 netCDF files"](bench.folder), _through_netcdf),
    }
    runs = {f"fit {name}": (fit, path, switch) for name, (path, switch) in cases.items()}
    runs["write zarr"] = (write, plain, _into_zarr, bench.scratch)
    for name, (contestant, path, switch, *more) in runs.items():
        warm(path)
        ours, library = (bench.time(contestant, path, x, *more, repeat=3) for x in (None, switch))
        row(name, f"streampca {ours}", f"through the library {library}")
        bench.target(f"{name}: gain over the library", library.seconds / ours.seconds, "≥", 1.3)
    bench.done_with(plain, *(path for path, _ in cases.values()))
