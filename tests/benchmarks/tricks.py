"""Each trick for speed must gain 10% on some operation of a user's, or go."""

import timeit

import numpy as np

from tests.benchmarks import clusters, inputs
from tests.benchmarks.harness import row, streampca, warm


def _without_fusion():
    from streampca.engine import task_fusion

    task_fusion.MOST_FUSED = 0


def _without_reused_memory():
    from streampca.engine import allocator

    allocator.reuse_freed_memory = lambda: None


def _without_reuse_on_workers():
    from streampca.engine import allocator

    allocator.reuse_on_worker = bool


def _without_joined_rows():
    from streampca.kernels import buffers

    buffers._LONG_ROW = 0


def _without_joined_products():
    from streampca.kernels import block_moments

    block_moments._FEW_FEATURES = 0


def _without_joined_extremes():
    from streampca.kernels import accumulators

    accumulators._SHORT_ROW = 0


def _without_shortcuts():
    from streampca.models import small_arrays

    small_arrays.MOST_VALUES = 0


def operation(switch, name, path, scratch):
    spca, out = streampca(), scratch / "out.zarr"
    if switch:
        switch()
    if name.startswith("job"):
        outputs = ("model", "scores", "denoised", "outliers")
        return clusters.job(path, scratch, 2 * name.endswith("workers"), outputs)
    k = 2 if "x3-" in path.name else 16
    return {
        "fit": lambda: spca.fit(path, k).n_components,
        "compress": lambda: spca.compress(path, out, max_error="1%").ratio,
    }[name]


def small_calls(switch):
    spca, values = streampca(), inputs.rows(0, 10_000, 50).astype(float)
    if switch:
        switch()
    model = spca.fit(values, 10)
    calls = {"fit": lambda: spca.fit(values, 10), "transform": lambda: model.transform(values[:1])}
    return lambda: {name: min(timeit.repeat(x, number=1, repeat=200)) for name, x in calls.items()}


def with_and_without(bench):
    plain = inputs.npy(bench.folder, 1_000_000, 256)
    stored = inputs.as_zarr(plain, (2**14, 256))
    narrow = inputs.npy(bench.folder, 85_000_000, 3)
    tricks = {
        "fusing a block's tasks": (_without_fusion, "job on workers", stored),
        "reusing freed memory": (_without_reused_memory, "fit", stored),
        "reusing freed memory on workers": (_without_reuse_on_workers, "job on workers", stored),
        "joining rows to subtract": (_without_joined_rows, "fit", narrow),
        "joining rows to multiply": (_without_joined_products, "fit", narrow),
        "joining rows to find the range": (_without_joined_extremes, "compress", narrow),
    }
    for trick, (switch, name, path) in tricks.items():
        if not bench.wants(trick):
            continue
        warm(path)
        turns = [
            [bench.time(operation, x, name, path, bench.scratch).seconds for x in (None, switch)]
            for _ in range(3)
        ]
        with_it, without = np.min(turns, axis=0)
        row(trick, name, path.name, f"with {with_it:.2f} s", f"without {without:.2f} s")
        bench.target(f"{trick}: gain", without / with_it, "≥", 1.1)
    with_them, without = (bench.time(small_calls, x).value for x in (None, _without_shortcuts))
    for name, seconds in with_them.items():
        row(
            "shortcut",
            name,
            f"with {1e3 * seconds:.3g} ms",
            f"without {1e3 * without[name]:.3g} ms",
        )
        bench.target(f"the shortcut of a small {name}: gain", without[name] / seconds, "≥", 1.1)
    bench.done_with(plain, stored, narrow)
