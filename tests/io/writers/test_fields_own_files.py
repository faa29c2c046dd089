"""GeoTIFF, ENVI, NIfTI, TIFF stacks and CSV, as their own libraries read them back."""

import csv
import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import tifffile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from tests.support import close, cube, field, low_rank, refused, same, sensors, tree

NORTH_UP = rasterio.Affine(20, 0, 5e5, 0, -20, 4e6)
SIDES = st.integers(2, 300)


def scene(height=30, width=40, transform=NORTH_UP):
    values = (100 * low_rank(height * width, 5, offset=0)).T.reshape(5, height, width).astype("i2")
    values[values == -9] = 0
    values[:, 0] = -9
    place = {"crs": "EPSG:32616", "transform": transform, "nodata": -9, "dtype": "int16"}
    with rasterio.open("in.tif", "w", "GTiff", width, height, 5, **place) as file:
        file.write(values)
        for band in file.indexes:
            file.set_band_description(band, f"B{band}")
            file.update_tags(band, wavelength=400.5 + band, wavelength_units="nm")
    return values


@settings(max_examples=15)
@given(
    SIDES,
    SIDES,
    st.sampled_from([".tif", ".img", ".hdr"]),
    st.sampled_from([None, "i2"]),
    st.booleans(),
)
def test_a_scene_comes_back_as_it_went_in(here, height, width, suffix, dtype, turned):
    transform = NORTH_UP * rasterio.Affine.rotation(30) if turned else NORTH_UP
    values = scene(height, width, transform)
    spca.write(spca.open("in.tif").chunk(y=70, x=90), f"out{suffix}", dtype=dtype, overwrite=True)
    with rasterio.open("out.tif" if suffix == ".tif" else "out.img") as file:
        same(file.read(masked=True).astype(float).filled(np.nan), np.ma.masked_equal(values, -9))
        assert file.dtypes[0] == ("int16" if dtype else "float32")
        assert file.crs.to_epsg() == 32616 and file.transform.almost_equals(transform, 1e-6)
        assert file.descriptions[1].startswith("B2")
        assert suffix != ".tif" or (file.profile["tiled"] and file.compression)
    same(spca.open(f"out{suffix}").wavelength, 401.5 + np.arange(5))


def test_results_of_a_cropped_scene_keep_their_place(here):
    scene()
    data = spca.open("in.tif")[:, 2:20, 5:]
    model = spca.fit(data, 2, feature_dims="band")
    for name, result in {"scores": model.transform(data), "alarms": model.outliers(data)}.items():
        spca.write(result, f"{name}.tif")
    with rasterio.open("scores.tif") as file, rasterio.open("alarms.tif") as alarms:
        assert file.transform == alarms.transform == NORTH_UP * rasterio.Affine.translation(5, 2)
        assert file.descriptions == ("component 1", "component 2")
        assert alarms.descriptions == ("t2", "q", "alarm")
        close(file.read(), model.transform(data).transpose("component", ...))
    spca.write(field(), "sst.tif")
    with rasterio.open("sst.tif") as file:
        assert file.crs.to_epsg() == 4326 and file.descriptions[0] == "2000-01-01"
        close(next(file.sample([(80, 60)])), field().sel(lon=80, lat=60))


@pytest.mark.parametrize("suffix", [".tif", ".hdr", ".nc", ".zarr"])
def test_gaps_get_the_inputs_nodata_and_no_value_does(here, suffix):
    values = scene()
    outputs = {"denoised": {"path": f"out{suffix}", "dtype": "int16"}}
    fit = {"n_components": 2, "feature_dims": "band"}
    exact = spca.run({"input": "in.tif", "fit": fit, "outputs": outputs}).model.denoise("in.tif")
    found = spca.open(f"out{suffix}").values
    assert (np.rint(exact) == -9).any()
    assert np.array_equal(np.isnan(found), values == -9)
    assert np.nanmax(abs(found - exact.values)) <= 1


def test_nodata_at_the_end_of_a_range_and_where_it_cannot_be_declared(here):
    spca.write([[-5, 0.2, np.nan, 300]], "low.npy", dtype="u1", nodata=0)
    spca.write([[-5, 0.2, np.nan, 300]], "high.npy", dtype="u1", nodata=255)
    same([np.load("low.npy")[0], np.load("high.npy")[0]], [[1, 1, 0, 255], [0, 0, 255, 254]])
    scene()
    with refused("Give `nodata`"):
        spca.write("in.tif", "out.npy", dtype="i2")
    with refused("no value of uint8"):
        spca.write("in.tif", "out.tif", dtype="u1", nodata=-1)
    for part in np.split(np.arange(36), 2):
        spca.write(field()[part], "all.zarr", dtype="i2", nodata=-1, append_dim="time")
    same(xr.open_zarr("all.zarr").sst, field().round())
    with refused("has nodata=-1"):
        spca.write(field(38)[36:], "all.zarr", dtype="i2", nodata=0, append_dim="time")


@pytest.mark.parametrize("name", ["out.img", "out.hdr"])
@pytest.mark.parametrize("failing", [1, 2])
def test_an_image_and_its_header_are_published_together(here, monkeypatch, name, failing):
    spca.write(cube(), name)
    with refused("already exists"):
        spca.write(cube(), "out.img" if name == "out.hdr" else "out.hdr")
    moves, replace = [], os.replace

    def fail(source, target):
        if os.path.basename(target).startswith("out.") and len(moves := seen(target)) == failing:
            raise OSError(28, f"No space left after {moves}")
        replace(source, target)

    def seen(target):
        moves.append(target)
        return moves

    with monkeypatch.context() as patch, refused("No space"):
        patch.setattr(os, "replace", fail)
        spca.write(cube(9), name, overwrite=True)
    for each in "out.img", "out.hdr":
        with refused("out"):
            spca.open(each)
    spca.write(cube(9), name, overwrite=True)
    same(spca.open(name), cube(9).transpose("band", ...))
    assert set(tree(".")) == {"out.img", "out.hdr"}


def test_the_header_of_an_input_is_never_replaced(here):
    spca.write(cube(), "in.img")
    os.rename("in.img", "in.dat")
    with refused("the input"):
        spca.write("in.dat", "in.img", overwrite=True)


@settings(max_examples=12)
@given(
    st.sampled_from([".nii", ".nii.gz"]),
    st.sampled_from(["i2", "f4"]),
    st.integers(1, 6),
    st.sampled_from("xyz"),
)
def test_nifti_keeps_its_affine(here, suffix, dtype, chunk, dim):
    affine = np.array([[0, -2, 0, 9], [2, 0, 0, -7], [0, 0, 3, 5], [0, 0, 0, 1.0]])
    values = low_rank(6 * 5 * 4, 7).reshape(6, 5, 4, 7).astype(dtype)
    (image := nibabel.Nifti1Image(values, affine)).to_filename("in.nii")
    data = spca.open("in.nii")[1::2, 2:]
    spca.write(data.chunk({dim: chunk}), f"out{suffix}", overwrite=True)
    found, expected = nibabel.load(f"out{suffix}"), image.slicer[1::2, 2:]
    same(found.get_fdata(), expected.get_fdata())
    same(found.affine, expected.affine)
    spca.write(spca.fit(data, 2).transform(data), "scores.nii", overwrite=True)
    same(nibabel.load("scores.nii").affine, expected.affine)


@settings(max_examples=12)
@given(
    st.sampled_from(["TYX", "TCYX", "ZYX"]), st.sampled_from(["u2", "f4", "f8"]), st.integers(1, 5)
)
def test_a_stack_keeps_its_axes_and_scale(here, axes, dtype, chunk):
    values = low_rank(4 * 3 * 5, 6).reshape(4, 3, 5, 6)[:, slice(None) if "C" in axes else 0]
    scale = {"resolution": (4, 4), "metadata": {"axes": axes, "unit": "um", "finterval": 0.5}}
    tifffile.imwrite("in.tif", values.astype("f4"), imagej=True, **scale)
    spca.write(spca.open("in.tif").chunk(chunk), "out.tif", dtype=dtype, overwrite=True)
    with tifffile.TiffFile("out.tif") as file:
        same(file.asarray(), np.rint(values) if dtype == "u2" else values)
        assert (file.series[0].axes, file.pages.first.resolution) == (axes, (4, 4))
        assert dtype == "f8" or file.imagej_metadata["finterval"] == 0.5


@settings(max_examples=25)
@given(
    st.lists(st.text('=+-@ \t",\n1aé', min_size=1), min_size=3, max_size=3),
    st.sampled_from([".csv", ".tsv"]),
)
def test_csv_keeps_numbers_and_defuses_text(here, words, suffix):
    frame = pd.DataFrame({"note": [f"{x}!" for x in words], "=a": [-1.5, np.nan, 1 / 3]})
    spca.write(frame, f"out{suffix}", overwrite=True)
    with open(f"out{suffix}", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter="," if suffix == ".csv" else "\t")
    assert header == ["note", "'=a"]
    assert [row[1] for row in rows] == ["-1.5", "", str(1 / 3)]
    assert [row[0].removeprefix("'") for row in rows] == list(frame.note)
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)


def test_csv_in_many_parts(here, monkeypatch):
    monkeypatch.setattr("streampca.io.writers.csv._PART_BYTES", 2000)
    frame = sensors().drop(columns="batch")
    frame.to_parquet("in.parquet", row_group_size=30)
    spca.write("in.parquet", "out.csv")
    found = pd.read_csv("out.csv", parse_dates=["time"], float_precision="round_trip")
    pd.testing.assert_frame_equal(found[frame.columns], frame, check_dtype=False, check_exact=True)
    assert {path.name for path in Path().iterdir()} == {"in.parquet", "out.csv"}
    spca.write(values := low_rank(9, 3), "plain.csv")
    close(spca.open("plain.csv"), values, 0)


def embeddings():
    vectors = low_rank(50, 8).astype("f4")
    return pa.table({"id": [f"doc{i}" for i in range(50)], "vector": list(vectors)}), vectors


def test_scores_as_one_list_column(here):
    table, vectors = embeddings()
    pq.write_table(table, "in.parquet")
    model = spca.fit("in.parquet", 3)
    spca.write(model.transform("in.parquet"), "out.parquet", list_column="small")
    found = pq.read_table("out.parquet")
    assert found.column_names == ["id", "small"] and found["id"].equals(table["id"])
    close(found["small"].to_pylist(), model.transform(vectors), 1e-5)


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_tables_come_back_as_their_own_kind(here, kind):
    table, vectors = embeddings()
    data = kind(table.append_column("size", pa.array(vectors[:, 0] * 2)))
    model = spca.fit(data, 3)
    scores, clean, alarms = model.transform(data), model.denoise(data), model.outliers(data)
    assert type(scores) is type(clean) is type(alarms) is type(data)
    assert pa.table(scores).column_names == ["component_1", "component_2", "component_3"]
    assert pa.table(clean).schema == pa.table(data).schema
    close(
        pa.table(model.inverse_transform(scores))["vector"].to_pylist(),
        pa.table(clean)["vector"].to_pylist(),
        1e-5,
    )
    close(pa.table(spca.regress(data, "size").predict(data))["prediction"], vectors[:, 0] * 2, 1e-5)
    spca.write(scores, "scores.zarr")
    assert spca.open("scores.zarr").dims == ("sample", "component")
