"""The signal model of one image: its arguments, and the route that computes it."""

import functools

import numpy as np
import sigpy as sp
from sigpy.linop import Linop

from opkit.arrays import Array, Constant, constant, shared
from opkit.checks import InputError, check_broadcasts, check_shape, check_tol
from opkit.kernels.plan import check_size
from opkit.kernels.segmentation import Segmentation, segment
from opkit.linops.algebra import Operator, Product, weighted_normal
from opkit.linops.dft import DFT
from opkit.linops.pointwise import CoilMaps, ShotPhase, as_images
from opkit.linops.routes import cheapest_route
from opkit.linops.sampling import as_off_resonance, as_times, check_units, error_share
from opkit.linops.signal import Signal


class Sense(Operator):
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

    thread_safe = True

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
        image = coil_maps.shape[1:]
        self.segmentation: Segmentation | None = None
        self.exact = exact and coord is not None
        if coord is None:
            if any(term is not None for term in (times, field_hz, r2star, shot_phase)):
                raise InputError(
                    "times, field_hz, r2star and shot_phase need coord, even on a grid"
                )
            pattern = constant("mask", True if mask is None else mask, real=True)
            check_broadcasts("mask", pattern.shape, image)
            self.signal = Signal(coil_maps, pattern)
            super().__init__(self.signal.oshape, image)
            return

        if mask is not None:
            raise InputError("got both mask and coord, expected one of them")
        trajectory = _trajectory(coord, image)
        shots, samples, _ = trajectory.shape
        phase = None if shot_phase is None else constant("shot_phase", shot_phase, real=True)
        if phase is not None:
            check_shape("shot_phase", phase.shape, (shots, *image), "(shot, *image)")
        share = error_share(tol, image)
        if field_hz is None and r2star is None:
            if times is not None:
                as_times(times, (shots, samples))
        elif not exact:
            field, seconds = as_off_resonance(field_hz, r2star, times, image, (shots, samples))
            field = _seen_by_coils(field, coil_maps)
            self.segmentation = segment(field, seconds, method, segments, share)
        self.signal = Signal(coil_maps, None, trajectory, phase, self.segmentation, share)
        super().__init__(self.signal.oshape, image)
        if exact:
            self.thread_safe = False
            self.model = _direct_sum(self.signal, field_hz=field_hz, r2star=r2star, times=times)

    @functools.cached_property
    def model(self) -> Linop:
        """On a series of one. It waits until needed, as `LowRank` may never need it."""
        return cheapest_route([self.signal], np.ones((1, 1)))

    @property
    def route(self) -> str:
        """How it is computed."""
        return (
            "the direct sum" if self.exact else str(self.model.route).removeprefix("each frame on ")
        )

    def _apply(self, x: Array) -> Array:
        return self.model(x[None])[0]

    def _apply_adjoint(self, y: Array) -> Array:
        return self.model.H(y[None])[0]

    def _apply_normal(self, x: Array) -> Array:
        return self.model.N(x[None])[0]

    def _weighted_normal(self, weights: Array) -> Linop | None:
        return weighted_normal(self.model, weights)


def _trajectory(coord: Array, image: tuple[int, ...]) -> Constant:
    trajectory = constant("coord", coord, real=True)
    if len(trajectory.shape) != 3 or trajectory.shape[-1] != len(image):
        raise InputError(
            f"coord has shape {trajectory.shape}, expected (shot, sample, {len(image)}) "
            f"for {len(image)}-D coil maps"
        )
    check_size(image)
    check_units(trajectory.host, image)
    return trajectory


def _direct_sum(signal: Signal, **physics: Array) -> Linop:
    assert signal.coord
    (coils, *image), phase = signal.maps.shape, signal.shot_phase
    images = phase.shape if phase else image
    model = DFT((coils, *images), signal.coord.host, per_shot=bool(phase), **physics)
    model *= CoilMaps(signal.maps.host, images)
    model = model * ShotPhase(phase.host) if phase else model
    model *= sp.linop.Reshape(image, (1, *image))
    return Product(sp.linop.Reshape((1, *model.oshape), model.oshape), model)


@shared
def _seen_by_coils(field_hz: Constant, maps: Constant) -> Constant:
    """The field map without its values where every map is zero, which would cost segments."""
    seen = maps.host.any(axis=0)
    if not seen.any():
        return field_hz
    return Constant(np.where(seen, field_hz.host, field_hz.host[seen][0]))
