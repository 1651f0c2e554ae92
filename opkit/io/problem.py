"""What a scan holds for one reconstruction, in opkit's conventions.

Images are (x, y) if the matrix has one partition, and (z, x, y) otherwise.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opkit.arrays import Array


class ProblemKey(NamedTuple):
    """The counters that set one problem apart from the others."""

    slice: int = 0
    average: int = 0
    echo: int = 0
    phase: int = 0

    def label(self, repetition: int | None = None) -> str:
        """As in FORGE's file names."""
        rep = "" if repetition is None else f"_Rep{repetition}"
        return f"Slice{self.slice}{rep}_Avg{self.average}_Echo{self.echo}_Phase{self.phase}"


@dataclass(frozen=True)
class Repetition:
    """One repetition's readouts. In 3-D, every partition's shots count as shots."""

    kspace: Array  # (coil, shot, sample), at FORGE's scale: without the 1/sqrt(n)
    coord: Array  # (shot, sample, ndim), cycles/FOV
    times: Array | None  # (shot, sample) or (sample,), seconds
    shot_phase: Array | None  # (shot, *image), radians


@dataclass(frozen=True)
class Problem:
    maps: Array  # (coil, *image)
    field_hz: Array | None  # (*image)
    repetitions: dict[int, Repetition]  # one with no readouts is absent
