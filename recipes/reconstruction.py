"""`opkit lowrank` and `opkit sense`: a scan in, a folder of images out."""

import contextlib
import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from opkit.arrays import Array
from opkit.io.named_axes import read_basis
from opkit.io.nifti import image_names, write_series
from opkit.io.result import Solve, add_estimates, add_solve, recorded_labels, start_result
from opkit.io.scan import Scan
from opkit.io.staging import staged
from opkit.recipes.basis import Rank, check_rank
from opkit.recipes.execution import Execution, by_slice
from opkit.recipes.finished import FinishedSlices
from opkit.recipes.settings import Device, Prior, Settings
from opkit.recipes.slices import Job, LowRankJob, SenseJob, Solved, open_with
from opkit.report import Report

log = logging.getLogger(__name__)

TITLES = {"lowrank": "Low-rank reconstruction", "sense": "Reconstruction of each repetition"}


def lowrank(
    scan: str | PathLike[str],
    output: str | PathLike[str],
    settings: Settings = Settings(),
    *,
    rank: Rank = None,
    compare: bool = False,
    device: Device = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Reconstruct all repetitions together, on the first `rank` columns of a temporal basis.

    Writes a NIfTI pair for each slice, average, echo and phase into the folder `output`, the report
    `lowrank.html`, and `lowrank.h5`, whose path it returns. `compare` also reconstructs each
    repetition on its own, for the report.

    Slices are solved on `device`: in this process, in `workers` new ones, or on the Dask cluster
    at the address `scheduler`. `resume` skips those that a stopped run finished.
    """
    execution = Execution(device, workers, scheduler, resume, overwrite)
    with open_with(scan, settings) as file:
        separate = _resolved(settings, file, "roughness") if compare else None
        settings, path = _resolved(settings, file, "adaptive"), settings.basis
        basis = file.basis() if path is None else read_basis(Path(path), file.repetitions)
        rank = check_rank(basis, rank, file.repetitions)
        job = LowRankJob(settings, progress, device, basis, rank, separate)
        shared = None if basis is None or rank == "auto" else basis[:, :rank]
        record = settings.record() | {"rank": rank}
        return _run(file, job, Path(output, "lowrank.h5"), record, shared, execution)


def sense(
    scan: str | PathLike[str],
    output: str | PathLike[str],
    settings: Settings = Settings(),
    *,
    device: Device = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Reconstruct each repetition on its own.

    Writes a NIfTI pair for each image into the folder `output`, the report `sense.html`, and
    `sense.h5`, whose path it returns. The keywords are as in `lowrank`.
    """
    execution = Execution(device, workers, scheduler, resume, overwrite)
    with open_with(scan, settings) as file:
        job = SenseJob(_resolved(settings, file, "roughness"), progress, device)
        return _run(file, job, Path(output, "sense.h5"), job.settings.record(), None, execution)


def _resolved(settings: Settings, scan: Scan, automatic: Prior) -> Settings:
    """A prepared file is solved as in FORGE, with no penalty unless one is asked for."""
    as_forge = "maps" in scan.holds and settings.prior in (None, "roughness")
    beta = (0.0 if as_forge else "auto") if settings.beta is None else settings.beta
    prior = settings.prior or (automatic if beta == "auto" else "roughness")
    return replace(settings, beta=beta, prior=prior)


def _run(
    scan: Scan,
    job: Job,
    result: Path,
    record: dict[str, Any],
    basis: Array | None,
    execution: Execution,
) -> Path:
    page, middle = result.with_suffix(".html"), scan.problems[len(scan.problems) // 2]
    sources = [scan.path, *job.settings.files()]
    outputs = [*_outputs(job.labels(scan), result), page.name]
    with contextlib.ExitStack() as stack:
        finished = None
        if len(by_slice(scan)) > 1 or execution.uses_dask:
            folder = result.with_name(f"{result.stem}-finished-slices")
            run = record | {"--compare": isinstance(job, LowRankJob) and job.separate is not None}
            finished = stack.enter_context(FinishedSlices(folder, run, sources, execution.resume))
        scratch = stack.enter_context(
            staged(result.parent, outputs, overwrite=execution.overwrite, sources=sources)
        )
        start_result(scratch / result.name, record, basis)
        steps: list[str] = []
        report = Report(TITLES[result.stem], record, steps)
        for solved in execution.solve(scan, job, finished):
            write_series(scratch, solved.label, solved.series, scan.affine(solved.key))
            add_solve(scratch / result.name, solved.label, solved.record)
            add_estimates(scratch / result.name, solved.key.slice, solved.estimates)
            _announce(solved, report, steps, solved.key == middle)
        report.write(scratch / page.name)
    return result


def _outputs(labels: list[str], result: Path) -> list[str]:
    """This run's files, then the replaced run's other images, which go before its record does."""
    own, earlier = (
        [name for label in each for name in image_names(label)]
        for each in (labels, recorded_labels(result))
    )
    return list(dict.fromkeys([*own, result.name, *earlier]))


def _announce(solved: Solved, report: Report, steps: list[str], is_middle: bool) -> None:
    for step in solved.steps:
        if step not in steps:
            steps.append(step)
            log.info("%s", step)
    record, note = solved.record, _choices(solved.record)
    if is_middle and solved.spectrum and record.basis is not None:
        spectrum = solved.spectrum
        report.spectrum(spectrum.singular_values, record.basis.shape[1], spectrum.noise_threshold)
    fit = record.segments, record.segmentation_error
    report.add(
        solved.label, solved.series, record.residuals, *fit, comparison=solved.comparison, note=note
    )
    segments = "{} time segments, error {:.1e}".format(*fit) if fit[0] else "no time segments"
    convergence = f"{len(record.residuals) - 1} iterations, residual {record.residuals[-1]:.1e}"
    log.info("%s: %s; %s; %s", solved.label, note, convergence, segments)


def _choices(record: Solve) -> str:
    beta = f"beta {record.beta:.3g}"
    return beta if record.basis is None else f"rank {record.basis.shape[1]}, {beta}"
