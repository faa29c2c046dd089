"""Every operation through every interface, beside its baseline and its fastest peer."""

import json
import shutil
import sys

import numpy as np

from tests.benchmarks import baselines, clusters, compression, inputs, operations
from tests.benchmarks.harness import row, streampca, warm

COMMANDS = {"fit": "fit", "transform": "transform", "denoise": "denoise", "smooth": "denoise"}
COMMANDS |= {"compress": "compress", "decompress": "decompress"}


def _job(operation, path, kept, scratch):
    small, model = {"input": str(kept / "small.zarr")}, {"model": str(kept / "model.zarr")}
    fit, cut = {"fit": {"n_components": 16}}, {"sample": {"start": 1000, "stop": 1002}}
    name, options, more = {
        "fit": ("model", {}, fit),
        "transform": ("scores", {}, model),
        "inverse": ("restored", {}, {**model, "input": str(kept / "scores.zarr")}),
        "denoise": ("denoised", {}, model),
        "smooth": ("denoised", {"smooth": "sample"}, model),
        "outliers": ("outliers", {}, model),
        "regress": ("regression", {"y": str(scratch / "y.npy")}, fit),
        "compress": ("compressed", {"max_error": 0.1}, {}),
        "decompress": ("data", {}, small),
        "slice": ("data", {}, {"input": {"path": small["input"], "select": cut}}),
    }[operation]
    output = {"path": str(scratch / "out.zarr"), **options}
    return {"input": str(path), "outputs": {name: output}, **more}


def in_job(interface, operation, path, kept, scratch):
    spca, job, file = streampca(), _job(operation, path, kept, scratch), scratch / "job.yaml"
    operations.prepare(operation, path, scratch, {})
    file.write_text(json.dumps(job))
    if interface == "command line":
        from streampca.cli import app

        sys.stdout, line = (scratch / "printed").open("w"), ["run", str(file)]
        if operation in COMMANDS:
            (output,) = job["outputs"].values()
            line = [COMMANDS[operation], job["input"], output.pop("path")]
            given = output | job.get("fit", {}) | {"model": job.get("model")}
            line += [f"--{key.replace('_', '-')}={x}" for key, x in given.items() if x]
        return lambda: app(line, standalone_mode=False)

    def timed():
        return spca.run(file).seconds

    if interface == "cluster":
        timed.close = clusters.start(2).shutdown
    return timed


def in_estimator(operation, path, kept, scratch):
    spca, out = streampca(), scratch / "out.zarr"
    model, values = spca.PCA(16), spca.open(path).data
    if operation == "fit":
        return lambda: model.fit(values).n_components_
    model.fit(values[:10_000].compute())
    result = {
        "transform": lambda: model.transform(values),
        "inverse": lambda: model.inverse_transform(spca.open(kept / "scores.zarr").data),
        "denoise": lambda: model.inverse_transform(model.transform(values)),
        "outliers": lambda: model.score_samples(values),
    }[operation]
    return lambda: spca.write(result(), out)


def in_scikit_learn(operation, path, kept, scratch):
    """All in memory, and written under the codec that streampca uses."""
    import zarr
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    stored = zarr.open_array(kept / "scores.zarr/scores" if operation == "inverse" else path)
    model = PCA(16).fit(zarr.open_array(path)[:10_000].astype(float))
    model.components_, model.mean_ = (x.astype("f4") for x in (model.components_, model.mean_))
    search = GridSearchCV(
        make_pipeline(PCA(), LinearRegression()), {"pca__n_components": range(1, 17)}
    )

    def outliers(values):
        scores = model.transform(values)
        left = values - model.inverse_transform(scores)
        return np.stack([scores**2 @ (1 / model.explained_variance_), np.vecdot(left, left)], 1)

    step = {
        "fit": lambda values: PCA(16).fit(values).components_,
        "transform": model.transform,
        "inverse": model.inverse_transform,
        "denoise": lambda values: model.inverse_transform(model.transform(values)),
        "outliers": outliers,
        "regress": lambda values: search.fit(values, values[:, 0]).predict(values)[:, None],
    }[operation]

    def timed():
        result, codec = step(stored[:]), zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
        chunks = (16_384, result.shape[1])
        zarr.create_array(scratch / "out.zarr", data=result, chunks=chunks, compressors=codec)

    return timed


def _peer(bench, operation, plain, path, kept):
    if operation in ("compress", "decompress"):
        bound = 0.1 if operation == "compress" else None
        return "SZ3", bench.time(compression.sz3, plain, kept / "sz3", bound, peer=True)
    if operation not in ("smooth", "slice"):
        return "scikit-learn", bench.time(
            in_scikit_learn, operation, path, kept, bench.scratch, peer=True
        )
    return "no", "peer"


def every_interface(bench):
    plain, kept = inputs.npy(bench.folder, 1_000_000, 256), bench.folder / "kept"
    path = inputs.as_zarr(plain, (16_384, 256))
    shutil.rmtree(kept, ignore_errors=True)
    for operation in (*operations.BASELINES, "slice"):
        warm(path)
        given = operation, path, kept, bench.scratch
        times = {"Python": bench.time(operations.python, *given, {})}
        times |= {x: bench.time(in_job, x, *given) for x in ("command line", "YAML", "cluster")}
        if operation in ("fit", "transform", "inverse", "denoise", "outliers"):
            times["estimator"] = bench.time(in_estimator, *given)
        cells = [f"{name} {result.seconds:.2f} s" for name, result in times.items()]
        if steps := operations.BASELINES.get(operation):
            baseline = bench.time(baselines.baseline, steps, path, bench.scratch).seconds
            cells.insert(0, f"baseline {baseline:.2f} s")
            slowest = max(result.seconds for result in times.values())
            if operation == "regress":  # A job also writes the predictions, in a second pass.
                baseline += bench.time(
                    baselines.baseline, "read project", path, bench.scratch
                ).seconds
                cells.insert(1, f"with predictions {baseline:.2f} s")
            bench.target(
                f"{operation}: the slowest interface over baseline", slowest / baseline, "≤", 2
            )
        row(operation, *cells, "{} {}".format(*_peer(bench, operation, plain, path, kept)))
    bench.done_with(plain, path, kept)
