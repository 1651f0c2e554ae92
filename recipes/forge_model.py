"""From a scan's problem and the flags to opkit's operators and apps.

FORGE's transform lacks the 1/sqrt(n) of ours. Dividing its objective by n makes it ours, with
the same minimiser: data go in over sqrt(n), and beta over n.
"""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sigpy as sp

from opkit.apps.recon import LowRankRecon, PenalisedLeastSquares, SenseRecon
from opkit.arrays import Array
from opkit.checks import InputError
from opkit.gpu import memory_advice
from opkit.io.problem import Problem
from opkit.io.result import Solve
from opkit.linops.lowrank import LowRank
from opkit.linops.pointwise import Mask
from opkit.linops.sense import Sense
from opkit.metrics import relative_error
from opkit.recipes.penalty import automatic_weight
from opkit.recipes.settings import Settings

log = logging.getLogger(__name__)

# Without -n, CG stops a little below the model's own error. Past that it mostly fits noise.
RESIDUAL_PER_TOL = 0.3
MAX_ITERATIONS = 200
PILOT_ITERATIONS = 30
ADMM_ITERATIONS = 50  # its image settles long before its residual does

advising = memory_advice("use fewer --coils, a lower rank or a larger card")


class Solution(NamedTuple):
    """Its arrays are on the host, wherever it was solved."""

    series: Array  # (rep, *image)
    record: Solve
    frames: dict[int, Sense]
    device: sp.Device = sp.cpu_device

    @advising
    def misfits(self, problem: Problem) -> dict[int, float]:
        """|A x - y| / |y|, by repetition."""
        rows = range(len(self.series)) if self.record.U is not None else self.frames
        images = dict(zip(rows, sp.to_device(self.series, self.device), strict=True))
        return {
            rep: relative_error(sp.to_device(frame(images[rep])), _data(problem, rep))
            for rep, frame in self.frames.items()
        }


@advising
def solve_lowrank(
    problem: Problem,
    basis: Array,
    settings: Settings,
    progress: bool,
    device: sp.Device = sp.cpu_device,
) -> Solution:
    shape = problem.shape
    frames = {rep: _frame(problem, rep, settings) for rep in problem.repetitions}
    data = {rep: _data(problem, rep) for rep in problem.repetitions}
    # A repetition with no readouts constrains nothing; the basis fills in its image.
    unmeasured, no_data = Mask(shape, False), np.zeros(shape, np.complex64)
    model = LowRank([frames.get(rep, unmeasured) for rep in range(len(basis))], basis)
    y = [sp.to_device(data.get(rep, no_data), device) for rep in range(len(basis))]
    U, record = _solve(
        functools.partial(LowRankRecon, model, y), problem, frames, settings, progress
    )
    return Solution(model.expand(U), replace(record, U=U, basis=basis), frames, device)


@advising
def solve_sense(
    problem: Problem,
    rep: int,
    settings: Settings,
    progress: bool,
    device: sp.Device = sp.cpu_device,
) -> Solution:
    """One repetition's image, as a series of one."""
    frames = {rep: _frame(problem, rep, settings)}
    app = functools.partial(SenseRecon, frames[rep], sp.to_device(_data(problem, rep), device))
    image, record = _solve(app, problem, frames, settings, progress)
    return Solution(image[None], record, frames, device)


def usable_terms(problem: Problem, settings: Settings) -> Problem:
    """Without the field and R2* maps that are zero, or that -t turns off."""
    field_hz, r2star = (
        values if settings.corrects_field and values is not None and values.any() else None
        for values in (problem.field_hz, problem.r2star)
    )
    untimed = any(each.times is None for each in problem.repetitions.values())
    if untimed and not (field_hz is None and r2star is None):
        raise InputError(
            "a field or R2* map needs sample times in the trajectory's fourth column; "
            "-t 0 ignores it"
        )
    return replace(problem, field_hz=field_hz, r2star=r2star)


def _frame(problem: Problem, rep: int, settings: Settings) -> Sense:
    repetition = problem.repetitions[rep]
    if repetition.coord is None:
        if repetition.shot_phase is not None:
            raise InputError("PhaseMaps needs readouts that have a trajectory")
        return Sense(problem.maps, mask=repetition.kspace.any(axis=0))
    return Sense(
        problem.maps,
        coord=repetition.coord,
        times=None if problem.field_hz is None and problem.r2star is None else repetition.times,
        field_hz=problem.field_hz,
        r2star=problem.r2star,
        shot_phase=repetition.shot_phase,
        tol=settings.tol,
        segments=settings.segments,
        method=settings.method,
        exact=settings.transform == "DFT",
    )


def _data(problem: Problem, rep: int) -> Array:
    return problem.repetitions[rep].kspace / math.sqrt(math.prod(problem.shape))


def _solve(
    make_app: Callable[..., PenalisedLeastSquares],
    problem: Problem,
    frames: dict[int, Sense],
    settings: Settings,
    progress: bool,
) -> tuple[Array, Solve]:
    prior, voxels = settings.prior or "roughness", math.prod(problem.shape)
    axes = range(len(problem.shape))[-settings.penalty_dims :]
    make_app = functools.partial(make_app, penalty_axes=axes, show_pbar=progress)
    weight = functools.partial(automatic_weight, problem, list(frames))
    beta = weight(prior) if settings.beta == "auto" else (settings.beta or 0) / voxels
    tol, runs_cg = RESIDUAL_PER_TOL * settings.tol, prior in ("roughness", "adaptive") or not beta
    x0 = None
    if prior == "adaptive":
        x0 = make_app(weight("roughness"), PILOT_ITERATIONS, tol=tol).run()
    limit = settings.iterations or (MAX_ITERATIONS if runs_cg else ADMM_ITERATIONS)
    app = make_app(beta, limit, prior=prior, x0=x0, tol=0 if settings.iterations else tol)
    solution = sp.to_device(app.run())
    if runs_cg and not (settings.iterations or app.converged):
        log.warning("CG did not converge: try another penalty (-B), a lower rank or a larger -n")
    fits = [frame.segmentation for frame in frames.values() if frame.segmentation]
    return solution, Solve(
        residuals=np.array(app.residuals),
        segments=max((fit.count for fit in fits), default=0),
        segmentation_error=max((fit.error for fit in fits), default=0.0),
        beta=beta * voxels,
    )
