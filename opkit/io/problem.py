"""What a scan holds for one reconstruction, in opkit's conventions.

Images are (x, y) if the matrix has one partition, and (z, x, y) otherwise. An array that the scan
lacks is None.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opkit.arrays import Array
from opkit.checks import Shape


class ProblemKey(NamedTuple):
    """The counters that set one problem apart from the others."""

    slice: int = 0
    average: int = 0
    echo: int = 0
    phase: int = 0
    set: int = 0

    def label(self, repetition: int | None = None) -> str:
        """As in FORGE's file names, which know only set 0."""
        rep = "" if repetition is None else f"_Rep{repetition}"
        label = f"Slice{self.slice}{rep}_Avg{self.average}_Echo{self.echo}_Phase{self.phase}"
        return f"{label}_Set{self.set}" if self.set else label


@dataclass(frozen=True)
class Repetition:
    """One repetition's readouts. In 3-D, every partition's shots count as shots.

    Without `coord`, `kspace` is a centred grid (coil, *image), zero where it was not sampled.
    """

    kspace: Array  # (coil, shot, sample), at FORGE's scale: without the 1/sqrt(n)
    coord: Array = None  # (shot, sample, ndim), cycles/FOV
    times: Array = None  # (shot, sample) or (sample,), seconds
    shot_phase: Array = None  # (shot, *image), radians


@dataclass(frozen=True)
class Problem:
    """The readouts of one slice, average, echo and phase, and the maps that go with them."""

    maps: Array  # (coil, *image)
    field_hz: Array  # (*image)
    repetitions: dict[int, Repetition]  # one with no readouts is absent
    r2star: Array = None  # (*image), 1/s

    @property
    def shape(self) -> Shape:
        """That of an image. It needs the maps."""
        return tuple(self.maps.shape[1:])

    @property
    def is_blank(self) -> bool:
        """Whether every sample is zero."""
        return not any(each.kspace.any() for each in self.repetitions.values())
