"""Run the contenders on one case, each time in a new process."""

import importlib
import importlib.util
import json
import math
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmarks import reference
from benchmarks.contenders import CONTENDERS, entrants
from benchmarks.measure import Job, Limits, Result, Settings
from benchmarks.workloads import TINY, WORKLOADS

SETTINGS = Path(__file__).with_name("settings.json")
REFERENCES = Path(__file__).parents[1] / "build" / "benchmarks" / "references"
NETWORKS = ("inference", "training")
EAGER = "eager"  # the networks' one peer
CG_ITERATIONS, NETWORK_STEPS = 30, 4
LONGEST_SOLVE = 120.0  # seconds, for a peer that has no rival yet
QUICK_SOLVE = 1.5  # seconds; only these are noisy enough to repeat
MISSING, INEXPRESSIBLE, FAILED = "not installed", "cannot express it", "failed"
UNLOADABLE = "does not load"

Outcomes = dict[str, Result | str]  # by contender; a string says why there is no result


class Options(NamedTuple):
    device: int = -1
    iterations: int | None = None
    rounds: int = 3
    budget: float = 1.0


class OperatorCase:
    def __init__(self, workload: str, size: str, options: Options) -> None:
        self.name, self.options = f"{workload} {size}", options
        self.work, self.tiny = WORKLOADS[workload][size](), WORKLOADS[workload][TINY]()
        self.iterations = options.iterations or CG_ITERATIONS
        self.entrants = entrants(self.work, gpu=options.device >= 0)

    @cached_property
    def reference(self) -> reference.Reference:
        return reference.cached(self.work, REFERENCES)

    def obstacle(self, name: str) -> str | None:
        contender = CONTENDERS[name]
        if contender.choices(self.work) is None:
            return INEXPRESSIBLE
        return None if contender.installed else MISSING

    def key(self, name: str) -> str:
        """Of a contender's stored settings. Those for the CPU would slow it on a GPU."""
        return f"{self.name} {name}{' cuda' * (self.options.device >= 0)}"

    def settings(self, name: str) -> Settings:
        stored = json.loads(SETTINGS.read_text()).get(self.key(name), {})
        return {**CONTENDERS[name].safe_settings(self.work), **stored}

    def run(self, name: str, limits: Limits, settings: Settings | None = None) -> Result:
        settings = settings or self.settings(name)
        job = Job(self.work, self.tiny, self.reference, settings, self.options.device, limits)
        return _in_new_process(CONTENDERS[name].module, job)


class NetworkCase:
    entrants = ("opkit", EAGER)

    def __init__(self, workload: str, size: str, options: Options) -> None:
        self.name, self.options = f"{workload} {size}", options
        self.iterations = options.iterations or NETWORK_STEPS

    def obstacle(self, name: str) -> str | None:
        return None if importlib.util.find_spec("torch") else MISSING

    def run(self, name: str, limits: Limits) -> Result:
        arguments = *self.name.split(), name == EAGER, self.options.device, limits
        return _in_new_process("benchmarks.networks", *arguments)


def make_case(workload: str, size: str, options: Options) -> OperatorCase | NetworkCase:
    return (NetworkCase if workload in NETWORKS else OperatorCase)(workload, size, options)


def compare(case: OperatorCase | NetworkCase, names: Sequence[str]) -> Outcomes:
    """Contenders take turns, so that a slow spell of the machine falls on all. The best counts."""
    outcomes: Outcomes = {}
    for name in filter(names.__contains__, case.entrants):
        outcomes[name] = case.obstacle(name) or _attempt(case, name, outcomes)
    for _ in range(case.options.rounds - 1):
        for name, result in results(outcomes).items():
            in_reach = not is_peer(name) or result.solve_seconds < 1.5 * _rival(outcomes)
            if in_reach and result.solve_seconds < QUICK_SOLVE:
                again = _attempt(case, name, outcomes)
                if isinstance(again, str) or again.solve_seconds < result.solve_seconds:
                    outcomes[name] = again
    return outcomes


def is_peer(name: str) -> bool:
    return name == EAGER or CONTENDERS[name].peer


def results(outcomes: Outcomes) -> dict[str, Result]:
    return {name: result for name, result in outcomes.items() if isinstance(result, Result)}


def accurate_peers(outcomes: Outcomes) -> list[Result]:
    return [r for name, r in results(outcomes).items() if is_peer(name) and r.meets_target]


def _rival(outcomes: Outcomes) -> float:
    return min((r.solve_seconds for r in accurate_peers(outcomes)), default=LONGEST_SOLVE)


def _attempt(case: OperatorCase | NetworkCase, name: str, outcomes: Outcomes) -> Result | str:
    budget = case.options.budget if is_peer(name) else math.inf
    try:
        return case.run(name, Limits(case.iterations, budget, _rival(outcomes)))
    except ImportError as error:  # cuFINUFFT's wheel, for one, loads only with its own CUDA
        return f"{UNLOADABLE if is_peer(name) else FAILED}: {error}"
    except Exception as error:  # one broken peer should not lose the rest of a long run
        return f"{FAILED}: {' '.join(repr(error).split())}"


def preload(workloads: Sequence[str], names: Sequence[str]) -> None:
    """Import libraries once, in the idle process that every measurement is forked from."""
    modules = [CONTENDERS[name].module for name in names if name in CONTENDERS]
    networks = ["benchmarks.networks"] if set(workloads) & set(NETWORKS) else []
    multiprocessing.set_forkserver_preload([__name__, *modules, *networks])


def _in_new_process(module: str, *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_call, module, *arguments).result()


def _call(module: str, *arguments: object) -> Result:
    # FINUFFT prints a warning at each of MRpro's calls. Errors come back as exceptions.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    return importlib.import_module(module).run(*arguments)
