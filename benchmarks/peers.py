"""The same model in other libraries.

Each peer supplies one repetition's operator. All get the same help: repetitions spread over
threads, and the time segments that have the least RMS error.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import sigpy as sp

from benchmarks.workloads import Workload
from opkit import threads
from opkit.arrays import Array, cis


class Frame(NamedTuple):
    forward: Callable[[Array], Array]  # (x, y) -> (coil, sample)
    adjoint: Callable[[Array], Array]


class PeerLowRank:
    def __init__(
        self, make_frame: Callable[..., Frame], work: Workload, segments: int, **settings: Any
    ) -> None:
        self.basis = work.basis
        self.phases = cis(work.shot_phase.astype(np.float32))
        with threads.serial_blas():
            factors = svd_segments(work.field_hz, work.times, segments)
        self.frames = [make_frame(work.maps, coord, *factors, **settings) for coord in work.coord]

    def __call__(self, U: Array) -> Array:
        return self._each(lambda frame, x: frame.forward(x), U)

    def N(self, U: Array) -> Array:
        series = self._each(lambda frame, x: frame.adjoint(frame.forward(x)), U)
        with threads.serial_blas():
            return np.tensordot(self.basis.T, series * self.phases.conj(), 1)

    def _each(self, work: Callable[[Frame, Array], Array], U: Array) -> Array:
        with threads.serial_blas(), ThreadPoolExecutor(threads.available()) as pool:
            series = np.tensordot(self.basis.conj(), U, 1) * self.phases
            return np.stack(list(pool.map(work, self.frames, series)))


def svd_segments(field_hz: Array, times: Array, count: int) -> tuple[Array, Array]:
    """Spatial (segment, x, y) and temporal (segment, sample) factors."""
    voxels, edges = np.histogram(field_hz, 128)
    coarse = np.linspace(times.min(), times.max(), 64)
    centres = (edges[1:] + edges[:-1]) / 2
    weighted = np.sqrt(voxels)[:, None] * cis(-2 * np.pi * np.outer(centres, coarse))
    u, singular, vh = np.linalg.svd(weighted, full_matrices=False)
    spatial = cis(-2 * np.pi * field_hz[..., None] * coarse) @ vh[:count].conj().T
    projection = u[:, :count].conj().T * np.sqrt(voxels) / singular[:count, None]
    temporal = projection @ cis(-2 * np.pi * np.outer(centres, times))
    return np.moveaxis(spatial, -1, 0).astype("c8", order="C"), temporal.astype("c8")


def finufft_frame(
    maps: Array, coord: Array, spatial: Array, temporal: Array, eps: float, upsampfac: float
) -> Frame:
    """A one-thread plan with a measured FFT, all coils in each call, and no temporaries."""
    import finufft

    fftw_measure = 0
    options = {"upsampfac": upsampfac, "nthreads": 1, "fftw": fftw_measure, "showwarn": 0}
    plan = finufft.Plan(2, maps.shape[1:], len(maps), eps, -1, "complex64", **options)
    plan.setpts(*_radians(coord, maps).T.copy())
    scale = maps[0].size ** -0.5
    samples_shape = (len(maps), len(coord))

    def forward(x: Array) -> Array:
        images, part = np.empty_like(maps), np.empty(samples_shape, np.complex64)
        y = np.zeros_like(part)
        for voxel_weights, sample_weights in zip(spatial, temporal, strict=True):
            plan.execute(np.multiply(maps, x * scale * voxel_weights, out=images), out=part)
            y += np.multiply(part, sample_weights, out=part)
        return y

    def adjoint(y: Array) -> Array:
        images, part, total = np.empty_like(maps), np.empty_like(y), np.zeros_like(maps)
        for voxel_weights, sample_weights in zip(spatial, temporal, strict=True):
            plan.execute_adjoint(np.multiply(y, sample_weights.conj(), out=part), out=images)
            total += np.multiply(images, voxel_weights.conj(), out=images)
        return np.multiply(total, maps.conj(), out=total).sum(axis=0) * scale

    return Frame(forward, adjoint)


def mrinufft_frame(
    maps: Array, coord: Array, spatial: Array, temporal: Array, eps: float, upsampfac: float
) -> Frame:
    import mrinufft

    options = {"eps": eps, "upsampfac": upsampfac, "nthreads": 1, "fftw": 0, "showwarn": 0}
    coils = {"smaps": maps, "n_coils": len(maps), "n_trans": len(maps)}
    nufft = mrinufft.get_operator("finufft")(
        _radians(coord, maps), maps.shape[1:], **coils, **options
    )
    factors = temporal.T.copy(), spatial, None
    # The factors are given, so the field map and times here only have to be non-zero.
    operator = nufft.with_off_resonance_correction(
        readout_time=np.ones(len(coord), np.float32),
        b0_map=np.ones(maps.shape[1:], np.float32),
        interpolator=lambda **_: factors,
    )
    # It divides by sqrt(n) and by a further 2 in 2-D.
    return Frame(lambda x: 2 * operator.op(x), lambda y: 2 * operator.adj_op(y))


def sigpy_frame(
    maps: Array, coord: Array, spatial: Array, temporal: Array, oversamp: float, width: float
) -> Frame:
    nufft = sp.linop.NUFFT(maps.shape, coord.astype(np.float32), oversamp, width)
    sense = nufft * sp.linop.Multiply(maps.shape[1:], maps)
    operator = sp.linop.Add(
        [
            sp.linop.Multiply(sense.oshape, by_sample)
            * sense
            * sp.linop.Multiply(sense.ishape, by_voxel)
            for by_voxel, by_sample in zip(spatial, temporal, strict=True)
        ]
    )
    return Frame(operator, operator.H)


def _radians(coord: Array, maps: Array) -> Array:
    return (2 * np.pi * coord / maps.shape[1:]).astype(np.float32)
