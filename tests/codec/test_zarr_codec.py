"""`Codec` under plain zarr and xarray, and its decoder under chunks that no encoder wrote."""

import subprocess
import sys
import tracemalloc
from collections import Counter

import google_crc32c
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from streampca.codec.fields import Damage
from tests.codec.test_bound import size, within
from tests.support import ROOT, field, low_rank, refused

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Consolidated")]


def encoding(**more):
    return {"sst": {"serializer": spca.Codec(max_error=0.05), "compressors": None, **more}}


def test_xarray_reads_a_store_without_importing_streampca_first():
    spca.compress(field(), "small.zarr", max_error=0.05, sample_dims="time")
    code = "import xarray as xr; xr.open_zarr('small.zarr').sst.to_netcdf('plain.nc')"
    subprocess.run([sys.executable, "-W", "error:Failed to open Zarr", "-c", code], check=True)
    back = xr.load_dataarray("plain.nc")
    xr.testing.assert_equal(back.copy(data=field().values), field())
    assert within(back.values, field().values, 0.05) > 0.04


@pytest.mark.parametrize("layout", [{}, {"chunks": (5, 4, 9), "shards": (20, 8, 9)}], ids=str)
def test_xarray_writes_appends_and_rewrites_regions(layout):
    data = field().to_dataset()
    data.isel(time=slice(7)).to_zarr("own.zarr", encoding=encoding(**layout))
    for start in range(7, 36, 4):
        data.isel(time=slice(start, start + 4)).to_zarr("own.zarr", append_dim="time")
    data["sst"][9:14] += 3
    data.isel(time=slice(9, 14)).drop_vars(["lat", "lon"]).to_zarr("own.zarr", region="auto")
    for opened in xr.open_zarr("own.zarr"), xr.open_dataset("own.zarr", engine="streampca"):
        within(opened.sst.values, data.sst.values, 0.05)


def test_on_a_cluster(cluster, here):
    with Client(cluster.address):
        field().chunk(time=12).to_dataset().to_zarr(here / "own.zarr", encoding=encoding())
        within(xr.open_zarr(here / "own.zarr").sst.values, field().values, 0.05)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_the_bound_holds_after_any_writes(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers([9, 17, 17], [30, 25, 25]).tolist()[: rng.integers(1, 4)])
    dtype, bound = rng.choice(["f4", "f8", "i2"]), rng.choice([0, 0.3, 4])
    chunks = tuple(int(rng.choice([n, n + 3, 8])) for n in shape)
    options = {"chunks": chunks, "serializer": spca.Codec(bound), "compressors": None}
    options["shards"] = tuple(2 * n for n in chunks) if seed % 3 == 0 else None
    array = zarr.create_array({}, shape=shape, dtype=dtype, fill_value=0, **options)
    values, start = np.zeros(shape, dtype), 0
    pattern = rng.normal(0, 9, shape[1:]).cumsum(0) if shape[1:] else 9
    for _ in range(12):
        box = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False).tolist())) for n in shape)
        if start < shape[0] and rng.random() < 0.7:
            box = (slice(start, start := start + int(rng.integers(1, 6))),)
        new = (pattern + rng.normal(0, 3, shape)).clip(0, 30).astype(dtype)
        array[box] = values[box] = new[box]
    within(back := array[:], values, bound)
    assert (back[values == 0] == 0).all()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_feature_axes_are_chosen_from_the_chunk(order):
    values = low_rank(40 * 40, 30, noise=0.01).reshape(40, 40, 30).transpose(order)
    for name, axes in ("chosen", None), ("right", order.index(2)), ("wrong", 2 - order.index(2)):
        options = {"serializer": spca.Codec(0.05, axes), "compressors": None}
        zarr.create_array(name, data=values, chunks=values.shape, **options)
    assert size("chosen") == size("right") < size("wrong") / 2


def test_what_is_overwritten_takes_no_room():
    values = field().values
    array = zarr.create_array("a.zarr", data=values, serializer=spca.Codec(0.05), compressors=None)
    once = size("a.zarr")
    for _ in range(20):
        array[3], array[4:6, 2] = values[3], 7
    assert size("a.zarr") < 1.3 * once
    assert array[4, 2, 0] == 7 and np.array_equal(array.oindex[[1, 8]], array[1:9:7], True)


def test_a_fill_value_that_xarray_puts_in_comes_back_as_a_gap():
    data = field().fillna(280)
    data[3, 3, 3] = np.nan
    data.to_dataset().to_zarr("own.zarr", encoding=encoding(_FillValue=-9999.0))
    within(xr.open_zarr("own.zarr").sst.values, data.values, 0.05)


def test_what_could_break_the_bound_is_refused():
    with refused("compressors=None"):
        zarr.create_array({}, data=np.eye(4), serializer=spca.Codec(0.1))
    array = zarr.create_array({}, data=np.eye(4), serializer=spca.Codec(0.1), compressors=None)
    with refused("whole boxes"):
        array[::2] = 1
    with refused("real numbers"):
        zarr.create_array({}, data=np.eye(4) * 1j, serializer=spca.Codec(0.1), compressors=None)
    with refused("2 bounds"):
        zarr.create_array({}, data=np.eye(4), serializer=spca.Codec([1, 2]), compressors=None)
    for bound in "1%", -1, np.nan, None:
        with refused("give a number"):
            spca.Codec(max_error=bound)


def test_altered_chunks_with_valid_checksums_give_an_error_or_values():
    rng, outcomes = np.random.default_rng(0), Counter()
    store = ROOT / "tests/stores/format-2/bounded.zarr"
    tracemalloc.start()
    for name, array in sorted(zarr.open_group(store, mode="r").arrays()):
        original = (store / name / "c" / "/".join("0" * array.ndim)).read_bytes()[:-4]
        for _ in range(250 if isinstance(array.serializer, spca.Codec) else 0):
            content = bytearray(original)
            for _ in range(rng.integers(1, 4)):  # Most of what is not entropy coded comes first.
                at = int(len(content) * rng.random() ** 4)
                content[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.bytes(1)
            content += google_crc32c.value(bytes(content)).to_bytes(4, "little")
            try:
                found = spca.Codec.decode_chunk(
                    bytes(content), array.chunks, array.dtype, 0, array.shape
                )
                outcomes["values"] += found.dtype == array.dtype
            except (Damage, spca.StreamPCAError):
                outcomes["errors"] += 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert outcomes["errors"] > 3 * outcomes["values"] > 0 and peak < 200e6
