"""Folders of paired T1 and T2 scans, in the layouts of BraTS, M4Raw and fastMRI."""

import glob
import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opkit.checks import InputError, Shape
from opkit.io.volumes import ImageVolume, KSpaceVolume, Volume

log = logging.getLogger(__name__)

BRATS = re.compile(r"(?P<scan>.+?)(?:_(?P<old>t1|t2)|-(?P<new>t1n|t2w))\.nii(?:\.gz)?", re.I)
BRATS_TIME_POINT = re.compile(r"(?<=-\d{5})-\d{3}$")
M4RAW = re.compile(r"(?P<scan>.+)_(?P<contrast>T1|T2|FLAIR)\d\d\.h5", re.I)
FASTMRI_CONTRAST = re.compile(r"(?<![A-Z0-9])(?:AX)?(T1|T2)(?:PRE)?(?![A-Z0-9])", re.I)


@dataclass(frozen=True)
class PairedScan:
    """Aligned T1 and T2 volumes: one of each, or one for each repetition."""

    name: str
    subject: str  # shared by all scans of one person
    t1: list[Volume]
    t2: list[Volume]

    @property
    def shape(self) -> Shape:
        """(slice, coil, h, w)"""
        return self.t1[0].shape

    @property
    def repetitions(self) -> int:
        return min(len(self.t1), len(self.t2))


class _Found(NamedTuple):
    scan: str
    subject: str
    contrast: str
    volume: Volume
    layout: str


def find_scans(folder: str | PathLike[str]) -> list[PairedScan]:
    """Every pair below `folder`, by name. Other contrasts and stray files are passed over."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    groups: dict[tuple[str, str], list[_Found]] = defaultdict(list)
    # Unlike Path.rglob, this follows linked folders and leaves out hidden files.
    names = glob.glob("**", root_dir=root, recursive=True)  # noqa: PTH207
    for path in sorted(root / name for name in names):
        if path.is_file() and (found := _identify(path)):
            groups[found.scan, found.subject].append(found)
    if not groups:
        raise InputError(f"{root} holds no T1 or T2 files in the layout of BraTS, M4Raw or fastMRI")
    # fastMRI is no paired data set, so there a patient with a single contrast is no fault.
    lone = [
        key
        for key, files in groups.items()
        if files[0].layout == "fastMRI" and len({file.contrast for file in files}) == 1
    ]
    if 0 < len(lone) < len(groups):
        log.warning("Leaving out %d fastMRI patients who lack T1 or T2", len(lone))
        groups = {key: files for key, files in groups.items() if key not in lone}
    return [_pair(files) for _, files in sorted(groups.items())]


def check_same_shape(first: Volume, other: Volume) -> None:
    if first.shape != other.shape:
        raise InputError(
            f"{first.path} and {other.path} differ in shape: {first.shape} and {other.shape}, "
            "as (slice, coil, h, w)"
        )


def _identify(path: Path) -> _Found | None:
    if match := BRATS.fullmatch(path.name):
        subject = BRATS_TIME_POINT.sub("", match["scan"])
        contrast = (match["old"] or match["new"])[:2].upper()
        return _Found(match["scan"], subject, contrast, ImageVolume(path), "BraTS")
    volume = KSpaceVolume(path)
    if match := M4RAW.fullmatch(path.name):
        found = _Found(match["scan"], match["scan"], match["contrast"].upper(), volume, "M4Raw")
        return None if found.contrast == "FLAIR" else found
    if path.suffix.lower() == ".h5" and (match := FASTMRI_CONTRAST.search(path.stem)):
        # fastMRI numbers each file on its own; only this attribute ties a person's files together.
        subject = volume.attribute("patient_id") or FASTMRI_CONTRAST.sub("", path.stem)
        return _Found(subject, subject, match[1].upper(), volume, "fastMRI")
    return None


def _pair(files: list[_Found]) -> PairedScan:
    first = files[0]
    t1, t2 = ([f.volume for f in files if f.contrast == contrast] for contrast in ("T1", "T2"))
    if not (t1 and t2):
        raise InputError(f"{first.volume.path} has no {'T2' if t1 else 'T1'} to pair with")
    for volumes in t1, t2:
        distinct = len({volume.path.name for volume in volumes}) == len(volumes)
        if len(volumes) > 1 and not (first.layout == "M4Raw" and distinct):
            raise InputError(
                f"{volumes[0].path} and {volumes[1].path} are the same scan's contrast"
            )
    for volume in t1 + t2:
        check_same_shape(t1[0], volume)
        if isinstance(volume, KSpaceVolume) and volume.mask() is not None:
            raise InputError(f"{volume.path} is already undersampled, so it has no target")
    axes = [volume.axes() for volume in t1 + t2 if isinstance(volume, ImageVolume)]
    if axes and not np.allclose(axes[0], axes[-1], rtol=0.05, atol=0.1):
        raise InputError(f"{t1[0].path} and {t2[0].path} differ in orientation or voxel size")
    return PairedScan(first.scan, first.subject, t1, t2)
