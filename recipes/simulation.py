"""`opkit simulate`: an elastography scan as a file, with its truth."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path

from opkit.io.forge_writer import write_forge
from opkit.io.staging import staged
from opkit.recipes.settings import Protocol
from opkit.simulation.elastography import Simulation, simulate_elastography

FOV_MM = 240.0


def simulate(
    output: str | PathLike[str],
    protocol: Protocol = Protocol(),
    *,
    raw: bool = False,
    overwrite: bool = False,
) -> Simulation:
    """Write a scan that `lowrank` and `sense` read. Its array `truth` is (slice, rep, z, x, y).

    A `raw` scan has neither coil maps nor a basis.
    """
    path = Path(output)
    with staged(path.parent, [path.name], overwrite=overwrite) as scratch:
        scan = simulate_elastography(**asdict(protocol))
        arrays = {"truth": scan.truth[:, :, None]} | ({} if raw else {"v": scan.basis.T})
        fov_mm = (FOV_MM, FOV_MM, FOV_MM / protocol.size)
        write_forge(scratch / path.name, scan.slices, fov_mm, arrays, maps=not raw)
    return scan
