"""Run the benchmarks: `python -m tests.benchmarks [SUITE ...]`. See docs/benchmarks.md."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tests.benchmarks import (
    analysis,
    clusters,
    compression,
    fields,
    fitting,
    interfaces,
    network,
    noise,
    operations,
    own_paths,
    scaling,
    small,
    tricks,
    uses,
)
from tests.benchmarks.harness import Bench

SUITES = {
    "tall": fitting.tall,
    "slow": fitting.slow_spectra,
    "both": fitting.large_both_ways,
    "others": fitting.out_of_core,
    "wide": fitting.wide,
    "sparse": fitting.sparse,
    "formats": fitting.formats,
    "fields": fields.own_formats,
    "network": network.object_store,
    "threads": scaling.many_threads,
    "paths": own_paths.against_libraries,
    "tricks": tricks.with_and_without,
    "bounded": fitting.bounded,
    "ratios": compression.ratios,
    "codec": compression.speed,
    "quality": uses.quality,
    "noise": noise.kinds_of_noise,
    "counts": noise.counts,
    "diffusion": noise.diffusion,
    "gaps": noise.gaps,
    "alarms": noise.alarms,
    "denoise": uses.denoising,
    "regress": uses.regression,
    "analysis": analysis.speed,
    "agreement": analysis.agreement,
    "small": small.in_memory,
    "startup": small.startup,
    "cluster": clusters.scaling,
    "huge": clusters.huge,
    "operations": operations.every_input,
    "interfaces": interfaces.every_interface,
}
USUAL = ["tall", "slow", "both", "small", "network", "threads"]
"""Those that run by default."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
parser.add_argument("--all", action="store_true", help="every suite, which takes over an hour")
parser.add_argument("--folder", type=Path, help="keep the generated files here for the next run")
parser.add_argument("--patience", type=float, default=45, help="seconds until a peer is stopped")
parser.add_argument("--no-peers", action="store_true", help="only streampca and the baselines")
parser.add_argument("--match", default="", help="only the cases whose name holds this")
parser.add_argument("--spectra", nargs="*", default=[], metavar="FILE", help="more .npy cubes")
parser.add_argument("--fields", nargs="*", default=[], metavar="FILE:VARIABLE", help="more grids")
parser.add_argument("--plot", type=Path, help="draw size against error into this file")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")

bench = Bench(arguments.folder or Path(tempfile.mkdtemp(prefix="streampca-")), arguments)
bench.folder.mkdir(parents=True, exist_ok=True)
try:
    for name in arguments.suites or (SUITES if arguments.all else USUAL):
        print(f"\n## {name}\n", flush=True)
        SUITES[name](bench)
        bench.print_targets()
finally:
    if arguments.folder is None:
        shutil.rmtree(bench.folder)
