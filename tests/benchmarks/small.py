"""Small work, where overheads are all there is."""

import compileall
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.harness import row, streampca


def _best(call):
    once = timeit.timeit(call, number=1)
    return min(timeit.repeat(call, number=1, repeat=int(np.clip(1 / once, 3, 200))))


def calls(who, n, m):
    from sklearn.decomposition import PCA

    spca, values = streampca(), inputs.rows(0, n, m).astype(float)
    values -= values[:1000].mean(axis=0)
    make = {
        "streampca": lambda x: spca.fit(x, 10),
        "estimator": spca.PCA(10).fit,
        "scikit-learn": PCA(10).fit,
    }[who]
    model = make(values)
    scores = model.transform(values)
    steps = {
        "fit": lambda: make(values),
        "transform": lambda: model.transform(values),
        "inverse": lambda: model.inverse_transform(scores),
        "one sample": lambda: model.transform(values[:1]),
    }
    return lambda: {name: _best(step) for name, step in steps.items()}


def in_memory(bench):
    for n, m in (10_000, 50), (100_000, 100), (20_000, 1000), (100_000, 500):
        found = {
            who: bench.time(calls, who, n, m, repeat=2).value
            for who in ("streampca", "estimator", "scikit-learn")
        }
        for step, ours in found["streampca"].items():
            row(
                f"{n:,}×{m}",
                step,
                *(f"{who} {1000 * times[step]:.3g} ms" for who, times in found.items()),
            )
            if step != "one sample":
                bench.target(
                    f"{n:,}×{m} {step}: time over scikit-learn's",
                    ours / found["scikit-learn"][step],
                    "≤",
                    0.5 if (n, m, step) == (100_000, 500, "fit") else 1,
                )
        bench.target(
            f"{n:,}×{m}: µs to transform one sample",
            1e6 * found["streampca"]["one sample"],
            "≤",
            200,
        )


def _command(*arguments):
    def once():
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - began

    return min(once() for _ in range(4))


def startup(bench):
    compileall.compile_dir(Path(streampca().__file__).parent, quiet=1)  # As installing does.
    table, job = bench.folder / "small.csv", bench.folder / "small.yaml"
    np.savetxt(table, inputs.rows(0, 100, 6), delimiter=",", header="a,b,c,d,e,f", comments="")
    job.write_text(
        "input: small.csv\noutputs: {model: small/model.zarr, scores: small/scores.parquet}"
    )
    helped, whole = (
        _command("-m", "streampca", "--help"),
        _command("-m", "streampca", "run", job, "--overwrite"),
    )
    libraries = (
        "dask.array, xarray, zarr, scipy.linalg, scipy.sparse, scipy.fft, scipy.ndimage, "
        "pyarrow.csv, pyarrow.parquet, pydantic.main, typer, ruamel.yaml, "
        "filelock, natsort, threadpoolctl, charset_normalizer"
    )
    imports = _command("-c", f"import {libraries}")
    row(
        f"--help {helped:.2f} s",
        f"job on a 100-row CSV {whole:.2f} s",
        f"importing its libraries {imports:.2f} s",
    )
    bench.target("--help: seconds", helped, "≤", 0.4)
    bench.target("job on a 100-row CSV: seconds beyond imports", whole - imports, "≤", 0.5)
