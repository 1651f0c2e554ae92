"""Who is trained on, who is validated on, and who is left for scoring."""

import hashlib
from collections.abc import Sequence
from os import PathLike

from opkit.checks import InputError
from opkit.io.cohorts import PairedScan, find_scans
from opkit.nets.config import TrainingConfig


def digest(subject: str) -> str:
    """Stands for a subject in a checkpoint, which should not carry identifiers."""
    return hashlib.sha256(subject.encode()).hexdigest()[:16]


def split(
    folder: str | PathLike[str], validation: str | PathLike[str] | None, config: TrainingConfig
) -> tuple[list[PairedScan], list[PairedScan]]:
    """Training and validation scans. With no validation folder, test subjects are held out too."""
    scans = find_scans(folder)
    subjects = sorted({scan.subject for scan in scans}, key=lambda s: digest(f"{config.seed} {s}"))
    if validation is not None:
        held_out = find_scans(validation)
        if both := _of(held_out, subjects):
            raise InputError(f"{both[0].t1[0].path} is of a subject in the training folder too")
        return scans, held_out

    rest = subjects[int(len(subjects) * config.test_fraction + 0.5) :]
    count = max(1, round(len(rest) * config.validation_fraction))
    if len(rest) <= count:
        raise InputError(
            f"{folder} has {len(subjects)} subjects, too few to hold some out: add more, "
            "or give a validation folder"
        )
    return _of(scans, rest[count:]), _of(scans, rest[:count])


def _of(scans: Sequence[PairedScan], subjects: Sequence[str]) -> list[PairedScan]:
    return [scan for scan in scans if scan.subject in subjects]
