"""netCDF, HDF5, GeoTIFF and .npy from a URL, without fetching all of the file."""

import gc

import h5py
import numpy as np
import pytest
import s3fs
import tifffile
import xarray as xr

import streampca as spca
from tests.support import close, low_rank, refused

VALUES = low_rank(120, 90 * 100).reshape(120, 90, 100).astype("f4")
DATA = xr.Dataset(
    {"a": (("time", "y", "x"), VALUES, {"units": "K"}), "b": (("time", "y"), VALUES[..., 0])},
    {
        "time": xr.date_range("2000", periods=120),
        "name": ("y", [f"r{i}" for i in range(90)]),
        "z": 2.0,
    },
)


def in_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=VALUES, **options)


WRITERS = {
    "plain.nc": DATA.to_netcdf,
    "packed.nc": lambda p: DATA.to_netcdf(
        p, encoding={"a": {"zlib": True, "chunksizes": (4, 90, 100)}}
    ),
    "classic.nc": lambda p: DATA.to_netcdf(p, format="NETCDF3_CLASSIC"),
    "records.nc": lambda p: DATA.to_netcdf(p, format="NETCDF3_64BIT", unlimited_dims=["time"]),
    "plain.h5": in_hdf5,
    "packed.h5": lambda p: in_hdf5(p, chunks=(4, 90, 100), compression="gzip"),
    "x.npy": lambda p: np.save(p, VALUES),
    "map.tif": lambda p: spca.write(xr.DataArray(VALUES, dims=("band", "y", "x")), p),
    "stack.tif": lambda p: tifffile.imwrite(p, VALUES, compression="zlib"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_slice_fetches_little_and_equals_the_local_file(here, s3, monkeypatch, name):
    (bucket, options), fetched, fetch = s3, [], s3fs.S3FileSystem._call_s3
    WRITERS[name](name)
    (store := s3fs.S3FileSystem(**options)).put(name, url := f"{bucket}/{name}")

    async def counting(system, method, *arguments, **options):
        answer = await fetch(system, method, *arguments, **options)
        fetched.append(answer["ContentLength"] if method == "get_object" else 0)
        return answer

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counting)
    variable = "a" if name.endswith(".nc") else None
    remote, local = spca.open(url, variable, storage_options=options), spca.open(name, variable)
    fetched.clear()
    few = {local.dims[0]: list(local[local.dims[0]].values[50:53])}
    close(spca.open(url, variable, select=few, storage_options=options), VALUES[50:53], 0)
    assert name == "stack.tif" or 0 < sum(fetched) < (here / name).stat().st_size / 2
    xr.testing.assert_identical(remote.compute(), local.compute())
    fits = [spca.fit(each, 2, sample_dims=0).explained_variance for each in (remote, local)]
    close(*fits, 1e-6)

    store.pipe(url, (here / name).read_bytes()[: 10**6])
    with refused(name):
        spca.open(url, variable, storage_options=options).compute()


def test_no_garbage_is_collected_while_h5py_waits_for_the_network(here, s3, monkeypatch):
    (bucket, options), collecting, fetch = s3, [], s3fs.S3File._fetch_range
    WRITERS["packed.nc"]("x.nc")
    s3fs.S3FileSystem(**options).put("x.nc", f"{bucket}/x.nc")
    monkeypatch.setattr(
        s3fs.S3File, "_fetch_range", lambda *args: collecting.append(gc.isenabled()) or fetch(*args)
    )
    spca.open(f"{bucket}/x.nc", "a", storage_options=options).compute()
    assert collecting and not any(collecting) and gc.isenabled()
