"""The problems that every contender solves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

import opkit
from opkit.arrays import Array
from opkit.simulation import phantom
from opkit.simulation.trajectory import GOLDEN_TURN, spiral


@dataclass(frozen=True)
class Workload:
    """A low-rank model with one spiral arm in each repetition, and a white-noise input for it."""

    maps: Array  # (coil, x, y)
    coord: Array  # (rep, sample, 2)
    times: Array  # (sample,)
    field_hz: Array  # (x, y)
    shot_phase: Array  # (rep, x, y)
    basis: Array  # (rep, rank)
    U: Array  # (rank, x, y)

    def operator(self, **options: Any) -> opkit.LowRank:
        shared = {"times": self.times, "field_hz": self.field_hz, **options}
        frames = [
            opkit.Sense(self.maps, coord=coord[None], shot_phase=phase[None], **shared)
            for coord, phase in zip(self.coord, self.shot_phase, strict=True)
        ]
        return opkit.LowRank(frames, self.basis)

    def direct_sum(self, stride: int) -> Array:
        """Every `stride`th sample of the forward model, in double precision."""
        thinned = replace(self, coord=self.coord[:, ::stride], times=self.times[::stride])
        return thinned.operator(exact=True)(self.U.astype(np.complex128))[:, :, 0]

    def first(self, reps: int) -> Self:
        return replace(
            self,
            coord=self.coord[:reps],
            shot_phase=self.shot_phase[:reps],
            basis=np.eye(reps, dtype=np.complex64),
            U=self.U[:reps],
        )


def spiral_series(
    size: int, coils: int, rank: int, arms: int, samples: int, seconds: float, turns: Array
) -> Workload:
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Array:
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)

    return Workload(
        maps=phantom.coil_maps(size, coils).astype(np.complex64),
        coord=spiral(size, arms, samples, turns),
        times=np.linspace(0, seconds, samples),
        field_hz=phantom.field_map(size),
        shot_phase=phantom.shot_phases(size, len(turns), rng),
        basis=np.linalg.qr(noise(len(turns), rank)).Q,
        U=noise(rank, size, size),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "oscillate": lambda: spiral_series(120, 16, 12, 4, 6000, 0.020, np.arange(24) / 4),
    "golden": lambda: spiral_series(168, 12, 6, 6, 7500, 0.015, np.arange(16) * GOLDEN_TURN),
    "small": lambda: spiral_series(48, 6, 4, 3, 1200, 0.010, np.arange(8) * GOLDEN_TURN),
}
