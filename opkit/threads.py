"""CPU threads. `NUMBA_NUM_THREADS` sets how many; the default is every core we may use."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import threadpoolctl

Task = TypeVar("Task")
Result = TypeVar("Result")

_share: ContextVar[int] = ContextVar("share", default=numba.config.NUMBA_NUM_THREADS)
_blas_lock = threading.RLock()


def available() -> int:
    """How many threads the calling code may use. Workers divide their parent's share."""
    return _share.get()


def run(
    work: Callable[[Task], Result], tasks: Sequence[Task], *, threaded: bool
) -> Iterator[Result]:
    """`work(task)` for each task, in order."""
    workers = min(available(), len(tasks)) if threaded else 1
    if workers == 1:
        yield from map(work, tasks)
        return
    # A pool that outlived the call would hang in a forked child, such as a data loader.
    share = available() // workers
    with ThreadPoolExecutor(workers, initializer=_share.set, initargs=(share,)) as pool:
        yield from pool.map(work, tasks)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin, on the cores that gridding needs next."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
