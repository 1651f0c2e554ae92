"""Each repetition on its own, at the low resolution that its centre of k-space supports."""

from collections.abc import Iterable

import numpy as np

from opkit.arrays import Array
from opkit.calibration.centre import central_samples, padded, sampled_on, widest_block
from opkit.checks import Shape
from opkit.io.problem import Problem, Repetition
from opkit.recipes.forge_model import solve_sense
from opkit.recipes.settings import Settings

MAX_ACCELERATION = 4.5
# No penalty, which would shrink the singular values of the noise unevenly.
SETTINGS = Settings(beta=0, iterations=20, tol=5e-3)


def sampled_block(
    repetitions: Iterable[Repetition], shape: Shape, width: int, acceleration: float
) -> Shape | None:
    """The largest centre of k-space that no repetition undersamples by more than this."""
    coords = [
        np.argwhere(each.kspace.any(axis=0)) - np.array(shape) // 2
        if each.coord is None
        else each.coord
        for each in repetitions
    ]
    return widest_block(coords, shape, width, 1 / acceleration)


def unfoldable(coils: int) -> float:
    """The acceleration that this many coils can undo."""
    return float(np.clip(0.6 * coils, 1.1, MAX_ACCELERATION))


def central_problem(problem: Problem, shape: Shape, block: Shape) -> tuple[Problem, Shape]:
    """The samples within `block`, with the maps on a coarse grid, and that grid's shape."""
    grid = padded(block, shape)

    def coarse(image: Array) -> Array:
        return None if image is None else sampled_on(grid, image)

    maps = None if problem.maps is None else np.stack(list(map(coarse, problem.maps)))
    samples = {rep: central_samples(x, block, grid) for rep, x in problem.repetitions.items()}
    return Problem(maps, coarse(problem.field_hz), samples, coarse(problem.r2star)), grid


def solve_each(problem: Problem) -> Array:
    """The series (measured rep, *image)."""
    solutions = (solve_sense(problem, rep, SETTINGS, False) for rep in problem.repetitions)
    return np.concatenate([each.series for each in solutions])
