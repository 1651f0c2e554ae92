"""From a scan's problem and FORGE's flags to opkit's operators and apps.

FORGE's transform lacks the 1/sqrt(n) of ours. Dividing its objective by n makes it ours, with
the same minimiser: data go in over sqrt(n), and beta over n.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opkit.apps.recon import LowRankRecon, PenalisedLeastSquares, SenseRecon
from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.problem import Problem
from opkit.io.result import Solve
from opkit.linops.lowrank import LowRank
from opkit.linops.pointwise import Mask
from opkit.linops.sense import Sense
from opkit.recipes.settings import Settings

log = logging.getLogger(__name__)

# Without -n, CG stops a little below the model's own error. Past that it mostly fits noise.
RESIDUAL_PER_TOL = 0.3
MAX_ITERATIONS = 200


def solve_lowrank(
    problem: Problem, basis: Array, settings: Settings, progress: bool
) -> tuple[Array, Solve]:
    """The series (rep, *image), and the record of its solve."""
    shape = problem.maps.shape[1:]
    frames = {rep: _frame(problem, rep, settings) for rep in problem.repetitions}
    data = {rep: _data(problem, rep) for rep in problem.repetitions}
    # A repetition with no readouts constrains nothing; the basis fills in its image.
    unmeasured, no_data = Mask(shape, False), np.zeros(shape, np.complex64)
    model = LowRank([frames.get(rep, unmeasured) for rep in range(len(basis))], basis)
    y = [data.get(rep, no_data) for rep in range(len(basis))]
    app = LowRankRecon(model, y, **_solver_options(problem, settings), show_pbar=progress)
    U = _run(app, settings)
    return model.expand(U), _record(app, list(frames.values()), U)


def solve_sense(
    problem: Problem, rep: int, settings: Settings, progress: bool
) -> tuple[Array, Solve]:
    """One repetition's image, as a series of one, and the record of its solve."""
    frame, options = _frame(problem, rep, settings), _solver_options(problem, settings)
    app = SenseRecon(frame, _data(problem, rep), **options, show_pbar=progress)
    return _run(app, settings)[None], _record(app, [frame], None)


def _frame(problem: Problem, rep: int, settings: Settings) -> Sense:
    repetition, field_hz = problem.repetitions[rep], problem.field_hz
    wanted = settings.segments not in (0, 1)
    if wanted and settings.segments and field_hz is None:
        raise InputError(f"-t {settings.segments} needs a FieldMap array, and the file has none")
    correct = wanted and field_hz is not None and field_hz.any()
    if correct and repetition.times is None:
        raise InputError(
            "FieldMap needs sample times in the trajectory's fourth column; -t 0 ignores it"
        )
    return Sense(
        problem.maps,
        coord=repetition.coord,
        times=repetition.times if correct else None,
        field_hz=field_hz if correct else None,
        shot_phase=repetition.shot_phase,
        tol=settings.tol,
        segments=settings.segments,
        method=settings.method,
        exact=settings.transform == "DFT",
    )


def _data(problem: Problem, rep: int) -> Array:
    return problem.repetitions[rep].kspace / math.sqrt(problem.maps[0].size)


def _solver_options(problem: Problem, settings: Settings) -> dict[str, Any]:
    image = problem.maps[0]
    return {
        "beta": settings.beta / image.size,
        "penalty_axes": range(image.ndim)[-settings.penalty_dims :],
        "max_iter": settings.iterations or MAX_ITERATIONS,
        "tol": 0 if settings.iterations else RESIDUAL_PER_TOL * settings.tol,
    }


def _run(app: PenalisedLeastSquares, settings: Settings) -> Array:
    solution = app.run()
    if not (settings.iterations or app.converged):
        log.warning("CG did not converge: try another penalty (-B), a lower rank or a larger -n")
    return solution


def _record(app: PenalisedLeastSquares, frames: Sequence[Sense], U: Array | None) -> Solve:
    fits = [frame.segmentation for frame in frames if frame.segmentation]
    return Solve(
        residuals=np.array(app.residuals),
        segments=max((fit.count for fit in fits), default=0),
        segmentation_error=max((fit.error for fit in fits), default=0.0),
        U=U,
    )
