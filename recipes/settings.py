"""The options of each recipe, with their defaults. This module imports nothing heavy."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from opkit.checks import InputError, check_choice, check_count, check_number, check_tol

Method = Literal["svd", "minmax", "histo", "hanning"]
Transform = Literal["NUFFT", "DFT"]
Prior = Literal["roughness", "tv", "wavelet", "llr", "adaptive"]
Device = Literal["cpu", "cuda"]
Units = Literal["cycles/fov", "normalised", "radians", "1/m"]
File = str | PathLike[str] | None

FILES = "maps", "basis", "field_hz", "r2star", "trajectory"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """For `lowrank` and `sense`. Each field means what its flag does."""

    beta: float | Literal["auto"] | None = None  # -B, at FORGE's scale
    prior: Prior | None = None
    penalty_dims: int = 3  # -D
    iterations: int | None = None  # -n
    segments: int | None = None  # -t
    method: Method = "svd"  # -I
    transform: Transform = "NUFFT"  # -F
    matrix: tuple[int | None, int | None, int | None] = (None, None, None)  # -x, -y, -z
    shots: int | None = None  # -s
    tol: float = 1e-3
    maps: File = None
    basis: File = None
    field_hz: File = None
    r2star: File = None
    trajectory: File = None
    axes: str | None = None
    units: Units = "cycles/fov"
    coils: int | None = None
    whiten: bool = True

    def __post_init__(self) -> None:
        if self.beta not in (None, "auto"):
            check_number("beta (-B)", self.beta)
        check_choice("prior", self.prior or "roughness", get_args(Prior))
        check_choice("units", self.units, get_args(Units))
        check_choice("penalty_dims (-D)", self.penalty_dims, (2, 3))
        check_choice("method (-I)", self.method, get_args(Method))
        check_choice("transform (-F)", self.transform, get_args(Transform))
        check_tol(self.tol)
        if len(self.matrix) != 3:
            raise InputError(f"matrix is {self.matrix}, expected sizes along x, y and z")
        sizes = zip(("Nx (-x)", "Ny (-y)", "Nz (-z)"), self.matrix, strict=True)
        counts = {"iterations (-n)": self.iterations, "shots (-s)": self.shots, "coils": self.coils}
        for name, count in *counts.items(), *sizes:
            if count is not None:
                check_count(name, count)
        if self.segments is not None:
            check_count("segments (-t)", self.segments, minimum=0)

    @property
    def corrects_field(self) -> bool:
        return self.segments not in (0, 1)

    def files(self) -> list[Path]:
        return [Path(path) for name in FILES if (path := getattr(self, name)) is not None]

    def anchored(self) -> "Settings":
        """For a process that works in another folder."""
        paths: Any = {
            name: Path(path).absolute() for name in FILES if (path := getattr(self, name))
        }
        return replace(self, **paths)

    def record(self) -> dict[str, Any]:
        """For the outputs. Folders are left out, as they are often named after the patient."""
        names = {name: Path(path).name for name in FILES if (path := getattr(self, name))}
        return asdict(self) | names


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """For `simulate`. Each field means what its flag does."""

    size: int = 96
    slices: int = 1
    coils: int = 8
    repetitions: int = 24
    arms: int = 4
    shots: int = 1
    noise: float = 0.02
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("size", self.size, minimum=8)
        for name in "slices", "coils", "repetitions", "arms", "shots":
            check_count(name, getattr(self, name))
        check_number("noise", self.noise)
        check_count("seed", self.seed, minimum=0)
