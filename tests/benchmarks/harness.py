"""Timing each contestant in a process of its own, with its imports left out.

A contestant is a function that does its imports and returns the function to time.
"""

import importlib
import math
import mmap
import os
import pickle
import pkgutil
import shutil
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

GB = 1e9
# These load large libraries that only one feature needs, and would count as memory.
_OPTIONAL = {
    *("__main__", "cli", "demo", "estimator", "sparse", "plot", "page", "cluster", "clusters"),
    *("csv", "csv_rows", "csv_dialect", "parquet", "arrow", "netcdf", "netcdf_library"),
    *("scene", "arrow_columns", "remote_netcdf", "cells", "matlab"),
    *("hdf5", "hdf5_regions", "jit", "smoothing_loops", "spike_loops"),
    *("chunk", "components", "encoder", "entropy", "entropy_loops", "exact", "folding", "history"),
    *("methods", "neighbour_loops", "neighbours", "piece", "prediction", "search", "wavelet"),
}


@dataclass
class Result:
    seconds: float
    peak: float = math.nan
    value: Any = None
    note: str = ""
    """Why there is no value. A contestant that was stopped took at least `seconds`."""

    def __str__(self):
        return self.note or f"{self.seconds:.2f} s, {self.peak / GB:.2f} GB"


@dataclass
class Bench:
    folder: Path
    arguments: Any
    targets: list = field(default_factory=list)

    def wants(self, case):
        return self.arguments.match in case

    def time(self, contestant, *args, peer=False, repeat=1):
        """The best of `repeat` runs in one process."""
        if peer and self.arguments.no_peers:
            return Result(math.nan, note="not run")
        call, answer = self.folder / "call.pickle", self.folder / "answer.pickle"
        patience = self.arguments.patience if peer else 0
        call.write_bytes(pickle.dumps((contestant, args, patience, repeat, self.scratch)))
        answer.unlink(missing_ok=True)
        command = [sys.executable, "-m", "tests.benchmarks.harness", call, answer]
        status = subprocess.run(command, stderr=subprocess.DEVNULL if peer else None).returncode
        if answer.exists():
            return Result(*pickle.loads(answer.read_bytes()))
        if not peer:
            raise RuntimeError(f"{contestant.__name__} failed")
        if status == -14:
            return Result(self.arguments.patience, note=f"over {self.arguments.patience:.0f} s")
        return Result(math.nan, note="out of memory" if status == -9 else "failed")

    @property
    def scratch(self):
        """Emptied before each contestant."""
        return self.folder / "scratch"

    def target(self, name, value, relation, goal):
        if not math.isnan(value):
            self.targets.append((name, value, relation, goal))

    def done_with(self, *paths):
        if self.arguments.folder is None:
            for path in paths:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def print_targets(self):
        print()
        for name, value, relation, goal in self.targets:
            met = value >= goal if relation == "≥" else value <= goal
            row(name, f"{value:.3g}", f"{relation} {goal:g}", "met" if met else "MISSED")
        self.targets.clear()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def streampca():
    """The package with all its modules imported."""
    package = importlib.import_module("streampca")
    for module in pkgutil.walk_packages(package.__path__, "streampca."):
        if module.name.rpartition(".")[2] not in _OPTIONAL:
            importlib.import_module(module.name)
    return package


def warm(path):
    """Bring a file or folder into the page cache."""
    for each in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(each, "rb", buffering=0) as file:
            while file.read(2**20):
                pass


def forget(path):
    """Drop a file from the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def peak_memory(pid="self"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


def _claim_memory():
    """A virtual machine hands idle memory back to its host, and is slow to get it again.

    That would triple the time of writing a file for some contestants and not for others.
    """
    with mmap.mmap(-1, 2**31, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.


def _run(contestant, args, patience, scratch, alone):
    """A run that is not `alone` has its memory claimed by the run before it."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    timed = contestant(*args)
    if alone:
        _claim_memory()
    os.sync()
    signal.alarm(int(patience))
    began = time.perf_counter()
    value = timed()
    os.sync()  # streampca waits for the disk, so everybody does.
    seconds = time.perf_counter() - began
    signal.alarm(0)
    getattr(timed, "close", lambda: None)()
    return seconds, value


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path("/proc/self/oom_score_adj").write_text("1000")
    contestant, args, patience, repeat, scratch = pickle.loads(Path(sys.argv[1]).read_bytes())
    runs = [_run(contestant, args, patience, scratch, repeat == 1) for _ in range(repeat)]
    seconds, value = min(runs, key=lambda run: run[0])
    Path(sys.argv[2]).write_bytes(pickle.dumps((seconds, peak_memory(), value)))
