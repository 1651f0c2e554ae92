"""Where and when k-space was sampled, and how accurately to model it."""

import math
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, Constant, constant
from opkit.checks import InputError, Shape, as_shape, check_broadcasts, check_shape

MAX_REACH = 0.75  # of the matrix size; the corners of a rotated square reach 0.71
MAX_SECONDS = 1.0
MAX_DECAY = 80  # e-foldings; single precision ends at 87
FEW_VOXELS = 256
SMALLEST_SHARE = 5e-9  # time segmentation cannot go much lower
MIN_SAMPLES_TO_JUDGE = 16


class Sampling:
    """A checked trajectory, and the shapes of the transform that it describes.

    Transforms work on (batch, group, ...): a group is the samples that see the same image,
    which is one shot if `per_shot` and else all of them.
    """

    def __init__(self, ishape: Sequence[int], coord: Array, per_shot: bool) -> None:
        self.ishape = as_shape("ishape", ishape)
        self.coord = constant("coord", coord, real=True)
        shape = self.coord.shape
        if len(shape) < 2 + per_shot or shape[-1] > min(3, len(self.ishape) - per_shot):
            raise InputError(
                f"coord has shape {shape}, expected ({'shot' if per_shot else '...'}, sample, "
                f"ndim) where ndim, at most 3, counts the last axes of ishape {self.ishape}"
            )
        self.samples, ndim = shape[:-1], shape[-1]
        self.image, batch = self.ishape[-ndim:], self.ishape[:-ndim]
        if per_shot:
            check_shape("the shot axis of ishape", batch[-1:], shape[:1], "that of coord")
            batch = batch[:-1]
        self.oshape = (*batch, *self.samples)
        self.batch, self.groups = math.prod(batch), shape[0] if per_shot else 1
        check_units(self.coord.host, self.image)

    @property
    def grouped(self) -> Array:
        """The trajectory as (group, sample, ndim), on the host."""
        return self.coord.host.reshape(self.groups, -1, len(self.image))


def error_share(tol: float, image: Sequence[int]) -> float:
    """What gridding and time segmentation may each use of `tol`. Their errors add in quadrature.

    In an image of few voxels the error does not average out, so it gets a wider margin.
    """
    margin = min(1, math.sqrt(math.prod(image) / FEW_VOXELS))
    return max(0.7 * margin * tol, SMALLEST_SHARE)


def check_units(coord: Array, image: Shape) -> None:
    coord = coord.reshape(-1, len(image))
    reach = [float(np.abs(k).max()) for k in coord.T]
    for axis, (k, size) in enumerate(zip(reach, image, strict=True)):
        if size > 1 and k > MAX_REACH * size + 1:
            raise InputError(
                f"coord reaches {k:.4g} on axis {axis} of a {image} image, expected about "
                f"{size / 2:g} at most: it is in cycles/FOV, centred, and in image-axis order"
            )
    peak = max(reach)
    normalised = 0 < peak <= 0.501 or 0.97 * np.pi < peak < 1.001 * np.pi
    if normalised and peak <= max(image) / 8 and len(coord) >= MIN_SAMPLES_TO_JUDGE:
        raise InputError(
            f"coord reaches only {peak:.4g} for a {image} image, expected cycles/FOV "
            f"(up to {max(image) / 2:g}), not a range of 0.5 or pi"
        )


def as_off_resonance(
    field_hz: Array, r2star: Array, times: Array, image: Sequence[int], samples: Sequence[int]
) -> tuple[Constant, Constant]:
    """Checked frequencies and sample times. Decay is the frequency's imaginary part."""
    if times is None:
        name = "r2star" if field_hz is None else "field_hz"
        raise InputError(f"{name} needs times, the time of each sample in seconds")
    field = constant("field_hz", np.zeros(image) if field_hz is None else field_hz, real=True)
    check_shape("field_hz", field.shape, image, "the image")
    seconds = as_times(times, samples)
    if r2star is None:
        return field, seconds
    rates = constant("r2star", r2star, real=True).host.astype(np.float64)
    check_shape("r2star", rates.shape, image, "the image")
    _check_decay(rates, float(np.abs(seconds.host).max()))
    if rates.any():
        field = constant("field_hz", field.host - 1j * rates / (2 * np.pi))
    return field, seconds


def _check_decay(r2star: Array, latest: float) -> None:
    if r2star.min() < 0:
        raise InputError(f"r2star goes down to {r2star.min():.4g}, expected no rate below 0")
    if r2star.max() * latest > MAX_DECAY:
        raise InputError(
            f"r2star reaches {r2star.max():.4g}, expected 1/s and at most "
            f"{MAX_DECAY / latest:.4g} for times up to {latest:.4g} s: check the units of both"
        )


def as_times(times: Array, samples: Sequence[int]) -> Constant:
    seconds = constant("times", times, real=True)
    check_broadcasts("times", seconds.shape, samples)
    latest = np.abs(seconds.host).max()
    if latest > MAX_SECONDS:
        raise InputError(
            f"times reach {latest:.4g}, expected seconds (at most {MAX_SECONDS:g}), "
            "not milliseconds or microseconds"
        )
    return seconds
