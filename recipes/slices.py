"""One slice of a scan, from its readouts to its images. Slices share nothing but the file."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from opkit.arrays import Array
from opkit.calibration.strength import noise_level
from opkit.calibration.temporal import Spectrum
from opkit.checks import InputError
from opkit.gpu import named_device
from opkit.io.formats import open_scan
from opkit.io.problem import Problem, ProblemKey
from opkit.io.result import Solve
from opkit.io.scan import Scan
from opkit.recipes.basis import Rank, estimate_spectrum
from opkit.recipes.forge_model import Solution, solve_lowrank, solve_sense
from opkit.recipes.preparation import Preparation
from opkit.recipes.settings import Settings
from opkit.report import Comparison

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Solved:
    """One pair of images and all that is recorded of it, on the grid of the output."""

    key: ProblemKey
    label: str
    series: Array
    record: Solve
    steps: Sequence[str]
    estimates: dict[str, Array]  # the slice's, on the grid that was solved for
    spectrum: Spectrum | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class SenseJob:
    settings: Settings
    progress: bool
    device: str

    def labels(self, scan: Scan) -> list[str]:
        return [key.label(rep) for key in scan.problems for rep in range(scan.repetitions)]

    def solve(self, scan: Scan, keys: Sequence[ProblemKey]) -> Iterator[Solved]:
        device, prepared = named_device(self.device), Preparation(scan, keys, self.settings)
        for key in keys:
            problem = prepared.problem(key)
            _warn_of_gaps(scan, key, problem, "they get no image")
            for rep in problem.repetitions:
                alone = solve_sense(problem, rep, self.settings, self.progress, device)
                series, record = scan.geometry.present(alone.series), alone.record
                yield Solved(
                    key, key.label(rep), series, record, prepared.steps, prepared.estimates
                )


@dataclass(frozen=True)
class LowRankJob:
    settings: Settings
    progress: bool
    device: str
    basis: Array | None  # None estimates one for each problem
    rank: Rank
    separate: Settings | None  # for a per-repetition reconstruction to compare with

    def labels(self, scan: Scan) -> list[str]:
        return [key.label() for key in scan.problems]

    def solve(self, scan: Scan, keys: Sequence[ProblemKey]) -> Iterator[Solved]:
        device = named_device(self.device)
        prepared, present = Preparation(scan, keys, self.settings), scan.geometry.present
        for key in keys:
            problem, basis, rank, spectrum = prepared.problem(key), self.basis, self.rank, None
            if basis is None or rank == "auto":
                spectrum, source = estimate_spectrum(
                    problem, prepared.navigators(key), scan.repetitions
                )
                prepared.say(f"The {'basis' if basis is None else 'rank'} is from {source}.")
                basis = spectrum.basis if basis is None else basis
                rank = min(spectrum.rank, basis.shape[1]) if rank == "auto" else rank
            assert isinstance(rank, int | np.integer)
            if np.linalg.matrix_rank(basis[list(problem.repetitions), :rank]) < rank:
                raise InputError(
                    f"{key.label()}: its {len(problem.repetitions)} measured repetitions do not "
                    f"determine {rank} columns of v: lower the rank (-L)"
                )
            effect = "they are left zero" if self.basis is None else "the basis fills them in"
            _warn_of_gaps(scan, key, problem, effect)
            joint = solve_lowrank(problem, basis[:, :rank], self.settings, self.progress, device)
            yield Solved(
                key,
                key.label(),
                present(joint.series),
                replace(joint.record, U=present(joint.record.U)),
                prepared.steps,
                prepared.estimates,
                spectrum,
                self._comparison(scan, problem, joint),
            )

    def _comparison(self, scan: Scan, problem: Problem, joint: Solution) -> Comparison | None:
        if self.separate is None or problem.is_blank:
            return None
        separate = np.full_like(joint.series, np.nan)
        residuals = np.full((3, len(separate)), np.nan)
        noise = noise_level(list(problem.repetitions.values()), problem.shape)
        for rep, together in joint.misfits(problem).items():
            alone = solve_sense(problem, rep, self.separate, self.progress, joint.device)
            kspace = problem.repetitions[rep].kspace
            floor = noise * math.sqrt(np.count_nonzero(kspace))
            floor /= float(np.linalg.norm(kspace.astype(complex)))
            separate[rep] = alone.series[0]
            residuals[:, rep] = together, alone.misfits(problem)[rep], floor
        return Comparison(scan.geometry.present(separate), *residuals[: 3 if noise else 2])


Job = SenseJob | LowRankJob


def open_with(scan: str | PathLike[str], settings: Settings) -> Scan:
    names = "matrix", "shots", "units", "axes", "trajectory"
    return open_scan(scan, **{name: getattr(settings, name) for name in names})


def _warn_of_gaps(scan: Scan, key: ProblemKey, problem: Problem, effect: str) -> None:
    if missing := sorted(set(range(scan.repetitions)) - set(problem.repetitions)):
        log.warning("%s: repetitions %s have no readouts; %s", key.label(), missing, effect)
