"""Which repetitions are alike enough to count as samples of one image."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sigpy as sp

from opkit.arrays import Array, cis
from opkit.calibration.centre import FULL
from opkit.calibration.strength import noise_level
from opkit.checks import Shape
from opkit.io.problem import Repetition
from opkit.recipes.low_resolution import sampled_block

WIDTH = 16  # of the centre that is compared, and that a chosen run must fill
STRENGTHS = 0.8, 0.5  # of the strongest repetition's, tried in turn
MAX_GHOST = 0.2  # of the pooled centre


def steadiest(repetitions: list[Repetition], shape: Shape) -> list[Repetition]:
    """The longest run of strong repetitions that fills the centre, as after an inversion."""
    strengths, centre = _strengths(repetitions), tuple(min(WIDTH, size) for size in shape)
    if strengths.min() >= STRENGTHS[-1] * strengths.max():
        return repetitions  # a mild change averages out best over all of them
    for fraction in STRENGTHS:
        strong = strengths >= fraction * strengths.max()
        groups = itertools.groupby(range(len(strong)), strong.__getitem__)
        run = max(([repetitions[i] for i in group] for kept, group in groups if kept), key=len)
        if sampled_block([_union(run)], shape, WIDTH, 1 / FULL) == centre:
            return run
    return repetitions


def agree(repetitions: Sequence[Repetition], shape: Shape) -> bool:
    """Whether Cartesian lines that were measured again are alike. Their mean's error is a ghost.

    Maps that hold such a ghost fit interleaved lines as well as the true ones, so no later step
    could tell.
    """
    centres = _centres(repetitions)
    measured = centres.any(axis=1)
    count = measured.sum(axis=0)
    repeated, noise = count > 1, noise_level(repetitions, shape)
    if not (noise and repeated.any()):
        return True
    centres, measured, count = centres[..., repeated], measured[:, None, repeated], count[repeated]
    mean = centres.sum(axis=0) / count
    variance = (np.abs(centres - mean) ** 2 * measured).sum(axis=0) / (count - 1) - noise**2
    return bool((variance / count).sum() <= (MAX_GHOST * np.linalg.norm(mean)) ** 2)


def aligned(repetitions: Sequence[Repetition]) -> list[Repetition]:
    """Turned to the first one's phase at the centre of k-space, lest they cancel."""
    if any(each.coord is None or each.shot_phase is not None for each in repetitions):
        return list(repetitions)
    origins = [
        each.kspace.reshape(len(each.kspace), -1)[:, np.linalg.norm(each.coord, axis=-1).argmin()]
        for each in repetitions
    ]
    turns = np.angle(np.conj(origins, dtype=complex) @ origins[0]).astype(np.float32)
    return [replace(x, kspace=x.kspace * t) for x, t in zip(repetitions, cis(turns), strict=True)]


def _strengths(repetitions: Sequence[Repetition]) -> Array:
    """Each one's signal. On a grid it is relative to that of all which have the same samples."""
    if repetitions[0].coord is not None:
        return np.sqrt([np.mean(np.abs(each.kspace).astype(float) ** 2) for each in repetitions])
    power = (np.abs(_centres(repetitions)) ** 2).sum(axis=1)
    usual = (power > 0) @ (power.sum(axis=0) / np.count_nonzero(power, axis=0).clip(1))
    return np.sqrt(power.sum(axis=1) / np.where(usual > 0, usual, 1))


def _centres(repetitions: Sequence[Repetition]) -> Array:
    """(rep, coil, sample)"""
    coils, *shape = repetitions[0].kspace.shape
    block = (coils, *(min(WIDTH, size) for size in shape))
    return np.array([sp.resize(x.kspace, block).reshape(coils, -1) for x in repetitions], complex)


def _union(repetitions: Sequence[Repetition]) -> Repetition:
    """Only where they sample, not what."""
    if repetitions[0].coord is None:
        return Repetition(sum(each.kspace.any(axis=0, keepdims=True) for each in repetitions))
    return Repetition(
        None, np.vstack([x.coord.reshape(-1, x.coord.shape[-1]) for x in repetitions])
    )
