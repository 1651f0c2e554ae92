"""Which temporal basis a problem gets, and how many of its columns."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from opkit.arrays import Array
from opkit.calibration.strength import noise_level
from opkit.calibration.temporal import Spectrum, temporal_basis
from opkit.checks import InputError, check_count
from opkit.io.problem import Problem, Repetition
from opkit.recipes.low_resolution import central_problem, sampled_block, solve_each, unfoldable

Rank = int | Literal["auto"] | None

WIDTHS = {2: 48, 3: 24}  # of the centre that is reconstructed, by the number of image axes
COMMON_SAMPLES_PER_REPETITION = 4
NOISE_MARGIN = 5  # unfolding amplifies noise
MODEL_ERROR = 0.05  # of the first singular value: imperfect maps can leave this much


def check_rank(given: Array | None, rank: Rank, repetitions: int) -> Rank:
    """The rank that is meant. Without one, a narrow basis is used whole."""
    columns = repetitions if given is None else given.shape[1]
    holder = "there are" if given is None else f"v has {columns} columns for"
    if rank is None and given is not None:
        if columns == repetitions > 1:
            raise InputError(f"{holder} {repetitions} repetitions: give the rank (-L), or -L auto")
        return int(columns)
    if rank in (None, "auto"):
        return "auto"
    check_count("the rank (-L)", rank)
    if int(rank) > columns:
        raise InputError(f"the rank (-L) is {rank}, but {holder} {repetitions} repetitions")
    return rank


def estimate_spectrum(
    problem: Problem, navigators: dict[int, Repetition], repetitions: int
) -> tuple[Spectrum, str]:
    """From the best source that every measured repetition has, which it also names."""
    measured = problem.repetitions
    if problem.is_blank:
        return Spectrum(np.full((repetitions, 1), repetitions**-0.5), np.zeros(1), 0.0), "no data"
    sources: dict[str, Callable[[], Array | None]] = {
        "the navigators' images": lambda: _centre_images(_of(navigators, problem)),
        "the samples that all repetitions share": lambda: _shared_samples(measured),
        "the navigators": lambda: _navigator_samples(_of(navigators, problem).repetitions),
        "low-resolution images of each repetition": lambda: _centre_images(problem),
    }
    for name, source in sources.items():
        if (series := source()) is not None:
            spectrum = temporal_basis(series)
            basis = np.zeros((repetitions, spectrum.basis.shape[1]), complex)
            basis[list(measured)] = spectrum.basis
            threshold = min(spectrum.noise_threshold, _surely_signal(spectrum, problem))
            return Spectrum(basis, spectrum.singular_values, threshold), name
    raise InputError(
        "cannot estimate the temporal basis: there are no navigators, and single repetitions "
        "sample the centre of k-space too sparsely; pass --basis and -L"
    )


def _surely_signal(spectrum: Spectrum, problem: Problem) -> float:
    """A bound from the data's own noise. In a series of full rank, no singular value shows it."""
    repetitions = list(problem.repetitions.values())
    if not (noise := noise_level(repetitions, problem.shape)):
        return math.inf
    samples = sum(np.count_nonzero(each.kspace) for each in repetitions)
    signal = math.hypot(*(np.linalg.norm(each.kspace.astype(complex)) for each in repetitions))
    values = spectrum.singular_values
    noise_value = noise * math.sqrt(samples) / signal * math.sqrt(np.mean(values**2))
    return max(NOISE_MARGIN * noise_value, MODEL_ERROR * float(values[0]))


def _of(navigators: dict[int, Repetition], problem: Problem) -> Problem:
    """The navigators as a problem of their own. It is empty unless every repetition has some."""
    if not navigators.keys() >= problem.repetitions.keys():
        return replace(problem, repetitions={})
    repetitions = {}
    for rep, imaging in problem.repetitions.items():
        navigator, phase = navigators[rep], imaging.shot_phase
        if phase is not None:
            each, left = divmod(navigator.kspace.shape[1], len(phase))
            phase = None if left else phase.repeat(each, axis=0)
        repetitions[rep] = replace(navigator, shot_phase=phase)
    if any(each.coord is None for each in repetitions.values()):
        return replace(problem, maps=None, repetitions=repetitions)
    timed = all(each.times is not None for each in repetitions.values())
    return (
        replace(problem, repetitions=repetitions)
        if timed
        else Problem(problem.maps, None, repetitions)
    )


def _navigator_samples(navigators: dict[int, Repetition]) -> Array | None:
    """Navigators that are too sparse for an image serve as they are, if they are all alike."""
    if not navigators or any(each.shot_phase is not None for each in navigators.values()):
        return None
    first, *others = navigators.values()
    alike = all(
        other.kspace.shape == first.kspace.shape and np.array_equal(other.coord, first.coord)
        for other in others
    )
    return np.stack([each.kspace for each in navigators.values()]) if alike else None


def _shared_samples(repetitions: dict[int, Repetition]) -> Array | None:
    if any(each.coord is not None for each in repetitions.values()):
        return None
    shared = np.all([each.kspace.any(axis=0) for each in repetitions.values()], axis=0)
    # A single line, or a few lines far out, would miss how most of the image changes.
    centre = tuple(slice(size // 2 - 2, size // 2 + 2) for size in shared.shape[-2:])
    enough = shared.sum() >= COMMON_SAMPLES_PER_REPETITION * len(repetitions)
    if not (enough and shared[..., *centre].all(axis=(-2, -1)).any()):
        return None
    return np.stack([each.kspace[:, shared] for each in repetitions.values()])


def _centre_images(problem: Problem) -> Array | None:
    """From as much of the centre as parallel imaging can unfold."""
    if problem.maps is None or not problem.repetitions:
        return None
    shape, acceleration = problem.shape, unfoldable(len(problem.maps))
    block = sampled_block(problem.repetitions.values(), shape, WIDTHS[len(shape)], acceleration)
    return block and solve_each(central_problem(problem, shape, block)[0])
