"""Files in and out. Everything here is plain data and knows no operator."""

from opkit.io.array_files import read_array, write_cfl
from opkit.io.forge import ForgeFile
from opkit.io.forge_writer import write_forge
from opkit.io.formats import open_scan
from opkit.io.nifti import read_series
from opkit.io.problem import Problem, ProblemKey, Repetition
from opkit.io.result import Result, load_result
from opkit.io.scan import Scan

__all__ = [
    "ForgeFile",
    "Problem",
    "ProblemKey",
    "Repetition",
    "Result",
    "Scan",
    "load_result",
    "open_scan",
    "read_array",
    "read_series",
    "write_cfl",
    "write_forge",
]
