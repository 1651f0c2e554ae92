"""The `opkit` command. Nothing heavy is imported until a recipe runs."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from opkit import recipes
from opkit.checks import InputError
from opkit.recipes.dualdomain import cli as dualdomain
from opkit.recipes.options import Output, Overwrite, option
from opkit.recipes.settings import Method, Protocol, Settings, Transform

app = typer.Typer(
    help="Fast, exact MRI reconstruction. Start with: opkit demo -o demo",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(dualdomain.app, name="dualdomain")

Scan = Annotated[Path, option("-i", "--inputData", help="ISMRMRD file in FORGE's layout.")]
Folder = Annotated[Path, option("-o", "--outputImage", help="Output folder; it is created.")]
Rank = Annotated[
    int | None,
    option("-L", "--Rank", help="lowrank only: columns of v to use. Default: all of a narrow v."),
]
Beta = Annotated[float, option("-B", "--Beta", help="Weight of the roughness penalty.")]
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


@app.command()
def demo(
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a scan, reconstruct it both ways and draw a figure."""
    _import_sigpy_without_torch()
    # The demo reports its own steps; a line for each of its images would bury them.
    logging.getLogger("opkit.recipes.reconstruction").setLevel(logging.WARNING)
    for name, error in recipes.demo(output, overwrite=overwrite).items():
        print(f"{name} error: {error:.1%}")
    print(f"Images are in {output}; open {output / 'demo.png'}")


@app.command()
def simulate(
    output: Annotated[Path, option("-o", "--output", help="ISMRMRD file to write.")],
    size: Annotated[int, option(help="Voxels along x and y.")] = Protocol.size,
    slices: Annotated[int, option(help="Slices through the head.")] = Protocol.slices,
    coils: Annotated[int, option(help="Receive coils.")] = Protocol.coils,
    repetitions: Annotated[int, option(help="Images in the series.")] = Protocol.repetitions,
    arms: Annotated[int, option(help="Spiral arms that would sample fully.")] = Protocol.arms,
    shots: Annotated[int, option(help="Arms taken in each repetition.")] = Protocol.shots,
    noise: Annotated[float, option(help="Relative to the brightest tissue.")] = Protocol.noise,
    seed: Annotated[int, option(help="For the noise and the shot phases.")] = Protocol.seed,
    overwrite: Overwrite = False,
) -> None:
    """Write a simulated elastography scan, with its truth."""
    protocol = Protocol(
        size=size,
        slices=slices,
        coils=coils,
        repetitions=repetitions,
        arms=arms,
        shots=shots,
        noise=noise,
        seed=seed,
    )
    _import_sigpy_without_torch()
    recipes.simulate(output, protocol, overwrite=overwrite)
    print(f"Wrote {output}")


@app.command("sense", help="Reconstruct each repetition on its own.")
@app.command("lowrank", help="Reconstruct all repetitions together, as oscillateRecon does.")
def reconstruct(
    context: typer.Context,
    scan: Scan,
    output: Folder,
    rank: Rank = None,
    beta: Beta = Settings.beta,
    penalty_dims: Dims = Settings.penalty_dims,
    iterations: Iterations = None,
    segments: Segments = None,
    method: Interpolator = Settings.method,
    transform: Fourier = Settings.transform,
    nx: Nx = None,
    ny: Ny = None,
    nz: Nz = None,
    shots: Shots = None,
    tol: Tol = Settings.tol,
    overwrite: Overwrite = False,
) -> None:
    settings = Settings(
        beta=beta,
        penalty_dims=penalty_dims,
        iterations=iterations,
        segments=segments,
        method=method,
        transform=transform,
        matrix=(nx, ny, nz),
        shots=shots,
        tol=tol,
    )
    _import_sigpy_without_torch()
    progress = sys.stderr.isatty()
    if context.info_name == "lowrank":
        recipes.lowrank(scan, output, settings, rank=rank, overwrite=overwrite, progress=progress)
    elif rank is None:
        recipes.sense(scan, output, settings, overwrite=overwrite, progress=progress)
    else:
        raise InputError("the rank (-L) is for opkit lowrank; opkit sense uses no basis")
    print(f"Images are in {output}")


def _import_sigpy_without_torch() -> None:
    """SigPy imports torch wherever it is installed, which costs a second and 200 MB."""
    if "torch" not in sys.modules:
        import scipy.signal  # noqa: F401  (SigPy needs it, and it cannot load while torch is hidden)

        sys.modules["torch"] = None  # type: ignore[assignment]
        import sigpy  # noqa: F401

        del sys.modules["torch"]


def main() -> None:
    # As an exception, a scheduler's time limit lets scratch files be cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    logging.getLogger("opkit").setLevel(logging.INFO)
    try:
        status = app(sys.argv[1:] or ["--help"], "opkit", standalone_mode=False)
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except ModuleNotFoundError as error:
        _fail(f"{error.name} is not installed; the networks need: pip install '.[nets]'", 1)
    except (InputError, OSError, FloatingPointError, MemoryError) as error:
        _fail(str(error) or type(error).__name__, 1)
    sys.exit(status)


def _fail(message: str, status: int) -> None:
    print("opkit: error:", *message.split(), file=sys.stderr)
    sys.exit(status)
