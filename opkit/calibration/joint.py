"""Coil profiles and a series of images together, by nonlinear inversion.

It is the iteratively regularised Gauss-Newton method of Uecker et al. (MRM 60:674, 2008), with an
image for each repetition. So the repetitions may differ in any way, and none need fill k-space.
"""

import functools
import math

import numpy as np
from sigpy.linop import Linop

from opkit.apps.cg import ConjugateGradient
from opkit.arrays import Array
from opkit.calibration.resampling import along_axes, positions
from opkit.linops.algebra import normal

TERMS = 14  # cosines along each axis of a profile
SPAN = 1.4  # fields of view that the slowest cosine takes for half a cycle
SMOOTHNESS = 0.045  # cosine n is weighted by exp(-SMOOTHNESS n^2)
CHANGE = 0.25  # the weight of each repetition's departure from their mean
STEPS = 14
DECAY = 0.4  # of the regularisation, at each step
ITERATIONS, TOL = 20, 0.03  # of each step's CG


def joint_estimate(A: Linop, y: Array) -> tuple[Array, Array]:
    """Smooth profiles (coil, *image) and images (rep, *image) whose products `A` takes to `y`.

    `A` takes (coil, rep, *image), and its normal should be near 1 on what it samples.
    """
    coils, reps, *shape = A.ishape
    bases = [_cosines(size) for size in shape]
    gram, target = normal(A), A.H(y)
    scale = float(np.linalg.norm(target.astype(complex))) / math.sqrt(reps * math.prod(shape))
    target /= scale
    split, terms = reps * math.prod(shape), [basis.shape[1] for basis in bases]
    balance = 1 / math.sqrt(reps * math.prod(shape))

    def unpack(z: Array) -> tuple[Array, Array]:
        profiles = along_axes(bases, z[split:].reshape(*terms, coils)) * balance
        return np.moveaxis(profiles, -1, 0), _mostly_alike(z[:split].reshape(reps, *shape))

    def adjoint(maps: Array, images: Array, products: Array) -> Array:
        by_coil = np.moveaxis((images.conj() * products).sum(axis=1), 0, -1)
        by_term = along_axes([basis.T for basis in bases], by_coil) * balance
        return np.append(_mostly_alike((maps.conj()[:, None] * products).sum(axis=0)), by_term)

    def system(maps: Array, images: Array, alpha: float, step: Array) -> Array:
        d_maps, d_images = unpack(step)
        change = d_maps[:, None] * images + maps[:, None] * d_images
        return adjoint(maps, images, gram(change)) + alpha * step

    z = np.zeros(split + coils * math.prod(terms), target.dtype)
    z[:split] = 1
    for step in range(STEPS):
        alpha, (maps, images) = DECAY**step, unpack(z)
        b = adjoint(maps, images, target - gram(maps[:, None] * images)) - alpha * z * (step > 0)
        linearised = functools.partial(system, maps, images, alpha)
        cg = ConjugateGradient(linearised, b, None, ITERATIONS, TOL)
        while not cg.done():
            cg.update()
        z += cg.solution
    maps, images = unpack(z)
    return maps, images * scale


def _mostly_alike(images: Array) -> Array:
    """What the repetitions share is fitted first, so that they fill in for each other."""
    return CHANGE * images + (1 - CHANGE) * images.mean(axis=0)


def _cosines(size: int) -> Array:
    """(size, term). They need not be periodic over the field of view, as real profiles are not."""
    order = np.arange(min(TERMS, size))
    return np.cos(np.pi * np.outer(positions(size) / SPAN + 0.5, order)) * np.exp(
        -SMOOTHNESS * order**2
    )
