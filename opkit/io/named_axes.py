"""Arrays from files, with their axes put in opkit's order. An axis's meaning is never guessed.

NumPy's files are in opkit's order already. BART, NIfTI and MATLAB store the fastest axis first, so
their order is the reverse: that of the NIfTI images that opkit writes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opkit.arrays import Array, as_finite
from opkit.checks import InputError, Shape
from opkit.io.array_files import read_array

KSPACE_AXES = ("slice", "echo", "rep", "coil", "z", "x", "y")
SYNONYMS = {"shot": "x", "sample": "y", "line": "x", "readout": "y", "partition": "z"}
BART_AXES = {0: "y", 1: "x", 2: "z", 3: "coil", 5: "echo", 10: "rep", 13: "slice"}
NUMPY_SUFFIXES = (".npy", ".npz")
OTHER_SUFFIXES = (".nii", ".gz", ".mat")


def read_kspace(path: Path, axes: str | None, *, cartesian: bool) -> Array:
    """As `KSPACE_AXES`. Off the grid, x is the shot and y the sample."""
    array = read_array(path)
    if array.dtype.kind != "c":
        raise InputError(f"{path} holds {array.dtype}, expected complex k-space")
    if axes is not None:
        names = [SYNONYMS.get(name, name) for name in axes.lower().replace(",", " ").split()]
        if len(set(names) & set(KSPACE_AXES)) != len(names) or len(names) != array.ndim:
            raise InputError(
                f"the axes are {axes!r} for an array of shape {array.shape}, expected a different "
                f"name for each axis, from {', '.join([*KSPACE_AXES, *SYNONYMS])}"
            )
        return _arranged(array, names)
    if _is_bart(path):
        arranged = _from_bart(path, array)
        # Off the grid, BART has (1, sample, shot).
        return arranged if cartesian or arranged.shape[-1] > 1 else np.moveaxis(arranged, -1, -3)
    evident = array.ndim == 2 or (array.ndim == 3 and array.shape[0] <= array.shape[2])
    if path.suffix.lower() not in NUMPY_SUFFIXES or not evident:
        example = "coil,x,y" if cartesian else "coil,shot,sample"
        raise InputError(
            f"{path} has shape {array.shape}: name its axes, as in --axes rep,{example}"
        )
    return _arranged(array, ["coil", "x", "y"][-array.ndim :])


def read_trajectory(path: Path, repetitions: int, samples: Shape) -> Array:
    """(rep, shot, sample, ndim), in image-axis order."""
    array = read_array(path)
    if _is_bart(path):  # (kx ky kz, sample, shot), where kx runs along BART's first dimension
        array = _from_bart(path, array)[0, 0, :, 0].real[..., ::-1]
        array = array if array[..., 0].any() else array[..., 1:]
    elif path.suffix.lower() not in NUMPY_SUFFIXES:
        array = array.T[..., ::-1]
    coord = as_finite(f"the trajectory in {path}", array, real=True).astype(np.float32)
    leading = [(*rep, *samples) for rep in ((), (1,), (repetitions,))]
    if coord.shape[:-1] not in leading or coord.shape[-1] not in (2, 3):
        raise InputError(
            f"the trajectory in {path} has shape {coord.shape}, expected (shot, sample, ndim) = "
            f"({samples[0]}, {samples[1]}, 2 or 3), after an optional axis of {repetitions} reps"
        )
    return np.broadcast_to(coord, (repetitions, *coord.shape[-3:]))


def read_maps(path: Path, name: str, shape: Shape, slices: int) -> Array:
    """(slice, *shape). Axes of length 1 may be missing from the file, or be extra."""
    array = read_array(path)
    numpy_order = path.suffix.lower() in NUMPY_SUFFIXES
    expected = (slices, *shape)
    found, wanted = (
        [size for size in sizes if size > 1]
        for sizes in (array.shape if numpy_order else array.shape[::-1], expected)
    )
    if found != wanted:
        shown = expected if numpy_order else expected[::-1]
        raise InputError(f"{name} in {path} has shape {array.shape}, expected {shown}")
    return (array if numpy_order else array.T).reshape(expected)


def read_basis(path: Path, repetitions: int) -> Array:
    """(rep, column), such that repetition r is sum_l U[l] conj(basis[r, l])."""
    array = as_finite(f"the basis in {path}", read_array(path))
    if _is_bart(path) and array.ndim > 2:  # `pics -B` has (TE, COEFF) and no conjugate
        array = np.squeeze(array).conj()
    basis = array[:, None] if array.ndim == 1 else array
    if basis.ndim != 2 or not basis.shape[1] <= len(basis) == repetitions:
        raise InputError(
            f"the basis in {path} has shape {array.shape}, expected (rep, column) "
            f"with {repetitions} repetitions and at most as many columns"
        )
    return np.array(basis)


def _is_bart(path: Path) -> bool:
    return path.suffix.lower() not in NUMPY_SUFFIXES + OTHER_SUFFIXES


def _from_bart(path: Path, array: Array) -> Array:
    used = [axis for axis, size in enumerate(array.shape) if size > 1]
    if unknown := sorted(set(used) - BART_AXES.keys()):
        raise InputError(
            f"{path} uses BART's dimension {unknown[0]}, expected only "
            + ", ".join(f"{axis} ({name})" for axis, name in BART_AXES.items())
        )
    names = [BART_AXES[axis] for axis in used]
    if "rep" not in names:  # BART's subspace methods keep time in the echo dimension
        names = ["rep" if name == "echo" else name for name in names]
    return _arranged(np.squeeze(array), names)


def _arranged(array: Array, names: Sequence[str]) -> Array:
    ordered = array.transpose([names.index(name) for name in KSPACE_AXES if name in names])
    return np.expand_dims(ordered, [i for i, name in enumerate(KSPACE_AXES) if name not in names])
