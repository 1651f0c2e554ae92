"""The `opkit` command. Nothing heavy is imported until a recipe runs."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from opkit import recipes
from opkit.checks import InputError
from opkit.recipes import flags
from opkit.recipes.dualdomain import cli as dualdomain
from opkit.recipes.options import Output, Overwrite, option
from opkit.recipes.settings import Protocol, Settings

app = typer.Typer(
    help="Fast, exact MRI reconstruction. Start with: opkit demo -o demo",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(dualdomain.app, name="dualdomain")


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
    raw: Annotated[bool, option("--raw", help="Leave out the coil maps and the basis.")] = False,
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
    recipes.simulate(output, protocol, raw=raw, overwrite=overwrite)
    print(f"Wrote {output}")


@app.command()
def info(
    scan: Annotated[Path, typer.Argument(help="ISMRMRD, fastMRI, .npy, .cfl or .mat.")],
    axes: flags.Axes = None,
    trajectory: flags.Trajectory = None,
) -> None:
    """Say what a scan file holds."""
    _import_sigpy_without_torch()
    for name, fact in recipes.info(scan, axes=axes, trajectory=trajectory).items():
        print(f"{name:22}{fact}")


@app.command("sense", help="Reconstruct each repetition on its own.")
@app.command("lowrank", help="Reconstruct all repetitions together, as oscillateRecon does.")
def reconstruct(
    context: typer.Context,
    scan: flags.Scan,
    output: flags.Folder,
    rank: flags.Rank = None,
    beta: flags.Beta = None,
    prior: flags.PriorName = Settings.prior,
    penalty_dims: flags.Dims = Settings.penalty_dims,
    iterations: flags.Iterations = None,
    compare: flags.Compare = False,
    segments: flags.Segments = None,
    method: flags.Interpolator = Settings.method,
    transform: flags.Fourier = Settings.transform,
    tol: flags.Tol = Settings.tol,
    maps: flags.Maps = None,
    basis: flags.Basis = None,
    field_hz: flags.FieldMap = None,
    r2star: flags.DecayMap = None,
    coils: flags.Coils = None,
    whiten: flags.Whiten = Settings.whiten,
    axes: flags.Axes = None,
    trajectory: flags.Trajectory = None,
    units: flags.TrajectoryUnits = Settings.units,
    nx: flags.Nx = None,
    ny: flags.Ny = None,
    nz: flags.Nz = None,
    shots: flags.Shots = None,
    device: flags.DeviceName = "cpu",
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    resume: flags.Resume = False,
    overwrite: Overwrite = False,
) -> None:
    given = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    given.update(beta=flags.number_or_auto("beta (-B)", beta, float), matrix=(nx, ny, nz))
    settings = Settings(**given)
    columns = flags.number_or_auto("the rank (-L)", rank, int)
    shared: dict[str, Any] = {"device": device, "workers": workers, "scheduler": scheduler}
    shared.update(resume=resume, overwrite=overwrite, progress=sys.stderr.isatty())
    if context.info_name == "sense":
        for flag, used in {"the rank (-L)": rank, "--basis": basis, "--compare": compare}.items():
            if used:
                raise InputError(f"{flag} is for opkit lowrank; opkit sense uses no basis")
    _import_sigpy_without_torch()
    if context.info_name == "sense":
        result = recipes.sense(scan, output, settings, **shared)
    else:
        result = recipes.lowrank(scan, output, settings, rank=columns, compare=compare, **shared)
    print(f"Images are in {output}; open {result.with_suffix('.html')}")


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
    except Exception as error:
        # Python and some extensions wrap a signal's exception if it arrives during an import.
        if isinstance(error.__cause__, KeyboardInterrupt | SystemExit):
            sys.exit(getattr(error.__cause__, "code", 128 + signal.SIGINT))
        raise
    sys.exit(status)


def _fail(message: str, status: int) -> None:
    print("opkit: error:", *message.split(), file=sys.stderr)
    sys.exit(status)
