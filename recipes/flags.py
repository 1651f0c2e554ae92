"""The flags of `opkit lowrank` and `opkit sense`. Those that FORGE has keep its spelling."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from opkit.checks import InputError
from opkit.recipes.options import option
from opkit.recipes.settings import Device, Method, Prior, Transform, Units

T = TypeVar("T")

Scan = Annotated[Path, option("-i", "--inputData", help="ISMRMRD, fastMRI, .npy, .cfl or .mat.")]
Folder = Annotated[Path, option("-o", "--outputImage", help="Output folder; it is created.")]
Rank = Annotated[
    str | None,
    option("-L", "--Rank", help="lowrank only: a number, or auto. Default: a narrow v, or auto."),
]
Beta = Annotated[
    str | None,
    option("-B", "--Beta", help="Weight of the penalty, or auto. Default: auto; 0 with SENSEMap."),
]
Dims = Annotated[int, option("-D", "--Dims2Penalize", help="2 leaves z out of the penalty.")]
Iterations = Annotated[
    int | None,
    option("-n", "--CGIterations", help="At most this many. Default: until the residual is small."),
]
Segments = Annotated[
    int | None,
    option("-t", "--TimeSegments", help="0 or 1: no field correction. Default: what --tol needs."),
]
Interpolator = Annotated[
    Method, option("-I", "--TimeSegmentationInterp", help="How time segments are fitted.")
]
Fourier = Annotated[Transform, option("-F", "--FourierTransform", help="DFT is exact and slow.")]
Nx = Annotated[int | None, option("-x", "--Nx", help="Matrix size, in place of the header's.")]
Ny = Annotated[int | None, option("-y", "--Ny", help="Likewise.")]
Nz = Annotated[int | None, option("-z", "--Nz", help="Likewise.")]
Shots = Annotated[int | None, option("-s", "--NShots", help="Checked against the file.")]
Tol = Annotated[float, option("--tol", help="Relative error allowed in the forward model.")]
PriorName = Annotated[
    Prior | None, option("--prior", help="Default: roughness; adaptive for lowrank with -B auto.")
]
Compare = Annotated[
    bool, option("--compare", help="lowrank only: report a per-repetition reconstruction too.")
]
Maps = Annotated[Path | None, option("--maps", help="Coil maps. Default: SENSEMap, or ESPIRiT.")]
Basis = Annotated[
    Path | None, option("--basis", help="lowrank only: (rep, column). Default: v, or estimated.")
]
FieldMap = Annotated[Path | None, option("--field-hz", help="A field map in Hz.")]
DecayMap = Annotated[Path | None, option("--r2star", help="An R2* map in 1/s.")]
Coils = Annotated[
    int | None,
    option("--coils", help="Compress to this many. Default: 16, if there is no SENSEMap."),
]
Whiten = Annotated[
    bool, option("--whiten/--no-whiten", help="Use the noise scan, if there is no SENSEMap.")
]
Axes = Annotated[str | None, option("--axes", help="Of an array file, as in rep,coil,x,y.")]
Trajectory = Annotated[
    Path | None, option("--trajectory", help="The coordinates of a non-Cartesian array file.")
]
TrajectoryUnits = Annotated[
    Units, option("--units", help="The trajectory's. normalised runs from -0.5 to 0.5.")
]
DeviceName = Annotated[Device, option("--device", help="Where to solve. cuda needs CuPy.")]
Workers = Annotated[
    int | None, option("--workers", help="Solve slices in this many processes, one for each GPU.")
]
Scheduler = Annotated[
    str | None, option("--scheduler", help="Solve slices on the Dask cluster at this address.")
]
Resume = Annotated[bool, option("--resume", help="Skip the slices that a stopped run finished.")]


def number_or_auto(
    name: str, text: str | None, number: Callable[[str], T]
) -> T | Literal["auto"] | None:
    if text is None:
        return None
    try:
        return "auto" if text.lower() == "auto" else number(text)
    except ValueError as error:
        kind = "an integer" if number is int else "a number"
        raise InputError(f"{name} is {text!r}, expected {kind} or auto") from error
