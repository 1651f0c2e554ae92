"""An MR elastography scan. Its data come from the direct sum, never from a fast operator."""

import math
from dataclasses import dataclass

import numpy as np

from opkit.arrays import Array, cis
from opkit.io.problem import Problem, Repetition
from opkit.linops.dft import DFT
from opkit.linops.fourier import FFT
from opkit.simulation import phantom
from opkit.simulation.trajectory import GOLDEN_TURN, spiral

FIRST_SAMPLE_SECONDS = 0.001
READOUT_SECONDS = 0.015


@dataclass(frozen=True)
class Simulation:
    """A scan's slices, with the series and the basis that made them."""

    slices: list[Problem]
    truth: Array  # (slice, rep, x, y)
    basis: Array  # (rep, rep), orthonormal, strongest column first


def simulate_elastography(
    *,
    size: int,
    slices: int,
    coils: int,
    repetitions: int,
    arms: int,
    shots: int,
    noise: float,
    seed: int,
) -> Simulation:
    """Each repetition takes `shots` of a spiral's `arms`, turned by the golden angle.

    `noise` is the standard deviation that it would leave in a fully sampled image, whose
    brightest tissue is 1. `opkit.recipes.Protocol` checks these arguments and has defaults.
    """
    rng = np.random.default_rng(seed)
    samples = math.ceil(1.6 * size**2 / arms)
    turns = (np.arange(repetitions)[:, None] * GOLDEN_TURN + np.arange(shots) / shots).ravel()
    # Rounded as a file will store them, so that the data match what is read back.
    coord = spiral(size, arms, samples, turns).astype(np.float32)
    times = np.linspace(0, READOUT_SECONDS, samples, dtype=np.float32) + FIRST_SAMPLE_SECONDS
    maps, field_hz = phantom.coil_maps(size, coils), phantom.field_map(size)
    transform = DFT(
        (coils, len(coord), size, size), coord, field_hz=field_hz, times=times, per_shot=True
    )

    heights = (np.arange(slices) - (slices - 1) / 2) / slices * 2
    truth = np.stack(
        [phantom.head(size, z) * cis(phantom.wave_phase(size, repetitions, z)) for z in heights]
    )
    problems = []
    for series in truth:
        shot_phase = phantom.shot_phases(size, len(coord), rng)
        kspace = transform(maps[:, None] * (series.repeat(shots, axis=0) * cis(shot_phase)))
        kspace += rng.normal(0, noise / math.sqrt(2), (*kspace.shape, 2)) @ [1, 1j]
        kspace *= size  # FORGE's scale
        by_repetition = {
            rep: Repetition(kspace[:, own], coord[own], times, shot_phase[own])
            for rep in range(repetitions)
            for own in [slice(rep * shots, (rep + 1) * shots)]
        }
        problems.append(Problem(maps, field_hz, by_repetition))
    return Simulation(problems, truth, _basis(truth))


def _basis(truth: Array) -> Array:
    """As data preparation finds it: from the Casorati matrix of the centre of k-space."""
    size = truth.shape[-1]
    centre = slice(size // 2 - size // 8, size // 2 + size // 8 + 1)
    kspace = FFT(truth.shape, axes=(-2, -1))(truth)[..., centre, centre]
    casorati = np.moveaxis(kspace, 1, -1).reshape(-1, truth.shape[1])
    return np.linalg.eigh(casorati.conj().T @ casorati).eigenvectors[:, ::-1]
