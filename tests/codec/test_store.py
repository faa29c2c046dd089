"""Reading stores: slices, damage, the released fixtures, and the decoder in the docs."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import streampca as spca
from streampca.codec import bounded
from streampca.io.marks import FORMAT
from tests.support import ROOT, B, Opens, close, cube, field, is_b, low_rank

pytestmark = pytest.mark.usefixtures("here")
STORES = ROOT / "tests/stores/format-1"
KINDS = [{"max_error": 0.05}, {"n_components": 3}]


def test_a_slice_reads_only_its_tiles(here, monkeypatch):
    monkeypatch.setattr(bounded, "TILE_VALUES", 10_000)
    values = low_rank(20_000, 10)
    spca.compress(values, "small.zarr", max_error=0.1)
    assert len(list(Path("small.zarr/data/c").iterdir())) > 10
    for opener in (
        spca.open,
        xr.open_dataarray,
        lambda p: xr.open_dataset(p, engine="streampca").data,
    ):
        with Opens(here / "small.zarr/data/c") as reads:
            data = opener("small.zarr")
            assert not reads
            assert np.abs(data[15_100:15_110, 3].values - values[15_100:15_110, 3]).max() <= 0.1
        assert sum(reads.values()) == 1


@pytest.mark.parametrize("options", KINDS)
def test_a_store_is_input_to_everything_else(options):
    spca.compress(cube(), "small.zarr", feature_dims="band", **options)
    expected = spca.fit(cube(), 3, feature_dims="band").explained_variance
    close(spca.fit("small.zarr", 3, feature_dims="band").explained_variance, expected, 1e-3)
    spca.run({"input": "small.zarr", "outputs": {"data": "plain.nc"}})
    xr.testing.assert_identical(spca.open("plain.nc").compute(), spca.open("small.zarr").compute())


def test_xarray_gives_other_stores_to_zarr():
    spca.write(cube(), "plain.zarr")
    assert not xr.backends.list_engines()["streampca"].guess_can_open("plain.zarr")


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_to_any_file_is_an_error_or_harmless(options, damage):
    spca.compress(field(), "small.zarr", sample_dims="time", **options)
    whole, rng = spca.open("small.zarr").compute(), np.random.default_rng(0)
    for file in [path for path in sorted(Path("small.zarr").rglob("*")) if path.is_file()]:
        content = bytearray(original := file.read_bytes())
        content[rng.integers(len(content))] ^= 1
        file.write_bytes(content if damage == "flip" else original[: len(original) // 2])
        if damage == "delete":
            file.unlink()
        with pytest.raises(spca.StreamPCAError, match="small.zarr"):
            xr.testing.assert_identical(spca.open("small.zarr").compute(), whole)
            assert damage == "flip" and file.name == "zarr.json"
            raise spca.StreamPCAError("small.zarr had only its white space changed")
        file.write_bytes(original)


@pytest.mark.parametrize("name", ["bounded", "scores", "model", "moments"])
def test_a_newer_format_is_refused(name):
    file = Path(shutil.copytree(STORES / f"{name}.zarr", "new.zarr"), "zarr.json")
    metadata = json.loads(file.read_text())
    metadata["attributes"]["streampca"]["format"] = FORMAT + 1
    file.write_text(json.dumps(metadata))
    with pytest.raises(spca.StreamPCAError, match="Upgrade streampca"):
        (spca.load if name.startswith("mo") else spca.open)("new.zarr").compute()


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stores_of_every_format_open_whole(version):
    """A released format's files never change: later releases must read them as they are."""
    stores = ROOT / f"tests/stores/format-{version}"
    is_b(model := spca.load(stores / "model.zarr"))
    is_b(spca.fit(spca.load(stores / "moments.zarr")))
    close(model.truncate(1).outliers(B).q_limit, spca.fit(B, 1).outliers(B).q_limit)
    close(spca.open(stores / "scores.zarr"), [B[0], B[1], [0, 0], [0, 0]])
    close(spca.open(stores / "data.zarr"), B)
    data = spca.open(stores / "bounded.zarr")
    found = {name: hashlib.sha256(x.values.tobytes()).hexdigest() for name, x in data.items()}
    assert found == json.loads((stores / "bounded.json").read_text())


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_models_of_every_format_denoise_as_they_did(version):
    stores = ROOT / f"tests/stores/format-{version}"
    model, kept = spca.load(stores / "denoising.zarr"), np.load(stores / "denoising.npz")
    close(model.denoise(kept["noisy"]), kept["default"], 1e-5)
    close(model.denoise(kept["noisy"], smooth=range(kept["noisy"].ndim - 1)), kept["smooth"], 1e-5)


def test_the_valid_range_that_format_1_kept_erases_nothing():
    close(spca.open(STORES / "ranged.zarr"), B.clip(-3.3), 0.5 / 8)


def test_the_decoder_in_the_docs_gives_the_same_bits():
    """The fixture has every method, and every optional part."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.DOTALL)
    exec(code[0], decoder := {})
    assert "streampca" not in re.findall(r"import (\w+)", code[0])
    table = xr.DataArray(
        low_rank(900, 4) * [1, 10, 100, 1e3], {"feature": list("abcd")}, ("s", "feature"), "table"
    )
    spca.compress(table, "table.zarr", max_error="0.1%")
    for path in Path("table.zarr"), ROOT / "tests/stores/format-2/bounded.zarr":
        for name, expected in xr.open_dataset(path, engine="streampca").items():
            assert decoder["decode"](path / name).tobytes() == expected.values.tobytes()


def test_analyses_of_format_2_open():
    stores, data = ROOT / "tests/stores/format-2", field(24)
    kept = np.load(stores / "analyses.npz")
    close(spca.load(stores / "rotation.zarr").transform(data), kept["rotation"])
    close(spca.load(stores / "regression.zarr").predict(data), kept["regression"])
    close(spca.load(stores / "coupled.zarr").transform(y=data[:, 4:]), kept["coupled"])
