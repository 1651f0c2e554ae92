"""A fully sampled centre of k-space for ESPIRiT, from repetitions that each may undersample it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sigpy as sp

from opkit.arrays import Array
from opkit.calibration.centre import FULL, centre_kspace, coil_model, joined
from opkit.calibration.joint import joint_estimate
from opkit.checks import InputError, Shape
from opkit.io.problem import Problem, Repetition
from opkit.linops.fourier import FFT
from opkit.recipes.low_resolution import central_problem, sampled_block, unfoldable
from opkit.recipes.pooling import agree, aligned, steadiest

WIDTH, OUTER_WIDTH = 24, 32
NARROWEST = 16  # a centre that is good enough on its own
MAX_REPETITIONS = 8  # of those that can be unfolded
MAX_VOXELS = 2**17  # in all their low-resolution images, unless four need more
MAX_SHOTS = 512  # of those that cannot


def calibration_kspace(problem: Problem, shape: Shape) -> Array:
    """(coil, *grid), zero where it is not sampled.

    Pooled repetitions alias, because the image changes between them, and ESPIRiT takes that for
    signal. So wherever they can be unfolded, each keeps its own image. On a grid they cannot:
    regularly skipped lines leave a ghost that other maps would explain as well.
    """
    repetitions = list(problem.repetitions.values())
    first = repetitions[0]
    own_centre, on_grid = sampled_block([first], shape, WIDTH, 1 / FULL), first.coord is None
    if _is_wide(own_centre, shape) or (on_grid and len(repetitions) == 1):
        return _pooled([first], shape, problem.field_hz)

    repetitions = steadiest(repetitions, shape)
    if on_grid and not agree(repetitions, shape):
        if own_centre is None:
            raise InputError(
                "no repetition fills the centre of k-space, and they differ too much to be pooled"
            )
        return first.kspace
    some = repetitions[:MAX_REPETITIONS]
    block = sampled_block(some, shape, OUTER_WIDTH, unfoldable(len(first.kspace)))
    if on_grid or block is None or not _is_wide(block, shape):
        count = max(3 * MAX_REPETITIONS, MAX_SHOTS // first.kspace.shape[1])
        return _pooled(aligned(repetitions[:count]), shape, problem.field_hz)
    some = aligned(some[: max(4, MAX_VOXELS // math.prod(block))])
    return _unfolded(replace(problem, repetitions=dict(enumerate(some))), shape, block)


def _is_wide(block: Shape | None, shape: Shape) -> bool:
    return block is not None and max(block) >= min(NARROWEST, max(shape))


def _unfolded(problem: Problem, shape: Shape, block: Shape) -> Array:
    """The centre of the series' strongest component, as every coil sees it."""
    centre, grid = central_problem(problem, shape, block)
    model = coil_model(list(centre.repetitions.values()), grid, centre.field_hz)
    profiles, series = joint_estimate(*model)
    strongest = np.linalg.svd(series.reshape(len(series), -1), full_matrices=False).Vh[0]
    images = profiles * strongest.reshape(grid)
    kspace = FFT(images.shape, range(1, images.ndim))(images)
    return sp.resize(kspace, (len(kspace), *(min(WIDTH, size) for size in block)))


def _pooled(repetitions: Sequence[Repetition], shape: Shape, field_hz: Array) -> Array:
    """All as samples of one image, on a Cartesian grid."""
    if repetitions[0].coord is None:
        count = sum(each.kspace.any(axis=0) for each in repetitions)
        return sum(each.kspace for each in repetitions) / np.maximum(count, 1, dtype=np.float32)
    shots = joined(repetitions, shape)
    physics = {"times": shots.times, "field_hz": field_hz, "shot_phase": shots.shot_phase}
    return centre_kspace(shots.kspace, shots.coord, shape, **physics)
