"""Whole workloads around a peer's transforms. Every peer gets the same help from these."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sigpy as sp
import threadpoolctl

from benchmarks.peers.library import Function, Library
from benchmarks.peers.segments import svd_segments
from benchmarks.peers.shots import Shot, planes_first
from benchmarks.workloads import Workload, distinct
from opkit import threads
from opkit.arrays import Array, cis, namespace


class Team(NamedTuple):
    """A library, the threads that call it, and the blocks of coils that they call it on."""

    library: Library
    map: Callable[..., Iterable[Any]]
    blocks: list[slice]

    def put(self, array: Array) -> Array:
        return sp.to_device(np.ascontiguousarray(array, np.complex64), self.library.device)


class Solver:
    """Plain conjugate gradients, for a subclass with `forward`, `adjoint` and `normal`."""

    def solve(self, y: Array, iterations: int) -> Iterator[Array]:
        xp, r = namespace(y), self.adjoint(y)
        x, p, r_squared = xp.zeros_like(r), r.copy(), xp.vdot(r, r).real
        for _ in range(iterations):
            product = self.normal(p)
            step = r_squared / xp.vdot(p, product).real
            x += step * p
            r -= step * product
            previous, r_squared = r_squared, xp.vdot(r, r).real
            p *= r_squared / previous
            p += r
            yield x


class Task(NamedTuple):
    frame: int
    where: tuple[int, slice, slice]  # in the data
    phase: Array  # or None
    shot: Shot

    def forward(self, series: Array) -> Array:
        image = series[self.frame]
        return self.shot.forward(image if self.phase is None else image * self.phase)

    def adjoint(self, y: Array) -> Array:
        image = self.shot.adjoint(y.reshape(len(y), -1))
        return image if self.phase is None else image * self.phase.conj()


class ByFrame(Solver):
    """Each frame's image is transformed: once, or once for each shot that has its own phase."""

    def __init__(self, work: Workload, team: Team, segment_error: float) -> None:
        self.work, self.team, self.mixing = work, team, team.put(work.mixing)
        self.tasks = list(_tasks(work, team, segment_error))

    def forward(self, x: Array) -> Array:
        series, y = self._series(x), namespace(x).empty(self.work.oshape, x.dtype)

        def fill(task: Task) -> None:
            y[task.where] = task.forward(series).reshape(y[task.where].shape)

        list(self.team.map(fill, self.tasks))
        return y

    def adjoint(self, y: Array) -> Array:
        return self._gather(lambda task: task.adjoint(y[task.where]))

    def normal(self, x: Array) -> Array:
        series = self._series(x)
        return self._gather(lambda task: task.adjoint(task.forward(series)))

    def _series(self, x: Array) -> Array:
        return _mix(self.mixing, planes_first(x, len(self.work.image)))

    def _gather(self, image_of: Callable[[Task], Array]) -> Array:
        xp, series = namespace(self.mixing), {}
        for task, image in zip(self.tasks, self.team.map(image_of, self.tasks), strict=True):
            series[task.frame] = image + series[task.frame] if task.frame in series else image
        planes = _mix(self.mixing.conj().T, xp.stack(list(series.values())))
        return xp.ascontiguousarray(xp.moveaxis(planes, 1, -1)).reshape(self.work.ishape)


def _tasks(work: Workload, team: Team, segment_error: float) -> Iterator[Task]:
    frames, shots, samples, ndim = work.coord.shape
    together = shots if work.shot_phase is None else 1
    spatial = temporal = None
    if work.field_hz is not None:
        spatial, temporal = svd_segments(
            planes_first(work.field_hz, ndim), work.times, segment_error
        )
        spatial, temporal = team.put(spatial), team.put(np.tile(temporal, together))
    maps = [team.put(planes_first(work.maps[block], ndim).swapaxes(0, 1)) for block in team.blocks]
    conjugates = [block.conj() for block in maps]
    arms, arm_of = distinct(work.coord[..., :2].reshape(-1, together * samples, 2))
    nufft = functools.cache(lambda arm, batch: team.library.nufft(arms[arm], work.image[:2], batch))

    for (frame, first), arm in zip(np.ndindex(frames, shots // together), arm_of, strict=True):
        phase = None if work.shot_phase is None else team.put(_phase(work, frame, first))
        for block, *pair in zip(team.blocks, maps, conjugates, strict=True):
            transform = nufft(arm, block.stop - block.start)
            shot = Shot(transform, *pair, spatial, temporal, together * samples)
            yield Task(frame, (frame, block, slice(first, first + together)), phase, shot)


def _phase(work: Workload, frame: int, shot: int) -> Array:
    """(z, x, y). In a stack it includes the transform along z."""
    phase = cis(planes_first(work.shot_phase[frame, shot], len(work.image)).astype(np.float32))
    if len(work.image) == 3:
        depth, kz = len(phase), work.coord[frame, shot, 0, 2]
        along_z = cis(-2 * np.pi * kz * (np.arange(depth) - depth // 2) / depth) / depth**0.5
        phase *= along_z.astype(np.complex64)[:, None, None]
    return phase


class ByRank(Solver):
    """Frames of one shot that share their phase: only the rank's images are transformed.

    An arm that repeats is sampled once, and the normal operator never forms the frames.
    """

    def __init__(self, work: Workload, team: Team, segment_error: float) -> None:
        rank, (arms, arm_of) = work.ishape[0], distinct(work.coord[:, 0])
        on_every_arm = np.broadcast_to(arms, (rank, *arms.shape))
        inner = replace(work, coord=on_every_arm, basis=np.eye(rank))
        self.oshape, self.inner = work.oshape, ByFrame(inner, team, segment_error)
        self.frames = [np.flatnonzero(arm_of == arm) for arm in range(len(arms))]
        self.mixing = [team.put(work.mixing[frames]) for frames in self.frames]
        self.grams = namespace(self.mixing[0]).stack([m.conj().T @ m for m in self.mixing])

    def forward(self, x: Array) -> Array:
        samples, y = self.inner.forward(x), namespace(x).empty(self.oshape, x.dtype)
        for arm, (frames, mixing) in enumerate(zip(self.frames, self.mixing, strict=True)):
            y[frames, :, 0] = _mix(mixing, samples[:, :, arm])
        return y

    def adjoint(self, y: Array) -> Array:
        pairs = zip(self.frames, self.mixing, strict=True)
        arms = [_mix(mixing.conj().T, y[frames]) for frames, mixing in pairs]
        return self.inner.adjoint(namespace(y).concatenate(arms, axis=2))

    def normal(self, x: Array) -> Array:
        return self.inner.adjoint(_mix_each(self.grams, self.inner.forward(x)))


class Toeplitz(Solver):
    """`model`, with the library's own normal operator."""

    def __init__(self, model: Solver, work: Workload, team: Team) -> None:
        self.forward, self.adjoint = model.forward, model.adjoint
        coord = work.coord.reshape(len(work.coord), -1, len(work.image))
        gram = team.library.toeplitz(coord, work.image, work.mixing)
        self.normal = functools.partial(_through_coils, gram, team.put(work.maps), team)


class Cartesian(Solver):
    """Only the rank's images are transformed, and each line has its own small matrix."""

    def __init__(self, work: Workload, team: Team) -> None:
        self.fft, self.ifft = team.library.fft()
        self.team, self.maps = team, team.put(work.maps)
        self.by_line = team.put(work.lines.T[..., None] * work.mixing)  # (line, frame, rank)
        self.from_line = self.by_line.conj().swapaxes(1, 2)
        self.grams = self.from_line @ self.by_line

    def forward(self, x: Array) -> Array:
        return _mix_each(self.by_line, self.fft(self.maps * x[:, None]))

    def adjoint(self, y: Array) -> Array:
        def back(block: slice) -> Array:
            images = self.ifft(_mix_each(self.from_line, y[:, block]))
            return (images * self.maps[block].conj()).sum(axis=1)

        return sum(self.team.map(back, self.team.blocks))

    def normal(self, x: Array) -> Array:
        def gram(images: Array) -> Array:
            return self.ifft(_mix_each(self.grams, self.fft(images)))

        return _through_coils(gram, self.maps, self.team, x)


def _through_coils(gram: Function, maps: Array, team: Team, x: Array) -> Array:
    def through(block: slice) -> Array:
        return (gram(maps[block] * x[:, None]) * maps[block].conj()).sum(axis=1)

    return sum(team.map(through, team.blocks))


def _mix(matrix: Array, arrays: Array) -> Array:
    return namespace(arrays).tensordot(matrix, arrays, 1)


def _mix_each(matrices: Array, arrays: Array) -> Array:
    """Matrices (line, i, j) applied to (j, coil, line, sample)."""
    if matrices.shape[1:] == (1, 1):
        return arrays * matrices[:, 0]
    xp = namespace(arrays)
    result = xp.empty((matrices.shape[1], *arrays.shape[1:]), arrays.dtype)
    xp.matmul(matrices, xp.moveaxis(arrays, 0, 2), out=xp.moveaxis(result, 0, 2))
    return result


def build(
    library: Callable[..., Library],
    work: Workload,
    device: sp.Device,
    *,
    pool: bool = True,
    batch: int = 16,
    by_rank: bool = True,
    toeplitz: bool = False,
    segment_error: float = 5e-4,
    **settings: Any,
) -> Solver:
    """The workload in `library`, which takes the remaining settings.

    Args:
        pool: Call the library from a pool of threads, instead of letting it start its own.
        batch: The most coils in one call.
        by_rank: Transform the rank's images, where the frames share their phase.
        toeplitz: Use the library's Toeplitz operator.
        segment_error: The RMS error allowed to the time segments.
    """
    workers = threads.available() if pool and device == sp.cpu_device else 1
    inner = threads.available() // workers
    _pools().select(user_api="blas").limit(limits=1)  # its idle threads would spin
    limit = functools.partial(_pools().select(user_api="openmp").limit, limits=inner)
    most = math.ceil(len(work.maps) / workers) if work.basis is None else len(work.maps)
    team = Team(
        library(device.id, inner, **settings),
        ThreadPoolExecutor(workers, initializer=limit).map if workers > 1 else map,
        _blocks(len(work.maps), min(batch, most)),
    )
    if work.coord is None:
        return Cartesian(work, team)
    kind = ByRank if by_rank and work.basis is not None and work.shot_phase is None else ByFrame
    if not toeplitz:
        return kind(work, team, segment_error)
    # Small blocks suit the FFTs of the iterations, but would slow the gridding of A^H y.
    model = kind(work, team._replace(blocks=_blocks(len(work.maps), most)), segment_error)
    return Toeplitz(model, work, team)


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


_pools = functools.cache(threadpoolctl.ThreadpoolController)
