"""The HDF5 file that records a reconstruction beside its images."""

import contextlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import h5py

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.hdf5 import open_hdf5, stored, writing
from opkit.io.staging import uninterrupted

FORMAT = "opkit-result"
VERSION = 2


@dataclass(frozen=True)
class Solve:
    """The record of one solved problem."""

    residuals: Array  # relative, at the start and after each iteration
    segments: int  # the most in any repetition; 0 if nothing was segmented
    segmentation_error: float  # the largest in any repetition
    U: Array | None = None  # (rank, *image), for a low-rank reconstruction
    basis: Array | None = None  # (rep, rank), likewise
    beta: float = 0.0  # the weight used, at FORGE's scale


@dataclass(frozen=True)
class Result:
    """What a result file holds."""

    settings: dict[str, Any]
    basis: Array | None  # (rep, rank), if all low-rank problems share one
    solves: dict[str, Solve]  # by the label in the images' names
    estimates: dict[int, dict[str, Array]]  # by slice: `maps` and `field_hz`, if estimated


@uninterrupted
def start_result(path: Path, settings: dict[str, Any], basis: Array | None) -> None:
    with writing(path, "x") as file:
        file.attrs.update(format=FORMAT, version=VERSION, opkit=version("mri-opkit"))
        file.attrs["settings"] = json.dumps(settings, default=lambda scalar: scalar.item())
        file.create_group("solves", track_order=True)
        if basis is not None:
            file["basis"] = basis


@uninterrupted
def add_solve(path: Path, label: str, solve: Solve) -> None:
    with writing(path, "r+") as file:
        group = file["solves"].create_group(label)
        group.attrs.update(segments=solve.segments, segmentation_error=solve.segmentation_error)
        group["residuals"] = solve.residuals
        group.attrs["beta"] = solve.beta
        if solve.U is not None:
            group.update(U=solve.U, basis=solve.basis)


@uninterrupted
def add_estimates(path: Path, index: int, estimates: dict[str, Array]) -> None:
    """Those of slice `index`, unless they are there already."""
    if not estimates:
        return
    with writing(path, "r+") as file:
        group = file.require_group(f"estimates/{index}")
        group.update({name: array for name, array in estimates.items() if name not in group})


def load_result(path: str | PathLike[str]) -> Result:
    """Read the `lowrank.h5` or `sense.h5` of a reconstruction."""
    with open_hdf5(Path(path), "an opkit result") as file:
        if file.attrs.get("format") != FORMAT:
            raise InputError(f"{path} is not an opkit result")
        if file.attrs["version"] > VERSION:
            raise InputError(
                f"{path} has format version {file.attrs['version']}, but this opkit reads "
                f"up to {VERSION}: upgrade it"
            )
        settings, basis = json.loads(file.attrs["settings"]), _optional(file, "basis")
        # Version 1 has one basis and one beta for all problems.
        solves = {
            label: Solve(
                residuals=stored(group["residuals"])[()],
                segments=int(group.attrs["segments"]),
                segmentation_error=float(group.attrs["segmentation_error"]),
                U=_optional(group, "U"),
                basis=_optional(group, "basis", basis),
                beta=float(group.attrs.get("beta", settings.get("beta", 0))),
            )
            for label, group in file["solves"].items()
        }
        estimates = {
            int(index): {name: stored(array)[()] for name, array in group.items()}
            for index, group in file.get("estimates", {}).items()
        }
        return Result(settings, basis, solves, estimates)


def recorded_labels(path: Path) -> list[str]:
    """Those of the images that were written with a result file. There are none if it is not one."""
    with contextlib.suppress(InputError), open_hdf5(path, "an opkit result") as file:
        if file.attrs.get("format") == FORMAT:
            return list(file["solves"])
    return []


def _optional(group: h5py.Group, name: str, default: Array = None) -> Array | None:
    return stored(group[name])[()] if name in group else default
