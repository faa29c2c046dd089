"""Failures while a result is published, two writers at once, and power cuts."""

import json
import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import s3fs
import zarr

import streampca as spca
from streampca.io.location import Location
from streampca.io.publish import locks as locking
from streampca.io.publish import stage as staging
from streampca.io.writers import tables
from tests.support import B, close, field, refused

pytestmark = pytest.mark.usefixtures("here")
OLD, NEW = da.from_array(B, 1), da.from_array(2 * B[:3], 2)


def deny(patch, operation, after):
    """The server refuses this operation once it has been done `after` times."""
    call, count = s3fs.S3FileSystem._call_s3, iter(range(after))

    async def guarded(self, method, *arguments, **options):
        work = ".partial" in options.get("Key", "") and operation == "delete_object"
        if method == operation and not work and next(count, None) is None:
            raise PermissionError("Access Denied")
        return await call(self, method, *arguments, **options)

    patch.setattr(s3fs.S3FileSystem, "_call_s3", guarded)


@pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
@pytest.mark.parametrize(
    ("operation", "after"), [("copy_object", 1), ("copy_object", 3), ("delete_object", 2)]
)
def test_a_failed_swap_never_opens_and_a_rerun_completes_it(
    s3, monkeypatch, name, operation, after
):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 1)
    url, options = f"{s3[0]}/{name}", {"storage_options": s3[1]}
    spca.write(OLD, url, **options)
    with monkeypatch.context() as patch, refused("Access Denied"):
        deny(patch, operation, after)
        spca.write(NEW, url, overwrite=True, **options)
    with refused(name):
        spca.open(url, **options)
    # Even a rerun that cannot make the result again puts the last copy in place.
    with pytest.raises(ZeroDivisionError):
        broken = NEW.map_blocks(lambda _: 1 // 0, meta=np.empty((0, 0)))
        spca.write(broken, url, overwrite=True, **options)
    close(spca.open(url, **options), NEW)
    assert Location.of(s3[0], s3[1]).names() == [name]


@pytest.mark.parametrize("meddling", ["appeared", "deleted since"])
def test_a_swap_is_finished_only_as_it_was_left(s3, monkeypatch, meddling):
    url, options = f"{s3[0]}/out.zarr", {"storage_options": s3[1]}
    with monkeypatch.context() as patch, refused("Access Denied"):
        deny(patch, "copy_object", 3)
        spca.write(NEW, url, **options)
    folder = staging.work_folder(target := Location.of(url, s3[1]))
    if meddling == "appeared":
        (target / "thesis.txt").write(b"years of work")
    else:
        (folder / next(name for name in folder.files() if "/c/" in name)).remove()
    before = target.files()
    with refused("already exists" if meddling == "appeared" else meddling):
        spca.write(NEW, url, **options)
    assert target.files() == before


def test_a_run_that_lost_its_lease_cannot_write_into_the_next_ones_result(s3):
    target = Location.of(f"{s3[0]}/out.zarr", s3[1])
    with staging.staged(target) as first:
        pass
    with staging.staged(target) as second:
        assert first.result != second.result


def test_where_nothing_can_be_copied_the_old_result_stays(s3, monkeypatch):
    url, options = f"{s3[0]}/out.zarr", {"storage_options": s3[1]}
    spca.write(OLD, url, **options)
    deny(monkeypatch, "copy_object", 0)
    with refused("Access Denied"):
        spca.write(NEW, url, overwrite=True, **options)
    close(spca.open(url, **options), OLD)


@pytest.mark.parametrize("as_job", [False, True])
def test_the_same_call_completes_a_first_write(s3, monkeypatch, as_job):
    np.save("in.npy", B)
    url, options = f"{s3[0]}/out.zarr", {"storage_options": s3[1]}

    def write():
        if as_job:
            return spca.run({"input": "in.npy", "outputs": {"data": {"path": url, **options}}})
        return spca.write("in.npy", url, **options)

    with monkeypatch.context() as patch, refused("Access Denied"):
        deny(patch, "copy_object", 2)
        write()
    with pytest.raises(FileNotFoundError):
        zarr.open_array(f"{url}/data", mode="r", **options)
    write()
    close(spca.open(url, **options), B)


def test_a_failure_between_the_two_renames_loses_no_copy(monkeypatch):
    spca.write(OLD, "out.zarr")
    rename = os.replace

    def failing(source, target):
        if Path(target).name == "out.zarr":
            raise OSError(5, "Input/output error")
        rename(source, target)

    with monkeypatch.context() as patch, refused("Input/output error"):
        patch.setattr(os, "replace", failing)
        spca.write(NEW, "out.zarr", overwrite=True)
    close(spca.open(".out.zarr.partial/work/old"), OLD)
    with refused("unfinished"):
        spca.open("out.zarr")
    spca.write(NEW, "out.zarr", overwrite=True)
    close(spca.open("out.zarr"), NEW)
    assert os.listdir() == ["out.zarr"]


@pytest.mark.parametrize("left", [None, {"owner": "dead", "until": 0}])
def test_of_two_runs_that_both_saw_the_lease_free_one_gets_it(s3, monkeypatch, left):
    target = Location.of(f"{s3[0]}/out.zarr", s3[1])
    if left:
        (staging.work_folder(target) / "lease").write(json.dumps(left).encode())
    claim, both, first_has_it = locking._Lease._claim, threading.Barrier(2), threading.Event()

    def in_turn(self, tag):
        if both.wait(20):
            first_has_it.wait(20)
        claim(self, tag)

    monkeypatch.setattr(locking._Lease, "_claim", in_turn)
    refusals = []

    def run(_):
        try:
            with staging.staged(target):
                first_has_it.set()
                for _ in range(40):
                    time.sleep(0.05 * (not refusals))
        except spca.StreamPCAError as error:
            refusals.append(str(error))
            return "refused"
        return "held"

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run, range(2))) == ["held", "refused"]
    assert "Another run" in refusals[0]


def test_a_run_that_lost_its_lease_publishes_and_deletes_nothing(s3):
    url, options = f"{s3[0]}/out.zarr", {"storage_options": s3[1]}
    folder = staging.work_folder(Location.of(url, s3[1]))

    def overtaken(block):
        (folder / "lease").write(json.dumps({"owner": "another", "until": 0}).encode())
        return block

    with refused("Another run"):
        spca.write(NEW.map_blocks(overtaken, meta=np.empty((0, 0))), url, **options)
    assert Location.of(s3[0], s3[1]).names() == [folder.name]
    assert sorted(folder.names()) == ["lease", "work"]


@pytest.mark.parametrize(
    "url", ["simplecache::memory://b/out.zarr", "zip://a.zarr::memory://b.zip"]
)
def test_a_chained_url_is_never_a_local_folder(url):
    for write in (
        lambda: spca.write(B, url),
        lambda: spca.run({"input": "in.npy", "outputs": {"model": url}}),
    ):
        np.save("in.npy", B)
        with refused("Cannot"):
            write()
        assert os.listdir() == ["in.npy"]


def test_archives_with_members_of_one_name_are_different_files(here):
    for name, rows in ("a", "1.5,2.5\n"), ("b", "3.5,4.5\n"):
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.writestr("data.csv", f"p,q\n{rows}")
    both = spca.open([f"zip://data.csv::file://{here}/{name}.zip" for name in "ab"])
    close(both, [[1.5, 2.5], [3.5, 4.5]])


def test_a_chained_url_is_read(s3):
    spca.write(B, f"{s3[0]}/in.zarr", storage_options=s3[1])
    close(spca.open(f"simplecache::{s3[0]}/in.zarr", storage_options={"s3": s3[1]}), B)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc", "out.npy", "out.parquet"])
def test_a_result_is_on_the_disk_before_it_takes_its_place(here, monkeypatch, name):
    flushed, published, fsync, rename = {}, [], os.fsync, os.replace

    def state(found):
        return found.st_ino, found.st_size, found.st_mtime_ns

    def flushing(descriptor):
        flushed[state(os.fstat(descriptor))] = bool(published)
        fsync(descriptor)

    def renaming(source, target):
        if Path(target).name == name:
            for path in Path(source), *Path(source).rglob("*"):
                assert state(path.stat()) in flushed, path
            published.append(source)
        rename(source, target)

    monkeypatch.setattr(os, "fsync", flushing)
    monkeypatch.setattr(os, "replace", renaming)
    spca.write(field().chunk(time=10), f"new/{name}")
    assert published
    after = {inode for (inode, _, _), late in flushed.items() if late}
    assert {here.stat().st_ino, Path("new").stat().st_ino} <= after
