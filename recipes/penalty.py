"""The weight of the penalty, in opkit's unitary scale, from the noise."""

import math
from collections.abc import Sequence

import numpy as np

from opkit.calibration.strength import noise_level, roughness
from opkit.io.problem import Problem
from opkit.recipes.settings import Prior

MAX_ROUGHNESS_WEIGHT = 1.0  # of A^H A's gain on full sampling; it is reached in pure noise
GRID_FRACTION = 0.25  # on a grid a penalty's bias shows as ghosts, which mislead more than noise
VARIANCE_MULTIPLE = 2.5  # a first solution's own noise makes its bands look stronger than they are
# Near the best on simulated heads: for one image, and for a series.
NOISE_MULTIPLES = {"tv": (0.3, 0.8), "wavelet": (0.7, 1.6), "llr": (2.0, 5.0)}


def automatic_weight(problem: Problem, reps: Sequence[int], prior: Prior) -> float:
    """For solving the repetitions `reps` together."""
    repetitions = [problem.repetitions[rep] for rep in reps]
    noise, voxels = noise_level(repetitions, problem.shape), math.prod(problem.shape)
    if prior == "adaptive":
        return VARIANCE_MULTIPLE * noise**2 / voxels
    power = np.linalg.norm(problem.maps.astype(complex), axis=0) ** 2
    gain = float(power[power > 0].mean()) if power.any() else 0.0
    sampled = np.mean([np.count_nonzero(each.kspace.any(axis=0)) for each in repetitions]) / voxels
    if prior != "roughness":
        return NOISE_MULTIPLES[prior][len(reps) > 1] * noise * math.sqrt(gain * sampled / voxels)
    if not noise or (repetitions[0].coord is None and sampled == 1):
        return 0.0  # a full grid has an exact inverse, which a penalty would only blur
    # With this weight the result is the posterior mean, if differences are Gaussian.
    variance = max(roughness(repetitions, problem.shape, noise), noise**2 / MAX_ROUGHNESS_WEIGHT)
    return gain * noise**2 / variance * (GRID_FRACTION if repetitions[0].coord is None else 1)
