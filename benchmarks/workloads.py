"""The problems that every contender solves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opkit.arrays import Array, cis
from opkit.simulation import line_mask, phantom
from opkit.simulation.trajectory import GOLDEN_TURN, spiral

SIZES = ("small", "large")
TINY = "tiny"  # for tests, and for warming a library up


@dataclass(frozen=True)
class Workload:
    """A series of frames, each sampled at `coord` or on the `lines` of a grid.

    The unknown is (rank, *image), and the data are (frame, coil, shot, sample) or
    (frame, coil, *image). Without a basis there is one frame, and the rank is 1.
    """

    maps: Array  # (coil, *image)
    coord: Array = None  # (frame, shot, sample, ndim)
    lines: Array = None  # (frame, line): a mask along the first image axis
    times: Array = None  # (sample,)
    field_hz: Array = None  # (*image)
    shot_phase: Array = None  # (frame, shot, *image)
    basis: Array = None  # (frame, rank)
    bare: bool = False  # the transform alone, for which `maps` is one flat coil

    @property
    def image(self) -> tuple[int, ...]:
        return self.maps.shape[1:]

    @property
    def mixing(self) -> Array:
        """(frame, rank), from the unknown to the frames' images."""
        return np.ones((1, 1), np.complex64) if self.basis is None else self.basis.conj()

    @property
    def ishape(self) -> tuple[int, ...]:
        return self.mixing.shape[1], *self.image

    @property
    def oshape(self) -> tuple[int, ...]:
        samples = self.image if self.coord is None else self.coord.shape[1:-1]
        return len(self.mixing), len(self.maps), *samples

    def data(self) -> Array:
        """White noise wherever there is a sample."""
        y = noise(*self.oshape)
        return y if self.lines is None else y * self.lines[:, None, :, None]


def noise(*shape: int) -> Array:
    pairs = np.random.default_rng(shape).standard_normal((*shape, 2), np.float32)
    return pairs.view(np.complex64)[..., 0]


def distinct(arrays: Array) -> tuple[Array, Array]:
    """The different ones among `arrays`, and the index among those of each."""
    first: dict[bytes, int] = {}
    owners = [first.setdefault(array.tobytes(), index) for index, array in enumerate(arrays)]
    kept, indices = np.unique(owners, return_inverse=True)
    return arrays[kept], indices


def spiral_series(
    size: int,
    coils: int,
    frames: int,
    rank: int,
    arms: int,
    samples: int,
    seconds: float,
    golden: bool = False,
) -> Workload:
    """One arm in each frame: `arms` of them in turn, or a new one each time."""
    turns = np.arange(frames) * GOLDEN_TURN if golden else np.arange(frames) % arms / arms
    return Workload(
        maps=_coil_maps(size, coils),
        coord=spiral(size, arms, samples, turns[:, None]),
        times=np.linspace(0, seconds, samples),
        field_hz=phantom.field_map(size),
        shot_phase=phantom.shot_phases(size, frames, np.random.default_rng(0))[:, None],
        basis=_basis(frames, rank),
    )


def spiral_stack(
    size: int, slices: int, coils: int, arms: int, samples: int, seconds: float
) -> Workload:
    """Every other one of `arms` in each partition. Maps, field and phases all vary along z."""
    partition, arm = np.indices((slices, arms // 2)).reshape(2, -1)
    in_plane = spiral(size, arms, samples, (2 * arm + partition % 2) / arms)
    kz = np.broadcast_to(partition[:, None, None] - slices // 2, (len(arm), samples, 1))
    rng, z = np.random.default_rng(0), np.linspace(-1, 1, slices)
    heights = np.linspace(-1, 1, coils)[:, None, None, None]
    maps = _coil_maps(size, coils)[..., None] * np.exp((1j - 0.5 * (z - heights)) * (z - heights))
    tilts = rng.uniform(-1, 1, (len(arm), 1, 1, 1)) * z
    return Workload(
        maps=(maps / np.linalg.norm(maps, axis=0)).astype(np.complex64),
        coord=np.concatenate([in_plane, kz], axis=-1)[None],
        times=np.linspace(0, seconds, samples),
        field_hz=phantom.field_map(size)[..., None] * (0.75 - 0.25 * z),
        shot_phase=(phantom.shot_phases(size, len(arm), rng)[..., None] + tilts)[None],
    )


def cartesian(size: int, coils: int, acceleration: int, frames: int = 1, rank: int = 0) -> Workload:
    lines = [line_mask(size, acceleration, 0.06, seed=frame) for frame in range(frames)]
    basis = _basis(frames, rank) if rank else None
    return Workload(_coil_maps(size, coils), lines=np.stack(lines), basis=basis)


def radial(size: int, coils: int, spokes: int) -> Workload:
    k = cis(np.pi * GOLDEN_TURN * np.arange(spokes))[:, None] * _readout(size)
    return Workload(_coil_maps(size, coils), np.stack([k.real, k.imag], axis=-1)[None])


def bare_nufft(size: int, ndim: int, spokes: int) -> Workload:
    directions = np.random.default_rng(0).normal(size=(spokes, 1, ndim))
    coord = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    flat = np.ones((1, *[size] * ndim), np.complex64)
    return Workload(flat, (coord * _readout(size)[:, None])[None], bare=True)


def _readout(size: int) -> Array:
    """A spoke through the centre, oversampled twice."""
    return np.arange(-size, size) / 2


def _coil_maps(size: int, coils: int) -> Array:
    return phantom.coil_maps(size, coils).astype(np.complex64)


def _basis(frames: int, rank: int) -> Array:
    return np.linalg.qr(noise(frames, rank)).Q


Sizes = dict[str, Callable[[], Workload]]


def _sizes(build: Callable[..., Workload], *arguments: tuple[float, ...]) -> Sizes:
    pairs = zip((TINY, *SIZES), arguments, strict=True)
    return {size: partial(build, *values) for size, values in pairs}


def _without(sizes: Sizes, *terms: str) -> Sizes:
    dropped = dict.fromkeys(terms)
    return {size: lambda build=build: replace(build(), **dropped) for size, build in sizes.items()}


# Size, coils, frames, rank, arms, samples, seconds.
_SERIES = (16, 4, 4, 2, 2, 150, 0.004)
_OSCILLATE = _sizes(
    spiral_series, _SERIES, (64, 8, 12, 6, 4, 1800, 0.010), (120, 16, 24, 12, 4, 6000, 0.020)
)
_FINGERPRINTING = _sizes(
    spiral_series, _SERIES, (96, 4, 200, 4, 24, 600, 0.004), (192, 8, 500, 5, 48, 1200, 0.006)
)
_golden_series = partial(spiral_series, golden=True)

WORKLOADS: dict[str, Sizes] = {
    "oscillate": _OSCILLATE,
    "oscillate-no-phase": _without(_OSCILLATE, "shot_phase"),
    "golden": _sizes(
        _golden_series, _SERIES, (48, 6, 8, 4, 3, 1200, 0.010), (168, 12, 16, 6, 6, 7500, 0.015)
    ),
    "fine": _sizes(
        _golden_series, _SERIES, (90, 10, 6, 3, 5, 2500, 0.008), (210, 10, 10, 4, 8, 9000, 0.012)
    ),
    "stack": _sizes(
        spiral_stack,
        (16, 4, 4, 2, 150, 0.004),
        (64, 8, 8, 4, 1800, 0.010),
        (120, 16, 8, 4, 6000, 0.020),
    ),
    "fingerprinting": _without(_FINGERPRINTING, "shot_phase", "field_hz", "times"),
    "fingerprinting-field": _without(_FINGERPRINTING, "shot_phase"),
    "cartesian": _sizes(cartesian, (16, 4, 4), (128, 8, 4), (256, 16, 4)),
    "cartesian-low-rank": _sizes(
        cartesian, (16, 4, 4, 4, 2), (128, 4, 8, 12, 3), (256, 8, 8, 24, 4)
    ),
    "radial": _sizes(radial, (16, 4, 8), (128, 8, 64), (256, 16, 128)),
    "nufft-2d": _sizes(bare_nufft, (16, 2, 8), (128, 2, 200), (384, 2, 600)),
    "nufft-3d": _sizes(bare_nufft, (12, 3, 30), (48, 3, 1200), (96, 3, 4000)),
}
