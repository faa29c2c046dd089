"""The default memory follows the cores, within what the machine or the container has."""

import dask
import numpy as np
import pytest

import streampca as spca
from streampca.engine import budget

GB = 10**9


def planned(monkeypatch, total, m, **options):
    monkeypatch.setattr(budget, "_machine", lambda: (total, 32))
    return spca.plan(np.broadcast_to(np.float32(0), (10**7, m)), 16, **options)


@pytest.mark.parametrize("m", [32, 256, 1024, 2048])
def test_a_big_server_is_used(monkeypatch, m):
    assert planned(monkeypatch, 64 * GB, m).threads >= 24
    with dask.config.set(num_workers=4):
        few = planned(monkeypatch, 64 * GB, m)
    assert (few.threads, few.memory) == (4, 2 * GB)


def test_a_small_container_or_a_given_memory_holds_the_threads_back(monkeypatch):
    for found in (
        planned(monkeypatch, 4 * GB, 2048),
        planned(monkeypatch, 64 * GB, 2048, memory="2GB"),
    ):
        assert found.peak_memory <= found.memory == 2 * GB and 1 < found.threads < 24


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": "5000"}, [5000]),
        ("0::/", {"memory.max": "7000"}, [7000]),
        ("3:cpu:/a\n2:memory:/a", {"memory/memory.limit_in_bytes": "9000"}, [9000]),
        ("0::/", {}, []),
    ],
)
def test_the_limits_of_control_groups_are_found(tmp_path, groups, files, limits):
    files = {f"sys/fs/cgroup/{name}": x for name, x in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(budget.container_limits(tmp_path)) == limits
