"""`opkit lowrank` and `opkit sense`: a scan in, a folder of images out."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError, check_count
from opkit.io.forge import ForgeFile
from opkit.io.nifti import image_names, write_series
from opkit.io.problem import ProblemKey
from opkit.io.result import Solve, add_solve, start_result
from opkit.io.staging import staged
from opkit.recipes.forge_model import solve_lowrank, solve_sense
from opkit.recipes.settings import Settings

log = logging.getLogger(__name__)

Solved = tuple[str, Array, Solve]  # the label, the series and the record


def lowrank(
    scan: str | PathLike[str],
    output: str | PathLike[str],
    settings: Settings = Settings(),
    *,
    rank: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Reconstruct all repetitions together, on the first `rank` columns of the scan's basis.

    Writes a NIfTI pair for each slice, average, echo and phase into the folder `output`, and
    `lowrank.h5`, whose path it returns.
    """
    with ForgeFile(scan, settings.matrix, settings.shots) as file:
        basis = _leading_columns(file.basis(), rank)

        def solve(key: ProblemKey) -> Iterator[Solved]:
            problem = file.read(key)
            if np.linalg.matrix_rank(basis[list(problem.repetitions)]) < basis.shape[1]:
                raise InputError(
                    f"{key.label()}: its {len(problem.repetitions)} measured repetitions do not "
                    f"determine {basis.shape[1]} columns of v: lower the rank (-L)"
                )
            _warn_of_gaps(file, key, problem.repetitions, "the basis fills them in")
            yield key.label(), *solve_lowrank(problem, basis, settings, progress)

        labels = [key.label() for key in file.problems]
        record = {**asdict(settings), "rank": basis.shape[1]}
        return _run(file, Path(output, "lowrank.h5"), labels, solve, record, basis, overwrite)


def sense(
    scan: str | PathLike[str],
    output: str | PathLike[str],
    settings: Settings = Settings(),
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Reconstruct each repetition on its own.

    Writes a NIfTI pair for each image into the folder `output`, and `sense.h5`, whose path it
    returns.
    """
    with ForgeFile(scan, settings.matrix, settings.shots) as file:

        def solve(key: ProblemKey) -> Iterator[Solved]:
            problem = file.read(key)
            _warn_of_gaps(file, key, problem.repetitions, "they get no image")
            for rep in problem.repetitions:
                yield key.label(rep), *solve_sense(problem, rep, settings, progress)

        labels = [key.label(rep) for key in file.problems for rep in range(file.repetitions)]
        record = asdict(settings)
        return _run(file, Path(output, "sense.h5"), labels, solve, record, None, overwrite)


def _leading_columns(v: Array, rank: int | None) -> Array:
    reps, columns = v.shape
    if rank is None:
        if columns == reps > 1:
            raise InputError(f"v has {columns} columns for {reps} repetitions: give the rank (-L)")
        rank = columns
    check_count("the rank (-L)", rank)
    if rank > columns:
        raise InputError(
            f"the rank (-L) is {rank}, but v has {columns} columns for {reps} repetitions"
        )
    return v[:, :rank]


def _warn_of_gaps(file: ForgeFile, key: ProblemKey, measured: Iterable[int], effect: str) -> None:
    if missing := sorted(set(range(file.repetitions)) - set(measured)):
        log.warning("%s: repetitions %s have no readouts; %s", key.label(), missing, effect)


def _run(
    file: ForgeFile,
    result: Path,
    labels: list[str],
    solve: Callable[[ProblemKey], Iterator[Solved]],
    record: dict[str, Any],
    basis: Array | None,
    overwrite: bool,
) -> Path:
    names = [name for label in labels for name in image_names(label)] + [result.name]
    with staged(result.parent, names, overwrite=overwrite, sources=[file.path]) as scratch:
        start_result(scratch / result.name, record, basis)
        for key in file.problems:
            for label, series, solved in solve(key):
                write_series(scratch, label, series, file.affine(key))
                add_solve(scratch / result.name, label, solved)
                log.info("%s: %s", label, _summary(solved))
    return result


def _summary(solve: Solve) -> str:
    summary = f"{len(solve.residuals) - 1} iterations, residual {solve.residuals[-1]:.1e}"
    if solve.segments:
        return f"{summary}; {solve.segments} time segments, error {solve.segmentation_error:.1e}"
    return f"{summary}; no time segments"
