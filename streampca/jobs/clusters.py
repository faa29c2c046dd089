"""Connecting to a job's cluster, or starting one."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name

import dask.config
from distributed import Client, LocalCluster
from distributed.deploy import Cluster

from streampca.engine.budget import DEFAULT_MEMORY
from streampca.engine.cluster import PATIENCE
from streampca.errors import ClusterError
from streampca.jobs import sections

_LOOPBACK = "127.0.0.1"


def _start(asked: sections.Cluster, memory: int | None) -> Cluster:
    try:
        kind = resolve_name(asked.kind) if asked.kind else LocalCluster
    except (ImportError, AttributeError, ValueError) as error:
        raise ClusterError(
            f"cluster.class: {error}. Check the name, and install its package."
        ) from None
    if not (inspect.isclass(kind) and issubclass(kind, Cluster)):
        raise ClusterError(
            f"cluster.class: {asked.kind} is not a dask cluster like dask_jobqueue.SLURMCluster."
        )
    arguments: dict = dict(asked.arguments)
    dashboard = {"dashboard_address": f"{_LOOPBACK}:0"}
    if issubclass(kind, LocalCluster):
        arguments = {
            "n_workers": asked.workers,
            "threads_per_worker": asked.threads,
            "memory_limit": memory or max(DEFAULT_MEMORY, _share(asked.workers or 1)),
            "host": _LOOPBACK,
            "worker_dashboard_address": f"{_LOOPBACK}:0",
            "silence_logs": logging.ERROR,
            **dashboard,
            **arguments,
        }
    elif "scheduler_options" in arguments or kind.__module__.startswith("dask_jobqueue"):
        arguments["scheduler_options"] = dashboard | arguments.get("scheduler_options", {})
    try:
        cluster = kind(**arguments)
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise ClusterError(
            f"Cannot start {kind.__name__}: {error}. Check cluster.arguments."
        ) from None
    if asked.workers and not issubclass(kind, LocalCluster):
        cluster.scale(asked.workers)
    return cluster


def _share(workers: int) -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT // (2 * workers))


@contextmanager
def connected(asked: sections.Cluster, memory: int | None, folder: str) -> Iterator[None]:
    """Make the job's cluster the one that dask computes on."""
    with ExitStack() as stack:
        # Once the scheduler is lost, so is the work on it: do not wait for it to come back.
        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": f"{PATIENCE}s"}))
        where: dict = {"address": asked.address}
        if asked.scheduler_file:
            where = {"scheduler_file": sections.resolved(folder, asked.scheduler_file)}
            if not os.path.exists(where["scheduler_file"]):
                raise ClusterError(
                    f"There is no file {where['scheduler_file']}. Start the scheduler first."
                )
        elif not asked.address:
            where = {"address": stack.enter_context(_start(asked, memory))}
        try:
            client = Client(**where, timeout=PATIENCE // 2)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise ClusterError(
                f"Cannot reach the dask scheduler at {asked.address or asked.scheduler_file}: "
                f"{str(error) or 'no answer'}. Check the address, and that it runs."
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                client.close(timeout=2)
