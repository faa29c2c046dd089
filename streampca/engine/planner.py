"""Choosing the solver, the blocks and the threads. Integers only: no data, no dask."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from streampca.engine.grid import Grid
from streampca.engine.source import BLOCK_BYTES
from streampca.errors import BudgetError
from streampca.options import Count, Solver

DEFAULT_MEMORY = 10**9
LIBRARIES = 300 * 10**6
"""What the interpreter and its libraries hold before any data is read."""
SCRATCH = 32 * 10**6
"""What a thread holds besides its blocks: kernels' buffers, BLAS's, and what it has just freed."""
LAPACK_LIMIT = 32_766
"""The largest matrix whose workspace 32-bit LAPACK can address."""
_FILLING_BYTES = 20
"""For each value of a block whose gaps are filled: its estimate, the result, and the masks."""
MOST_TASKS = 100_000
SPARE = 10
"""Extra vectors that the wide solvers carry, to sharpen the last wanted one."""


@dataclass(frozen=True)
class Budget:
    """The memory and threads of one process."""

    memory: int
    ceiling: int
    """How far `memory` may grow if the work cannot be done in less."""
    threads: int
    shared: bool = False
    """Whether all threads run tasks whatever the plan says, as on a cluster's workers."""

    @property
    def working(self) -> int:
        """Bytes for data. Workers spill from 60% of their limit."""
        memory = self.memory * 6 // 10 if self.shared else self.memory
        return max(memory - LIBRARIES, memory // 2)

    @property
    def most(self) -> int:
        """Bytes for data, once `memory` has grown."""
        return max(self.working, self.ceiling - LIBRARIES)

    def threads_for(self, task: int, fixed: int = 0) -> int:
        # A quarter of a task's estimate is for its buffers, which small tasks outgrow.
        each = max(task, task * 3 // 4 + SCRATCH)
        fitting = (self.memory - LIBRARIES - fixed) // each
        return self.threads if self.shared else max(min(self.threads, fitting), 1)


@dataclass(frozen=True)
class Geometry:
    """How a matrix is stored: its chunks along the samples and along each variable's features."""

    samples: Grid
    features: tuple[Grid, ...]
    itemsize: float
    """Bytes in memory per cell of the matrix; a fraction for sparse data."""
    density: float = 1.0
    in_memory: bool = False
    in_blocks: bool = False
    """The data is a dask array of the user's, whose blocks are computed whole."""

    @property
    def n(self) -> int:
        return math.prod(self.samples.shape)

    @property
    def m(self) -> int:
        return sum(math.prod(grid.shape) for grid in self.features)


@dataclass(frozen=True)
class Tiling:
    """Blocks of samples, and panels of features. Without `panels` a block has every feature."""

    rows: Grid
    panels: tuple[Grid, ...] | None
    block_bytes: int
    reads: float = 1.0
    """How often one pass decodes each chunk."""


@dataclass(frozen=True)
class Plan:
    """What `fit` would do. Print it for a summary."""

    solver: str
    reason: str
    n_samples: int
    n_features: int
    passes: int
    """Reads of the data; an estimate where `repeats` says so."""
    block_shape: tuple[int, int]
    """Samples and features in memory at a time, per thread."""
    peak_memory: int
    """Predicted bytes for the whole process."""
    memory: int
    threads: int
    max_components: int
    """The most components that fit in memory."""
    tiling: Tiling = field(repr=False)
    gram_tiling: Tiling | None = field(default=None, repr=False)
    gram_threads: int = 1
    segment: int = 1
    """Blocks that one task reads and folds."""
    repeats: str = ""
    for_noise: Plan | None = field(default=None, repr=False)
    """With a wide solver: how to gather the covariance, should the noise need it and it fit."""

    def __str__(self) -> str:
        rows, columns = self.block_shape
        threads = self.gram_threads if self.gram_tiling else self.threads
        samples = f"{self.n_samples:,}" if self.n_samples >= 0 else "an unknown number of"
        return (
            f"data         {samples} samples × {self.n_features:,} features\n"
            f"solver       {self.solver}: {self.reason}\n"
            f"passes       {self.passes}{self.repeats}\n"
            f"blocks       {rows:,} × {columns:,}, {threads} at a time\n"
            f"peak memory  {spelled(self.peak_memory)} of {spelled(self.memory)}"
        )


def spelled(size: float) -> str:
    """A number of bytes, for people."""
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    return f"{size / 1000**power:.4g}"[:4].rstrip(".") + f" {' kMGTP'[power].strip()}B"


def _block_bytes(g: Geometry, budget: Budget, rows: int) -> float:
    row_bytes = max(g.m, 1) * g.itemsize
    # Small inputs get small blocks, so that threads, progress and resuming still have steps.
    target = min(BLOCK_BYTES, max(g.n * row_bytes / 64, 2**20))
    if g.in_memory:  # What is only summed up need not stay in cache.
        target = 2**22 if rows == 1 else min(2 * BLOCK_BYTES, max(g.n * row_bytes / 2, 2**22))
    # Each block goes through all of the components, which a few wide samples would not repay.
    wanted = (
        min(rows * row_bytes, 4 * BLOCK_BYTES) if rows > 1 else min(32 * row_bytes, 2 * BLOCK_BYTES)
    )
    roomy = budget.working // (8 * budget.threads if budget.shared else 16)
    return min(max(target, wanted), roomy * 2 if rows > 1 else roomy)


def tile(geometry: Geometry, budget: Budget, whole: bool = False, rows: int = 1) -> Tiling:
    """Blocks of whole chunks and, memory allowing, `rows` samples. `whole` forbids panels."""
    g, m = geometry, max(geometry.m, 1)
    row_bytes, target = m * g.itemsize, _block_bytes(g, budget, rows)
    width = sum(grid.size for grid in g.features)
    slab = g.samples.size * row_bytes
    if not whole and slab > max(2 * target, 1) and width < m and m > 2 * g.samples.size:
        columns = int(target / g.itemsize) // g.samples.size
        panels = tuple(grid.grown(columns) for grid in g.features)
        widest = max(grid.size for grid in panels)
        return Tiling(g.samples, panels, int(g.samples.size * widest * g.itemsize))
    size = max(int(target / row_bytes), 1)
    if rows > 1 and size < g.n < 16 * size:  # A few blocks should come out even among threads.
        size = math.ceil(g.n / (math.ceil(g.n / size / budget.threads) * budget.threads))
    blocks = g.samples if g.in_blocks else g.samples.grown(size)
    # Chunks that each hold a few features of very many samples must be decoded repeatedly.
    limit = max(budget.working // 6, 2 * g.samples.size * width * g.itemsize)
    if slab > limit and not g.in_blocks:
        blocks = blocks.shrunk(int(limit / row_bytes))
    reads = max(g.samples.size / max(blocks.size, 1), 1)
    return Tiling(blocks, None, int(blocks.size * row_bytes), reads)


def _gram_tiling(g: Geometry, room: int) -> Tiling:
    """Panels that hold all samples, in at most `room` bytes."""
    width = max(grid.size for grid in g.features)
    most = max(int(room / (g.n * g.itemsize)), 1)
    columns = min(max(int(2 * BLOCK_BYTES / (g.n * g.itemsize)), min(4 * g.n, 4096)), most)
    panels = tuple(
        grid.grown(columns) if grid.size <= most or g.in_blocks else grid.shrunk(most)
        for grid in g.features
    )
    widest = max(grid.size for grid in panels)
    size = int(g.n * widest * g.itemsize)
    # A large panel is read in blocks, so that unpacking and joining never copy it whole.
    at_once = g.in_memory or g.density < 1 or size <= 2 * BLOCK_BYTES
    rows = g.samples.grown(g.n if at_once else g.n * BLOCK_BYTES // (2 * size))
    return Tiling(rows, panels, size, max(width / widest, 1))


@dataclass(frozen=True)
class _Route:
    solver: str
    reason: str
    seconds: float
    """A rough cost, only to rank the routes."""
    passes: float
    task: int
    fixed: int
    per_component: int
    tiling: Tiling
    gram_tiling: Tiling | None = None
    gram_pass: tuple[int, int] = (0, 0)
    """Its own `task` and `fixed`."""
    side: int = 0
    """The order of the matrix that LAPACK gets."""
    sums: int = 0
    """What a task adds up in. The components' memory has room for one task's."""

    def need(self, k: int) -> int:
        return max(self.task + self.fixed + k * self.per_component, sum(self.gram_pass))

    def fitting(self, room: int) -> int:
        """The most components that `room` holds."""
        return 0 if self.need(0) > room else (room - self.task - self.fixed) // self.per_component


def _routes(g: Geometry, k: int, groups: int, budget: Budget) -> list[_Route]:
    n, m, cells = g.n, g.m, g.n * g.m
    read = 1e-9 * cells * g.density
    means = 8 * m * (16 + 8 * groups)
    native = tile(g, budget)
    rows = tile(g, budget, whole=True, rows=min(8 * m, 8192))
    chunk = int(g.samples.size * max(grid.size for grid in g.features) * g.itemsize)

    def reading(tiling: Tiling) -> int:
        return 0 if g.in_memory else tiling.block_bytes * 5 // 4 + 2 * chunk

    def adding_up(tiling: Tiling, vectors: int) -> int:
        """A task that multiplies by the transpose holds a sum and a term as wide as its tile."""
        return 16 * vectors * (max(grid.size for grid in tiling.panels) if tiling.panels else m)

    covariance = _Route(
        "covariance",
        f"the {m:,} × {m:,} covariance takes one pass",
        read * rows.reads + cells * m * min(20 * g.density**2, 1) / 5e10 + m**3 / 1.5e10,
        rows.reads,
        reading(rows) + 8 * m * min(rows.rows.size, 8 * m, 8192) + 16 * m * m,
        16 * m * m + means,
        24 * m,
        rows,
        side=m,
    )
    # The Gram pass is over before there are components, so its panels can have their memory.
    threads = budget.threads if budget.shared else min(budget.threads, 2)
    held, beside = 16 * n * n + means, 16 * n * n + 2 * chunk
    panels = _gram_tiling(g, max((budget.working - held) // threads - beside, 2**20))
    copies = 0 if g.in_memory else 2 if g.in_blocks or g.density < 1 else 1
    second = native
    if not native.panels and panels.reads == 1 and not g.in_blocks and g.density == 1:
        second = replace(panels, block_bytes=panels.block_bytes * panels.rows.size // max(n, 1))
    gram = _Route(
        "gram",
        f"the {n:,} × {n:,} Gram matrix is cheaper than the covariance",
        read * (panels.reads + 1) + cells * (n + 4 * k) / 5e10 + n**3 / 1.5e10,
        panels.reads + second.reads,
        reading(second),
        held + 24 * m * SPARE,
        24 * m,
        second,
        panels,
        gram_pass=(beside + copies * panels.block_bytes, held),
        side=n,
        sums=adding_up(second, k + SPARE),
    )
    block = k + 2 * SPARE
    krylov = _Route(
        "krylov",
        "both sides are too large for a dense matrix",
        20 * (read + cells * g.density * block * (4 if g.density == 1 else 40) / 5e10 + 0.05),
        12,
        reading(native) * 2,
        (means + 2 * SPARE * (24 * m + 8 * n + 80 * min(n, m))),
        24 * m + 8 * n + 80 * min(n, m),
        native,
        sums=adding_up(native, block),
    )
    return [covariance, gram, krylov]


def plan(
    geometry: Geometry,
    count: Count,
    solver: Solver,
    groups: int,
    budget: Budget,
    filling: bool = False,
) -> Plan:
    """The cheapest exact route that fits. `filling` gaps takes float64 copies of each block."""
    n, m = geometry.n, geometry.m
    k = min(n, m) if count is None else min(count, n, m) if isinstance(count, int) else 16
    routes = _routes(geometry, k, groups, budget)
    if solver != "auto":
        routes = [replace(r, reason="as asked") for r in routes if r.solver == solver]
    else:
        # One read is promised for tall data, whatever an iteration might save.
        tall = m <= 512 or (n >= 2 * m and (geometry.density == 1 or m <= 4096))
        routes.sort(key=lambda r: 0 if tall and r.solver == "covariance" else r.seconds)
    if not (routes := [route for route in routes if route.side <= LAPACK_LIMIT]):
        raise BudgetError(
            f'solver="{solver}" needs a matrix of more than {LAPACK_LIMIT:,} rows, which LAPACK '
            'cannot decompose. Leave the solver at "auto".'
        )
    most = budget.most
    route = next((route for route in routes if route.need(k) <= most), None)
    if route is None:
        fitting = max(r.fitting(most) for r in routes)
        raise too_large(k, min(r.need(k) for r in routes) + LIBRARIES, budget.ceiling, fitting)

    task, fixed = route.task + route.sums, route.fixed + k * route.per_component - route.sums
    gram_task, gram_fixed = route.gram_pass
    if filling:
        task += int(route.tiling.block_bytes * _FILLING_BYTES / geometry.itemsize)
        if route.gram_tiling:
            gram_task += int(route.gram_tiling.block_bytes * _FILLING_BYTES / geometry.itemsize)
    threads, gram_threads = (
        budget.threads_for(task, fixed),
        budget.threads_for(gram_task, gram_fixed),
    )
    peak = LIBRARIES + max(fixed + threads * task, gram_fixed + gram_threads * gram_task)
    shown = route.gram_tiling or route.tiling
    columns = max(grid.size for grid in shown.panels) if shown.panels else m
    return Plan(
        solver=route.solver,
        reason=route.reason,
        n_samples=n,
        n_features=m,
        passes=math.ceil(route.passes - 0.01),
        block_shape=(n if route.gram_tiling else shown.rows.size, columns),
        peak_memory=peak,
        memory=max(budget.memory, min(peak, budget.ceiling)),
        threads=threads,
        max_components=route.fitting(most),
        tiling=route.tiling,
        gram_tiling=route.gram_tiling,
        gram_threads=gram_threads,
        segment=segment_length(route.tiling, geometry.in_blocks),
        repeats=" or so, until the components converge" if route.solver == "krylov" else "",
    )


def segment_length(tiling: Tiling, in_blocks: bool) -> int:
    """Blocks per task: many, to merge seldom; few, to lose little in a crash."""
    blocks = len(tiling.rows)
    if in_blocks:  # A task holds all of its blocks at once.
        return max(min(blocks // 40, 2 * BLOCK_BYTES // max(tiling.block_bytes, 1)), 1)
    return max(min(blocks // 40, 64), -(-blocks // MOST_TASKS), 1)


def too_large(k: int, need: int, allowed: int, fitting: int) -> BudgetError:
    remedy = f"Ask for n_components={fitting} or fewer, or raise" if fitting > 0 else "Raise"
    return BudgetError(
        f"Fitting {k:,} components needs about {spelled(need)}, and {spelled(allowed)} is allowed. "
        f"{remedy} `memory`{'' if fitting > 0 else ', or store the data in smaller chunks'}."
    )
