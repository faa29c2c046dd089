"""Each field's own formats against their libraries: TIFF stacks, NIfTI, .h5ad, .mat and GRIB."""

import pickle
from pathlib import Path

import anndata
import dask.array as da
import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
import scipy.io
import scipy.sparse
import tifffile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca as spca
from tests.support import assert_exact, close, low_rank, refused, same

DTYPES = st.sampled_from(["u1", "i2", "u2", "f4", "f8"])
SHAPES = st.lists(st.integers(2, 7), min_size=3, max_size=4).map(tuple)


def drawn(shape, dtype="f4"):
    return np.random.default_rng(0).uniform(0, 200, shape).astype(dtype)


def reads_as(path, expected, **options):
    """Whole, in a slice, and as another process would."""
    found = pickle.loads(pickle.dumps(spca.open(path, **options)))
    same(found.values, expected)
    same(found[1:, ..., :-1].values, expected[1:, ..., :-1])
    return found


def write_stack(path, values, style, **options):
    if style == "page by page":
        with tifffile.TiffWriter(path) as file:
            for page in values:
                file.write(page, **options)
        return
    axes = {"axes": "TZYX" if values.ndim == 4 else "TYX"}
    more = {"metadata": None if style == "plain" else axes, "photometric": "minisblack"}
    tifffile.imwrite(path, values, imagej=style == "imagej", ome=style == "ome", **more, **options)


STYLES = ["plain", "shaped", "imagej", "ome", "page by page"]


@settings(max_examples=30)
@given(
    SHAPES,
    DTYPES,
    st.sampled_from(STYLES),
    st.sampled_from([None, "zlib", "lzw"]),
    st.sampled_from("<>"),
)
def test_tiff_stacks(here, shape, dtype, style, compression, order):
    shape = shape[-3:] if style in ("plain", "page by page") else shape
    values = drawn(shape, "f4" if style == "imagej" and dtype == "f8" else dtype)
    options = {} if style == "page by page" else {"byteorder": order}
    write_stack("x.tif", values, style, compression=compression, **options)
    found = reads_as("x.tif", values)
    assert found.dims[0] == ("frame" if style in ("plain", "page by page") else "time")


@settings(max_examples=20)
@given(SHAPES, DTYPES, st.sampled_from([".nii", ".nii.gz"]), st.booleans(), st.sampled_from("<>"))
def test_nifti(here, shape, dtype, suffix, scaled, order):
    header = nibabel.Nifti1Header(endianness=order)
    header.set_data_dtype("i2" if scaled else dtype)
    nibabel.Nifti1Image(drawn(shape, dtype), np.diag([2, 2, 3, 1]), header).to_filename(
        f"x{suffix}"
    )
    values = nibabel.load(f"x{suffix}").get_fdata()
    reads_as(f"x{suffix}", values)
    assert_exact(spca.fit(f"x{suffix}", 1), values.reshape(-1, shape[-1]))


def cells(layout=scipy.sparse.csr_matrix, n=60, m=14):
    values = drawn((n, m)) * (drawn((m, n)).T > 150)
    obs = pd.DataFrame({"batch": pd.Categorical(["a", "b"] * n)[:n], "g1": range(n)})
    data = anndata.AnnData(
        layout(values),
        obs.set_axis([f"cell{i}" for i in range(n)]),
        pd.DataFrame(index=[f"g{i}" for i in range(m)]),
        layers={"counts": layout(2 * values)},
        obsm={"X_pca": values[:, :3]},
    )
    return data, values


LAYOUTS = [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix]


@settings(max_examples=10)
@given(
    st.sampled_from(LAYOUTS),
    st.sampled_from([None, "gzip"]),
    st.integers(5, 70),
    st.integers(4, 20),
)
def test_h5ad(here, layout, compression, n, m):
    data, values = cells(layout, n, m)
    data.write_h5ad("x.h5ad", compression=compression)
    reads_as("x.h5ad", values)
    reads_as("x.h5ad", 2 * values, variable="counts")
    reads_as("x.h5ad", values[:, :3], variable="X_pca")


@pytest.mark.parametrize(
    "layout", [*LAYOUTS, lambda x: da.from_array(x, (20, -1)).map_blocks(LAYOUTS[1])]
)
def test_anndata_keeps_the_names_of_cells_and_genes(layout):
    data, values = cells(layout)
    assert_exact(model := spca.fit(data, 3), values)
    scores = model.transform(data[:, ::-1].copy() if layout in LAYOUTS else data)
    close(scores, model.transform(values), 1e-5)
    assert list(scores["sample"].values) == list(data.obs_names)
    assert list(model.components.feature.values) == list(data.var_names)
    assert_exact(spca.fit(spca.open(data, "counts"), 3), 2 * values)
    assert spca.fit(data, 2, center="batch").mean.shape == (2, 14)


def write_new_matlab(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if scipy.sparse.issparse(values):
                node = file.create_group(name)
                node.update(data=values.data, ir=values.indices, jc=values.indptr)
                node.attrs["MATLAB_sparse"] = values.shape[0]
            else:
                file[name] = values.T
            kind = {"f": "double" if values.dtype == "f8" else "single"}.get(values.dtype.kind)
            file[name].attrs["MATLAB_class"] = np.bytes_(kind or values.dtype.name)


@settings(max_examples=20)
@given(SHAPES, DTYPES, st.sampled_from(["5", "packed", "7.3"]), st.booleans())
def test_matlab(here, shape, dtype, version, sparse):
    values = drawn(shape[:2] if sparse else shape, "f8" if sparse else dtype)
    bands = np.arange(values.shape[-1] * 1.0)[None]
    arrays = {"cube": scipy.sparse.csc_matrix(values) if sparse else values, "nm": bands}
    if version == "7.3":
        write_new_matlab("x.mat", arrays)
    else:
        scipy.io.savemat("x.mat", {**arrays, "note": "text"}, do_compression=version == "packed")
    same(reads_as("x.mat", values).nm, bands[0])


def write_grib(path, values):
    import eccodes

    with open(path, "wb") as file:
        for day, grid in enumerate(values, 1):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set(message, "dataDate", 20200100 + day)
            eccodes.codes_set_values(message, grid.ravel())
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


@settings(max_examples=3)
@given(st.integers(3, 9))
def test_grib(here, days):
    write_grib("x.grib2", low_rank(days, 496))
    expected = xr.open_dataarray("x.grib2", engine="cfgrib", indexpath="")
    assert reads_as("x.grib2", expected.values).time.equals(expected.time)
    assert_exact(spca.fit("x.grib2", 2, sample_dims="time"), expected.values.reshape(days, -1))
    assert [path.name for path in Path().iterdir()] == ["x.grib2"]


def test_any_backend_of_xarrays_is_asked(here, monkeypatch):
    class Backend(xr.backends.BackendEntrypoint):
        open_dataset_parameters = ("filename_or_obj", "drop_variables")

        def guess_can_open(self, path):
            return str(path).endswith(".odd")

        def open_dataset(self, filename_or_obj, *, drop_variables=None):
            return xr.Dataset({"v": (("a", "b"), np.loadtxt(filename_or_obj))})

    engines = {**xr.backends.list_engines(), "odd": Backend()}
    for module in xr.backends, xr.backends.plugins:
        monkeypatch.setattr(module, "list_engines", lambda: engines)
    np.savetxt("x.odd", values := drawn((5, 3)))
    reads_as("x.odd", values)


@pytest.mark.parametrize("name", ["x.hspy", "x.emd", "x.dat", "x"])
def test_hdf5_under_any_suffix(here, name):
    with h5py.File(name, "w") as file:
        file["Experiments/map/data"] = values = drawn((4, 5, 6))
    reads_as(name, values)


def test_a_file_for_each_band(here):
    values = drawn((3, 9, 8))
    for number, band in zip((2, 3, 10), values, strict=True):
        with rasterio.open(f"scene_B{number}.tif", "w", "GTiff", 8, 9, 1, dtype="float32") as file:
            file.write(band, 1)
    assert list(reads_as("scene_B*.tif", values).band.values) == ["B2", "B3", "B10"]
    assert_exact(spca.fit("scene_B*.tif", 2, feature_dims="band"), values.reshape(3, -1).T)


WRITERS = {
    **{f"{style}.tif": lambda p, x, s=style: write_stack(p, x, s) for style in STYLES},
    "packed.tif": lambda p, x: write_stack(p, x, "plain", compression="zlib"),
    "x.nii": lambda p, x: nibabel.Nifti1Image(x, np.eye(4)).to_filename(p),
    "x.nii.gz": lambda p, x: nibabel.Nifti1Image(x, np.eye(4)).to_filename(p),
    "x.h5ad": lambda p, _: cells()[0].write_h5ad(p),
    "old.mat": lambda p, x: scipy.io.savemat(p, {"x": x}),
    "new.mat": lambda p, x: write_new_matlab(p, {"x": x}),
    "x.grib": lambda p, _: write_grib(p, low_rank(5, 496)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_named(here, name):
    WRITERS[name](name, drawn((9, 20, 30)))
    content = Path(name).read_bytes()
    for share in 0.02, 0.45, 0.85:
        Path(name).write_bytes(content[: int(share * len(content))])
        with refused(name):
            spca.open(name).compute()


@pytest.mark.parametrize(
    ("name", "extra"),
    [("x.nii", "nifti"), ("x.h5ad", "cells"), ("x.grib", "grib"), ("ome.tif", "tiff")],
)
def test_a_missing_extra_gives_the_command(here, monkeypatch, name, extra):
    WRITERS[name](name, drawn((9, 20, 30)))
    monkeypatch.setattr("streampca.io.extras.find_spec", lambda module: module.startswith("r"))
    with refused(rf"pip install 'streampca\[{extra}\]'"):
        spca.open(name)
