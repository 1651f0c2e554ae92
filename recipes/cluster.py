"""Slices on Dask's workers, each of which opens the scan and reads its own."""

import contextlib
import logging
import logging.handlers
import os
import queue
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import dask.config
import distributed

from opkit import threads
from opkit.checks import InputError
from opkit.io.problem import ProblemKey
from opkit.recipes.slices import Job, Solved, open_with

log = logging.getLogger(__name__)

# Dask always serves HTTP beside each process, on every interface unless it is told otherwise.
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Dask's own setting would hand every temporary array back to the system.
KEEP_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
# Ctrl-C reaches the workers too. They leave it to the client, which then closes them.
WORKER = {
    "nthreads": 1,
    "memory_limit": 0,
    "preload": ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
}

Keys = Sequence[ProblemKey]


@contextlib.contextmanager
def connected(workers: int | None, scheduler: str | None, device: str) -> Iterator["Cluster"]:
    """To `scheduler`, or to this many new processes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_quiet_dask())
        address = stack.enter_context(_local_cluster(workers, device)) if workers else scheduler
        try:
            distributed.comm.get_address_host(address)  # a client given nonsense cannot be closed
            client = stack.enter_context(distributed.Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the scheduler at {address}: {error}") from error
        if not client.nthreads():
            log.info("Waiting for workers to join %s", address)
        yield Cluster(client, max(1, threads.available() // workers) if workers else None)


class Cluster:
    """`share` is each slice's threads. None divides a worker's among the slices it has at once."""

    def __init__(self, client: distributed.Client, share: int | None) -> None:
        self.client, self.share = client, share

    def solve(self, path: Path, job: Job, slices: Sequence[Keys]) -> Iterator[list[Solved]]:
        """Each slice's results, as it finishes. They wait on the workers until they are taken."""
        job = replace(job, settings=job.settings.anchored(), progress=False)
        futures = distributed.as_completed(loop=self.client.loop)
        for number, keys in enumerate(slices):
            task = _solve, path.absolute(), job, keys, self.share
            futures.add(self.client.submit(*task, pure=False, priority=-number))
        for future in futures:
            try:
                results, warnings = future.result()
            except distributed.KilledWorker as error:
                raise ChildProcessError(
                    "a slice killed each worker that took it: they may be short of memory"
                ) from error
            except distributed.CancelledError as error:
                raise ConnectionError("the scheduler was lost, or cancelled the run") from error
            future.release()
            for warning in warnings:
                log.warning("%s", warning)
            yield results


def _solve(path: Path, job: Job, keys: Keys, share: int | None) -> tuple[list[Solved], list[str]]:
    share = share or max(1, threads.available() // distributed.get_worker().state.nthreads)
    with threads.limited(share), _warnings() as records, open_with(path, job.settings) as scan:
        results = list(job.solve(scan, keys))
    return results, [records.get().getMessage() for _ in range(records.qsize())]


@contextlib.contextmanager
def _warnings() -> Iterator[queue.SimpleQueue[logging.LogRecord]]:
    """This thread's, which would otherwise stay in the worker's log."""
    records, thread = queue.SimpleQueue[logging.LogRecord](), threading.get_ident()
    handler, logger = logging.handlers.QueueHandler(records), logging.getLogger("opkit")
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def _quiet_dask() -> Iterator[None]:
    """It logs every connection. Whatever ends a run also arrives as an exception."""
    logger = logging.getLogger("distributed")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before


@contextlib.contextmanager
def _local_cluster(workers: int, device: str) -> Iterator[str]:
    """Its address. A worker that dies is replaced, and its slice is solved again."""
    quiet, before = {"silence_logs": logging.CRITICAL}, dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="opkit-workers-") as folder:
        options = LOOPBACK | WORKER | quiet | {"local_directory": folder}
        nannies = {
            number: {"cls": distributed.Nanny, "options": options | {"env": environment}}
            for number, environment in enumerate(environments(workers, device))
        }
        scheduler = {"cls": distributed.Scheduler, "options": LOOPBACK | {"port": 0}}
        try:
            with (
                dask.config.set(KEEP_MEMORY),
                distributed.SpecCluster(nannies, scheduler, **quiet) as cluster,
            ):
                yield cluster.scheduler_address
        finally:  # Dask sets its workers' thread counts in this process's environment
            os.environ.update(before)
            for name in os.environ.keys() - before.keys():
                del os.environ[name]


def environments(workers: int, device: str) -> list[dict[str, str]]:
    """What sets each worker apart: on GPUs, it sees one of those that this process sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(workers)))
    return [{"CUDA_VISIBLE_DEVICES": gpus[i]} if device == "cuda" else {} for i in range(workers)]
