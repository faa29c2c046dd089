"""Every example in the README and the docs runs, on small stand-ins for the files that it names."""

import gzip
import re
import shutil
from pathlib import Path

import anndata
import h5py
import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import tifffile
from typer.testing import CliRunner

import streampca as spca
from streampca.cli import app
from tests.support import ROOT, cube, example_files, low_rank

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def stand_ins():
    example_files()
    shutil.copytree("scene.zarr", "streampca-demo/cube.zarr")
    np.save("indian_pines.npy", (100 * cube()).values.astype("u2"))
    spca.write(cube().round().rename(None).assign_coords(band=range(20)), "scene.tif")
    counts = np.random.default_rng(0).poisson(cube().values).astype("u2")
    with h5py.File("map.hspy", "w") as file:
        file["Experiments/map/data"] = counts
    tifffile.imwrite("movie.tif", counts.T, imagej=True, metadata={"axes": "TYX"})
    nibabel.Nifti1Image(counts.reshape(8, 8, 9, 20), np.eye(4)).to_filename("dwi.nii.gz")
    genes = scipy.sparse.csr_matrix(np.random.default_rng(0).poisson(0.5, (90, 70)).astype("f4"))
    anndata.AnnData(genes, layers={"lognorm": genes.log1p()}).write_h5ad("cells.h5ad")
    Path("shards").mkdir()
    for part in 0, 1:
        shard = {"id": np.arange(50) + 50 * part, "vector": list(low_rank(50, 70, seed=part))}
        pq.write_table(pa.table(shard), f"shards/{part}.parquet")
    np.savez(
        "tennessee_eastman.npz", **dict.fromkeys(("d00", "d00_te", "d04_te"), low_rank(200, 52))
    )
    for part in "train", "t10k":
        images, labels = low_rank(90, 784, noise=3).astype("u1"), np.arange(90, dtype="u1") % 3
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(bytes(16) + images.tobytes())
        )
        Path(f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))


def examples(page):
    return re.findall(r"```(python|yaml|sh)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem
)
def test_the_examples_run(here, request, page):
    stand_ins()
    names = {}
    for language, code in examples(page):
        if (address := "tcp://127.0.0.1:8786") in code:
            code = code.replace(address, request.getfixturevalue("cluster").address)
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)  # Its first line is a comment with its name.
        for line in re.findall("^streampca (.*)", code, re.MULTILINE) if language == "sh" else ():
            assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
