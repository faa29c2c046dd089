"""Jobs in processes of their own, which get a signal at a chosen point."""

import multiprocessing
import os
import signal
import sys
from itertools import count

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["streampca.jobs.run", "streampca.cli", "netCDF4", "h5py"])
_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def _run(job, folder, point, number, total):
    from streampca.cli import main

    events = count(1)

    def hook(event, arguments):
        if event in _EVENTS and str(arguments[0]).startswith(folder):
            total.value = seen = next(events)
            if seen == point:
                os.kill(os.getpid(), number)

    sys.addaudithook(hook)
    sys.argv = ["streampca", "run", job]
    main()


def start(job, folder, point=0, number=signal.SIGKILL):
    """Run the command, and signal it at its `point`-th operation on the files under `folder`."""
    total = CONTEXT.RawValue("i")
    process = CONTEXT.Process(target=_run, args=(str(job), str(folder), point, number, total))
    process.start()
    process.total = total
    return process


def finish(*arguments):
    """The exit code, and how many operations there were."""
    (process := start(*arguments)).join()
    return process.exitcode, process.total.value
