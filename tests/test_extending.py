"""A format, a solver and a job output, each added as `docs/architecture.md` says.

Here the module and the entry are patched in. In the package they would be a file and a line.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest

import streampca as spca
from streampca.engine.passes import Pass, reading_bytes
from streampca.engine.tiling import tiling_for
from streampca.io import formats
from streampca.io.contents import Contents, Field
from streampca.io.publish.output import Output, Sink
from streampca.io.raw import RawArray
from streampca.jobs import job_file, schema
from streampca.jobs.outputs.interface import ArrayOutput
from streampca.kernels.spectrum import leading
from streampca.solvers import planner, wide
from streampca.solvers.interface import Estimate, Solver
from streampca.solvers.problem import solution, wanted
from tests.support import B, assert_exact, close, is_b, low_rank

pytestmark = pytest.mark.usefixtures("here")


def pairs_in(path, rows):
    """The format: nothing but rows of two float64."""
    return RawArray(path, 0, (rows, 2), np.dtype("f8"))


def read_pairs(location, _options):
    source = pairs_in(location.path, Path(location.path).stat().st_size // 16).as_source()
    return Contents(str(location), {"data": Field(("sample", "feature"), source)})


def pairs_output(dataset, location):
    (array,) = dataset.data_vars.values()
    stored = pairs_in(location.path, len(array))
    sink = Sink([array.data], lambda _number, box, block: stored.write(box, block))
    return Output(lambda: location.write(bytes(array.nbytes)), [sink], lambda *_: None)


def test_a_format(monkeypatch):
    module = SimpleNamespace(read_pairs=read_pairs, pairs_output=pairs_output)
    for package in "readers", "writers":
        monkeypatch.setitem(sys.modules, f"streampca.io.{package}.pairs", module)
    entry = formats.Format("pairs", (".pairs",), "pairs:read_pairs", "pairs:pairs_output")
    monkeypatch.setitem(formats.FORMATS, "pairs", entry)

    spca.write(B, "b.pairs")
    is_b(spca.fit("b.pairs"))
    spca.run({"input": "b.pairs", "outputs": {"data": "copy.pairs"}})
    close(spca.open("copy.pairs"), B)
    with pytest.raises(spca.StreamPCAError, match=r"\.nii or \.pairs"):
        spca.write(B, "b.unknown")


def estimate(size, budget):
    """The solver: the means first, and then ZᵀZ as a product with the identity."""
    tiling = tiling_for(size.geometry, budget, whole=True)
    task_bytes, held_bytes = reading_bytes(size.geometry, tiling), 8 * size.geometry.m**2
    passes = (Pass(x, tiling, task_bytes, held_bytes) for x in ("finding means", "multiplying"))
    return Estimate("it is an example", 2 * size.read_seconds, tuple(passes))


def solve(matrix, route, problem, checkpoint):
    means_pass, product_pass = route.passes
    z = wide.find_means(matrix, means_pass, problem, checkpoint)
    asked = wanted(z.summary, problem, z.basis.factor)
    product = wide.transposed_times(z, product_pass, np.eye(matrix.geometry.m), both=True)
    covariance = product[np.ix_(z.basis.present, z.basis.present)] / (z.summary.sums.total - 1)
    return solution(z.basis, z.summary, leading(covariance, asked), asked)


def test_a_solver(monkeypatch):
    module = SimpleNamespace(SOLVER=Solver(estimate, solve))
    monkeypatch.setitem(sys.modules, "streampca.solvers.twice", module)
    monkeypatch.setattr(planner, "SolverName", Literal["auto", "twice"])

    np.save("in.npy", values := low_rank(200, 10))
    plan = spca.plan("in.npy", 3)
    assert (plan.solver, plan.passes) == ("twice", 2) and "1 × multiplying" in str(plan)
    assert_exact(spca.fit("in.npy", 3), values)
    np.save("masked.npy", np.c_[values, np.full(200, np.nan)])
    close(spca.fit("masked.npy", 3).components[:, :-1], spca.fit("in.npy", 3).components)


class ResidualOutput(ArrayOutput):
    factor: float = 1.0

    def array(self, materials, draft):
        (data,) = materials.original.data_vars.values()
        return self.factor * (data - materials.model.denoise(materials.data))


def test_a_job_output(monkeypatch):
    class Outputs(schema.Outputs):
        residual: ResidualOutput | None = None

    class Job(schema.Job):
        outputs: Outputs

    monkeypatch.setattr(job_file, "Job", Job)

    np.save("b.npy", B)
    outputs = {"residual": {"path": "left.npy", "factor": 2}}
    job = {"input": "b.npy", "fit": {"n_components": 1}, "outputs": outputs}
    told = spca.run(job, dry_run=True)
    assert (told.passes, told.outputs[0]["bytes"]) == (2, B.nbytes)
    spca.run(job)
    close(np.load("left.npy"), [[0, 0], [0, 0], [-6, 8], [6, -8]])
