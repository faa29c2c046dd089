"""What would stop many threads, measured on few: the GIL, serial merging, and the budget."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
from threadpoolctl import threadpool_limits

from tests.benchmarks import inputs
from tests.benchmarks.harness import row, streampca

_RATE, _SECONDS = 500, 6


def under_the_gil(name, path, scratch):
    """py-spy looks at this process while it repeats the operation on one thread."""
    spca, out, profile = streampca(), scratch / "out.zarr", path.with_name(f"{name}.stacks")
    model = spca.fit(path, 16)
    operation = {
        "fit": lambda: spca.fit(path, 16),
        "denoise": lambda: spca.write(model.denoise(path), out, overwrite=True),
        "compress": lambda: spca.compress(path, out, max_error=0.1, overwrite=True),
    }[name]
    spy = [shutil.which("py-spy", path=Path(sys.executable).parent), "record", "--gil"]
    spy += ["--nonblocking", "--format=raw", f"--rate={_RATE}", f"--duration={_SECONDS}"]

    def timed():
        with dask.config.set(num_workers=1), threadpool_limits(1):
            line = [*spy, f"--pid={os.getpid()}", f"--output={profile}"]
            with subprocess.Popen(line, stdout=subprocess.DEVNULL) as watching:
                while watching.poll() is None:
                    operation()
        held = sum(int(line.rpartition(" ")[2]) for line in profile.read_text().splitlines())
        return held / (_RATE * _SECONDS)

    return timed


def merging(path):
    """The share of a covariance's time that goes into adding up the results of 32 threads."""
    from streampca.engine import executor

    spca, deliver, spent = streampca(), executor._InOrder._deliver_unlocked, []

    def watched(self, result):
        began = time.thread_time()
        deliver(self, result)
        spent.append(time.thread_time() - began)

    def timed():
        executor._InOrder._deliver_unlocked, began = watched, time.process_time()
        with dask.config.set(num_workers=32):
            spca.fit(path, 16, solver="covariance")
        return sum(spent) / (time.process_time() - began)

    return timed


def many_threads(bench):
    path = inputs.npy(bench.folder, 1_000_000, 256)
    for name in "fit", "denoise", "compress":
        share = bench.time(under_the_gil, name, path, bench.scratch).value
        bench.target(f"{name}: % of the time under the GIL", 100 * share, "≤", 4)
    wide = inputs.npy(bench.folder, 131_072, 2048)
    for each in path, wide:
        row(each.name, f"serial merging: {bench.time(merging, each).value:.1%} of the work")
    for m in 256, 1024, 2048:
        values = np.broadcast_to(np.float32(0), (10**7, m))
        with dask.config.set(num_workers=32):
            bench.target(f"threads of 32 at {m}", streampca().plan(values, 16).threads, "≥", 24)
    bench.done_with(path, wide)
