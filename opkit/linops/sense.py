"""The signal model of one image: its arguments, and the route that computes it."""

import numpy as np

from opkit.arrays import Array, Constant, constant, shared
from opkit.checks import InputError, check_broadcasts, check_shape, check_tol
from opkit.kernels.segmentation import Segmentation, segment
from opkit.linops.algebra import Composite
from opkit.linops.cartesian_sense import CartesianSense
from opkit.linops.dft import DFT
from opkit.linops.gridded_sense import GriddedSense
from opkit.linops.pointwise import CoilMaps, ShotPhase, as_images
from opkit.linops.sampling import Sampling, as_off_resonance, as_times, error_share


class Sense(Composite):
    """Phase-corrected, time-segmented SENSE: FORGE's `pcSenseTimeSeg`.

    y[c,s,m] = 1/sqrt(n) sum_j maps[c,j] exp(+i shot_phase[s,j]) x[j]
               exp(-(r2star[j] + 2 pi i field_hz[j]) times[m]) exp(-2 pi i coord[s,m] . p_j)

    With `coord` it maps (*image) to (coil, shot, sample). Without, it is Cartesian and maps
    (*image) to (coil, *image).

    Args:
        maps: (coil, *image).
        mask: Cartesian only. It broadcasts to (*image); the default samples everything.
        coord: (shot, sample, ndim), in cycles/FOV, with its last axis in image-axis order.
        times: (sample,) or (shot, sample), in seconds. The image is the one at time 0.
        field_hz: (*image), in Hz. It needs `times`.
        r2star: (*image), the decay rate in 1/s. It needs `times`.
        shot_phase: (shot, *image), in radians.
        tol: The relative error allowed against the sum above.
        segments, method: As in `TimeSegmentation`.
        exact: Compute the sum directly, with `DFT`. For small problems.

    Attributes:
        segmentation: Its `count` and `error` say what was reached. None if nothing is segmented.

    >>> coord = np.random.default_rng(0).uniform(-8, 8, (3, 100, 2))
    >>> Sense(np.ones((4, 16, 16)), coord=coord)
    <[4, 3, 100]x[16, 16]> Sense Linop>
    """

    def __init__(
        self,
        maps: Array,
        *,
        mask: Array = None,
        coord: Array = None,
        times: Array = None,
        field_hz: Array = None,
        r2star: Array = None,
        shot_phase: Array = None,
        tol: float = 1e-3,
        segments: int | None = None,
        method: str = "svd",
        exact: bool = False,
    ) -> None:
        check_tol(tol)
        coil_maps = as_images("maps", maps, "coil")
        coils, *image = coil_maps.shape
        self.segmentation: Segmentation | None = None
        if coord is None:
            if any(term is not None for term in (times, field_hz, r2star, shot_phase)):
                raise InputError(
                    "times, field_hz, r2star and shot_phase need coord, even on a grid"
                )
            pattern = constant("mask", True if mask is None else mask, real=True)
            check_broadcasts("mask", pattern.shape, image)
            super().__init__(CartesianSense(coil_maps, pattern))
            return

        if mask is not None:
            raise InputError("got both mask and coord, expected one of them")
        shots, samples = _shots_and_samples(coord, len(image))
        phase = None if shot_phase is None else constant("shot_phase", shot_phase, real=True)
        if phase is not None:
            check_shape("shot_phase", phase.shape, (shots, *image), "(shot, *image)")
        if times is not None:
            as_times(times, (shots, samples))
        per_shot = phase is not None
        coil_images = (coils, shots, *image) if per_shot else (coils, *image)

        if exact:
            model = DFT(
                coil_images, coord, field_hz=field_hz, r2star=r2star, times=times, per_shot=per_shot
            )
            model *= CoilMaps(maps, coil_images[1:])
            super().__init__(model * ShotPhase(shot_phase) if per_shot else model)
            return

        sampling = Sampling(coil_images, coord, per_shot)
        if field_hz is not None or r2star is not None:
            field, seconds = as_off_resonance(field_hz, r2star, times, image, sampling.samples)
            field = _seen_by_coils(field, coil_maps)
            self.segmentation = segment(field, seconds, method, segments, error_share(tol, image))
        super().__init__(
            GriddedSense(coil_maps, sampling, phase, self.segmentation, error_share(tol, image))
        )


def _shots_and_samples(coord: Array, ndim: int) -> tuple[int, int]:
    shape = constant("coord", coord, real=True).shape
    if len(shape) != 3 or shape[-1] != ndim:
        raise InputError(
            f"coord has shape {shape}, expected (shot, sample, {ndim}) for {ndim}-D coil maps"
        )
    return shape[0], shape[1]


@shared
def _seen_by_coils(field_hz: Constant, maps: Constant) -> Constant:
    """The field map without its values where every map is zero, which would cost segments."""
    seen = maps.host.any(axis=0)
    if not seen.any():
        return field_hz
    return Constant(np.where(seen, field_hz.host, field_hz.host[seen][0]))
