"""The centre of k-space: how densely a trajectory samples it, and its samples on a grid."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import sigpy as sp

from opkit.apps.recon import SenseRecon
from opkit.arrays import Array, Constant, as_complex, as_finite, cis, namespace
from opkit.calibration.density import density_weights
from opkit.calibration.resampling import positions
from opkit.checks import InputError, Shape, as_shape, check_count, check_shape
from opkit.io.problem import Repetition
from opkit.linops.algebra import Operator
from opkit.linops.fourier import FFT, NUFFT
from opkit.linops.pointwise import Mask
from opkit.linops.time_segmentation import TimeSegmentation

FULL = 0.9  # of the cells; a spiral at the Nyquist spacing steps over a few
MIN_WIDTH = 6
MARGIN = 4 / 3  # samples are taken from this much further out, so that the block has no soft edge
TOL = 5e-3
SEGMENTATION_TOL = 3e-2  # its error is the same in every coil, so the maps hardly see it


def centre_kspace(
    kspace: Array,
    coord: Array,
    shape: Sequence[int],
    *,
    width: int = 24,
    times: Array = None,
    field_hz: Array = None,
    shot_phase: Array = None,
) -> Array:
    """The fully sampled centre of non-Cartesian k-space as a Cartesian block, for `espirit`.

    It is (coil, *block), with at most `width` a side, fitted by least squares. `kspace` is
    (coil, shot, sample) and `shape` the image's. The other arguments are as in `Sense`.

    >>> import opkit
    >>> coord = opkit.simulation.spiral(32, arms=2, samples=900, turns=[0, 0.5])
    >>> centre_kspace(np.ones((4, 2, 900)), coord, (32, 32), width=12).shape
    (4, 12, 12)
    """
    shape = as_shape("shape", shape)
    kspace, coord = as_complex(as_finite("kspace", kspace)), as_finite("coord", coord, real=True)
    check_shape("coord", coord.shape, (*kspace.shape[1:], len(shape)), "(shot, sample, ndim)")
    check_count("width", width, MIN_WIDTH)
    # Only the fit runs where `kspace` is. Choosing its samples is planning.
    coord, times, field_hz, shot_phase = map(sp.to_device, (coord, times, field_hz, shot_phase))
    block = widest_block([coord], shape, width, FULL)
    if block is None:
        raise InputError(
            f"the trajectory does not fully sample the central {MIN_WIDTH} cycles/FOV of k-space, "
            "which calibration needs"
        )
    outer = tuple(min(size, math.ceil(MARGIN * n)) for size, n in zip(shape, block, strict=True))
    grid = padded(outer, shape)
    centre = central_samples(Repetition(kspace, coord, times, shot_phase), outer, grid)

    field = None if field_hz is None else sampled_on(grid, field_hz)
    model, data = coil_model([centre], grid, field)
    # A few shots that differ in phase converge slowly. Many converge fast, and cost more.
    iterations = 20 if shot_phase is None else max(10, 240 // max(4, len(centre.coord)))
    images = SenseRecon(model, data, 0, iterations, show_pbar=False).run()[:, 0]
    return sp.resize(FFT(images.shape, range(1, images.ndim))(images), (len(kspace), *block))


def coil_model(
    repetitions: Sequence[Repetition], grid: Shape, field_hz: Array
) -> tuple[Operator, Array]:
    """From images (coil, rep, *grid) to the data, and those data, both weighted by density."""
    ishape = (len(repetitions[0].kspace), len(repetitions), *grid)
    shots = joined(repetitions, grid)
    counts = [len(each.coord) for each in repetitions]
    by_repetition = np.split(shots.coord, np.cumsum(counts)[:-1])
    roots = np.concatenate([density_weights(k, grid, iterations=10) for k in by_repetition]) ** 0.5
    spread = _ShotImages(ishape, counts, shots.shot_phase)
    model: Operator = NUFFT(spread.oshape, shots.coord, TOL, per_shot=True)
    if field_hz is not None:
        model = TimeSegmentation(model, field_hz, shots.times, SEGMENTATION_TOL)
    weigh = Mask(model.oshape, roots)
    return weigh * model * spread, weigh(shots.kspace)


class _ShotImages(Operator):
    """Each shot's own image: that of its repetition, times its phase."""

    def __init__(self, ishape: Shape, counts: list[int], phase: Array) -> None:
        super().__init__([ishape[0], sum(counts), *ishape[2:]], ishape)
        self.counts = counts
        self.factor = Constant(np.ones(1, complex) if phase is None else cis(phase))

    def _apply(self, x: Array) -> Array:
        return x.repeat(self.counts, axis=1) * self.factor.like(x)

    def _apply_adjoint(self, y: Array) -> Array:
        xp, edges = namespace(y), np.cumsum(self.counts)[:-1].tolist()
        parts = xp.split(y * self.factor.like(y).conj(), edges, axis=1)
        return xp.stack([part.sum(axis=1) for part in parts], axis=1)


def joined(repetitions: Sequence[Repetition], shape: Shape) -> Repetition:
    """All their shots, as one repetition. A short readout repeats some of its samples."""
    length = max(each.kspace.shape[2] for each in repetitions)
    phased = any(each.shot_phase is not None for each in repetitions)
    timed = all(each.times is not None for each in repetitions)
    kspace, coord, times, phases = [], [], [], []
    for each in repetitions:
        _, shots, samples = each.kspace.shape
        index = np.arange(length) % samples
        kspace.append(each.kspace[..., index])
        coord.append(each.coord[:, index])
        if timed:
            times.append(np.broadcast_to(each.times, (shots, samples))[:, index])
        if phased:
            phases.append(np.zeros((shots, *shape)) if each.shot_phase is None else each.shot_phase)
    optional = (np.concatenate(parts) if parts else None for parts in (times, phases))
    with sp.get_device(kspace[0]):
        data = namespace(kspace[0]).concatenate(kspace, axis=1)
    return Repetition(data, np.concatenate(coord), *optional)


def widest_block(coords: Sequence[Array], shape: Shape, width: int, fill: float) -> Shape | None:
    """The largest central block of k-space in which every trajectory visits `fill` of the cells."""
    visited = []
    for coord in coords:
        cells = np.round(sp.to_device(coord).reshape(-1, len(shape))).astype(int) + width // 2
        visited.append(np.zeros((width,) * len(shape), bool))
        visited[-1][*cells[((cells >= 0) & (cells < width)).all(axis=1)].T] = True
    for side in range(width, MIN_WIDTH - 1, -1):
        block = tuple(min(side, size) for size in shape)
        if all(sp.resize(cells, block).mean() >= fill for cells in visited):
            return block
    return None


def padded(block: Shape, shape: Shape) -> Shape:
    """An image grid with room for what coil maps and phases spread beyond `block`."""
    return tuple(min(size, n + 8) for size, n in zip(shape, block, strict=True))


def central_samples(repetition: Repetition, block: Shape, grid: Shape) -> Repetition:
    """The part of `repetition` within a central `block` of k-space, for an image on `grid`."""
    kspace, coord, times = repetition.kspace, repetition.coord, repetition.times
    if coord is None:
        return Repetition(sp.resize(sp.resize(kspace, (len(kspace), *block)), (len(kspace), *grid)))
    inside = (np.abs(coord) <= np.array(block) / 2).all(axis=-1)
    phase = repetition.shot_phase
    if phase is None:
        index = tuple(axis[None] for axis in np.nonzero(inside))
    else:
        # Shots must be equally long, so a short one repeats some of its samples.
        (shots,), length = np.nonzero(inside.any(axis=1)), inside.sum(axis=1).max()
        samples = [np.resize(np.flatnonzero(inside[shot]), length) for shot in shots]
        index = shots[:, None], np.array(samples)
        phase = np.angle([sampled_on(grid, cis(phase[shot].astype(np.float32))) for shot in shots])
    times = None if times is None else np.broadcast_to(times, inside.shape)[index]
    return Repetition(kspace[:, *index], coord[index], times, phase)


def sampled_on(grid: Shape, image: Array) -> Array:
    """A smooth image at the voxels of another grid over the same field of view."""
    axes = [positions(new) * old + old // 2 for new, old in zip(grid, image.shape, strict=True)]
    places = np.meshgrid(*axes, indexing="ij")
    image = image.astype(np.result_type(image, np.float32), copy=False)
    return scipy.ndimage.map_coordinates(image, places, order=1, mode="nearest")
