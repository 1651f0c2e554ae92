"""One contender's solve, measured."""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numba.core.event
import numpy as np
import sigpy as sp

from benchmarks.reference import Reference
from benchmarks.workloads import Workload
from opkit import timing
from opkit.arrays import Array

TARGET_ERROR = 1.5e-3
Settings = dict[str, Any]


class Model(Protocol):
    """A workload in some library, with the shapes that `Workload` gives."""

    def forward(self, x: Array) -> Array: ...
    def normal(self, x: Array) -> Array: ...
    def solve(self, y: Array, iterations: int) -> Iterator[object]:
        """Conjugate gradients from zero. It yields after each iteration."""


class Limits(NamedTuple):
    """A solve is cut off after `budget` seconds if it is on course to take longer than `rival`."""

    iterations: int
    budget: float = float("inf")
    rival: float = 0.0


class Job(NamedTuple):
    work: Workload
    tiny: Workload  # of the same kind, to warm up on
    reference: Reference
    settings: Settings
    device: int
    limits: Limits


@dataclass(frozen=True)
class Result:
    setup_seconds: float
    iteration_seconds: float
    solve_seconds: float
    iterations: int
    iterations_run: int
    peak_megabytes: float
    forward_error: float | None = None
    normal_error: float | None = None
    settings: Settings = field(default_factory=dict)
    route: str | None = None

    @property
    def extrapolated(self) -> bool:
        return self.iterations_run < self.iterations

    @property
    def error(self) -> float:
        """The normal operator applies the model twice, so it is allowed twice the error."""
        return float(np.max([self.forward_error or 0, (self.normal_error or 0) / 2]))  # keeps NaN

    @property
    def meets_target(self) -> bool:
        return self.error <= TARGET_ERROR


class Stopwatch:
    """A context whose clock stands still while Numba compiles code or loads it from its cache."""

    def __init__(self, device: int) -> None:
        self.device, self.compiler = sp.Device(device), numba.core.event.TimingListener()

    def __enter__(self) -> Callable[[], float]:
        numba.core.event.register("numba:compiler_lock", self.compiler)
        return self._now

    def __exit__(self, *_: object) -> None:
        numba.core.event.unregister("numba:compiler_lock", self.compiler)

    def _now(self) -> float:
        return timing.clock(self.device) - (self.compiler.duration if self.compiler.done else 0)


class Run(NamedTuple):
    """The seconds from the start to the end of each iteration, and to the end of all."""

    marks: list[float]
    total: float
    peak_megabytes: float

    def result(self, limits: Limits, spare: float = 0.0, **details: Any) -> Result:
        """`spare` stands for an iteration's time if only the first one, which sets up, was run."""
        iteration = statistics.median([b - a for a, b in pairwise(self.marks)] or [spare])
        solve = self.total + (limits.iterations - len(self.marks)) * iteration
        setup, counts = max(self.marks[0] - iteration, 0), (limits.iterations, len(self.marks))
        return Result(setup, iteration, solve, *counts, self.peak_megabytes, **details)


def follow(steps: Iterable[object], device: int, limits: Limits) -> Run:
    """Time a generator that sets itself up, then yields after each iteration."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident, marks = megabytes("VmRSS"), []
    with Stopwatch(device) as now:
        start = now()
        for _ in steps:
            marks.append(now() - start)
            if _hopeless(marks, limits):
                break
        return Run(marks, now() - start, megabytes("VmHWM") - resident)


def _hopeless(marks: list[float], limits: Limits) -> bool:
    if len(marks) == 1:
        # The first iteration cannot be told from the set-up, so judge only a very slow one.
        return marks[0] > max(limits.budget, limits.rival / 5)
    quickest = min(b - a for a, b in pairwise(marks))
    end = marks[-1] + (limits.iterations - len(marks)) * quickest
    return marks[-1] > limits.budget and end > limits.rival


def megabytes(key: str, process: int | str = "self") -> float:
    """A line of a process's status. One that has ended has none."""
    status = Path(f"/proc/{process}/status").read_text()
    return sum(map(int, re.findall(rf"{key}:\s*(\d+)", status))) / 1024


def measure(build: Callable[..., Model], job: Job) -> Result:
    """Solve with `build(work, device, **settings)`, then check it against the reference."""
    device, models = sp.Device(job.device), []

    def solve(work: Workload, y: Array, iterations: int) -> Iterator[object]:
        models.append(build(work, device, **job.settings))
        yield from models[-1].solve(y, iterations)

    with device:
        list(solve(job.tiny, sp.to_device(job.tiny.data(), device), 2))
        models.clear()
        y, x = (sp.to_device(array, device) for array in (job.work.data(), job.reference.x))
        run = follow(solve(job.work, y, job.limits.iterations), job.device, job.limits)
        (model,) = models
        with Stopwatch(job.device) as now:
            start = now()
            product = model.normal(x)
            seconds = now() - start
        return run.result(
            job.limits,
            seconds,
            forward_error=job.reference.forward_error(sp.to_device(model.forward(x))),
            normal_error=job.reference.normal_error(sp.to_device(product)),
            settings=job.settings,
            route=getattr(model, "route", None),
        )
