"""Each format's own library writes files over its options, and must read what streampca reads."""

import tempfile
import uuid
from decimal import Decimal
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from streampca.io.readers import hdf5_regions
from tests.support import cut_short, refused, same

pytestmark = pytest.mark.filterwarnings("ignore")
seeded = settings(max_examples=60)
seeds = given(st.integers(0, 2**32))


@pytest.fixture(scope="module")
def new_path():
    with tempfile.TemporaryDirectory() as folder:
        yield lambda suffix: f"{folder}/{uuid.uuid4().hex}{suffix}"


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self):
        return self.pick(False, True)

    def shape(self, ndim):
        return tuple(self.rng.integers(2, 14, ndim).tolist())

    def chunks(self, shape):
        return tuple(int(self.rng.integers(1, n + 1)) for n in shape)

    def values(self, shape, dtype):
        """Whole numbers from 1 to 120, which every type holds."""
        return self.rng.integers(1, 121, shape).astype(dtype)

    def part(self, shape):
        return tuple(slice(*sorted(self.rng.choice(n + 1, 2, replace=False))) for n in shape)


def agrees(dice, data, expected):
    """As a whole, and in a part that is read by itself."""
    same(data, expected)
    part = dice.part(expected.shape)
    same(data[part], expected[part])


@seeded
@seeds
def test_netcdf(new_path, seed):
    dice, path = Dice(seed), new_path(".nc")
    model = dice.pick(
        "NETCDF4",
        "NETCDF4_CLASSIC",
        "NETCDF3_CLASSIC",
        "NETCDF3_64BIT_OFFSET",
        "NETCDF3_64BIT_DATA",
    )
    extended = ("u2", "u4", "i8") if model in ("NETCDF4", "NETCDF3_64BIT_DATA") else ()
    dtype, shape = np.dtype(dice.pick("f4", "f8", "i1", "i2", "i4", *extended)), dice.shape(3)
    options = {"fill_value": dice.pick(dtype.type(7), *[None, False] * (dtype.itemsize > 1))}
    if model.startswith("NETCDF4") and dice.maybe():
        options |= {"compression": dice.pick(None, "zlib"), "chunksizes": dice.chunks(shape)}
        options |= {"shuffle": dice.maybe(), "fletcher32": dice.maybe()}
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.mode = "forecast"
        for dim, size in zip(("t", "y", "x"), (dice.pick(None, shape[0]), *shape[1:])):
            file.createDimension(dim, size)
        file.createVariable("y", "f4", "y")[:] = dice.values(shape[1], "f4").cumsum()
        if dice.maybe():
            file.createVariable("flag", "i1", "t")[: shape[0]] = 1
        stored = file.createVariable("v", dtype, ("t", "y", "x"), **options)
        stored[:] = np.ma.masked_array(dice.values(shape, dtype), dice.rng.random(shape) < 0.1)
        real = dice.pick(np.float32, np.float64)
        attrs = dice.pick({}, {"scale_factor": real(dice.pick(0.25, -0.5)), "add_offset": real(3)})
        attrs |= dice.pick({}, {"missing_value": np.array(dice.pick([9], [9, 11]), dtype)})
        low, high = np.array([5, 110], dtype)
        attrs |= dice.pick(
            {}, {"valid_range": [low, high]}, {"valid_min": low}, {"valid_max": high}
        )
        stored.setncatts(attrs)
    data = spca.open(path, "v")
    with netCDF4.Dataset(path) as file:
        agrees(dice, data, file["v"][:])
        same(data.y, file["y"][:])
    cut_short(path, 5)
    with refused(Path(path).name):
        spca.open(path, "v").compute()


@seeded
@seeds
def test_hdf5(new_path, seed):
    dice, path = Dice(seed), new_path(".h5")
    dtype, shape = dice.pick("<f4", ">f8", "f2", "u1", ">i2", "i8", "?"), dice.shape(3)
    filters = dice.pick({}, {"compression": "gzip"}, {"compression": "lzf"}, hdf5plugin.Zstd())
    layout = {"chunks": dice.chunks(shape), "shuffle": dice.maybe(), **filters}
    block = dice.pick(0, 512)
    with h5py.File(path, "w", userblock_size=block, libver=dice.pick(None, "latest")) as file:
        stored = file.create_dataset("raw/x", shape, dtype, fillvalue=1, **dice.pick({}, layout))
        written = dice.pick(dice.part(shape), ...)
        stored[written] = dice.values(shape, dtype)[written]
        file["raw/axis"] = dice.values(shape[2], "f8").cumsum()
        file["raw/axis"].attrs["units"] = np.bytes_("eV")
        file["raw/axis"].make_scale()
        stored.dims[2].attach_scale(file["raw/axis"])
        file["hard"], file["soft/x"] = stored, h5py.SoftLink("/raw/x")
    with h5py.File(outer := new_path(".h5"), "w") as file:
        file["linked"] = h5py.ExternalLink(Path(path).name, "raw/x")
        virtual = h5py.VirtualLayout(shape, dtype)
        virtual[:] = h5py.VirtualSource(Path(path).name, "raw/x", shape)
        file.create_virtual_dataset("virtual", virtual)
    names = [(path, x) for x in (None, "raw/x", "/hard", "soft/x")]
    where, name = dice.pick(*names, (outer, "linked"), (outer, "virtual"))
    with h5py.File(path) as file:
        expected, axis = file["raw/x"][:], file["raw/axis"][:]
    with pytest.MonkeyPatch.context() as patch:  # So that small files take the fast paths too.
        patch.setattr(hdf5_regions, "_SMALL_READ", 0)
        patch.setattr(hdf5_regions, "_SMALL_CHUNK", 0)
        agrees(dice, data := spca.open(where, name), expected)
    if name != "virtual":
        same(data["raw/axis"], axis)
        assert data["raw/axis"].units == "eV"


@seeded
@seeds
def test_zarr_arrays(new_path, seed):
    dice, path = Dice(seed), new_path(".zarr")
    dtype, shape = dice.pick("f4", ">f8", "f2", "u1", "i2", "i8"), dice.shape(dice.pick(2, 3))
    chunks, codecs = dice.chunks(shape), zarr.codecs
    if dice.maybe():
        options = {"zarr_format": 2, "order": dice.pick("C", "F")}
        options["compressors"] = dice.pick(
            None, *({"id": x} for x in ("zstd", "blosc", "zlib", "lz4"))
        )
        options["chunk_key_encoding"] = {"name": "v2", "separator": dice.pick(".", "/")}
    else:
        chains = [codecs.ZstdCodec(checksum=True)], [codecs.GzipCodec(), codecs.Crc32cCodec()]
        options = {"compressors": dice.pick(None, "auto", codecs.BloscCodec(), *chains)}
        options["serializer"] = codecs.BytesCodec(endian=dice.pick("little", "big"))
        options["shards"] = dice.pick(None, None, tuple(2 * n for n in chunks))
    array = zarr.create_array(
        path, shape=shape, chunks=chunks, dtype=dtype, fill_value=dice.pick(0, 3), **options
    )
    written = dice.pick(dice.part(shape), ...)
    array[written] = dice.values(shape, dtype)[written]
    agrees(dice, spca.open(path), zarr.open_array(path)[:])


@seeded
@seeds
def test_xarrays_zarr_groups(new_path, seed):
    dice, path = Dice(seed), new_path(".zarr")
    shape, group = dice.shape(2), dice.pick("", "forecast", "a/b")
    values = np.where(dice.rng.random(shape) < 0.1, np.nan, dice.values(shape, "f8"))
    dates = xr.date_range("2000", periods=shape[0], calendar=dice.pick("standard", "360_day"))
    coords = {"time": dates, "name": ("x", [f"Zürich {n}" for n in range(shape[1])])}
    packing = {"dtype": dice.pick("u2", "i2"), "scale_factor": 0.5, "add_offset": -1.0}
    encoding = dice.pick({}, {"_FillValue": -9.0}, {**packing, "_FillValue": dice.pick(0, 999)})
    xr.Dataset({"v": (("time", "x"), values)}, coords).to_zarr(
        path,
        group=group or None,
        zarr_format=dice.pick(2, 3),
        consolidated=dice.maybe(),
        encoding={"v": {**encoding, "chunks": dice.chunks(shape)}},
    )
    expected = xr.open_zarr(path, group=group or None, consolidated=False).v
    xr.testing.assert_equal(spca.open(path, f"{group}/v"), expected)


@seeded
@seeds
def test_numpy_and_scipy(new_path, seed):
    dice = Dice(seed)
    values = dice.values(dice.shape(dice.pick(2, 3)), dice.pick("f2", ">f4", "f8", "u1", "i8", "?"))
    values = dice.pick(np.ascontiguousarray, np.asfortranarray)(values)
    with open(path := new_path(".npy"), "wb") as file:
        np.lib.format.write_array(file, values, dice.pick((1, 0), (2, 0), (3, 0)))
    agrees(dice, spca.open(path), np.load(path))
    names = np.array(["a", None], object)
    dice.pick(np.savez, np.savez_compressed)(path := new_path(".npz"), x=values, names=names)
    agrees(dice, spca.open(path, dice.pick("x", None)), np.load(path)["x"])
    sparse = scipy.sparse.random_array(dice.shape(2), density=0.3, random_state=dice.rng)
    sparse = sparse.asformat(dice.pick("csr", "csc", "coo", "dia", "bsr"))
    scipy.sparse.save_npz(path := new_path(".npz"), sparse, dice.maybe())
    agrees(dice, spca.open(path), scipy.sparse.load_npz(path).toarray())


@seeded
@seeds
def test_geotiff_and_envi(new_path, seed):
    dice = Dice(seed)
    driver, dtype = dice.pick("GTiff", "GTiff", "ENVI"), dice.pick("uint8", "uint16", "float32")
    masking = dice.pick("none", "nodata", *["mask", "sidecar", "alpha"] * (driver == "GTiff"))
    count, size = 3 if masking == "alpha" else dice.pick(1, 3, 5), (20, 36)
    options = {"interleave": dice.pick("bsq", "bil", "bip")}
    if driver == "GTiff":
        options = {"interleave": dice.pick("pixel", "band"), "compress": dice.pick("none", "lzw")}
        options |= dice.pick({}, {"tiled": True, "blockxsize": 16, "blockysize": 16})
    if masking == "alpha":
        dtype, options = (
            dice.pick("uint8", "uint16"),
            options | {"photometric": "RGB", "alpha": "YES"},
        )
    values, shown = dice.values((count, *size), dtype), dice.rng.random(size) < 0.8
    place = {
        "crs": dice.pick("EPSG:32632", "EPSG:4326"),
        "transform": rasterio.Affine(0.5, 0, 9, 0, -0.5, 50),
    }
    path, total = new_path(".tif" if driver == "GTiff" else ".img"), count + (masking == "alpha")
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=masking == "mask"),
        rasterio.open(
            path, "w", driver, size[1], size[0], total, dtype=dtype,
            nodata=7 if masking == "nodata" else None, **place, **options,
        ) as file,
    ):  # fmt: skip
        file.write(values, list(range(1, count + 1)))
        if masking == "alpha":
            file.write((shown * np.iinfo(dtype).max).astype(dtype), total)
        elif masking in ("mask", "sidecar"):
            file.write_mask(shown)
        file.scales = dice.pick([1] * total, [0.5] * total, dice.rng.uniform(1, 2, total))
        file.offsets = dice.pick([0] * total, dice.rng.uniform(1, 2, total))
    with rasterio.open(path) as file:
        scales, offsets = (np.array(x)[:, None, None] for x in (file.scales, file.offsets))
        agrees(dice, data := spca.open(path), (file.read(masked=True) * scales + offsets)[:count])
        assert data.rio.crs == file.crs
        assert (data.x[3], data.y[2]) == pytest.approx(file.xy(2, 3))


def _nullable(dice, values, kind=None):
    mask = dice.rng.random(len(values)) < dice.pick(0, 0.2)
    mask[:2] = False
    return pa.array([None if absent else x for x, absent in zip(values, mask)], kind)


@seeded
@seeds
def test_parquet(new_path, seed):
    dice, n = Dice(seed), 19
    vectors = dice.values((n, 4), "f4")
    lists = (
        _nullable(dice, vectors.tolist(), dice.pick(pa.list_, pa.large_list)(pa.float32())),
        pa.array(vectors.tolist(), pa.list_(pa.float32(), 4)),
        pa.array(vectors.reshape(n, 2, 2).tolist()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(vectors.reshape(n, 2, 2)),
    )
    features = {
        "whole": _nullable(dice, dice.values(n, int).tolist(), dice.pick(pa.int8(), pa.uint64())),
        "price": _nullable(dice, [Decimal(x) / 100 for x in range(n)], pa.decimal128(9, 2)),
        "vector": dice.pick(*lists),
    }
    long_ids = (2**62 + dice.rng.permutation(n)).tolist()
    labels = {
        "id": _nullable(dice, long_ids, dice.pick(pa.int64(), pa.uint64(), pa.decimal128(20, 0))),
        "site": _nullable(dice, list("abc" * n)[:n]).dictionary_encode(),
        "when": _nullable(
            dice, pd.date_range("2020", periods=n), pa.timestamp(dice.pick("ms", "ns"))
        ),
    }
    pq.write_table(
        pa.table(features | labels),
        path := new_path(".parquet"),
        row_group_size=dice.pick(5, 100),
        write_statistics=dice.maybe(),
        compression=dice.pick("none", "zstd"),
    )
    table, data = pq.read_table(path), spca.open(path, columns=list(features), labels="id")
    rows = [
        [row["whole"], row["price"], *np.ravel(row["vector"] or [None] * 4)]
        for row in table.to_pylist()
    ]
    agrees(dice, data, np.array(rows, float))
    spca.write(data, out := new_path(".parquet"))
    for name in labels:
        assert pq.read_table(out)[name].to_pylist() == table[name].to_pylist()


@seeded
@seeds
def test_csv(new_path, seed):
    dice, n = Dice(seed), 30
    values = dice.rng.normal(size=(n, 3)) * 10.0 ** dice.rng.integers(-8, 8, 3)
    values[2:][dice.rng.random((n - 2, 3)) < dice.pick(0, 0.1)] = np.nan
    frame = pd.DataFrame(values, columns=["a", "b, c", "é"])
    frame["site"] = [dice.pick("x", 'say "y"', "p; q", "two\nlines") for _ in range(n)]
    frame["id"] = 2**62 + dice.rng.permutation(n)
    style = {"sep": dice.pick(",", ";", "\t", "|"), "encoding": dice.pick("utf-8", "utf-16")}
    style["decimal"] = dice.pick(".", ",") if style["sep"] == ";" else "."
    frame.to_csv(
        path := new_path(dice.pick(".csv", ".csv.gz")),
        index=False,
        quoting=dice.pick(0, 1, 2),
        na_rep=dice.pick("", "NA"),
        lineterminator=dice.pick("\n", "\r\n"),
        **style,
    )
    expected, data = pd.read_csv(path, **style), spca.open(path, labels="id")
    np.testing.assert_allclose(data, expected[data.feature.values], rtol=1e-9)
    for name in "site", "id":
        assert data[name].values.tolist() == expected[name].tolist()
