"""Tune each contender to one error target, then time them side by side."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contenders import CONTENDERS, Contender, Settings
from benchmarks.workloads import WORKLOADS, Workload
from opkit import threads
from opkit.arrays import Array
from opkit.metrics import relative_error

TARGET_ERROR = 1.5e-3
SEGMENT_COUNTS = range(5, 12)
STRIDE = 19  # the error is taken on every 19th sample


class Result(NamedTuple):
    settings: Settings
    error: float
    seconds: float
    setup_seconds: float
    peak_megabytes: float


def run(workload: str, names: list[str], rounds: int) -> dict[str, Result]:
    work = WORKLOADS[workload]()
    settings = {name: tune(CONTENDERS[name], work) for name in names}
    operators = {name: CONTENDERS[name].build(work, **settings[name]) for name in names}
    exact = work.direct_sum(STRIDE)
    errors = {name: forward_error(A, work, exact) for name, A in operators.items()}

    # Contenders take turns, so that a slow spell of the machine falls on all of them.
    timings = [{name: _timed(A.N, work.U) for name, A in operators.items()} for _ in range(rounds)]
    results = {}
    for name in names:
        seconds = statistics.median(timing[name] for timing in timings)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            start_up = fresh.submit(_start_up, workload, name, settings[name]).result()
        results[name] = Result(settings[name], errors[name], seconds, *start_up)
    return results


def tune(contender: Contender, work: Workload) -> Settings:
    """The fastest settings that meet the target, judged on a repetition for each thread."""
    if not contender.tunes_segments:
        return contender.candidates[0]
    work = work.first(min(threads.available(), len(work.U)))
    exact = work.direct_sum(STRIDE)
    timed = []
    for candidate in contender.candidates:
        for segments in SEGMENT_COUNTS:
            settings = {**candidate, "segments": segments}
            A = contender.build(work, **settings)
            if forward_error(A, work, exact) <= TARGET_ERROR:
                timed.append((min(_timed(A.N, work.U) for _ in range(4)), settings))
                break
    return min(timed, key=lambda entry: entry[0])[1]


def forward_error(A: Any, work: Workload, exact: Array) -> float:
    y = A(work.U).reshape(*exact.shape[:2], -1)
    return relative_error(y[..., ::STRIDE], exact)


def _start_up(workload: str, name: str, settings: Settings) -> tuple[float, float]:
    """Set-up seconds and peak megabytes, in a process that has run nothing else.

    Set-up is building the operator, plus whatever its first application takes beyond its second.
    """
    work = WORKLOADS[workload]()
    start = time.perf_counter()
    normal = CONTENDERS[name].build(work, **settings).N
    normal(work.U)
    setup = time.perf_counter() - start - _timed(normal, work.U)
    # ru_maxrss would not do: a child inherits it from its parent.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return setup, int(kilobytes) / 1024


def _timed(function: Callable[[Array], Array], x: Array) -> float:
    start = time.perf_counter()
    function(x)
    return time.perf_counter() - start
