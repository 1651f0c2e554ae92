"""Opening a scan, whatever its format."""

from os import PathLike
from pathlib import Path

from opkit.checks import InputError
from opkit.io.array_files import is_array_file
from opkit.io.array_scan import ArrayScan, FastMriScan
from opkit.io.forge import ForgeFile
from opkit.io.hdf5 import open_hdf5
from opkit.io.scan import Matrix, Scan


def open_scan(
    path: str | PathLike[str],
    *,
    matrix: Matrix = (None, None, None),
    shots: int | None = None,
    units: str = "cycles/fov",
    axes: str | None = None,
    trajectory: str | PathLike[str] | None = None,
) -> Scan:
    """ISMRMRD, fastMRI or an array file. `IsmrmrdFile` and `ArrayScan` describe the arguments."""
    path = Path(path)
    if is_array_file(path):
        return ArrayScan(path, matrix, axes, trajectory, units)
    if axes or trajectory:
        raise InputError(f"--axes and --trajectory are for array files, and {path} is not one")
    with open_hdf5(path, "an ISMRMRD file") as file:
        is_fastmri = "kspace" in file
    if is_fastmri and any(matrix):
        raise InputError("a fastMRI file fixes the matrix")
    return FastMriScan(path) if is_fastmri else ForgeFile(path, matrix, shots, units)
