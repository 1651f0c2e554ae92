"""The route of `Sense` off the grid: every term fused into the gridder's passes."""

import itertools
from typing import NamedTuple

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant, cis, namespace, on_cpu, shared
from opkit.kernels.gridding import even_slices, parts_per_task, plan_trajectory
from opkit.kernels.segmentation import Segmentation
from opkit.linops.algebra import Operator
from opkit.linops.sampling import Sampling


class Task(NamedTuple):
    """What one thread computes at a time."""

    group: int  # a shot if shots have their own phase, else all shots
    coils: slice
    segments: slice


class GriddedSense(Operator):
    thread_safe = True

    def __init__(
        self,
        maps: Constant,
        sampling: Sampling,
        shot_phase: Constant | None,
        segmentation: Segmentation | None,
        tol: float,
    ) -> None:
        super().__init__(sampling.oshape, sampling.image)
        self.maps, self.sampling, self.shot_phase = maps, sampling, shot_phase
        self.segmentation = segmentation or _single_segment(sampling.image)
        self.gridding = plan_trajectory(sampling.image, sampling.grouped, tol)
        self._packed_maps: dict[tuple[int, int], Constant] = {}

    def _apply(self, x: Array) -> Array:
        gridders, tasks = self.gridding.gridders(x), self._tasks(x)

        def work(task: Task) -> Array:
            image = x.ravel() * self._phase(task, x)
            return gridders[task.group].forward(image, *self._factors(task, x))

        y = namespace(x).zeros(self.oshape, x.dtype)
        grouped = y.reshape(len(y), len(gridders), -1)
        for task, samples in zip(tasks, threads.run(work, tasks, threaded=on_cpu(x)), strict=True):
            grouped[task.coils, task.group] += samples.T
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        gridders = self.gridding.gridders(y)
        grouped = y.reshape(len(y), len(gridders), -1)

        def work(task: Task) -> Array:
            samples = namespace(y).ascontiguousarray(grouped[task.coils, task.group].T)
            image = gridders[task.group].adjoint(samples, *self._factors(task, y))
            return image * self._phase(task, y).conjugate()

        images: Array = sum(threads.run(work, self._tasks(y), threaded=on_cpu(y)))
        return images.reshape(self.ishape)

    def _tasks(self, like: Array) -> list[Task]:
        groups, segments = self.sampling.groups, self.segmentation.count
        blocks = self.gridding.lane_blocks(self.oshape[0], groups * segments, like)
        parts = even_slices(segments, parts_per_task(groups * len(blocks), like))
        return list(itertools.starmap(Task, itertools.product(range(groups), blocks, parts)))

    def _phase(self, task: Task, like: Array) -> Array:
        return 1 if self.shot_phase is None else cis(self.shot_phase.like(like)[task.group].ravel())

    def _factors(self, task: Task, like: Array) -> tuple[Array, Array, Array]:
        """The maps, spatial weights and temporal weights, as the gridder takes them."""
        xp = namespace(like)
        spatial = self.segmentation.spatial.like(like)[task.segments]
        temporal = self.segmentation.temporal.like(like)[task.segments]
        count, (shots, samples) = len(spatial), self.sampling.samples
        by_shot = temporal.reshape(count, *(1, 1, *temporal.shape[1:])[-2:])
        by_shot = xp.broadcast_to(by_shot, (count, shots, samples))
        temporal = by_shot.reshape(count, self.sampling.groups, -1)[:, task.group].copy()
        coils = task.coils.start, task.coils.stop
        if coils not in self._packed_maps:
            self._packed_maps[coils] = _coils_last(self.maps, *coils)
        return self._packed_maps[coils].like(like), spatial.reshape(count, -1), temporal


@shared
def _coils_last(maps: Constant, start: int, stop: int) -> Constant:
    block = maps.host[start:stop].reshape(stop - start, -1).T
    return Constant(block.astype(np.result_type(block, np.complex64), copy=False))


@shared
def _single_segment(image: tuple[int, ...]) -> Segmentation:
    return Segmentation(Constant(np.ones((1, *image), complex)), Constant(np.ones(1, complex)), 0.0)
