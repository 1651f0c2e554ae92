"""CPU threads. `NUMBA_NUM_THREADS` sets how many; the default is every core we may use."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import threadpoolctl

Task = TypeVar("Task")
Result = TypeVar("Result")

_share: ContextVar[int] = ContextVar("share", default=numba.config.NUMBA_NUM_THREADS)


def available() -> int:
    """How many threads the calling code may use. Workers divide their parent's share."""
    return _share.get()


@contextlib.contextmanager
def limited(count: int) -> Iterator[None]:
    """Let the block use `count` threads."""
    token = _share.set(count)
    try:
        yield
    finally:
        _share.reset(token)


def run(work: Callable[[Task], Result], tasks: Sequence[Task], *, threaded: bool) -> list[Result]:
    """`work(task)` for each task. The caller works too, so it never waits for a thread to wake."""
    workers = min(available(), len(tasks)) if threaded else 1
    if workers <= 1:
        return list(map(work, tasks))
    share, waiting = available() // workers, list(enumerate(tasks))[::-1]
    results: list[Any] = [None] * len(tasks)

    def drain() -> None:
        token = _share.set(share)
        try:
            while True:
                try:
                    index, task = waiting.pop()
                except IndexError:
                    return
                results[index] = work(task)
        finally:
            waiting.clear()  # after an error, the others stop too
            _share.reset(token)

    helpers = [_pool().submit(drain) for _ in range(workers - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)  # even after an error, as they may be writing to the caller's memory
    for helper in started:
        helper.result()
    return results


def chunks(length: int, parts: int | None = None) -> list[range]:
    """`range(length)` in nearly equal pieces, by default one for each thread."""
    parts = min(parts or available(), length)
    return [range(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "opkit")


class _SerialBlas:
    """Holds BLAS to one thread: its idle threads spin, on the cores that gridding needs next.

    It may be entered again, from any thread. The last to leave restores the setting.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._before = threading.Lock(), 0, list[int]()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._before = [library.get_num_threads() for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            for library, count in zip(_blas(), self._before, strict=True):
                if not self._holders:
                    library.set_num_threads(count)


serial_blas = functools.cache(_SerialBlas)


@functools.cache
def _blas() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


if hasattr(os, "register_at_fork"):  # a forked child, such as a data loader, has no other threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=serial_blas.cache_clear)
