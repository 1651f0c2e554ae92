"""A fully sampled centre of k-space for ESPIRiT, from repetitions that each may undersample it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sigpy as sp

from opkit.arrays import Array
from opkit.calibration import centre_kspace, espirit, temporal_basis
from opkit.calibration.centre import FULL
from opkit.checks import InputError, Shape
from opkit.io.problem import Problem, Repetition
from opkit.linops.fourier import FFT
from opkit.recipes.low_resolution import central_problem, sampled_block, solve_each, unfoldable
from opkit.recipes.pooling import agree, aligned, steadiest

WIDTH, OUTER_WIDTH = 24, 32
NARROWEST = 16  # a centre that is good enough on its own
MAX_REPETITIONS = 24  # of those that can be unfolded
MAX_SHOTS = 512  # of those that cannot


def calibration_kspace(problem: Problem, shape: Shape) -> Array:
    """(coil, *grid), zero where it is not sampled.

    Pooled repetitions alias, because the image changes between them, and ESPIRiT takes that for
    signal. So the change is estimated with rough maps and taken out of the data, twice.
    """
    repetitions = list(problem.repetitions.values())
    first = repetitions[0]
    own_centre = sampled_block([first], shape, WIDTH, 1 / FULL)
    if len(repetitions) == 1 or _is_wide(own_centre, shape):
        return _pooled([first], shape, problem.field_hz)

    repetitions = steadiest(repetitions, shape)
    if first.coord is None and not agree(repetitions, shape):
        if own_centre is None:
            raise InputError(
                "no repetition fills the centre of k-space, and they differ too much to be pooled"
            )
        return first.kspace
    acceleration = unfoldable(len(first.kspace))
    block = sampled_block(repetitions[:MAX_REPETITIONS], shape, OUTER_WIDTH, acceleration)
    if block is None or not _is_wide(block, shape):
        count = max(MAX_REPETITIONS, MAX_SHOTS // first.kspace.shape[1])
        return _pooled(aligned(repetitions[:count]), shape, problem.field_hz)

    problem = replace(problem, repetitions=dict(enumerate(aligned(repetitions[:MAX_REPETITIONS]))))
    centre, grid = central_problem(problem, shape, block)
    kspace = _pooled(list(centre.repetitions.values()), grid, centre.field_hz)
    for estimate in _smooth_ratios, espirit:
        steady = _without_change(replace(centre, maps=estimate(kspace, grid)))
        kspace = _pooled(steady, grid, centre.field_hz)
    return kspace


def _is_wide(block: Shape | None, shape: Shape) -> bool:
    return block is not None and max(block) >= min(NARROWEST, max(shape))


def _without_change(problem: Problem) -> list[Repetition]:
    """The data as they would be if every repetition had the mean image."""
    series, solutions = solve_each(problem)
    spectrum = temporal_basis(series)
    basis = spectrum.basis[:, : spectrum.rank]
    series = np.tensordot(basis.conj() @ basis.T, series, 1).astype(series.dtype)
    changes = (series - series.mean(axis=0)) * math.sqrt(series[0].size)  # at FORGE's scale
    return [
        replace(each, kspace=each.kspace - solution.frames[rep](change))
        for (rep, each), solution, change in zip(
            problem.repetitions.items(), solutions, changes, strict=True
        )
    ]


def _smooth_ratios(kspace: Array, shape: Shape) -> Array:
    """Blurred coil images over their root sum of squares: rough maps that aliasing cannot upset."""
    block = [min(WIDTH, size) for size in kspace.shape[1:]]
    window = functools.reduce(np.multiply.outer, (np.hanning(n + 2)[1:-1] for n in block))
    centre = sp.resize(kspace, (len(kspace), *block)) * window
    centre = sp.resize(centre, (len(kspace), *shape))
    images = FFT(centre.shape, range(1, centre.ndim)).H(centre)
    norm = np.linalg.norm(images, axis=0)
    return (images / np.where(norm > 0, norm, 1)).astype(np.complex64)


def _pooled(repetitions: Sequence[Repetition], shape: Shape, field_hz: Array) -> Array:
    """All as samples of one image, on a Cartesian grid."""
    if repetitions[0].coord is None:
        count = sum(each.kspace.any(axis=0) for each in repetitions)
        return sum(each.kspace for each in repetitions) / np.maximum(count, 1, dtype=np.float32)
    length = max(each.kspace.shape[2] for each in repetitions)
    phased = any(each.shot_phase is not None for each in repetitions)
    kspace, coord, times, phases = [], [], [], []
    for each in repetitions:
        _, shots, samples = each.kspace.shape
        index = np.arange(length) % samples  # a short readout repeats some samples
        kspace.append(each.kspace[..., index])
        coord.append(each.coord[:, index])
        if field_hz is not None:
            times.append(np.broadcast_to(each.times, (shots, samples))[:, index])
        if phased:
            phases.append(np.zeros((shots, *shape)) if each.shot_phase is None else each.shot_phase)
    return centre_kspace(
        np.concatenate(kspace, axis=1),
        np.concatenate(coord),
        shape,
        times=np.concatenate(times) if times else None,
        field_hz=field_hz,
        shot_phase=np.concatenate(phases) if phases else None,
    )
