"""Errors tell the truth, keep secrets, and come at all."""

import os
import resource
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import streampca as spca
from streampca import cli
from tests.support import B, command, cut_short, field, is_b, low_rank, refused

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.nc", b"<html>Please log in</html>", "a web page"),
        ("in.hdf", b"\x0e\x03\x13\x01" + bytes(99), "HDF4"),
        ("in.npy", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("in.h5", b"\x93NUMPY" + bytes(99), "the suffix .npy"),
        ("in.parquet", b"what is this", "format is not known"),
        ("in.tif", b"", "is empty"),
        ("in.bin", bytes(99), "not known: an ENVI image has"),
        ("in.xyz", bytes(99), "format of .* is not known"),
    ],
)
def test_another_format_is_not_called_damage(name, content, cause):
    Path(name).write_bytes(content)
    with refused(cause) as refusal:
        spca.open(name)
    assert "damaged" not in str(refusal.value)


def test_a_pipe_is_not_waited_for():
    os.mkfifo("in.csv")
    with refused("is a pipe"):
        spca.open("in.csv")


def test_damage_is_called_damage():
    pd.DataFrame(low_rank(99, 3), columns=list("abc")).to_parquet("in.parquet")
    xr.DataArray(low_rank(99, 3)).to_netcdf("in.nc", engine="netcdf4")
    os.rename("in.nc", "in.h5")
    for name in "in.parquet", "in.h5":
        cut_short(name)
        with refused("damaged or cut short"):
            spca.open(name)


@pytest.mark.parametrize(("version", "file"), [(2, ".zarray"), (3, "zarr.json")])
def test_a_missing_codec_names_its_package(version, file):
    zarr.create_array("in.zarr", data=B, zarr_format=version)
    metadata = Path("in.zarr", file)
    metadata.write_text(metadata.read_text().replace('"zstd"', '"imagecodecs_made_up"'))
    with refused("Install imagecodecs"):
        spca.open("in.zarr")


@pytest.mark.parametrize("target", ["out.zarr", "out.nc", "out.npy", "out.parquet"])
def test_the_users_own_failure_stays_theirs(target):
    data = da.ones((4, 2), chunks=2).map_blocks(lambda _: np.load("absent.npy"), meta=B[:0, :0])
    with pytest.raises(FileNotFoundError, match="absent.npy"):
        spca.write(data, target)
    assert not os.listdir()


def test_the_advice_on_dimensions_fits_their_names():
    values = low_rank(20, 6).reshape(4, 5, 6)
    for dims, advice in [
        (("band", "y", "x"), "feature_dims='band'"),
        (("y", "x", "time"), "sample_dims='time'"),
        (("a", "b", "c"), "Name those"),
    ]:
        with refused(advice):
            spca.fit(xr.DataArray(values, dims=dims))


def test_an_unknown_object_is_not_indexed():
    class Endless:
        def __len__(self):
            return 10**9

        def __getitem__(self, _):
            raise AssertionError("it was indexed")

    for data, options in (Endless(), {}), ([Endless()], {}), (B, {"sample_weights": Endless()}):
        with refused("Endless is not data"):
            spca.fit(data, **options)


def test_a_columns_name_changes_nothing_in_the_estimator():
    frame = pd.DataFrame(low_rank(30, 4), columns=["store", "tocsr", "dtype", "file"])
    fitted = spca.PCA(2).fit(frame)
    assert list(fitted.feature_names_in_) == list(frame)
    assert isinstance(fitted.transform(frame), np.ndarray)


@pytest.mark.timeout(90)
def test_an_adaptive_cluster_without_workers_gets_one():
    np.save("in.npy", B)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    local |= {"worker_dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=0, threads_per_worker=1, **local) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        is_b(spca.fit("in.npy"))


def aliases(merged):
    lines = ["a0: &a0 {x: 1}"]
    for n in range(1, 30):
        nine = ", ".join([f"*a{n - 1}"] * 9)
        lines.append(f"a{n}: &a{n} " + (f"{{<<: [{nine}]}}" if merged else f"[{nine}]"))
    return "\n".join(lines[:12])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (aliases(False), "more than 1,000,000 values"),
        (aliases(True), "more than 1,000,000 values"),
        ("input: " + "[" * 600 + "]" * 600, "more than 50 levels"),
        ("input: &a {path: a.npy, select: *a}", "alias inside its own anchor"),
        ("memory: !!int sesame", "does not fit its !!tag"),
    ],
    ids=range(5),
)
def test_yaml_has_limits(text, cause):
    Path("job.yaml").write_text(text)
    with refused(cause):
        spca.run("job.yaml")


def test_30_february_is_a_date_where_the_calendar_has_it():
    days = xr.date_range("2020-02-20", periods=36, calendar="360_day")
    field().assign_coords(time=days).to_netcdf("in.nc")
    job = "input: {path: in.nc, select: {time: {start: 2020-02-30}}}\noutputs: {data: out.nc}"
    Path("job.yaml").write_text(job)
    spca.run("job.yaml")
    assert spca.open("out.nc").sizes["time"] == 26


def test_a_dangling_link_a_damaged_receipt_and_a_name_in_latin_1():
    os.symlink("gone.npy", "link.npy"), np.save("in.npy", B)
    with refused("link to .*gone.npy"):
        spca.fit("link.npy")
    spca.run(job := {"input": "in.npy", "outputs": {"data": "out.npy"}})
    Path(".out.npy_streampca.json").write_bytes(bytes(9))
    with refused("already exists"):
        spca.run(job)
    with refused("a path in UTF-8"):
        spca.write(B, os.fsdecode(b"caf\xe9.nc"))
    spca.write(B, "café.nc")
    is_b(spca.fit("café.nc"))


def test_a_full_disk_under_netcdf_is_one_line():
    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    np.save("in.npy", low_rank(9000, 8))
    said = command("decompress", "in.npy", "out.nc", preexec_fn=limited).stderr
    assert said.startswith("Error: Cannot write") and said.count("\n") == 1
    assert not Path("out.nc").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", "input.storage_options.secret:sesame"],
        ["--set", "input.storage_options.key sesame"],
        ["input.storage_options.key=sesame"],
        ["--set", "input.secret:sesame=1"],
    ],
)
def test_no_secret_is_echoed(arguments):
    result = command("fit", "in.npy", "model.zarr", *arguments)
    assert result.returncode and "Error" in result.stderr and "sesame" not in result.stderr


def test_what_nobody_foresaw_is_one_line_too(monkeypatch):
    def failing():
        raise KeyError("size")

    monkeypatch.setattr(cli, "app", failing)
    monkeypatch.setattr("sys.stderr", cli.sys.stderr)  # So that it is put back.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    with pytest.raises(SystemExit, match="Error: KeyError: 'size'. This was not foreseen"):
        cli.main()
